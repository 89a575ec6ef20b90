//! Finding names, which brings the host's files into the tree as the guest meets them.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::content::Content;
use super::directory::{Directory, Source};
use super::host::{Found, FoundKind, HostFile};
use super::node::{Body, Metadata, Node, Owner, Time};
use super::{Errno, FileView, MAX_NAME_BYTES, NodeId, Result};

pub(crate) struct ListedEntry {
    /// Where the listing goes on after this entry.
    pub(crate) position: u64,
    pub(crate) name: Arc<OsStr>,
    pub(crate) node: NodeId,
}

/// Every name from the guest passes through here, so none can lead out of its directory.
fn check_name(name: &OsStr) -> Result<()> {
    match name.as_bytes() {
        b"" | b"." | b".." => Err(Errno::INVAL),
        bytes if bytes.contains(&b'/') || bytes.contains(&0) => Err(Errno::INVAL),
        bytes if bytes.len() > MAX_NAME_BYTES as usize => Err(Errno::NAMETOOLONG),
        _ => Ok(()),
    }
}

impl FileView {
    pub(crate) fn lookup(&mut self, directory: NodeId, name: &OsStr) -> Result<Option<NodeId>> {
        check_name(name)?;
        if self.tree.directory(directory)?.is_undecided(name)
            && let Some(host_directory) = self.host_directory(directory)?
        {
            self.import(directory, &host_directory, name)?;
        }
        let Some(entry) = self.tree.directory(directory)?.get(name) else { return Ok(None) };
        if self.tree.get(entry.node)?.places.len() > 1 {
            // Of a program's hard links, reports should show the one that was run.
            self.tree.edit(entry.node, |node| {
                node.places.sort_by_key(|place| (place.directory, &*place.name) != (directory, name));
            })?;
        }
        Ok(Some(entry.node))
    }

    /// The entry after a position, which is 0 at first. `.` and `..` come before all others.
    pub(crate) fn next_entry(&mut self, directory: NodeId, position: u64) -> Result<Option<ListedEntry>> {
        self.import_all(directory)?;
        let parent = || self.tree.ancestors(directory).nth(1).unwrap_or(directory);
        let entry = match position {
            0 => Some((1, OsStr::new(".").into(), directory)),
            1 => Some((2, OsStr::new("..").into(), parent())),
            _ => self.tree.directory(directory)?.after(position),
        };
        Ok(entry.map(|(position, name, node)| ListedEntry { position, name, node }))
    }

    pub(crate) fn link_target(&self, link: NodeId) -> Result<&OsStr> {
        match &self.tree.get(link)?.body {
            Body::Link(target) => Ok(target),
            _ => Err(Errno::INVAL),
        }
    }

    fn host_directory(&self, directory: NodeId) -> Result<Option<PathBuf>> {
        if self.tree.get(directory)?.shared {
            return self.shared_path(directory).map(Some);
        }
        Ok(self.tree.directory(directory)?.origin.as_deref().map(Path::to_path_buf))
    }

    /// Makes a directory's entries complete.
    pub(super) fn import_all(&mut self, directory: NodeId) -> Result<()> {
        if self.tree.directory(directory)?.is_complete() {
            return Ok(());
        }
        if let Some(host_directory) = self.host_directory(directory)? {
            for name in self.host.sorted_names(&host_directory)? {
                if self.tree.directory(directory)?.is_undecided(&name) {
                    match self.import(directory, &host_directory, &name) {
                        // Another user's mount, or a dead one, should not spoil the listing.
                        Ok(()) | Err(Errno::ACCESS | Errno::NOTCONN | Errno::STALE) => {}
                        Err(error) => return Err(error),
                    }
                }
            }
        }
        self.tree.edit_directory(directory, Directory::complete)
    }

    fn import(&mut self, directory: NodeId, host_directory: &Path, name: &OsStr) -> Result<()> {
        let path = host_directory.join(name);
        if self.host.is_hidden(&path) {
            return Ok(());
        }
        let Some(found) = self.host.find(&path)? else { return Ok(()) };
        let shared = self.tree.get(directory)?.shared;
        let identity = (shared, found.stamp);
        let has_other_names = found.links > 1 && matches!(found.kind, FoundKind::File | FoundKind::Link(_));
        let known = self
            .hard_linked
            .get(&identity)
            .copied()
            .filter(|&id| has_other_names && self.tree.get(id).is_ok_and(|node| node.shared == shared));
        let id = known.unwrap_or_else(|| {
            let node = self.node_for(&path, found, shared);
            self.tree.add(node)
        });
        if has_other_names {
            self.hard_linked.insert(identity, id);
        }
        self.tree.attach(directory, name.into(), id, Source::Host)
    }

    pub(super) fn node_for(&self, path: &Path, found: Found, shared: bool) -> Node {
        let hide = |id, shown_as_root| if id == shown_as_root { 0 } else { id };
        let owner = Owner {
            user: hide(found.owner.user, self.shown_as_root.user),
            group: hide(found.owner.group, self.shown_as_root.group),
        };
        // Reading or linking a file changes its other two times, so they would differ in the next run.
        let mut metadata = Metadata::new(found.permissions, found.links.max(1), owner, found.stamp.modified);
        let body = match found.kind {
            FoundKind::KernelDirectory => return Node::made_up_directory(),
            FoundKind::Directory => {
                const STICKY_AND_WRITABLE_BY_ALL: u32 = 0o1002;
                let is_scratch = found.permissions & STICKY_AND_WRITABLE_BY_ALL == STICKY_AND_WRITABLE_BY_ALL;
                if is_scratch || self.host.holds_hidden(path) {
                    metadata = Metadata::new(found.permissions, 1, owner, Time::FIXED);
                }
                Body::Directory(Box::new(Directory::over((!shared).then(|| path.into()))))
            }
            FoundKind::File if shared => Body::SharedFile(found.stamp),
            FoundKind::File => {
                Body::File(Box::new(Content::of_host(HostFile { path: path.into(), stamp: found.stamp })))
            }
            FoundKind::Link(target) => Body::Link(target.into()),
        };
        Node::new(metadata, body, shared)
    }
}
