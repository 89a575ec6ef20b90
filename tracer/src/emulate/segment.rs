//! Descriptors and selectors, as far as 64-bit mode still has them.

use iced_x86::{Instruction, Mnemonic, Register};

use super::memory::Reference;
use super::{Attempt, Core, require};
use crate::address::VirtualAddress;
use crate::cpu::Ring;
use crate::cpu::exception::Exception;
use crate::cpu::registers::{Segment, flag};
use crate::cpu::system::SystemTable;

// The types of system descriptors.
const LDT: u64 = 2;
const TSS: u64 = 9;
const BUSY_TSS: u64 = 11;
pub(super) const CALL_GATE: u64 = 12;

const SELECTS_LDT: u16 = 1 << 2;
/// The byte of a descriptor that has its type.
const TYPE_BYTE: u64 = 5;

pub(super) fn is_null(selector: u16) -> bool {
    selector < 4
}

/// The error code that names a selector.
pub(super) fn error_code(selector: u16) -> u16 {
    selector & !3
}

pub(super) fn reject(selector: u16) -> super::Trap {
    Exception::Protection(error_code(selector)).into()
}

pub(super) fn level(ring: Ring) -> u16 {
    match ring {
        Ring::Kernel => 0,
        Ring::User => 3,
    }
}

/// A descriptor's first eight bytes.
#[derive(Clone, Copy)]
pub(super) struct Descriptor(pub(super) u64);

impl Descriptor {
    fn bit(self, number: u32) -> bool {
        self.0 >> number & 1 != 0
    }

    /// With the bit that tells code and data from system descriptors.
    pub(super) fn kind(self) -> u64 {
        self.0 >> 40 & 0x1f
    }

    pub(super) fn privilege(self) -> u16 {
        (self.0 >> 45 & 3) as u16
    }

    pub(super) fn is_present(self) -> bool {
        self.bit(47)
    }

    pub(super) fn is_code(self) -> bool {
        self.bit(44) && self.bit(43)
    }

    pub(super) fn is_conforming(self) -> bool {
        self.is_code() && self.bit(42)
    }

    /// The L and D bits.
    pub(super) fn code_size(self) -> (bool, bool) {
        (self.bit(53), self.bit(54))
    }

    fn is_readable(self) -> bool {
        self.bit(44) && (!self.is_code() || self.bit(41))
    }

    fn is_writable(self) -> bool {
        self.bit(44) && !self.is_code() && self.bit(41)
    }

    fn base(self) -> u64 {
        self.0 >> 16 & 0xff_ffff | self.0 >> 56 << 24
    }

    fn limit(self) -> u32 {
        let limit = (self.0 & 0xffff | self.0 >> 32 & 0xf_0000) as u32;
        if self.bit(55) { limit << 12 | 0xfff } else { limit }
    }
}

impl Core {
    /// `None` if that many bytes are not within the table.
    fn descriptor_place(&self, selector: u16, len: u32) -> Option<Reference> {
        let table = if selector & SELECTS_LDT != 0 { self.system.ldt } else { self.system.gdt };
        let offset = selector & !7;
        (!is_null(selector) && u32::from(offset) + len - 1 <= table.limit)
            .then(|| Reference::system(table.base).offset(offset.into()))
    }

    pub(super) fn descriptor(&mut self, selector: u16) -> Attempt<Descriptor> {
        let place = self.descriptor_place(selector, 8).ok_or_else(|| reject(selector))?;
        self.read_integer(place, 8).map(Descriptor)
    }

    fn set_type_bit(&mut self, selector: u16, descriptor: Descriptor, bit: u64) -> Attempt {
        match self.descriptor_place(selector, 8) {
            Some(place) if descriptor.kind() & bit == 0 => {
                self.write_integer(place.offset(TYPE_BYTE), 1, descriptor.0 >> 40 | bit)
            }
            _ => Ok(()),
        }
    }

    pub(super) fn mark_accessed(&mut self, selector: u16, descriptor: Descriptor) -> Attempt {
        self.set_type_bit(selector, descriptor, 1)
    }

    fn may_use(&self, selector: u16, descriptor: Descriptor) -> bool {
        descriptor.is_conforming() || descriptor.privilege() >= level(self.system.ring).max(selector & 3)
    }

    pub(super) fn check_stack_segment(&mut self, selector: u16, ring: Ring) -> Attempt {
        if is_null(selector) {
            return require(ring == Ring::Kernel && selector == 0);
        }
        let descriptor = self.descriptor(selector)?;
        if selector & 3 != level(ring) || descriptor.privilege() != level(ring) || !descriptor.is_writable() {
            return Err(reject(selector));
        }
        if !descriptor.is_present() {
            return Err(Exception::Stack(error_code(selector)).into());
        }
        self.mark_accessed(selector, descriptor)
    }

    pub(super) fn load_segment(&mut self, register: Register, selector: u16) -> Attempt {
        let (mut base, mut is_for_kernel) = (0, false);
        if register == Register::SS {
            self.check_stack_segment(selector, self.system.ring)?;
        } else if !is_null(selector) {
            let descriptor = self.descriptor(selector)?;
            if !descriptor.is_readable() || !self.may_use(selector, descriptor) {
                return Err(reject(selector));
            }
            if !descriptor.is_present() {
                return Err(Exception::NotPresent(error_code(selector)).into());
            }
            self.mark_accessed(selector, descriptor)?;
            (base, is_for_kernel) =
                (descriptor.base(), descriptor.privilege() < 3 && !descriptor.is_conforming());
        }
        self.registers.selectors[register.number()] = selector;
        self.system.kernel_segments[register.number()] = is_for_kernel;
        match register {
            Register::FS => self.registers.fs_base = base,
            Register::GS => self.registers.gs_base = base,
            _ => {}
        }
        Ok(())
    }

    /// A return to ring 3 leaves it no selector that it could not have loaded.
    pub(super) fn drop_kernel_segments(&mut self) {
        for segment in [Segment::Es, Segment::Ds, Segment::Fs, Segment::Gs] {
            if std::mem::take(&mut self.system.kernel_segments[segment as usize]) {
                self.registers[segment] = 0;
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
            Mnemonic::Lfs => Register::FS,
            Mnemonic::Lgs => Register::GS,
            _ => Register::SS,
        };
        let (offset, selector) = self.far_pointer(instruction)?;
        self.load_segment(segment, selector)?;
        self.set_first_operand(instruction, offset)
    }

    /// `lar`, `lsl`, `verr` and `verw`.
    pub(super) fn inspect_descriptor(&mut self, instruction: &Instruction) -> Attempt {
        let selector = self.operand(instruction, instruction.op_count() - 1)? as u16;
        let descriptor = self.descriptor_place(selector, 8).map(|_| self.descriptor(selector)).transpose()?;
        let is_suitable = |descriptor: &Descriptor| match instruction.mnemonic() {
            Mnemonic::Verr => descriptor.is_readable(),
            Mnemonic::Verw => descriptor.is_writable(),
            Mnemonic::Lsl => matches!(descriptor.kind(), LDT | TSS | BUSY_TSS | 16..),
            _ => matches!(descriptor.kind(), LDT | TSS | BUSY_TSS | CALL_GATE | 16..),
        };
        let found = descriptor.filter(|&descriptor| self.may_use(selector, descriptor)).filter(is_suitable);
        self.registers.update_flags(flag::ZERO, if found.is_some() { flag::ZERO } else { 0 });
        match (instruction.mnemonic(), found) {
            (Mnemonic::Lar, Some(descriptor)) => {
                self.set_first_operand(instruction, descriptor.0 >> 32 & 0x00ff_ff00)
            }
            (Mnemonic::Lsl, Some(descriptor)) => {
                self.set_first_operand(instruction, descriptor.limit().into())
            }
            _ => Ok(()),
        }
    }

    /// Loads or stores the GDTR, IDTR, LDTR or TR.
    pub(super) fn table_register(&mut self, instruction: &Instruction) -> Attempt {
        let mnemonic = instruction.mnemonic();
        match mnemonic {
            Mnemonic::Sldt => self.set_first_operand(instruction, self.system.ldt.selector.into())?,
            Mnemonic::Str => self.set_first_operand(instruction, self.system.tss.selector.into())?,
            Mnemonic::Sgdt | Mnemonic::Sidt => {
                let table = if mnemonic == Mnemonic::Sgdt { self.system.gdt } else { self.system.idt };
                let image = u128::from(table.base) << 16 | u128::from(table.limit);
                self.write(self.memory_operand(instruction), &image.to_le_bytes()[..10])?;
            }
            Mnemonic::Lgdt | Mnemonic::Lidt => {
                let place = self.memory_operand(instruction);
                let (limit, base) =
                    (self.read_integer(place, 2)? as u32, self.read_integer(place.offset(2), 8)?);
                require(VirtualAddress(base).is_canonical())?;
                let table =
                    if mnemonic == Mnemonic::Lgdt { &mut self.system.gdt } else { &mut self.system.idt };
                *table = SystemTable { selector: 0, base, limit };
            }
            _ => match self.operand(instruction, 0)? as u16 {
                selector if mnemonic == Mnemonic::Ltr => {
                    self.system.tss = self.system_segment(selector, TSS)?
                }
                selector if is_null(selector) => {
                    self.system.ldt = SystemTable { selector, base: 0, limit: 0 }
                }
                selector => self.system.ldt = self.system_segment(selector, LDT)?,
            },
        }
        Ok(())
    }

    fn system_segment(&mut self, selector: u16, kind: u64) -> Attempt<SystemTable> {
        let place = self.descriptor_place(selector, 16).filter(|_| selector & SELECTS_LDT == 0);
        let upper = self.read_integer(place.ok_or_else(|| reject(selector))?.offset(8), 8)?;
        let descriptor = self.descriptor(selector)?;
        let base = upper << 32 | descriptor.base();
        if descriptor.kind() != kind || Descriptor(upper).kind() != 0 || !VirtualAddress(base).is_canonical()
        {
            return Err(reject(selector));
        }
        if !descriptor.is_present() {
            return Err(Exception::NotPresent(error_code(selector)).into());
        }
        if kind == TSS {
            self.set_type_bit(selector, descriptor, BUSY_TSS - TSS)?;
        }
        Ok(SystemTable { selector, base, limit: descriptor.limit() })
    }
}
