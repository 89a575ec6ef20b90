//! Instruction counts joined with symbols: the one model that every report is written from.
//!
//! [`ModuleCoverage::join`] turns one module's counts into those of lines, functions and branches, and
//! [`Coverage::merge`] adds modules up by source file. [`by_function`] and [`by_line`] instead give each
//! executed instruction to exactly one row, for profiles.

mod branches;
mod counts;
mod join;
mod merge;
mod modes;
mod probe;
mod profile;
mod tally;

use std::path::PathBuf;

use serde::Serialize;

pub(crate) use probe::Probe;
pub use profile::{FunctionProfile, LineProfile, by_function, by_line};

/// What ran at one address, summed over the selection. Slices of these are sorted by address. An
/// address whose code was rewritten may have several.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Executed {
    /// As [`symbols`] has it: in a `.ko`, the offset plus its [`symbols::Section::address`].
    pub address: u64,
    pub count: u64,
    /// For a conditional jump. Where the file has one that was not patched, `None` means 0.
    pub taken: Option<u64>,
    /// In bytes; 0 if unknown.
    pub length: u8,
    /// `None` stands for that of the file's class.
    pub bitness: Option<u8>,
    /// Its bytes were not the file's.
    pub is_patched: bool,
}

#[derive(Debug, Default)]
pub struct Coverage {
    /// By path.
    pub files: Vec<FileCoverage>,
}

#[derive(Clone, Debug, Default)]
pub struct FileCoverage {
    pub path: PathBuf,
    /// Whether there is a file at `path`.
    pub exists: bool,
    /// Whether the path comes from a distribution's debug info rather than from the user's own build.
    pub is_packaged: bool,
    /// Whether it was modified after a module was built from it.
    pub is_changed: bool,
    /// The lines that have code, in order.
    pub lines: Vec<LineCoverage>,
    /// By line, then name.
    pub functions: Vec<FunctionCoverage>,
    /// By line, then module and address. Each lies on one of `lines`.
    pub branches: Vec<BranchCoverage>,
    /// By line, each once. A line without a statement may have some too.
    pub instructions: Vec<InstructionCoverage>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
pub struct LineCoverage {
    pub line: u32,
    pub count: u64,
    /// Some of what ran for it was not the file's code.
    #[serde(rename = "patched", skip_serializing_if = "std::ops::Not::not")]
    pub is_patched: bool,
}

/// A function of the source, summed over its copies, inlined or not.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct FunctionCoverage {
    pub line: u32,
    /// Mangled: see [`symbols::demangle`].
    pub name: String,
    /// How often it was entered.
    pub count: u64,
    /// Whether any of it ran. It may have been entered before the selection began.
    pub is_hit: bool,
}

/// One conditional jump instruction, and so two branches.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
pub struct BranchCoverage {
    pub line: u32,
    pub taken: u64,
    pub not_taken: u64,
}

/// How many of a line's machine instructions ran, padding aside.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
pub struct InstructionCoverage {
    pub line: u32,
    pub hit: u32,
    pub all: u32,
}

#[derive(Debug, Default)]
pub struct ModuleCoverage {
    /// By path. Empty without debug info.
    pub files: Vec<FileCoverage>,
}
