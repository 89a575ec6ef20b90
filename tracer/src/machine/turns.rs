//! Several CPUs, which take turns on one clock and one count of instructions.
//!
//! The running CPU's state is in the core, and a turn swaps it. The caches serve all CPUs, since they go by
//! the registers and tables that they find.
//!
//! A turn ends at an exact count, so it can end between any two instructions. Stopping at a count that is
//! fixed beforehand takes a page's worth of steps. So the seed gives two numbers: a turn lasts until the first
//! interrupt point after the one, where generated code stops for nothing, and then as many steps as the other.
//!
//! Steps are dear, and so is the new code that starts where they end. So such *fine* turns are rationed: a short
//! run has nothing else, and in a long one most turns end at the interrupt point.

use std::ops::RangeInclusive;

use serde::{Deserialize, Serialize};

use super::dispatch::Flow;
use super::state::CpuState;
use super::{Machine, MachineConfig};
use crate::devices::{Devices, Signal};
use crate::emulate::Core;
use crate::stop::{CpuEvent, Stop};

/// A turn's length is drawn below one of these powers of two. A CPU that polls without `pause` wastes all of it.
const LENGTH_SCALES: RangeInclusive<u32> = 13..=17;
const FINE_LENGTH_SCALES: RangeInclusive<u32> = 8..=17;
/// The instructions that earn one fine turn, and how many turns can be had on credit.
const FINE_TURN_PRICE: u64 = 1 << 20;
const FINE_TURN_CREDIT: u64 = 2048;
/// The same scales for a fine turn's last steps. No instruction is further than that from an interrupt point.
const LONGEST_STEP_SCALE: u32 = 12;
const USUAL_STEP_SCALE: u32 = 4;
/// While all CPUs spin, they wait for time to pass. Each then gets up to this many `pause`s in a turn.
const MAX_PAUSES: u32 = 256;

#[derive(Clone, Copy, Serialize, Deserialize)]
enum End {
    InterruptPointFrom(u64),
    Exactly(u64),
    /// It is over, and this CPU comes next.
    Passed(usize),
}

#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Turns {
    /// That of the running CPU is stale.
    pub(super) cpus: Vec<CpuState>,
    random: u64,
    end: End,
    /// In this turn.
    pauses: u32,
    /// How many turns in a row a `pause` has ended.
    spinning_turns: u32,
    /// The count at which the fine turns so far have been earned.
    earned_at: u64,
}

impl Turns {
    pub(super) fn new(core: &Core, config: &MachineConfig) -> Self {
        let cpus = vec![CpuState::of(core); config.cpus.into()];
        // The turns must not follow the numbers that the guest draws.
        let random = fastrand::Rng::with_seed(!config.seed).u64(..);
        Self { cpus, random, end: End::InterruptPointFrom(0), pauses: 0, spinning_turns: 0, earned_at: 0 }
    }

    fn draw(&mut self, draw: impl FnOnce(&mut fastrand::Rng) -> u64) -> u64 {
        let mut random = fastrand::Rng::with_seed(self.random);
        let number = draw(&mut random);
        self.random = random.get_seed();
        number
    }

    fn may_be_fine(&self, now: u64) -> bool {
        self.earned_at.saturating_sub(now) < FINE_TURN_CREDIT * FINE_TURN_PRICE
    }

    fn begin(&mut self, now: u64) {
        let scales = if self.may_be_fine(now) { FINE_LENGTH_SCALES } else { LENGTH_SCALES };
        let length = self.draw(|random| {
            let scale = random.u32(scales);
            random.u64(1..=1 << scale)
        });
        (self.end, self.pauses) = (End::InterruptPointFrom(now + length), 0);
    }

    /// Each further scale is a quarter as likely, so long ones cost little.
    fn draw_steps(&mut self, now: u64) -> u64 {
        if !self.may_be_fine(now) {
            return 0;
        }
        self.earned_at = self.earned_at.max(now) + FINE_TURN_PRICE;
        self.draw(|random| {
            let scale = (USUAL_STEP_SCALE + random.u32(..).trailing_zeros() / 2).min(LONGEST_STEP_SCALE);
            random.u64(..1 << scale)
        })
    }

    /// The next CPU after the running one that has something to do.
    fn next_ready(&self, devices: &mut Devices, now: u64) -> Option<usize> {
        let running = devices.running_cpu();
        (running + 1..self.cpus.len()).chain(0..running).find(|&cpu| {
            let state = &self.cpus[cpu];
            is_ready(devices, cpu, now, state.halted, state.registers.interrupts)
        })
    }
}

fn is_ready(devices: &mut Devices, cpu: usize, now: u64, halted: bool, takes_interrupts: bool) -> bool {
    match devices.news_for(cpu, now) {
        (_, Some(Signal::Init)) => cpu == 0,
        (_, Some(_)) => true,
        (has_vector, None) => !halted || has_vector && takes_interrupts,
    }
}

impl Machine {
    pub fn cpus(&self) -> u8 {
        self.turns.as_ref().map_or(1, |turns| turns.cpus.len() as u8)
    }

    /// The one whose turn it is, from 0.
    pub fn cpu(&self) -> usize {
        self.core.devices.running_cpu()
    }

    /// Ends the turn if it is over. Otherwise returns the count from which it wants to be called at the next
    /// interrupt point, and whether after each instruction.
    #[inline]
    pub(super) fn take_turns(&mut self) -> Flow<(u64, bool)> {
        let core = &self.core;
        match self.turns.as_ref().map(|turns| turns.end) {
            Some(End::InterruptPointFrom(from))
                if core.instructions < from && !core.halted && !core.has_paused =>
            {
                Ok((from, core.early_read().is_some()))
            }
            _ => self.review_turn(),
        }
    }

    #[inline(never)]
    fn review_turn(&mut self) -> Flow<(u64, bool)> {
        let (core, turns) = (&mut self.core, self.turns.as_mut().expect("there are several CPUs"));
        let (now, time, running) = (core.instructions, core.time(), core.devices.running_cpu());
        if let End::Passed(next) = turns.end {
            return Err(self.switch_to(next));
        }
        if matches!(turns.end, End::InterruptPointFrom(from) if from <= now && core.at_interrupt_point) {
            match turns.next_ready(&mut core.devices, time) {
                Some(_) => turns.end = End::Exactly(now + turns.draw_steps(now)),
                None => turns.begin(now),
            }
            turns.spinning_turns = 0;
        }
        let gives_up = std::mem::take(&mut core.has_paused) && {
            turns.pauses += 1;
            turns.pauses > (turns.spinning_turns / turns.cpus.len() as u32).min(MAX_PAUSES)
        };
        let is_over = gives_up || matches!(turns.end, End::Exactly(end) if end <= now);
        if is_over || !is_ready(&mut core.devices, running, time, core.halted, core.registers.interrupts) {
            if let Some(next) = turns.next_ready(&mut core.devices, time) {
                turns.spinning_turns = if gives_up { turns.spinning_turns.saturating_add(1) } else { 0 };
                turns.end = End::Passed(next);
                return Err(if core.stops_on_events {
                    Stop::Event(CpuEvent::TurnEnds)
                } else {
                    self.switch_to(next)
                });
            }
            if matches!(turns.end, End::Exactly(end) if end <= now) {
                turns.begin(now);
            }
        }
        Ok(match turns.end {
            End::InterruptPointFrom(from) => (from, core.early_read().is_some()),
            End::Exactly(_) | End::Passed(_) => (now, true),
        })
    }

    fn switch_to(&mut self, next: usize) -> Stop {
        let instruction = (!self.core.halted).then(|| self.instruction_at(self.ip())).flatten();
        let early_read = instruction.and_then(|instruction| self.core.read_early(&instruction));
        let (core, turns) = (&mut self.core, self.turns.as_mut().expect("there are several CPUs"));
        turns.begin(core.instructions);
        turns.cpus[core.devices.running_cpu()] = CpuState { early_read, ..CpuState::of(core) };
        turns.cpus[next].load_into(core);
        core.devices.switch_cpu(next, core.time());
        (self.pending_link, self.reported_stop) = (None, None);
        Stop::Turn
    }

    /// For when no CPU has anything to do.
    pub(super) fn idle(&self) -> Stop {
        let takes_interrupts = |&cpu: &usize| match &self.turns {
            Some(turns) if cpu != self.cpu() => turns.cpus[cpu].registers.interrupts,
            _ => self.core.registers.interrupts,
        };
        let deadlines =
            (0..self.cpus().into()).filter(takes_interrupts).map(|cpu| self.core.devices.deadline_for(cpu));
        Stop::Idle { until: deadlines.flatten().min() }
    }
}
