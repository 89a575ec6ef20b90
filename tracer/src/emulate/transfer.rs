//! Far jumps, calls and returns, and system calls.

use iced_x86::{Code, Instruction, Mnemonic, Register};

use super::debug::SINGLE_STEP;
use super::segment::{CALL_GATE, error_code, level, reject};
use super::{Attempt, Core, require};
use crate::address::VirtualAddress;
use crate::cpu::exception::Exception;
use crate::cpu::registers::{Segment, flag};
use crate::cpu::system::efer;
use crate::cpu::{Gpr, Ring};
use crate::stop::{CpuEvent, Stop};

const NOT_64_BIT: &str = "16-bit or 32-bit code";

impl Core {
    pub(super) fn ring_at(&self, level: u16) -> Attempt<Ring> {
        match level {
            0 => Ok(Ring::Kernel),
            3 => Ok(Ring::User),
            _ => Err(self.unsupported("code in ring 1 or 2")),
        }
    }

    /// Checks that code may run at `target` in that segment, at the privilege `level`.
    fn check_code_segment(&mut self, selector: u16, target: u64, level: u16) -> Attempt<Ring> {
        let descriptor = self.descriptor(selector)?;
        let has_privilege = if descriptor.is_conforming() {
            descriptor.privilege() <= level
        } else {
            descriptor.privilege() == level
        };
        if !descriptor.is_code() || !has_privilege || descriptor.code_size() == (true, true) {
            return Err(reject(selector));
        }
        if !descriptor.is_present() {
            return Err(Exception::NotPresent(error_code(selector)).into());
        }
        if !descriptor.code_size().0 {
            return Err(self.unsupported(NOT_64_BIT));
        }
        require(VirtualAddress(target).is_canonical())?;
        self.mark_accessed(selector, descriptor)?;
        self.ring_at(level)
    }

    fn check_return(&mut self, selector: u16, target: u64) -> Attempt<Ring> {
        if selector & 3 < level(self.system.ring) {
            return Err(reject(selector));
        }
        self.check_code_segment(selector, target, selector & 3)
    }

    fn enter_segment(&mut self, selector: u16, target: u64, ring: Ring) {
        if ring != self.system.ring {
            self.drop_kernel_segments();
        }
        self.system.ring = ring;
        self.registers[Segment::Cs] = error_code(selector) | level(ring);
        self.branch(target, true);
    }

    /// The first words on the stack.
    fn stack_words<const N: usize>(&mut self, skipped: u64, size: usize) -> Attempt<[u64; N]> {
        let mut bytes = [0; 40];
        self.read(
            self.in_segment(Register::SS, self.registers[Gpr::Rsp]).offset(skipped),
            &mut bytes[..N * size],
        )?;
        Ok(std::array::from_fn(|index| {
            let mut word = [0; 8];
            word[..size].copy_from_slice(&bytes[index * size..][..size]);
            u64::from_le_bytes(word)
        }))
    }

    pub(super) fn far_branch(&mut self, instruction: &Instruction) -> Attempt {
        let (target, selector) = self.far_pointer(instruction)?;
        let (descriptor, current) = (self.descriptor(selector)?, level(self.system.ring));
        if descriptor.kind() == CALL_GATE {
            return Err(self.unsupported("a call gate"));
        }
        if !descriptor.is_conforming() && selector & 3 > current {
            return Err(reject(selector));
        }
        let ring = self.check_code_segment(selector, target, current)?;
        if instruction.mnemonic() == Mnemonic::Call {
            let size = instruction.memory_size().size() - 2;
            let words = [self.outcome.next_ip, self.registers[Segment::Cs].into()].map(u64::to_le_bytes);
            self.push_bytes(&[&words[0][..size], &words[1][..size]].concat())?;
        }
        self.enter_segment(selector, target, ring);
        Ok(())
    }

    pub(super) fn far_return(&mut self, instruction: &Instruction) -> Attempt {
        let extra = if instruction.op_count() == 1 { instruction.immediate16().into() } else { 0 };
        let popped = instruction.stack_pointer_increment() as u64;
        let size = (popped - extra) as usize / 2;
        let [target, selector] = self.stack_words(0, size)?;
        let ring = self.check_return(selector as u16, target)?;
        if ring == self.system.ring {
            self.registers[Gpr::Rsp] = self.registers[Gpr::Rsp].wrapping_add(popped);
        } else {
            let [stack, stack_selector] = self.stack_words(popped, size)?;
            self.check_stack_segment(stack_selector as u16, ring)?;
            (self.registers[Gpr::Rsp], self.registers[Segment::Ss]) =
                (stack.wrapping_add(extra), stack_selector as u16);
        }
        self.enter_segment(selector as u16, target, ring);
        Ok(())
    }

    pub(super) fn interrupt_return(&mut self, instruction: &Instruction) -> Attempt {
        let size = match instruction.code() {
            Code::Iretq => 8,
            Code::Iretd => 4,
            _ => 2,
        };
        require(self.registers.system_flags & flag::NESTED_TASK == 0)?;
        let [target, selector, flags, stack, stack_selector] = self.stack_words(0, size)?;
        let ring = self.check_return(selector as u16, target)?;
        self.check_stack_segment(stack_selector as u16, ring)?;

        let also = if self.system.ring == Ring::Kernel { flag::VIRTUAL_INTERRUPTS } else { 0 };
        self.load_flags(flags, size, also);
        if flags & flag::RESUME != 0 {
            self.resume_at = self.instructions + 1;
        }
        self.notify(Stop::InterruptReturn { frame: VirtualAddress(self.registers[Gpr::Rsp]) });
        (self.registers[Gpr::Rsp], self.registers[Segment::Ss]) = (stack, stack_selector as u16);
        self.enter_segment(selector as u16, target, ring);
        Ok(())
    }

    /// `syscall` and `sysret`.
    #[inline]
    pub(super) fn system_call(&mut self, instruction: &Instruction) -> Attempt {
        if self.system.efer & efer::SYSCALL == 0 {
            return Err(Exception::InvalidOpcode.into());
        }
        let (registers, system) = (&mut *self.registers, &mut self.system);
        if instruction.code() == Code::Syscall {
            let (flags, selector) = (registers.flags(), (system.star >> 32) as u16);
            (registers[Gpr::Rcx], registers[Gpr::R11]) = (self.outcome.next_ip, flags);
            registers.set_flags(flags & !system.syscall_flag_mask);
            (registers[Segment::Cs], registers[Segment::Ss]) =
                (error_code(selector), selector.wrapping_add(8));
            system.ring = Ring::Kernel;
            self.branch(self.system.lstar, true);
            self.report(CpuEvent::SystemCall { ip: self.ip() });
        } else {
            let (target, selector) = (registers[Gpr::Rcx], (system.star >> 48) as u16 | 3);
            require(system.ring == Ring::Kernel)?;
            if instruction.code() != Code::Sysretq {
                return Err(self.unsupported(NOT_64_BIT));
            }
            require(VirtualAddress(target).is_canonical())?;
            registers.set_flags(registers[Gpr::R11]);
            (registers[Segment::Cs], registers[Segment::Ss]) =
                (selector.wrapping_add(16), selector.wrapping_add(8));
            system.ring = Ring::User;
            self.branch(target, true);
            self.report(CpuEvent::SystemReturn);
        }
        // These two trap by the flags that they leave.
        self.outcome.debug_status =
            if self.registers.system_flags & flag::TRAP != 0 { SINGLE_STEP } else { 0 };
        Ok(())
    }
}
