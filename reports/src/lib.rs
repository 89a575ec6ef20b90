//! Coverage joined with symbols, and one writer per format.
//!
//! A [`Selection`] picks records of a database. [`profile`] and [`listing`] make tables of them. A
//! [`Report`] joins them with all of each module's debug info, for the summary, [`lcov`] and [`html`].

mod analysis;
mod blocks;
pub mod coverage;
pub mod diff;
mod error;
mod executed;
mod filter;
pub mod formats;
pub mod html;
pub mod lcov;
pub mod listing;
pub mod profile;
mod report;
mod selection;
mod table;
pub mod text;
pub mod who;

pub use analysis::{KernelFiles, KernelRequest, Notice, Resources};
pub use error::Error;
pub use executed::{ExecutedModule, SelectedCode};
pub use filter::{LineFilter, Patch};
pub use report::{Purpose, Report, Tally, Totals};
pub use selection::{Criteria, Selection, SourcePatterns, choose_runs};
pub use table::{Cell, Format, Table};
