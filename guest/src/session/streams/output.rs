//! Writing the command's output. The machine stands still meanwhile, so a slow reader costs no guest time.

use std::io::ErrorKind;
use std::os::fd::BorrowedFd;

use rustix::fs::OFlags;

use super::terminal::Terminal;
use crate::session::ending::Going;
use crate::session::error::SessionError;
use crate::session::watchdog::Watchdog;

/// False if the reader has gone.
pub(super) fn write(fd: BorrowedFd, bytes: &[u8], watchdog: Watchdog) -> Going<bool> {
    match watchdog.write(fd, bytes)? {
        Ok(()) => Ok(true),
        Err(error) if matches!(error.kind(), ErrorKind::BrokenPipe | ErrorKind::ConnectionReset) => Ok(false),
        Err(error) => Err(SessionError::Output(error).into()),
    }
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
