//! The control bits that decide whether an ordinary instruction may run at all.
//!
//! They are checked when code is translated, so translations are dropped when they change. Kernels
//! set them while booting and then leave them alone.

use super::allow_list::ExecutionUnit;
use super::exception::Exception;
use super::system::{System, cr0, cr4};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) struct Gates {
    cr0: u64,
    cr4: u64,
    xcr0: u64,
}

impl Gates {
    pub(crate) fn of(system: &System) -> Self {
        Self {
            cr0: system.cr0 & (cr0::MONITOR_FPU | cr0::EMULATE_FPU | cr0::TASK_SWITCHED),
            cr4: system.cr4 & (cr4::TSC_DISABLE | cr4::OSFXSR | cr4::FSGSBASE | cr4::OSXSAVE),
            xcr0: system.xcr0,
        }
    }

    pub(crate) fn check(self, unit: ExecutionUnit) -> Result<(), Exception> {
        let emulated = self.cr0 & cr0::EMULATE_FPU != 0;
        let undefined = match unit {
            ExecutionUnit::Integer => return Ok(()),
            ExecutionUnit::X87 if emulated => return Err(Exception::NoFpu),
            ExecutionUnit::X87 => false,
            ExecutionUnit::Mmx => emulated,
            ExecutionUnit::Sse => emulated || self.cr4 & cr4::OSFXSR == 0,
            ExecutionUnit::Avx => !self.has_xsave() || self.xcr0 & 0b110 != 0b110,
        };
        if undefined { Err(Exception::InvalidOpcode) } else { self.check_task_switched() }
    }

    /// `wait` has a rule of its own.
    pub(crate) fn check_wait(self) -> Result<(), Exception> {
        if self.cr0 & cr0::MONITOR_FPU == 0 { Ok(()) } else { self.check_task_switched() }
    }

    pub(crate) fn check_task_switched(self) -> Result<(), Exception> {
        if self.cr0 & cr0::TASK_SWITCHED == 0 { Ok(()) } else { Err(Exception::NoFpu) }
    }

    pub(crate) fn has_xsave(self) -> bool {
        self.cr4 & cr4::OSXSAVE != 0
    }

    pub(crate) fn has_fsgsbase(self) -> bool {
        self.cr4 & cr4::FSGSBASE != 0
    }

    pub(crate) fn hides_tsc(self) -> bool {
        self.cr4 & cr4::TSC_DISABLE != 0
    }
}
