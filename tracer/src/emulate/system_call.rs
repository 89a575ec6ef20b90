//! `syscall` and `sysenter`, and the returns from them. They load fixed segments, and read no descriptor.

use iced_x86::{Code, Instruction};

use super::debug::SINGLE_STEP;
use super::segment::{error_code, is_null};
use super::{Attempt, Core, require};
use crate::address::VirtualAddress;
use crate::cpu::Gpr;
use crate::cpu::exception::Exception;
use crate::cpu::registers::{Segment, flag};
use crate::cpu::segments::Descriptor;
use crate::cpu::system::{cr0, efer};
use crate::stop::CpuEvent;

impl Core {
    #[inline]
    fn enter_flat(&mut self, level: u8, [code, stack]: [u16; 2], is_64: bool, target: u64) {
        let descriptor = if is_64 { Descriptor::CODE_64 } else { Descriptor::CODE_32 };
        self.set_segment(Segment::Cs, code, descriptor.for_level(level));
        self.set_segment(Segment::Ss, stack, Descriptor::DATA_32.for_level(level));
        (self.system.execution.level, self.system.execution.is_real) = (level, false);
        self.update_execution();
        self.branch(self.system.execution.wrap(target), true);
    }

    /// `syscall` and `sysret`, which Intel's CPUs have only in 64-bit mode. QEMU's `pc` also has AMD's `syscall`
    /// in compatibility mode, whatever its CPU, and kernels that were written there use it.
    #[inline]
    pub(super) fn system_call(&mut self, instruction: &Instruction) -> Attempt {
        let (is_call, is_from_64) = (instruction.code() == Code::Syscall, self.system.execution.is_64());
        let exists = is_from_64 || is_call && self.system.is_long() && self.devices.is_pc();
        if self.system.efer & efer::SYSCALL == 0 || !exists {
            return Err(Exception::InvalidOpcode.into());
        }
        let (registers, system) = (&mut *self.registers, &self.system);
        if is_call {
            let (flags, selector) = (registers.flags(), (system.star >> 32) as u16);
            (registers[Gpr::Rcx], registers[Gpr::R11]) = (self.outcome.next_ip, flags);
            registers.set_flags(flags & !system.syscall_flag_mask);
            let entry = if is_from_64 { system.lstar } else { system.cstar };
            self.enter_flat(0, [error_code(selector), selector.wrapping_add(8)], true, entry);
            self.report(CpuEvent::SystemCall { ip: self.ip() });
        } else {
            let (target, selector) = (registers[Gpr::Rcx], (system.star >> 48) as u16 | 3);
            let is_64 = instruction.code() == Code::Sysretq;
            require(system.execution.level == 0 && (!is_64 || VirtualAddress(target).is_canonical()))?;
            registers.set_flags(registers[Gpr::R11]);
            let code = selector.wrapping_add(if is_64 { 16 } else { 0 });
            self.enter_flat(3, [code, selector.wrapping_add(8)], is_64, target);
            self.report(CpuEvent::SystemReturn);
        }
        // These two trap by the flags that they leave.
        self.outcome.debug_status =
            if self.registers.system_flags & flag::TRAP != 0 { SINGLE_STEP } else { 0 };
        Ok(())
    }

    /// `sysenter` and `sysexit`.
    pub(super) fn system_entry(&mut self, instruction: &Instruction) -> Attempt {
        let [selector, stack, entry] = self.system.sysenter;
        let selector = error_code(selector as u16);
        require(!is_null(selector) && self.system.cr0 & cr0::PROTECTION != 0)?;
        if instruction.code() == Code::Sysenter {
            self.registers.interrupts = false;
            self.enter_flat(0, [selector, selector.wrapping_add(8)], self.system.is_long(), entry);
            self.report(CpuEvent::SystemEntry { ip: self.ip(), stack: self.registers[Gpr::Rsp] });
            self.registers[Gpr::Rsp] = self.system.execution.wrap(stack);
        } else {
            let (stack, target) = (self.registers[Gpr::Rcx], self.registers[Gpr::Rdx]);
            let is_64 = instruction.code() == Code::Sysexitq;
            let is_canonical = [stack, target].iter().all(|&address| VirtualAddress(address).is_canonical());
            require(self.level() == 0 && (!is_64 || is_canonical))?;
            let code = selector.wrapping_add(if is_64 { 32 } else { 16 }) | 3;
            self.registers[Gpr::Rsp] = stack;
            self.enter_flat(3, [code, code.wrapping_add(8)], is_64, target);
            self.report(CpuEvent::SystemReturn);
        }
        Ok(())
    }
}
