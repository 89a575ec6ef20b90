//! Call gates, and the change of stacks on the way to an inner level.

use super::memory::Reference;
use super::segment::{error_code, reject, require_present};
use super::transfer::Destination;
use super::{Attempt, Core, Trap};
use crate::cpu::Gpr;
use crate::cpu::exception::Exception;
use crate::cpu::registers::Segment;
use crate::cpu::segments::Descriptor;

/// A selector that comes from a TSS makes that invalid.
pub(super) fn blame_tss(trap: Trap) -> Trap {
    match trap {
        Trap::Exception(Exception::Protection(code)) => Exception::InvalidTss(code).into(),
        other => other,
    }
}

impl Core {
    /// Puts the segments and the stack pointer back if `change` fails.
    pub(super) fn atomically<T>(&mut self, change: impl FnOnce(&mut Self) -> Attempt<T>) -> Attempt<T> {
        let (system, registers) = (&self.system, &self.registers);
        let (segments, execution, selectors, gpr) =
            (system.segments, system.execution, registers.selectors, registers.gpr);
        change(self).inspect_err(|_| {
            (self.system.segments, self.system.execution) = (segments, execution);
            (self.registers.selectors, self.registers.gpr) = (selectors, gpr);
            self.update_execution();
        })
    }

    pub(super) fn read_tss(&mut self, offset: u64, size: usize) -> Attempt<u64> {
        let tss = self.system.tss;
        if offset + size as u64 - 1 > tss.limit.into() {
            return Err(Exception::InvalidTss(error_code(tss.selector)).into());
        }
        self.read_integer(Reference::system(tss.base).offset(offset), size)
    }

    /// The stack pointer for a level, in long mode.
    pub(super) fn long_stack_in_tss(&mut self, level: u8) -> Attempt<u64> {
        self.read_tss(4 + 8 * u64::from(level), 8)
    }

    /// Enters the code at `to` with the TSS's stack for its level, pushes the words on that, and returns the
    /// address to go on at. Call it [atomically](Self::atomically).
    pub(super) fn enter_inner_level(&mut self, to: Destination, size: usize, words: &[u64]) -> Attempt<u64> {
        let (stack, selector, descriptor) = if self.system.is_long() {
            (self.long_stack_in_tss(to.level)?, to.level.into(), Descriptor::NULL)
        } else {
            let width = if self.system.tss.is_short { 2 } else { 4 };
            let offset = width * (1 + 2 * u64::from(to.level));
            let selector = self.read_tss(offset + width, 2)? as u16;
            let stack = self.read_tss(offset, width as usize)?;
            (stack, selector, self.stack_segment(selector, to.level, false).map_err(blame_tss)?)
        };
        self.set_segment(Segment::Ss, selector, descriptor);
        let address = self.arrive_at(to);
        self.registers[Gpr::Rsp] = stack;
        self.push_words(size, words).map(|()| address).map_err(|trap| match trap {
            Trap::Exception(Exception::Stack(_)) => Exception::Stack(error_code(selector)).into(),
            other => other,
        })
    }

    pub(super) fn check_gate(&self, selector: u16, gate: Descriptor) -> Attempt {
        if self.may_use(selector, gate) { require_present(selector, gate) } else { Err(reject(selector)) }
    }

    pub(super) fn through_call_gate(&mut self, selector: u16, gate: Descriptor, is_call: bool) -> Attempt {
        self.check_gate(selector, gate)?;
        let offset = self.upper_half(selector)? | gate.offset();
        let to = self.gate_destination(gate.selector(), offset)?;
        let (size, parameters) =
            if self.system.is_long() { (8, 0) } else { (gate.word_size(), gate.0 >> 32 & 31) };
        let return_pointer = self.return_pointer();
        let address = self.atomically(|core| match (to.level == core.level(), is_call) {
            (true, _) => {
                let address = core.arrive_at(to);
                core.push_words(size, &return_pointer[..2 * usize::from(is_call)]).map(|()| address)
            }
            (false, false) => Err(reject(gate.selector())),
            (false, true) => {
                let mut words = vec![core.registers[Segment::Ss].into(), core.registers[Gpr::Rsp]];
                for number in (0..parameters).rev() {
                    words.extend(core.stack_words::<1>(number * size as u64, size)?);
                }
                words.extend(return_pointer);
                core.enter_inner_level(to, size, &words)
            }
        })?;
        self.branch(address, true);
        Ok(())
    }
}
