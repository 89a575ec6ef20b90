//! The ways in which a run ends, each with its exit status.

use std::ffi::OsString;
use std::{fmt, io};

use super::error::SessionError;
use super::triple_fault::TripleFault;

const PANICKED: u8 = 123;
pub const LIMIT_REACHED: u8 = 124;
const FAILED: u8 = 125;
const NOT_EXECUTABLE: u8 = 126;
const NOT_FOUND: u8 = 127;
const SIGNAL_BASE: u8 = 128;
/// What ends a run whose output has lost its reader, as it does `head`'s writer.
pub(super) const SIGPIPE: u8 = 13;

#[derive(Debug)]
pub enum Ending {
    /// The command exited with this status, or a bare kernel did through the debug-exit port.
    Exited(u8),
    /// This signal killed the command.
    Killed(u8),
    NotExecuted {
        program: OsString,
        cause: io::Error,
    },
    Panic,
    /// A guest with its own init has stopped the machine. Before the end of a command, that is an error.
    ShutDown(Shutdown),
    /// Likewise.
    TripleFault(TripleFault),
    Limit(Limit),
    /// ringcov itself got this signal.
    Interrupted(u8),
    Failed(SessionError),
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Limit {
    HostTime,
    GuestTime,
    Instructions,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Shutdown {
    PowerOff,
    Reset,
    /// No timer and no input is left that could wake the CPU.
    Halt,
}

impl fmt::Display for Shutdown {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::PowerOff => "powered off",
            Self::Reset => "rebooted",
            Self::Halt => "halted",
        })
    }
}

impl Ending {
    /// From a status as `wait` gives it.
    pub(super) fn of_command(status: u64) -> Self {
        let [low, code, ..] = status.to_le_bytes();
        match low & 0x7f {
            0 => Self::Exited(code),
            signal => Self::Killed(signal),
        }
    }

    pub fn exit_status(&self) -> u8 {
        match self {
            Self::Exited(status) => *status,
            Self::Killed(signal) | Self::Interrupted(signal) => SIGNAL_BASE | signal,
            Self::NotExecuted { cause, .. } if cause.kind() == io::ErrorKind::NotFound => NOT_FOUND,
            Self::NotExecuted { .. } => NOT_EXECUTABLE,
            Self::Panic | Self::TripleFault(_) => PANICKED,
            Self::ShutDown(_) => 0,
            Self::Limit(_) => LIMIT_REACHED,
            Self::Failed(_) => FAILED,
        }
    }

    /// The word that the database and `--summary` have for it.
    pub fn name(&self) -> &'static str {
        match self {
            Self::Exited(_) => "exit",
            Self::Killed(_) => "signal",
            Self::NotExecuted { .. } => "not-executed",
            Self::Panic => "panic",
            Self::ShutDown(Shutdown::PowerOff) => "power-off",
            Self::ShutDown(Shutdown::Reset) => "reset",
            Self::ShutDown(Shutdown::Halt) => "halt",
            Self::TripleFault(_) => "triple-fault",
            Self::Limit(Limit::HostTime) => "timeout",
            Self::Limit(Limit::GuestTime) => "guest-timeout",
            Self::Limit(Limit::Instructions) => "max-instructions",
            Self::Interrupted(_) => "interrupt",
            Self::Failed(SessionError::Unsupported(_)) => "unsupported",
            Self::Failed(SessionError::ShutDown(_)) => "shutdown",
            Self::Failed(_) => "error",
        }
    }
}

/// Whatever goes wrong once the machine runs ends the run, which is then stored like any other.
impl<E: Into<SessionError>> From<E> for Ending {
    fn from(error: E) -> Self {
        Self::Failed(error.into())
    }
}

/// The result of a step of a run: it goes on, or it has ended.
pub(super) type Going<T = ()> = Result<T, Ending>;
