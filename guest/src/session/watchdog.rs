//! What ends a run from outside: a signal, or the host's clock. Every wait for the host goes through here.

use std::io;
use std::os::fd::BorrowedFd;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::{Duration, Instant};

use rustix::event::{PollFd, PollFlags, Timespec};
use rustix::io::Errno;

use super::ending::{Ending, Going, Limit};

/// A signal may go to another thread and so not end a wait. No wait is longer than this.
pub(super) const LONGEST_WAIT: Duration = Duration::from_millis(50);
/// A pipe that polls as ready takes this much without blocking, so no write outlasts a time limit.
const PIPE_BUF: usize = 4096;

#[derive(Clone, Copy)]
pub(super) struct Watchdog<'a> {
    /// The number of a signal that has come, or 0.
    signal: &'a AtomicUsize,
    deadline: Option<Instant>,
}

impl<'a> Watchdog<'a> {
    pub(super) fn new(signal: &'a AtomicUsize, timeout: Option<Duration>) -> Self {
        Self { signal, deadline: timeout.and_then(|timeout| Instant::now().checked_add(timeout)) }
    }

    pub(super) fn check(self) -> Going {
        if let Ok(signal @ 1..) = u8::try_from(self.signal.load(Ordering::Relaxed)) {
            return Err(Ending::Interrupted(signal));
        }
        if self.deadline.is_some_and(|deadline| Instant::now() >= deadline) {
            return Err(Ending::Limit(Limit::HostTime));
        }
        Ok(())
    }

    /// Waits until the host has taken all of `bytes`.
    pub(super) fn write(self, fd: BorrowedFd, mut bytes: &[u8]) -> Going<io::Result<()>> {
        while !bytes.is_empty() {
            if !self.is_ready(fd, PollFlags::OUT, LONGEST_WAIT)? {
                continue;
            }
            match rustix::io::write(fd, &bytes[..bytes.len().min(PIPE_BUF)]) {
                Ok(written) => bytes = &bytes[written..],
                Err(Errno::INTR | Errno::AGAIN) => self.check()?,
                Err(error) => return Ok(Err(error.into())),
            }
        }
        Ok(Ok(()))
    }

    /// Whether a read or a write would not block, after waiting for at most `patience`.
    pub(super) fn is_ready(self, fd: BorrowedFd, wanted: PollFlags, patience: Duration) -> Going<bool> {
        let timeout = Timespec { tv_sec: 0, tv_nsec: patience.min(LONGEST_WAIT).subsec_nanos().into() };
        let ready = rustix::event::poll(&mut [PollFd::new(&fd, wanted)], Some(&timeout)) == Ok(1);
        if !ready && !patience.is_zero() {
            self.check()?;
        }
        Ok(ready)
    }
}
