//! The states in which a CPU starts.

use super::{Core, NEVER};
use crate::cpu::Gpr;
use crate::cpu::cpuid::SIGNATURE;
use crate::cpu::registers::Segment;
use crate::cpu::segments::Descriptor;
use crate::cpu::system::{System, SystemTable, cr0};

impl Core {
    /// The state after INIT. It keeps the FPU and most model-specific registers.
    pub(crate) fn reset(&mut self) {
        let (system, new) = (&mut self.system, System::new());
        system.cr0 = system.cr0 & (cr0::CACHE_DISABLE | cr0::NOT_WRITE_THROUGH) | cr0::EXTENSION_TYPE;
        (system.cr2, system.cr3, system.cr4, system.efer) = (0, 0, 0, 0);
        [system.gdt, system.idt, system.ldt, system.tss] = [SystemTable::at(0, 0xffff); 4];
        (system.breakpoints, system.dr6, system.dr7) = (new.breakpoints, new.dr6, new.dr7);
        self.registers.gpr = [0; 16];
        self.registers[Gpr::Rdx] = SIGNATURE.into();
        self.set_rflags(0);
        (self.shadow_at, self.controls_changed) = (NEVER, true);
        self.start_with(
            (0xf000, Descriptor::DATA_16.with_base(0xffff_0000)),
            (0, Descriptor::DATA_16),
            0xffff_fff0,
        );
    }

    /// Goes to an address in real mode, after a [reset](Self::reset).
    pub(crate) fn start_at(&mut self, segment: u16, offset: u16) {
        let code = (segment, Descriptor::DATA_16.with_base(u32::from(segment) << 4));
        self.start_with(code, (0, Descriptor::DATA_16), code.1.base() + u64::from(offset));
    }

    /// In ring 0, with one segment for code and another for all else. `ip` is a linear address.
    pub(crate) fn start_with(&mut self, code: (u16, Descriptor), data: (u16, Descriptor), ip: u64) {
        for segment in Segment::ALL {
            let (selector, descriptor) = if segment == Segment::Cs { code } else { data };
            self.set_segment(segment, selector, descriptor);
        }
        (self.system.execution.level, self.registers.ip) = (0, ip);
        self.update_execution();
    }
}
