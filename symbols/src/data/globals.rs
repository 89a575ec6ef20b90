//! Finds the static variable at an address. The index takes a pass over all of the DWARF, so it is made when
//! first needed.

use std::cell::{Cell, OnceCell};
use std::sync::Arc;

use super::groups::{GroupId, KeptRoot};
use super::image::Image;
use super::roots::{Reach, Root};
use super::statics::{Static, Storage, data_symbols, statics};
use super::types::{TypeId, Types};
use crate::elf_file::ElfFile;

const HINTS: usize = 4096;

pub(super) struct Global {
    /// That of a thread-local variable is its distance from the thread pointer, which is negative.
    pub(super) address: u64,
    pub(super) name: String,
    function: Option<Arc<str>>,
    id: Option<TypeId>,
    /// As the symbol table has it.
    size: Option<u64>,
    pub(super) kept: OnceCell<Option<Arc<KeptRoot>>>,
    /// If it has no type.
    pub(super) group: OnceCell<Option<GroupId>>,
}

impl Global {
    /// `None` if it takes the symbol at its address to tell.
    pub(super) fn size(&self, types: &Types) -> Option<u64> {
        self.size.or_else(|| types.size(self.id.filter(|&id| !types.is_open(id))?))
    }

    pub(super) fn root(&self) -> Option<Root> {
        Some(Root {
            text: self.name.clone(),
            function: self.function.clone(),
            id: self.id?,
            reach: Reach::Itself,
        })
    }
}

struct Index {
    /// By address. Those of DWARF come before the symbols at the same one.
    all: Vec<Global>,
    starts: Vec<u64>,
    /// For the last at each address, which of them is named, and its size.
    chosen: Vec<OnceCell<Option<(usize, u64)>>>,
    /// Earlier answers of [`Index::last_at`], by some bits of the address.
    hints: Vec<Cell<usize>>,
}

impl Index {
    /// The last that starts at `address` or before.
    fn last_at(&self, address: u64) -> Option<usize> {
        let hint = &self.hints[usize::try_from((address >> 2) % HINTS as u64).ok()?];
        let is_before = |index| self.starts.get(index).is_some_and(|&start| start <= address);
        if !is_before(hint.get()) || is_before(hint.get() + 1) {
            hint.set(self.starts.partition_point(|&start| start <= address).checked_sub(1)?);
        }
        Some(hint.get())
    }
}

pub(super) struct Globals {
    /// Those that may have a symbol table.
    files: Vec<ElfFile>,
    index: OnceCell<Index>,
}

impl Globals {
    pub(super) fn new(files: Vec<ElfFile>) -> Self {
        Self { files, index: OnceCell::new() }
    }

    /// The variable that holds `address`, and its size.
    pub(super) fn at(&self, types: &Types, image: &Image, address: u64) -> Option<(&Global, u64)> {
        let index = self.index.get_or_init(|| self.read(types, image));
        let last = index.last_at(address)?;
        let (chosen, size) = (*index.chosen[last].get_or_init(|| choose(types, &index.all[..=last])))?;
        (address - index.starts[last] < size).then_some((&index.all[chosen], size))
    }

    /// A variable can be there twice: from DWARF, and as a symbol.
    pub(super) fn all(&self, types: &Types, image: &Image) -> &[Global] {
        &self.index.get_or_init(|| self.read(types, image)).all
    }

    fn read(&self, types: &Types, image: &Image) -> Index {
        let symbols = self.files.iter().flat_map(|file| data_symbols(file, &image.layout));
        let symbol = |(name, address, size)| Global {
            address,
            name,
            function: None,
            id: None,
            size: Some(size),
            kept: OnceCell::new(),
            group: OnceCell::new(),
        };
        let symbols: Vec<_> = symbols.map(symbol).collect();
        // The linker gives 0 to what it discards, but a per-CPU variable can really be there.
        let at_zero: Vec<_> = symbols.iter().filter(|it| it.address == 0).map(|it| it.name.clone()).collect();
        let thread_block = image.thread_block;
        let describe = |found: &Static| {
            let (name, function) = match found.function() {
                // clang puts the statics of inlined functions in one without a name, where no expression reaches them.
                Some(function) => (found.entry.name()?, Some(function.name()?.into())),
                None => (found.full_name()?, None),
            };

            let address = match found.storage {
                Storage::Address(0) if !at_zero.contains(&name) => return None,
                Storage::Address(address) => address,
                Storage::ThreadLocal(offset) => offset.wrapping_sub(thread_block?),
            };
            Some(Global {
                address,
                name,
                function,
                id: found.entry.type_id(),
                size: None,
                kept: OnceCell::new(),
                group: OnceCell::new(),
            })
        };
        let mut all = statics(&types.info, describe);
        all.extend(symbols);
        all.sort_by_key(|global| global.address);
        Index {
            starts: all.iter().map(|it| it.address).collect(),
            chosen: vec![OnceCell::new(); all.len()],
            hints: vec![Cell::new(0); HINTS],
            all,
        }
    }
}

/// Picks among those at the last address in `all`.
fn choose(types: &Types, all: &[Global]) -> Option<(usize, u64)> {
    let address = all.last()?.address;
    let here =
        || (all.partition_point(|it| it.address < address)..all.len()).map(|index| (index, &all[index]));
    // Of a symbol's aliases, the one with the fewest underscores is the public one.
    let underscores = |global: &Global| global.name.bytes().take_while(|&letter| letter == b'_').count();
    let symbol = here().filter(|(_, it)| it.size.is_some()).min_by_key(|(_, it)| underscores(it));
    let symbol = symbol.and_then(|(index, it)| Some((index, it.size?)));
    let mut typed = here().filter_map(|(index, global)| {
        let (id, stated) = (global.id?, symbol.map(|(_, size)| size));
        let size = types.size(id).filter(|&size| size > 0)?;
        Some((index, if types.is_open(id) { size.max(stated.unwrap_or(0)) } else { size }))
    });
    let Some(first) = typed.next() else { return symbol };
    // Equal constants are merged, and then any of them may be meant.
    typed.all(|(other, _)| all[other].name == all[first.0].name).then_some(first)
}
