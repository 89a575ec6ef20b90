//! What one view knows of code: the pages it has mapped, its jump cache and its slots.

use std::collections::BTreeMap;

use super::PageId;
use crate::mapping::Region;
use crate::runtime::layout::{JUMP_ENTRIES, JumpCache, SLOTS};
use crate::translate::jump_index;

/// A page's last instruction sorts after it and before the next page.
pub(super) fn key(page: u64, straddles: bool) -> u64 {
    page | u64::from(straddles)
}

/// A zero tag stands for the last address, so its entry gets the tag of one that is never looked up there.
fn empty_tag(index: usize) -> u64 {
    if index == jump_index(u64::MAX) { !1 } else { 0 }
}

pub(super) struct CodeView {
    pub(super) pages: BTreeMap<u64, PageId>,
    /// Of all those pages.
    pub(super) bits: u8,
    jumps: Region<JumpCache>,
    /// The entries whose target is not zero.
    used_jumps: Vec<u16>,
    /// The kernel's view has none.
    slots: Option<Region<[u64; SLOTS]>>,
    /// Each with the pages that it is good only as long as.
    used_slots: Vec<(u32, [PageId; 2])>,
}

impl CodeView {
    pub(super) fn new(mut jumps: Region<JumpCache>, slots: Option<Region<[u64; SLOTS]>>, leave: u64) -> Self {
        jumps[jump_index(u64::MAX)].tag = empty_tag(jump_index(u64::MAX));
        jumps[JUMP_ENTRIES].host_address = leave;
        Self {
            pages: BTreeMap::new(),
            bits: 64,
            jumps,
            used_jumps: Vec::new(),
            slots,
            used_slots: Vec::new(),
        }
    }

    pub(super) fn clear(&mut self) {
        self.pages.clear();
        for index in self.used_jumps.drain(..).map(usize::from) {
            (self.jumps[index].tag, self.jumps[index].host_address) = (empty_tag(index), 0);
        }
        if let Some(slots) = &mut self.slots {
            self.used_slots.drain(..).for_each(|(slot, _)| slots[slot as usize] = 0);
        }
    }

    pub(super) fn jump_target(&self, address: u64) -> Option<u64> {
        let index = jump_index(address);
        (self.jumps[index].tag == !address).then(|| self.jumps[index].host_address)
    }

    pub(super) fn set_jump(&mut self, address: u64, target: u64) {
        let index = jump_index(address);
        if self.jumps[index].host_address == 0 {
            self.used_jumps.push(index as u16);
        }
        (self.jumps[index].tag, self.jumps[index].host_address) = (!address, target);
    }

    pub(super) fn remove_jump(&mut self, address: u64) {
        if self.jump_target(address).is_some() {
            self.jumps[jump_index(address)].tag = empty_tag(jump_index(address));
        }
    }

    pub(super) fn slot(&self, slot: u32) -> u64 {
        self.slots.as_ref().map_or(0, |slots| slots[slot as usize])
    }

    /// Empties the page's own slots, and those of the links to and from it.
    pub(super) fn clear_slots_of(&mut self, page: PageId) {
        if let Some(slots) = &mut self.slots {
            let involved = self.used_slots.extract_if(.., |(_, pages)| pages.contains(&page));
            involved.for_each(|(slot, _)| slots[slot as usize] = 0);
        }
    }

    pub(super) fn set_slot(&mut self, slot: u32, value: u64, pages: [PageId; 2]) {
        let slots = self.slots.as_mut().expect("only position-independent code has slots");
        if std::mem::replace(&mut slots[slot as usize], value) == 0 {
            self.used_slots.push((slot, pages));
        }
    }
}
