//! From the instruction pointer to the code that runs it.

use iced_x86::Register;

use super::Machine;
use super::dispatch::Flow;
use crate::address::{PAGE_SIZE, VirtualAddress};
use crate::cache::{CodeMapping, PageId};
use crate::counts::CodeLabel;
use crate::cpu::exception::Exception;
use crate::emulate::Attempt;
use crate::emulate::memory::Reference;
use crate::mmu::ViewId;
use crate::mmu::walk::{Intent, Walk};
use crate::ram::{Frame, Watch, is_device_area};
use crate::stop::Stop;
use crate::translate::class::Mode;
use crate::translate::sites::UnitId;

/// Empty entries and slots would stand for addresses in these pages, or addresses wrap, so code there runs as steps.
const STEPPED_PAGES: [u64; 3] = [0, (1 << 32) - PAGE_SIZE, PAGE_SIZE.wrapping_neg()];

impl Machine {
    pub(super) fn mode(&self) -> Mode {
        Mode {
            model: self.core.model,
            gates: self.gates,
            ring: self.core.system.ring,
            has_other_cpus: self.cpus() > 1,
            execution: self.core.system.execution,
        }
    }

    /// Walks and marks the page tables for a fetch.
    pub(super) fn fetch_from(&mut self, address: VirtualAddress) -> Attempt<(Walk, Frame)> {
        let reference = Reference { address, ring: self.core.system.ring, segment: Register::CS };
        let mut walk = self.core.walk(reference, Intent::Fetch)?;
        walk.mark(&mut self.core.ram, Intent::Fetch);
        match self.core.ram.frame_at(walk.physical) {
            Some(frame) => Ok((walk, frame)),
            // The bytes `ff ff` are no instruction.
            None if !is_device_area(walk.physical)
                && address == self.ip()
                && address.page_offset() + 2 <= PAGE_SIZE =>
            {
                Err(Exception::InvalidOpcode.into())
            }
            None => Err(self.core.unsupported("code at the addresses of devices, or partly in RAM")),
        }
    }

    pub(super) fn watch_code(&mut self, frame: Frame) {
        self.mmu.watch(&mut self.core.ram, frame, Watch::Code);
    }

    /// The label of the frame that the instruction pointer is in. Asks the client if there is none.
    pub(super) fn label_of(&mut self, frame: Frame, walk: &Walk) -> Flow<CodeLabel> {
        self.cache.label(frame).map(|label| label.in_ring(self.ring())).ok_or_else(|| {
            let offset = walk.physical.page_offset() as usize;
            self.watch_code(frame);
            self.cache.note_code(frame, None, offset..offset + 1);
            self.cache.set_label(frame, CodeLabel::default());
            self.new_code = Some(frame);
            Stop::NewCode { ip: self.ip(), physical: walk.physical }
        })
    }

    /// Whether the client has heard of a stop for the attempt that comes next.
    pub(super) fn has_reported_stop(&self) -> bool {
        self.reported_stop == Some((self.core.instructions, self.core.registers.ip))
    }

    pub(super) fn report_stop(&mut self, frame: Frame) -> Stop {
        self.reported_stop = Some((self.core.instructions, self.core.registers.ip));
        // No interrupt is due. One that the client causes now waits, since a unit cannot tell how it came.
        self.core.at_interrupt_point = false;
        Stop::Address(self.core.ram.physical_address(frame) + self.ip().page_offset())
    }

    /// The host address of the unit to run, linking the exit that led here. `None` calls for a step.
    #[inline]
    pub(super) fn find_entry(&mut self, view: ViewId) -> Flow<Option<u64>> {
        if self.pending_link.is_none()
            && let Some(entry) = self.cache.jump_target(view, self.core.registers.ip)
        {
            return Ok(Some(entry));
        }
        self.find_entry_slowly(view)
    }

    fn find_entry_slowly(&mut self, view: ViewId) -> Flow<Option<u64>> {
        if !self.cache.has_room() {
            self.flush_code()?;
        }
        let link = self.pending_link.take();
        let plain = link.is_some_and(|link| link.plain);
        let Some(unit) = self.find_unit(view, plain)? else { return Ok(None) };
        match link {
            None => self.cache.remember_jump(view, self.core.registers.ip, unit),
            Some(link) if self.cache.origin_of(view, link.unit) == link.origin => {
                self.cache.link(view, link.exit, unit)
            }
            // Mapping the target has emptied the view.
            Some(_) => {}
        }
        Ok(Some(self.cache.translator.arena.address(self.cache.unit(unit).entry)))
    }

    fn find_unit(&mut self, view: ViewId, plain: bool) -> Flow<Option<UnitId>> {
        let (offset, mode) = (self.ip().page_offset() as u16, self.mode());
        for straddles in [false, true] {
            let Some(page) = self.find_page(view, straddles)? else { break };
            if let Some(unit) = self.cache.unit_at(&self.core.ram, page, offset, plain, mode) {
                return Ok(Some(unit));
            }
        }
        Ok(None)
    }

    fn find_page(&mut self, view: ViewId, straddles: bool) -> Flow<Option<PageId>> {
        let page = self.ip().page();
        if let Some(known) = self.cache.mapped_page(view, page.0, straddles) {
            return Ok(Some(known));
        }
        if STEPPED_PAGES.contains(&page.0) {
            return Ok(None);
        }
        let Ok((walk, frame)) = self.fetch_from(self.ip()) else { return Ok(None) };
        self.label_of(frame, &walk)?;
        let Ok(next) = straddles.then(|| self.fetch_from(page + PAGE_SIZE)).transpose() else {
            return Ok(None);
        };
        // Marking the page tables may have written to code.
        if self.place_breakpoints(frame) || self.core.ram.has_watched_writes() {
            return Ok(None);
        }
        for (walk, frame) in std::iter::once((walk, frame)).chain(next) {
            self.mmu.depend_on(&mut self.core.ram, view, &walk);
            self.watch_code(frame);
        }
        let next_frame = next.map(|(_, frame)| frame);
        let (addressing, window_addend) = (self.mmu.addressing(view), self.mmu.window_addend(view, page.0));
        let mapping = CodeMapping { page: page.0, frame, next_frame, addressing, window_addend };
        Ok(Some(self.cache.map_page(view, mapping)))
    }
}
