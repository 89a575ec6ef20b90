//! The 8254 interval timer, and port 0x61, which has the gate and the output of its third counter.
//!
//! A counter is brought forward from one change of its output to the next, and over whole periods at once.

use serde::{Deserialize, Serialize};

use super::Crystal;

const CLOCK: Crystal = Crystal { hertz: 1_193_182 };
/// Clocks between two refreshes of memory, each of which flips a bit of port 0x61.
const REFRESH_PERIOD: u64 = 18;

/// The bits of a control word that say which bytes of a count are read and written.
const LOW: u8 = 0x10;
const HIGH: u8 = 0x20;
const BOTH: u8 = LOW | HIGH;
const SQUARE_WAVE: u8 = BOTH | 3 << 1;

#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
struct Counter {
    control: u8,
    /// As written. `None` from a control word until it is.
    count: Option<u16>,
    written_low: Option<u8>,
    /// Clocks until it reaches 0, or in mode 3 until its output changes.
    left: u64,
    /// Whether the count that mode 3 has loaded is odd.
    is_odd: bool,
    loads_next: bool,
    is_loaded: bool,
    has_unloaded_count: bool,
    /// In modes 4 and 5, whether the pulse is still to come.
    is_armed: bool,
    gate: bool,
    output: bool,
    latched_count: Option<u16>,
    latched_status: Option<u8>,
    reads_high_next: bool,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct Pit {
    counters: [Counter; 3],
    clocks: u64,
    /// The writable bits of port 0x61.
    system_control: u8,
}

impl Pit {
    /// As a BIOS leaves it, ticking 18.2 times a second.
    pub(super) fn new() -> Self {
        let counter = |gate| Counter { control: SQUARE_WAVE, gate, output: true, ..Counter::default() };
        let mut pit = Self { counters: [true, true, false].map(counter), clocks: 0, system_control: 0 };
        pit.counters[0].set_count(0);
        pit
    }

    /// Returns whether the first counter's output has risen.
    pub(super) fn advance(&mut self, now: u64) -> bool {
        let clocks = CLOCK.ticks_at(now).saturating_sub(self.clocks);
        self.clocks += clocks;
        self.counters.each_mut().map(|counter| counter.advance(clocks))[0]
    }

    pub(super) fn output(&self) -> bool {
        self.counters[0].output
    }

    pub(super) fn next_rise(&self) -> Option<u64> {
        let (mut counter, mut clocks) = (self.counters[0].clone(), self.clocks);
        loop {
            let step = counter.clocks_to_change()?;
            clocks += step;
            if counter.advance(step) {
                return CLOCK.time_of(clocks);
            }
        }
    }

    pub(super) fn read(&mut self, register: usize) -> u8 {
        self.counters.get_mut(register).map_or(u8::MAX, Counter::read)
    }

    pub(super) fn write(&mut self, register: usize, value: u8) {
        if let Some(counter) = self.counters.get_mut(register) {
            return counter.write(value);
        }
        match self.counters.get_mut(usize::from(value >> 6)) {
            Some(counter) if value & BOTH == 0 => counter.latch_count(),
            Some(counter) => counter.set_control(value),
            None => self.read_back(value),
        }
    }

    pub(super) fn system_control(&self) -> u8 {
        let refresh = (self.clocks / REFRESH_PERIOD % 2) as u8;
        self.system_control | refresh << 4 | u8::from(self.counters[2].output) << 5
    }

    pub(super) fn set_system_control(&mut self, value: u8) {
        self.system_control = value & 0xf;
        self.counters[2].set_gate(value & 1 != 0);
    }

    fn read_back(&mut self, command: u8) {
        for (_, counter) in (1..).zip(&mut self.counters).filter(|(bit, _)| command >> bit & 1 != 0) {
            if command & 0x20 == 0 {
                counter.latch_count();
            }
            if command & 0x10 == 0 {
                let flags = u8::from(counter.output) << 7 | u8::from(counter.has_unloaded_count) << 6;
                counter.latched_status.get_or_insert(flags | counter.control);
            }
        }
    }
}

/// What the guest does with a counter.
impl Counter {
    fn set_control(&mut self, word: u8) {
        let (left, gate) = (self.left, self.gate);
        *self = Self { control: word & 0x3f, left, gate, has_unloaded_count: true, ..Self::default() };
        self.output = self.mode() != 0;
    }

    fn write(&mut self, value: u8) {
        if self.mode() == 0 {
            (self.output, self.is_loaded, self.loads_next) = (false, false, false);
        }
        match (self.control & BOTH, self.written_low.take()) {
            (LOW, _) => self.set_count(value.into()),
            (HIGH, _) => self.set_count(u16::from(value) << 8),
            (_, Some(low)) => self.set_count(u16::from_le_bytes([low, value])),
            (_, None) => self.written_low = Some(value),
        }
    }

    fn set_count(&mut self, count: u16) {
        (self.count, self.has_unloaded_count) = (Some(count), true);
        self.loads_next |= match self.mode() {
            0 | 4 => true,
            2 | 3 => !self.is_loaded,
            _ => false,
        };
    }

    fn set_gate(&mut self, high: bool) {
        let rises = high && !self.gate;
        self.loads_next |= rises && self.count.is_some() && !matches!(self.mode(), 0 | 4);
        self.output |= !high && self.is_periodic();
        self.gate = high;
    }

    fn latch_count(&mut self) {
        self.latched_count = self.latched_count.or(Some(self.value()));
    }

    fn read(&mut self) -> u8 {
        if let Some(status) = self.latched_status.take() {
            return status;
        }
        let value = self.latched_count.unwrap_or(self.value());
        let is_high = self.control & BOTH == HIGH || self.reads_high_next;
        self.reads_high_next = self.control & BOTH == BOTH && !is_high;
        self.latched_count.take_if(|_| !self.reads_high_next);
        value.to_le_bytes()[usize::from(is_high)]
    }

    fn value(&self) -> u16 {
        let number = match self.mode() {
            3 => 2 * self.left.saturating_sub((self.is_odd && self.output).into()),
            _ => self.left,
        };
        let digit = |place: u32| (number / self.base().pow(place) % self.base()) << (4 * place);
        (0..4).map(digit).sum::<u64>() as u16
    }
}

/// What time does with it.
impl Counter {
    fn mode(&self) -> u8 {
        match self.control >> 1 & 7 {
            alias @ (6 | 7) => alias - 4,
            mode => mode,
        }
    }

    fn is_periodic(&self) -> bool {
        matches!(self.mode(), 2 | 3)
    }

    /// Of its four digits.
    fn base(&self) -> u64 {
        if self.control & 1 != 0 { 10 } else { 16 }
    }

    /// 0 stands for the highest count, and the periodic modes have none below 2.
    fn period(&self) -> u64 {
        let digit =
            |place: u32| u64::from(self.count.unwrap_or(0) >> (4 * place) & 0xf) * self.base().pow(place);
        match (0..4).map(digit).sum() {
            0 => self.base().pow(4),
            1 if self.is_periodic() => 2,
            count => count,
        }
    }

    fn counts(&self) -> bool {
        self.is_loaded && (self.gate || matches!(self.mode(), 1 | 5))
    }

    fn clocks_to_change(&self) -> Option<u64> {
        match self.mode() {
            _ if self.loads_next => Some(1),
            4 | 5 if !self.output => Some(1),
            _ if !self.counts() => None,
            0 | 1 => (!self.output).then_some(self.left),
            2 => Some(self.left.saturating_sub(1).max(1)),
            3 => Some(self.left),
            _ => self.is_armed.then_some(self.left),
        }
    }

    /// Returns whether the output has risen.
    fn advance(&mut self, mut clocks: u64) -> bool {
        let mut has_risen = false;
        while let Some(step) = self.clocks_to_change().filter(|&step| step <= clocks) {
            let was_low = !self.output;
            self.count_down(step);
            self.change();
            clocks -= step;
            if was_low && self.output {
                has_risen = true;
                clocks = if self.is_periodic() { clocks % self.period() } else { clocks };
            }
        }
        self.count_down(clocks);
        has_risen
    }

    fn count_down(&mut self, clocks: u64) {
        if self.counts() {
            let range = self.base().pow(4);
            self.left = self.left.checked_sub(clocks).unwrap_or((self.left + range - clocks % range) % range);
        }
    }

    fn change(&mut self) {
        let loads = std::mem::take(&mut self.loads_next);
        self.output = if loads { self.mode() > 1 } else { !self.output };
        self.is_armed = loads;
        if loads || self.mode() == 3 || self.mode() == 2 && self.output {
            let period = self.period();
            // Of an odd period, the high part is the longer.
            self.left = if self.mode() == 3 { (period + u64::from(self.output)) / 2 } else { period };
            (self.is_odd, self.is_loaded, self.has_unloaded_count) = (period % 2 == 1, true, false);
        }
    }
}
