//! How often the file's instruction at an address ran, or whatever was patched over it.

use super::Executed;

const LONGEST_INSTRUCTION: u64 = 15;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) struct Count {
    pub(super) count: u64,
    pub(super) is_patched: bool,
}

/// Quickest when it is asked for addresses in order.
pub(super) struct Counts<'a> {
    executed: &'a [Executed],
    /// The first row that could reach the address last asked for.
    first: usize,
}

impl<'a> Counts<'a> {
    pub(super) fn new(executed: &'a [Executed]) -> Self {
        Self { executed, first: 0 }
    }

    /// An instruction that only covers the address counts too: a patch need not keep the boundaries of
    /// what it replaces, and in assembly a prefix may have a line of its own.
    pub(super) fn at(&mut self, address: u64) -> Count {
        let covers = |row: &&Executed| address - row.address < u64::from(row.length.max(1));
        self.near(address).filter(covers).fold(Count::default(), |sum, row| Count {
            count: sum.count + row.count,
            is_patched: sum.is_patched || row.is_patched && row.count > 0,
        })
    }

    /// How often the conditional jump at `address` was taken and not taken.
    pub(super) fn jumps(&mut self, address: u64) -> (u64, u64) {
        let is_jump = |row: &&Executed| row.taken.is_some() || !row.is_patched;
        let rows = self.near(address).filter(|row| row.address == address).filter(is_jump);
        rows.fold((0, 0), |(taken, not_taken), row| {
            let jumped = row.taken.unwrap_or(0);
            (taken + jumped, not_taken + row.count.saturating_sub(jumped))
        })
    }

    /// The rows that start at `address` or at most one instruction before it.
    fn near(&mut self, address: u64) -> impl Iterator<Item = &'a Executed> {
        let lowest = address.saturating_sub(LONGEST_INSTRUCTION - 1);
        let is_below = |row: &Executed| row.address < lowest;
        let (before, after) = self.executed.split_at(self.first);
        if before.last().is_some_and(|row| !is_below(row)) {
            self.first = before.partition_point(is_below);
        } else if after.first().is_some_and(is_below) {
            self.first += after.partition_point(is_below);
        }
        self.executed[self.first..].iter().take_while(move |row| row.address <= address)
    }
}
