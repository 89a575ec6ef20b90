//! Near jumps, calls and returns, for code that is not [plain](crate::cpu::segments::Execution::is_plain).

use iced_x86::{ConditionCode, Instruction, Mnemonic, OpKind, Register};

use super::operand::mask;
use super::{Attempt, Core, require};
use crate::address::VirtualAddress;
use crate::cpu::registers::{Segment, flag};
use crate::translate::is_interrupt_point;

fn holds(condition: ConditionCode, flags: u64) -> bool {
    let [overflow, carry, zero, sign, parity] =
        [flag::OVERFLOW, flag::CARRY, flag::ZERO, flag::SIGN, flag::PARITY].map(|flag| flags & flag != 0);
    let less = sign != overflow;
    // iced numbers conditions as the CPU does, after one for "none".
    let Some(number) = (condition as usize).checked_sub(1) else { return true };
    [overflow, carry, zero, carry || zero, sign, parity, less, less || zero][number / 2] != (number % 2 == 1)
}

impl Core {
    /// The linear address of an offset that code may jump to.
    fn jump_target(&self, offset: u64) -> Attempt<u64> {
        require(match self.system.execution.is_64() {
            true => VirtualAddress(offset).is_canonical(),
            false => self.system.segments[Segment::Cs as usize].holds(offset as u32, 1),
        })?;
        Ok(self.in_segment(Register::CS, offset).address.0)
    }

    /// `None` unless the instruction has one.
    fn relative_target(&self, instruction: &Instruction) -> Option<u64> {
        let size = match instruction.op0_kind() {
            OpKind::NearBranch16 => 2,
            OpKind::NearBranch32 => 4,
            OpKind::NearBranch64 => 8,
            _ => return None,
        };
        // The instruction was decoded at its offset in the page.
        let distance = instruction.near_branch_target().wrapping_sub(instruction.ip());
        Some(self.code_offset(self.registers.ip).wrapping_add(distance) & mask(size))
    }

    fn jump_directly(&mut self, target: u64) {
        let distance = target.wrapping_sub(self.ip().page().0).cast_signed();
        let distance = if self.system.execution.is_64() { distance } else { (distance as i32).into() };
        self.branch(target, is_interrupt_point(self.ip().page_offset() as u16, distance));
        self.outcome.has_jumped = true;
    }

    pub(super) fn near_branch(&mut self, instruction: &Instruction) -> Attempt {
        let relative = self.relative_target(instruction);
        let offset = relative.map_or_else(|| self.operand(instruction, 0), Ok)?;
        let target = self.jump_target(offset)?;
        if instruction.mnemonic() == Mnemonic::Call {
            let size = instruction.stack_pointer_increment().unsigned_abs() as usize;
            self.push_words(size, &[self.code_offset(self.outcome.next_ip)])?;
        }
        if relative.is_some() {
            self.jump_directly(target);
        } else {
            self.jump_indirectly(target);
        }
        Ok(())
    }

    fn jump_indirectly(&mut self, target: u64) {
        self.branch(target, true);
        self.outcome.has_jumped = true;
    }

    pub(super) fn near_return(&mut self, instruction: &Instruction) -> Attempt {
        let extra = if instruction.op_count() == 1 { instruction.immediate16().into() } else { 0 };
        let popped = instruction.stack_pointer_increment() as u64;
        let [offset] = self.stack_words(0, (popped - extra) as usize)?;
        let target = self.jump_target(offset)?;
        self.move_stack_pointer(popped);
        self.jump_indirectly(target);
        Ok(())
    }

    /// A conditional jump, `loop` or `jcxz`.
    pub(super) fn conditional_branch(&mut self, instruction: &Instruction) -> Attempt {
        let counter = match instruction.op_code().address_size() {
            16 => Register::CX,
            32 => Register::ECX,
            _ => Register::RCX,
        };
        let (count, counts_down) = (self.register(counter), instruction.is_loop() || instruction.is_loopcc());
        let is_allowed = if instruction.is_jcx_short() { count == 0 } else { !counts_down || count != 1 };
        let is_taken = is_allowed && holds(instruction.condition_code(), self.registers.flags());
        if let Some(offset) = self.relative_target(instruction).filter(|_| is_taken) {
            self.jump_directly(self.jump_target(offset)?);
        }
        if counts_down {
            self.set_register(counter, count.wrapping_sub(1));
        }
        Ok(())
    }
}
