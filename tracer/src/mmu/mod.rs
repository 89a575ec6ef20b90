//! TLBs that the guest cannot see.
//!
//! An entry exists only while a fresh walk would give the same answer and change nothing. To keep it
//! so, every page table that an entry came from is watched, and a write to one removes what it mapped.
//! `invlpg` and CR3 writes then have nothing to flush.
//!
//! A *view* is one TLB and the root that it was filled from. Ring 0 has one view, which follows CR3
//! and keeps whatever the old and the new root share. Ring 3 has one for each resident counter table.

mod placement;
mod tiers;
mod tlb;
pub(crate) mod walk;
mod window;

use std::ops::{Range, RangeInclusive};

use rustc_hash::FxHashMap;

use self::placement::Placement;
use self::tiers::Account;
pub use self::tiers::HostMmu;
pub(crate) use self::tiers::Paging;
use self::tlb::Tlb;
pub(crate) use self::tlb::tlb_index;
use self::walk::{PRESENT, Walk, entry_index, entry_shift, read_entry, table_at};
use self::window::Windows;
use crate::address::VirtualAddress;
use crate::mapping::{Guard, Region};
use crate::ram::{Frame, Ram, Watch};
use crate::runtime::layout::{RegionAddends, TlbArrays};

const HALVES: [RangeInclusive<u64>; 2] = [0..=u64::MAX >> 1, 1 << 63..=u64::MAX];
/// How many TLB entries may allow writes to one frame.
const WRITERS: usize = 4;
const RECENT_USES: usize = 512;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) struct ViewId(pub(crate) u8);

impl ViewId {
    pub(crate) const KERNEL: Self = Self(0);

    pub(crate) fn of_resident(number: usize) -> Self {
        Self(number as u8 + 1)
    }

    pub(crate) fn index(self) -> usize {
        self.0.into()
    }
}

struct View {
    tlb: Tlb,
    root: Option<Frame>,
    /// Only ring 3's views can have them.
    windows: Option<Windows>,
    account: Account,
}

/// A view has walked through a frame, as the table at `depth` for the addresses from `start`.
/// Nothing removes one but a write to the frame, which checks if it still holds.
#[derive(Clone, Copy, PartialEq, Eq)]
struct TableUse {
    view: ViewId,
    depth: u8,
    start: u64,
}

pub(crate) struct Mmu {
    views: Vec<View>,
    table_uses: FxHashMap<Frame, Vec<TableUse>>,
    /// Some of those, by a hash, so that most walks need not look there.
    recent_uses: Box<[Option<(Frame, TableUse)>; RECENT_USES]>,
    /// For each frame, the entries that may allow writes to it, as `view << 16 | index`.
    writers: Vec<[u32; WRITERS]>,
    /// For each frame, how many pages in windows allow writes to it.
    window_writers: Vec<u32>,
    host_mmu: HostMmu,
    /// Watchpoints need the software TLB.
    pub(crate) has_windows_suspended: bool,
    /// The root entries that the kernel's view depends on, with their indices.
    kernel_root_entries: Vec<(usize, u64)>,
    /// Addresses whose mapping may have changed, for the code cache to take.
    pub(crate) unmapped: Vec<(ViewId, RangeInclusive<u64>)>,
}

impl Mmu {
    pub(crate) fn new(
        ram: &Ram,
        tlbs: Vec<Region<TlbArrays>>,
        window_tables: Vec<(Region<RegionAddends>, Guard)>,
        host_mmu: HostMmu,
    ) -> Self {
        let mut windows = std::iter::once(None)
            .chain(window_tables.into_iter().map(|tables| Some(Windows::new(Placement::new(tables)))));
        let view = |arrays| View {
            tlb: Tlb::new(arrays),
            root: None,
            windows: windows.next().flatten(),
            account: Account::default(),
        };
        Self {
            views: tlbs.into_iter().map(view).collect(),
            window_writers: vec![0; ram.frame_count()],
            host_mmu,
            has_windows_suspended: false,
            table_uses: FxHashMap::default(),
            recent_uses: Box::new([None; _]),
            writers: vec![[0; WRITERS]; ram.frame_count()],
            kernel_root_entries: Vec::new(),
            unmapped: Vec::new(),
        }
    }

    pub(crate) fn root(&self, view: ViewId) -> Option<Frame> {
        self.views[view.index()].root
    }

    /// A number that changes whenever the view loses a right.
    pub(crate) fn losses(&self, view: ViewId) -> u64 {
        self.views[view.index()].tlb.losses
    }

    /// Empties a view.
    pub(crate) fn reset(&mut self, view: ViewId, root: Option<Frame>) {
        self.close_windows(view);
        self.views[view.index()].account = Account::default();
        if self.root(view).is_some() {
            HALVES.into_iter().for_each(|half| self.unmap(view, half));
        }
        self.views[view.index()].root = root;
    }

    pub(crate) fn reset_all(&mut self) {
        (0..self.views.len()).for_each(|view| self.reset(ViewId(view as u8), None));
    }

    /// Whether the kernel's view could move to `root` and keep its upper half.
    pub(crate) fn shares_kernel_half(&self, ram: &Ram, root: Frame) -> bool {
        !self.half_differs(ram, root, 1)
    }

    fn half_differs(&self, ram: &Ram, root: Frame, half: usize) -> bool {
        let differs = |&(index, entry)| index / 256 == half && read_entry(ram, root, index) != entry;
        self.kernel_root_entries.iter().any(differs)
    }

    pub(crate) fn move_kernel_view(&mut self, ram: &mut Ram, root: Frame) {
        for (number, half) in HALVES.into_iter().enumerate() {
            if self.half_differs(ram, root, number) {
                self.unmap(ViewId::KERNEL, half);
            }
        }
        self.views[ViewId::KERNEL.index()].root = Some(root);
        self.use_table(ram, root, TableUse { view: ViewId::KERNEL, depth: 0, start: 0 });
    }

    fn unmap(&mut self, view: ViewId, addresses: RangeInclusive<u64>) {
        self.views[view.index()].tlb.remove(&addresses);
        if let Some(windows) = self.views[view.index()].windows.as_mut().filter(|windows| windows.is_open()) {
            windows.remove(&addresses, &mut self.window_writers);
        }
        if view == ViewId::KERNEL && addresses.end() - addresses.start() >= (1 << entry_shift(0)) - 1 {
            self.kernel_root_entries.retain(|&(index, _)| !addresses.contains(&entry_start(0, 0, index)));
        }
        self.unmapped.push((view, addresses));
    }

    /// Has changes to a marked walk's result reported in [`Self::unmapped`].
    pub(crate) fn depend_on(&mut self, ram: &mut Ram, view: ViewId, walk: &Walk) {
        for (depth, &table) in walk.tables().iter().enumerate() {
            let start = if depth == 0 { 0 } else { walk.address.0 & u64::MAX << entry_shift(depth - 1) };
            self.use_table(ram, table, TableUse { view, depth: depth as u8, start });
        }
        let index = entry_index(walk.address, 0);
        if view == ViewId::KERNEL && self.kernel_root_entries.iter().all(|&(known, _)| known != index) {
            self.kernel_root_entries.push((index, read_entry(ram, walk.tables()[0], index)));
        }
    }

    #[inline]
    fn use_table(&mut self, ram: &mut Ram, table: Frame, table_use: TableUse) {
        let recent = &mut self.recent_uses[recent_index(table, table_use.view)];
        if recent.replace((table, table_use)) == Some((table, table_use)) {
            return;
        }
        let uses = self.table_uses.entry(table).or_default();
        if !uses.contains(&table_use) {
            uses.push(table_use);
            self.watch(ram, table, Watch::PageTable);
        }
    }

    /// Caches a marked walk that led to `frame`.
    pub(crate) fn fill(&mut self, ram: &mut Ram, view: ViewId, walk: &Walk, frame: Frame, may_write: bool) {
        self.depend_on(ram, view, walk);
        let (page, host_page) = (walk.address.page().0, ram.host_address(frame));
        let writable = may_write && walk.allows_silent_writes() && !ram.is_watched(frame);
        self.views[view.index()].tlb.insert(page, host_page, writable);
        let writer = u32::from(view.0) << 16 | tlb_index(page) as u32;
        let writers = &mut self.writers[frame.0 as usize];
        if writable && !writers.contains(&writer) {
            let is_live = |&writer: &u32| {
                self.views[writer as usize >> 16].tlb.writes_to(usize::from(writer as u16), host_page)
            };
            let victim = writers.iter().position(|writer| !is_live(writer)).unwrap_or(WRITERS - 1);
            let old = writers[victim];
            writers[..=victim].rotate_right(1);
            writers[0] = writer;
            self.revoke(old, host_page);
        }
    }

    fn revoke(&mut self, writer: u32, host_page: u64) {
        self.views[writer as usize >> 16].tlb.revoke_writes(usize::from(writer as u16), host_page);
    }

    /// From now on, generated code cannot write to the frame unseen.
    pub(crate) fn watch(&mut self, ram: &mut Ram, frame: Frame, watch: Watch) {
        if !ram.is_watched(frame) {
            for writer in self.writers[frame.0 as usize] {
                self.revoke(writer, ram.host_address(frame));
            }
        }
        for View { windows, account, .. } in &mut self.views {
            match windows {
                _ if self.window_writers[frame.0 as usize] == 0 => break,
                Some(windows) if windows.is_open() => {
                    account.charge_scan(windows.revoke_writes(frame, &mut self.window_writers))
                }
                _ => {}
            }
        }
        ram.watch(frame, watch);
    }

    /// Call before a write to a watched table. Entries that are not present yet map nothing to remove.
    pub(crate) fn table_will_change(&mut self, ram: &mut Ram, table: Frame, bytes: Range<usize>) {
        let mut entries = bytes.start / 8..bytes.end.div_ceil(8);
        if entries.clone().all(|index| read_entry(ram, table, index) & PRESENT == 0) {
            entries = 0..0;
        }
        self.forget_entries(ram, table, entries);
    }

    pub(crate) fn table_changed(&mut self, ram: &mut Ram, table: Frame, bytes: Range<usize>) {
        self.forget_entries(ram, table, bytes.start / 8..bytes.end.div_ceil(8));
    }

    fn forget_entries(&mut self, ram: &mut Ram, table: Frame, entries: Range<usize>) {
        let mut number = 0;
        while let Some(&table_use) = self.table_uses.get(&table).and_then(|uses| uses.get(number)) {
            if self.forget_for(ram, table, table_use, &entries) {
                number += 1;
            } else {
                self.recent_uses[recent_index(table, table_use.view)] = None;
                self.table_uses.entry(table).and_modify(|uses| _ = uses.swap_remove(number));
            }
        }
        if number == 0 {
            self.table_uses.remove(&table);
            ram.unwatch(table, Watch::PageTable);
        }
    }

    /// Returns whether the view still uses the table.
    fn forget_for(&mut self, ram: &Ram, table: Frame, table_use: TableUse, entries: &Range<usize>) -> bool {
        let (view, depth, start) = (table_use.view, usize::from(table_use.depth), table_use.start);
        if self.root(view).and_then(|root| table_at(ram, root, VirtualAddress(start), depth)) != Some(table) {
            return false;
        }
        if depth == 0 && view != ViewId::KERNEL && !entries.is_empty() {
            // An address space is being torn down, and its root will soon be ordinary data.
            self.reset(view, None);
            return false;
        }
        // The root's entries lie on both sides of the gap between the halves.
        for part in [entries.start..entries.end.min(256), entries.start.max(256)..entries.end] {
            if !part.is_empty() {
                let last = entry_start(start, depth, part.end - 1) | ((1 << entry_shift(depth)) - 1);
                self.unmap(view, entry_start(start, depth, part.start)..=last);
            }
        }
        true
    }
}

fn recent_index(table: Frame, view: ViewId) -> usize {
    (2 * table.0 as usize + usize::from(view == ViewId::KERNEL)) % RECENT_USES
}

/// The first address that an entry maps, in a table that starts at `start`.
fn entry_start(start: u64, depth: usize, index: usize) -> u64 {
    (((start | (index as u64) << entry_shift(depth)) << 16).cast_signed() >> 16).cast_unsigned()
}
