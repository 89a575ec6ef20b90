//! Faults at exact moments, and what comes of them.
//!
//! A [`Fault`] is what the user wrote, checked as far as that can be done without a guest. A [`Baseline`] is
//! the run without faults. Its modules give [`Names`] their meaning, which turns faults into [`Plan`]s, and
//! any number of experiments are then judged against it: one that is stored, or a [`campaign`] of them.

pub mod campaign;
mod cell;
mod experiment;
mod fault;
mod injector;
mod moment;
mod names;
mod outcome;
mod plan;
mod scratch;
mod target;
mod words;

pub use experiment::{Baseline, Experiment, Setting};
pub use fault::{Action, Fault};
pub use injector::{Effect, Injection, NEVER_CAME};
pub use moment::At;
pub use names::{Names, SourcePlace};
pub use outcome::Outcome;
pub use plan::Plan;
pub use words::{count, nearest, with_unit};

#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// What is wrong with a fault as it was written, and what would do instead.
    #[error("{0}")]
    BadFault(String),
    #[error(transparent)]
    Session(#[from] guest::session::SessionError),
    #[error(transparent)]
    Database(#[from] coverage_db::Error),
    #[error(transparent)]
    Selection(#[from] reports::Error),
    #[error("cannot make a folder for the fault-free run in the database: {0}")]
    Scratch(std::io::Error),
    #[error("{0}")]
    Inputs(#[from] guest::session::InputsError),
    #[error("cannot {action} {}: {cause}", path.display())]
    File {
        action: &'static str,
        path: std::path::PathBuf,
        #[source]
        cause: std::io::Error,
    },
    /// Why a campaign cannot go on, and what to do about it.
    #[error("{0}")]
    Campaign(String),
    /// By this signal.
    #[error("the campaign was interrupted")]
    Interrupted(u8),
}

impl Error {
    /// For `map_err`.
    pub fn file(action: &'static str, path: &std::path::Path) -> impl FnOnce(std::io::Error) -> Self {
        move |cause| Self::File { action, path: path.to_owned(), cause }
    }
}

impl From<guest::linux::ObserverError> for Error {
    fn from(error: guest::linux::ObserverError) -> Self {
        Self::Session(error.into())
    }
}

/// Returns [`Error::BadFault`] with a formatted text.
macro_rules! refuse {
    ($($text:tt)*) => { return Err($crate::Error::BadFault(format!($($text)*))) };
}
use refuse;
