//! The shapes that page tables can have.

use super::walk::{ADDRESS_BITS, LARGE, PRESENT};
use crate::address::{PAGE_SIZE, PhysicalAddress, VirtualAddress};
use crate::cpu::system::{System, cr0, cr4};
use crate::ram::{Frame, Ram};

pub(super) const MAX_LEVELS: usize = 4;
/// The bits that one of PAE's four topmost entries may have.
pub(super) const PAE_ROOT_BITS: u64 = ADDRESS_BITS | 0xe19;

/// The root is at depth 0.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Format {
    Unpaged,
    /// Two levels of four-byte entries.
    Narrow {
        has_large_pages: bool,
    },
    /// Its four topmost entries are read at each walk, where a CPU keeps a copy.
    Pae,
    Long,
}

impl Format {
    pub(crate) fn of(system: &System) -> Self {
        match (system.is_long(), system.cr0 & cr0::PAGING != 0, system.cr4 & cr4::PAE != 0) {
            (true, ..) => Self::Long,
            (_, false, _) => Self::Unpaged,
            (_, _, true) => Self::Pae,
            _ => Self::Narrow { has_large_pages: system.cr4 & cr4::LARGE_PAGES != 0 },
        }
    }

    pub(crate) fn levels(self) -> usize {
        match self {
            Self::Unpaged => 0,
            Self::Narrow { .. } => 2,
            Self::Pae => 3,
            Self::Long => MAX_LEVELS,
        }
    }

    pub(super) fn entry_bytes(self) -> usize {
        if matches!(self, Self::Narrow { .. }) { 4 } else { 8 }
    }

    /// The bytes that one entry maps, as a power of two.
    pub(crate) fn shift(self, depth: usize) -> usize {
        12 + if self.entry_bytes() == 4 { 10 } else { 9 } * (self.levels() - 1 - depth)
    }

    pub(super) fn entries(self, depth: usize) -> usize {
        if (self, depth) == (Self::Pae, 0) { 4 } else { PAGE_SIZE as usize / self.entry_bytes() }
    }

    pub(super) fn index(self, address: VirtualAddress, depth: usize) -> usize {
        (address.0 >> self.shift(depth)) as usize % self.entries(depth)
    }

    pub(crate) fn root(self, cr3: u64) -> PhysicalAddress {
        PhysicalAddress(match self {
            Self::Unpaged => 0,
            Self::Narrow { .. } => cr3 & 0xffff_f000,
            Self::Pae => cr3 & 0xffff_ffe0,
            Self::Long => cr3 & ADDRESS_BITS,
        })
    }

    /// Whether an entry at that depth maps a page.
    pub(super) fn is_leaf(self, entry: u64, depth: usize) -> bool {
        depth + 1 == self.levels() || entry & LARGE != 0 && self != Self::Narrow { has_large_pages: false }
    }

    #[inline(always)]
    pub(super) fn read_entry(self, ram: &Ram, table: Frame, offset: usize) -> u64 {
        match self.entry_bytes() {
            4 => u32::from_le_bytes(ram.frame(table).as_chunks().0[offset / 4]).into(),
            _ => u64::from_le_bytes(ram.frame(table).as_chunks().0[offset / 8]),
        }
    }

    /// The entry for an address in the table at that place. `None` if that is not in RAM.
    pub(super) fn entry(
        self,
        ram: &Ram,
        table: PhysicalAddress,
        address: VirtualAddress,
        depth: usize,
    ) -> Option<u64> {
        let offset = table.page_offset() as usize + self.entry_bytes() * self.index(address, depth);
        Some(self.read_entry(ram, ram.frame_at(table)?, offset))
    }

    /// The table that the walk for `address` reads at `depth`, if it gets that far.
    pub(crate) fn table_at(
        self,
        ram: &Ram,
        root: PhysicalAddress,
        address: VirtualAddress,
        depth: usize,
    ) -> Option<PhysicalAddress> {
        (0..depth).try_fold(Some(root).filter(|_| depth < self.levels())?, |table, above| {
            let entry = self.entry(ram, table, address, above)?;
            (entry & PRESENT != 0 && !self.is_leaf(entry, above))
                .then_some(PhysicalAddress(entry & ADDRESS_BITS))
        })
    }

    /// The addresses that some entries map, in a table that starts at `start`. They must lie in one half.
    pub(super) fn addresses(
        self,
        start: u64,
        depth: usize,
        first: usize,
        last: usize,
    ) -> std::ops::RangeInclusive<u64> {
        let shift = self.shift(depth);
        let entry_start =
            |index| (((start | (index as u64) << shift) << 16).cast_signed() >> 16).cast_unsigned();
        entry_start(first)..=entry_start(last) | ((1 << shift) - 1)
    }
}

pub(crate) fn is_valid_pae_root(ram: &Ram, cr3: u64) -> bool {
    (0..4).all(|number| {
        let entry = Format::Pae.entry(ram, Format::Pae.root(cr3), VirtualAddress(number << 30), 0);
        entry.is_some_and(|entry| entry & PRESENT == 0 || entry & !PAE_ROOT_BITS == 0)
    })
}
