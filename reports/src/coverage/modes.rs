//! Whether a line's code has 16, 32 or 64 bits. A file does not say: a kernel's first instructions are narrower
//! than its ELF class, and one that was converted for its boot loader is wider.

use symbols::{Span, Symbols};

use super::Executed;

pub(super) struct Modes<'a> {
    symbols: &'a Symbols,
    /// By address. Empty if all of them had the `usual` bitness.
    executed: &'a [Executed],
    /// That of most instructions that ran, or else of the file's class.
    usual: u8,
}

impl<'a> Modes<'a> {
    pub(super) fn new(symbols: &'a Symbols, executed: &'a [Executed]) -> Self {
        let of_class = if symbols.layout.is_64_bit { 64 } else { 32 };
        let rows_with = |bitness: &u8| executed.iter().filter(|row| row.bitness == Some(*bitness)).count();
        let usual = [16, 32, 64, of_class].into_iter().max_by_key(rows_with).unwrap_or(of_class);
        let is_mixed = executed.iter().any(|row| row.bitness.is_some_and(|own| own != usual));
        Self { symbols, executed: if is_mixed { executed } else { &[] }, usual }
    }

    /// That of what ran in it, or else of what ran nearest before it in its function.
    pub(super) fn of(&self, span: &Span) -> u8 {
        let before = &self.executed[..self.executed.partition_point(|row| row.address < span.end())];
        let is_related = |row: &&Executed| {
            row.address >= span.address
                || self.symbols.function_at(row.address) == self.symbols.function_at(span.address)
        };
        before.last().filter(is_related).and_then(|row| row.bitness).unwrap_or(self.usual)
    }
}
