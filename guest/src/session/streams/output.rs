//! Writing the command's output. The machine stands still meanwhile, so a slow reader costs no guest time.

use std::os::fd::BorrowedFd;

use rustix::event::PollFlags;
use rustix::fs::OFlags;
use rustix::io::Errno;

use super::terminal::Terminal;
use crate::session::ending::Going;
use crate::session::error::SessionError;
use crate::session::watchdog::{LONGEST_WAIT, Watchdog};

/// A pipe that polls as ready takes this much without blocking, so no write outlasts a time limit.
const PIPE_BUF: usize = 4096;

/// False if the reader has gone.
pub(super) fn write(fd: BorrowedFd, mut bytes: &[u8], watchdog: Watchdog) -> Going<bool> {
    while !bytes.is_empty() {
        if !watchdog.is_ready(fd, PollFlags::OUT, LONGEST_WAIT)? {
            continue;
        }
        match rustix::io::write(fd, &bytes[..bytes.len().min(PIPE_BUF)]) {
            Ok(written) => bytes = &bytes[written..],
            Err(Errno::INTR | Errno::AGAIN) => watchdog.check()?,
            Err(Errno::PIPE | Errno::CONNRESET) => return Ok(false),
            Err(error) => return Err(SessionError::Output(error.into()).into()),
        }
    }
    Ok(true)
}

pub(super) fn write_to_terminal(terminal: &Terminal, bytes: &[u8], watchdog: Watchdog) -> Going<bool> {
    if rustix::fs::fcntl_getfl(terminal.fd).is_ok_and(|flags| flags & OFlags::RWMODE == OFlags::RDONLY) {
        // It is only the input, so this is the echo, which has nowhere to go.
        return Ok(true);
    }
    if !terminal.adds_returns() {
        return write(terminal.fd, bytes, watchdog);
    }
    let kept = (0..bytes.len()).filter(|&index| !bytes[index..].starts_with(b"\r\n"));
    write(terminal.fd, &kept.map(|index| bytes[index]).collect::<Vec<u8>>(), watchdog)
}
