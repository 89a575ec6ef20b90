//! Where things are in a test guest, and the architecture's numbers.

pub(crate) const PAGE: u64 = 0x1000;
pub(crate) const MEMORY: u64 = 6 << 20;

// Physical addresses.
pub(crate) const USER_FRAMES: u64 = 0x4_0000;
pub(crate) const PAGE_TABLES: u64 = 0x5_0000;
/// From here on, frames are the tests' own.
pub(crate) const FRAMES: u64 = 0x10_0000;

/// All of RAM, for ring 0. Addresses in it fit a sign-extended displacement.
pub(crate) const KERNEL: u64 = 0xffff_ffff_8000_0000;
pub(crate) const GDT: u64 = KERNEL + 0x1000;
pub(crate) const TSS: u64 = KERNEL + 0x1800;
pub(crate) const IDT: u64 = KERNEL + 0x2000;
pub(crate) const VECTOR_STUBS: u64 = KERNEL + 0x3000;
pub(crate) const HANDLER: u64 = KERNEL + 0x4000;
/// How far into [`HANDLER`] its host call ends.
pub(crate) const HANDLER_REPORTED: u64 = 16;
pub(crate) const IRET: u64 = KERNEL + 0x4100;
pub(crate) const TIMER_HANDLER: u64 = KERNEL + 0x4200;
pub(crate) const ENTRY_FRAME: u64 = KERNEL + 0x5000;
/// How many timer interrupts there were, and a hash of the states that they interrupted.
pub(crate) const TICKS: u64 = KERNEL + 0x5100;
pub(crate) const INTERRUPT_STACK: u64 = KERNEL + 0x8000;
pub(crate) const RING_0_STACK: u64 = KERNEL + 0xa000;
pub(crate) const KERNEL_STACK: u64 = KERNEL + 0xc000;
pub(crate) const KERNEL_CODE: u64 = KERNEL + 0x1_0000;
pub(crate) const KERNEL_DATA: u64 = KERNEL + 0x1_8000;
pub(crate) const APIC: u64 = KERNEL + 0x1000_0000;

/// Sixteen pages that ring 3 can read, write and execute, high enough for flat addressing.
pub(crate) const USER_CODE: u64 = 0x6a5a_0000_0000;
pub(crate) const USER_UD2: u64 = USER_CODE + 0x7000;
pub(crate) const USER_DATA: u64 = USER_CODE + 0x8000;
pub(crate) const USER_STACK: u64 = USER_CODE + 0x1_0000;

// The same selectors as Linux has.
pub(crate) const KERNEL_CS_32: u64 = 0x08;
pub(crate) const KERNEL_CS: u64 = 0x10;
pub(crate) const KERNEL_SS: u64 = 0x18;
pub(crate) const USER_CS_32: u64 = 0x23;
pub(crate) const USER_SS: u64 = 0x2b;
pub(crate) const USER_CS: u64 = 0x33;
pub(crate) const TSS_SELECTOR: u64 = 0x40;

pub(crate) const TIMER_VECTOR: u8 = 0xec;

pub(crate) mod vector {
    pub(crate) const DE: u64 = 0;
    pub(crate) const DB: u64 = 1;
    pub(crate) const BP: u64 = 3;
    pub(crate) const BR: u64 = 5;
    pub(crate) const UD: u64 = 6;
    pub(crate) const NM: u64 = 7;
    pub(crate) const DF: u64 = 8;
    pub(crate) const NP: u64 = 11;
    pub(crate) const SS: u64 = 12;
    pub(crate) const GP: u64 = 13;
    pub(crate) const PF: u64 = 14;
    pub(crate) const MF: u64 = 16;
    pub(crate) const XM: u64 = 19;
}

pub(crate) mod flag {
    pub(crate) const ARITHMETIC: u64 = 0x8d5;
    pub(crate) const TRAP: u64 = 1 << 8;
    pub(crate) const INTERRUPT: u64 = 1 << 9;
    pub(crate) const DIRECTION: u64 = 1 << 10;
    pub(crate) const NESTED_TASK: u64 = 1 << 14;
    pub(crate) const RESUME: u64 = 1 << 16;
    pub(crate) const ALIGNMENT_CHECK: u64 = 1 << 18;
}

/// Bits of a page-table entry.
pub(crate) mod pte {
    pub(crate) const PRESENT: u64 = 1;
    pub(crate) const WRITABLE: u64 = 1 << 1;
    pub(crate) const USER: u64 = 1 << 2;
    pub(crate) const ACCESSED: u64 = 1 << 5;
    pub(crate) const DIRTY: u64 = 1 << 6;
    pub(crate) const LARGE: u64 = 1 << 7;
    pub(crate) const NO_EXECUTE: u64 = 1 << 63;
    pub(crate) const ALL: u64 = PRESENT | WRITABLE | USER;
    pub(crate) const FRAME: u64 = 0xff_ffff_f000;
}

pub(crate) mod msr {
    pub(crate) const TSC_DEADLINE: u32 = 0x6e0;
    pub(crate) const EFER: u32 = 0xc000_0080;
    pub(crate) const STAR: u32 = 0xc000_0081;
    pub(crate) const LSTAR: u32 = 0xc000_0082;
    pub(crate) const CSTAR: u32 = 0xc000_0083;
    pub(crate) const FMASK: u32 = 0xc000_0084;
    pub(crate) const FS_BASE: u32 = 0xc000_0100;
    pub(crate) const GS_BASE: u32 = 0xc000_0101;
    pub(crate) const KERNEL_GS_BASE: u32 = 0xc000_0102;
    pub(crate) const TSC_AUX: u32 = 0xc000_0103;
}

/// Offsets of the local APIC's registers.
pub(crate) mod apic {
    pub(crate) const EOI: u64 = 0xb0;
    pub(crate) const SPURIOUS: u64 = 0xf0;
    pub(crate) const COMMAND: u64 = 0x300;
    pub(crate) const TIMER: u64 = 0x320;
    pub(crate) const INITIAL_COUNT: u64 = 0x380;
    pub(crate) const DIVIDE: u64 = 0x3e0;
}

/// PG, WP, NE, ET, MP and PE.
pub(crate) const CR0: u64 = 0x8001_0033;
/// FSGSBASE, OSXMMEXCPT, OSFXSR, PGE and PAE.
pub(crate) const CR4: u64 = 0x1_06a0;
pub(crate) const CR4_OSXSAVE: u64 = 1 << 18;
/// NXE, LMA, LME and SCE.
pub(crate) const EFER: u64 = 0xd01;
