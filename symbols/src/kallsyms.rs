//! A kernel's symbols, from its ELF symbol table or else from the compressed table that it carries
//! for `/proc/kallsyms`.

#[cfg(test)]
mod samples;
mod tables;
#[cfg(test)]
mod tests;

use std::ops::Range;

use object::{Object, ObjectSymbol, SymbolKind, SymbolSection};

use crate::elf::{ElfLayout, LONGEST_NAME};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct KernelSymbol<'a> {
    pub name: &'a str,
    pub address: u64,
    /// The letter that `nm` shows, such as `T` or `t` for code.
    pub kind: u8,
}

#[derive(Debug, Default)]
pub struct Kallsyms {
    names: String,
    entries: Vec<Entry>,
}

#[derive(Debug)]
struct Entry {
    address: u64,
    name: Range<usize>,
    kind: u8,
}

impl Kallsyms {
    /// `None` if the ELF file has neither kind of table.
    pub fn read(elf: &[u8]) -> Option<Self> {
        let layout = ElfLayout::parse(elf).ok()?;
        Self::from_symbol_table(elf, &layout).or_else(|| {
            let data = layout.section_named(".rodata")?;
            let bytes = layout.bytes_at(elf, data.address)?.get(..usize::try_from(data.size).ok()?)?;
            tables::decode(bytes, data.address, layout.section_named(".text")?.address)
        })
    }

    /// By ascending address.
    pub fn iter(&self) -> impl ExactSizeIterator<Item = KernelSymbol<'_>> {
        self.entries.iter().map(|entry| KernelSymbol {
            name: &self.names[entry.name.clone()],
            address: entry.address,
            kind: entry.kind,
        })
    }

    /// Of several symbols with one name, the lowest.
    pub fn address_of(&self, name: &str) -> Option<u64> {
        let is_it =
            |entry: &&Entry| entry.name.len() == name.len() && self.names[entry.name.clone()] == *name;
        self.entries.iter().find(is_it).map(|entry| entry.address)
    }

    fn from_symbol_table(elf: &[u8], layout: &ElfLayout) -> Option<Self> {
        let mut symbols = Self::default();
        for symbol in object::File::parse(elf).ok()?.symbols() {
            let (SymbolSection::Section(index), Ok(name)) = (symbol.section(), symbol.name()) else {
                continue;
            };
            let section = layout.sections.iter().find(|section| section.index == index.0);
            if let Some(section) = section.filter(|_| symbol.kind() != SymbolKind::Section) {
                let kind = if section.is_executable { b't' } else { b'd' };
                let kind = if symbol.is_local() { kind } else { kind.to_ascii_uppercase() };
                let start = symbols.names.len();
                symbols.names.push_str(&name[..name.floor_char_boundary(LONGEST_NAME)]);
                let name = start..symbols.names.len();
                symbols.entries.push(Entry { address: symbol.address(), name, kind });
            }
        }
        symbols.entries.sort_by_key(|entry| entry.address);
        (!symbols.entries.is_empty()).then_some(symbols)
    }
}
