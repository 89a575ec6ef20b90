//! One software TLB: direct mapped, large, and emptied by replaying what was put in.
//!
//! A tag is the negated page, so that adding an address to it gives the offset on a hit. An empty tag
//! is 0, which keeps untouched parts free, except where 0 would match: see [`empty_tag`].

use std::ops::RangeInclusive;

use crate::address::PAGE_SIZE;
use crate::mapping::Region;
use crate::runtime::layout::{TLB_ENTRIES, TlbArrays};

pub(crate) fn tlb_index(address: u64) -> usize {
    (address / PAGE_SIZE) as usize % TLB_ENTRIES
}

/// A probe may be off by one byte either way, so page 0's tag would match in three entries.
const ENTRIES_NEAR_ZERO: [usize; 3] = [0, 1, TLB_ENTRIES - 1];

fn empty_tag(index: usize) -> u64 {
    if ENTRIES_NEAR_ZERO.contains(&index) { 16 * PAGE_SIZE } else { 0 }
}

/// A set of entries that can be listed in time proportional to its size.
struct Filled {
    entries: Vec<u16>,
    bits: Box<[u64; TLB_ENTRIES / 64]>,
}

impl Filled {
    fn new() -> Self {
        Self { entries: Vec::new(), bits: Box::new([0; _]) }
    }

    fn insert(&mut self, index: usize) {
        let (word, bit) = (&mut self.bits[index / 64], 1 << (index % 64));
        if *word & bit == 0 {
            *word |= bit;
            self.entries.push(index as u16);
        }
    }
}

pub(super) struct Tlb {
    arrays: Region<TlbArrays>,
    /// For the lower and the upper half of the address space.
    filled: [Filled; 2],
    /// Goes up whenever a right is taken away.
    pub(super) losses: u64,
}

impl Tlb {
    pub(super) fn new(mut arrays: Region<TlbArrays>) -> Self {
        for index in ENTRIES_NEAR_ZERO {
            (arrays.read_tags[index], arrays.write_tags[index]) = (empty_tag(index), empty_tag(index));
        }
        Self { arrays, filled: [Filled::new(), Filled::new()], losses: 0 }
    }

    /// At least as many as there are for the lower half.
    pub(super) fn lower_entries(&self) -> usize {
        self.filled[0].entries.len()
    }

    fn page_at(&self, index: usize) -> Option<u64> {
        let tag = self.arrays.read_tags[index];
        (tag != empty_tag(index)).then_some(tag.wrapping_neg())
    }

    /// Page 0 has no tag, and is left out.
    pub(super) fn insert(&mut self, page: u64, host_page: u64, writable: bool) {
        if page == 0 {
            return;
        }
        let index = tlb_index(page);
        self.losses += u64::from(self.page_at(index).is_some_and(|old| old != page));
        self.arrays.read_tags[index] = page.wrapping_neg();
        self.arrays.write_tags[index] = if writable { page.wrapping_neg() } else { empty_tag(index) };
        self.arrays.addends[index] = host_page.wrapping_sub(page);
        self.filled[(page >> 63) as usize].insert(index);
    }

    /// Forbids writes through an entry, if it still leads to `host_page`.
    pub(super) fn revoke_writes(&mut self, index: usize, host_page: u64) {
        if self.writes_to(index, host_page) {
            self.arrays.write_tags[index] = empty_tag(index);
            self.losses += 1;
        }
    }

    pub(super) fn writes_to(&self, index: usize, host_page: u64) -> bool {
        let tag = self.arrays.write_tags[index];
        tag != empty_tag(index) && self.arrays.addends[index].wrapping_sub(tag) == host_page
    }

    /// The range must lie in one half.
    pub(super) fn remove(&mut self, addresses: &RangeInclusive<u64>) {
        let half = (addresses.start() >> 63) as usize;
        let pages = (addresses.end() - addresses.start()) / PAGE_SIZE + 1;
        if pages <= self.filled[half].entries.len() as u64 {
            for page in 0..pages {
                self.remove_if_within(tlb_index(addresses.start() + page * PAGE_SIZE), addresses);
            }
            return;
        }
        let mut entries = std::mem::take(&mut self.filled[half].entries);
        entries.retain(|&index| {
            let index = usize::from(index);
            self.remove_if_within(index, addresses);
            let stays = self.page_at(index).is_some();
            self.filled[half].bits[index / 64] &= !(u64::from(!stays) << (index % 64));
            stays
        });
        self.filled[half].entries = entries;
    }

    fn remove_if_within(&mut self, index: usize, addresses: &RangeInclusive<u64>) {
        if self.page_at(index).is_some_and(|page| addresses.contains(&page)) {
            self.arrays.read_tags[index] = empty_tag(index);
            self.arrays.write_tags[index] = empty_tag(index);
            self.losses += 1;
        }
    }
}
