//! Removing runs, and finding and setting aside what is damaged.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::io::ErrorKind;
use std::path::{Path, PathBuf};

use crate::database::{DRAFTS, FILES};
use crate::index::{self, Index};
use crate::seal::Seal;
use crate::transfer::{KERNELS, kernel_key};
use crate::{ContentHash, Database, Error, RunNumber};

#[derive(Debug, Default)]
pub struct Findings {
    pub sound_runs: usize,
    pub unreadable_runs: Vec<(RunNumber, Error)>,
    /// Each with the name of its module, if a run has one for it.
    pub damaged_copies: Vec<(PathBuf, Option<String>)>,
    pub is_index_damaged: bool,
    /// The names of the modules.
    pub missing_copies: Vec<String>,
}

impl Database {
    /// Deletes runs, and the copies that no other run needs.
    pub fn remove(&self, numbers: &[RunNumber]) -> Result<(), Error> {
        for path in numbers.iter().map(|&number| self.run_path(number)) {
            fs::remove_file(&path).map_err(Error::io("delete", &path))?;
        }
        self.delete_index()?;
        self.delete_unused_copies()
    }

    /// Reads every byte of every run, of every copy and of the index.
    pub fn check(&self) -> Result<Findings, Error> {
        let mut findings = Findings::default();
        let mut copies = BTreeMap::new();
        for number in self.run_numbers()? {
            match self.run(number).and_then(|run| run.verify().map(|()| run)) {
                Ok(run) => {
                    findings.sound_runs += 1;
                    copies.extend(self.copies_of(&run));
                }
                Err(error) => findings.unreadable_runs.push((number, error)),
            }
        }
        for (path, hash) in damaged_copies(&self.folder().join(FILES))? {
            findings.damaged_copies.push((path, copies.get(&hash).cloned()));
        }
        copies.retain(|&hash, _| !self.kept_path(hash).exists());
        findings.missing_copies = copies.into_values().collect();
        // A database that cannot be written has nobody to wait for.
        let _lock = self.lock("index.lock");
        findings.is_index_damaged = Seal::of(&self.folder().join(index::FOLDER)).holds() == Some(false);
        Ok(findings)
    }

    /// Makes the catalogue and the bitmaps anew from the run files.
    pub fn rebuild_index(&self) -> Result<(), Error> {
        self.delete_index()?;
        let numbers = self.catalogue()?.into_iter().map(|entry| entry.number);
        Index::with(self.folder(), |index| {
            numbers.into_iter().try_for_each(|it| index.add_bitmaps(&self.run(it)?))
        })
    }

    /// Moves a damaged file to where no command reads it, and returns its new path.
    pub fn set_aside(&self, path: &Path) -> Result<PathBuf, Error> {
        let folder = self.folder().join("damaged");
        let name = path.file_name().unwrap_or_default().display();
        let free = (1_u64..).map(|number| folder.join(format!("{name}.{number}"))).find(|it| !it.exists());
        let place = free.expect("a folder holds fewer files");
        fs::create_dir_all(&folder)
            .and_then(|()| fs::rename(path, &place))
            .map_err(Error::io("move", path))?;
        Ok(place)
    }

    /// The next command that needs the index makes it again.
    fn delete_index(&self) -> Result<(), Error> {
        let _lock = self.lock("index.lock")?;
        let path = self.folder().join(index::FOLDER);
        match fs::remove_dir_all(&path) {
            Err(error) if error.kind() != ErrorKind::NotFound => Err(Error::io("delete", &path)(error)),
            _ => Ok(()),
        }
    }

    /// Does nothing while a run is being written or cannot be read, since its needs are unknown.
    fn delete_unused_copies(&self) -> Result<(), Error> {
        let list = |part| fs::read_dir(self.folder().join(part)).into_iter().flatten().flatten();
        let _lock = self.lock("import.lock")?;
        self.remove_abandoned_drafts();
        let numbers = self.run_numbers()?;
        let mut needed = BTreeSet::new();
        for &number in &numbers {
            let Ok(run) = self.run(number) else { return Ok(()) };
            needed.extend(self.copies_of(&run).into_iter().map(|(hash, _)| self.kept_path(hash)));
            let kernel = self.kept_kernel(kernel_key(&run.info.kernel));
            let image = fs::read_link(&kernel).ok();
            needed.extend(image.and_then(|it| Some(self.folder().join(FILES).join(it.file_name()?))));
            needed.insert(kernel);
        }
        let copies = list(FILES).chain(list(KERNELS)).map(|entry| entry.path());
        let unused: Vec<_> = copies.filter(|path| !needed.contains(path)).collect();
        if list(DRAFTS).next().is_some() || self.run_numbers()? != numbers {
            return Ok(());
        }
        unused.iter().try_for_each(|path| fs::remove_file(path).map_err(Error::io("delete", path)))
    }
}

/// Of the files in a folder that have a hash for their name, those whose content has another.
pub fn damaged_copies(folder: &Path) -> Result<Vec<(PathBuf, ContentHash)>, Error> {
    let mut damaged = Vec::new();
    for entry in fs::read_dir(folder).into_iter().flatten().flatten() {
        let Ok(hash) = ContentHash::try_from(entry.file_name().to_string_lossy().into_owned()) else {
            continue;
        };
        match ContentHash::of_file(&entry.path()) {
            Ok(found) if found != hash => damaged.push((entry.path(), hash)),
            Err(error) if error.kind() != ErrorKind::NotFound => {
                return Err(Error::io("read", &entry.path())(error));
            }
            _ => {}
        }
    }
    Ok(damaged)
}
