//! TLBs that the guest cannot see.
//!
//! An entry exists only while a fresh walk would give the same answer and change nothing. To keep it
//! so, every page table that an entry came from is watched, and a write to one removes what it mapped.
//! `invlpg` and CR3 writes then have nothing to flush.
//!
//! A *view* is one TLB and the root that it was filled from. Ring 0 has one view, which follows CR3
//! and keeps whatever the old and the new root share. Ring 3 has one for each resident counter table.

pub(crate) mod format;
mod placement;
mod tiers;
mod tlb;
pub(crate) mod walk;
mod window;

use std::ops::{Range, RangeInclusive};

use rustc_hash::FxHashMap;

use self::format::Format;
use self::placement::Placement;
use self::tiers::Account;
pub use self::tiers::HostMmu;
pub(crate) use self::tiers::Paging;
use self::tlb::Tlb;
pub(crate) use self::tlb::tlb_index;
use self::walk::{PRESENT, Protection, Walk};
use self::window::Windows;
use crate::address::{PhysicalAddress, VirtualAddress};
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
    root: Option<PhysicalAddress>,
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
    /// Of all views.
    format: Format,
    views: Vec<View>,
    table_uses: FxHashMap<Frame, Vec<TableUse>>,
    /// Some of those, by a hash, so that most walks need not look there.
    recent_uses: Box<[Option<(Frame, TableUse)>; RECENT_USES]>,
    /// For each frame, the entries that may allow writes to it, as `view << 16 | index`.
    writers: Vec<[u32; WRITERS]>,
    /// For each frame, how many pages in windows allow writes to it.
    window_writers: Vec<u32>,
    /// Whether an entry may allow writes only because CR0.WP is clear.
    has_ignored_protection: bool,
    host_mmu: HostMmu,
    /// Watchpoints need the software TLB.
    pub(crate) has_windows_suspended: bool,
    /// The root entries that the kernel's view depends on, each with the first address that it maps.
    kernel_root_entries: Vec<(u64, u64)>,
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
            format: Format::Long,
            views: tlbs.into_iter().map(view).collect(),
            window_writers: vec![0; ram.frame_count()],
            host_mmu,
            has_ignored_protection: false,
            has_windows_suspended: false,
            table_uses: FxHashMap::default(),
            recent_uses: Box::new([None; _]),
            writers: vec![[0; WRITERS]; ram.frame_count()],
            kernel_root_entries: Vec::new(),
            unmapped: Vec::new(),
        }
    }

    pub(crate) fn root(&self, view: ViewId) -> Option<PhysicalAddress> {
        self.views[view.index()].root
    }

    /// A number that changes whenever the view loses a right.
    pub(crate) fn losses(&self, view: ViewId) -> u64 {
        self.views[view.index()].tlb.losses
    }

    /// Empties a view.
    pub(crate) fn reset(&mut self, view: ViewId, root: Option<PhysicalAddress>) {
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

    /// Empties every view, unless all that they allow still holds.
    pub(crate) fn change_protection(&mut self, before: Protection, now: Protection) {
        if !std::mem::take(&mut self.has_ignored_protection) && before.differs_only_in_write_protect(now) {
            return;
        }
        self.reset_all();
        let format = now.format;
        if std::mem::replace(&mut self.format, format) != format {
            // A table's frame stays watched until it is written.
            self.table_uses.clear();
            self.recent_uses.fill(None);
        }
    }

    /// Whether the kernel's view could move to `root` and keep its upper half.
    pub(crate) fn shares_kernel_half(&self, ram: &Ram, root: PhysicalAddress) -> bool {
        self.changed_root_entries(ram, root).all(|start| start >> 63 == 0)
    }

    fn changed_root_entries(&self, ram: &Ram, root: PhysicalAddress) -> impl Iterator<Item = u64> {
        let differs = move |&(start, entry): &(u64, u64)| {
            self.format.entry(ram, root, VirtualAddress(start), 0) != Some(entry)
        };
        self.kernel_root_entries.iter().copied().filter(differs).map(|(start, _)| start)
    }

    pub(crate) fn move_kernel_view(&mut self, ram: &mut Ram, root: PhysicalAddress) {
        if self.format == Format::Long {
            for half in HALVES {
                if self.changed_root_entries(ram, root).any(|start| half.contains(&start)) {
                    self.unmap(ViewId::KERNEL, half);
                }
            }
        } else {
            // A kernel of 32 bits shares its half with the processes.
            for start in self.changed_root_entries(ram, root).collect::<Vec<_>>() {
                self.unmap(ViewId::KERNEL, self.format.addresses(start, 0, 0, 0));
            }
        }
        self.views[ViewId::KERNEL.index()].root = Some(root);
        if let Some(frame) = ram.frame_at(root).filter(|_| self.format != Format::Unpaged) {
            self.use_table(ram, frame, TableUse { view: ViewId::KERNEL, depth: 0, start: 0 });
        }
    }

    fn unmap(&mut self, view: ViewId, addresses: RangeInclusive<u64>) {
        self.views[view.index()].tlb.remove(&addresses);
        if let Some(windows) = self.views[view.index()].windows.as_mut().filter(|windows| windows.is_open()) {
            windows.remove(&addresses, &mut self.window_writers);
        }
        let has_root = view == ViewId::KERNEL && self.format != Format::Unpaged;
        if has_root && addresses.end() - addresses.start() >= (1 << self.format.shift(0)) - 1 {
            self.kernel_root_entries.retain(|(start, _)| !addresses.contains(start));
        }
        self.unmapped.push((view, addresses));
    }

    /// Has changes to a marked walk's result reported in [`Self::unmapped`].
    pub(crate) fn depend_on(&mut self, ram: &mut Ram, view: ViewId, walk: &Walk) {
        let format = self.format;
        let start_of_entry = |depth| walk.address.0 & u64::MAX << format.shift(depth);
        for (depth, &table) in walk.tables().iter().enumerate() {
            let start = depth.checked_sub(1).map_or(0, start_of_entry);
            self.use_table(ram, table, TableUse { view, depth: depth as u8, start });
        }
        if view == ViewId::KERNEL && format != Format::Unpaged {
            // An entry that maps a page itself may have become dirty.
            let (start, entry) = (start_of_entry(0), walk.root_entry(ram, format));
            match self.kernel_root_entries.iter_mut().find(|(known, _)| *known == start) {
                Some((_, known)) => *known = entry,
                None => self.kernel_root_entries.push((start, entry)),
            }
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
        self.has_ignored_protection |= writable && walk.ignores_protection;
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
        let size = self.format.entry_bytes();
        let mut offsets = (bytes.start / size * size..bytes.end).step_by(size);
        let maps_nothing = offsets.all(|offset| self.format.read_entry(ram, table, offset) & PRESENT == 0);
        self.table_changed(ram, table, if maps_nothing { 0..0 } else { bytes });
    }

    pub(crate) fn table_changed(&mut self, ram: &mut Ram, table: Frame, bytes: Range<usize>) {
        let mut number = 0;
        while let Some(&table_use) = self.table_uses.get(&table).and_then(|uses| uses.get(number)) {
            if self.forget_for(ram, table, table_use, &bytes) {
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
    fn forget_for(&mut self, ram: &Ram, table: Frame, table_use: TableUse, bytes: &Range<usize>) -> bool {
        let (view, depth, start) = (table_use.view, usize::from(table_use.depth), table_use.start);
        let (format, size) = (self.format, self.format.entry_bytes());
        let place = self.root(view).and_then(|root| format.table_at(ram, root, VirtualAddress(start), depth));
        let Some(place) = place.filter(|&place| ram.frame_at(place) == Some(table)) else { return false };
        let [first, end] =
            [bytes.start, bytes.end].map(|offset| offset.saturating_sub(place.page_offset() as usize));
        let entries = first / size..end.div_ceil(size).min(format.entries(depth));
        if depth == 0 && view != ViewId::KERNEL && !entries.is_empty() {
            // An address space is being torn down, and its root will soon be ordinary data.
            self.reset(view, None);
            return false;
        }
        // The root's entries lie on both sides of the gap between the halves.
        for part in [entries.start..entries.end.min(256), entries.start.max(256)..entries.end] {
            if !part.is_empty() {
                self.unmap(view, format.addresses(start, depth, part.start, part.end - 1));
            }
        }
        true
    }
}

fn recent_index(table: Frame, view: ViewId) -> usize {
    (2 * table.0 as usize + usize::from(view == ViewId::KERNEL)) % RECENT_USES
}
