//! Reading standard input on the guest's behalf, a chunk at a time.

use std::os::fd::BorrowedFd;
use std::thread;
use std::time::Duration;

use init::protocol::CHUNK;
use rustix::event::PollFlags;
use rustix::io::Errno;
use rustix::process::Signal;

use super::terminal::Terminal;
use crate::session::ending::{Ending, Going};
use crate::session::error::SessionError;
use crate::session::watchdog::{LONGEST_WAIT, Watchdog};

/// Ctrl-], three times in a row, stops a guest that has the keyboard and heeds no Ctrl-C.
const ESCAPE_KEY: u8 = 0x1d;
const ESCAPE_PRESSES: usize = 3;

#[derive(Clone)]
pub(super) struct Input {
    fd: BorrowedFd<'static>,
    /// Read from the host, and not yet taken by init.
    fetched: Vec<u8>,
    ended: bool,
    escape_presses: usize,
}

impl Input {
    pub(super) fn new(fd: BorrowedFd<'static>) -> Self {
        Self { fd, fetched: Vec::new(), ended: false, escape_presses: 0 }
    }

    pub(super) fn is_awaited(&self) -> bool {
        self.fetched.is_empty() && !self.ended
    }

    pub(super) fn fetched(&self) -> Option<&[u8]> {
        (!self.ended || !self.fetched.is_empty()).then_some(&self.fetched)
    }

    pub(super) fn consume(&mut self, length: usize) {
        self.fetched.drain(..length);
    }

    /// True if there are bytes now, or the input has ended.
    pub(super) fn fetch(&mut self, patience: Duration, watchdog: Watchdog) -> Going<bool> {
        self.ended |= self.read(patience, watchdog)? == Some(0);
        Ok(!self.is_awaited())
    }

    /// Fetches however long that takes. Nothing is the end of the input.
    pub(super) fn wait(&mut self, watchdog: Watchdog) -> Going<&[u8]> {
        while !self.fetch(LONGEST_WAIT, watchdog)? {}
        Ok(&self.fetched)
    }

    /// Takes what an earlier run [waited](Self::wait) for.
    pub(super) fn supply(&mut self, piece: &[u8]) {
        self.fetched.extend_from_slice(piece);
        self.ended |= piece.is_empty();
    }

    /// Fetches from a terminal, which the guest takes over.
    pub(super) fn fetch_keys(
        &mut self,
        terminal: &mut Terminal,
        patience: Duration,
        watchdog: Watchdog,
    ) -> Going<bool> {
        if terminal.is_in_background() {
            thread::sleep(patience.min(LONGEST_WAIT));
            return Ok(false);
        }
        let known = self.fetched.len();
        if !terminal.is_raw() {
            self.fetch_lines_typed_ahead(terminal, watchdog)?;
            terminal.make_raw();
        } else if self.ended || known == CHUNK {
            return Ok(false);
        } else {
            self.fetch(patience, watchdog)?;
        }
        for &key in &self.fetched[known..] {
            self.escape_presses = if key == ESCAPE_KEY { self.escape_presses + 1 } else { 0 };
            if self.escape_presses == ESCAPE_PRESSES {
                return Err(Ending::Interrupted(Signal::INT.as_raw().to_le_bytes()[0]));
            }
        }
        Ok(self.ended || self.fetched.len() > known)
    }

    /// An end of input that was typed ahead would not survive the change to raw mode.
    fn fetch_lines_typed_ahead(&mut self, terminal: &Terminal, watchdog: Watchdog) -> Going {
        let Some(end_key) = terminal.swallowed_end_key() else { return Ok(()) };
        while self.fetched.len() < CHUNK / 2
            && let Some(length) = self.read(Duration::ZERO, watchdog)?
        {
            if length == 0 || !self.fetched.ends_with(b"\n") {
                self.fetched.push(end_key);
            }
        }
        Ok(())
    }

    /// Adds to `fetched`. `None` if the host has nothing yet.
    fn read(&mut self, patience: Duration, watchdog: Watchdog) -> Going<Option<usize>> {
        if !watchdog.is_ready(self.fd, PollFlags::IN, patience)? {
            return Ok(None);
        }
        let start = self.fetched.len();
        self.fetched.resize(CHUNK, 0);
        let result = rustix::io::read(self.fd, &mut self.fetched[start..]);
        self.fetched.truncate(start + result.unwrap_or(0));
        match result {
            Ok(length) => Ok(Some(length)),
            Err(Errno::INTR | Errno::AGAIN) => Ok(None),
            // As `nohup` leaves it, or with its writer gone.
            Err(Errno::BADF | Errno::CONNRESET) => Ok(Some(0)),
            Err(error) => Err(SessionError::Input(error.into()).into()),
        }
    }
}
