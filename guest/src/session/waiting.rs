//! A guest that waits: for a timer, which takes no time, or for input, which comes when it comes.
//!
//! This is the one place where the host's timing reaches the guest. It does so only once the guest has
//! asked for input from a pipe or a terminal, or when the user resizes the terminal.

use std::time::{Duration, Instant};

use super::driver::{Driver, nanoseconds};
use super::ending::{Going, Shutdown};
use super::error::SessionError;
use crate::recording::Event;

const INTERRUPTS_ENABLED: u64 = 1 << 9;

impl Driver<'_> {
    pub(super) fn has_reader(&self) -> bool {
        self.demand.as_ref().is_some_and(|demand| demand.is_waiting(&self.guest.machine))
    }

    /// True if the host had some, for which init has been rung.
    pub(super) fn offer_input(&mut self, patience: Duration) -> Going<bool> {
        if !self.may_get_input() {
            return Ok(false);
        }
        self.yield_screen();
        let fetched = if self.recipe.startup.is_whole_system() {
            self.fetch_line(patience)?
        } else {
            self.streams.fetch_input(patience, self.watchdog)?
        };
        if fetched {
            self.ring_doorbell();
        }
        Ok(fetched)
    }

    fn may_get_input(&self) -> bool {
        if self.recipe.startup.is_whole_system() {
            self.streams.fetched_input().is_some() && !self.guest.machine.has_unread_console_input()
        } else {
            self.streams.can_fetch_input()
        }
    }

    /// It rings after the next instruction. A replay can find that point by its count alone.
    fn ring_doorbell(&mut self) {
        self.doorbell_at.get_or_insert(self.guest.machine.instructions() + 1);
    }

    pub(super) fn ring_due_doorbell(&mut self) {
        if let Some(at) = self.doorbell_at.take() {
            self.tape.iter_mut().for_each(|tape| tape.add(Event::Doorbell { at }));
            self.pass_on_news();
        }
    }

    /// Without our init to fetch it, the input itself goes down the serial line.
    fn pass_on_news(&mut self) {
        if self.recipe.startup.is_whole_system() {
            let line = self.type_line();
            self.tape.iter_mut().for_each(|tape| tape.add(Event::Typed(line.clone())));
        } else {
            self.guest.ring_doorbell();
        }
    }

    /// At a halt.
    pub(super) fn idle(&mut self, timer: Option<u64>) -> Going {
        // A timer that wakes no CPU leaves the count of instructions standing.
        self.watchdog.check()?;
        let (at, from) = (self.guest.machine.instructions(), self.guest.machine.time());
        if self.doorbell_at.is_none() {
            self.wait(timer)?;
        }
        if self.doorbell_at.take().is_some() {
            let until = self.guest.machine.time();
            self.tape.iter_mut().for_each(|tape| tape.add(Event::Wake { at, from, until }));
            self.pass_on_news();
        }
        Ok(())
    }

    /// Skips to the next timer, unless the guest waits for input. Then its time passes as the host's does.
    fn wait(&mut self, until: Option<u64>) -> Going {
        let start = self.guest.machine.time();
        let end = until.unwrap_or(u64::MAX).min(self.deadlines.time).max(start);
        // Where the kernel's structures are unknown, having nothing to do is the only sign of waiting.
        let waits = self.command_start.is_some()
            && self.may_get_input()
            && self.guest.machine.rflags() & INTERRUPTS_ENABLED != 0
            && (self.demand.is_none() || self.has_reader());
        if waits {
            // The prompt is to be seen before the answer.
            self.drain_console()?;
        }
        if waits && self.offer_input(Duration::ZERO)? {
            return Ok(());
        }
        let began = Instant::now();
        while waits
            && self.may_get_input()
            && let Some(left) = Duration::from_nanos(end - start).checked_sub(began.elapsed())
        {
            if self.offer_input(left)? || self.pass_on_resize() {
                self.guest.machine.idle_until(end.min(start + nanoseconds(began.elapsed())));
                return Ok(());
            }
            self.watchdog.check()?;
            self.drain_console()?;
        }
        if until.is_none() {
            return Err(SessionError::ShutDown(Shutdown::Halt).into());
        }
        self.guest.machine.idle_until(end);
        if end == self.deadlines.time { Err(self.limit_reached()) } else { Ok(()) }
    }

    fn pass_on_resize(&mut self) -> bool {
        let resized = self.command_start.is_some()
            && !self.recipe.startup.is_whole_system()
            && self.streams.was_resized();
        if resized {
            self.ring_doorbell();
        }
        resized
    }

    pub(super) fn attend_to_terminal(&mut self) -> Going {
        self.pass_on_resize();
        if self.streams.has_keyboard() {
            // Keys are read even if init takes none, since they may be the way out.
            if self.streams.fetch_input(Duration::ZERO, self.watchdog)? {
                self.ring_doorbell();
            }
        }
        Ok(())
    }
}
