//! The registers that generated code reads and writes.

use std::ops::{Index, IndexMut};

use super::Gpr;
use super::fpu::Fpu;

/// The bits of RFLAGS.
pub(crate) mod flag {
    pub(crate) const CARRY: u64 = 1 << 0;
    pub(crate) const ALWAYS_SET: u64 = 1 << 1;
    pub(crate) const PARITY: u64 = 1 << 2;
    pub(crate) const ADJUST: u64 = 1 << 4;
    pub(crate) const ZERO: u64 = 1 << 6;
    pub(crate) const SIGN: u64 = 1 << 7;
    pub(crate) const TRAP: u64 = 1 << 8;
    pub(crate) const INTERRUPT: u64 = 1 << 9;
    pub(crate) const DIRECTION: u64 = 1 << 10;
    pub(crate) const OVERFLOW: u64 = 1 << 11;
    pub(crate) const IO_PRIVILEGE: u64 = 3 << 12;
    pub(crate) const NESTED_TASK: u64 = 1 << 14;
    pub(crate) const RESUME: u64 = 1 << 16;
    /// It is kept as part of the [mode](crate::cpu::segments::Execution).
    pub(crate) const VIRTUAL_8086: u64 = 1 << 17;
    pub(crate) const ALIGNMENT_CHECK: u64 = 1 << 18;
    pub(crate) const VIRTUAL_INTERRUPTS: u64 = 3 << 19;
    pub(crate) const ID: u64 = 1 << 21;

    pub(crate) const IN_LAHF: u64 = CARRY | PARITY | ADJUST | ZERO | SIGN;
    pub(crate) const ARITHMETIC: u64 = IN_LAHF | OVERFLOW;
    pub(crate) const SYSTEM: u64 =
        TRAP | IO_PRIVILEGE | NESTED_TASK | ALIGNMENT_CHECK | VIRTUAL_INTERRUPTS | ID;
}

/// A segment register, in encoding order.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Segment {
    Es,
    Cs,
    Ss,
    Ds,
    Fs,
    Gs,
}

impl Segment {
    pub(crate) const ALL: [Self; 6] = [Self::Es, Self::Cs, Self::Ss, Self::Ds, Self::Fs, Self::Gs];
}

/// RFLAGS is kept in the pieces that generated code changes separately.
#[repr(C)]
#[derive(Clone, serde::Serialize, serde::Deserialize)]
pub(crate) struct Registers {
    pub(crate) gpr: [u64; 16],
    /// A linear address, so with the base of CS.
    pub(crate) ip: u64,
    pub(crate) fs_base: u64,
    pub(crate) gs_base: u64,
    pub(crate) kernel_gs_base: u64,
    pub(crate) tsc_aux: u64,
    /// For FS and GS outside 64-bit mode: all ones if the segment allows every access.
    pub(crate) whole_segments: [u64; 2],
    /// The bits in [`flag::SYSTEM`].
    pub(crate) system_flags: u64,
    pub(crate) selectors: [u16; 6],
    /// What `lahf` gives.
    pub(crate) low_flags: u8,
    pub(crate) overflow: bool,
    pub(crate) interrupts: bool,
    pub(crate) direction: bool,
    pub(crate) fpu: Fpu,
}

impl Registers {
    /// RFLAGS without the resume flag.
    pub(crate) fn flags(&self) -> u64 {
        let bit = |set, flag| if set { flag } else { 0 };
        u64::from(self.low_flags) & flag::IN_LAHF
            | flag::ALWAYS_SET
            | self.system_flags
            | bit(self.overflow, flag::OVERFLOW)
            | bit(self.interrupts, flag::INTERRUPT)
            | bit(self.direction, flag::DIRECTION)
    }

    pub(crate) fn set_flags(&mut self, value: u64) {
        self.low_flags = (value & flag::IN_LAHF | flag::ALWAYS_SET) as u8;
        self.system_flags = value & flag::SYSTEM;
        self.overflow = value & flag::OVERFLOW != 0;
        self.interrupts = value & flag::INTERRUPT != 0;
        self.direction = value & flag::DIRECTION != 0;
    }

    /// Changes only the flags in `mask`.
    pub(crate) fn update_flags(&mut self, mask: u64, value: u64) {
        self.set_flags(self.flags() & !mask | value & mask);
    }
}

impl Index<Gpr> for Registers {
    type Output = u64;

    fn index(&self, register: Gpr) -> &u64 {
        &self.gpr[register as usize]
    }
}

impl IndexMut<Gpr> for Registers {
    fn index_mut(&mut self, register: Gpr) -> &mut u64 {
        &mut self.gpr[register as usize]
    }
}

impl Index<Segment> for Registers {
    type Output = u16;

    fn index(&self, segment: Segment) -> &u16 {
        &self.selectors[segment as usize]
    }
}

impl IndexMut<Segment> for Registers {
    fn index_mut(&mut self, segment: Segment) -> &mut u16 {
        &mut self.selectors[segment as usize]
    }
}
