//! The file that ran: its bytes, what the loader wrote over them, and where its data lies.

use std::cell::OnceCell;
use std::ops::Range;

use object::read::elf::{Dyn, ElfFile64, ProgramHeader};
use object::{Endianness, Object, ObjectSection, ObjectSymbol, RelocationKind, RelocationTarget, elf};

use crate::elf_file::ElfFile;
use crate::ranges::RangeSet;
use crate::{ElfLayout, Section};

pub(super) struct Relocation {
    pub(super) address: u64,
    /// The symbol and the addend, unless the symbol is another module's.
    pub(super) target: Option<u64>,
    pub(super) is_relative: bool,
}

pub(super) struct Image {
    file: Option<ElfFile>,
    pub(super) layout: ElfLayout,
    pub(super) code: RangeSet,
    pub(super) data: Vec<Range<u64>>,
    /// Its code has no absolute addresses.
    pub(super) is_position_independent: bool,
    /// How far below the thread pointer its thread-local variables start. Only a program knows that.
    pub(super) thread_block: Option<u64>,
    /// Where the variables are that the kernel reaches through `gs`.
    pub(super) per_cpu: Option<Range<u64>>,
    /// The kernel's, which has no section of its own.
    pub(super) jump_table: Option<Range<u64>>,
    relocations: OnceCell<Vec<Relocation>>,
}

impl Image {
    /// `files` may have a symbol table.
    pub(super) fn new(file: Option<ElfFile>, files: &[ElfFile]) -> Self {
        let layout = file.as_ref().map(|file| file.layout.clone()).unwrap_or_default();
        // These hold what each thread or CPU starts with, at addresses that are not their own.
        let is_pattern = |it: &Section| it.address == 0 || [".tdata", ".tbss"].contains(&&*it.name);
        let data = layout.sections.iter().filter(|it| !it.is_executable && !is_pattern(it));
        let parsed = file.as_ref().and_then(|file| ElfFile64::<Endianness>::parse(&*file.bytes).ok());
        Self {
            code: layout.sections.iter().filter(|it| it.is_executable).map(Section::addresses).collect(),
            data: data.map(Section::addresses).collect::<RangeSet>().into_vec(),
            is_position_independent: parsed
                .as_ref()
                .is_some_and(|it| it.kind() == object::ObjectKind::Dynamic),
            thread_block: parsed.as_ref().and_then(thread_block),
            per_cpu: layout.section_named(".data..percpu").map(Section::addresses),
            jump_table: layout.section_named("__ex_table").and_then(|_| files.iter().find_map(jump_table)),
            relocations: OnceCell::new(),
            layout,
            file,
        }
    }

    pub(super) fn holds_data(&self, address: u64) -> bool {
        let next = self.data.get(self.data.partition_point(|range| range.end <= address));
        next.is_some_and(|range| range.contains(&address))
    }

    /// Whether there are per-CPU or thread-local variables at this offset from `gs` or `fs`.
    pub(super) fn is_in_segment(&self, offset: u64) -> bool {
        self.per_cpu.as_ref().is_some_and(|range| range.contains(&offset))
            || self.thread_block.is_some_and(|size| (1..=size).contains(&offset.wrapping_neg()))
    }

    pub(super) fn bytes(&self, range: &Range<u64>) -> Option<&[u8]> {
        let length = usize::try_from(range.end.checked_sub(range.start)?).ok()?;
        self.layout.bytes_at(&self.file.as_ref()?.bytes, range.start)?.get(..length)
    }

    pub(super) fn array_at<const SIZE: usize>(&self, address: u64) -> Option<[u8; SIZE]> {
        self.bytes(&(address..address.checked_add(SIZE as u64)?))?.try_into().ok()
    }

    pub(super) fn relocation(&self, address: u64) -> Option<&Relocation> {
        let all =
            self.relocations.get_or_init(|| self.file.as_ref().and_then(relocations).unwrap_or_default());
        all.binary_search_by_key(&address, |it| it.address).ok().map(|index| &all[index])
    }

    pub(super) fn pointer_at(&self, address: u64) -> Option<u64> {
        match self.relocation(address) {
            Some(relocation) => relocation.target,
            None => self.array_at(address).map(u64::from_le_bytes),
        }
    }

    /// Where the 32-bit distance at `address` leads from `origin`.
    pub(super) fn relative_at(&self, address: u64, origin: u64) -> Option<u64> {
        match self.relocation(address) {
            Some(relocation) => Some(origin.wrapping_add(relocation.target?).wrapping_sub(address)),
            None => Some(origin.wrapping_add_signed(i32::from_le_bytes(self.array_at(address)?).into())),
        }
    }
}

fn jump_table(file: &ElfFile) -> Option<Range<u64>> {
    let object = file.object().ok()?;
    Some(
        object.symbol_by_name("__start___jump_table")?.address()
            ..object.symbol_by_name("__stop___jump_table")?.address(),
    )
}

fn thread_block(file: &ElfFile64) -> Option<u64> {
    let (endian, segments) = (file.endian(), file.elf_program_headers());
    let dynamic = segments.iter().find_map(|segment| segment.dynamic(endian, file.data()).ok()?);
    let says_program =
        |it: &elf::Dyn64<_>| it.d_tag(endian) == elf::DT_FLAGS_1 && it.d_val(endian) & elf::DF_1_PIE.0 != 0;
    let is_program = file.kind() == object::ObjectKind::Executable || dynamic?.iter().any(says_program);
    let block = segments.iter().find(|segment| is_program && segment.p_type(endian) == elf::PT_TLS)?;
    let end = block.p_vaddr(endian).checked_add(block.p_memsz(endian))?;
    Some(end.checked_next_multiple_of(block.p_align(endian).max(1))? - block.p_vaddr(endian))
}

fn relocations(file: &ElfFile) -> Option<Vec<Relocation>> {
    let object = file.object().ok()?;
    let mut all = Vec::new();
    if file.layout.is_relocatable {
        let addresses = file.section_addresses(&file.layout);
        let address_of = |index: object::SectionIndex| addresses.get(index.0).copied().filter(|&it| it != 0);
        for section in object.sections() {
            let Some(start) = address_of(section.index()) else { continue };
            for (offset, relocation) in section.relocations() {
                let target = || {
                    let RelocationTarget::Symbol(symbol) = relocation.target() else { return None };
                    let symbol = object.symbol_by_index(symbol).ok()?;
                    let address = address_of(symbol.section_index()?)?.wrapping_add(symbol.address());
                    Some(address.wrapping_add_signed(relocation.addend()))
                };
                let kind = relocation.kind();
                let is_relative = matches!(kind, RelocationKind::Relative | RelocationKind::PltRelative);
                let target = target().filter(|_| is_relative || kind == RelocationKind::Absolute);
                all.push(Relocation { address: start.wrapping_add(offset), target, is_relative });
            }
        }
    } else {
        for (address, relocation) in object.dynamic_relocations()? {
            if relocation.target() == RelocationTarget::Absolute && !relocation.has_implicit_addend() {
                all.push(Relocation {
                    address,
                    target: Some(relocation.addend().cast_unsigned()),
                    is_relative: false,
                });
            }
        }
    }
    all.sort_by_key(|relocation| relocation.address);
    Some(all)
}
