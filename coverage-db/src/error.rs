//! What can go wrong with a database, each with its remedy.

use std::io;
use std::path::{Path, PathBuf};

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("there is no database at {}: make a run with `ringcov run -- COMMAND`, or name another with --db", .0.display())]
    NoDatabase(PathBuf),
    #[error("cannot {action} {}: {cause}", path.display())]
    Io { action: &'static str, path: PathBuf, cause: io::Error },
    #[error("{} is damaged ({cause}): restore it from a copy, or delete it and make the run again", path.display())]
    Damaged { path: PathBuf, cause: &'static str },
    #[error("{} has format version {found}, and this ringcov reads up to {supported}: use a newer ringcov", path.display())]
    NewerFormat { path: PathBuf, found: u32, supported: u32 },
    #[error("{} is no intact export ({}): copy it again, or make one with `ringcov db export`", path.display(), cause.escape_debug())]
    BadExport { path: PathBuf, cause: String },
    #[error("the saved counts of a boot cannot be used ({0}): delete the boot snapshot")]
    UnusableSave(&'static str),
    #[error("cannot use the index {}: {cause}. It can be deleted, and is then made again", path.display())]
    Index { path: PathBuf, cause: String },
}

impl Error {
    /// For `map_err`: says what was being done, and to which file.
    pub(crate) fn io(action: &'static str, path: &Path) -> impl FnOnce(io::Error) -> Error {
        move |cause| Error::Io { action, path: path.to_owned(), cause }
    }
}

/// Bytes that break the format. Whoever knows the file's name makes an [`Error::Damaged`] of it.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) struct Malformed(pub(crate) &'static str);

impl Malformed {
    pub(crate) fn in_file(self, path: &Path) -> Error {
        Error::Damaged { path: path.to_owned(), cause: self.0 }
    }
}
