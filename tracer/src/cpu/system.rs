//! The registers that only system instructions use.

use super::Ring;
use super::segments::{Descriptor, Execution};

pub(crate) mod cr0 {
    pub(crate) const PROTECTION: u64 = 1 << 0;
    pub(crate) const MONITOR_FPU: u64 = 1 << 1;
    pub(crate) const EMULATE_FPU: u64 = 1 << 2;
    pub(crate) const TASK_SWITCHED: u64 = 1 << 3;
    pub(crate) const EXTENSION_TYPE: u64 = 1 << 4;
    pub(crate) const NUMERIC_ERROR: u64 = 1 << 5;
    pub(crate) const WRITE_PROTECT: u64 = 1 << 16;
    pub(crate) const ALIGNMENT_MASK: u64 = 1 << 18;
    pub(crate) const NOT_WRITE_THROUGH: u64 = 1 << 29;
    pub(crate) const CACHE_DISABLE: u64 = 1 << 30;
    pub(crate) const PAGING: u64 = 1 << 31;
    pub(crate) const DEFINED: u64 = 0xe005_003f;
}

pub(crate) mod cr4 {
    pub(crate) const TSC_DISABLE: u64 = 1 << 2;
    pub(crate) const DEBUG_EXTENSIONS: u64 = 1 << 3;
    pub(crate) const LARGE_PAGES: u64 = 1 << 4;
    pub(crate) const PAE: u64 = 1 << 5;
    pub(crate) const OSFXSR: u64 = 1 << 9;
    pub(crate) const OSXMMEXCPT: u64 = 1 << 10;
    pub(crate) const FSGSBASE: u64 = 1 << 16;
    pub(crate) const PCID: u64 = 1 << 17;
    pub(crate) const OSXSAVE: u64 = 1 << 18;
    pub(crate) const SMEP: u64 = 1 << 20;
    /// What every model has: TSD to OSXMMEXCPT, and three later bits.
    pub(crate) const SUPPORTED: u64 = 0x7fc | FSGSBASE | PCID | SMEP;
}

pub(crate) mod efer {
    pub(crate) const SYSCALL: u64 = 1 << 0;
    pub(crate) const LONG_MODE: u64 = 1 << 8;
    pub(crate) const LONG_MODE_ACTIVE: u64 = 1 << 10;
    pub(crate) const NO_EXECUTE: u64 = 1 << 11;
}

/// The GDT, IDT, LDT or TSS. The first two have no selector.
#[derive(Debug, Clone, Copy, Default, serde::Serialize, serde::Deserialize)]
pub(crate) struct SystemTable {
    pub(crate) selector: u16,
    pub(crate) base: u64,
    pub(crate) limit: u32,
    /// A TSS of the 80286.
    pub(crate) is_short: bool,
}

impl SystemTable {
    pub(crate) fn at(base: u64, limit: u32) -> Self {
        Self { base, limit, ..Self::default() }
    }
}

#[derive(Debug, Clone, serde::Serialize, serde::Deserialize)]
pub(crate) struct System {
    /// Rings 1 and 2 count as the kernel, as they do for paging.
    pub(crate) ring: Ring,
    pub(crate) execution: Execution,
    pub(crate) cr0: u64,
    pub(crate) cr2: u64,
    pub(crate) cr3: u64,
    pub(crate) cr4: u64,
    pub(crate) efer: u64,
    pub(crate) xcr0: u64,
    pub(crate) gdt: SystemTable,
    pub(crate) idt: SystemTable,
    pub(crate) ldt: SystemTable,
    pub(crate) tss: SystemTable,
    /// By segment register, as they were when it was loaded. The bases of FS and GS are among the registers.
    pub(crate) segments: [Descriptor; 6],
    pub(crate) breakpoints: [u64; 4],
    pub(crate) dr6: u64,
    pub(crate) dr7: u64,
    pub(crate) star: u64,
    pub(crate) lstar: u64,
    pub(crate) cstar: u64,
    pub(crate) syscall_flag_mask: u64,
    pub(crate) sysenter: [u64; 3],
    pub(crate) pat: u64,
    pub(crate) debug_control: u64,
    /// What the TSC is ahead of guest time. IA32_TSC_ADJUST reads the same.
    pub(crate) tsc_offset: u64,
}

impl System {
    pub(crate) const DR6_ALWAYS_SET: u64 = 0xffff_0ff0;
    pub(crate) const DR7_ALWAYS_SET: u64 = 1 << 10;

    /// Ring 0 in 64-bit mode.
    pub(crate) fn new() -> Self {
        Self {
            ring: Ring::Kernel,
            execution: Execution { bits: 64, level: 0, is_real: false, is_plain: true },
            cr0: cr0::PROTECTION | cr0::EXTENSION_TYPE | cr0::NUMERIC_ERROR | cr0::PAGING,
            cr2: 0,
            cr3: 0,
            cr4: cr4::PAE,
            efer: efer::LONG_MODE | efer::LONG_MODE_ACTIVE,
            xcr0: 1,
            gdt: SystemTable::default(),
            idt: SystemTable::default(),
            ldt: SystemTable::default(),
            tss: SystemTable::default(),
            segments: [Descriptor::CODE_64; 6],
            breakpoints: [0; 4],
            dr6: Self::DR6_ALWAYS_SET,
            dr7: Self::DR7_ALWAYS_SET,
            star: 0,
            lstar: 0,
            cstar: 0,
            syscall_flag_mask: 0,
            sysenter: [0; 3],
            pat: 0x0007_0406_0007_0406,
            debug_control: 0,
            tsc_offset: 0,
        }
    }

    /// 64-bit or compatibility mode.
    pub(crate) fn is_long(&self) -> bool {
        self.efer & efer::LONG_MODE_ACTIVE != 0
    }

    pub(crate) fn has_breakpoints(&self) -> bool {
        self.dr7 & 0xff != 0
    }
}
