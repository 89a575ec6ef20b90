//! An address space in the host's MMU: which of its pages are mapped, and with what rights.
//!
//! As in a TLB, a page is there only while an access would change nothing in the page tables.

use std::io;
use std::ops::{Range, RangeInclusive};

use rustc_hash::FxHashMap;

use super::placement::Placement;
use crate::address::PAGE_SIZE;
use crate::mapping::Rights;
use crate::ram::{Frame, Ram};

/// Pages that follow each other in both address spaces.
pub(super) struct Run {
    pub(super) addresses: Range<u64>,
    pub(super) first: Frame,
    pub(super) rights: Rights,
}

pub(super) struct Windows {
    pub(super) placement: Placement,
    pages: FxHashMap<u64, (Frame, Rights)>,
    /// Removed from `pages`, but not yet from the host. A process that exits never needs that.
    stale: Vec<Range<u64>>,
    /// No fewer than the host has mappings for.
    pub(super) runs: usize,
}

impl Windows {
    pub(super) fn new(placement: Placement) -> Self {
        Self { placement, pages: FxHashMap::default(), stale: Vec::new(), runs: 0 }
    }

    pub(super) fn is_open(&self) -> bool {
        self.placement.addressing().is_windowed()
    }

    /// `writable` counts, for each frame, the pages of all views that allow writes to it.
    pub(super) fn close(&mut self, writable: &mut [u32]) {
        self.remove(&(0..=u64::MAX), writable);
        self.placement.close();
        (self.pages, self.runs) = (FxHashMap::default(), 0);
        self.stale.clear();
    }

    pub(super) fn rights(&self, page: u64) -> Option<Rights> {
        self.pages.get(&page).map(|&(_, rights)| rights)
    }

    /// Maps a run in the window of its region, and in the one that has the host address `trapped_at`.
    pub(super) fn insert(
        &mut self,
        ram: &mut Ram,
        run: Run,
        trapped_at: u64,
        room: usize,
        writable: &mut [u32],
    ) -> io::Result<()> {
        let Run { addresses, first, rights } = run;
        if !self.placement.admit(addresses.start) {
            return Ok(());
        }
        self.apply_removals(room)?;

        for (page, frame) in addresses.clone().step_by(PAGE_SIZE as usize).zip((first.0..).map(Frame)) {
            writable[frame.0 as usize] += u32::from(rights == Rights::Write);
            if let Some((old, Rights::Write)) = self.pages.insert(page, (frame, rights)) {
                writable[old.0 as usize] -= 1;
            }
        }
        for window in &mut self.placement.windows {
            let place = window.place(&addresses);
            if window.serves(addresses.start, trapped_at)
                && place.len() as u64 == addresses.end - addresses.start
            {
                self.runs += 1;
                ram.alias(first, &mut window.memory, place, rights)?;
            }
        }
        Ok(())
    }

    pub(super) fn remove(&mut self, addresses: &RangeInclusive<u64>, writable: &mut [u32]) {
        let mut forget = |(page, (frame, rights)): (u64, (Frame, Rights))| {
            writable[frame.0 as usize] -= u32::from(rights == Rights::Write);
            match self.stale.last_mut() {
                Some(last) if last.end == page => last.end += PAGE_SIZE,
                _ => self.stale.push(page..page + PAGE_SIZE),
            }
        };
        if (addresses.end() - addresses.start()) / PAGE_SIZE < self.pages.len() as u64 {
            let pages = addresses.clone().step_by(PAGE_SIZE as usize);
            pages.filter_map(|page| self.pages.remove_entry(&page)).for_each(forget);
        } else {
            self.pages.extract_if(|page, _| addresses.contains(page)).for_each(&mut forget);
        }
    }

    /// Returns how many pages were looked at, which is slow.
    pub(super) fn revoke_writes(&mut self, frame: Frame, writable: &mut [u32]) -> usize {
        let leading_there = self.pages.iter().filter(|&(_, &mapped)| mapped == (frame, Rights::Write));
        for page in leading_there.map(|(&page, _)| page).collect::<Vec<_>>() {
            self.remove(&(page..=page), writable);
        }
        self.pages.len()
    }

    pub(super) fn has_removals(&self) -> bool {
        !self.stale.is_empty()
    }

    /// Returns how many calls to the host that took. Holes may cut up to `room` runs in two. After an error,
    /// the windows must be closed.
    pub(super) fn apply_removals(&mut self, room: usize) -> io::Result<usize> {
        self.stale.sort_unstable_by_key(|addresses| addresses.start);
        self.stale.dedup_by(|later, earlier| {
            let touches = later.start <= earlier.end;
            earlier.end = if touches { earlier.end.max(later.end) } else { earlier.end };
            touches
        });
        let is_hole = |addresses: &&Range<u64>| {
            [addresses.start.wrapping_sub(PAGE_SIZE), addresses.end]
                .iter()
                .all(|page| self.pages.contains_key(page))
        };
        let (calls, holes) = (self.stale.len(), self.stale.iter().filter(is_hole).count());
        if holes > room {
            return Err(io::ErrorKind::OutOfMemory.into());
        }
        self.runs += holes;
        for addresses in self.stale.drain(..) {
            for window in &mut self.placement.windows {
                let place = window.place(&addresses);
                if !place.is_empty() {
                    window.memory.reserve_again(place)?;
                }
            }
        }
        Ok(calls)
    }
}
