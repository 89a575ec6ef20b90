//! What a run executed, and where that is kept.
//!
//! Each finished run is one immutable file, streamed out by a [`RunWriter`] and read as a [`Run`].
//! Those files are the truth. The sled index beside them holds the catalogue and the bitmaps of
//! executed bytes; readers fill it from the files whenever it is missing, stale or damaged.
//! `docs/database.md` describes the formats.

mod database;
mod error;
mod frames;
mod index;
mod instruction;
mod kept;
mod model;
mod run;
mod saved;
mod seal;
mod shape;
mod sum;
mod transfer;
mod upkeep;
mod varint;
mod writer;

pub use database::{CatalogueEntry, Database};
pub use error::Error;
pub use index::CodeRange;
pub use instruction::{ExecutedBytes, Instruction};
pub use model::{
    AddressSpace, ContentHash, Context, Kernel, Module, ModuleId, ModuleKind, PhaseId, Ring, RunIdentity,
    RunInfo, RunNumber, SpaceId, SpaceKind, TableKey,
};
pub use run::{Record, Run};
pub use sum::Counts;
pub use transfer::{Export, Imported};
pub use upkeep::{Findings, damaged_copies};
pub use writer::{Encoded, RunWriter, TableWriter};
