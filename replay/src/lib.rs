//! What is derived from a recording.
//!
//! A [`Timeline`] goes to any point of one, forwards or backwards. [`debug`] serves that to gdb.

pub mod debug;
mod timeline;

use guest::session::{Ending, SessionError};
pub use timeline::Timeline;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error(transparent)]
    Session(#[from] SessionError),
    /// By this signal.
    #[error("the replay was interrupted")]
    Interrupted(u8),
    /// Why the recording has no such point.
    #[error("{0}")]
    Nowhere(String),
    #[error("cannot make the files for gdb: {0}")]
    Files(#[from] std::io::Error),
    #[error("the connection to gdb failed: {0}")]
    Connection(String),
}

/// What [`Player::run`](guest::session::Player::run) fails with.
impl From<Ending> for Error {
    fn from(ending: Ending) -> Self {
        match ending {
            Ending::Failed(error) => error.into(),
            other => Self::Interrupted(other.exit_status() & 0x7f),
        }
    }
}

impl From<guest::linux::ObserverError> for Error {
    fn from(error: guest::linux::ObserverError) -> Self {
        Self::Session(error.into())
    }
}
