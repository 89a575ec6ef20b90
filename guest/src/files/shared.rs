//! Keeping the host's copy of a shared node in step with the tree.
//!
//! The guest opens and closes files without telling us, which has two consequences. A file that it
//! created read-only may still be open for writing, so the host's copy lets its owner read and write
//! until the run ends. And a file that it unlinks may still be open, so its content is rescued first.

use std::collections::VecDeque;
use std::path::{Path, PathBuf};

use super::content::{Base, Content};
use super::data::{Changes, NewTime};
use super::host::{Edit, HostFile, Stamp};
use super::node::{Body, Kind, Node, Time};
use super::{Errno, FileView, NodeId, Result, ViewError};

/// How many entries of writable directories are searched for the other names of a file.
const MAX_SEARCHED_ENTRIES: usize = 100_000;

/// What the host has just been given: a regular file, with its stamp, or a symbolic link.
pub(super) struct HostCopy(Option<Stamp>);

/// What the host's copy has once the run has ended. No program may come out set-user-ID or set-group-ID.
fn final_permissions(kind: Kind, permissions: u32) -> u32 {
    permissions & if kind == Kind::Directory { 0o3777 } else { 0o1777 }
}

fn working_permissions(kind: Kind, permissions: u32) -> u32 {
    final_permissions(kind, permissions) | if kind == Kind::Directory { 0o700 } else { 0o600 }
}

fn is_too_permissive(kind: Kind, permissions: u32) -> bool {
    kind != Kind::Link && working_permissions(kind, permissions) != final_permissions(kind, permissions)
}

fn mark_shared(node: &mut Node, HostCopy(stamp): HostCopy) {
    node.shared = true;
    node.too_permissive = is_too_permissive(node.kind(), node.metadata.permissions);
    if let Some(stamp) = stamp {
        node.body = Body::SharedFile(stamp);
    }
}

/// Cuts a node off from the host, where it has no name any more.
pub(super) fn unshare(node: &mut Node, content: Option<Content>) {
    (node.shared, node.too_permissive) = (false, false);
    match &mut node.body {
        Body::Directory(directory) => directory.origin = None,
        Body::SharedFile(stamp) => {
            node.body = Body::File(Box::new(content.unwrap_or(Content::over(Base::Lost, stamp.size))));
        }
        Body::File(_) | Body::Link(_) | Body::Special(_) => {}
    }
}

impl FileView {
    /// Completes the changes to writable directories. Call it however the run ended.
    pub(crate) fn finish(&mut self) -> std::result::Result<(), ViewError> {
        self.host.close_files();
        let nodes = self.tree.nodes().filter(|(_, node)| node.too_permissive);
        let mut pending: Vec<_> = nodes
            .filter_map(|(id, node)| {
                let permissions = final_permissions(node.kind(), node.metadata.permissions);
                Some((self.shared_path(id).ok()?, permissions, id))
            })
            .collect();
        // A directory may shut us out, so it comes after all that is in it.
        pending.sort_unstable_by(|first, second| second.cmp(first));
        let mut outcome = Ok(());
        for (path, permissions, id) in pending {
            let set = self.host.set_permissions(&path, permissions);
            let set = set.and_then(|()| self.tree.edit(id, |node| node.too_permissive = false));
            outcome = outcome.and(set.map_err(|cause| ViewError::Permissions { path, cause: cause.into() }));
        }
        outcome
    }

    /// Where the host has a shared node.
    pub(super) fn shared_path(&self, id: NodeId) -> Result<PathBuf> {
        self.tree.path_from(id, |node| match &node.body {
            Body::Directory(directory) => directory.origin.as_deref().map(Path::to_path_buf),
            _ => None,
        })
    }

    pub(super) fn create_on_host(&self, path: &Path, node: &mut Node) -> Result<()> {
        let permissions = working_permissions(node.kind(), node.metadata.permissions);
        let stamp = match &node.body {
            Body::Directory(_) => self.host.create_directory(path, permissions).map(|()| None),
            Body::Link(target) => self.host.create_link(path, target).map(|()| None),
            _ => self.host.create_file(path, permissions).map(Some),
        }?;
        mark_shared(node, HostCopy(stamp));
        Ok(())
    }

    /// Puts a symbolic link, or at most `limit` bytes of a file, in place of whatever is at `path`.
    pub(super) fn copy_to_host(&self, id: NodeId, path: &Path, limit: u64, now: Time) -> Result<HostCopy> {
        let node = self.tree.get(id)?;
        if let Body::Link(target) = &node.body {
            self.host.replace_with_link(path, target)?;
            return Ok(HostCopy(None));
        }
        let mut content = self.content_of(id)?.into_owned();
        content.resize(limit.min(content.size()));
        let permissions = working_permissions(Kind::File, node.metadata.permissions);
        self.host.replace_with_file(path, permissions, |edit| {
            edit(&Edit::Resize(content.size()))?;
            content.for_each_part(&self.host, |offset, data| edit(&Edit::Write { offset, data }))
        })?;
        let modified = self.host_time(NewTime::At(node.metadata.modified), now);
        Ok(HostCopy(Some(self.host.set_times(path, None, Some(modified))?)))
    }

    pub(super) fn share(&mut self, id: NodeId, copy: HostCopy) -> Result<()> {
        self.tree.edit(id, |node| mark_shared(node, copy))
    }

    /// The guest's clock is not the host's, and a time that it gave would make `make` complain there.
    fn host_time(&self, time: NewTime, now: Time) -> NewTime {
        match time {
            NewTime::At(time) if self.tree.is_of_this_run(time, now) => NewTime::Now,
            other => other,
        }
    }

    /// A shared file's content, in a form that outlasts its name on the host.
    pub(super) fn keep_content(&self, id: NodeId) -> Result<Option<Content>> {
        let Body::SharedFile(stamp) = self.tree.get(id)?.body else { return Ok(None) };
        let file = HostFile { path: self.shared_path(id)?.into(), stamp };
        if let Some(held) = self.host.hold(&file)? {
            return Ok(Some(Content::over(Base::Held(held), stamp.size)));
        }
        self.tree.check_room(stamp.size)?;
        let mut content = Content::over(Base::Empty, 0);
        content.resize(stamp.size);
        let host = &self.host;
        Content::of_host(file).for_each_part(host, |offset, data| content.write(host, offset, data))?;
        Ok(Some(content))
    }

    /// The content of a shared file that is about to lose its last name. One that cannot be read may
    /// be removed all the same.
    pub(super) fn rescue(&mut self, id: NodeId) -> Result<Option<Content>> {
        let node = self.tree.get(id)?;
        if !node.shared || node.kind() != Kind::File || node.references == 0 {
            return Ok(None);
        }
        // It may have a name that the guest has not met yet.
        let stays = node.metadata.links > 1 && self.has_names(id, 2)?;
        Ok(if stays { None } else { self.keep_content(id).ok().flatten() })
    }

    pub(super) fn edit_shared_file(&mut self, id: NodeId, edit: &Edit, now: Time) -> Result<()> {
        let limit = if let Edit::Resize(size) = edit { *size } else { u64::MAX };
        let path = self.separate(id, limit, now)?.into();
        self.tree.edit(id, |node| {
            let Body::SharedFile(stamp) = &mut node.body else { return Err(Errno::INVAL) };
            let mut file = HostFile { path, stamp: *stamp };
            let edited = self.host.edit(&mut file, edit);
            *stamp = file.stamp;
            edited
        })?
    }

    /// The owner stays the caller, whatever the guest sees.
    pub(super) fn set_shared_attributes(&mut self, id: NodeId, changes: &Changes, now: Time) -> Result<()> {
        let [accessed, modified] =
            [changes.accessed, changes.modified].map(|time| time.map(|time| self.host_time(time, now)));
        // Truncating has set the time already, and needs no right to set times.
        let only_truncates = changes.size.is_some() && (accessed, modified) == (None, Some(NewTime::Now));
        let sets_times = accessed.or(modified).is_some() && !only_truncates;
        if changes.permissions.is_none() && !sets_times {
            return Ok(());
        }
        let path = self.separate(id, u64::MAX, now)?;
        if let Some(permissions) = changes.permissions {
            let kind = self.tree.get(id)?.kind();
            self.host.set_permissions(&path, working_permissions(kind, permissions))?;
            self.tree.edit(id, |node| node.too_permissive = is_too_permissive(kind, permissions))?;
        }
        if sets_times {
            let new_stamp = self.host.set_times(&path, accessed, modified)?;
            self.tree.edit(id, |node| {
                if let Body::SharedFile(stamp) = &mut node.body {
                    *stamp = new_stamp;
                }
            })?;
        }
        Ok(())
    }

    /// Makes sure that changing a node changes nothing outside the writable directories, and returns its
    /// path. If it has a hard link there, the names inside get a copy of at most `limit` bytes.
    fn separate(&mut self, id: NodeId, limit: u64, now: Time) -> Result<PathBuf> {
        let path = self.shared_path(id)?;
        let links = match self.tree.get(id)?.body {
            Body::SharedFile(stamp) => {
                self.host.verify(&HostFile { path: path.as_path().into(), stamp })?.links
            }
            Body::Link(_) => self.host.find(&path)?.ok_or(Errno::NOENT)?.links,
            _ => return Ok(path),
        };
        if self.has_names(id, links)? {
            return Ok(path);
        }
        let copy = self.copy_to_host(id, &path, limit, now)?;
        self.share(id, copy)?;
        self.hard_linked.retain(|_, known| *known != id);
        for place in self.tree.get(id)?.places.iter().skip(1) {
            self.host
                .replace_with_hard_link(&path, &self.shared_path(place.directory)?.join(&*place.name))?;
        }
        self.tree.edit(id, |node| node.metadata.links = node.places.len().try_into().unwrap_or(u32::MAX))?;
        Ok(path)
    }

    /// Whether a node has that many names in the writable directories. They are searched once at most.
    fn has_names(&mut self, id: NodeId, links: u32) -> Result<bool> {
        if self.tree.get(id)?.places.len() < links as usize && !self.has_searched_writable {
            self.has_searched_writable = true;
            self.import_writable()?;
        }
        Ok(self.tree.get(id)?.places.len() >= links as usize)
    }

    fn import_writable(&mut self) -> Result<()> {
        let roots = self.tree.nodes().filter(|(_, node)| node.is_writable_root());
        let mut pending: VecDeque<_> = roots.map(|(root, _)| root).collect();
        pending.make_contiguous().sort_unstable();
        let mut searched = 0;
        while let Some(directory) = pending.pop_front().filter(|_| searched < MAX_SEARCHED_ENTRIES) {
            if self.import_all(directory).is_err() {
                continue;
            }
            for (_, entry) in self.tree.directory(directory)?.entries() {
                searched += 1;
                let node = self.tree.get(entry.node)?;
                if node.shared && node.kind() == Kind::Directory {
                    pending.push_back(entry.node);
                }
            }
        }
        Ok(())
    }
}
