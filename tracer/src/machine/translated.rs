//! Running units, and picking up the guest's state wherever they leave.

use super::Machine;
use super::dispatch::Flow;
use super::miss::handle_miss;
use crate::address::VirtualAddress;
use crate::counts::catalog::Prefix;
use crate::counts::{CodeLabel, Executed, Tally};
use crate::cpu::Gpr;
use crate::cpu::exception::Exception;

use crate::emulate::Trap;
use crate::mmu::ViewId;
use crate::runtime::{EXIT_ABANDONED, EXIT_HOST_TRAP, EXIT_HOT, EXIT_RETURNED};

use crate::translate::sites::{Exit, ExitId, OverflowIn, Place, UnitId};

/// The exit that has just led to the instruction pointer.
#[derive(Clone, Copy)]
pub(super) struct PendingLink {
    pub(super) exit: ExitId,
    pub(super) unit: UnitId,
    /// The address of that unit's page.
    pub(super) origin: u64,
    pub(super) plain: bool,
}

impl Machine {
    /// Runs generated code until the instruction count reaches `end`, or it leaves for another reason.
    #[inline(always)]
    pub(super) fn enter(&mut self, entry: u64, end: u64) {
        let (ring, slice) = (self.core.system.ring, end - self.core.instructions);
        if std::mem::take(&mut self.cache.has_stale_returns[ring as usize]) {
            self.runtime.forget_returns(ring);
        }
        self.runtime.context.budget = slice.cast_signed() - 1;
        self.runtime.context.final_tsc = self.core.tsc().wrapping_add(slice);
        let prepared = self.runtime.prepare(entry, ring, handle_miss);
        // SAFETY: `run` has bound the thread, and the caller has found the entry for this very state.
        // The handler gets the machine, which nothing else touches meanwhile.
        unsafe { prepared.run(std::ptr::from_mut(self)) };
        self.runtime.finish(ring);
        self.core.instructions = end.wrapping_add_signed(!self.runtime.context.budget);
    }

    #[inline(always)]
    pub(super) fn run_translated(&mut self, mut end: u64) -> Flow {
        let view = self.view();
        if !self.follow_root(view) {
            return self.step();
        }
        if self.cache.set_bitness(view, self.core.system.execution.bits) {
            self.pending_link = None;
        }
        if view != ViewId::KERNEL {
            self.choose_tier(view);
        }
        let is_logged = self.prepare_log(view);
        if is_logged {
            end = end.min(self.core.instructions + crate::log::SLICE);
        }
        // A plain unit goes on with an attempt, and has no stop to pass.
        let passes_stop = self.has_reported_stop() && !self.pending_link.is_some_and(|link| link.plain);
        let Some(entry) = self.find_entry(view)? else { return self.step() };
        if view != ViewId::KERNEL {
            self.runtime.context.stack_addend =
                self.mmu.window_addend(view, self.core.registers[Gpr::Rsp]).unwrap_or(0);
            // The stack or the code may not fit the windows, or may just have been found to be code.
            if self.mmu.has_stale_windows(view) {
                return Ok(());
            }
            self.cache.switch_to(view);
        }
        self.runtime.context.passes_stop = if passes_stop { u64::MAX } else { 0 };
        let start = self.core.instructions;
        self.enter(entry, end);
        if is_logged {
            self.close_log(end);
        }
        self.mmu.credit(view, self.core.instructions - start);
        // Where units have completed and none of the exits below says otherwise, no interrupt was due.
        self.core.at_interrupt_point &= self.core.instructions == start;
        match self.runtime.context.exit {
            EXIT_ABANDONED => {
                let (place, origin) = self.miss.abandoned.take().expect("the handler says where");
                self.give_up_at(place, origin);
                self.steps_due = 1;
            }
            EXIT_HOT => return self.promote(view, UnitId(self.runtime.context.payload as u32)),
            EXIT_HOST_TRAP => {
                // A step finds out what it means to the guest, if anything.
                let trap = self.runtime.last_trap();
                let place = self.cache.translator.sites.place_of_trap(trap.instruction);
                self.give_up_at(place, self.cache.origin_of(view, place.unit));
                self.mmu.charge_trap(view);
                (self.steps_due, self.miss.trapped_at) = (1, Some(trap.address));
            }
            EXIT_RETURNED => {
                (self.core.registers.ip, self.core.at_interrupt_point) = (self.runtime.context.target, true)
            }
            exit => return self.take_exit(view, ExitId(exit)),
        }
        Ok(())
    }

    #[inline(always)]
    fn take_exit(&mut self, view: ViewId, exit: ExitId) -> Flow {
        match self.cache.translator.sites.exits[exit.0 as usize] {
            Exit::Link(link) => {
                let origin = self.cache.origin_of(view, link.unit);
                self.core.registers.ip =
                    self.core.system.execution.wrap(origin.wrapping_add_signed(link.target));
                self.core.at_interrupt_point = link.is_interrupt_point;
                self.pending_link = Some(PendingLink { exit, unit: link.unit, origin, plain: link.plain });
            }
            Exit::Indirect { .. } if VirtualAddress(self.runtime.context.target).is_canonical() => {
                (self.core.registers.ip, self.core.at_interrupt_point) = (self.runtime.context.target, true);
            }
            Exit::Indirect { place, counter, stack_change } => {
                counter.into_iter().for_each(|counter| self.tables.change_counter(counter, -1));
                self.core.instructions -= u64::from(place.completed) + 1;
                self.move_stack(-stack_change);
                self.reopen_record(place);
                self.move_to(place, self.cache.origin_of(view, place.unit));
                return self.count_failed_attempt(place, Exception::Protection(0).into());
            }
            Exit::Emulate { place, counter, ref instruction } => {
                let instruction = **instruction;
                self.move_to(place, self.cache.origin_of(view, place.unit));
                let emulate = |machine: &mut Self| machine.core.emulate(&instruction);
                let result = match self.logger {
                    None => emulate(self),
                    Some(_) => self.attempt_with_log(self.executed_at(place), &instruction, emulate),
                };
                match result {
                    Ok(_) => self.tables.change_counter(counter, 1),
                    Err(trap) => return self.count_failed_attempt(place, trap),
                }
            }
            Exit::Stop(unit) => {
                self.core.registers.ip = self.cache.address_of(view, unit);
                if !self.has_reported_stop() {
                    return Err(self.report_stop(self.cache.frame_of(unit)));
                }
            }
            Exit::Step(place) => {
                self.give_up_at(place, self.cache.origin_of(view, place.unit));
                self.steps_due = 1;
            }
        }
        Ok(())
    }

    fn promote(&mut self, view: ViewId, unit: UnitId) -> Flow {
        self.core.registers.ip = self.cache.address_of(view, unit);
        if !self.cache.has_room() {
            return self.flush_code();
        }
        let mode = self.mode();
        self.cache.promote(&self.core.ram, view, unit, mode);
        Ok(())
    }

    pub(super) fn move_stack(&mut self, bytes: i32) {
        self.core.move_stack_pointer(i64::from(bytes).cast_unsigned());
    }

    pub(super) fn recover_overflow(&mut self, place: Place) {
        match place.overflow {
            OverflowIn::Memory => {}
            OverflowIn::Host => self.core.registers.overflow = self.runtime.context.host_overflow,
            OverflowIn::Neither => self.core.registers.overflow = false,
        }
    }

    /// Completes the guest's state for a unit that has left before an instruction.
    #[inline]
    fn move_to(&mut self, place: Place, origin: u64) {
        self.recover_overflow(place);
        self.move_stack(place.stack_lag.into());
        self.core.registers.ip = origin + u64::from(place.offset);
        if self.logger.is_some() {
            self.log_prefix(place);
        }
        self.core.instructions += u64::from(place.completed);
        self.core.at_interrupt_point &= place.completed == 0;
    }

    fn executed_at(&self, place: Place) -> (CodeLabel, Executed) {
        let index = self.cache.unit(place.unit).path + u32::from(place.completed);
        (self.cache.label_of(place.unit), self.cache.translator.catalog.catalog().step(index).instruction)
    }

    fn count_up_to(&mut self, place: Place) {
        let (label, path) = (self.cache.label_of(place.unit), self.cache.unit(place.unit).path);
        self.tables.count_prefix(Prefix { label, path, len: place.completed.into(), turns_off: false });
    }

    fn give_up_at(&mut self, place: Place, origin: u64) {
        self.move_to(place, origin);
        self.count_up_to(place);
    }

    fn count_failed_attempt(&mut self, place: Place, trap: Trap) -> Flow {
        self.count_up_to(place);
        if self.handle_trap(trap)? {
            let (label, instruction) = self.executed_at(place);
            self.tables.count_instruction(label, instruction, Tally::FAULT);
        }
        Ok(())
    }
}
