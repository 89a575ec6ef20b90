//! The guest's view of the host's files, apart from any protocol.
//!
//! The guest must see the host's whole tree, change it freely without harm, and get the same answers
//! in every run. So the view is a tree in memory, into which a host file is copied by its attributes
//! when the guest first meets it. From then on the tree is the truth, and the host supplies only
//! content. A node is of one of two sorts:
//!
//! - A *private* node changes in memory alone. Its content is the host's, under the pages written.
//! - A *shared* node lies in a writable directory. Each change is made on the host first, and in the
//!   tree only if that worked.
//!
//! The guest names a file by directory and single name, and resolves symbolic links itself; the view
//! never follows one for it. Permissions are the guest kernel's to check. Only [`host`] makes system
//! calls, and a clone shares all nodes and pages with its original until one of the two changes them.

mod content;
mod data;
mod digest;
mod directory;
mod host;
mod lookup;
mod names;
mod node;
mod options;
mod rename;
mod setup;
mod shared;
#[cfg(test)]
mod tests;
mod tree;

use std::collections::{BTreeMap, BTreeSet};
use std::io;
use std::path::PathBuf;

use rustc_hash::FxHashMap;
pub(crate) use rustix::io::{Errno, Result};

pub(crate) use data::{Allocation, Changes, NewTime};
use directory::Source;
use host::{Host, Stamp};
pub(crate) use host::{HostLog, HostRecord};
pub(crate) use names::{NewFile, NewKind};
pub(crate) use node::{Attributes, Kind, Owner, Time};
pub use options::ViewError;
pub(crate) use options::{Graft, GraftSource, ViewOptions};
pub(crate) use rename::RenameMode;
use tree::Tree;

pub(crate) const BLOCK_BYTES: u64 = 4096;
pub(crate) const MAX_NAME_BYTES: u32 = 255;
const MAX_PATH_BYTES: usize = 4095;

/// A file's inode number in the guest, and its FUSE node id. Never reused.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct NodeId(pub u64);

impl NodeId {
    pub(crate) const ROOT: Self = Self(1);
}

/// The host's root under a copy-on-write layer.
#[derive(Clone)]
pub(crate) struct FileView {
    tree: Tree,
    host: Host,
    /// The host's ids that the guest sees as root's.
    shown_as_root: Owner,
    /// Host files with several names, by whether they are shared and what they were when first seen.
    hard_linked: FxHashMap<(bool, Stamp), NodeId>,
    /// Whether the writable directories have been searched for the other names of such files.
    has_searched_writable: bool,
    /// Writable directories that the guest has removed. Making one again makes it writable again.
    removed_writable: BTreeSet<PathBuf>,
}

impl FileView {
    /// The file's guest path, or its last one if it has been unlinked.
    #[cfg(test)]
    pub(crate) fn path(&self, node: NodeId) -> Option<PathBuf> {
        self.tree.path(node).ok()
    }

    /// A number that changes whenever the file's content does. `None` if it is no regular file.
    pub(crate) fn content_version(&self, node: NodeId) -> Option<u64> {
        let node = self.tree.get(node).ok()?;
        (node.kind() == Kind::File).then_some(node.version)
    }

    /// The whole file. An unlinked one can be read for as long as the guest has it open or mapped.
    pub(crate) fn content(&self, node: NodeId) -> io::Result<Vec<u8>> {
        let content = self.content_of(node)?;
        // A sparse file costs the guest nothing, whatever its size.
        let size = u32::try_from(content.size()).map_err(|_| Errno::FBIG)?;
        let mut bytes = vec![0; size as usize];
        content.read(&self.host, 0, &mut bytes)?;
        Ok(bytes)
    }

    /// The guest paths, sorted, that were created, changed or removed in the guest alone.
    pub(crate) fn discarded_writes(&self) -> Vec<PathBuf> {
        self.changes().into_keys().collect()
    }

    /// Those paths, each with what is there now.
    fn changes(&self) -> BTreeMap<PathBuf, Option<NodeId>> {
        let mut paths = BTreeMap::new();
        let mut pending = vec![(NodeId::ROOT, PathBuf::from("/"))];
        while let Some((id, path)) = pending.pop() {
            let Ok(directory) = self.tree.directory(id) else { continue };
            paths.extend(directory.whiteouts().map(|name| (path.join(name), None)));
            for (name, entry) in directory.entries() {
                let Ok(node) = self.tree.get(entry.node) else { continue };
                if entry.source == Source::Guest || (node.changed && !node.shared) {
                    paths.insert(path.join(name), Some(entry.node));
                }
                if node.kind() == Kind::Directory && path.as_os_str().len() < MAX_PATH_BYTES {
                    pending.push((entry.node, path.join(name)));
                }
            }
        }
        paths
    }

    /// The files that changed on the host during the run, so that the guest got `EIO` for them.
    pub(crate) fn changed_on_host(&self) -> Vec<PathBuf> {
        self.host.changed_files()
    }

    /// What the host has answered so far, if that is being noted.
    pub(crate) fn host_record(&self) -> Option<HostRecord> {
        self.host.record()
    }

    /// How many bytes the guest may write outside writable directories.
    pub(crate) fn capacity(&self) -> u64 {
        self.tree.capacity()
    }

    pub(crate) fn attributes(&self, node: NodeId) -> Result<Attributes> {
        Ok(self.tree.get(node)?.attributes())
    }

    /// Notes that the guest holds on to a node, which then outlives its last name.
    pub(crate) fn retain(&mut self, node: NodeId) -> Result<()> {
        self.tree.edit(node, |node| node.references += 1)
    }

    pub(crate) fn release(&mut self, node: NodeId, count: u64) -> Result<()> {
        self.tree.edit(node, |node| node.references = node.references.saturating_sub(count))?;
        self.tree.drop_if_unreachable(node);
        Ok(())
    }
}
