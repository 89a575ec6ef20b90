//! A folder for runs that are not kept. It lies in the database, which guests do not see.

use std::fs::{self, File};
use std::io;
use std::path::Path;

use coverage_db::Database;
use tempfile::TempDir;

const PREFIX: &str = "fault-free-";
/// Its owner holds a lock on this file.
const IN_USE: &str = "in-use";

pub(crate) struct Scratch {
    folder: TempDir,
    _lock: File,
}

impl Scratch {
    /// Also removes those whose owners were killed.
    pub(crate) fn new(database: &Database) -> io::Result<Self> {
        for entry in fs::read_dir(database.folder())?.flatten() {
            if entry.file_name().as_encoded_bytes().starts_with(PREFIX.as_bytes())
                && File::options()
                    .write(true)
                    .open(entry.path().join(IN_USE))
                    .is_ok_and(|it| it.try_lock().is_ok())
            {
                let _ = fs::remove_dir_all(entry.path());
            }
        }
        let folder = TempDir::with_prefix_in(PREFIX, database.folder())?;
        // It gets its name only once it is locked, and none on a file system without locks.
        let draft = folder.path().join("draft");
        let lock = File::create(&draft)?;
        if lock.try_lock().is_ok() {
            fs::rename(draft, folder.path().join(IN_USE))?;
        }
        Ok(Self { folder, _lock: lock })
    }

    pub(crate) fn path(&self) -> &Path {
        self.folder.path()
    }
}
