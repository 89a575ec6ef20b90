//! When a view moves from the software TLB to the host's MMU, and back.
//!
//! The host's MMU makes every access cheaper, but each page costs microseconds to map and unmap. So a
//! view moves once it has run long for the pages that it touches, and then has to keep earning its
//! traps with instructions. One that cannot goes back, and waits longer before its next try.

use std::str::FromStr;

use super::walk::{Intent, Protection, Walk};
use super::window::Run;
use super::{HALVES, Mmu, View, ViewId};
use crate::address::{PAGE_SIZE, VirtualAddress};
use crate::cpu::Ring;
use crate::mapping::Rights;
use crate::ram::{Frame, Ram};
use crate::translate::Addressing;

// Costs, in instructions that must run in windows to make up for them.
const COST_OF_OPENING: u64 = 12_000_000;
const COST_OF_KNOWN_PAGE: u64 = 8_000;
const COST_OF_TRAP: u64 = 30_000;
const COST_OF_UNMAPPING: u64 = 12_000;
const COST_OF_MAPPED_PAGE: u64 = 1_500;
const COST_OF_SCANNED_PAGE: u64 = 8;
const FIRST_CREDIT: u64 = 300_000_000;
const MAX_CREDIT: u64 = 2 * FIRST_CREDIT;

/// Linux allows a process 65,530 mappings, and a run can add two.
const MAX_RUNS: usize = 24_000;
/// A run stays within one page table, so that it depends on no others than its first page.
const RUN_BLOCK: u64 = 2 << 20;

/// When ring 3 uses the host's MMU. No count depends on it.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub enum HostMmu {
    /// For address spaces in which it pays.
    #[default]
    Auto,
    Always,
    Never,
}

impl FromStr for HostMmu {
    type Err = &'static str;

    fn from_str(name: &str) -> Result<Self, Self::Err> {
        match name {
            "auto" => Ok(Self::Auto),
            "always" => Ok(Self::Always),
            "never" => Ok(Self::Never),
            _ => Err("choose auto, always or never"),
        }
    }
}

#[derive(Default)]
pub(super) struct Account {
    /// Before the windows open, the instructions so far. After, what is left to pay for traps.
    credit: u64,
    failures: u32,
    /// The guest is handling a page fault here, and will try again.
    expected: Option<VirtualAddress>,
}

impl Account {
    fn charge(&mut self, cost: u64) {
        self.credit = self.credit.saturating_sub(cost);
    }

    pub(super) fn charge_scan(&mut self, pages: usize) {
        self.charge(COST_OF_TRAP + pages as u64 * COST_OF_SCANNED_PAGE);
    }
}

/// What walks depend on, for the view that is running.
#[derive(Clone, Copy)]
pub(crate) struct Paging {
    pub(crate) cr3: u64,
    pub(crate) protection: Protection,
}

impl Mmu {
    pub(crate) fn addressing(&self, view: ViewId) -> Addressing {
        self.views[view.index()]
            .windows
            .as_ref()
            .map_or(Addressing::Tlb, |windows| windows.placement.addressing())
    }

    fn is_windowed(&self, view: ViewId) -> bool {
        self.addressing(view).is_windowed()
    }

    /// What windowed code adds to that address.
    pub(crate) fn window_addend(&mut self, view: ViewId, address: u64) -> Option<u64> {
        let windows = self.views[view.index()].windows.as_mut().filter(|windows| windows.is_open());
        windows.map(|windows| windows.placement.addend(address))
    }

    /// Whether the view's windows need [`Self::choose_tier`] before its code may run on.
    pub(crate) fn has_stale_windows(&self, view: ViewId) -> bool {
        let windows = self.views[view.index()].windows.as_ref();
        windows.is_some_and(|windows| windows.has_removals() || windows.placement.has_refused)
    }

    pub(crate) fn credit(&mut self, view: ViewId, instructions: u64) {
        self.views[view.index()].account.credit += instructions;
    }

    /// Call before a view of ring 3 runs. A change of tier reports all its addresses as unmapped.
    #[inline]
    pub(crate) fn choose_tier(&mut self, ram: &mut Ram, view: ViewId, paging: Paging) {
        let room = self.has_stale_windows(view).then(|| self.room_for_runs());
        let (state, policy) = (&mut self.views[view.index()], self.host_mmu);
        let (Some(windows), account) = (&mut state.windows, &mut state.account) else { return };
        if !windows.is_open() {
            let cost = COST_OF_OPENING + COST_OF_KNOWN_PAGE * state.tlb.lower_entries() as u64;
            let is_due = match policy {
                HostMmu::Auto => account.credit >> (2 * account.failures) >= cost,
                HostMmu::Always => account.failures == 0,
                HostMmu::Never => false,
            };
            if is_due {
                self.open_windows(view);
            }
            return;
        }
        if windows.placement.has_refused {
            return match windows.placement.addressing() {
                Addressing::Flat => self.scatter_windows(view),
                _ => self.give_up_windows(view),
            };
        }
        let calls = room.map_or(Ok(0), |room| windows.apply_removals(room));
        let cost = calls.as_ref().map_or(0, |&calls| calls as u64 * COST_OF_UNMAPPING);
        account.credit = account.credit.min(MAX_CREDIT).saturating_sub(cost);
        // V8 spreads its heap over more regions than there are windows, and would trap at most accesses.
        let must_stay = policy == HostMmu::Always && !windows.placement.is_full();
        if calls.is_err() || (account.credit == 0 && !must_stay) {
            self.give_up_windows(view);
        } else if let Some(address) = account.expected.take() {
            self.fill_window(ram, view, paging, address, 0);
        }
    }

    pub(crate) fn open_windows(&mut self, view: ViewId) {
        if self.host_mmu == HostMmu::Never || self.has_windows_suspended {
            return;
        }
        let state = &mut self.views[view.index()];
        if let Some(windows) = state.windows.as_mut().filter(|windows| !windows.is_open()) {
            windows.placement.open_flat();
            state.account.credit = FIRST_CREDIT;
            self.unmapped.extend(HALVES.map(|half| (view, half)));
        }
    }

    fn scatter_windows(&mut self, view: ViewId) {
        self.close_windows(view);
        let windows = self.views[view.index()].windows.as_mut();
        if windows.is_some_and(|windows| windows.placement.open_scattered().is_err()) {
            self.give_up_windows(view);
        }
    }

    pub(super) fn close_windows(&mut self, view: ViewId) {
        if let Some(windows) = self.views[view.index()].windows.as_mut().filter(|windows| windows.is_open()) {
            windows.close(&mut self.window_writers);
            self.unmapped.extend(HALVES.map(|half| (view, half)));
        }
    }

    fn give_up_windows(&mut self, view: ViewId) {
        self.close_windows(view);
        let account = &mut self.views[view.index()].account;
        *account = Account { failures: (account.failures + 1).min(16), ..Account::default() };
    }

    pub(crate) fn charge_trap(&mut self, view: ViewId) {
        self.views[view.index()].account.charge(COST_OF_TRAP);
    }

    /// Saves the second trap at an address that is about to raise a page fault.
    pub(crate) fn expect_retry(&mut self, view: ViewId, address: VirtualAddress) {
        self.views[view.index()].account.expected = Some(address);
    }

    /// Maps a page, and its neighbours in RAM, with the rights that need no further marking.
    pub(crate) fn fill_window(
        &mut self,
        ram: &mut Ram,
        view: ViewId,
        paging: Paging,
        address: VirtualAddress,
        trapped_at: u64,
    ) {
        let Some((walk, ..)) = silent_mapping(ram, paging, address).filter(|_| self.is_windowed(view)) else {
            return;
        };
        self.depend_on(ram, view, &walk);
        // That may have found the page to be a page table.
        let Some((_, frame, rights)) = silent_mapping(ram, paging, address) else { return };
        let room = self.room_for_runs();
        let View { windows: Some(windows), account, .. } = &mut self.views[view.index()] else { return };

        let (page, block) = (address.page().0, address.0 & !(RUN_BLOCK - 1));
        let continues = |&distance: &i64| {
            let neighbour = page.wrapping_add_signed(distance * PAGE_SIZE.cast_signed());
            let wanted = (Frame(frame.0.wrapping_add_signed(distance as i32)), rights);
            neighbour & !(RUN_BLOCK - 1) == block
                && windows.rights(neighbour) != Some(rights)
                && silent_mapping(ram, paging, VirtualAddress(neighbour))
                    .is_some_and(|found| (found.1, found.2) == wanted)
        };
        let before = (1..).map(|distance| -distance).take_while(continues).count() as u64;
        let after = (1..).take_while(continues).count() as u64;
        let addresses = page - before * PAGE_SIZE..page.saturating_add((after + 1) * PAGE_SIZE);
        let run = Run { addresses, first: Frame(frame.0 - before as u32), rights };
        account.charge((before + after) * COST_OF_MAPPED_PAGE);
        if room == 0 {
            // Those that are still busy will come back, with only the pages that they still use.
            (0..self.views.len()).for_each(|other| self.restart_windows(ViewId(other as u8)));
        } else if windows.insert(ram, run, trapped_at, room, &mut self.window_writers).is_err() {
            self.give_up_windows(view);
        }
    }

    fn room_for_runs(&self) -> usize {
        MAX_RUNS.saturating_sub(
            self.views.iter().flat_map(|state| &state.windows).map(|windows| windows.runs).sum(),
        )
    }

    fn restart_windows(&mut self, view: ViewId) {
        if self.is_windowed(view) {
            self.close_windows(view);
            self.views[view.index()].account.charge(FIRST_CREDIT);
        }
    }
}

/// Where ring 3's accesses to an address go, and which of them would change nothing else.
fn silent_mapping(ram: &Ram, paging: Paging, address: VirtualAddress) -> Option<(Walk, Frame, Rights)> {
    let walk = Walk::new(ram, paging.cr3, paging.protection, address, Intent::Read, Ring::User).ok()?;
    let frame =
        ram.frame_at(walk.physical).filter(|_| address.is_canonical() && walk.is_marked(Intent::Read))?;
    let is_writable = walk.allows_silent_writes() && !ram.is_watched(frame);
    Some((walk, frame, if is_writable { Rights::Write } else { Rights::Read }))
}
