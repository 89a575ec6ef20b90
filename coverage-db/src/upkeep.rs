//! Removing runs, and finding and setting aside what is damaged.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::io::ErrorKind;
use std::path::PathBuf;

use crate::database::{DRAFTS, FILES};
use crate::transfer::{KERNELS, kernel_key};
use crate::{ContentHash, Database, Error, RunNumber, index};

#[derive(Debug, Default)]
pub struct Findings {
    pub sound_runs: usize,
    pub unreadable_runs: Vec<(RunNumber, Error)>,
    /// Each with the name of its module.
    pub damaged_copies: Vec<(PathBuf, String)>,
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

    /// Reads every byte of every run, and of the copies that they need.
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
        for (hash, name) in copies {
            let path = self.kept_path(hash);
            match ContentHash::of_file(&path) {
                Ok(found) if found == hash => {}
                Ok(_) => findings.damaged_copies.push((path, name)),
                Err(error) if error.kind() == ErrorKind::NotFound => findings.missing_copies.push(name),
                Err(error) => return Err(Error::io("read", &path)(error)),
            }
        }
        Ok(findings)
    }

    /// Moves a damaged file to where no command reads it, and returns its new path.
    pub fn set_aside(&self, path: &std::path::Path) -> Result<PathBuf, Error> {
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
    pub fn delete_index(&self) -> Result<(), Error> {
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
            needed.insert(self.kept_kernel(kernel_key(&run.info.kernel)));
        }
        let copies = list(FILES).chain(list(KERNELS)).map(|entry| entry.path());
        let unused: Vec<_> = copies.filter(|path| !needed.contains(path)).collect();
        if list(DRAFTS).next().is_some() || self.run_numbers()? != numbers {
            return Ok(());
        }
        unused.iter().try_for_each(|path| fs::remove_file(path).map_err(Error::io("delete", path)))
    }
}
