//! The cache's folders, which several processes share and any of them may leave at any moment.
//!
//! An entry is built out of sight under its area's lock, synced, and renamed into place. So an entry
//! that exists is whole, and reading one takes no lock. The next writer clears what a killed one left.

use std::fmt;
use std::fs::{self, File, TryLockError};
use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use super::error::At;
use super::{Progress, Report, Result};

/// How many entries an area keeps of those that can be made again without a download.
const DERIVED_ENTRIES: usize = 16;

pub(super) struct Area {
    directory: PathBuf,
}

/// The right to write to an area, with an empty folder to prepare things in.
pub(super) struct Writer {
    scratch: PathBuf,
    _lock: File,
}

impl Area {
    pub(super) fn new(directory: PathBuf) -> Self {
        Self { directory }
    }

    pub(super) fn path(&self, name: &str) -> PathBuf {
        self.directory.join(name)
    }

    pub(super) fn holds(&self, path: &Path) -> bool {
        self.directory.canonicalize().is_ok_and(|directory| path.starts_with(directory))
    }

    /// Sorted by name.
    pub(super) fn entries(&self) -> Vec<PathBuf> {
        let mut entries = list(&self.directory);
        entries.retain(|path| !name_of(path).starts_with('.'));
        entries
    }

    /// The folder `name`, which `build` fills unless it exists.
    pub(super) fn entry(
        &self,
        name: &str,
        progress: Report,
        build: impl FnOnce(&Path, Report) -> Result<()>,
    ) -> Result<PathBuf> {
        let entry = self.path(name);
        if !entry.exists() {
            let writer = self.lock(progress)?;
            if !entry.exists() {
                build(writer.scratch(), progress)?;
                publish(writer.scratch(), &entry)?;
            }
        }
        Ok(entry)
    }

    /// Like [`Self::entry`], but a new one displaces the one that has gone unused for longest.
    pub(super) fn derived(
        &self,
        name: &str,
        progress: Report,
        build: impl FnOnce(&Path, Report) -> Result<()>,
    ) -> Result<PathBuf> {
        let entry = self.entry(name, progress, |folder, progress| {
            build(folder, progress)?;
            let mut entries = self.entries();
            entries.sort_by_cached_key(|path| path.metadata().and_then(|data| data.modified()).ok());
            for old in entries.iter().rev().skip(DERIVED_ENTRIES - 1) {
                self.remove(old)?;
            }
            Ok(())
        })?;
        // A cache that can only be read still works.
        let _ = File::open(&entry).and_then(|folder| folder.set_modified(SystemTime::now()));
        Ok(entry)
    }

    pub(super) fn discard(&self, name: &str) -> Result<()> {
        let _writer = self.lock(&mut |_| ())?;
        let entry = self.path(name);
        if entry.exists() { self.remove(&entry) } else { Ok(()) }
    }

    /// Creates or replaces a small file.
    pub(super) fn write(&self, name: &str, contents: &str) -> Result<()> {
        let writer = self.lock(&mut |_| ())?;
        let file = writer.scratch().join(name);
        fs::write(&file, contents).in_cache(&file)?;
        publish(&file, &self.path(name))
    }

    pub(super) fn lock(&self, progress: Report) -> Result<Writer> {
        let path = self.path(".lock");
        fs::create_dir_all(&self.directory).in_cache(&self.directory)?;
        let lock = File::options().create(true).append(true).open(&path).in_cache(&path)?;
        match lock.try_lock() {
            Ok(()) => {}
            Err(TryLockError::WouldBlock) => {
                progress(Progress { step: "Waiting for another ringcov to fill the cache", bytes: None });
                lock.lock().in_cache(&path)?;
            }
            Err(TryLockError::Error(error)) => return Err(error).in_cache(&path),
        }
        // A killed writer's download may still be running, so each has a folder of its own.
        let _ = fs::remove_dir_all(self.partial());
        let scratch = self.partial().join(std::process::id().to_string());
        fs::create_dir_all(&scratch).in_cache(&scratch)?;
        Ok(Writer { scratch, _lock: lock })
    }

    /// Moves an entry to where the lock's holder will delete it, so that none is seen half gone.
    fn remove(&self, entry: &Path) -> Result<()> {
        fs::rename(entry, self.partial().join(format!("old-{}", name_of(entry)))).in_cache(entry)
    }

    fn partial(&self) -> PathBuf {
        self.path(".partial")
    }
}

impl Writer {
    pub(super) fn scratch(&self) -> &Path {
        &self.scratch
    }
}

impl Drop for Writer {
    fn drop(&mut self) {
        let _ = self.scratch.parent().map(fs::remove_dir_all);
    }
}

/// Renames a file or a folder, once its contents would survive a power cut.
pub(super) fn publish(from: &Path, to: &Path) -> Result<()> {
    let sync = || -> io::Result<()> {
        let inside = list(from);
        if inside.iter().any(|path| path.is_dir()) {
            return Ok(rustix::fs::syncfs(File::open(from)?)?);
        }
        inside.iter().map(PathBuf::as_path).chain([from]).try_for_each(|path| File::open(path)?.sync_all())
    };
    sync().and_then(|()| fs::rename(from, to)).in_cache(to)
}

/// A directory's entries, sorted. None if it cannot be read.
pub(super) fn list(directory: &Path) -> Vec<PathBuf> {
    let mut paths: Vec<_> =
        fs::read_dir(directory).into_iter().flatten().flatten().map(|entry| entry.path()).collect();
    paths.sort();
    paths
}

/// The last component, or nothing if that is not UTF-8.
pub(super) fn name_of(path: &Path) -> &str {
    path.file_name().and_then(|name| name.to_str()).unwrap_or_default()
}

/// Names the state of some files without reading them.
pub(super) struct Stamp(blake3::Hash);

impl Stamp {
    pub(super) fn of(paths: impl IntoIterator<Item = impl AsRef<Path>>) -> Self {
        let mut hasher = blake3::Hasher::new();
        for path in paths {
            let path = path.as_ref();
            hasher.update(path.as_os_str().as_encoded_bytes()).update(&[0]);
            if let Ok(data) = path.metadata() {
                let times = [data.mtime(), data.mtime_nsec(), data.ctime(), data.ctime_nsec()];
                hasher.update([data.ino(), data.size()].map(u64::to_le_bytes).as_flattened());
                hasher.update(times.map(i64::to_le_bytes).as_flattened());
            }
        }
        Self(hasher.finalize())
    }
}

impl fmt::Display for Stamp {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0.to_hex()[..32])
    }
}
