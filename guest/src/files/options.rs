//! What the caller decides about a view.

use std::io;
use std::path::PathBuf;

use super::HostLog;

/// How the guest's view differs from the host's root.
#[derive(Clone, Debug)]
pub(crate) struct ViewOptions {
    /// Host directories beneath which the guest's changes reach the host.
    pub writable: Vec<PathBuf>,
    /// Host paths that the guest does not see. They need not exist yet.
    pub hidden: Vec<PathBuf>,
    pub grafts: Vec<Graft>,
    /// Whether the caller's files appear as the caller's, rather than as root's.
    pub keep_owner: bool,
    /// How many bytes the guest may write outside `writable` before it gets `ENOSPC`.
    pub capacity: u64,
    pub(crate) log: HostLog,
}

impl Default for ViewOptions {
    fn default() -> Self {
        let (writable, hidden, grafts, log) = Default::default();
        Self { writable, hidden, grafts, keep_owner: false, capacity: 4 << 30, log }
    }
}

/// Something put at a guest path, in place of whatever the host has there.
///
/// The host's symbolic links above that path are followed, and missing directories are made up.
/// One graft may lie inside another.
#[derive(Clone, Debug)]
pub(crate) struct Graft {
    pub guest_path: PathBuf,
    pub source: GraftSource,
}

#[derive(Clone, Debug)]
pub(crate) enum GraftSource {
    /// A directory or file of the host, even a hidden one.
    Host(PathBuf),
    /// A program that listings show only if the host has that name. It is left out where it cannot be put.
    Program(&'static [u8]),
}

#[derive(Debug, thiserror::Error)]
pub enum ViewError {
    #[error("cannot let the guest write to {path:?}: {cause}; give --write a directory that exists")]
    NoWritableDirectory { path: PathBuf, cause: io::Error },
    #[error(
        "cannot let the guest write to {path:?}: the guest does not see the host's /proc, /sys and /dev, \
         nor ringcov's database, cache and reports; give --write another directory"
    )]
    WritableIsHidden { path: PathBuf },
    #[error("cannot show {path:?} to the guest: {cause}")]
    Unreadable { path: PathBuf, cause: io::Error },
    #[error("cannot set the permissions that the guest gave {path:?}: {cause}")]
    Permissions { path: PathBuf, cause: io::Error },
}
