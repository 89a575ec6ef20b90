//! Guest addresses, in terms of where their parts are on the host.

use std::mem::offset_of;

use iced_x86::{Instruction, Register};

use super::operand::{A, B, Mem, Operand, Reg, host_register};
use super::{Emitter, Origin};
use crate::cpu::registers::Registers;
use crate::runtime::layout::Places;

#[derive(Debug, Clone, Copy)]
pub(super) struct Address {
    pub(super) segment: Option<Mem>,
    pub(super) base: Option<Operand>,
    pub(super) index: Option<(Operand, u8)>,
    pub(super) displacement: i32,
    /// The sum is cut to 32 bits. It then has no segment, and at most one part in memory.
    pub(super) is_short: bool,
}

impl Address {
    pub(super) fn at(base: impl Into<Operand>, displacement: i32) -> Self {
        Self { segment: None, base: Some(base.into()), index: None, displacement, is_short: false }
    }

    pub(super) fn as_constant(self) -> Option<u64> {
        let is_constant = self.segment.is_none() && self.base.is_none() && self.index.is_none();
        let value = i64::from(self.displacement).cast_unsigned();
        is_constant.then_some(if self.is_short { u64::from(value as u32) } else { value })
    }
}

pub(super) fn gpr_number(register: Register) -> usize {
    register.full_register().number()
}

/// The bytes that the memory operand's address is cut to.
pub(crate) fn address_size(instruction: &Instruction) -> usize {
    match (instruction.memory_base(), instruction.memory_index()) {
        (Register::None, index) if index.is_gpr() => index.size(),
        (Register::None, _) => instruction.memory_displ_size() as usize,
        (base, _) => base.size(),
    }
}

impl Emitter<'_> {
    /// Where a general register of the guest is.
    pub(super) fn guest(&self, register: Register) -> Operand {
        let number = gpr_number(register);
        host_register(number).map_or_else(|| Mem::low(self.places.gpr(number)).into(), Operand::Reg)
    }

    pub(super) fn segment_base(&self, segment: Register) -> Option<Mem> {
        match segment {
            _ if self.request.has_segments => None,
            Register::FS => Some(Mem::low(self.places.register(offset_of!(Registers, fs_base)))),
            Register::GS => Some(Mem::low(self.places.register(offset_of!(Registers, gs_base)))),
            _ => None,
        }
    }

    /// The guest address that lies `offset` from the start of the unit's page. May use both scratch
    /// registers if that is further than 2 GiB.
    pub(super) fn code_address(&mut self, offset: i64) -> Address {
        let (base, value) = match self.request.origin {
            Origin::Fixed(page) => (None, page.cast_signed().wrapping_add(offset)),
            Origin::Slot(slot) => (Some(Mem::table(Places::slot(slot)).into()), offset),
            Origin::Ip => (Some(Mem::low(self.places.register(offset_of!(Registers, ip))).into()), offset),
        };
        self.displaced(base, value)
    }

    fn displaced(&mut self, base: Option<Operand>, displacement: i64) -> Address {
        if let Ok(displacement) = i32::try_from(displacement) {
            return Address { segment: None, base, index: None, displacement, is_short: false };
        }
        self.asm.load_constant(A, displacement.cast_unsigned());
        if let Some(base) = base {
            self.asm.load(B, base);
            self.asm.lea(A, Mem::sum(A, B));
        }
        self.set_aside_address()
    }

    /// Turns the first scratch register into an address that survives its use.
    pub(super) fn set_aside_address(&mut self) -> Address {
        let place = Mem::low(self.places.address());
        self.asm.store(place, A);
        Address::at(place, 0)
    }

    /// The memory operand without its segment, and before it is cut.
    pub(super) fn offset_of_operand(&mut self, instruction: &Instruction) -> Address {
        let displacement = instruction.memory_displacement64().cast_signed();
        let part = |register: Register| register.is_gpr().then(|| self.guest(register));
        let base = part(instruction.memory_base());
        let index =
            part(instruction.memory_index()).map(|index| (index, instruction.memory_index_scale() as u8));
        if instruction.is_ip_rel_memory_operand() {
            self.code_address(displacement)
        } else if base.is_none() && index.is_none() && self.is_64() {
            self.displaced(None, displacement)
        } else {
            Address { segment: None, base, index, displacement: displacement as i32, is_short: false }
        }
    }

    /// The memory operand without its segment. May use both scratch registers.
    pub(super) fn effective_address(&mut self, instruction: &Instruction) -> Address {
        let address = self.offset_of_operand(instruction);
        match address_size(instruction) {
            8 => address,
            4 if !self.is_64() => Address { is_short: true, ..address },
            size => {
                self.load_address(A, address);
                self.asm.load_unsigned(A, A, size);
                self.set_aside_address()
            }
        }
    }

    pub(super) fn linear_address(&mut self, instruction: &Instruction) -> Address {
        let offset = self.effective_address(instruction);
        self.in_segment(instruction.memory_segment(), offset)
    }

    /// May use both scratch registers.
    pub(super) fn in_segment(&mut self, segment: Register, offset: Address) -> Address {
        let Some(base) = self.segment_base(segment) else { return offset };
        let address = Address { segment: Some(base), is_short: false, ..offset };
        if self.is_64() {
            return address;
        }
        self.load_address(A, address);
        Address { is_short: true, ..self.set_aside_address() }
    }

    /// The address that far from the stack's or the frame's pointer.
    pub(super) fn on_stack(&self, pointer: Reg, displacement: i32) -> Address {
        Address { is_short: !self.is_64(), ..Address::at(pointer, displacement) }
    }

    /// A host operand for an address without its segment. A base in memory goes in `scratch`, and an
    /// index in the other scratch register.
    pub(super) fn host_form(&mut self, address: Address, scratch: Reg) -> Mem {
        let mut in_register = |part, scratch| match part {
            Operand::Reg(register) => register,
            Operand::Mem(memory) => {
                self.asm.load(scratch, memory);
                scratch
            }
        };
        let base = address.base.map(|base| in_register(base, scratch));
        let free = if base == Some(B) { A } else { B };
        let index = address.index.map(|(index, scale)| (in_register(index, free), scale));
        Mem { in_table: false, base, index, displacement: address.displacement }
    }

    /// Uses the first scratch register only if it is `to`, or the address has two parts in memory.
    pub(super) fn load_address(&mut self, to: Reg, address: Address) {
        let (address, segment) = match (address.segment, address.base) {
            (Some(segment), None) => (Address { base: Some(segment.into()), ..address }, None),
            (segment, _) => (address, segment),
        };
        let memory = self.host_form(address, B);
        if address.is_short {
            return self.asm.lea_short(to, memory);
        }
        self.asm.lea(to, memory);
        if let Some(segment) = segment {
            let other = if to == B { A } else { B };
            self.asm.load(other, segment);
            self.asm.lea(to, Mem::sum(to, other));
        }
    }
}
