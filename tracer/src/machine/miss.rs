//! What generated code calls when its TLB has no answer.
//!
//! For a unit, the handler does only what is easy and gives up on the rest. For a step, it does it all:
//! faults, devices and writes to code go through a buffer, which is stored when the step completes.

use super::Machine;
use crate::address::{PAGE_SIZE, VirtualAddress};
use crate::cpu::exception::Exception;
use crate::emulate::memory::{Reference, Span};
use crate::emulate::{Attempt, Trap};
use crate::mmu::ViewId;
use crate::mmu::walk::{Intent, Walk};
use crate::ram::{Frame, Watch};
use crate::runtime::{MissAnswer, Verdict};
use crate::translate::sites::{Access, AccessSite, Place};

#[repr(align(32))]
pub(super) struct Buffer(pub(super) [u8; 32]);

pub(super) struct MissState {
    /// Stands in for memory that the host cannot access in place.
    pub(super) buffer: Box<Buffer>,
    is_stepping: bool,
    /// Where the buffer is to be stored, and how much of it.
    write: Option<(Span, usize)>,
    /// Where a unit was given up, with the address of its page.
    pub(super) abandoned: Option<(Place, u64)>,
    pub(super) trap: Option<Trap>,
    /// The host address at which a unit has missed in a window, for the step that follows.
    pub(super) trapped_at: Option<u64>,
}

impl MissState {
    pub(super) fn new() -> Self {
        Self {
            buffer: Box::new(Buffer([0; _])),
            is_stepping: false,
            write: None,
            abandoned: None,
            trap: None,
            trapped_at: None,
        }
    }

    pub(super) fn begin_step(&mut self) {
        self.is_stepping = true;
    }

    pub(super) fn end_step(&mut self) -> Option<(Span, usize)> {
        (self.is_stepping, self.trapped_at) = (false, None);
        self.write.take()
    }

    fn buffer_address(&mut self) -> u64 {
        self.buffer.0.as_mut_ptr() as u64
    }
}

/// # Safety
///
/// Only the machine's own generated code may call it.
pub(super) unsafe extern "sysv64" fn handle_miss(
    machine: *mut Machine,
    address: u64,
    site: u32,
) -> MissAnswer {
    // SAFETY: the machine has lent itself to the code that calls this.
    let machine = unsafe { &mut *machine };
    let site = machine.cache.translator.sites.accesses[site as usize];
    let (core, segment) = (&machine.core, site.access.segment);
    // Other steps than the usual only compute an offset.
    let reference = match machine.miss.is_stepping && !core.system.execution.for_step().is_plain {
        true => core.in_segment(segment, address),
        false => Reference { address: VirtualAddress(address), ring: core.system.ring, segment },
    };
    let host_address = if machine.miss.is_stepping {
        machine.miss_in_step(site, reference)
    } else {
        machine.miss_in_unit(site, reference)
    };
    match host_address {
        Ok(host_address) => {
            MissAnswer { addend: host_address.wrapping_sub(address), verdict: Verdict::Proceed }
        }
        Err(verdict) => MissAnswer { addend: 0, verdict },
    }
}

fn intent_of(access: Access) -> Intent {
    if access.writes { Intent::Write } else { Intent::Read }
}

fn is_misaligned(access: Access, reference: Reference) -> bool {
    access.aligned && !reference.address.0.is_multiple_of(access.size.into())
}

impl Machine {
    fn miss_in_step(&mut self, site: AccessSite, reference: Reference) -> Result<u64, Verdict> {
        self.fill_buffer(site.access, reference).map_err(|trap| {
            (self.miss.abandoned, self.miss.trap) = (Some((site.place, 0)), Some(trap));
            Verdict::Abandon
        })
    }

    fn fill_buffer(&mut self, access: Access, reference: Reference) -> Attempt<u64> {
        if is_misaligned(access, reference) {
            return Err(Exception::Protection(0).into());
        }
        let size = usize::from(access.size);
        let span = self.core.locate(reference, size, intent_of(access));
        if let Some(trapped_at) = self.miss.trapped_at {
            // Or the page would be mapped for reading first, and trap again.
            let written = span.as_ref().ok().filter(|_| access.writes);
            if let Some(frame) = written.and_then(|span| self.core.ram.frame_at(span.start)) {
                self.core.ram.save(frame);
            }
            self.learn_from_trap(reference.address, &span, trapped_at);
        }
        let span = span?;
        if access.reads && access.writes {
            self.core.match_client_watchpoints(reference.address, size as u64, false);
        }
        // Some instructions write only if all goes well, and then the old bytes must be stored again.
        if access.reads {
            self.core.load(span, &mut self.miss.buffer.0[..size])?;
        } else if self.core.is_ram(span) {
            self.core.load_unnoted(span, &mut self.miss.buffer.0[..size])?;
        }
        self.miss.write = access.writes.then_some((span, size));
        Ok(self.miss.buffer_address())
    }

    /// Has the host's MMU allow an access that it has trapped, once the guest's does.
    fn learn_from_trap(&mut self, address: VirtualAddress, span: &Attempt<Span>, trapped_at: u64) {
        let (view, paging) = (self.view(), self.paging());
        if !self.follow_root(view) {
            return;
        }
        match *span {
            Ok(Span { split, .. }) => {
                for page in
                    std::iter::once(address).chain(split.map(|(first_len, _)| address + first_len as u64))
                {
                    self.mmu.fill_window(&mut self.core.ram, view, paging, page, trapped_at);
                }
            }
            Err(Trap::Exception(Exception::Page { address, .. })) => {
                self.mmu.expect_retry(view, VirtualAddress(address))
            }
            Err(_) => {}
        }
    }

    fn miss_in_unit(&mut self, site: AccessSite, reference: Reference) -> Result<u64, Verdict> {
        let view = self.view();
        let losses = self.mmu.losses(view);
        let mut found = self.find_host_address(view, site, reference);
        let has_stale_share = site.within_share && self.mmu.losses(view) != losses;
        if has_stale_share || self.core.ram.has_watched_writes() || self.mmu.has_stale_windows(view) {
            found = None;
        }
        if let Some(host_address) = found.filter(|_| self.mmu.unmapped.is_empty()) {
            return Ok(host_address);
        }
        if site.is_shared {
            return Err(Verdict::Decline);
        }
        let origin = self.cache.origin_of(view, site.place.unit);
        let lost_code = self.apply_unmapping(view);
        found.filter(|_| !lost_code).ok_or_else(|| {
            self.miss.abandoned = Some((site.place, origin));
            Verdict::Abandon
        })
    }

    fn walk_to_ram(&self, reference: Reference, intent: Intent) -> Option<(Walk, Frame)> {
        let walk = self.core.walk(reference, intent).ok()?;
        Some((walk, self.core.ram.frame_at(walk.physical)?))
    }

    fn find_host_address(&mut self, view: ViewId, site: AccessSite, reference: Reference) -> Option<u64> {
        let (access, intent) = (site.access, intent_of(site.access));
        let offset = reference.address.page_offset();
        let bytes = offset as usize..offset as usize + usize::from(access.size);
        if is_misaligned(access, reference) {
            return None;
        }
        let is_watched = |start, len, is_write| self.core.watched_byte(start, len, is_write).is_some();
        let is_hit = |start, len| {
            access.reads && is_watched(start, len, false) || access.writes && is_watched(start, len, true)
        };
        let page = reference.address.page();
        let [hides_reads, hides_writes] = [false, true].map(|is_write| is_watched(page, PAGE_SIZE, is_write));
        let is_hidden = hides_reads || hides_writes && access.writes;
        if is_hit(reference.address, access.size.into()) || site.is_shared && is_hidden {
            return None;
        }
        if bytes.end > PAGE_SIZE as usize {
            return if site.is_shared { None } else { self.cross_pages(access, reference) };
        }
        let (mut walk, frame) = self.walk_to_ram(reference, intent)?;
        let ram = &mut self.core.ram;
        // Page 0 never enters a TLB, so a unit would not hear that it has lost it.
        if site.is_shared && (!walk.is_marked(intent) || reference.address.page().0 == 0) {
            return None;
        }
        walk.mark(ram, intent);
        if access.writes {
            ram.save(frame);
        }
        if !(is_hidden || access.writes && ram.is_watched(frame)) {
            self.mmu.fill(ram, view, &walk, frame, !hides_writes);
        }
        // The fill may have found the frame to be a page table.
        if access.writes && ram.is_watched(frame) {
            if site.is_shared
                || (ram.has_watch(frame, Watch::Code) && self.cache.holds_code(frame, bytes.clone()))
            {
                return None;
            }
            if ram.has_watch(frame, Watch::PageTable) {
                self.mmu.table_will_change(ram, frame, bytes);
            }
        }
        Some(ram.host_address(frame) + offset)
    }

    fn cross_pages(&mut self, access: Access, reference: Reference) -> Option<u64> {
        let (intent, size) = (intent_of(access), usize::from(access.size));
        let offset = reference.address.page_offset();
        let next = Reference { address: reference.address.page() + PAGE_SIZE, ..reference };
        let mut walks = [self.walk_to_ram(reference, intent)?, self.walk_to_ram(next, intent)?];
        let (ram, [first, second]) = (&mut self.core.ram, walks.map(|(_, frame)| frame));
        walks.iter_mut().for_each(|(walk, _)| walk.mark(ram, intent));
        if second.0 == first.0 + 1 && !(access.writes && (ram.is_watched(first) || ram.is_watched(second))) {
            return Some(ram.host_address(first) + offset);
        }
        // The log takes the host's address for one in RAM.
        if access.writes || self.cache.logged.detail.physical {
            return None;
        }
        let (head, tail) = self.miss.buffer.0[..size].split_at_mut((PAGE_SIZE - offset) as usize);
        head.copy_from_slice(&ram.frame(first)[offset as usize..]);
        tail.copy_from_slice(&ram.frame(second)[..tail.len()]);
        Some(self.miss.buffer_address())
    }
}
