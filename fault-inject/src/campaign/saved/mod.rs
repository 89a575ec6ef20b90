//! What a campaign keeps in the database, so that it has the same fault-free run on another day or node.

mod envelope;
mod fault_free;
mod request;

use std::ffi::OsString;
use std::fs::{self, File};
use std::io::{self, Write};
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use coverage_db::ContentHash;
use guest::session::Inputs;
use serde::{Deserialize, Serialize};

use self::envelope::{Unreadable, decode, encode};
pub use self::fault_free::FaultFree;
use self::fault_free::identify;
pub use self::request::Request;
use crate::{Baseline, Error};

/// The folder `campaigns` of a database.
pub struct Store {
    folder: PathBuf,
}

/// How far the shards of one command line have come.
#[derive(Serialize, Deserialize)]
pub struct Ledger {
    pub fault_free: String,
    /// As `--shard` takes them.
    pub finished: Vec<String>,
    /// The size and hash of the rows in the database, once all are there.
    rows: Option<(u64, [u8; 32])>,
}

impl Ledger {
    pub fn new(fault_free: &str) -> Self {
        Self { fault_free: fault_free.to_owned(), finished: Vec::new(), rows: None }
    }
}

impl Store {
    pub fn in_database(folder: &Path) -> Self {
        Self { folder: folder.join("campaigns") }
    }

    /// For the ledger, results or Slurm folder with that key.
    pub fn path(&self, key: &str, extension: &str) -> PathBuf {
        self.folder.join(format!("{key}.{extension}"))
    }

    fn copies(&self) -> PathBuf {
        self.folder.join("files")
    }

    /// Makes the folder, and keeps other processes from beginning a campaign until the file is dropped.
    pub fn lock(&self) -> Result<File, Error> {
        // It holds the environment, and copies of files that others may not read.
        let made = fs::DirBuilder::new().recursive(true).mode(0o700).create(self.copies());
        let file = made
            .and_then(|()| File::create(self.folder.join("lock")))
            .map_err(Error::file("write in", &self.folder))?;
        let _ = file.lock();
        Ok(file)
    }

    /// Copies the files that the run read, and has it read the copies from now on.
    pub fn save(&self, baseline: &mut Baseline, kernel_modules: Option<&Path>) -> Result<FaultFree, Error> {
        baseline.inputs.keep_files(&self.copies())?;
        let options = baseline.setting.options;
        let model = options.machine.model.unwrap_or_else(tracer::CpuModel::best_for_host);
        let mut request = Request::of(options);
        request.cpu = Some(model.to_string());
        let mut saved = FaultFree {
            id: identify(&request, baseline),
            request,
            kernel: baseline.setting.kernel.path().into(),
            kernel_modules: kernel_modules
                .and_then(|path| std::path::absolute(path).ok())
                .map(OsString::from),
            inputs: baseline.inputs.clone().into(),
        };
        // One with the same id differs at most in the times of files. Rows of its own may exist, so its inputs stay.
        if let Ok(earlier) = self.load(&saved.id) {
            baseline.inputs = Inputs::clone(&earlier.inputs);
            saved.inputs = earlier.inputs;
            if saved.request.differences(&earlier.request).is_empty() {
                return Ok(saved);
            }
        }
        self.replace(&self.path(&saved.id, "setting"), &encode(&saved))?;
        Ok(saved)
    }

    pub fn has(&self, id: &str) -> bool {
        id.bytes().all(|byte| byte.is_ascii_hexdigit()) && self.path(id, "setting").exists()
    }

    pub fn load(&self, id: &str) -> Result<FaultFree, Error> {
        if !self.has(id) {
            return Err(Error::Campaign(format!(
                "{} does not have the fault-free run {id:?} of these results; give the --db that the campaign had",
                self.folder.display()
            )));
        }
        let path = self.path(id, "setting");
        let bytes = fs::read(&path).map_err(Error::file("read", &path))?;
        let mut saved: FaultFree =
            decode(&bytes).map_err(|problem| Error::Campaign(format!("{} {problem}", path.display())))?;
        let found = Arc::make_mut(&mut saved.inputs).find_files(&self.copies());
        found.map_err(|error| Error::Campaign(format!("{error}; begin anew with --restart")))?;
        Ok(saved)
    }

    /// A ledger only spares work, so one that cannot be read is none.
    pub fn ledger(&self, key: &str) -> Option<Ledger> {
        decode(&fs::read(self.path(key, "ledger")).ok()?).ok()
    }

    pub fn put_ledger(&self, key: &str, ledger: &Ledger) -> Result<(), Error> {
        self.replace(&self.path(key, "ledger"), &encode(ledger))
    }

    /// Lets [`damaged_files`](Self::damaged_files) vouch for the rows of that key as they are now.
    pub fn seal_rows(&self, key: &str, ledger: &mut Ledger) {
        ledger.rows = size_and_hash(&self.path(key, "jsonl"));
    }

    /// Reads every byte of the settings, ledgers, copies and finished rows.
    pub fn damaged_files(&self) -> Result<Vec<PathBuf>, Error> {
        let copies = coverage_db::damaged_copies(&self.copies())?;
        let mut damaged: Vec<_> = copies.into_iter().map(|(path, _)| path).collect();
        for path in fs::read_dir(&self.folder).into_iter().flatten().flatten().map(|entry| entry.path()) {
            let read = || fs::read(&path).map_err(Error::file("read", &path));
            let found = match path.extension().and_then(|it| it.to_str()) {
                Some("setting") => decode::<FaultFree>(&read()?).map(|_| None),
                Some("ledger") => decode::<Ledger>(&read()?).map(|ledger| ledger.rows),
                _ => continue,
            };
            let rows = path.with_extension("jsonl");
            match found {
                Err(Unreadable::Damaged) => damaged.push(path),
                Err(newer) => return Err(Error::Campaign(format!("{} {newer}", path.display()))),
                // Rows of another size are being made again.
                Ok(Some(then)) if size_and_hash(&rows).is_some_and(|now| now.0 == then.0 && now != then) => {
                    damaged.push(rows)
                }
                Ok(_) => {}
            }
        }
        Ok(damaged)
    }

    fn replace(&self, path: &Path, bytes: &[u8]) -> Result<(), Error> {
        let write = || -> io::Result<()> {
            let mut draft = tempfile::NamedTempFile::new_in(&self.folder)?;
            draft.write_all(bytes)?;
            draft.persist(path).map(drop).map_err(|failure| failure.error)
        };
        write().map_err(Error::file("write", path))
    }
}

fn size_and_hash(path: &Path) -> Option<(u64, [u8; 32])> {
    Some((path.metadata().ok()?.len(), ContentHash::of_file(path).ok()?.into()))
}
