//! What is derived from a recording.
//!
//! A [`Timeline`] goes to any point of one, forwards or backwards. [`debug`] serves that to gdb. A [`Stage`]
//! plays one with the machine's log on, for a [`trace`] or a [`profile`].

pub mod debug;
mod follow;
pub mod profile;
mod timeline;
pub mod trace;

pub use follow::{AccessFilter, Stage, Window};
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
    #[error(transparent)]
    Selection(#[from] reports::Error),
    /// Why there is nothing to give for what was asked.
    #[error("{0}")]
    Refused(String),
    #[error("cannot write {what}: {source}")]
    Writing { what: String, source: std::io::Error },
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
