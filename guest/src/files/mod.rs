//! The guest's view of the host's files.

mod options;

use std::io;
use std::path::PathBuf;

pub use options::{Graft, GraftSource, ViewError, ViewOptions};

/// A file's inode number in the guest, and its FUSE node id. Never reused.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct NodeId(pub u64);

/// The host's root under a copy-on-write layer.
pub struct FileView {}

impl FileView {
    pub fn new(_options: &ViewOptions) -> Result<Self, ViewError> {
        unimplemented!()
    }

    /// The file's guest path, or its last one if it has been unlinked.
    pub fn path(&self, _node: NodeId) -> Option<PathBuf> {
        unimplemented!()
    }

    /// A number that changes whenever the file's content does. `None` if it is no regular file.
    pub fn content_version(&self, _node: NodeId) -> Option<u64> {
        unimplemented!()
    }

    /// The whole file. An unlinked one can be read for as long as the guest has it open or mapped.
    pub fn content(&self, _node: NodeId) -> io::Result<Vec<u8>> {
        unimplemented!()
    }

    /// Where the host has this very content, if the guest cannot have changed it.
    pub fn host_path(&self, _node: NodeId) -> Option<PathBuf> {
        unimplemented!()
    }

    /// The guest paths, sorted, that were created, changed or removed in the guest alone.
    pub fn discarded_writes(&self) -> Vec<PathBuf> {
        unimplemented!()
    }

    /// The files that changed on the host during the run, so that the guest got `EIO` for them.
    pub fn changed_on_host(&self) -> Vec<PathBuf> {
        unimplemented!()
    }

    /// Completes the changes to writable directories. Call it however the run ended.
    pub fn finish(&mut self) -> Result<(), ViewError> {
        unimplemented!()
    }
}
