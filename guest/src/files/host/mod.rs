//! All access to the host's files. This file reads; [`changes`] writes.
//!
//! Paths here are absolute and free of `..`, and are opened one name at a time without following
//! symbolic links. So a path means the place that it spells, whatever the guest or another process has
//! put on the way, and may be of any length. Few descriptors stay open, however many files the guest uses.

mod bounds;
mod changes;
mod record;

use std::cell::RefCell;
use std::collections::{BTreeSet, VecDeque};
use std::ffi::{OsStr, OsString};
use std::fs::File;
use std::io;
use std::os::fd::OwnedFd;
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use rustc_hash::FxHashMap;
use rustix::fs::{self, AtFlags, FileType, Mode, OFlags, Stat};
use serde::{Deserialize, Serialize};

use super::node::{Owner, Time};
use super::{Errno, Result, ViewError};
use bounds::Bounds;
pub(super) use bounds::{KERNEL_DIRECTORIES, MAX_FOLLOWED_LINKS, real_path};
pub(super) use changes::Edit;
pub(crate) use record::{HostLog, HostRecord};

const MAX_OPEN_FILES: usize = 32;
const MAX_HELD_FILES: usize = 128;

/// What tells one content of one host file from another.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(super) struct Stamp {
    device: u64,
    inode: u64,
    pub(super) size: u64,
    pub(super) modified: Time,
}

impl Stamp {
    fn of(stat: &Stat) -> Self {
        let modified =
            Time { seconds: stat.st_mtime, nanoseconds: stat.st_mtime_nsec.try_into().unwrap_or(0) };
        Self { device: stat.st_dev, inode: stat.st_ino, size: stat.st_size.try_into().unwrap_or(0), modified }
    }
}

/// A regular file as it was first seen.
#[derive(Clone)]
pub(super) struct HostFile {
    pub(super) path: Arc<Path>,
    pub(super) stamp: Stamp,
}

/// A file that is kept open because its name is going.
#[derive(Clone)]
pub(super) struct HeldFile {
    file: Arc<File>,
    _counted: Arc<()>,
}

impl HeldFile {
    pub(super) fn read(&self, offset: u64, buffer: &mut [u8]) -> Result<()> {
        self.file.read_exact_at(buffer, offset).map_err(errno)
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(super) enum FoundKind {
    File,
    Directory,
    Link(OsString),
    /// A mount of `proc`, `sysfs` or their like, wherever it is.
    KernelDirectory,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) struct Found {
    pub(super) kind: FoundKind,
    pub(super) permissions: u32,
    pub(super) owner: Owner,
    pub(super) links: u32,
    pub(super) stamp: Stamp,
}

#[derive(Clone)]
struct OpenFile {
    /// Device, inode, and whether it is open for writing.
    key: (u64, u64, bool),
    file: Arc<File>,
}

#[derive(Clone)]
pub(super) struct Host {
    bounds: Arc<Bounds>,
    last_directory: RefCell<Option<(PathBuf, Arc<OwnedFd>)>>,
    /// The one used last comes first.
    open_files: RefCell<VecDeque<OpenFile>>,
    /// Each held file has a clone.
    held_files: Arc<()>,
    is_kernel_device: RefCell<FxHashMap<u64, bool>>,
    changed_files: RefCell<BTreeSet<PathBuf>>,
    log: HostLog,
}

pub(super) fn caller() -> Owner {
    Owner { user: rustix::process::geteuid().as_raw(), group: rustix::process::getegid().as_raw() }
}

fn errno(error: io::Error) -> Errno {
    Errno::from_io_error(&error).unwrap_or(Errno::IO)
}

fn split(path: &Path) -> (&Path, &OsStr) {
    path.parent().zip(path.file_name()).unwrap_or((path, OsStr::new(".")))
}

fn open_at(directory: &OwnedFd, name: &OsStr, flags: OFlags) -> Result<OwnedFd> {
    // Should a FIFO or terminal have taken a file's place, opening it must have no effect.
    let flags = flags | OFlags::NOFOLLOW | OFlags::CLOEXEC | OFlags::NONBLOCK | OFlags::NOCTTY;
    fs::openat(directory, name, flags, Mode::RUSR | Mode::WUSR)
}

fn open_directory(path: &Path) -> Result<OwnedFd> {
    let flags = OFlags::PATH | OFlags::DIRECTORY | OFlags::CLOEXEC;
    let root = fs::open("/", flags, Mode::empty())?;
    path.iter().skip(1).try_fold(root, |directory, name| open_at(&directory, name, flags))
}

fn is_gone(error: Errno) -> bool {
    matches!(error, Errno::NOENT | Errno::NOTDIR | Errno::LOOP)
}

impl Host {
    pub(super) fn new(
        writable: &[PathBuf],
        hidden: &[PathBuf],
        log: HostLog,
    ) -> std::result::Result<Self, ViewError> {
        let mut bounds = Bounds::new(writable, hidden)?;
        log.settle_hidden(&mut bounds.hidden);
        Ok(Self {
            log,
            bounds: Arc::new(bounds),
            last_directory: RefCell::default(),
            open_files: RefCell::default(),
            held_files: Arc::default(),
            is_kernel_device: RefCell::default(),
            changed_files: RefCell::default(),
        })
    }

    pub(super) fn writable(&self) -> &[PathBuf] {
        &self.bounds.writable
    }

    pub(super) fn is_hidden(&self, path: &Path) -> bool {
        self.bounds.hidden.contains(path)
    }

    pub(super) fn holds_hidden(&self, directory: &Path) -> bool {
        self.bounds.hidden.iter().any(|hidden| hidden.parent() == Some(directory))
    }

    pub(super) fn changed_files(&self) -> Vec<PathBuf> {
        self.changed_files.borrow().iter().cloned().collect()
    }

    pub(super) fn record(&self) -> Option<HostRecord> {
        self.log.noted()
    }

    pub(super) fn close_files(&self) {
        self.open_files.take();
    }

    fn directory(&self, path: &Path) -> Result<Arc<OwnedFd>> {
        let mut last = self.last_directory.borrow_mut();
        match &*last {
            Some((known, directory)) if known.as_os_str() == path.as_os_str() => Ok(directory.clone()),
            _ => Ok(last.insert((path.to_owned(), Arc::new(open_directory(path)?))).1.clone()),
        }
    }

    /// What is at a path, unless it is nothing, a special file, or one of the host kernel's.
    pub(super) fn find(&self, path: &Path) -> Result<Option<Found>> {
        self.log.find(path, || match self.examine(path) {
            Err(error) if is_gone(error) => Ok(None),
            result => result,
        })
    }

    fn examine(&self, path: &Path) -> Result<Option<Found>> {
        let (parent, name) = split(path);
        let directory = self.directory(parent)?;
        let stat = fs::statat(&directory, name, AtFlags::SYMLINK_NOFOLLOW)?;
        let known = self.is_kernel_device.borrow().get(&stat.st_dev).copied();
        let of_kernel = match known {
            Some(of_kernel) => of_kernel,
            None => bounds::is_of_kernel(&open_at(&directory, name, OFlags::PATH)?)?,
        };
        self.is_kernel_device.borrow_mut().insert(stat.st_dev, of_kernel);
        let kind = match (FileType::from_raw_mode(stat.st_mode), of_kernel) {
            (FileType::Directory, true) => FoundKind::KernelDirectory,
            (FileType::Directory, false) => FoundKind::Directory,
            (FileType::RegularFile, false) => FoundKind::File,
            (FileType::Symlink, false) => FoundKind::Link(OsString::from_vec(
                fs::readlinkat(&directory, name, Vec::new())?.into_bytes(),
            )),
            _ => return Ok(None),
        };
        Ok(Some(Found {
            kind,
            permissions: stat.st_mode & 0o7777,
            owner: Owner { user: stat.st_uid, group: stat.st_gid },
            links: stat.st_nlink.try_into().unwrap_or(u32::MAX),
            stamp: Stamp::of(&stat),
        }))
    }

    pub(super) fn sorted_names(&self, path: &Path) -> Result<Vec<OsString>> {
        self.log.list(path, || self.list(path))
    }

    fn list(&self, path: &Path) -> Result<Vec<OsString>> {
        let flags = OFlags::RDONLY | OFlags::DIRECTORY;
        let directory = match self.directory(path).and_then(|found| open_at(&found, OsStr::new("."), flags)) {
            Err(error) if is_gone(error) => return Ok(Vec::new()),
            result => result?,
        };
        let mut names = Vec::new();
        for entry in fs::Dir::new(directory)? {
            match entry?.file_name().to_bytes() {
                b"." | b".." => {}
                name => names.push(OsStr::from_bytes(name).to_owned()),
            }
        }
        names.sort_unstable();
        Ok(names)
    }

    fn is_unchanged(&self, file: &HostFile) -> bool {
        matches!(self.find(&file.path), Ok(Some(found)) if found.stamp == file.stamp)
    }

    /// The file, if its path still leads to it and it has not changed.
    pub(super) fn verify(&self, file: &HostFile) -> Result<Found> {
        self.find(&file.path)?.filter(|found| found.stamp == file.stamp).ok_or_else(|| self.changed(file))
    }

    /// The guest may have cached some of the old content, and a mixture would be a plausible lie.
    fn changed(&self, file: &HostFile) -> Errno {
        self.changed_files.borrow_mut().insert(file.path.to_path_buf());
        Errno::IO
    }

    fn open(&self, file: &HostFile, for_writing: bool) -> Result<Arc<File>> {
        let key = (file.stamp.device, file.stamp.inode, for_writing);
        let mut open_files = self.open_files.borrow_mut();
        let index = open_files.iter().position(|open| open.key == key);
        let open = match index.and_then(|index| open_files.remove(index)) {
            Some(open) => open,
            None if let Some(copy) = self.log.copy_of(&file.path) => {
                OpenFile { key, file: Arc::new(File::open(copy).map_err(errno)?) }
            }
            None => {
                self.verify(file)?;
                let (parent, name) = split(&file.path);
                let flags = if for_writing { OFlags::WRONLY } else { OFlags::RDONLY };
                let opened = open_at(&*self.directory(parent)?, name, flags)?;
                if Stamp::of(&fs::fstat(&opened)?) != file.stamp {
                    return Err(self.changed(file));
                }
                self.log.note_read(&file.path);
                OpenFile { key, file: Arc::new(opened.into()) }
            }
        };
        open_files.truncate(MAX_OPEN_FILES - 1);
        open_files.push_front(open.clone());
        Ok(open.file)
    }

    /// Fills `buffer` with bytes that the file had when it was first seen.
    pub(super) fn read(&self, file: &HostFile, offset: u64, buffer: &mut [u8]) -> Result<()> {
        let open = self.open(file, false)?;
        let read = open.read_exact_at(buffer, offset);
        if self.log.copy_of(&file.path).is_none() && Stamp::of(&fs::fstat(&open)?) != file.stamp {
            return Err(self.changed(file));
        }
        read.map_err(errno)
    }

    /// Keeps a file open, unless too many are.
    pub(super) fn hold(&self, file: &HostFile) -> Result<Option<HeldFile>> {
        if Arc::strong_count(&self.held_files) > MAX_HELD_FILES {
            return Ok(None);
        }
        // Removing a file that has changed is no failure to report.
        if !self.is_unchanged(file) {
            return Err(Errno::IO);
        }
        let held = HeldFile { file: self.open(file, false)?, _counted: self.held_files.clone() };
        let identity = (file.stamp.device, file.stamp.inode);
        self.open_files.borrow_mut().retain(|open| (open.key.0, open.key.1) != identity);
        Ok(Some(held))
    }
}
