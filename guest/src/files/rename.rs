//! Renaming, also into and out of writable directories.
//!
//! The guest sees one file system, so its programs expect `rename` to work between any two places.
//! A file or symbolic link that crosses the edge of a writable directory is therefore copied. For a
//! directory, or a file with other names, the answer is `EXDEV`, at which `mv` copies by itself.

use std::ffi::OsStr;

use super::node::{Kind, Time};
use super::shared::unshare;
use super::{Errno, FileView, NodeId, Result};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum RenameMode {
    Replace,
    NoReplace,
    Exchange,
}

/// A directory, and a name in it.
type Slot<'a> = (NodeId, &'a OsStr);

impl FileView {
    pub(crate) fn rename(&mut self, from: Slot, to: Slot, mode: RenameMode, now: Time) -> Result<()> {
        let moved = self.lookup(from.0, from.1)?.ok_or(Errno::NOENT)?;
        let other = self.lookup(to.0, to.1)?;
        self.check_not_removed(to.0)?;
        match (mode, other) {
            (RenameMode::NoReplace, Some(_)) => return Err(Errno::EXIST),
            (RenameMode::Exchange, None) => return Err(Errno::NOENT),
            _ => {}
        }
        if self.tree.ancestors(to.0).any(|above| above == moved) {
            return Err(Errno::INVAL);
        }
        if self.tree.ancestors(from.0).any(|above| Some(above) == other) {
            return Err(if mode == RenameMode::Exchange { Errno::INVAL } else { Errno::NOTEMPTY });
        }
        if other == Some(moved) {
            return Ok(());
        }
        for id in [moved].into_iter().chain(other) {
            if self.tree.get(id)?.is_writable_root() {
                return Err(Errno::BUSY);
            }
        }
        match (mode, other) {
            (RenameMode::Exchange, Some(other)) => self.exchange([(from, moved), (to, other)], now),
            _ => self.move_name(moved, from, to, other, now),
        }
    }

    fn move_name(
        &mut self,
        id: NodeId,
        from: Slot,
        to: Slot,
        replaced: Option<NodeId>,
        now: Time,
    ) -> Result<()> {
        let node = self.tree.get(id)?;
        let (kind, shared) = (node.kind(), node.shared);
        let can_cross = kind != Kind::Directory && node.metadata.links == 1;
        let mut replaced_content = None;
        if let Some(replaced) = replaced {
            self.check_removable(replaced, kind == Kind::Directory)?;
            replaced_content = self.rescue(replaced)?;
        }
        let destination = self.destination(to.0, to.1, kind)?;
        if shared != destination.is_some() && !can_cross {
            return Err(Errno::XDEV);
        }

        let (mut copy, mut content) = (None, None);
        match &destination {
            Some(path) if shared => self.host.rename(&self.shared_path(from.0)?.join(from.1), path)?,
            Some(path) => copy = Some(self.copy_to_host(id, path, u64::MAX, now)?),
            None if shared => {
                content = self.keep_content(id)?;
                self.remove_from_host(from.0, from.1, id)?;
            }
            None => replaced.map_or(Ok(()), |replaced| self.remove_from_host(to.0, to.1, replaced))?,
        }

        if let Some(replaced) = replaced {
            self.remove_from_tree(to.0, to.1, replaced, replaced_content, now)?;
        }
        self.tree.remove_name(from.0, from.1, now)?;
        if let Some(copy) = copy {
            self.share(id, copy)?;
        } else if shared && destination.is_none() {
            self.tree.edit(id, |node| unshare(node, content))?;
        }
        self.tree.add_name(to.0, to.1, id, now)
    }

    fn exchange(&mut self, sides: [(Slot, NodeId); 2], now: Time) -> Result<()> {
        let [(first_slot, first), (second_slot, second)] = sides;
        let moves = [(first, second_slot), (second, first_slot)];
        let mut paths = Vec::new();
        for (id, (directory, name)) in moves {
            let node = self.tree.get(id)?;
            let destination = self.destination(directory, name, node.kind())?;
            if node.shared != destination.is_some() {
                return Err(Errno::XDEV);
            }
            paths.extend(destination);
        }
        match paths.as_slice() {
            [first, second] => self.host.exchange(first, second)?,
            // The other one is a FIFO, socket or device, which the host does not have.
            [path] => {
                let (directory, name) = if self.tree.get(first)?.shared { first_slot } else { second_slot };
                self.host.rename(&self.shared_path(directory)?.join(name), path)?;
            }
            _ => {}
        }
        for ((directory, name), _) in sides {
            self.tree.remove_name(directory, name, now)?;
        }
        moves.into_iter().try_for_each(|(id, (directory, name))| self.tree.add_name(directory, name, id, now))
    }
}
