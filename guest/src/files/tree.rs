//! The nodes and their names, as plain data: what a checkpoint holds.

use std::ffi::OsStr;
use std::path::PathBuf;
use std::sync::Arc;

use rustc_hash::FxHashMap;

use super::directory::{Directory, Source};
use super::node::{Body, Kind, Name, Node, Place, Time};
use super::{Errno, NodeId, Result};

#[derive(Clone)]
pub(super) struct Tree {
    nodes: FxHashMap<NodeId, Arc<Node>>,
    next_id: u64,
    capacity: u64,
    /// The sum of the nodes' costs.
    used: u64,
    /// No time that the guest's clock put on a file is earlier.
    first_change: Option<Time>,
}

impl Tree {
    /// The first node to be added is the root.
    pub(super) fn new(capacity: u64) -> Self {
        Self { nodes: FxHashMap::default(), next_id: NodeId::ROOT.0, capacity, used: 0, first_change: None }
    }

    pub(super) fn capacity(&self) -> u64 {
        self.capacity
    }

    pub(super) fn check_room(&self, bytes: u64) -> Result<()> {
        if bytes > self.capacity.saturating_sub(self.used) { Err(Errno::NOSPC) } else { Ok(()) }
    }

    pub(super) fn note_change(&mut self, now: Time) {
        self.first_change.get_or_insert(now);
    }

    pub(super) fn is_of_this_run(&self, time: Time, now: Time) -> bool {
        self.first_change.is_some_and(|first| (first..=now).contains(&time))
    }

    pub(super) fn get(&self, id: NodeId) -> Result<&Node> {
        self.nodes.get(&id).map(|node| &**node).ok_or(Errno::STALE)
    }

    /// In no particular order.
    pub(super) fn nodes(&self) -> impl Iterator<Item = (NodeId, &Node)> {
        self.nodes.iter().map(|(&id, node)| (id, &**node))
    }

    pub(super) fn directory(&self, id: NodeId) -> Result<&Directory> {
        match &self.get(id)?.body {
            Body::Directory(directory) => Ok(directory),
            _ => Err(Errno::NOTDIR),
        }
    }

    pub(super) fn add(&mut self, node: Node) -> NodeId {
        let id = NodeId(self.next_id);
        self.next_id += 1;
        self.used += node.cost();
        self.nodes.insert(id, Arc::new(node));
        id
    }

    pub(super) fn edit<T>(&mut self, id: NodeId, change: impl FnOnce(&mut Node) -> T) -> Result<T> {
        let node = Arc::make_mut(self.nodes.get_mut(&id).ok_or(Errno::STALE)?);
        self.used -= node.cost();
        let result = change(node);
        self.used += node.cost();
        Ok(result)
    }

    pub(super) fn edit_directory(&mut self, id: NodeId, change: impl FnOnce(&mut Directory)) -> Result<()> {
        self.edit(id, |node| match &mut node.body {
            Body::Directory(directory) => {
                change(directory);
                Ok(())
            }
            _ => Err(Errno::NOTDIR),
        })?
    }

    pub(super) fn drop_if_unreachable(&mut self, id: NodeId) {
        let Ok(node) = self.get(id) else { return };
        if node.references == 0 && node.metadata.links == 0 && node.last_path.is_some() {
            self.used -= node.cost();
            self.nodes.remove(&id);
        }
    }

    /// Shows a name that is already counted in the attributes.
    pub(super) fn attach(&mut self, directory: NodeId, name: Name, id: NodeId, source: Source) -> Result<()> {
        self.edit_directory(directory, |entries| entries.insert(name.clone(), id, source))?;
        self.edit(id, |node| {
            node.places.push(Place { directory, name });
            node.last_path = None;
        })
    }

    /// Gives a node a new name.
    pub(super) fn add_name(&mut self, directory: NodeId, name: &OsStr, id: NodeId, now: Time) -> Result<()> {
        let source = if self.get(id)?.shared { Source::Host } else { Source::Guest };
        self.attach(directory, name.into(), id, source)?;
        self.count_name(directory, id, 1, now)
    }

    /// Takes a name away. The node stays, even if that was its last.
    pub(super) fn remove_name(&mut self, directory: NodeId, name: &OsStr, now: Time) -> Result<()> {
        let entry = self.directory(directory)?.get(name).ok_or(Errno::NOENT)?;
        let gone_from_host = self.get(directory)?.shared && self.get(entry.node)?.shared;
        self.edit_directory(directory, |entries| {
            entries.remove(name);
            if entry.source == Source::Host && !gone_from_host {
                entries.white_out(name.into());
            }
        })?;
        let path = self.last_path(directory, name)?;
        self.edit(entry.node, |node| {
            node.places.retain(|place| (place.directory, &*place.name) != (directory, name));
            node.last_path = node.places.is_empty().then_some(path);
        })?;
        self.count_name(directory, entry.node, -1, now)
    }

    /// What a file without a name is shown as. Any number of them can be open, so it is never long.
    pub(super) fn last_path(&self, directory: NodeId, name: &OsStr) -> Result<PathBuf> {
        let folder =
            Some(self.path(directory)?).filter(|path| path.as_os_str().len() <= super::MAX_PATH_BYTES);
        Ok(folder.unwrap_or_else(|| "/…".into()).join(name))
    }

    fn count_name(&mut self, directory: NodeId, id: NodeId, difference: i32, now: Time) -> Result<()> {
        self.note_change(now);
        let is_directory = self.get(id)?.kind() == Kind::Directory;
        self.edit(id, |node| {
            node.metadata.changed = now;
            if !is_directory {
                node.metadata.links = node.metadata.links.saturating_add_signed(difference);
            }
        })?;
        self.edit(directory, |parent| {
            parent.metadata.touch(now);
            if is_directory && parent.metadata.links >= 2 {
                parent.metadata.links = parent.metadata.links.saturating_add_signed(difference).max(2);
            }
        })
    }

    /// The node, and then the directories above it.
    pub(super) fn ancestors(&self, id: NodeId) -> impl Iterator<Item = NodeId> {
        std::iter::successors(Some(id), |&id| Some(self.get(id).ok()?.places.first()?.directory))
    }

    /// A node's path from the nearest node above it, or itself, whose path `start` knows.
    pub(super) fn path_from(&self, id: NodeId, start: impl Fn(&Node) -> Option<PathBuf>) -> Result<PathBuf> {
        let mut names = Vec::new();
        let mut node = self.get(id)?;
        loop {
            if let Some(mut path) = start(node) {
                path.extend(names.iter().rev());
                return Ok(path);
            }
            let place = node.places.first().ok_or(Errno::NOENT)?;
            names.push(&*place.name);
            node = self.get(place.directory)?;
        }
    }

    pub(super) fn path(&self, id: NodeId) -> Result<PathBuf> {
        self.path_from(id, |node| {
            node.places.is_empty().then(|| node.last_path.clone().unwrap_or_else(|| "/".into()))
        })
    }
}
