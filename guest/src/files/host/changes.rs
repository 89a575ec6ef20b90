//! Every change that a guest can make to the host.
//!
//! The tree asks only for changes in writable directories, but nothing here trusts it: each function
//! checks its paths against the bounds.

use std::ffi::OsStr;
use std::fs::File;
use std::ops::Range;
use std::os::fd::{AsRawFd, OwnedFd};
use std::os::unix::fs::FileExt;
use std::path::Path;

use rustix::fs::{self, AtFlags, FallocateFlags, FileType, Mode, OFlags, RenameFlags, Timespec, Timestamps};

use super::{Host, HostFile, Stamp, errno, open_at, open_directory, split};
use crate::files::{Errno, NewTime, Result};

/// A change to a regular file's content.
pub(in crate::files) enum Edit<'a> {
    Write {
        offset: u64,
        data: &'a [u8],
    },
    /// Bytes that the file has.
    Zero(Range<u64>),
    Resize(u64),
}

fn apply(file: &File, edit: &Edit) -> Result<()> {
    // Going beyond the caller's `ulimit -f` would kill us with SIGXFSZ.
    let check_end = |end| match rustix::process::getrlimit(rustix::process::Resource::Fsize).current {
        Some(limit) if end > limit => Err(Errno::FBIG),
        _ => Ok(()),
    };
    match edit {
        Edit::Write { offset, data } => {
            check_end(offset + data.len() as u64)?;
            file.write_all_at(data, *offset).map_err(errno)
        }
        Edit::Zero(bytes) => {
            let punch = FallocateFlags::PUNCH_HOLE | FallocateFlags::KEEP_SIZE;
            fs::fallocate(file, punch, bytes.start, bytes.end - bytes.start)
        }
        Edit::Resize(size) => check_end(*size).and_then(|()| fs::ftruncate(file, *size)),
    }
}

fn open_parent(path: &Path) -> Result<(OwnedFd, &OsStr)> {
    let (parent, name) = split(path);
    Ok((open_directory(parent)?, name))
}

fn create_file_in(directory: &OwnedFd, name: &OsStr, permissions: u32) -> Result<File> {
    let file = open_at(directory, name, OFlags::WRONLY | OFlags::CREATE | OFlags::EXCL)?;
    // The guest has applied its own umask. Where the file system has no permissions, the file will do.
    let _ = fs::fchmod(&file, Mode::from_raw_mode(permissions));
    Ok(file.into())
}

fn timespec(time: Option<NewTime>) -> Timespec {
    match time {
        None => Timespec { tv_sec: 0, tv_nsec: fs::UTIME_OMIT },
        Some(NewTime::Now) => Timespec { tv_sec: 0, tv_nsec: fs::UTIME_NOW },
        Some(NewTime::At(time)) => Timespec { tv_sec: time.seconds, tv_nsec: time.nanoseconds.into() },
    }
}

impl Host {
    fn open_free_name<'a>(&self, path: &'a Path) -> Result<(OwnedFd, &'a OsStr)> {
        self.bounds.check_free_name(path)?;
        open_parent(path)
    }

    pub(in crate::files) fn create_file(&self, path: &Path, permissions: u32) -> Result<Stamp> {
        let (directory, name) = self.open_free_name(path)?;
        Ok(Stamp::of(&fs::fstat(create_file_in(&directory, name, permissions)?)?))
    }

    pub(in crate::files) fn create_directory(&self, path: &Path, permissions: u32) -> Result<()> {
        self.bounds.check_name(path)?;
        let (directory, name) = open_parent(path)?;
        fs::mkdirat(directory, name, Mode::from_raw_mode(permissions))?;
        // As for a file.
        let _ = self.set_permissions(path, permissions);
        Ok(())
    }

    pub(in crate::files) fn create_link(&self, path: &Path, target: &OsStr) -> Result<()> {
        let (directory, name) = self.open_free_name(path)?;
        fs::symlinkat(target, directory, name)
    }

    pub(in crate::files) fn link(&self, existing: &Path, path: &Path) -> Result<()> {
        self.bounds.check_name(existing)?;
        let (from, to) = (open_parent(existing)?, self.open_free_name(path)?);
        fs::linkat(from.0, from.1, to.0, to.1, AtFlags::empty())
    }

    pub(in crate::files) fn remove(&self, path: &Path, is_directory: bool) -> Result<()> {
        self.bounds.check_name(path)?;
        let (directory, name) = open_parent(path)?;
        self.last_directory.take();
        fs::unlinkat(directory, name, if is_directory { AtFlags::REMOVEDIR } else { AtFlags::empty() })
    }

    pub(in crate::files) fn rename(&self, from: &Path, to: &Path) -> Result<()> {
        let (from, to) = (self.open_free_name(from)?, self.open_free_name(to)?);
        self.last_directory.take();
        fs::renameat(from.0, from.1, to.0, to.1)
    }

    pub(in crate::files) fn exchange(&self, first: &Path, second: &Path) -> Result<()> {
        let (first, second) = (self.open_free_name(first)?, self.open_free_name(second)?);
        self.last_directory.take();
        fs::renameat_with(first.0, first.1, second.0, second.1, RenameFlags::EXCHANGE)
    }

    /// Makes something under a spare name, completes it, and only then moves it to `path`.
    fn replace<T>(
        &self,
        path: &Path,
        make: impl Fn(&OwnedFd, &OsStr) -> Result<T>,
        complete: impl FnOnce(T) -> Result<()>,
    ) -> Result<()> {
        let (directory, name) = self.open_free_name(path)?;
        let mut number = 0u64;
        let (spare, made) = loop {
            number += 1;
            let spare = format!(".ringcov-new-{number}");
            match make(&directory, OsStr::new(&spare)) {
                Err(Errno::EXIST) => {}
                result => break (spare, result?),
            }
        };
        complete(made).and_then(|()| fs::renameat(&directory, &spare, &directory, name)).inspect_err(|_| {
            let _ = fs::unlinkat(&directory, &spare, AtFlags::empty());
        })
    }

    /// `fill` gets a function that edits the new file.
    pub(in crate::files) fn replace_with_file(
        &self,
        path: &Path,
        permissions: u32,
        fill: impl FnOnce(&dyn Fn(&Edit) -> Result<()>) -> Result<()>,
    ) -> Result<()> {
        let make = |directory: &OwnedFd, name: &OsStr| create_file_in(directory, name, permissions);
        self.replace(path, make, |file| fill(&|edit| apply(&file, edit)))
    }

    pub(in crate::files) fn replace_with_link(&self, path: &Path, target: &OsStr) -> Result<()> {
        self.replace(path, |directory, name| fs::symlinkat(target, directory, name), Ok)
    }

    pub(in crate::files) fn replace_with_hard_link(&self, existing: &Path, path: &Path) -> Result<()> {
        self.bounds.check_name(existing)?;
        let from = open_parent(existing)?;
        self.replace(
            path,
            |directory, name| fs::linkat(&from.0, from.1, directory, name, AtFlags::empty()),
            Ok,
        )
    }

    /// Updates the file's stamp, even if the edit fails halfway.
    pub(in crate::files) fn edit(&self, file: &mut HostFile, edit: &Edit) -> Result<()> {
        self.bounds.check_changeable(&file.path)?;
        let open = self.open(file, true)?;
        // Only for a caller who is not root does the host's kernel drop set-user-ID and set-group-ID.
        let mode = fs::fstat(&open)?.st_mode;
        if mode & 0o6000 != 0 && super::caller().user == 0 {
            fs::fchmod(&open, Mode::from_raw_mode(mode & 0o1777))?;
        }
        let applied = apply(&open, edit);
        file.stamp = Stamp::of(&fs::fstat(&open)?);
        applied
    }

    pub(in crate::files) fn set_permissions(&self, path: &Path, permissions: u32) -> Result<()> {
        self.bounds.check_changeable(path)?;
        let (directory, name) = open_parent(path)?;
        // `chmod` follows symbolic links, and `fchmod` needs the right to open the file.
        let file = open_at(&directory, name, OFlags::PATH)?;
        if FileType::from_raw_mode(fs::fstat(&file)?.st_mode) == FileType::Symlink {
            return Err(Errno::OPNOTSUPP);
        }
        fs::chmod(format!("/proc/self/fd/{}", file.as_raw_fd()), Mode::from_raw_mode(permissions))
    }

    pub(in crate::files) fn set_times(
        &self,
        path: &Path,
        accessed: Option<NewTime>,
        modified: Option<NewTime>,
    ) -> Result<Stamp> {
        self.bounds.check_changeable(path)?;
        let (directory, name) = open_parent(path)?;
        let times = Timestamps { last_access: timespec(accessed), last_modification: timespec(modified) };
        fs::utimensat(&directory, name, &times, AtFlags::SYMLINK_NOFOLLOW)?;
        Ok(Stamp::of(&fs::statat(&directory, name, AtFlags::SYMLINK_NOFOLLOW)?))
    }
}
