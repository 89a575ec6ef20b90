//! Standard input, typed at the serial console of a guest that has its own init.
//!
//! A serial line has no flow control, and Linux drops what comes before a program has opened it or asked for a
//! password. So the guest gets one line at a time, when it waits for one.

use std::time::Duration;

use super::driver::Driver;
use super::ending::Going;

/// Instructions between two looks at a guest that never idles.
const LOOK_INTERVAL: u64 = 10_000_000;
/// The guest's time in which a program that reads byte by byte has taken a line.
const READING_TIME: u64 = 100_000_000;
/// A terminal's buffer holds this much beside a line that is not read yet.
const LONGEST_PIECE: usize = 1024;

#[derive(Debug, Clone, Copy)]
pub(super) struct Typist {
    /// The count at which to see whether the guest waits for input.
    pub(super) next_look: u64,
    /// The guest's time until which a read is taken to be of the last line.
    reading_until: u64,
}

impl Typist {
    pub(super) fn new(is_needed: bool) -> Self {
        Self { next_look: if is_needed { LOOK_INTERVAL } else { u64::MAX }, reading_until: 0 }
    }
}

impl Driver<'_> {
    /// At [`Typist::next_look`].
    pub(super) fn look_for_reader(&mut self) -> Going {
        let next = self.guest.machine.instructions() + LOOK_INTERVAL;
        self.typist.next_look = if self.streams.fetched_input().is_some() { next } else { u64::MAX };
        if self.demand.is_none() || self.has_reader() {
            self.offer_input(Duration::ZERO)?;
        }
        Ok(())
    }

    pub(super) fn is_reading_last_line(&self) -> bool {
        self.guest.machine.time() < self.typist.reading_until
    }

    /// True if there is something to type, after waiting at most `patience` for it.
    pub(super) fn fetch_line(&mut self, patience: Duration) -> Going<bool> {
        if self.streams.can_fetch_input() {
            // A guest that may never read must not take Ctrl-C from the user.
            self.streams.fetch_for_console(self.demand.is_some(), patience, self.watchdog)?;
        }
        Ok(self.streams.fetched_input().is_some_and(|bytes| !bytes.is_empty()))
    }

    /// Sends the next line, or whatever the user has typed, and returns it.
    pub(super) fn type_line(&mut self) -> Vec<u8> {
        let fetched = self.streams.fetched_input().unwrap_or_default();
        let end_of_line = memchr::memchr(b'\n', fetched).filter(|_| !self.streams.has_keyboard());
        let line = fetched[..end_of_line.map_or(fetched.len(), |end| end + 1).min(LONGEST_PIECE)].to_vec();
        self.streams.consume_input(line.len());
        let machine = &mut self.guest.machine;
        machine.devices().0.queue_console_input(&line);
        self.typist = Typist {
            next_look: machine.instructions() + LOOK_INTERVAL,
            reading_until: machine.time().saturating_add(READING_TIME),
        };
        line
    }
}
