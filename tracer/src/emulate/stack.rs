//! The rare forms of `push` and `pop`, `popf`, and `enter`.

use iced_x86::{Code, Instruction, Mnemonic, OpKind, Register};

use super::memory::Reference;
use super::operand::mask;
use super::{Attempt, Core};
use crate::cpu::registers::flag;
use crate::cpu::{Gpr, Ring};
use crate::mmu::walk::Intent;

impl Core {
    fn on_stack(&self, address: u64) -> Reference {
        self.in_segment(Register::SS, address)
    }

    pub(super) fn push_bytes(&mut self, bytes: &[u8]) -> Attempt {
        let top = self.registers[Gpr::Rsp].wrapping_sub(bytes.len() as u64);
        self.write(self.on_stack(top), bytes)?;
        self.registers[Gpr::Rsp] = top;
        Ok(())
    }

    /// Takes those flags that the current privilege may change, and any in `also`.
    pub(super) fn load_flags(&mut self, value: u64, size: usize, also: u64) {
        let by_anyone = flag::ARITHMETIC
            | flag::TRAP
            | flag::DIRECTION
            | flag::NESTED_TASK
            | flag::ALIGNMENT_CHECK
            | flag::ID;
        let interrupt = if self.io_privilege_allows() { flag::INTERRUPT } else { 0 };
        let privilege = if self.system.ring == Ring::Kernel { flag::IO_PRIVILEGE } else { 0 };
        self.registers.update_flags((by_anyone | interrupt | privilege | also) & mask(size), value);
        self.outcome.is_interrupt_point = true;
    }

    pub(super) fn stack_instruction(&mut self, instruction: &Instruction) -> Attempt {
        let size = instruction.stack_pointer_increment().unsigned_abs() as usize;
        let segment = (instruction.op0_kind() == OpKind::Register)
            .then(|| instruction.op0_register())
            .filter(|register| register.is_segment_register());
        let value = match (instruction.mnemonic(), segment) {
            (Mnemonic::Enter, _) => return self.enter(instruction),
            (Mnemonic::Leave, _) => return self.leave_short(),
            (Mnemonic::Pushf, _) => self.registers.flags(),
            (Mnemonic::Push, Some(segment)) => self.registers.selectors[segment.number()].into(),
            (Mnemonic::Push, None) => self.operand(instruction, 0)?,
            _ => return self.pop(instruction, size, segment),
        };
        self.push_bytes(&value.to_le_bytes()[..size])
    }

    fn pop(&mut self, instruction: &Instruction, size: usize, segment: Option<Register>) -> Attempt {
        let top = self.registers[Gpr::Rsp];
        let value = self.read_integer(self.on_stack(top), size)?;
        // An operand that uses the stack pointer sees the new one.
        self.registers[Gpr::Rsp] = top.wrapping_add(size as u64);
        let result = match segment {
            Some(segment) => self.load_segment(segment, value as u16),
            None if instruction.mnemonic() == Mnemonic::Pop => self.set_first_operand(instruction, value),
            None => {
                self.load_flags(value, size, 0);
                Ok(())
            }
        };
        result.inspect_err(|_| self.registers[Gpr::Rsp] = top)
    }

    fn leave_short(&mut self) -> Attempt {
        let frame = self.registers[Gpr::Rbp];
        let outer = self.read_integer(self.on_stack(frame), 2)?;
        self.registers[Gpr::Rsp] = frame.wrapping_add(2);
        self.set_register(Register::BP, outer);
        Ok(())
    }

    fn enter(&mut self, instruction: &Instruction) -> Attempt {
        let pointer =
            if instruction.code() == Code::Enterw_imm16_imm8 { Register::BP } else { Register::RBP };
        let (size, nesting) = (pointer.size(), u64::from(instruction.immediate8_2nd() % 32));
        let (stack, outer) = (self.registers[Gpr::Rsp], self.registers[Gpr::Rbp]);
        let below = |address: u64, words: u64| address.wrapping_sub(words * size as u64);
        let frame = below(stack, 1);
        for depth in 0..=nesting {
            let value = match depth {
                0 => outer,
                _ if depth == nesting => frame,
                _ => self.read_integer(self.on_stack(below(outer, depth)), size)?,
            };
            self.write_integer(self.on_stack(below(frame, depth)), size, value)?;
        }
        let top = below(frame, nesting).wrapping_sub(instruction.immediate16().into());
        self.locate(self.on_stack(top), size, Intent::Write)?;
        self.set_register(pointer, frame);
        self.registers[Gpr::Rsp] = top;
        Ok(())
    }
}
