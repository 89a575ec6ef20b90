//! Keeping translations and TLBs true to the guest's memory and control registers.

use super::Machine;
use super::dispatch::Flow;
use crate::cpu::Ring;
use crate::cpu::gates::Gates;
use crate::mmu::walk::Protection;
use crate::mmu::{Paging, ViewId};
use crate::ram::Watch;
use crate::stop::{Stop, Unsupported};

/// With page-table isolation, the kernel runs a few dozen instructions under the user's root on each
/// entry and exit. Stepping through those is much cheaper than refilling its view.
const MAX_FOREIGN_STEPS: u32 = 256;

/// The schedule of a test that no cache can be seen.
pub(super) struct RandomFlushes {
    random: fastrand::Rng,
    next: u64,
}

impl RandomFlushes {
    pub(super) fn new(seed: u64) -> Self {
        Self { random: fastrand::Rng::with_seed(seed), next: 0 }
    }
}

impl Machine {
    /// Applies whatever has changed since generated code last ran.
    #[inline]
    pub(super) fn keep_coherent(&mut self) -> Flow {
        if self.core.controls_changed {
            self.apply_controls()?;
        }
        if self.core.ram.has_watched_writes() {
            self.apply_writes();
        }
        if !self.mmu.unmapped.is_empty() {
            self.apply_unmapping(ViewId::KERNEL);
        }
        Ok(())
    }

    fn apply_controls(&mut self) -> Flow {
        self.core.controls_changed = false;
        let (gates, protection) = (Gates::of(&self.core.system), Protection::of(&self.core.system));
        if self.protection != protection {
            self.mmu.change_protection(std::mem::replace(&mut self.protection, protection), protection);
        }
        if std::mem::replace(&mut self.gates, gates) != gates { self.flush_code() } else { Ok(()) }
    }

    fn apply_writes(&mut self) {
        while let Some((frame, bytes)) = self.core.ram.next_watched_write() {
            if self.core.ram.has_watch(frame, Watch::Code) && self.cache.holds_code(frame, bytes.clone()) {
                self.cache.drop_frame(frame);
                self.core.ram.unwatch(frame, Watch::Code);
                self.pending_link = None;
            }
            if self.core.ram.has_watch(frame, Watch::PageTable) {
                self.mmu.table_changed(&mut self.core.ram, frame, bytes);
            }
        }
    }

    /// Returns whether that view lost code.
    pub(super) fn apply_unmapping(&mut self, running: ViewId) -> bool {
        let mut lost_code = false;
        for (view, addresses) in self.mmu.unmapped.drain(..) {
            lost_code |= self.cache.unmap(view, addresses) && view == running;
        }
        lost_code
    }

    pub(super) fn flush_code(&mut self) -> Flow {
        self.pending_link = None;
        self.tables.forget_catalog(self.cache.translator.catalog.catalog());
        let what = "going on after the host has run out of memory";
        let frames = self
            .cache
            .clear()
            .map_err(|_| Stop::Unsupported(Unsupported::Feature { ip: self.ip(), what }))?;
        frames.for_each(|frame| self.core.ram.unwatch(frame, Watch::Code));
        Ok(())
    }

    /// Returns the instruction count by which it wants to be called again.
    #[inline]
    pub(super) fn flush_at_random(&mut self) -> Flow<u64> {
        let now = self.core.instructions;
        let Some(flushes) = &mut self.random_flushes else { return Ok(u64::MAX) };
        if now < flushes.next {
            return Ok(flushes.next);
        }
        // Gaps of every size, but few enough flushes for a whole boot to finish.
        let scale = flushes.random.u32(0..=((now + 1).ilog2() + 6).min(25));
        flushes.next = now + flushes.random.u64(1..=1 << scale);
        let (next, steps) = (flushes.next, flushes.random.u64(..64));
        match flushes.random.u8(..4) {
            0 => self.flush_code()?,
            1 => self.mmu.reset_all(),
            2 => self.mmu.open_windows(ViewId::of_resident(self.tables.selected_resident())),
            _ => self.steps_due = steps,
        }
        Ok(next)
    }

    pub(super) fn view(&self) -> ViewId {
        match self.core.system.ring {
            Ring::Kernel => ViewId::KERNEL,
            Ring::User => ViewId::of_resident(self.tables.selected_resident()),
        }
    }

    pub(super) fn paging(&self) -> Paging {
        Paging { cr3: self.core.system.cr3, protection: self.protection }
    }

    #[inline]
    pub(super) fn choose_tier(&mut self, view: ViewId) {
        let paging = self.paging();
        self.mmu.choose_tier(&mut self.core.ram, view, paging);
        if !self.mmu.unmapped.is_empty() {
            self.apply_unmapping(view);
        }
    }

    /// Makes the view that of the current CR3. Returns false if the next instruction must be a step.
    #[inline]
    pub(super) fn follow_root(&mut self, view: ViewId) -> bool {
        let root = self.protection.format.root(self.core.system.cr3);
        if self.mmu.root(view) != Some(root) {
            if self.core.ram.frame_at(root).is_none() {
                return false;
            } else if view != ViewId::KERNEL {
                self.mmu.reset(view, Some(root));
            } else if self.foreign_steps >= MAX_FOREIGN_STEPS
                || self.mmu.shares_kernel_half(&self.core.ram, root)
            {
                self.mmu.move_kernel_view(&mut self.core.ram, root);
            } else {
                self.foreign_steps += 1;
                return false;
            }
            self.apply_unmapping(view);
        }
        self.foreign_steps = 0;
        true
    }
}
