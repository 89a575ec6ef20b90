//! A module of the run: which of its code is selected, and its symbols, which are read when first needed.

use std::cell::OnceCell;

use coverage_db::{Instruction, ModuleKind};
use reports::{ExecutedModule, SelectedCode};
use symbols::{ElfLayout, Extent, ModuleFile, SearchOptions, Symbols};
use tracer::Ring;

/// Among those of the [`Code`](super::Code).
pub(crate) type ModuleIndex = usize;

pub(crate) struct Module {
    pub(crate) module: coverage_db::Module,
    pub(crate) file: ModuleFile,
    pub(crate) search: SearchOptions,
    pub(crate) layout: ElfLayout,
    /// Both have the addresses that its symbols use, in order.
    executed: Vec<u64>,
    pub(crate) selected: Vec<Instruction>,
    is_whole: bool,
    symbols: OnceCell<Symbols>,
}

impl Module {
    pub(super) fn new(executed: ExecutedModule, selected: Option<SelectedCode>, picks_code: bool) -> Self {
        let ExecutedModule { module, counts, file, search } = executed;
        let layout = file.image.as_ref().and_then(|image| ElfLayout::parse(image).ok()).unwrap_or_default();
        let mut new = Self {
            file,
            search,
            layout,
            is_whole: !picks_code && selected.is_some(),
            ..Self::unknown(module)
        };
        let place = |names: &[String], row: &Instruction| {
            new.symbol_address(names.get(usize::from(row.section)).map(String::as_str), row.address)
        };
        let mut executed: Vec<_> = counts.rows().iter().map(|row| place(&new.module.sections, row)).collect();
        let mut rows = Vec::new();
        if let Some(code) = selected {
            rows.extend(
                code.rows
                    .iter()
                    .map(|row| Instruction { address: place(&code.module.sections, row), ..*row }),
            );
        }
        executed.sort_unstable();
        rows.sort_by_key(|row| row.address);
        (new.executed, new.selected) = (executed, rows);
        new
    }

    /// One that something jumps to, and that never runs.
    pub(super) fn unknown(module: coverage_db::Module) -> Self {
        let file = ModuleFile { name: module.name.clone(), build_id: None, image: None };
        let (search, layout, executed, selected, symbols) = Default::default();
        Self { module, file, search, layout, executed, selected, is_whole: false, symbols }
    }

    pub(super) fn is_in_kernel(module: &coverage_db::Module) -> bool {
        matches!(module.kind, ModuleKind::Kernel | ModuleKind::KernelModule | ModuleKind::KernelAnon)
    }

    pub(crate) fn ring(&self) -> Ring {
        if Self::is_in_kernel(&self.module) { Ring::Kernel } else { Ring::User }
    }

    /// For a place whose instruction is not at hand.
    pub(super) fn usual_bitness(&self) -> u8 {
        if self.layout.is_64_bit || self.layout.segments.is_empty() { 64 } else { 32 }
    }

    pub(crate) fn is_selected(&self) -> bool {
        !self.selected.is_empty()
    }

    pub(super) fn selects(&self, symbol_address: u64) -> bool {
        self.is_whole || self.selected.binary_search_by_key(&symbol_address, |row| row.address).is_ok()
    }

    /// The symbols give each section of a `.ko` addresses of its own.
    pub(super) fn symbol_address(&self, section: Option<&str>, address: u64) -> u64 {
        let start =
            section.and_then(|name| self.layout.section_named(name)).map_or(0, |section| section.address);
        start.wrapping_add(address)
    }

    pub(crate) fn symbols(&self) -> &Symbols {
        self.symbols
            .get_or_init(|| Symbols::load(&self.file, &self.search, Extent::LinesAround(&self.executed)))
    }

    /// Those that have been read.
    pub(crate) fn symbols_so_far(&self) -> Option<&Symbols> {
        self.symbols.get()
    }

    /// The last part of its path.
    pub(crate) fn short_name(&self) -> &str {
        self.module.name.rsplit('/').next().unwrap_or_default()
    }
}
