//! The local APIC's timer. Its input is the 1 GHz crystal, so one undivided tick is a nanosecond.
//! It keeps the time at which it expires, and derives the count from that.

use serde::{Deserialize, Serialize};

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(super) enum TimerMode {
    #[default]
    OneShot,
    Periodic,
    TscDeadline,
}

#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct Timer {
    mode: TimerMode,
    initial_count: u32,
    divide: u32,
    due: Option<u64>,
}

impl Timer {
    pub(super) fn due(&self) -> Option<u64> {
        self.due
    }

    /// Whether the timer has expired, once or more, since the last call.
    pub(super) fn expire(&mut self, now: u64) -> bool {
        let Some(due) = self.due.filter(|&due| due <= now) else { return false };
        self.due = match self.mode {
            TimerMode::Periodic => {
                let period = u64::from(self.initial_count) * self.tick();
                now.checked_add(period - (now - due) % period)
            }
            TimerMode::OneShot | TimerMode::TscDeadline => None,
        };
        true
    }

    /// A count goes on across a change between the two modes that count.
    pub(super) fn set_mode(&mut self, mode: TimerMode) {
        if (mode == TimerMode::TscDeadline) != self.uses_tsc() {
            self.initial_count = 0;
            self.due = None;
        }
        self.mode = mode;
    }

    pub(super) fn initial_count(&self) -> u32 {
        self.initial_count
    }

    pub(super) fn start(&mut self, count: u32, now: u64) {
        if !self.uses_tsc() {
            self.initial_count = count;
            self.count_down(count, now);
        }
    }

    pub(super) fn current_count(&self, now: u64) -> u32 {
        match self.due {
            Some(due) if !self.uses_tsc() => due.saturating_sub(now).div_ceil(self.tick()) as u32,
            _ => 0,
        }
    }

    pub(super) fn divide(&self) -> u32 {
        self.divide
    }

    pub(super) fn set_divide(&mut self, value: u32, now: u64) {
        let count = self.current_count(now);
        let before = std::mem::replace(&mut self.divide, value & 0b1011);
        if self.divide != before && !self.uses_tsc() {
            self.count_down(count, now);
        }
    }

    pub(super) fn tsc_deadline(&self) -> Option<u64> {
        self.due.filter(|_| self.uses_tsc())
    }

    pub(super) fn set_tsc_deadline(&mut self, deadline: Option<u64>) {
        if self.uses_tsc() {
            self.due = deadline;
        }
    }

    fn uses_tsc(&self) -> bool {
        self.mode == TimerMode::TscDeadline
    }

    fn count_down(&mut self, count: u32, now: u64) {
        self.due = now.checked_add(u64::from(count) * self.tick()).filter(|_| count != 0);
    }

    /// Bits 0, 1 and 3 select 2, 4 and so on up to 128, and then 1.
    fn tick(&self) -> u64 {
        let code = self.divide & 3 | self.divide >> 1 & 4;
        1 << ((code + 1) % 8)
    }
}
