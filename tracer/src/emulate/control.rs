//! Control registers, and the other small things that configure the CPU.

use iced_x86::{Instruction, Mnemonic, OpKind, Register};

use super::{Attempt, Core, require};
use crate::address::VirtualAddress;
use crate::cpu::CpuModel;
use crate::cpu::exception::Exception;
use crate::cpu::gates::Gates;
use crate::cpu::registers::Segment;
use crate::cpu::system::{cr0, cr4, efer};
use crate::mmu::format::is_valid_pae_root;
use crate::mmu::walk::ADDRESS_BITS;
use crate::stop::Stop;

const PCID_BITS: u64 = 0xfff;
const CR3_KEEP_TLB: u64 = 1 << 63;

impl Core {
    /// A `mov` to or from a control, debug or segment register.
    pub(super) fn move_special(&mut self, instruction: &Instruction) -> Attempt {
        let register = |operand| match instruction.op_kind(operand) {
            OpKind::Register => instruction.op_register(operand),
            _ => Register::None,
        };
        let (to, from) = (register(0), register(1));
        let value = if from.is_cr() {
            self.control_register(from.number())?
        } else if from.is_dr() {
            *self.debug_register(from.number())?
        } else if from.is_segment_register() {
            self.registers.selectors[from.number()].into()
        } else {
            self.operand(instruction, 1)?
        };
        if to.is_cr() {
            self.set_control_register(to.number(), value)
        } else if to.is_dr() {
            self.set_debug_register(to.number(), value)
        } else if to.is_segment_register() {
            self.move_to_segment(to, value as u16)
        } else {
            self.set_first_operand(instruction, value)
        }
    }

    fn control_register(&self, number: usize) -> Attempt<u64> {
        Ok(match number {
            0 => self.system.cr0,
            2 => self.system.cr2,
            3 => self.system.cr3,
            4 => self.system.cr4,
            8 => self.devices.cr8().into(),
            _ => return Err(Exception::InvalidOpcode.into()),
        })
    }

    pub(super) fn set_control_register(&mut self, number: usize, value: u64) -> Attempt {
        let system = &mut self.system;
        match number {
            0 => self.set_cr0(value)?,
            2 => system.cr2 = value,
            3 => {
                let value = if system.cr4 & cr4::PCID != 0 { value & !CR3_KEEP_TLB } else { value };
                require(value & !(ADDRESS_BITS | PCID_BITS) == 0)?;
                self.check_pae_root(self.system.cr0, value, self.system.cr4)?;
                self.system.cr3 = value;
                if self.stops_on_cr3_writes {
                    self.pending_stop = Some(Stop::Cr3Written);
                }
            }
            4 => {
                let supported = cr4::SUPPORTED | if self.model >= CpuModel::V3 { cr4::OSXSAVE } else { 0 };
                let enables_pcid = value & !system.cr4 & cr4::PCID != 0;
                require(value & !supported == 0 && (value & cr4::PAE != 0 || !system.is_long()))?;
                require(!enables_pcid || system.is_long() && system.cr3 & PCID_BITS == 0)?;
                self.check_pae_root(self.system.cr0, self.system.cr3, value)?;
                self.system.cr4 = value;
                self.controls_changed = true;
            }
            8 => {
                require(value < 16)?;
                self.devices.set_cr8(value as u8);
                self.outcome.is_interrupt_point = true;
            }
            _ => return Err(Exception::InvalidOpcode.into()),
        }
        Ok(())
    }

    fn set_cr0(&mut self, value: u64) -> Attempt {
        let (system, has_paging) = (&self.system, value & cr0::PAGING != 0);
        let caching = value & (cr0::CACHE_DISABLE | cr0::NOT_WRITE_THROUGH);
        require(value >> 32 == 0 && caching != cr0::NOT_WRITE_THROUGH)?;
        let is_long = has_paging && system.efer & efer::LONG_MODE != 0;
        require(match has_paging {
            true => value & cr0::PROTECTION != 0,
            false => !system.execution.is_64() && system.cr4 & cr4::PCID == 0,
        })?;
        if is_long && !system.is_long() {
            let code = system.segments[Segment::Cs as usize];
            require(system.cr4 & cr4::PAE != 0 && !code.is_long() && !system.tss.is_short)?;
        }
        self.check_pae_root(value, system.cr3, system.cr4)?;
        self.system.cr0 = value & cr0::DEFINED | cr0::EXTENSION_TYPE;
        self.system.efer &= !efer::LONG_MODE_ACTIVE;
        self.system.efer |= if is_long { efer::LONG_MODE_ACTIVE } else { 0 };
        self.update_execution();
        self.controls_changed = true;
        Ok(())
    }

    /// With these control registers, PAE paging must find no reserved bit in its four topmost entries.
    fn check_pae_root(&self, cr0: u64, cr3: u64, cr4: u64) -> Attempt {
        let is_pae = cr0 & cr0::PAGING != 0 && cr4 & cr4::PAE != 0 && self.system.efer & efer::LONG_MODE == 0;
        require(!is_pae || is_valid_pae_root(&self.ram, cr3))
    }

    pub(super) fn read_tsc(&mut self, instruction: &Instruction) -> Attempt {
        require(self.level() == 0 || !Gates::of(&self.system).hides_tsc())?;
        self.set_pair(self.tsc());
        if instruction.mnemonic() == Mnemonic::Rdtscp {
            self.set_register(Register::ECX, self.registers.tsc_aux);
        }
        Ok(())
    }

    pub(super) fn control(&mut self, instruction: &Instruction) -> Attempt {
        match instruction.mnemonic() {
            Mnemonic::Clts => self.set_control_register(0, self.system.cr0 & !cr0::TASK_SWITCHED),
            Mnemonic::Lmsw => {
                let bits = cr0::MONITOR_FPU | cr0::EMULATE_FPU | cr0::TASK_SWITCHED;
                let value = self.operand(instruction, 0)?;
                self.set_control_register(0, self.system.cr0 & !bits | value & (bits | cr0::PROTECTION))
            }
            Mnemonic::Smsw => self.set_first_operand(instruction, self.system.cr0),
            Mnemonic::Invpcid => self.invalidate_pcid(instruction),
            _ => self.segment_base(instruction),
        }
    }

    /// There is nothing to invalidate, but the operands are checked.
    fn invalidate_pcid(&mut self, instruction: &Instruction) -> Attempt {
        let (kind, descriptor) = (self.operand(instruction, 0)?, self.memory_operand(instruction));
        require(kind <= 3)?;
        let (pcid, address) =
            (self.read_integer(descriptor, 8)?, self.read_integer(descriptor.offset(8), 8)?);
        let last_pcid = if kind < 2 && self.system.cr4 & cr4::PCID == 0 { 0 } else { PCID_BITS };
        require(pcid <= last_pcid && (kind != 0 || VirtualAddress(address).is_canonical()))
    }

    fn segment_base(&mut self, instruction: &Instruction) -> Attempt {
        if !Gates::of(&self.system).has_fsgsbase() {
            return Err(Exception::InvalidOpcode.into());
        }
        let value = self.operand(instruction, 0)?;
        match instruction.mnemonic() {
            Mnemonic::Rdfsbase => return self.set_first_operand(instruction, self.registers.fs_base),
            Mnemonic::Rdgsbase => return self.set_first_operand(instruction, self.registers.gs_base),
            _ => require(VirtualAddress(value).is_canonical())?,
        }
        match instruction.mnemonic() {
            Mnemonic::Wrfsbase => self.registers.fs_base = value,
            _ => self.registers.gs_base = value,
        }
        Ok(())
    }

    /// `xgetbv` and `xsetbv`.
    pub(super) fn extended_control(&mut self, instruction: &Instruction) -> Attempt {
        if !Gates::of(&self.system).has_xsave() {
            return Err(Exception::InvalidOpcode.into());
        }
        require(self.register(Register::ECX) == 0)?;
        if instruction.mnemonic() == Mnemonic::Xgetbv {
            self.set_pair(self.system.xcr0);
        } else {
            // Each component needs the one before it.
            require(self.level() == 0 && matches!(self.pair(), 0b1 | 0b11 | 0b111))?;
            self.system.xcr0 = self.pair();
            self.controls_changed = true;
        }
        Ok(())
    }
}
