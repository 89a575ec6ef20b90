//! Running exactly one instruction, with nothing cached but its translation.

use super::Machine;
use super::dispatch::Flow;
use crate::address::{PAGE_SIZE, VirtualAddress};
use crate::cache::decode;
use crate::counts::{CodeLabel, Tally};
use crate::cpu::exception::Exception;
use crate::cpu::system::cr4;
use crate::emulate::{Attempt, Trap};
use crate::runtime::{EXIT_ABANDONED, EXIT_HOST_TRAP, HostTrap};
use crate::stop::Stop;
use crate::translate::class::Decoded;
use crate::translate::is_interrupt_point;
use crate::translate::sites::Exit;

impl Machine {
    #[inline(never)]
    pub(super) fn step(&mut self) -> Flow {
        self.pending_link = None;
        if !self.cache.has_room() {
            self.flush_code()?;
        }
        if let Err(breakpoint) = self.core.check_instruction_breakpoints() {
            return self.handle_trap(breakpoint.into()).map(drop);
        }
        let (label, decoded) = self.fetch()?;
        self.steps_due = self.steps_due.saturating_sub(1);
        let attempt = |machine: &mut Self| machine.attempt_decoded(&decoded);
        let result = match self.logger {
            None => attempt(self),
            Some(_) => self.attempt_with_log((label, decoded.executed()), &decoded.instruction, attempt),
        };
        let tally = match result {
            Ok(taken) => Tally::completed(1, taken),
            Err(trap) => match self.handle_trap(trap)? {
                true => Tally::FAULT,
                false => return Ok(()),
            },
        };
        self.tables.count_instruction(label, decoded.executed(), tally);
        Ok(())
    }

    pub(super) fn fetch(&mut self) -> Flow<(CodeLabel, Decoded)> {
        let (ip, mode) = (self.ip(), self.mode().for_step());
        self.core.check_code_limit(1).map_err(|trap| self.fetch_failed(trap))?;
        let offset = ip.page_offset() as u16;
        let (walk, frame) = self.fetch_from(ip).map_err(|trap| self.fetch_failed(trap))?;
        let label = self.label_of(frame, &walk)?;
        self.place_breakpoints(frame);
        let mut next_frame = None;
        let decoded = loop {
            if let Some(decoded) = decode(&self.core.ram, frame, next_frame, offset, mode) {
                break decoded;
            }
            let (_, next) = self.fetch_from(ip.page() + PAGE_SIZE).map_err(|trap| self.fetch_failed(trap))?;
            self.watch_code(next);
            next_frame = Some(next);
        };
        self.core.check_code_limit(decoded.instruction.len()).map_err(|trap| self.fetch_failed(trap))?;
        self.cache.note_code(frame, next_frame, offset.into()..decoded.successor(false) as usize);
        if self.cache.is_stop(frame, offset) && !self.has_reported_stop() {
            return Err(self.report_stop(frame));
        }
        Ok((label, decoded))
    }

    fn fetch_failed(&mut self, trap: Trap) -> Stop {
        self.handle_trap(trap).err().unwrap_or(Stop::FetchFault { ip: self.ip() })
    }

    fn exception_for(&self, trap: HostTrap) -> Exception {
        match trap.vector {
            0 => Exception::Divide,
            16 => Exception::X87,
            19 if self.core.system.cr4 & cr4::OSXMMEXCPT == 0 => Exception::InvalidOpcode,
            19 => Exception::Simd,
            other => unreachable!("a step's operands are checked, yet the host raised exception {other}"),
        }
    }

    /// Returns whether the instruction jumped.
    pub(super) fn attempt_decoded(&mut self, decoded: &Decoded) -> Attempt<bool> {
        if decoded.is_emulated_in_step() {
            return self.core.emulate(&decoded.instruction);
        }
        let mode = self.mode().for_step();
        let entry = self.cache.step_for(decoded, mode);
        self.core.begin(decoded.instruction.len());
        self.miss.begin_step();
        self.enter(entry, self.core.instructions);
        let write = self.miss.end_step();

        let taken = match self.runtime.context.exit {
            EXIT_ABANDONED => {
                let (place, _) = self.miss.abandoned.take().expect("the handler says where");
                self.recover_overflow(place);
                let trap = self.miss.trap.take().expect("a step is abandoned only for a trap");
                // The host would have raised this before it came to the operand.
                let is_overtaken = decoded.waits_for_x87() && self.core.registers.fpu.has_pending_exception();
                return Err(if is_overtaken { Exception::X87.into() } else { trap });
            }
            EXIT_HOST_TRAP => {
                let trap = self.runtime.last_trap();
                self.recover_overflow(self.cache.translator.sites.place_of_trap(trap.instruction));
                return Err(self.exception_for(trap).into());
            }
            exit => match self.cache.translator.sites.exits[exit as usize] {
                Exit::Link(link) => {
                    let is_point =
                        is_interrupt_point(decoded.offset(), i64::from(decoded.offset()) + link.target);
                    let target = self.core.registers.ip.wrapping_add_signed(link.target);
                    self.core.branch(mode.execution.wrap(target), is_point);
                    Ok(link.taken)
                }
                Exit::Indirect { .. } if VirtualAddress(self.runtime.context.target).is_canonical() => {
                    self.core.branch(self.runtime.context.target, true);
                    Ok(true)
                }
                Exit::Indirect { stack_change, .. } => {
                    self.move_stack(-stack_change);
                    Err(Exception::Protection(0))
                }
                _ => unreachable!("a step has no other exits"),
            },
        };
        // A call has pushed by the time its target is checked, here as in a unit.
        if let Some((span, size)) = write {
            self.core.store(span, &self.miss.buffer.0[..size])?;
        }
        let taken = taken?;
        self.core.complete();
        Ok(taken)
    }
}
