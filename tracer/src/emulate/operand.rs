//! Reading and writing an instruction's operands.

use iced_x86::{Instruction, Mnemonic, OpKind, Register};

use super::memory::Reference;
use super::{Attempt, Core};
use crate::cpu::Gpr;
use crate::mmu::walk::Intent;
use crate::translate::address_size;

pub(super) fn mask(size: usize) -> u64 {
    u64::MAX >> (64 - 8 * size)
}

fn shift(register: Register) -> u32 {
    if (Register::AH..=Register::BH).contains(&register) { 8 } else { 0 }
}

impl Core {
    pub(super) fn register(&self, register: Register) -> u64 {
        self.registers.gpr[register.full_register().number()] >> shift(register) & mask(register.size())
    }

    pub(super) fn set_register(&mut self, register: Register, value: u64) {
        let (place, bits) =
            (&mut self.registers.gpr[register.full_register().number()], mask(register.size()));
        let kept = if register.size() >= 4 { 0 } else { *place & !(bits << shift(register)) };
        *place = kept | (value & bits) << shift(register);
    }

    /// EDX:EAX.
    pub(super) fn pair(&self) -> u64 {
        self.registers[Gpr::Rdx] << 32 | self.register(Register::EAX)
    }

    pub(super) fn set_pair(&mut self, value: u64) {
        (self.registers[Gpr::Rdx], self.registers[Gpr::Rax]) = (value >> 32, value & mask(4));
    }

    pub(super) fn memory_operand(&self, instruction: &Instruction) -> Reference {
        let index = instruction.memory_index();
        self.indexed_operand(instruction, if index.is_gpr() { self.register(index) } else { 0 })
    }

    pub(super) fn indexed_operand(&self, instruction: &Instruction, index: u64) -> Reference {
        let base = match instruction.memory_base() {
            Register::None => 0,
            // The instruction was decoded at its offset in the page.
            Register::RIP | Register::EIP => self.registers.ip.wrapping_sub(instruction.ip()),
            base => self.register(base),
        };
        let scaled = index.wrapping_mul(instruction.memory_index_scale().into());
        let offset = base.wrapping_add(scaled).wrapping_add(instruction.memory_displacement64());
        self.in_segment(instruction.memory_segment(), offset & mask(address_size(instruction)))
    }

    /// A general register or memory.
    pub(super) fn operand(&mut self, instruction: &Instruction, operand: u32) -> Attempt<u64> {
        match instruction.op_kind(operand) {
            OpKind::Register => Ok(self.register(instruction.op_register(operand))),
            OpKind::Memory => {
                self.read_integer(self.memory_operand(instruction), instruction.memory_size().size())
            }
            _ => Ok(instruction.immediate(operand)),
        }
    }

    pub(super) fn set_first_operand(&mut self, instruction: &Instruction, value: u64) -> Attempt {
        if instruction.op0_kind() == OpKind::Memory {
            return self.write_integer(
                self.memory_operand(instruction),
                instruction.memory_size().size(),
                value,
            );
        }
        self.set_register(instruction.op0_register(), value);
        Ok(())
    }

    /// `xlat` and `clflush`, which only needs the right to read.
    pub(super) fn byte_access(&mut self, instruction: &Instruction) -> Attempt {
        if instruction.mnemonic() == Mnemonic::Clflush {
            return self.locate(self.memory_operand(instruction), 1, Intent::Read).map(drop);
        }
        let byte = self.operand(instruction, 0)?;
        self.set_register(Register::AL, byte);
        Ok(())
    }
}
