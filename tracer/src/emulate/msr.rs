//! Model-specific registers. Any other raises #GP, as on a CPU without it.

use iced_x86::{Instruction, Mnemonic, Register};

use super::{Attempt, Core, require};
use crate::address::VirtualAddress;
use crate::cpu::cpuid::ARCH_CAPABILITIES;
use crate::cpu::exception::Exception;
use crate::cpu::system::{cr0, efer};

const TSC: u32 = 0x10;
const PLATFORM_ID: u32 = 0x17;
const APIC_BASE: u32 = 0x1b;
const TSC_ADJUST: u32 = 0x3b;
const MICROCODE_REVISION: u32 = 0x8b;
const CAPABILITIES: u32 = 0x10a;
const SYSENTER_CS: u32 = 0x174;
const SYSENTER_ESP: u32 = 0x175;
const SYSENTER_EIP: u32 = 0x176;
const MACHINE_CHECK_BANKS: u32 = 0x179;
const MACHINE_CHECK_STATUS: u32 = 0x17a;
const MISC_ENABLE: u32 = 0x1a0;
const DEBUG_CONTROL: u32 = 0x1d9;
const PAT: u32 = 0x277;
const TSC_DEADLINE: u32 = 0x6e0;
const X2APIC_FIRST: u32 = 0x800;
const X2APIC_LAST: u32 = 0x8ff;
const EFER: u32 = 0xc000_0080;
const STAR: u32 = 0xc000_0081;
const LSTAR: u32 = 0xc000_0082;
const CSTAR: u32 = 0xc000_0083;
const SYSCALL_FLAG_MASK: u32 = 0xc000_0084;
const FS_BASE: u32 = 0xc000_0100;
const GS_BASE: u32 = 0xc000_0101;
const KERNEL_GS_BASE: u32 = 0xc000_0102;
const TSC_AUX: u32 = 0xc000_0103;

const FAST_STRINGS: u64 = 1;
const STEP_ON_BRANCHES: u64 = 1 << 1;

impl Core {
    pub(super) fn model_specific_register(&mut self, instruction: &Instruction) -> Attempt {
        let number = self.register(Register::ECX) as u32;
        if instruction.mnemonic() == Mnemonic::Wrmsr {
            self.outcome.is_interrupt_point = true;
            return self.write_msr(number, self.pair());
        }
        let value = self.read_msr(number)?;
        self.set_pair(value);
        Ok(())
    }

    /// Those that hold what was written.
    fn stored_msr(&mut self, number: u32) -> Attempt<&mut u64> {
        let (system, registers) = (&mut self.system, &mut *self.registers);
        Ok(match number {
            TSC_ADJUST => &mut system.tsc_offset,
            SYSENTER_CS..=SYSENTER_EIP => &mut system.sysenter[(number - SYSENTER_CS) as usize],
            DEBUG_CONTROL => &mut system.debug_control,
            PAT => &mut system.pat,
            EFER => &mut system.efer,
            STAR => &mut system.star,
            LSTAR => &mut system.lstar,
            CSTAR => &mut system.cstar,
            SYSCALL_FLAG_MASK => &mut system.syscall_flag_mask,
            FS_BASE => &mut registers.fs_base,
            GS_BASE => &mut registers.gs_base,
            KERNEL_GS_BASE => &mut registers.kernel_gs_base,
            TSC_AUX => &mut registers.tsc_aux,
            _ => return Err(Exception::Protection(0).into()),
        })
    }

    fn read_msr(&mut self, number: u32) -> Attempt<u64> {
        Ok(match number {
            TSC => self.tsc(),
            PLATFORM_ID | MACHINE_CHECK_BANKS | MACHINE_CHECK_STATUS => 0,
            APIC_BASE => self.devices.apic_base(),
            X2APIC_FIRST..=X2APIC_LAST => {
                self.devices.read_apic_msr(number as u8, self.time()).ok_or(Exception::Protection(0))?
            }
            MICROCODE_REVISION => 1 << 32,
            CAPABILITIES => ARCH_CAPABILITIES,
            MISC_ENABLE => FAST_STRINGS,
            TSC_DEADLINE => self
                .devices
                .tsc_deadline(self.time())
                .map_or(0, |time| time.wrapping_add(self.system.tsc_offset)),
            _ => *self.stored_msr(number)?,
        })
    }

    fn write_msr(&mut self, number: u32, mut value: u64) -> Attempt {
        let now = self.time();
        match number {
            TSC => return self.write_msr(TSC_ADJUST, value.wrapping_sub(now)),
            APIC_BASE => return require(self.devices.set_apic_base(value)),
            X2APIC_FIRST..=X2APIC_LAST => {
                let written = self.devices.write_apic_msr(number as u8, value, now);
                return self.after_device_write(written.ok_or(Exception::Protection(0))?);
            }
            MICROCODE_REVISION | MISC_ENABLE => return Ok(()),
            MACHINE_CHECK_STATUS => return require(value == 0),
            TSC_DEADLINE => {
                let deadline = (value != 0).then(|| now.saturating_add(value.saturating_sub(self.tsc())));
                self.devices.set_tsc_deadline(deadline, now);
                return Ok(());
            }
            SYSENTER_ESP | SYSENTER_EIP | LSTAR | CSTAR | FS_BASE | GS_BASE | KERNEL_GS_BASE => {
                require(VirtualAddress(value).is_canonical())?;
            }
            SYSCALL_FLAG_MASK | TSC_AUX => require(value >> 32 == 0)?,
            PAT => require(value.to_le_bytes().iter().all(|kind| matches!(kind, 0 | 1 | 4..=7)))?,
            DEBUG_CONTROL if value & STEP_ON_BRANCHES != 0 => {
                return Err(self.unsupported("single-stepping by branches"));
            }
            EFER => {
                value = value & !efer::LONG_MODE_ACTIVE | self.system.efer & efer::LONG_MODE_ACTIVE;
                let mode = if self.system.cr0 & cr0::PAGING != 0 { 0 } else { efer::LONG_MODE };
                require((value ^ self.system.efer) & !(efer::SYSCALL | efer::NO_EXECUTE | mode) == 0)?;
                self.controls_changed = true;
            }
            _ => {}
        }
        *self.stored_msr(number)? = value;
        Ok(())
    }
}
