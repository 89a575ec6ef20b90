//! A module's executed instructions, at the addresses that its symbols use.

use coverage_db::{Instruction, Module, ModuleKind};
use symbols::ElfLayout;

use crate::coverage::Executed;

pub(crate) struct Code<'a> {
    pub(crate) module: &'a Module,
    /// By section and address.
    pub(crate) rows: Vec<Instruction>,
    /// Where [`symbols`] puts each section of a `.ko`.
    section_starts: Vec<u64>,
    /// Whether the rows have their bytes only where those are not a file's.
    is_compared: bool,
}

impl<'a> Code<'a> {
    pub(crate) fn new(module: &'a Module, rows: Vec<Instruction>, layout: &ElfLayout) -> Code<'a> {
        // A section that the file lacks goes where no symbol is.
        let start = |(number, name): (u64, &String)| {
            layout.section_named(name).map_or((1 << 62) + (number << 32), |section| section.address)
        };
        let is_compared = match module.kind {
            ModuleKind::Anon | ModuleKind::KernelAnon => false,
            ModuleKind::File => module.content.is_some(),
            _ => true,
        };
        Code { module, rows, section_starts: (0..).zip(&module.sections).map(start).collect(), is_compared }
    }

    /// A run that had no copy of a program has kept the bytes of every row. This drops those that are its file's.
    pub(crate) fn compared_with(mut self, image: Option<&[u8]>) -> Self {
        let is_needed =
            self.module.kind == ModuleKind::File && self.rows.iter().any(|row| row.bytes.is_some());
        let file = image.filter(|_| is_needed).and_then(|image| Some((image, ElfLayout::parse(image).ok()?)));
        let Some((image, layout)) = file else { return self };
        for row in &mut self.rows {
            let original = layout.bytes_at(image, row.address).unwrap_or_default();
            row.bytes.take_if(|bytes| original.starts_with(bytes.as_slice()));
        }
        self.rows.sort_by_key(|row| (row.address, row.bytes, row.length));
        self.rows.dedup_by(|next, kept| {
            let is_same = (next.address, next.bytes, next.length) == (kept.address, kept.bytes, kept.length);
            if is_same {
                (kept.count, kept.faults) = (kept.count + next.count, kept.faults + next.faults);
                kept.taken = kept.taken.into_iter().chain(next.taken).reduce(|a, b| a + b);
            }
            is_same
        });
        Self { is_compared: true, ..self }
    }

    pub(crate) fn symbol_address(&self, section: u16, address: u64) -> u64 {
        self.section_starts.get(usize::from(section)).map_or(address, |start| start.wrapping_add(address))
    }

    pub(crate) fn section_name(&self, section: u16) -> Option<&'a str> {
        self.module.sections.get(usize::from(section)).map(String::as_str)
    }

    /// Whether other bytes ran than the module's file has.
    pub(crate) fn is_patched(&self, row: &Instruction) -> bool {
        row.bytes.is_some() && self.is_compared
    }

    /// By address.
    pub(crate) fn executed(&self) -> Vec<Executed> {
        let convert = |row: &Instruction| Executed {
            address: self.symbol_address(row.section, row.address),
            count: row.count,
            taken: row.taken,
            length: row.length,
            bitness: Some(row.bitness),
            is_patched: self.is_patched(row),
        };
        let mut executed: Vec<_> = self.rows.iter().filter(|row| row.count > 0).map(convert).collect();
        executed.sort_by_key(|row| row.address);
        executed
    }

    pub(crate) fn instructions(&self) -> u64 {
        self.rows.iter().map(|row| row.count).sum()
    }

    /// The rows of each address: more than one where code was rewritten.
    pub(crate) fn by_address(&self) -> impl Iterator<Item = &[Instruction]> {
        self.rows.chunk_by(|a, b| (a.section, a.address) == (b.section, b.address))
    }
}
