//! Making and removing names.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;

use super::content::Content;
use super::node::{Body, Kind, Metadata, Node, Owner, Time};
use super::{BLOCK_BYTES, Errno, FileView, MAX_PATH_BYTES, NodeId, Result};

const SET_GROUP_ID: u32 = 0o2000;
/// As on ext4.
const MAX_LINKS: u32 = 65_000;

#[derive(Clone, Copy)]
pub(crate) enum NewKind<'a> {
    /// Anything but a symbolic link.
    Empty(Kind),
    Link(&'a OsStr),
}

#[derive(Clone, Copy)]
pub(crate) struct NewFile<'a> {
    pub(crate) kind: NewKind<'a>,
    pub(crate) permissions: u32,
    pub(crate) owner: Owner,
}

impl FileView {
    pub(crate) fn create(
        &mut self,
        directory: NodeId,
        name: &OsStr,
        new: NewFile,
        now: Time,
    ) -> Result<NodeId> {
        self.check_free(directory, name)?;
        let mut node = self.new_node(directory, new, now)?;
        match self.destination(directory, name, node.kind())? {
            Some(path) => self.create_on_host(&path, &mut node)?,
            None => {
                self.tree.check_room(BLOCK_BYTES)?;
                self.restore_writable(directory, name, &mut node)?;
            }
        }
        let id = self.tree.add(node);
        self.tree.add_name(directory, name, id, now)?;
        Ok(id)
    }

    /// As `O_TMPFILE` does. The caller retains the node.
    pub(crate) fn create_unnamed(&mut self, directory: NodeId, new: NewFile, now: Time) -> Result<NodeId> {
        self.tree.directory(directory)?;
        self.tree.check_room(BLOCK_BYTES)?;
        let mut node = self.new_node(directory, new, now)?;
        if node.kind() != Kind::File {
            return Err(Errno::INVAL);
        }
        self.tree.note_change(now);
        node.last_path = Some(self.tree.last_path(directory, "".as_ref())?);
        let id = self.tree.add(node);
        self.tree
            .edit(id, |node| node.last_path.iter_mut().for_each(|path| path.push(format!("#{}", id.0))))?;
        Ok(id)
    }

    fn new_node(&self, directory: NodeId, new: NewFile, now: Time) -> Result<Node> {
        let mut metadata = Metadata::new(new.permissions, 0, new.owner, now);
        let parent = self.tree.get(directory)?.metadata;
        let inherited = parent.permissions & SET_GROUP_ID;
        if inherited != 0 {
            metadata.owner.group = parent.owner.group;
        }
        let body = match new.kind {
            NewKind::Empty(Kind::File) => Body::File(Box::default()),
            NewKind::Empty(Kind::Directory) => {
                metadata.links = 2;
                metadata.permissions |= inherited;
                Body::Directory(Box::default())
            }
            NewKind::Empty(Kind::Link) => return Err(Errno::INVAL),
            NewKind::Empty(kind) => Body::Special(kind),
            NewKind::Link(target) if target.is_empty() => return Err(Errno::NOENT),
            NewKind::Link(target) if target.len() > MAX_PATH_BYTES => return Err(Errno::NAMETOOLONG),
            NewKind::Link(target) if target.as_bytes().contains(&0) => return Err(Errno::INVAL),
            NewKind::Link(target) => Body::Link(target.into()),
        };
        Ok(Node::new(metadata, body, false))
    }

    /// `rm -r out; mkdir out` should not turn a writable directory into one whose content is lost.
    fn restore_writable(&mut self, directory: NodeId, name: &OsStr, node: &mut Node) -> Result<()> {
        if let Body::Directory(entries) = &mut node.body
            && !self.removed_writable.is_empty()
            && let Some(path) = self.removed_writable.take(&self.tree.path(directory)?.join(name))
        {
            entries.origin = Some(path.into());
            node.shared = true;
        }
        Ok(())
    }

    pub(crate) fn link(&mut self, id: NodeId, directory: NodeId, name: &OsStr, now: Time) -> Result<()> {
        self.check_free(directory, name)?;
        let node = self.tree.get(id)?;
        if node.kind() == Kind::Directory {
            return Err(Errno::PERM);
        }
        if node.metadata.links >= MAX_LINKS {
            return Err(Errno::MLINK);
        }
        match (node.shared, self.destination(directory, name, node.kind())?) {
            (false, None) => self.tree.check_room(BLOCK_BYTES)?,
            (true, Some(path)) => self.host.link(&self.shared_path(id)?, &path)?,
            (false, Some(path)) if node.metadata.links == 0 => {
                let copy = self.copy_to_host(id, &path, u64::MAX, now)?;
                self.share(id, copy)?;
            }
            // One file cannot both reach the host and stay in the guest.
            _ => return Err(Errno::XDEV),
        }
        self.tree.add_name(directory, name, id, now)
    }

    pub(crate) fn unlink(&mut self, directory: NodeId, name: &OsStr, now: Time) -> Result<()> {
        let id = self.lookup(directory, name)?.ok_or(Errno::NOENT)?;
        self.check_removable(id, false)?;
        let rescued = self.rescue(id)?;
        self.remove_from_host(directory, name, id)?;
        self.remove_from_tree(directory, name, id, rescued, now)
    }

    pub(crate) fn remove_directory(&mut self, directory: NodeId, name: &OsStr, now: Time) -> Result<()> {
        let id = self.lookup(directory, name)?.ok_or(Errno::NOENT)?;
        self.check_removable(id, true)?;
        if self.tree.get(id)?.is_writable_root() {
            // Its name is in a directory that the guest may not change, so the host keeps it, empty.
            self.removed_writable.insert(self.shared_path(id)?);
        } else {
            self.remove_from_host(directory, name, id)?;
        }
        self.remove_from_tree(directory, name, id, None, now)
    }

    fn check_free(&mut self, directory: NodeId, name: &OsStr) -> Result<()> {
        if self.lookup(directory, name)?.is_some() {
            return Err(Errno::EXIST);
        }
        self.check_not_removed(directory)
    }

    pub(super) fn check_not_removed(&self, directory: NodeId) -> Result<()> {
        if self.tree.get(directory)?.last_path.is_some() { Err(Errno::NOENT) } else { Ok(()) }
    }

    pub(super) fn check_removable(&mut self, id: NodeId, as_directory: bool) -> Result<()> {
        match (self.tree.get(id)?.kind() == Kind::Directory, as_directory) {
            (false, false) => Ok(()),
            (true, false) => Err(Errno::ISDIR),
            (false, true) => Err(Errno::NOTDIR),
            (true, true) => {
                self.import_all(id)?;
                if self.tree.directory(id)?.entries().len() == 0 { Ok(()) } else { Err(Errno::NOTEMPTY) }
            }
        }
    }

    /// Where the host gets a file of this kind with this name, unless it stays in the guest.
    pub(super) fn destination(&self, directory: NodeId, name: &OsStr, kind: Kind) -> Result<Option<PathBuf>> {
        if !self.tree.get(directory)?.shared || !matches!(kind, Kind::File | Kind::Directory | Kind::Link) {
            return Ok(None);
        }
        let path = self.shared_path(directory)?.join(name);
        Ok((!self.host.is_hidden(&path)).then_some(path))
    }

    pub(super) fn remove_from_host(&self, directory: NodeId, name: &OsStr, id: NodeId) -> Result<()> {
        let node = self.tree.get(id)?;
        if !node.shared {
            return Ok(());
        }
        self.host.remove(&self.shared_path(directory)?.join(name), node.kind() == Kind::Directory)
    }

    /// `rescued` is the content of a shared file whose last name this is.
    pub(super) fn remove_from_tree(
        &mut self,
        directory: NodeId,
        name: &OsStr,
        id: NodeId,
        rescued: Option<Content>,
        now: Time,
    ) -> Result<()> {
        self.tree.remove_name(directory, name, now)?;
        self.tree.edit(id, |node| {
            if node.places.is_empty() && (node.shared || node.kind() == Kind::Directory) {
                node.metadata.links = 0;
                super::shared::unshare(node, rescued);
            }
        })?;
        self.tree.drop_if_unreachable(id);
        Ok(())
    }
}
