//! The same ring 3 code on the host CPU and in a guest.
//!
//! Both have an arena of pages at the same addresses, twice: below 2 GiB, where every addressing mode
//! reaches it, and where flat addressing does. A [`Case`] is a state of the arena and the registers.

pub(crate) mod forms;
mod guest;
mod host;
pub(crate) mod programs;
pub(crate) mod single;
pub(crate) mod values;

use std::fmt::Write;
use std::ops::Range;

pub(crate) use guest::Arena;
pub(crate) use host::run_on_host;
use iced_x86::{Decoder, Instruction};

use crate::support::GPRS;
use crate::support::layout::*;

pub(crate) const ARENAS: [u64; 2] = [0x2000_0000, 0x5834_6000_0000];

// Offsets in an arena. All else is unmapped.
pub(crate) const CODE: Range<u64> = 0..0x4000;
pub(crate) const STACK: Range<u64> = 0x8000..0x9000;
pub(crate) const DATA: Range<u64> = 0xc000..0xe000;
pub(crate) const CONSTANTS: Range<u64> = 0xe000..0xf000;
/// The parts that [`Case::memory`] holds, one after another.
const MEMORY_PARTS: [Range<u64>; 3] = [STACK, DATA, CONSTANTS];
pub(crate) const MEMORY_BYTES: usize = 0x4000;

pub(crate) const XSAVE_BYTES: usize = 832;

#[repr(C, align(64))]
#[derive(Clone, PartialEq)]
pub(crate) struct Registers {
    pub(crate) xsave: [u8; XSAVE_BYTES],
    pub(crate) gprs: [u64; 16],
    pub(crate) flags: u64,
    pub(crate) ip: u64,
    pub(crate) fs: u64,
    pub(crate) gs: u64,
}

#[derive(Clone)]
pub(crate) struct Case {
    /// 32-bit code has flat segments, but for the bases of FS and GS.
    pub(crate) bits: u32,
    /// Where `code` starts in the arena.
    pub(crate) origin: u64,
    pub(crate) code: Vec<u8>,
    pub(crate) registers: Registers,
    pub(crate) memory: Vec<u8>,
    /// How many faulting instructions are skipped before one ends the run.
    pub(crate) skips: usize,
}

#[derive(Debug, Clone, PartialEq)]
pub(crate) struct Fault {
    pub(crate) vector: u64,
    pub(crate) ip: u64,
    pub(crate) flags: u64,
    pub(crate) gprs: [u64; 16],
    /// The address of a page fault, and whether it was a write.
    pub(crate) access: Option<(u64, bool)>,
}

#[derive(Clone, PartialEq)]
pub(crate) struct Outcome {
    pub(crate) faults: Vec<Fault>,
    pub(crate) registers: Registers,
    pub(crate) memory: Vec<u8>,
}

/// The place in [`Case::memory`] of an address in either arena.
pub(crate) fn memory_index(address: u64) -> Option<usize> {
    let offset = ARENAS.iter().map(|&arena| address.wrapping_sub(arena)).min()?;
    let mut before = 0;
    for part in MEMORY_PARTS {
        if part.contains(&offset) {
            return Some((before + offset - part.start) as usize);
        }
        before += part.end - part.start;
    }
    None
}

/// Writes those of the bytes that fall in the arena.
pub(crate) fn poke(memory: &mut [u8], address: u64, bytes: &[u8]) {
    for (offset, &byte) in (0..).zip(bytes) {
        if let Some(index) = memory_index(address.wrapping_add(offset)) {
            memory[index] = byte;
        }
    }
}

impl Case {
    /// The one that it starts in.
    pub(crate) fn arena(&self) -> u64 {
        self.registers.ip & !0xffff
    }

    pub(crate) fn cut(&self, address: u64) -> u64 {
        address & u64::MAX >> (64 - self.bits)
    }

    fn code_index(&self, ip: u64) -> Option<usize> {
        let index = ARENAS.iter().map(|&arena| ip.wrapping_sub(arena + self.origin)).min()? as usize;
        (index < self.code.len()).then_some(index)
    }

    pub(crate) fn instruction_at(&self, ip: u64) -> Option<Instruction> {
        Some(Decoder::with_ip(self.bits, &self.code[self.code_index(ip)?..], ip, 0).decode())
    }

    /// Where to go on after these faults, unless the last one ends the run.
    fn resume_point(&self, faults: &[Fault]) -> Option<u64> {
        let last = faults.last().filter(|_| faults.len() <= self.skips)?;
        Some(self.instruction_at(last.ip)?.next_ip())
    }
}

impl Fault {
    fn new(vector: u64, error: u64, cr2: u64, ip: u64, flags: u64, gprs: [u64; 16]) -> Self {
        let access = (vector == vector::PF).then_some((cr2, error & 2 != 0));
        Self { vector, ip, flags: flags & !flag::RESUME, gprs, access }
    }
}

impl Outcome {
    /// Forgets what differs between CPUs that all keep to the manual.
    pub(crate) fn portable(mut self) -> Self {
        forget_cpu_identity(|offset| self.registers.xsave[offset] = 0);
        self.registers.xsave[512..576].fill(0);
        for (address, _) in self.faults.iter_mut().filter_map(|fault| fault.access.as_mut()) {
            *address &= !(PAGE - 1);
        }
        self
    }

    /// One line for each of the first few differences.
    pub(crate) fn differences(&self, expected: &Self) -> String {
        let mut text = String::new();
        let mut faults = (0..).zip(&self.faults).zip(&expected.faults);
        if let Some(((number, got), wanted)) = faults.find(|((_, got), wanted)| got != wanted) {
            let summary = |fault: &Fault| (fault.vector, fault.ip, fault.flags, fault.access);
            writeln!(text, "  fault {number}: {:x?}, not {:x?}", summary(got), summary(wanted)).unwrap();
            list_differences(&mut text, "at the fault, gpr", &got.gprs, &wanted.gprs);
            return text;
        }
        if self.faults.len() != expected.faults.len() {
            let common = self.faults.len().min(expected.faults.len());
            let next =
                |faults: &[Fault]| faults.get(common).map(|fault| (fault.vector, fault.ip, fault.access));
            writeln!(text, "  fault {common}: {:x?}, not {:x?}", next(&self.faults), next(&expected.faults))
                .unwrap();
            return text;
        }
        let (got, wanted) = (&self.registers, &expected.registers);
        let others = |registers: &Registers| [registers.flags, registers.ip, registers.fs, registers.gs];
        list_differences(&mut text, "gpr", &got.gprs, &wanted.gprs);
        list_differences(&mut text, "[flags, ip, fs, gs]", &others(got), &others(wanted));
        list_differences(&mut text, "xsave", &got.xsave, &wanted.xsave);
        list_differences(&mut text, "memory", &self.memory, &expected.memory);
        text
    }
}

fn list_differences<T: PartialEq + std::fmt::LowerHex>(
    text: &mut String,
    name: &str,
    got: &[T],
    wanted: &[T],
) {
    let differing = got.iter().zip(wanted).enumerate().filter(|(_, (got, wanted))| got != wanted);
    for (index, (got, wanted)) in differing.take(4) {
        writeln!(text, "  {name}[{index:#x}]: {got:#x}, not {wanted:#x}").unwrap();
    }
}

/// Visits the offsets in an FXSAVE area of the last x87 opcode and pointers, and of the MXCSR mask.
pub(crate) fn forget_cpu_identity(forget: impl FnMut(usize)) {
    (6..24).chain(28..32).for_each(forget);
}

impl std::fmt::Display for Registers {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        for (register, value) in GPRS.iter().zip(self.gprs) {
            write!(f, "{register:?}={value:x} ")?;
        }
        write!(f, "flags={:x} ip={:x} fs={:x} gs={:x}", self.flags, self.ip, self.fs, self.gs)
    }
}
