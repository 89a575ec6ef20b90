//! The stack, whose pointer is as wide as the mode and SS say, and the instructions that work on it.

use iced_x86::{Code, Instruction, Mnemonic, OpKind, Register};

use super::memory::Reference;
use super::operand::mask;
use super::{Attempt, Core, require};
use crate::cpu::Gpr;
use crate::cpu::registers::{Segment, flag};
use crate::mmu::walk::Intent;

fn frame_pointer(size: usize) -> Register {
    [Register::BP, Register::EBP, Register::RBP][size / 4]
}

impl Core {
    fn stack_mask(&self) -> u64 {
        match self.system.execution.is_64() {
            true => u64::MAX,
            false => mask(if self.system.segments[Segment::Ss as usize].is_big() { 4 } else { 2 }),
        }
    }

    pub(super) fn on_stack(&self, offset: u64) -> Reference {
        self.in_segment(Register::SS, offset & self.stack_mask())
    }

    pub(super) fn set_stack_pointer(&mut self, value: u64) {
        let mask = self.stack_mask();
        self.registers[Gpr::Rsp] = self.registers[Gpr::Rsp] & !mask | value & mask;
    }

    pub(crate) fn move_stack_pointer(&mut self, bytes: u64) {
        self.set_stack_pointer(self.registers[Gpr::Rsp].wrapping_add(bytes));
    }

    /// The first goes first.
    pub(super) fn push_words(&mut self, size: usize, words: &[u64]) -> Attempt {
        let mut top = self.registers[Gpr::Rsp];
        for &word in words {
            top = top.wrapping_sub(size as u64);
            self.write_integer(self.on_stack(top), size, word)?;
        }
        self.set_stack_pointer(top);
        Ok(())
    }

    /// The words that lie `skipped` bytes into the stack.
    pub(super) fn stack_words<const N: usize>(&mut self, skipped: u64, size: usize) -> Attempt<[u64; N]> {
        let (first, mut bytes) = (self.registers[Gpr::Rsp].wrapping_add(skipped), [0; 64]);
        // A narrow pointer may wrap between two words.
        let piece = if self.system.execution.is_64() { N * size } else { size };
        for (number, part) in bytes[..N * size].chunks_mut(piece).enumerate() {
            self.read(self.on_stack(first.wrapping_add((number * size) as u64)), part)?;
        }
        Ok(std::array::from_fn(|index| {
            let mut word = [0; 8];
            word[..size].copy_from_slice(&bytes[index * size..][..size]);
            u64::from_le_bytes(word)
        }))
    }

    /// Those that `popf` and `iret` may change at the current privilege.
    pub(super) fn changeable_flags(&self, size: usize) -> u64 {
        let by_anyone = flag::ARITHMETIC
            | flag::TRAP
            | flag::DIRECTION
            | flag::NESTED_TASK
            | flag::ALIGNMENT_CHECK
            | flag::ID;
        let interrupt = if self.io_privilege_allows() { flag::INTERRUPT } else { 0 };
        let privilege = if self.level() == 0 { flag::IO_PRIVILEGE } else { 0 };
        (by_anyone | interrupt | privilege) & mask(size)
    }

    /// Virtual-8086 mode leaves whatever touches the interrupt flag to its monitor, unless IOPL is 3.
    pub(super) fn require_real_privilege(&self) -> Attempt {
        require(!self.system.execution.is_real || self.io_privilege_allows())
    }

    pub(super) fn stack_instruction(&mut self, instruction: &Instruction) -> Attempt {
        use Mnemonic::*;
        let size = instruction.stack_pointer_increment().unsigned_abs() as usize;
        let segment = (instruction.op0_kind() == OpKind::Register)
            .then(|| instruction.op0_register())
            .filter(|register| register.is_segment_register());
        let value = match (instruction.mnemonic(), segment) {
            (Enter, _) => return self.enter(instruction),
            (Leave, _) => return self.leave(instruction),
            (Pusha | Pushad, _) => return self.push_all(size / 8),
            (Popa | Popad, _) => return self.pop_all(size / 8),
            (Pushf | Pushfd | Pushfq, _) => self.require_real_privilege().map(|()| self.registers.flags())?,
            (Popf | Popfd | Popfq, _) => return self.pop_flags(size),
            (Push, Some(segment)) => self.registers.selectors[segment.number()].into(),
            (Push, None) => self.operand(instruction, 0)?,
            _ => return self.pop(instruction, size, segment),
        };
        self.push_words(size, &[value])
    }

    /// A fault leaves the stack as it was.
    fn push_all(&mut self, size: usize) -> Attempt {
        let registers = self.registers.gpr;
        for words in [1, 8] {
            let slot = self.on_stack(self.registers[Gpr::Rsp].wrapping_sub(words * size as u64));
            self.check_segment(slot, size, Intent::Write)?;
            self.walk(slot, Intent::Write)?;
        }
        self.push_words(size, &registers[..8])
    }

    fn pop(&mut self, instruction: &Instruction, size: usize, segment: Option<Register>) -> Attempt {
        let (top, [value]) = (self.registers[Gpr::Rsp], self.stack_words(0, size)?);
        // An operand that uses the stack pointer sees the new one.
        self.move_stack_pointer(size as u64);
        let result = match segment {
            Some(segment) => self.move_to_segment(segment, value as u16),
            None => self.set_first_operand(instruction, value),
        };
        result.inspect_err(|_| self.registers[Gpr::Rsp] = top)
    }

    fn pop_flags(&mut self, size: usize) -> Attempt {
        self.require_real_privilege()?;
        let ([value], changeable) = (self.stack_words(0, size)?, self.changeable_flags(size));
        self.move_stack_pointer(size as u64);
        self.registers.update_flags(changeable, value);
        self.outcome.is_interrupt_point = true;
        Ok(())
    }

    fn pop_all(&mut self, size: usize) -> Attempt {
        let first = if size == 2 { Register::AX } else { Register::EAX };
        for (number, value) in (0..8_u32).rev().zip(self.stack_words::<8>(0, size)?) {
            if number != Gpr::Rsp as u32 {
                self.set_register(first + number, value);
            }
        }
        self.move_stack_pointer(8 * size as u64);
        Ok(())
    }

    fn leave(&mut self, instruction: &Instruction) -> Attempt {
        let size = match instruction.code() {
            Code::Leavew => 2,
            Code::Leaved => 4,
            _ => 8,
        };
        let frame = self.registers[Gpr::Rbp];
        let outer = self.read_integer(self.on_stack(frame), size)?;
        self.set_stack_pointer(frame.wrapping_add(size as u64));
        self.set_register(frame_pointer(size), outer);
        Ok(())
    }

    fn enter(&mut self, instruction: &Instruction) -> Attempt {
        let size = match instruction.code() {
            Code::Enterw_imm16_imm8 => 2,
            Code::Enterd_imm16_imm8 => 4,
            _ => 8,
        };
        let nesting = u64::from(instruction.immediate8_2nd() % 32);
        let (stack, outer) = (self.registers[Gpr::Rsp], self.registers[Gpr::Rbp]);
        let below = |address: u64, words: u64| address.wrapping_sub(words * size as u64);
        let frame = stack & !self.stack_mask() | below(stack, 1) & self.stack_mask();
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
        self.set_register(frame_pointer(size), frame);
        self.set_stack_pointer(top);
        Ok(())
    }
}
