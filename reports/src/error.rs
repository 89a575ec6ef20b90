//! Why a report cannot be made, each with its remedy.

use std::io;
use std::path::{Path, PathBuf};

use crate::text::printable;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error(transparent)]
    Database(#[from] coverage_db::Error),
    #[error("{} has no runs yet: make one with `ringcov run -- COMMAND`", .0.display())]
    NoRuns(PathBuf),
    /// The text names the option, and lists what there is.
    #[error("{0}")]
    NoMatch(String),
    #[error("{option} {pattern} is not a valid pattern: {cause}")]
    BadPattern { option: &'static str, pattern: String, cause: String },
    #[error("cannot use the patch {}: {cause}", path.display())]
    BadPatch { path: PathBuf, cause: String },
    #[error("{} is not from ringcov, and would be replaced: name another folder with --html", .0.display())]
    ForeignFile(PathBuf),
    #[error("cannot write {}: {cause}", path.display())]
    Write {
        path: PathBuf,
        #[source]
        cause: io::Error,
    },
}

impl Error {
    /// For `map_err`.
    pub fn writing(path: &Path) -> impl FnOnce(io::Error) -> Error {
        move |cause| Error::Write { path: path.to_owned(), cause }
    }

    /// `--OPTION VALUE` matches none of `known`, which are all of the kind `plural`.
    pub(crate) fn no_match(
        option: &str,
        value: &str,
        plural: &str,
        known: impl IntoIterator<Item = String>,
    ) -> Error {
        Error::unknown(&format!("--{option} {}", printable(value)), value, plural, known)
    }

    /// Likewise for a `value` that the message calls `subject`.
    pub(crate) fn unknown(
        subject: &str,
        value: &str,
        plural: &str,
        known: impl IntoIterator<Item = String>,
    ) -> Error {
        const LISTED: usize = 40;
        let mut seen = rustc_hash::FxHashSet::default();
        let mut known: Vec<_> = known.into_iter().filter(|name| seen.insert(name.clone())).collect();
        let head = format!("{subject} matches nothing");
        if known.is_empty() {
            return Error::NoMatch(format!("{head}: there are no {plural}"));
        }
        let heading = if known.len() > LISTED {
            let wanted = value.to_lowercase();
            known.sort_by_cached_key(|name| std::cmp::Reverse(likeness(&wanted, &name.to_lowercase())));
            format!("Of {} {plural}, the nearest are", known.len())
        } else {
            format!("The {plural} are")
        };
        let list: String = known.iter().take(LISTED).map(|name| format!("\n  {}", printable(name))).collect();
        Error::NoMatch(format!("{head}. {heading}:{list}"))
    }
}

/// Grows with the pairs of letters that two names share, and falls with the length of the second.
fn likeness(wanted: &str, name: &str) -> (usize, std::cmp::Reverse<usize>) {
    let is_shared = |pair: &&[u8]| name.as_bytes().windows(2).any(|other| other == *pair);
    (wanted.as_bytes().windows(2).filter(is_shared).count(), std::cmp::Reverse(name.len()))
}
