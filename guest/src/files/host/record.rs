//! What the host answered in one run, so that later runs get the same on another day or machine.
//!
//! A run that strays from the recorded one may ask what that never did. The host answers those questions.

use std::collections::{BTreeMap, BTreeSet};
use std::ffi::OsString;
use std::fs::File;
use std::io;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, MutexGuard};

use coverage_db::ContentHash;
use serde::{Deserialize, Serialize};

use super::{Found, Stamp, caller};
use crate::files::node::Owner;
use crate::files::{Errno, Result};

/// An error is its number.
type Answers<T> = BTreeMap<OsString, std::result::Result<T, i32>>;

/// It is stored, as part of [`Inputs`](crate::session::Inputs).
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct HostRecord {
    caller: Owner,
    hidden: Vec<OsString>,
    found: Answers<Option<Found>>,
    listings: Answers<Vec<OsString>>,
    /// The files that were read, each with the hash that names its copy once there is one.
    read: BTreeMap<OsString, Option<[u8; 32]>>,
}

#[derive(Clone, Debug, Default)]
pub(crate) enum HostLog {
    #[default]
    Off,
    Noting(Arc<Mutex<HostRecord>>),
    /// With the folder of its copies.
    Replaying(Arc<HostRecord>, Arc<Path>),
}

fn locked(record: &Mutex<HostRecord>) -> MutexGuard<'_, HostRecord> {
    record.lock().expect("nothing panics while it holds the lock")
}

fn recall<T: Clone>(answers: &Answers<T>, path: &Path) -> Option<Result<T>> {
    Some(answers.get(path.as_os_str())?.clone().map_err(Errno::from_raw_os_error))
}

/// The first answer is the one that the guest saw.
fn note<T: Clone>(answers: &mut Answers<T>, path: &Path, answer: Result<T>) -> Result<T> {
    answers.entry(path.into()).or_insert_with(|| answer.clone().map_err(Errno::raw_os_error));
    answer
}

impl HostLog {
    pub(crate) fn noting() -> Self {
        let (hidden, found, listings, read) = Default::default();
        Self::Noting(Arc::new(Mutex::new(HostRecord { caller: caller(), hidden, found, listings, read })))
    }

    pub(super) fn noted(&self) -> Option<HostRecord> {
        match self {
            Self::Off => None,
            Self::Noting(record) => Some(locked(record).clone()),
            Self::Replaying(record, _) => Some(HostRecord::clone(record)),
        }
    }

    pub(in crate::files) fn caller(&self) -> Owner {
        if let Self::Replaying(record, _) = self { record.caller } else { caller() }
    }

    pub(super) fn settle_hidden(&self, hidden: &mut BTreeSet<PathBuf>) {
        match self {
            Self::Off => {}
            Self::Noting(record) => locked(record).hidden = hidden.iter().map(OsString::from).collect(),
            Self::Replaying(record, _) => *hidden = record.hidden.iter().map(PathBuf::from).collect(),
        }
    }

    pub(super) fn find(
        &self,
        path: &Path,
        ask: impl FnOnce() -> Result<Option<Found>>,
    ) -> Result<Option<Found>> {
        match self {
            Self::Off => ask(),
            Self::Noting(record) => note(&mut locked(record).found, path, ask()),
            Self::Replaying(record, _) => recall(&record.found, path).unwrap_or_else(ask),
        }
    }

    pub(super) fn list(
        &self,
        path: &Path,
        ask: impl FnOnce() -> Result<Vec<OsString>>,
    ) -> Result<Vec<OsString>> {
        match self {
            Self::Off => ask(),
            Self::Noting(record) => note(&mut locked(record).listings, path, ask()),
            Self::Replaying(record, _) => recall(&record.listings, path).unwrap_or_else(ask),
        }
    }

    pub(super) fn note_read(&self, path: &Path) {
        if let Self::Noting(record) = self {
            locked(record).read.insert(path.into(), None);
        }
    }

    pub(super) fn copy_of(&self, path: &Path) -> Option<PathBuf> {
        let Self::Replaying(record, folder) = self else { return None };
        Some(copy_path(folder, (*record.read.get(path.as_os_str())?)?))
    }
}

fn copy_path(folder: &Path, hash: [u8; 32]) -> PathBuf {
    folder.join(ContentHash::from(hash).to_string())
}

impl HostRecord {
    /// Copies the files that were read into `folder`. An error comes with the file that it is about.
    pub(crate) fn keep(&mut self, folder: &Path) -> std::result::Result<(), (PathBuf, io::Error)> {
        let keep = |path: &Path| {
            let draft = tempfile::NamedTempFile::new_in(folder)?;
            io::copy(&mut File::open(path)?, &mut draft.as_file())?;
            if self.has_changed(path) {
                return Err(io::Error::other("it has changed since the command read it"));
            }
            let hash = ContentHash::of_file(draft.path())?.into();
            draft.persist(copy_path(folder, hash))?;
            Ok(Some(hash))
        };
        let kept = self
            .read
            .keys()
            .map(|path| Ok((path.clone(), keep(path.as_ref()).map_err(|it| (path.into(), it))?)));
        self.read = kept.collect::<std::result::Result<_, _>>()?;
        Ok(())
    }

    /// A file whose copy is missing or damaged, if there is one.
    pub(crate) fn lost_copy(&self, folder: &Path) -> Option<PathBuf> {
        let is_lost = |hash| ContentHash::of_file(&copy_path(folder, hash)).ok() != Some(hash.into());
        self.read.iter().find(|(_, hash)| hash.is_some_and(is_lost)).map(|(path, _)| path.into())
    }

    /// Those that were read, and are no longer the same on the host.
    pub(crate) fn changed_files(&self) -> Vec<PathBuf> {
        self.read.keys().map(PathBuf::from).filter(|path| self.has_changed(path)).collect()
    }

    /// Another machine has other numbers for the same file.
    fn has_changed(&self, path: &Path) -> bool {
        let essence = |stamp: Stamp| (stamp.size, stamp.modified);
        let then = recall(&self.found, path).and_then(|found| Some(essence(found.ok()??.stamp)));
        let now = rustix::fs::stat(path).ok();
        then != now.map(|stat| essence(Stamp::of(&stat)))
    }

    /// The names and content of the files that were read.
    pub(crate) fn hash_content(&self, hasher: &mut blake3::Hasher) {
        for (path, hash) in &self.read {
            hasher.update(path.as_encoded_bytes()).update(&[0]).update(&hash.unwrap_or_default());
        }
    }
}
