//! Debug registers and single-stepping. While either is in use, every instruction is a step.

use super::{Attempt, Core, require};
use crate::cpu::exception::Exception;
use crate::cpu::registers::flag;
use crate::cpu::system::{System, cr4};
use crate::mmu::walk::Intent;

// Bits of DR6.
pub(super) const BREAKPOINT_HITS: u64 = 0xf;
const REGISTER_ACCESS: u64 = 1 << 13;
pub(super) const SINGLE_STEP: u64 = 1 << 14;
const DR6_WRITABLE: u64 = 0xe00f;

pub(super) const DR7_GENERAL_DETECT: u64 = 1 << 13;
const DR7_WRITABLE: u64 = 0xffff_23ff;

// What a breakpoint is for.
const ON_EXECUTION: u64 = 0;
const ON_WRITE: u64 = 1;
const ON_PORT: u64 = 2;
const ON_ACCESS: u64 = 3;

struct Breakpoint {
    status_bit: u64,
    kind: u64,
    start: u64,
    len: u64,
}

impl Core {
    /// Whether each instruction has to be looked at before or after it runs.
    pub(crate) fn watches_instructions(&self) -> bool {
        self.registers.system_flags & flag::TRAP != 0
            || self.system.has_breakpoints()
            || self.checks_alignment()
            || !self.system.execution.is_plain
    }

    fn breakpoints(&self) -> impl Iterator<Item = Breakpoint> {
        let dr7 = self.system.dr7;
        (0..4).filter(move |number| dr7 >> (2 * number) & 3 != 0).map(move |number| {
            let len = [1, 2, 8, 4][(dr7 >> (18 + 4 * number) & 3) as usize];
            let start = self.system.breakpoints[number] & !(len - 1);
            Breakpoint { status_bit: 1 << number, kind: dr7 >> (16 + 4 * number) & 3, start, len }
        })
    }

    pub(crate) fn check_instruction_breakpoints(&self) -> Result<(), Exception> {
        let is_here = |breakpoint: &Breakpoint| {
            (breakpoint.kind, breakpoint.start) == (ON_EXECUTION, self.registers.ip)
        };
        match self.breakpoints().filter(is_here).map(|breakpoint| breakpoint.status_bit).sum() {
            hits if hits != 0 && self.resume_at != self.instructions => Err(Exception::Debug(hits)),
            _ => Ok(()),
        }
    }

    pub(super) fn match_watchpoints(&mut self, address: u64, len: usize, intent: Intent) {
        let is_hit = |breakpoint: &Breakpoint| {
            let overlaps = address.wrapping_sub(breakpoint.start) < breakpoint.len
                || breakpoint.start.wrapping_sub(address) < len as u64;
            overlaps
                && (breakpoint.kind == ON_ACCESS || (breakpoint.kind == ON_WRITE && intent == Intent::Write))
        };
        let hits: u64 = self.breakpoints().filter(is_hit).map(|breakpoint| breakpoint.status_bit).sum();
        self.outcome.debug_status |= hits;
    }

    pub(super) fn match_port_breakpoints(&mut self, port: u16, size: usize) {
        let (start, end) = (u64::from(port), u64::from(port) + size as u64);
        let is_hit = |it: &Breakpoint| it.kind == ON_PORT && it.start < end && start < it.start + it.len;
        if self.system.has_breakpoints() && self.system.cr4 & cr4::DEBUG_EXTENSIONS != 0 {
            self.outcome.debug_status |=
                self.breakpoints().filter(is_hit).map(|it| it.status_bit).sum::<u64>();
        }
    }

    pub(super) fn raise_debug_trap(&mut self) {
        if self.outcome.debug_status != 0 {
            self.pending_exception = Some(Exception::Debug(self.outcome.debug_status));
        }
    }

    pub(super) fn debug_register(&mut self, number: usize) -> Attempt<&mut u64> {
        if number >= 8 || (matches!(number, 4 | 5) && self.system.cr4 & cr4::DEBUG_EXTENSIONS != 0) {
            return Err(Exception::InvalidOpcode.into());
        }
        if self.system.dr7 & DR7_GENERAL_DETECT != 0 {
            return Err(Exception::Debug(REGISTER_ACCESS).into());
        }
        Ok(match number {
            0..4 => &mut self.system.breakpoints[number],
            4 | 6 => &mut self.system.dr6,
            _ => &mut self.system.dr7,
        })
    }

    pub(super) fn set_debug_register(&mut self, number: usize, value: u64) -> Attempt {
        let place = self.debug_register(number)?;
        require(number < 4 || value >> 32 == 0)?;
        *place = match number {
            0..4 => value,
            4 | 6 => value & DR6_WRITABLE | System::DR6_ALWAYS_SET,
            _ => value & DR7_WRITABLE | System::DR7_ALWAYS_SET,
        };
        Ok(())
    }
}
