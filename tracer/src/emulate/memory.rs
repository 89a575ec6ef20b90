//! Accesses by virtual address, with all their checks.

use iced_x86::Register;

use super::{Attempt, Core, Trap};
use crate::address::{PAGE_SIZE, PhysicalAddress, VirtualAddress};
use crate::cpu::Ring;
use crate::cpu::exception::Exception;
use crate::cpu::registers::flag;
use crate::cpu::system::cr0;
use crate::log::Access;
use crate::mmu::walk::{Intent, Protection, Walk, WalkError};

#[derive(Debug, Clone, Copy)]
pub(crate) struct Reference {
    pub(crate) address: VirtualAddress,
    /// Whose rights apply.
    pub(crate) ring: Ring,
    /// The one that the address has been found in, if any.
    pub(crate) segment: Register,
}

impl Reference {
    /// The CPU's own access to one of its tables.
    pub(super) fn system(address: u64) -> Self {
        Self { address: VirtualAddress(address), ring: Ring::Kernel, segment: Register::None }
    }

    /// What an address raises that is not canonical, or outside its segment.
    pub(super) fn violation(self) -> Exception {
        if self.segment == Register::SS { Exception::Stack(0) } else { Exception::Protection(0) }
    }

    pub(super) fn offset(self, bytes: u64) -> Self {
        Self { address: self.address + bytes, ..self }
    }
}

/// Where the bytes of an access that has passed its checks are.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Span {
    address: VirtualAddress,
    pub(crate) start: PhysicalAddress,
    /// How many of the bytes are in the first page, and where the others are.
    pub(crate) split: Option<(usize, PhysicalAddress)>,
}

impl Core {
    #[inline(always)]
    pub(crate) fn walk(&self, reference: Reference, intent: Intent) -> Attempt<Walk> {
        let (mut address, ring) = (reference.address, reference.ring);
        // In compatibility mode, only the CPU's tables can be above 4 GiB.
        if !self.system.execution.is_64() && (reference.segment != Register::None || !self.system.is_long()) {
            address.0 = self.system.execution.wrap(address.0);
        }
        if !address.is_canonical() {
            return Err(reference.violation().into());
        }
        Walk::new(&self.ram, self.system.cr3, Protection::of(&self.system), address, intent, ring).map_err(
            |error| match error {
                WalkError::Fault(code) => Exception::Page { address: address.0, code }.into(),
                WalkError::TableAmongDevices => self.unsupported("a page table at the addresses of devices"),
            },
        )
    }

    pub(crate) fn checks_alignment(&self) -> bool {
        self.registers.system_flags & flag::ALIGNMENT_CHECK != 0
            && self.system.cr0 & cr0::ALIGNMENT_MASK != 0
            && self.system.ring == Ring::User
    }

    /// Checks both pages of an access, of at most a page, before it marks either.
    pub(crate) fn locate(&mut self, reference: Reference, len: usize, intent: Intent) -> Attempt<Span> {
        if !self.system.execution.is_64() {
            self.check_segment(reference, len, intent)?;
        }
        let mut first = self.walk(reference, intent)?;
        let room = PAGE_SIZE - reference.address.page_offset();
        let mut second =
            (len as u64 > room).then(|| self.walk(reference.offset(room), intent)).transpose()?;
        let alignment = if matches!(len, 2 | 4 | 8 | 10) { len.min(8) as u64 } else { 1 };
        if self.checks_alignment()
            && reference.ring == Ring::User
            && !reference.address.0.is_multiple_of(alignment)
        {
            return Err(Exception::Alignment.into());
        }
        first.mark(&mut self.ram, intent);
        second.iter_mut().for_each(|walk| walk.mark(&mut self.ram, intent));
        if self.system.has_breakpoints() {
            self.match_watchpoints(reference.address.0, len, intent);
        }
        self.note_access(reference, len as u64, intent);
        let split = second.map(|walk| (room as usize, walk.physical));
        Ok(Span { address: reference.address, start: first.physical, split })
    }

    /// What the CPU does with the kernel's rights on behalf of ring 3 is left out.
    #[inline]
    pub(super) fn note_access(&mut self, reference: Reference, len: u64, intent: Intent) {
        self.match_client_watchpoints(reference.address, len, intent == Intent::Write);
        if let Some(accesses) = self.accesses.as_mut().filter(|_| reference.ring == self.system.ring) {
            accesses.push((reference.address, len));
        }
    }

    #[inline]
    pub(crate) fn match_client_watchpoints(&mut self, start: VirtualAddress, len: u64, is_write: bool) {
        if let Some(first) = self.watched_byte(start, len, is_write) {
            self.watch_hit.get_or_insert((VirtualAddress(first), is_write, self.instructions));
        }
    }

    #[inline]
    pub(crate) fn watched_byte(&self, start: VirtualAddress, len: u64, is_write: bool) -> Option<u64> {
        self.watchpoints.iter().filter(|it| it.is_for(is_write)).find_map(|it| it.first_of(start.0, len))
    }

    fn add_note(&mut self, span: Span, bytes: &[u8], is_write: bool) {
        if let Some(notes) = &mut self.notes {
            let (address, physical, size) = (span.address.0, span.start.0, bytes.len() as u16);
            let access = Access { address, physical, size, count: 1, is_write, ..Access::default() };
            notes.add(access, if self.notes_values { bytes } else { &[] });
        }
    }

    pub(super) fn settle_notes(&mut self) {
        self.notes.iter_mut().for_each(|notes| notes.settle());
    }

    pub(crate) fn load(&mut self, span: Span, bytes: &mut [u8]) -> Attempt {
        self.load_unnoted(span, bytes)?;
        self.use_early_read(span, bytes);
        self.add_note(span, bytes, false);
        Ok(())
    }

    /// For bytes that are loaded only to be stored again.
    pub(crate) fn load_unnoted(&mut self, span: Span, bytes: &mut [u8]) -> Attempt {
        let Some((first_len, rest)) = span.split else { return self.load_physical(span.start, bytes) };
        self.load_physical(span.start, &mut bytes[..first_len])?;
        self.load_physical(rest, &mut bytes[first_len..])
    }

    pub(crate) fn store(&mut self, span: Span, bytes: &[u8]) -> Attempt {
        self.add_note(span, bytes, true);
        let Some((first_len, rest)) = span.split else { return self.store_physical(span.start, bytes) };
        self.store_physical(span.start, &bytes[..first_len])?;
        self.store_physical(rest, &bytes[first_len..])
    }

    pub(crate) fn is_ram(&self, span: Span) -> bool {
        let mut parts = std::iter::once(span.start).chain(span.split.map(|(_, rest)| rest));
        parts.all(|address| self.ram.frame_at(address).is_some())
    }

    fn load_physical(&mut self, address: PhysicalAddress, bytes: &mut [u8]) -> Attempt {
        if let Ok(source) = self.ram.slice(address, bytes.len()) {
            bytes.copy_from_slice(source);
            return Ok(());
        }
        self.devices.mmio_read(address, bytes, self.time()).map_err(|access| self.device_trap(access))
    }

    fn store_physical(&mut self, address: PhysicalAddress, bytes: &[u8]) -> Result<(), Trap> {
        if self.ram.write(address, bytes).is_ok() {
            return Ok(());
        }
        let written = self.devices.mmio_write(address, bytes, self.time());
        self.after_device_write(written)
    }

    pub(super) fn read(&mut self, reference: Reference, bytes: &mut [u8]) -> Attempt {
        let span = self.locate(reference, bytes.len(), Intent::Read)?;
        self.load(span, bytes)
    }

    pub(super) fn write(&mut self, reference: Reference, bytes: &[u8]) -> Attempt {
        let span = self.locate(reference, bytes.len(), Intent::Write)?;
        self.store(span, bytes)
    }

    /// Of up to eight bytes.
    pub(super) fn read_integer(&mut self, reference: Reference, size: usize) -> Attempt<u64> {
        let mut bytes = [0; 8];
        self.read(reference, &mut bytes[..size])?;
        Ok(u64::from_le_bytes(bytes))
    }

    pub(super) fn write_integer(&mut self, reference: Reference, size: usize, value: u64) -> Attempt {
        self.write(reference, &value.to_le_bytes()[..size])
    }
}
