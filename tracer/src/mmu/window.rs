//! An address space in the host's MMU.
//!
//! Each 4 GiB region that the guest uses gets a *window*: reserved host addresses at a fixed distance
//! from the guest's, in which RAM is mapped on demand. Code finds the distance in a table, by the top
//! bits of a register, and accesses memory with no check at all. What is not mapped traps.
//!
//! The displacement, a 32-bit index and the stack pointer's drift are added after the lookup. So a
//! window reaches far beyond its region on both sides, and even its outermost mappings are further
//! from its ends than any of those can carry an access. A region without a window leads into the
//! *void*, which is as large and never has anything mapped.

use std::io;
use std::ops::{Range, RangeInclusive};

use rustc_hash::FxHashMap;

use crate::address::PAGE_SIZE;
use crate::mapping::{Mapping, Region, Rights};
use crate::ram::{Frame, Ram};
use crate::runtime::layout::RegionAddends;

const GIB: u64 = 1 << 30;
const REGION_BITS: u32 = 32;
/// The regions in the lower half of the address space. No other has a window.
const LOWER_REGIONS: u64 = 1 << 15;
const WINDOW_BYTES: u64 = 128 * GIB;
/// Where in a window its region starts.
const REGION_OFFSET: u64 = 48 * GIB;
/// The part of a window in which pages may be mapped.
const MAPPABLE: Range<u64> = REGION_OFFSET - 20 * GIB..REGION_OFFSET + 40 * GIB;
const MAX_WINDOWS: usize = 16;

struct Window {
    region: u64,
    memory: Mapping,
}

impl Window {
    fn new(region: u64) -> io::Result<Self> {
        Ok(Self { region, memory: Mapping::reserve(WINDOW_BYTES as usize)? })
    }

    /// For this window standing for `region`.
    fn addend(&self, region: u64) -> u64 {
        (self.memory.address() + REGION_OFFSET).wrapping_sub(region << REGION_BITS)
    }

    /// The part of these guest addresses that can be mapped here, as offsets.
    fn place(&self, addresses: &Range<u64>) -> Range<usize> {
        let offset = |address: u64| {
            let offset = (address + REGION_OFFSET).saturating_sub(self.region << REGION_BITS);
            offset.clamp(MAPPABLE.start, MAPPABLE.end) as usize
        };
        offset(addresses.start)..offset(addresses.end)
    }
}

/// Pages that follow each other in both address spaces.
pub(super) struct Run {
    pub(super) addresses: Range<u64>,
    pub(super) first: Frame,
    pub(super) rights: Rights,
}

pub(super) struct Windows {
    addends: Region<RegionAddends>,
    /// The void, and then the windows. Empty while the view does not use the host's MMU.
    windows: Vec<Window>,
    pages: FxHashMap<u64, (Frame, Rights)>,
    /// Removed from `pages`, but not yet from the host. A process that exits never needs that.
    stale: Vec<Range<u64>>,
    /// No fewer than the host has mappings for.
    pub(super) runs: usize,
}

impl Windows {
    pub(super) fn new(addends: Region<RegionAddends>) -> Self {
        Self { addends, windows: Vec::new(), pages: FxHashMap::default(), stale: Vec::new(), runs: 0 }
    }

    pub(super) fn is_open(&self) -> bool {
        !self.windows.is_empty()
    }

    pub(super) fn open(&mut self) -> io::Result<()> {
        let void = Window::new(u64::MAX)?;
        // An address's top 16 bits may go unread, which leaves it no more canonical than it was.
        self.addends.0.iter_mut().zip(0..).for_each(|(addend, region)| *addend = void.addend(region));
        self.windows.push(void);
        Ok(())
    }

    /// `writable` counts, for each frame, the pages of all views that allow writes to it.
    pub(super) fn close(&mut self, writable: &mut [u32]) {
        self.remove(&(0..=u64::MAX), writable);
        (self.windows, self.pages, self.runs) = (Vec::new(), FxHashMap::default(), 0);
        self.stale.clear();
    }

    /// Makes a window for the address if it can, and returns what generated code would add to it.
    pub(super) fn addend(&mut self, address: u64) -> u64 {
        let region = address >> REGION_BITS;
        if region < LOWER_REGIONS
            && self.windows.len() <= MAX_WINDOWS
            && self.windows.iter().all(|window| window.region != region)
            && let Ok(window) = Window::new(region)
        {
            self.addends.0[region as usize] = window.addend(region);
            self.windows.push(window);
        }
        self.addends.0[usize::from(region as u16)]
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
        if addresses.start >> REGION_BITS >= LOWER_REGIONS {
            return Ok(());
        }
        self.apply_removals(room)?;
        self.addend(addresses.start);
        for (page, frame) in addresses.clone().step_by(PAGE_SIZE as usize).zip((first.0..).map(Frame)) {
            writable[frame.0 as usize] += u32::from(rights == Rights::Write);
            if let Some((old, Rights::Write)) = self.pages.insert(page, (frame, rights)) {
                writable[old.0 as usize] -= 1;
            }
        }
        for window in &mut self.windows[1..] {
            let is_wanted = window.region == addresses.start >> REGION_BITS
                || trapped_at.wrapping_sub(window.memory.address()) < WINDOW_BYTES;
            let place = window.place(&addresses);
            if is_wanted && place.len() as u64 == addresses.end - addresses.start {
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
            for window in &mut self.windows[1..] {
                let place = window.place(&addresses);
                if !place.is_empty() {
                    window.memory.reserve_again(place)?;
                }
            }
        }
        Ok(calls)
    }
}
