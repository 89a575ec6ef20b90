//! Far jumps, calls and returns.

use iced_x86::{Code, Instruction, Mnemonic, OpKind, Register};

use super::operand::mask;
use super::segment::{error_code, reject, requested_level, require_present};
use super::task::Switch;
use super::{Attempt, Core, require};
use crate::address::VirtualAddress;
use crate::cpu::Gpr;
use crate::cpu::registers::{Segment, flag};
use crate::cpu::segments::{Descriptor, kind};
use crate::stop::Stop;

/// A place in code that has passed its checks.
#[derive(Clone, Copy)]
pub(super) struct Destination {
    selector: u16,
    descriptor: Descriptor,
    offset: u64,
    pub(super) level: u8,
    is_64: bool,
}

impl Core {
    /// The code segment of a selector, if code may run in it at `level`.
    pub(super) fn code_segment(&mut self, selector: u16, level: u8) -> Attempt<Descriptor> {
        let descriptor = self.descriptor(selector)?;
        let has_privilege = if descriptor.is_conforming() {
            descriptor.privilege() <= level
        } else {
            descriptor.privilege() == level
        };
        let is_reserved = self.system.is_long() && descriptor.is_long() && descriptor.is_big();
        if !descriptor.is_code() || !has_privilege || is_reserved {
            return Err(reject(selector));
        }
        require_present(selector, descriptor).map(|()| descriptor)
    }

    fn place_in(&mut self, selector: u16, code: Descriptor, offset: u64, level: u8) -> Attempt<Destination> {
        let is_64 = self.system.is_long() && code.is_long();
        let offset = if is_64 { offset } else { offset & mask(4) };
        require(if is_64 { VirtualAddress(offset).is_canonical() } else { code.holds(offset as u32, 1) })?;
        self.mark_accessed(selector, code)?;
        Ok(Destination {
            selector: error_code(selector) | u16::from(level),
            descriptor: code,
            offset,
            level,
            is_64,
        })
    }

    pub(super) fn real_destination(&self, selector: u16, offset: u64) -> Attempt<Destination> {
        let descriptor = self.real_segment(Segment::Cs, selector);
        require(descriptor.holds(offset as u32, 1))?;
        Ok(Destination { selector, descriptor, offset, level: self.level(), is_64: false })
    }

    /// Where a call gate or an interrupt's gate leads, which may be at an inner level.
    pub(super) fn gate_destination(&mut self, selector: u16, offset: u64) -> Attempt<Destination> {
        let code = self.descriptor(selector)?;
        let has_wrong_size = self.system.is_long() && (!code.is_long() || code.is_big());
        if !code.is_code() || code.privilege() > self.level() || has_wrong_size {
            return Err(reject(selector));
        }
        require_present(selector, code)?;
        self.place_in(
            selector,
            code,
            offset,
            if code.is_conforming() { self.level() } else { code.privilege() },
        )
    }

    fn return_destination(&mut self, selector: u16, offset: u64) -> Attempt<Destination> {
        let level = requested_level(selector);
        if self.system.execution.is_real {
            return self.real_destination(selector, offset);
        } else if level < self.level() {
            return Err(reject(selector));
        }
        let code = self.code_segment(selector, level)?;
        self.place_in(selector, code, offset, level)
    }

    /// Loads CS, and returns the linear address to go on at.
    pub(super) fn arrive_at(&mut self, to: Destination) -> u64 {
        if to.level > self.level() {
            self.drop_inner_segments(to.level);
        }
        self.system.execution.level = to.level;
        self.set_segment(Segment::Cs, to.selector, to.descriptor);
        self.update_execution();
        self.in_segment(Register::CS, to.offset).address.0
    }

    pub(super) fn go_to(&mut self, to: Destination) {
        let address = self.arrive_at(to);
        self.branch(address, true);
    }

    /// What a far call pushes.
    pub(super) fn return_pointer(&self) -> [u64; 2] {
        [self.registers[Segment::Cs].into(), self.code_offset(self.outcome.next_ip)]
    }

    pub(super) fn far_branch(&mut self, instruction: &Instruction) -> Attempt {
        let is_call = instruction.mnemonic() == Mnemonic::Call;
        let ((offset, selector), size) = match instruction.op0_kind() {
            OpKind::FarBranch16 => {
                ((instruction.far_branch16().into(), instruction.far_branch_selector()), 2)
            }
            OpKind::FarBranch32 => {
                ((instruction.far_branch32().into(), instruction.far_branch_selector()), 4)
            }
            _ => (self.far_pointer(instruction)?, instruction.memory_size().size() - 2),
        };
        let to = if self.system.execution.is_real {
            self.real_destination(selector, offset)?
        } else {
            let (descriptor, level) = (self.descriptor(selector)?, self.level());
            let switch = if is_call { Switch::Call } else { Switch::Jump };
            match (descriptor.kind(), self.system.is_long()) {
                (kind::CALL_GATE, _) | (kind::SHORT_CALL_GATE, false) => {
                    return self.through_call_gate(selector, descriptor, is_call);
                }
                (kind::TASK_GATE | kind::TSS | kind::SHORT_TSS, false) => {
                    return self.branch_to_task(selector, descriptor, switch);
                }
                _ if !descriptor.is_conforming() && requested_level(selector) > level => {
                    return Err(reject(selector));
                }
                _ => {}
            }
            let code = self.code_segment(selector, level)?;
            self.place_in(selector, code, offset, level)?
        };
        if is_call {
            self.push_words(size, &self.return_pointer())?;
        }
        self.go_to(to);
        Ok(())
    }

    /// Goes on at `to`, with another stack.
    fn return_with_stack(&mut self, to: Destination, [stack, selector]: [u64; 2]) -> Attempt {
        let descriptor = self.stack_segment(selector as u16, to.level, to.is_64)?;
        self.set_segment(Segment::Ss, selector as u16, descriptor);
        self.go_to(to);
        self.set_stack_pointer(stack);
        Ok(())
    }

    pub(super) fn far_return(&mut self, instruction: &Instruction) -> Attempt {
        let extra = if instruction.op_count() == 1 { instruction.immediate16().into() } else { 0 };
        let popped = instruction.stack_pointer_increment() as u64;
        let size = (popped - extra) as usize / 2;
        let [offset, selector] = self.stack_words(0, size)?;
        let to = self.return_destination(selector as u16, offset)?;
        if to.level == self.level() {
            self.move_stack_pointer(popped);
            self.go_to(to);
            return Ok(());
        }
        let [stack, stack_selector] = self.stack_words(popped, size)?;
        self.return_with_stack(to, [stack.wrapping_add(extra), stack_selector])
    }

    pub(super) fn interrupt_return(&mut self, instruction: &Instruction) -> Attempt {
        let size = match instruction.code() {
            Code::Iretq => 8,
            Code::Iretd => 4,
            _ => 2,
        };
        let (execution, frame) = (self.system.execution, self.on_stack(self.registers[Gpr::Rsp]).address);
        self.require_real_privilege()?;
        if self.registers.system_flags & flag::NESTED_TASK != 0 && !execution.is_real {
            require(!self.system.is_long())?;
            return self.return_to_task();
        }
        let [offset, selector, flags, stack, stack_selector] = match execution.is_64() {
            true => self.stack_words(0, size)?,
            false => {
                self.stack_words(0, size).map(|[offset, selector, flags]| [offset, selector, flags, 0, 0])?
            }
        };
        let is_kernel = execution.level == 0 && !execution.is_real;
        let changeable = self.changeable_flags(size) | if is_kernel { flag::VIRTUAL_INTERRUPTS } else { 0 };
        if is_kernel && flags & flag::VIRTUAL_8086 != 0 && !self.system.is_long() {
            self.return_to_virtual_8086(selector as u16, offset)?;
        } else {
            let to = self.return_destination(selector as u16, offset)?;
            if execution.is_64() {
                self.return_with_stack(to, [stack, stack_selector])?;
            } else if to.level > execution.level {
                let stack = self.stack_words(3 * size as u64, size)?;
                self.return_with_stack(to, stack)?;
            } else {
                self.move_stack_pointer(3 * size as u64);
                self.go_to(to);
            }
        }
        self.registers.update_flags(changeable & mask(size), flags);
        if flags & flag::RESUME != 0 {
            self.resume_at = self.instructions + 1;
        }
        self.notify(Stop::InterruptReturn { frame });
        Ok(())
    }

    fn return_to_virtual_8086(&mut self, code: u16, offset: u64) -> Attempt {
        let [stack, ss, es, ds, fs, gs] = self.stack_words(12, 4)?;
        self.registers[Gpr::Rsp] = stack;
        self.enter_virtual_8086([es, code.into(), ss, ds, fs, gs].map(|selector| selector as u16));
        self.branch(self.in_segment(Register::CS, offset & mask(2)).address.0, true);
        Ok(())
    }

    pub(super) fn enter_virtual_8086(&mut self, selectors: [u16; 6]) {
        (self.system.execution.level, self.system.execution.is_real) = (3, true);
        for (segment, selector) in Segment::ALL.into_iter().zip(selectors) {
            self.set_segment(segment, selector, self.real_segment(segment, selector));
        }
        self.update_execution();
    }
}
