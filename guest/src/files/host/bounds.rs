//! Which host paths the guest may see, and which it may change.

use std::collections::BTreeSet;
use std::os::fd::OwnedFd;
use std::path::{Component, Path, PathBuf};

use rustix::fs;

use super::{errno, open_directory};
use crate::files::{Errno, Result, ViewError};

/// The guest has its own, and needs only places to mount them.
pub(in crate::files) const KERNEL_DIRECTORIES: [&str; 3] = ["/dev", "/proc", "/sys"];
/// As in Linux.
pub(in crate::files) const MAX_FOLLOWED_LINKS: u32 = 40;

/// The file systems whose files are the host kernel's state, by their numbers in `linux/magic.h`.
const KERNEL_FILE_SYSTEMS: [fs::FsWord; 15] = [
    0x9fa0,      // proc
    0x6265_6572, // sysfs
    0x1cd1,      // devpts
    0x0027_e0eb, // cgroup
    0x6367_7270, // cgroup2
    0x6462_6720, // debugfs
    0x7472_6163, // tracefs
    0x7363_6673, // securityfs
    0xf97c_ff8c, // selinuxfs
    0xcafe_4a11, // bpf
    0x6165_676c, // pstore
    0xde5e_81e4, // efivarfs
    0x4249_4e4d, // binfmt_misc
    0x6e73_6673, // nsfs
    0x6265_6570, // configfs
];

pub(super) fn is_of_kernel(file: &OwnedFd) -> Result<bool> {
    Ok(KERNEL_FILE_SYSTEMS.contains(&fs::fstatfs(file)?.f_type))
}

pub(in crate::files) fn real_path(path: &Path) -> Result<PathBuf> {
    path.canonicalize().map_err(errno)
}

/// Every place that opening a path passes, symbolic links too, and where it ends. None need exist.
fn trace(path: &Path) -> (Vec<PathBuf>, PathBuf) {
    let (mut passed, mut current) = (Vec::new(), PathBuf::new());
    let mut remaining = std::path::absolute(path).unwrap_or_default();
    let mut links = 0;
    loop {
        let mut components = remaining.components();
        let Some(first) = components.next() else { return (passed, current) };
        let mut rest = components.as_path().to_owned();
        match first {
            Component::RootDir => current = "/".into(),
            Component::ParentDir => drop(current.pop()),
            Component::CurDir | Component::Prefix(_) => {}
            Component::Normal(name) => {
                current.push(name);
                passed.push(current.clone());
                if let Some(target) = current.read_link().ok().filter(|_| links < MAX_FOLLOWED_LINKS) {
                    links += 1;
                    current.pop();
                    rest = target.join(rest);
                }
            }
        }
        remaining = rest;
    }
}

pub(super) struct Bounds {
    /// None lies in another.
    pub(super) writable: Vec<PathBuf>,
    pub(super) hidden: BTreeSet<PathBuf>,
    /// The way to the hidden paths. ringcov will write there with the caller's rights, so a guest that
    /// could put a symbolic link on the way could have any of the caller's files overwritten.
    on_the_way: BTreeSet<PathBuf>,
}

impl Bounds {
    pub(super) fn new(writable: &[PathBuf], hidden: &[PathBuf]) -> std::result::Result<Self, ViewError> {
        let mut bounds = Self {
            writable: Vec::new(),
            hidden: KERNEL_DIRECTORIES.map(PathBuf::from).into(),
            on_the_way: BTreeSet::new(),
        };
        for path in hidden.iter().filter(|path| !path.as_os_str().is_empty()) {
            let (passed, end) = trace(path);
            bounds.on_the_way.extend(passed);
            bounds.hidden.insert(end);
        }
        for given in writable {
            let missing =
                |cause: Errno| ViewError::NoWritableDirectory { path: given.clone(), cause: cause.into() };
            let path = real_path(given).map_err(missing)?;
            let of_kernel = open_directory(&path).and_then(|directory| is_of_kernel(&directory));
            if of_kernel.map_err(missing)? || bounds.is_in_hidden(&path) {
                return Err(ViewError::WritableIsHidden { path: given.clone() });
            }
            bounds.writable.push(path);
        }
        bounds.writable.sort_unstable();
        bounds.writable.dedup_by(|inner, outer| inner.starts_with(outer));
        Ok(bounds)
    }

    fn is_in_hidden(&self, path: &Path) -> bool {
        self.hidden.iter().any(|hidden| path.starts_with(hidden))
    }

    /// Whether the guest may change the content or attributes of what is at this path.
    pub(super) fn check_changeable(&self, path: &Path) -> Result<()> {
        let is_plain =
            path.components().all(|part| matches!(part, Component::RootDir | Component::Normal(_)));
        let is_inside = self.writable.iter().any(|directory| path.starts_with(directory));
        if is_plain && is_inside && !self.is_in_hidden(path) { Ok(()) } else { Err(Errno::ACCESS) }
    }

    /// Whether the guest may remove this name, or make a directory with it.
    pub(super) fn check_name(&self, path: &Path) -> Result<()> {
        self.check_changeable(path)?;
        self.check_changeable(path.parent().ok_or(Errno::ACCESS)?)
    }

    /// Whether the guest may give this name to anything, or move what has it.
    pub(super) fn check_free_name(&self, path: &Path) -> Result<()> {
        self.check_name(path)?;
        if self.on_the_way.contains(path) { Err(Errno::BUSY) } else { Ok(()) }
    }
}
