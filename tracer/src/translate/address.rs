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
}

impl Address {
    pub(super) fn at(base: impl Into<Operand>, displacement: i32) -> Self {
        Self { segment: None, base: Some(base.into()), index: None, displacement }
    }

    pub(super) fn as_constant(self) -> Option<u64> {
        let is_constant = self.segment.is_none() && self.base.is_none() && self.index.is_none();
        is_constant.then_some(i64::from(self.displacement).cast_unsigned())
    }
}

pub(super) fn gpr_number(register: Register) -> usize {
    register.full_register().number()
}

/// Whether the memory operand's address is cut to 32 bits.
pub(crate) fn has_short_address(instruction: &Instruction) -> bool {
    let (base, index) = (instruction.memory_base(), instruction.memory_index());
    base.is_gpr32() || index.is_gpr32() || base == Register::EIP
}

impl Emitter<'_> {
    /// Where a general register of the guest is.
    pub(super) fn guest(&self, register: Register) -> Operand {
        let number = gpr_number(register);
        host_register(number).map_or_else(|| Mem::low(self.places.gpr(number)).into(), Operand::Reg)
    }

    pub(super) fn segment_base(&self, segment: Register) -> Option<Mem> {
        match segment {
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
            return Address { segment: None, base, index: None, displacement };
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

    /// The memory operand without its segment, and before it is cut to 32 bits.
    pub(super) fn offset_of_operand(&mut self, instruction: &Instruction) -> Address {
        let displacement = instruction.memory_displacement64().cast_signed();
        let part = |register: Register| register.is_gpr().then(|| self.guest(register));
        let base = part(instruction.memory_base());
        let index =
            part(instruction.memory_index()).map(|index| (index, instruction.memory_index_scale() as u8));
        if instruction.is_ip_rel_memory_operand() {
            self.code_address(displacement)
        } else if base.is_none() && index.is_none() {
            self.displaced(None, displacement)
        } else {
            Address { segment: None, base, index, displacement: displacement as i32 }
        }
    }

    /// The memory operand without its segment. May use both scratch registers.
    pub(super) fn effective_address(&mut self, instruction: &Instruction) -> Address {
        let address = self.offset_of_operand(instruction);
        if !has_short_address(instruction) {
            return address;
        }
        self.load_address(A, address);
        self.asm.load_unsigned(A, A, 4);
        self.set_aside_address()
    }

    pub(super) fn linear_address(&mut self, instruction: &Instruction) -> Address {
        Address {
            segment: self.segment_base(instruction.memory_segment()),
            ..self.effective_address(instruction)
        }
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
        self.asm.lea(to, memory);
        if let Some(segment) = segment {
            let other = if to == B { A } else { B };
            self.asm.load(other, segment);
            self.asm.lea(to, Mem::sum(to, other));
        }
    }
}
