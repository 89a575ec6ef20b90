//! A database's folder: run files, kept copies of executed files, and the index.
//!
//! Files appear by an atomic rename and never change, so any number of writers and readers can share
//! the folder. Only the index has a lock.
//!
//! Storing a run waits neither for the disk nor for the index, either of which can take longer than
//! the run. A power cut may so damage the newest files, but checksums and hashes then show it.

use std::fs::{self, File, Permissions};
use std::io;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use tempfile::NamedTempFile;

use crate::error::Error;
use crate::frames::{FrameKind, FrameReader};
use crate::index::{CodeRange, Index};
use crate::model::{RunInfo, RunNumber};
use crate::run::{Record, Run, read_json};
use crate::writer::RunWriter;

const RUNS: &str = "runs";
pub(crate) const FILES: &str = "files";
pub(crate) const DRAFTS: &str = "drafts";

#[derive(Debug, Clone)]
pub struct Database {
    folder: PathBuf,
}

/// A run as the catalogue lists it.
#[derive(Debug)]
pub struct CatalogueEntry {
    pub number: RunNumber,
    /// One damaged file does not hide the other runs.
    pub info: Result<RunInfo, Error>,
}

impl Database {
    /// Opens a database to write to, making it if there is none.
    pub fn create(folder: &Path) -> Result<Database, Error> {
        let is_new = !folder.exists();
        for part in [RUNS, FILES, DRAFTS] {
            fs::create_dir_all(folder.join(part)).map_err(Error::io("make the database", folder))?;
        }
        if is_new {
            let ignore = folder.join(".gitignore");
            fs::write(&ignore, "*\n").map_err(Error::io("write", &ignore))?;
        }
        Database::open(folder)
    }

    pub fn open(folder: &Path) -> Result<Database, Error> {
        match fs::metadata(folder.join(RUNS)) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => {
                Err(Error::NoDatabase(folder.to_owned()))
            }
            Err(error) => Err(Error::io("open the database", folder)(error)),
            Ok(_) => Ok(Database { folder: folder.to_owned() }),
        }
    }

    pub fn folder(&self) -> &Path {
        &self.folder
    }

    pub fn begin_run(&self) -> Result<RunWriter, Error> {
        self.remove_abandoned_drafts();
        RunWriter::new(self.clone(), self.new_draft()?)
    }

    /// The numbers of all finished runs, ascending.
    pub fn run_numbers(&self) -> Result<Vec<RunNumber>, Error> {
        let folder = self.folder.join(RUNS);
        let mut numbers = Vec::new();
        for entry in fs::read_dir(&folder).map_err(Error::io("list", &folder))? {
            let path = entry.map_err(Error::io("list", &folder))?.path();
            let number = path.file_stem().and_then(|stem| stem.to_str()?.parse().ok()).map(RunNumber);
            numbers.extend(number.filter(|&number| self.run_path(number) == path));
        }
        numbers.sort();
        Ok(numbers)
    }

    pub fn run(&self, number: RunNumber) -> Result<Run, Error> {
        Run::open(&self.run_path(number), number)
    }

    /// All finished runs, ascending. Where the index cannot be used, as in a read-only database, the
    /// run files answer.
    pub fn catalogue(&self) -> Result<Vec<CatalogueEntry>, Error> {
        let index = Index::open(&self.folder).ok();
        let describe = |number| {
            let path = self.run_path(number);
            if let Some(info) = index.as_ref().and_then(|index| index.describe(number, &path)) {
                return Ok(info);
            }
            let info = read_json(&FrameReader::open(&path)?, FrameKind::Info)?;
            if let Some(index) = &index {
                index.remember(number, &path, &info);
            }
            Ok(info)
        };
        Ok(self
            .run_numbers()?
            .into_iter()
            .map(|number| CatalogueEntry { number, info: describe(number) })
            .collect())
    }

    /// Drops from `records` those whose address space, in their phase, executed no byte of `ranges`.
    /// The bitmaps answer this without reading any counts; if the index cannot be used, all records stay.
    pub fn narrow(&self, run: &Run, records: &mut Vec<Record>, ranges: &[CodeRange]) {
        let _ = Index::with(&self.folder, |index| index.narrow(run, records, ranges));
    }

    /// Gives a complete run file the next free number.
    pub(crate) fn publish(&self, mut draft: NamedTempFile) -> Result<RunNumber, Error> {
        let mut number = self.run_numbers()?.last().copied().unwrap_or(RunNumber(0));
        loop {
            let used_up =
                || Error::io("number a run in", &self.folder)(io::Error::other("no number is left"));
            number.0 = number.0.checked_add(1).ok_or_else(used_up)?;
            let path = self.run_path(number);
            match draft.persist_noclobber(&path) {
                Ok(_) => return Ok(number),
                Err(taken) if taken.error.kind() == io::ErrorKind::AlreadyExists => draft = taken.file,
                Err(failure) => return Err(Error::io("write", &path)(failure.error)),
            }
        }
    }

    /// Waits for the lock of that name, which lasts as long as the returned file.
    pub(crate) fn lock(&self, name: &str) -> Result<File, Error> {
        let path = self.folder.join(name);
        File::create(&path).and_then(|file| file.lock().map(|()| file)).map_err(Error::io("lock", &path))
    }

    pub(crate) fn run_path(&self, number: RunNumber) -> PathBuf {
        self.folder.join(RUNS).join(format!("{number}.run"))
    }

    /// A file that is deleted unless it is given a name, locked for as long as its writer lives.
    pub fn new_draft(&self) -> Result<NamedTempFile, Error> {
        let folder = self.folder.join(DRAFTS);
        let draft = tempfile::Builder::new().permissions(Permissions::from_mode(0o666)).tempfile_in(&folder);
        let draft = draft.map_err(Error::io("write in", &folder))?;
        // On a file system without locks, nobody can take the draft for abandoned either.
        let _ = draft.as_file().try_lock();
        Ok(draft)
    }

    /// Deletes what writers that were killed left behind.
    pub(crate) fn remove_abandoned_drafts(&self) {
        // One that is young and empty may be just about to get its lock.
        let is_old = |file: &File| {
            file.metadata().is_ok_and(|file| {
                let age = file.modified().map(|time| time.elapsed());
                file.len() != 0 || matches!(age, Ok(Ok(age)) if age > Duration::from_secs(60))
            })
        };
        for entry in fs::read_dir(self.folder.join(DRAFTS)).into_iter().flatten().flatten() {
            if File::open(entry.path()).is_ok_and(|file| is_old(&file) && file.try_lock().is_ok()) {
                let _ = fs::remove_file(entry.path());
            }
        }
    }
}
