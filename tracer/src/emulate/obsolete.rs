//! The small instructions that 64-bit mode has dropped. Flags that they leave undefined come from the result.

use iced_x86::{Instruction, Mnemonic, Register};

use super::string::comparison_flags;
use super::{Attempt, Core};
use crate::cpu::exception::Exception;
use crate::cpu::registers::flag;

impl Core {
    fn has_flag(&self, flag: u64) -> bool {
        self.registers.flags() & flag != 0
    }

    fn set_decimal_result(&mut self, ax: u16, has_adjusted: bool, has_carried: bool) {
        let bit = |set, flag| if set { flag } else { 0 };
        let flags = comparison_flags((ax & 0xff).into(), 0, 1) | bit(has_adjusted, flag::ADJUST);
        self.registers.update_flags(flag::ARITHMETIC, flags | bit(has_carried, flag::CARRY));
        self.set_register(Register::AX, ax.into());
    }

    pub(super) fn decimal_adjustment(&mut self, instruction: &Instruction) -> Attempt {
        let ax = self.register(Register::AX) as u16;
        let ([low, high], mnemonic) = (ax.to_le_bytes(), instruction.mnemonic());
        let adjusts = low & 15 > 9 || self.has_flag(flag::ADJUST);
        let direction = if matches!(mnemonic, Mnemonic::Aaa | Mnemonic::Daa) { 1 } else { -1 };
        match mnemonic {
            Mnemonic::Aaa | Mnemonic::Aas => {
                let adjusted = ax.wrapping_add_signed(if adjusts { direction * 0x106 } else { 0 });
                self.set_decimal_result(adjusted & 0xff0f, adjusts, adjusts);
            }
            Mnemonic::Daa | Mnemonic::Das => {
                let carries = low > 0x99 || self.has_flag(flag::CARRY);
                let change = direction * (6 * i16::from(adjusts) + 0x60 * i16::from(carries));
                let borrows = mnemonic == Mnemonic::Das && adjusts && low < 6;
                let result = u16::from_le_bytes([low.wrapping_add(change as u8), high]);
                self.set_decimal_result(result, adjusts, carries || borrows);
            }
            Mnemonic::Aam => {
                let base = instruction.immediate8();
                let digit = low.checked_rem(base).ok_or(Exception::Divide)?;
                self.set_decimal_result(u16::from_le_bytes([digit, low / base]), false, false);
            }
            _ => {
                let sum = low.wrapping_add(high.wrapping_mul(instruction.immediate8()));
                self.set_decimal_result(sum.into(), false, false);
            }
        }
        Ok(())
    }

    /// `salc`.
    pub(super) fn spread_carry(&mut self) {
        self.set_register(Register::AL, if self.has_flag(flag::CARRY) { 0xff } else { 0 });
    }

    /// `into`.
    pub(super) fn trap_on_overflow(&mut self, instruction: &Instruction) -> Attempt {
        if self.has_flag(flag::OVERFLOW) { self.software_interrupt(instruction) } else { Ok(()) }
    }

    /// `bound`.
    pub(super) fn check_bounds(&mut self, instruction: &Instruction) -> Attempt {
        let (place, size) = (self.memory_operand(instruction), instruction.op0_register().size());
        let (first, last) =
            (self.read_integer(place, size)?, self.read_integer(place.offset(size as u64), size)?);
        let signed = |value: u64| (value << (64 - 8 * size)).cast_signed();
        let index = signed(self.operand(instruction, 0)?);
        if (signed(first)..=signed(last)).contains(&index) { Ok(()) } else { Err(Exception::Bounds.into()) }
    }

    /// `arpl`.
    pub(super) fn adjust_level(&mut self, instruction: &Instruction) -> Attempt {
        let (selector, level) = (self.operand(instruction, 0)?, self.operand(instruction, 1)? & 3);
        let is_too_low = selector & 3 < level;
        if is_too_low {
            self.set_first_operand(instruction, selector & !3 | level)?;
        }
        self.registers.update_flags(flag::ZERO, if is_too_low { flag::ZERO } else { 0 });
        Ok(())
    }
}
