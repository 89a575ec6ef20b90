//! One file of any kind, and what `stat` says about it.

use std::ffi::OsStr;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use rustix::fs::FileType;
use serde::{Deserialize, Serialize};

use super::content::Content;
use super::directory::Directory;
use super::host::Stamp;
use super::{BLOCK_BYTES, Errno, NodeId, Result};

pub(super) type Name = Arc<OsStr>;

/// What a name counts for against the capacity: a little more than the memory that it takes.
const NAME_COST: u64 = 1024;

/// A time since 1970.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub(crate) struct Time {
    pub(crate) seconds: i64,
    pub(crate) nanoseconds: u32,
}

impl Time {
    /// 2000-01-01, for what has no time of its own, or none that would be the same in the next run.
    pub(super) const FIXED: Self = Self { seconds: 946_684_800, nanoseconds: 0 };
}

impl From<Duration> for Time {
    fn from(time: Duration) -> Self {
        Self { seconds: time.as_secs().try_into().unwrap_or(i64::MAX), nanoseconds: time.subsec_nanos() }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Owner {
    pub(crate) user: u32,
    pub(crate) group: u32,
}

impl Owner {
    pub(crate) const ROOT: Self = Self { user: 0, group: 0 };
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Kind {
    File,
    Directory,
    Link,
    Fifo,
    Socket,
    CharacterDevice(u32),
    BlockDevice(u32),
}

impl Kind {
    /// What `mknod` makes with these arguments.
    pub(crate) fn of_node(mode: u32, device: u32) -> Result<Self> {
        Ok(match FileType::from_raw_mode(mode) {
            FileType::RegularFile => Self::File,
            FileType::Fifo => Self::Fifo,
            FileType::Socket => Self::Socket,
            FileType::CharacterDevice => Self::CharacterDevice(device),
            FileType::BlockDevice => Self::BlockDevice(device),
            _ => return Err(Errno::INVAL),
        })
    }

    /// As in `st_rdev`.
    pub(crate) fn device(self) -> u32 {
        if let Self::CharacterDevice(device) | Self::BlockDevice(device) = self { device } else { 0 }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Metadata {
    pub(crate) permissions: u32,
    /// For a directory, 1 says that its subdirectories are not counted.
    pub(crate) links: u32,
    pub(crate) owner: Owner,
    pub(crate) accessed: Time,
    pub(crate) modified: Time,
    pub(crate) changed: Time,
}

impl Metadata {
    pub(super) fn new(permissions: u32, links: u32, owner: Owner, time: Time) -> Self {
        let permissions = permissions & 0o7777;
        Self { permissions, links, owner, accessed: time, modified: time, changed: time }
    }

    pub(super) fn touch(&mut self, now: Time) {
        (self.modified, self.changed) = (now, now);
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Attributes {
    pub(crate) kind: Kind,
    pub(crate) size: u64,
    /// Derived from the content: the host's own figure changes as it writes a file back.
    pub(crate) occupied_bytes: u64,
    pub(crate) metadata: Metadata,
}

impl Attributes {
    /// As in `st_mode`.
    pub(crate) fn mode(&self) -> u32 {
        let file_type = match self.kind {
            Kind::File => FileType::RegularFile,
            Kind::Directory => FileType::Directory,
            Kind::Link => FileType::Symlink,
            Kind::Fifo => FileType::Fifo,
            Kind::Socket => FileType::Socket,
            Kind::CharacterDevice(_) => FileType::CharacterDevice,
            Kind::BlockDevice(_) => FileType::BlockDevice,
        };
        file_type.as_raw_mode() | self.metadata.permissions
    }
}

#[derive(Clone)]
pub(super) enum Body {
    Directory(Box<Directory>),
    File(Box<Content>),
    /// A regular file that is shared: all its content is on the host, under its present name.
    SharedFile(Stamp),
    Link(Arc<OsStr>),
    /// A FIFO, socket or device, whose workings are all in the guest's kernel.
    Special(Kind),
}

/// One of a node's names.
#[derive(Clone, PartialEq, Eq)]
pub(super) struct Place {
    pub(super) directory: NodeId,
    pub(super) name: Name,
}

#[derive(Clone)]
pub(super) struct Node {
    pub(super) metadata: Metadata,
    pub(super) body: Body,
    /// The names that the guest has met. A host file may have more.
    pub(super) places: Vec<Place>,
    /// Set while it has no name.
    pub(super) last_path: Option<PathBuf>,
    pub(super) references: u64,
    pub(super) version: u64,
    pub(super) shared: bool,
    /// Whether the guest has changed its content or set its attributes.
    pub(super) changed: bool,
    /// Whether the host's copy gives its owner more rights than the guest asked for.
    pub(super) too_permissive: bool,
}

impl Node {
    pub(super) fn new(metadata: Metadata, body: Body, shared: bool) -> Self {
        Self {
            metadata,
            body,
            places: Vec::with_capacity(1),
            last_path: None,
            references: 0,
            version: 0,
            shared,
            changed: false,
            too_permissive: false,
        }
    }

    /// An empty directory that the host does not have.
    pub(super) fn made_up_directory() -> Self {
        Self::new(Metadata::new(0o755, 1, Owner::ROOT, Time::FIXED), Body::Directory(Box::default()), false)
    }

    pub(super) fn kind(&self) -> Kind {
        match self.body {
            Body::Directory(_) => Kind::Directory,
            Body::File(_) | Body::SharedFile(_) => Kind::File,
            Body::Link(_) => Kind::Link,
            Body::Special(kind) => kind,
        }
    }

    /// Whether it is one of the directories that the caller made writable.
    pub(super) fn is_writable_root(&self) -> bool {
        self.shared && matches!(&self.body, Body::Directory(directory) if directory.origin.is_some())
    }

    pub(super) fn attributes(&self) -> Attributes {
        let (size, occupied_bytes) = match &self.body {
            Body::Directory(_) => (BLOCK_BYTES, BLOCK_BYTES),
            Body::File(content) => (content.size(), content.occupied_bytes()),
            Body::SharedFile(stamp) => (stamp.size, stamp.size.next_multiple_of(BLOCK_BYTES)),
            Body::Link(target) => (target.len() as u64, 0),
            Body::Special(_) => (0, 0),
        };
        Attributes { kind: self.kind(), size, occupied_bytes, metadata: self.metadata }
    }

    /// The memory that the guest has made this node take.
    pub(super) fn cost(&self) -> u64 {
        let body = match &self.body {
            Body::Directory(directory) => directory.guest_entries() * NAME_COST,
            Body::File(content) => content.written_bytes(),
            Body::Link(target) => target.len() as u64,
            Body::SharedFile(_) | Body::Special(_) => 0,
        };
        body + self.last_path.as_ref().map_or(0, |path| NAME_COST + path.as_os_str().len() as u64)
    }
}
