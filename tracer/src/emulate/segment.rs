//! Loading segment registers, and checking accesses against them.

use iced_x86::{Instruction, Mnemonic, Register};

use super::memory::Reference;
use super::{Attempt, Core, Trap, require};
use crate::address::VirtualAddress;
use crate::cpu::Ring;
use crate::cpu::exception::Exception;
use crate::cpu::registers::Segment;
use crate::cpu::segments::{Descriptor, Execution};
use crate::cpu::system::cr0;
use crate::mmu::walk::Intent;

pub(super) const SELECTS_LDT: u16 = 1 << 2;
/// The byte of a descriptor that has its type.
const TYPE_BYTE: u64 = 5;
const ACCESSED: u64 = 1;

pub(super) fn is_null(selector: u16) -> bool {
    selector < 4
}

/// The error code that names a selector.
pub(super) fn error_code(selector: u16) -> u16 {
    selector & !3
}

pub(super) fn requested_level(selector: u16) -> u8 {
    selector as u8 & 3
}

pub(super) fn reject(selector: u16) -> Trap {
    Exception::Protection(error_code(selector)).into()
}

pub(super) fn require_present(selector: u16, descriptor: Descriptor) -> Attempt {
    if descriptor.is_present() { Ok(()) } else { Err(Exception::NotPresent(error_code(selector)).into()) }
}

impl Core {
    pub(super) fn level(&self) -> u8 {
        self.system.execution.level
    }

    /// Call after any change to CR0, EFER or a segment. Outside 64-bit mode, the upper halves of the first eight
    /// registers are undefined, and generated code relies on their being zero.
    pub(crate) fn update_execution(&mut self) {
        let (old, system) = (self.system.execution, &mut self.system);
        let [code, stack] = [Segment::Cs, Segment::Ss].map(|segment| system.segments[segment as usize]);
        system.ring = if old.level == 3 { Ring::User } else { Ring::Kernel };
        let is_usual_ring = matches!(old.level, 0 | 3);
        if system.is_long() && code.is_long() {
            system.execution = Execution { bits: 64, is_real: false, is_plain: is_usual_ring, ..old };
            return;
        }
        let is_real = system.cr0 & cr0::PROTECTION == 0 || old.is_virtual_8086();
        let is_flat = system.segments[..4].iter().all(|segment| segment.is_flat())
            && [Segment::Es, Segment::Ds].iter().all(|&data| system.segments[data as usize].is_writable());
        let is_plain = is_usual_ring && !is_real && code.is_big() && stack.is_big() && is_flat;
        system.execution = Execution { bits: if code.is_big() { 32 } else { 16 }, is_real, is_plain, ..old };
        self.registers.gpr[..8].iter_mut().for_each(|register| *register &= u64::from(u32::MAX));
        self.registers.whole_segments = [Segment::Fs, Segment::Gs]
            .map(|segment| if system.segments[segment as usize].is_whole() { u64::MAX } else { 0 });
    }

    pub(super) fn base_of(&self, segment: Register) -> u64 {
        match segment {
            Register::FS => self.registers.fs_base,
            Register::GS => self.registers.gs_base,
            _ if self.system.execution.is_64() => 0,
            _ => self.system.segments[segment.number()].base(),
        }
    }

    /// The offset in CS of a linear address.
    pub(super) fn code_offset(&self, address: u64) -> u64 {
        self.system.execution.wrap(address.wrapping_sub(self.base_of(Register::CS)))
    }

    /// Whether the next `len` bytes of code may be fetched, as far as CS decides.
    pub(crate) fn check_code_limit(&self, len: usize) -> Attempt {
        let code = self.system.segments[Segment::Cs as usize];
        require(self.system.execution.is_64() || code.holds(self.code_offset(self.registers.ip) as u32, len))
    }

    /// For code other than 64-bit.
    pub(super) fn check_segment(&self, reference: Reference, len: usize, intent: Intent) -> Attempt {
        if reference.segment == Register::None {
            return Ok(());
        }
        let descriptor = self.system.segments[reference.segment.number()];
        let offset = reference.address.0.wrapping_sub(self.base_of(reference.segment)) as u32;
        let has_right =
            if intent == Intent::Write { descriptor.is_writable() } else { descriptor.is_readable() };
        if (has_right || self.system.execution.is_real) && descriptor.holds(offset, len) {
            return Ok(());
        }
        Err(reference.violation().into())
    }

    /// `None` if that many bytes are not within the table.
    pub(super) fn descriptor_place(&self, selector: u16, len: u32) -> Option<Reference> {
        let table = if selector & SELECTS_LDT != 0 { self.system.ldt } else { self.system.gdt };
        let offset = selector & !7;
        (!is_null(selector) && u32::from(offset) + len - 1 <= table.limit)
            .then(|| Reference::system(table.base).offset(offset.into()))
    }

    pub(super) fn descriptor(&mut self, selector: u16) -> Attempt<Descriptor> {
        let place = self.descriptor_place(selector, 8).ok_or_else(|| reject(selector))?;
        self.read_integer(place, 8).map(Descriptor)
    }

    pub(super) fn set_type_bit(
        &mut self,
        selector: u16,
        descriptor: Descriptor,
        bit: u64,
        on: bool,
    ) -> Attempt {
        match self.descriptor_place(selector, 8) {
            Some(place) if (descriptor.kind() & bit != 0) != on => {
                self.write_integer(place.offset(TYPE_BYTE), 1, descriptor.0 >> 40 ^ bit)
            }
            _ => Ok(()),
        }
    }

    pub(super) fn mark_accessed(&mut self, selector: u16, descriptor: Descriptor) -> Attempt {
        self.set_type_bit(selector, descriptor, ACCESSED, true)
    }

    pub(super) fn may_use(&self, selector: u16, descriptor: Descriptor) -> bool {
        descriptor.is_conforming() || descriptor.privilege() >= self.level().max(requested_level(selector))
    }

    /// For code at that level, which needs none if it is 64-bit and privileged.
    pub(super) fn stack_segment(&mut self, selector: u16, level: u8, is_64: bool) -> Attempt<Descriptor> {
        if is_null(selector) {
            return require(is_64 && level != 3 && requested_level(selector) == level)
                .map(|()| Descriptor::NULL);
        }
        let descriptor = self.descriptor(selector)?;
        if requested_level(selector) != level || descriptor.privilege() != level || !descriptor.is_writable()
        {
            return Err(reject(selector));
        }
        if !descriptor.is_present() {
            return Err(Exception::Stack(error_code(selector)).into());
        }
        self.mark_accessed(selector, descriptor).map(|()| descriptor)
    }

    fn data_segment(&mut self, selector: u16) -> Attempt<Descriptor> {
        if is_null(selector) {
            return Ok(Descriptor::NULL);
        }
        let descriptor = self.descriptor(selector)?;
        if !descriptor.is_readable() || !self.may_use(selector, descriptor) {
            return Err(reject(selector));
        }
        require_present(selector, descriptor)?;
        self.mark_accessed(selector, descriptor).map(|()| descriptor)
    }

    /// The caller [updates](Self::update_execution) the mode.
    pub(crate) fn set_segment(&mut self, segment: Segment, selector: u16, descriptor: Descriptor) {
        (self.registers[segment], self.system.segments[segment as usize]) = (selector, descriptor);
        match segment {
            Segment::Fs => self.registers.fs_base = descriptor.base(),
            Segment::Gs => self.registers.gs_base = descriptor.base(),
            _ => {}
        }
    }

    /// Real mode keeps the limit that protected mode has left.
    pub(super) fn real_segment(&self, segment: Segment, selector: u16) -> Descriptor {
        let old = self.system.segments[segment as usize];
        let is_kept = old.is_present() && !self.system.execution.is_virtual_8086();
        if is_kept { old } else { Descriptor::DATA_16.for_level(self.level()) }
            .with_base(u32::from(selector) << 4)
    }

    /// Any but CS.
    pub(super) fn load_segment(&mut self, segment: Segment, selector: u16) -> Attempt {
        let descriptor = match segment {
            _ if self.system.execution.is_real => self.real_segment(segment, selector),
            Segment::Ss => self.stack_segment(selector, self.level(), self.system.execution.is_64())?,
            _ => self.data_segment(selector)?,
        };
        self.set_segment(segment, selector, descriptor);
        self.update_execution();
        Ok(())
    }

    /// By `mov` or `pop`, after which a new stack's pointer can be loaded undisturbed.
    pub(super) fn move_to_segment(&mut self, register: Register, selector: u16) -> Attempt {
        self.load_segment(Segment::ALL[register.number()], selector)?;
        if register == Register::SS && !self.in_interrupt_shadow() {
            (self.shadow_at, self.outcome.debug_status) = (self.instructions + 1, 0);
        }
        Ok(())
    }

    /// A return to an outer level leaves it no selector that it could not have loaded.
    pub(super) fn drop_inner_segments(&mut self, level: u8) {
        for segment in [Segment::Es, Segment::Ds, Segment::Fs, Segment::Gs] {
            let descriptor = &mut self.system.segments[segment as usize];
            if descriptor.privilege() < level && !descriptor.is_conforming() {
                (self.registers[segment], *descriptor) = (0, Descriptor::NULL);
            }
        }
    }

    /// The offset and the selector.
    pub(super) fn far_pointer(&mut self, instruction: &Instruction) -> Attempt<(u64, u16)> {
        let (place, size) = (self.memory_operand(instruction), instruction.memory_size().size() - 2);
        Ok((self.read_integer(place, size)?, self.read_integer(place.offset(size as u64), 2)? as u16))
    }

    pub(super) fn load_far_pointer(&mut self, instruction: &Instruction) -> Attempt {
        let segment = match instruction.mnemonic() {
            Mnemonic::Lds => Segment::Ds,
            Mnemonic::Les => Segment::Es,
            Mnemonic::Lfs => Segment::Fs,
            Mnemonic::Lgs => Segment::Gs,
            _ => Segment::Ss,
        };
        let (offset, selector) = self.far_pointer(instruction)?;
        self.load_segment(segment, selector)?;
        self.set_first_operand(instruction, offset)
    }

    pub(crate) fn in_segment(&self, segment: Register, offset: u64) -> Reference {
        let address = self.system.execution.wrap(self.base_of(segment).wrapping_add(offset));
        Reference { address: VirtualAddress(address), ring: self.system.ring, segment }
    }
}
