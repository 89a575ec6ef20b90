//! Faults at exact moments, and what comes of them.
//!
//! A [`Fault`] is what the user wrote, checked as far as that can be done without a guest. A [`Baseline`] is
//! the run without faults. Its modules give [`Names`] their meaning, which turns faults into [`Plan`]s, and
//! any number of experiments are then judged against it.

mod cell;
mod experiment;
mod fault;
mod injector;
mod moment;
mod names;
mod outcome;
mod plan;
mod target;
mod words;

pub use experiment::{Baseline, Experiment, Setting};
pub use fault::{Action, Fault};
pub use injector::{Effect, Injection};
pub use moment::{At, MomentNumber};
pub use names::{Names, SourcePlace};
pub use outcome::Outcome;
pub use plan::Plan;
pub use words::count;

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
}

/// Returns [`Error::BadFault`] with a formatted text.
macro_rules! refuse {
    ($($text:tt)*) => { return Err($crate::Error::BadFault(format!($($text)*))) };
}
use refuse;
