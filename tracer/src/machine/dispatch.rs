//! The loop that decides what happens between two instructions.
//!
//! Everything that the guest can see is decided here by the instruction count alone. Whether the next
//! instruction then runs as a step or in a unit, and how far that goes, changes only the speed.

use super::{Budget, Machine};
use crate::cpu::Gpr;
use crate::devices::DeviceEvent;
use crate::emulate::Trap;
use crate::runtime::MAX_SLICE;
use crate::stop::{Stop, Unsupported};
use crate::translate::MAX_OVERRUN;

/// A guest that makes no progress still pauses.
const SETBACKS_PER_PAUSE: u32 = 1 << 10;
/// The frames of this many nested exceptions fill gigabytes.
const MAX_EXCEPTION_CHAIN: u32 = 1 << 26;
/// After this many rounds through the same exceptions, their frames have long stopped changing memory.
const ROUNDS_OF_LIVELOCK: u32 = 64;

/// Exceptions with no completed instruction between them. Brent's method finds a cycle in them.
#[derive(Clone, Copy, Default)]
pub(super) struct ExceptionChain {
    /// The instruction count.
    at: u64,
    length: u32,
    /// The instruction and stack pointers at one of them, and how often they have come again.
    landmark: (u64, u64),
    returns: u32,
}

impl ExceptionChain {
    pub(super) fn length_at(self, instructions: u64) -> u32 {
        if self.at == instructions { self.length } else { 0 }
    }
}

/// `Err` returns to the client.
pub(super) type Flow<T = ()> = Result<T, Stop>;

impl Machine {
    pub fn run(&mut self, budget: Budget) -> Stop {
        self.runtime.bind_thread(self.tables.selected_resident());
        (self.pending_link, self.new_code) = (None, None);
        loop {
            if let Err(stop) = self.advance(budget) {
                return stop;
            }
        }
    }

    #[inline(always)]
    fn advance(&mut self, budget: Budget) -> Flow {
        if let Some(hit) = self.take_watch_hit() {
            return Err(hit);
        }
        if self.core.pending_stop.is_some() || self.core.pending_exception.is_some() {
            self.pending_link = None;
            return self.attend_to_pending();
        }
        let is_due = self.core.devices.has_interrupt(self.core.time());
        // The count from which the next interrupt point is wanted, and whether each instruction is.
        let (mut attention_at, mut must_step) = (u64::MAX, false);
        if self.turns.is_some() {
            (attention_at, must_step) = self.take_turns()?;
        }
        if let Some(signal) = self.core.devices.signal() {
            if self.obey(signal)? {
                return Ok(());
            }
            attention_at = self.core.instructions;
        }
        let is_enabled = self.core.registers.interrupts;
        if is_due && is_enabled && self.core.at_interrupt_point && !self.core.in_interrupt_shadow() {
            self.pending_link = None;
            return self.take_interrupt();
        }
        let now = self.core.instructions;
        if now >= budget.limit {
            return Err(Stop::Limit);
        }
        if self.core.halted {
            return Err(self.idle());
        }
        if now >= budget.pause_after || self.setbacks >= SETBACKS_PER_PAUSE {
            self.setbacks = 0;
            return Err(Stop::Paused);
        }
        if self.logger.as_ref().is_some_and(|logger| logger.log.is_full()) {
            return Err(Stop::Paused);
        }

        let mut end = budget.pause_after.min(now + MAX_SLICE).min(budget.limit.saturating_sub(MAX_OVERRUN));
        end = end.min(self.flush_at_random()?);
        self.keep_coherent()?;
        if end <= now
            || must_step
            || self.steps_due > 0
            || self.core.watches_instructions()
            || self.core.in_interrupt_shadow()
        {
            return self.step();
        }
        end = end.min(attention_at.max(now));
        if is_due && is_enabled {
            end = now;
        } else if let Some(deadline) = self.core.devices.next_deadline() {
            end = end.min(now.saturating_add(deadline.saturating_sub(self.core.time())));
        }
        self.runtime.context.sti_bias = if is_due { i64::MIN / 2 } else { 0 };
        self.run_translated(end)
    }

    fn attend_to_pending(&mut self) -> Flow {
        match self.core.pending_stop.take() {
            Some(Stop::Device(DeviceEvent::Suspend)) => return self.suspend(),
            Some(stop) => return Err(stop),
            None => {}
        }
        self.setbacks += 1;
        self.check_progress()?;
        let Some(exception) = self.core.pending_exception.take() else { return Ok(()) };
        self.core.deliver_exception(exception)?;
        self.step_if_noting();
        Ok(())
    }

    /// What the CPU has accessed on the way into a handler is logged with that one's first instruction.
    pub(super) fn step_if_noting(&mut self) {
        if self.core.notes.is_some() {
            self.steps_due = self.steps_due.max(1);
        }
    }

    /// Time is the instruction count, so no limit or timer would end a handler that only ever faults.
    fn check_progress(&mut self) -> Flow {
        let (ip, now, chain) = (self.ip(), self.core.instructions, &mut self.exception_chain);
        let place = (ip.0, self.core.registers[Gpr::Rsp]);
        chain.length = if std::mem::replace(&mut chain.at, now) == now { chain.length + 1 } else { 1 };
        if chain.length.is_power_of_two() {
            (chain.landmark, chain.returns) = (place, 0);
        } else if place == chain.landmark {
            chain.returns += 1;
        }
        if chain.returns >= ROUNDS_OF_LIVELOCK {
            Err(Stop::Livelock { ip })
        } else if chain.length > MAX_EXCEPTION_CHAIN {
            let what = "an exception handler whose first instruction faults, on a stack without end";
            Err(Stop::Unsupported(Unsupported::Feature { ip, what }))
        } else {
            Ok(())
        }
    }

    fn take_interrupt(&mut self) -> Flow {
        self.step_if_noting();
        match self.core.devices.acknowledge_interrupt(self.core.time()) {
            Some(vector) if self.core.deliver_interrupt(vector)? => Err(Stop::Interrupt { vector }),
            _ => Ok(()),
        }
    }

    /// Deals with an attempt that did not complete. Returns whether it counts as a fault.
    pub(super) fn handle_trap(&mut self, trap: Trap) -> Flow<bool> {
        self.core.at_interrupt_point = false;
        match trap {
            Trap::Exception(exception) => {
                self.core.pending_exception = Some(exception);
                Ok(true)
            }
            Trap::Unfinished => {
                self.setbacks += 1;
                Ok(false)
            }
            Trap::Unsupported(what) => Err(Stop::Unsupported(*what)),
        }
    }
}
