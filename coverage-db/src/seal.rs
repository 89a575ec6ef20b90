//! A checksum of all of the index's files, kept while sled is closed.
//!
//! sled checks only what it reads, and may lose writes in a crash. An index whose seal is missing or broken is not used.

use std::fs::{self, File};
use std::io::{self, Read};
use std::path::{Path, PathBuf};

pub(crate) struct Seal {
    index: PathBuf,
}

impl Seal {
    pub(crate) fn of(index: &Path) -> Self {
        Self { index: index.to_owned() }
    }

    fn path(&self) -> PathBuf {
        self.index.join("seal")
    }

    /// `None` if there is no seal, as after a crash.
    pub(crate) fn holds(&self) -> Option<bool> {
        let kept = fs::read(self.path()).ok().filter(|kept| !kept.is_empty())?;
        Some(self.checksum().is_ok_and(|now| kept == now))
    }

    pub(crate) fn remove(&self) {
        let _ = fs::remove_file(self.path());
    }

    /// Call when sled has been dropped.
    pub(crate) fn put(&self) -> io::Result<()> {
        // Its threads hold this lock until their last write.
        File::open(self.index.join("db"))?.lock()?;
        fs::write(self.path(), self.checksum()?)
    }

    fn checksum(&self) -> io::Result<[u8; 4]> {
        let (mut hasher, mut buffer) = (crc32fast::Hasher::new(), vec![0; 128 << 10]);
        let mut left = vec![self.index.clone()];
        while let Some(path) = left.pop() {
            if path.is_dir() {
                left.extend(fs::read_dir(&path)?.flatten().map(|entry| entry.path()));
                left.sort();
            } else if path != self.path() {
                let mut file = File::open(&path)?;
                while let size @ 1.. = file.read(&mut buffer)? {
                    hasher.update(&buffer[..size]);
                }
            }
        }
        Ok(hasher.finalize().to_le_bytes())
    }
}
