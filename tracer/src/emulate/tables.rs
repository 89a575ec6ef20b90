//! The registers that locate descriptor tables, and the instructions that look into those.

use iced_x86::{Code, Instruction, Mnemonic};

use super::operand::mask;
use super::segment::{SELECTS_LDT, is_null, reject, require_present};
use super::{Attempt, Core, require};
use crate::address::VirtualAddress;
use crate::cpu::registers::flag;
use crate::cpu::segments::{Descriptor, kind};
use crate::cpu::system::SystemTable;

impl Core {
    /// `lar`, `lsl`, `verr` and `verw`.
    pub(super) fn inspect_descriptor(&mut self, instruction: &Instruction) -> Attempt {
        use kind::*;
        let selector = self.operand(instruction, instruction.op_count() - 1)? as u16;
        let descriptor = self.descriptor_place(selector, 8).map(|_| self.descriptor(selector)).transpose()?;
        let is_suitable = |descriptor: &Descriptor| match (instruction.mnemonic(), descriptor.kind()) {
            (Mnemonic::Verr, _) => descriptor.is_readable(),
            (Mnemonic::Verw, _) => descriptor.is_writable(),
            (_, LDT | TSS | BUSY_TSS | 16..) | (Mnemonic::Lar, CALL_GATE) => true,
            (_, SHORT_TSS | BUSY_SHORT_TSS) | (Mnemonic::Lar, SHORT_CALL_GATE | TASK_GATE) => {
                !self.system.is_long()
            }
            _ => false,
        };
        let found = descriptor.filter(|&descriptor| self.may_use(selector, descriptor)).filter(is_suitable);
        self.registers.update_flags(flag::ZERO, if found.is_some() { flag::ZERO } else { 0 });
        match (instruction.mnemonic(), found) {
            (Mnemonic::Lar, Some(descriptor)) => {
                self.set_first_operand(instruction, descriptor.0 >> 32 & 0x00ff_ff00)
            }
            (Mnemonic::Lsl, Some(descriptor)) => {
                self.set_first_operand(instruction, descriptor.limit().into())
            }
            _ => Ok(()),
        }
    }

    /// Loads or stores the GDTR, IDTR, LDTR or TR.
    pub(super) fn table_register(&mut self, instruction: &Instruction) -> Attempt {
        let (mnemonic, base_size) =
            (instruction.mnemonic(), if self.system.execution.is_64() { 8 } else { 4 });
        match mnemonic {
            Mnemonic::Sldt => self.set_first_operand(instruction, self.system.ldt.selector.into())?,
            Mnemonic::Str => self.set_first_operand(instruction, self.system.tss.selector.into())?,
            Mnemonic::Sgdt | Mnemonic::Sidt => {
                let table = if mnemonic == Mnemonic::Sgdt { self.system.gdt } else { self.system.idt };
                let image = u128::from(table.base) << 16 | u128::from(table.limit);
                self.write(self.memory_operand(instruction), &image.to_le_bytes()[..2 + base_size])?;
            }
            Mnemonic::Lgdt | Mnemonic::Lidt => {
                let place = self.memory_operand(instruction);
                let (limit, base) =
                    (self.read_integer(place, 2)? as u32, self.read_integer(place.offset(2), base_size)?);
                require(VirtualAddress(base).is_canonical())?;
                let is_short = matches!(instruction.code(), Code::Lgdt_m1632_16 | Code::Lidt_m1632_16);
                let table =
                    if mnemonic == Mnemonic::Lgdt { &mut self.system.gdt } else { &mut self.system.idt };
                *table = SystemTable::at(if is_short { base & mask(3) } else { base }, limit);
            }
            Mnemonic::Ltr => {
                let selector = self.operand(instruction, 0)? as u16;
                let kinds = &[kind::TSS, kind::SHORT_TSS][..if self.system.is_long() { 1 } else { 2 }];
                let (tss, descriptor) = self.system_segment(selector, kinds)?;
                self.set_type_bit(selector, descriptor, kind::BUSY, true)?;
                self.system.tss = tss;
            }
            _ => {
                let selector = self.operand(instruction, 0)? as u16;
                self.load_ldt(selector)?;
            }
        }
        Ok(())
    }

    pub(super) fn load_ldt(&mut self, selector: u16) -> Attempt {
        self.system.ldt = match is_null(selector) {
            true => SystemTable { selector, ..SystemTable::default() },
            false => self.system_segment(selector, &[kind::LDT])?.0,
        };
        Ok(())
    }

    /// The upper half of the address in a system descriptor, which has 16 bytes in long mode.
    pub(super) fn upper_half(&mut self, selector: u16) -> Attempt<u64> {
        if !self.system.is_long() {
            return Ok(0);
        }
        let place = self.descriptor_place(selector, 16).ok_or_else(|| reject(selector))?;
        let upper = self.read_integer(place.offset(8), 8)?;
        if Descriptor(upper).kind() == 0 { Ok(upper << 32) } else { Err(reject(selector)) }
    }

    pub(super) fn system_segment(
        &mut self,
        selector: u16,
        kinds: &[u64],
    ) -> Attempt<(SystemTable, Descriptor)> {
        if selector & SELECTS_LDT != 0 {
            return Err(reject(selector));
        }
        let (upper, descriptor) = (self.upper_half(selector)?, self.descriptor(selector)?);
        let base = upper | descriptor.base();
        if !kinds.contains(&descriptor.kind()) || !VirtualAddress(base).is_canonical() {
            return Err(reject(selector));
        }
        require_present(selector, descriptor)?;
        let is_short = descriptor.word_size() == 2;
        Ok((SystemTable { selector, base, limit: descriptor.limit(), is_short }, descriptor))
    }
}
