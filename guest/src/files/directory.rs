//! A directory's entries.
//!
//! A listing is read in parts while entries come and go, and must give each of the others exactly once.
//! So every entry has a position that it keeps: the first listing numbers them by name, and later
//! entries go to the end.

use std::collections::{BTreeMap, BTreeSet};
use std::ffi::OsStr;
use std::ops::Bound;
use std::path::Path;
use std::sync::Arc;

use super::NodeId;
use super::node::Name;

/// `.` has position 1 and `..` has 2.
const FIRST_POSITION: u64 = 3;
/// The position of an entry that listings leave out.
const UNLISTED: u64 = 0;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Source {
    /// The host has this name, or the caller put it there.
    Host,
    /// The name exists in the guest alone.
    Guest,
}

#[derive(Clone, Copy)]
pub(super) struct Entry {
    pub(super) node: NodeId,
    pub(super) source: Source,
    position: u64,
}

#[derive(Clone, Default)]
pub(super) struct Directory {
    /// The host directory beneath it. Of shared directories, which move, only the topmost has one.
    pub(super) origin: Option<Arc<Path>>,
    entries: BTreeMap<Name, Entry>,
    /// The host's names that the guest has removed.
    whiteouts: BTreeSet<Name>,
    /// Present once the entries are complete.
    order: Option<BTreeMap<u64, Name>>,
    positions_given: u64,
    guest_entries: u64,
}

impl Directory {
    pub(super) fn over(origin: Option<Arc<Path>>) -> Self {
        Self { origin, ..Self::default() }
    }

    pub(super) fn get(&self, name: &OsStr) -> Option<Entry> {
        self.entries.get(name).copied()
    }

    /// Whether the host has a say about this name.
    pub(super) fn is_undecided(&self, name: &OsStr) -> bool {
        !self.is_complete() && !self.entries.contains_key(name) && !self.whiteouts.contains(name)
    }

    pub(super) fn is_complete(&self) -> bool {
        self.order.is_some()
    }

    /// Declares that the host has no entries beyond those inserted.
    pub(super) fn complete(&mut self) {
        let mut order = BTreeMap::new();
        let listed = self.entries.iter_mut().filter(|(_, entry)| entry.position != UNLISTED);
        for (position, (name, entry)) in (FIRST_POSITION..).zip(listed) {
            entry.position = position;
            order.insert(position, name.clone());
        }
        self.positions_given = order.len() as u64;
        self.order = Some(order);
    }

    pub(super) fn insert(&mut self, name: Name, node: NodeId, source: Source) {
        self.remove(&name);
        let position = FIRST_POSITION + self.positions_given;
        if let Some(order) = &mut self.order {
            order.insert(position, name.clone());
            self.positions_given += 1;
        }
        match source {
            Source::Host => drop(self.whiteouts.remove(&name)),
            Source::Guest => self.guest_entries += 1,
        }
        self.entries.insert(name, Entry { node, source, position });
    }

    pub(super) fn remove(&mut self, name: &OsStr) {
        let Some(entry) = self.entries.remove(name) else { return };
        if let Some(order) = &mut self.order {
            order.remove(&entry.position);
        }
        self.guest_entries -= u64::from(entry.source == Source::Guest);
    }

    /// Call it before the entries are complete.
    pub(super) fn unlist(&mut self, name: &OsStr) {
        if let Some(entry) = self.entries.get_mut(name) {
            entry.position = UNLISTED;
        }
    }

    pub(super) fn white_out(&mut self, name: Name) {
        self.whiteouts.insert(name);
    }

    /// The first entry after a position, once the entries are complete.
    pub(super) fn after(&self, position: u64) -> Option<(u64, Name, NodeId)> {
        let later = (Bound::Excluded(position), Bound::Unbounded);
        let (&position, name) = self.order.as_ref()?.range(later).next()?;
        Some((position, name.clone(), self.entries.get(name)?.node))
    }

    pub(super) fn entries(&self) -> impl ExactSizeIterator<Item = (&OsStr, Entry)> {
        self.entries.iter().map(|(name, entry)| (&**name, *entry))
    }

    pub(super) fn whiteouts(&self) -> impl Iterator<Item = &OsStr> {
        self.whiteouts.iter().map(|name| &**name)
    }

    pub(super) fn guest_entries(&self) -> u64 {
        self.guest_entries
    }
}
