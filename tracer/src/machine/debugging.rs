//! What a debugger needs: stops and watchpoints by virtual address, and all registers. The guest cannot tell.

use std::ops::Range;

use super::Machine;
use super::state::CpuState;
use crate::address::VirtualAddress;
use crate::cpu::Ring;
use crate::cpu::registers::{Registers, flag};
use crate::cpu::system::System;
use crate::ram::Frame;
use crate::stop::Stop;

/// It holds in every address space.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Watchpoint {
    pub addresses: Range<u64>,
    pub on_read: bool,
    pub on_write: bool,
}

impl Watchpoint {
    /// The first of its bytes that an access has.
    pub(crate) fn first_of(&self, start: u64, len: u64) -> Option<u64> {
        Some(start.max(self.addresses.start))
            .filter(|&first| first < self.addresses.end && first - start < len)
    }

    pub(crate) fn is_for(&self, is_write: bool) -> bool {
        if is_write { self.on_write } else { self.on_read }
    }
}

/// A point before an attempt. Exceptions take no time, so there can be several at one count.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Position {
    pub instructions: u64,
    pub exceptions: u32,
}

impl Position {
    /// The first at that count.
    pub fn at(instructions: u64) -> Self {
        Self { instructions, exceptions: 0 }
    }
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct AllRegisters {
    /// By [`Gpr`](crate::Gpr).
    pub general: [u64; 16],
    pub ip: u64,
    pub flags: u64,
    /// ES, CS, SS, DS, FS and GS.
    pub selectors: [u16; 6],
    pub fs_base: u64,
    pub gs_base: u64,
    /// CR0, CR2, CR3 and CR4.
    pub control: [u64; 4],
    /// As `fxsave64` would store it.
    pub legacy: [u8; 512],
    pub vectors: [[u8; 32]; 16],
}

impl AllRegisters {
    fn new(registers: &Registers, system: &System, flags: u64) -> Self {
        let mut legacy = [0; 512];
        registers.fpu.fxsave(&mut legacy, true);
        Self {
            general: registers.gpr,
            ip: registers.ip,
            flags,
            selectors: registers.selectors,
            fs_base: registers.fs_base,
            gs_base: registers.gs_base,
            control: [system.cr0, system.cr2, system.cr3, system.cr4],
            legacy,
            vectors: registers.fpu.ymm,
        }
    }
}

impl Machine {
    pub fn position(&self) -> Position {
        self.position_at(self.core.instructions)
    }

    fn position_at(&self, instructions: u64) -> Position {
        Position { instructions, exceptions: self.exception_chain.length_at(instructions) }
    }

    pub fn registers(&self) -> AllRegisters {
        AllRegisters::new(&self.core.registers, &self.core.system, self.rflags())
    }

    /// Those of any CPU, as its last turn has left them.
    pub fn registers_of(&self, cpu: usize) -> AllRegisters {
        let Some(CpuState { registers, system, resume_flag, .. }) = self.waiting_cpu(cpu) else {
            return self.registers();
        };
        AllRegisters::new(registers, system, registers.flags() | if *resume_flag { flag::RESUME } else { 0 })
    }

    pub fn ring_of(&self, cpu: usize) -> Ring {
        self.waiting_cpu(cpu).map_or(self.ring(), |state| state.system.ring)
    }

    pub fn bitness_of(&self, cpu: usize) -> u32 {
        self.waiting_cpu(cpu).map_or(self.bitness(), |state| state.system.execution.bits.into())
    }

    fn waiting_cpu(&self, cpu: usize) -> Option<&CpuState> {
        self.turns.as_ref().filter(|_| cpu != self.cpu()).map(|turns| &turns.cpus[cpu])
    }

    /// Replaces the last ones. Accesses to their pages are slower, and the host's MMU is not used.
    pub fn set_watchpoints(&mut self, watchpoints: &[Watchpoint]) {
        if self.core.watchpoints != watchpoints {
            self.core.watchpoints = watchpoints.to_vec();
            self.mmu.has_windows_suspended = !watchpoints.is_empty();
            self.mmu.reset_all();
        }
    }

    #[inline]
    pub(super) fn take_watch_hit(&mut self) -> Option<Stop> {
        let (address, is_write, instructions) = self.core.watch_hit.take()?;
        Some(Stop::Watchpoint { address, is_write, by: self.position_at(instructions) })
    }

    /// Replaces the last ones. Each becomes a [stop](Self::stop_at) in whichever frame runs at its address, so
    /// the machine also stops where that frame runs under another.
    pub fn set_breakpoints(&mut self, addresses: &[VirtualAddress]) {
        if self.breakpoints != addresses {
            self.breakpoints = addresses.to_vec();
            self.breakpoint_stops
                .drain(..)
                .for_each(|(frame, offset)| self.cache.set_stop(frame, offset, false));
            self.mmu.reset_all();
        }
    }

    /// Call before the frame runs at the instruction pointer. Returns whether that dropped its translations.
    #[inline]
    pub(super) fn place_breakpoints(&mut self, frame: Frame) -> bool {
        let (page, before) = (self.ip().page(), self.breakpoint_stops.len());
        for offset in self.breakpoints.iter().filter(|it| it.page() == page).map(|it| it.page_offset() as u16)
        {
            if !self.cache.is_stop(frame, offset) {
                self.cache.set_stop(frame, offset, true);
                self.breakpoint_stops.push((frame, offset));
            }
        }
        self.breakpoint_stops.len() != before
    }

    /// Each page of code is a [`Stop::NewCode`] again.
    pub fn forget_code(&mut self) -> Result<(), Stop> {
        self.flush_code()
    }
}
