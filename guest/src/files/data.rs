//! Reading and changing one file's content and attributes.

use std::borrow::Cow;
use std::ops::Range;

use super::content::{CHUNK_BYTES, Content};
use super::host::{Edit, HostFile};
use super::node::{Body, Kind, Time};
use super::{Errno, FileView, NodeId, Result};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum NewTime {
    Now,
    At(Time),
}

/// The attributes to set.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Changes {
    pub(crate) size: Option<u64>,
    pub(crate) permissions: Option<u32>,
    pub(crate) user: Option<u32>,
    pub(crate) group: Option<u32>,
    pub(crate) accessed: Option<NewTime>,
    pub(crate) modified: Option<NewTime>,
}

/// What `fallocate` does to its range.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Allocation {
    pub(crate) zero: bool,
    pub(crate) keep_size: bool,
}

fn byte_range(offset: u64, length: u64) -> Result<Range<u64>> {
    let end = offset.checked_add(length).filter(|&end| i64::try_from(end).is_ok());
    Ok(offset..end.ok_or(Errno::FBIG)?)
}

impl FileView {
    pub(super) fn content_of(&self, id: NodeId) -> Result<Cow<'_, Content>> {
        match &self.tree.get(id)?.body {
            Body::File(content) => Ok(Cow::Borrowed(content)),
            &Body::SharedFile(stamp) => {
                Ok(Cow::Owned(Content::of_host(HostFile { path: self.shared_path(id)?.into(), stamp })))
            }
            Body::Directory(_) => Err(Errno::ISDIR),
            Body::Link(_) | Body::Special(_) => Err(Errno::INVAL),
        }
    }

    /// Fills `buffer`, or its start if the file ends before it does.
    pub(crate) fn read(&self, id: NodeId, offset: u64, buffer: &mut [u8]) -> Result<usize> {
        self.content_of(id)?.read(&self.host, offset, buffer)
    }

    pub(crate) fn write(&mut self, id: NodeId, offset: u64, data: &[u8], now: Time) -> Result<()> {
        byte_range(offset, data.len() as u64)?;
        self.edit_content(id, &Edit::Write { offset, data }, now)
    }

    pub(crate) fn allocate(
        &mut self,
        id: NodeId,
        offset: u64,
        length: u64,
        how: Allocation,
        now: Time,
    ) -> Result<()> {
        let bytes = byte_range(offset, length)?;
        let size = self.content_of(id)?.size();
        if how.zero && bytes.start < size {
            self.edit_content(id, &Edit::Zero(bytes.start..bytes.end.min(size)), now)?;
        }
        if !how.keep_size && bytes.end > size {
            self.edit_content(id, &Edit::Resize(bytes.end), now)?;
        }
        Ok(())
    }

    /// Copies from one file and offset to another, and returns how many bytes that were.
    pub(crate) fn copy(
        &mut self,
        from: (NodeId, u64),
        to: (NodeId, u64),
        length: u32,
        now: Time,
    ) -> Result<u32> {
        let available = self.content_of(from.0)?.size().saturating_sub(from.1);
        let length = u32::try_from(available).map_or(length, |available| available.min(length));
        byte_range(to.1, length.into())?;
        let mut buffer = vec![0; CHUNK_BYTES.min(length as usize)];
        for done in (0..length).step_by(CHUNK_BYTES) {
            let chunk = &mut buffer[..CHUNK_BYTES.min((length - done) as usize)];
            let copied = self
                .read(from.0, from.1 + u64::from(done), chunk)
                .and_then(|_| self.write(to.0, to.1 + u64::from(done), chunk, now));
            if let Err(error) = copied {
                return if done == 0 { Err(error) } else { Ok(done) };
            }
        }
        Ok(length)
    }

    fn edit_content(&mut self, id: NodeId, edit: &Edit, now: Time) -> Result<()> {
        self.tree.note_change(now);
        let node = self.tree.get(id)?;
        let edited = match &node.body {
            Body::SharedFile(_) => self.edit_shared_file(id, edit, now),
            Body::File(content) => {
                self.tree.check_room(match edit {
                    Edit::Write { offset, data } => {
                        content.cost_of_writing(*offset..offset + data.len() as u64)
                    }
                    Edit::Zero(bytes) => content.cost_of_zeroing(bytes.clone()),
                    Edit::Resize(_) => 0,
                })?;
                self.edit_private_file(id, edit)
            }
            Body::Directory(_) => return Err(Errno::ISDIR),
            Body::Link(_) | Body::Special(_) => return Err(Errno::INVAL),
        };
        self.tree.edit(id, |node| {
            // Even an edit that failed may have been made in part.
            node.version += 1;
            if edited.is_ok() {
                node.changed = true;
                node.metadata.touch(now);
            }
        })?;
        edited
    }

    fn edit_private_file(&mut self, id: NodeId, edit: &Edit) -> Result<()> {
        self.tree.edit(id, |node| {
            let Body::File(content) = &mut node.body else { return Err(Errno::INVAL) };
            match edit {
                Edit::Write { offset, data } => content.write(&self.host, *offset, data)?,
                Edit::Zero(bytes) => content.zero(&self.host, bytes.clone())?,
                Edit::Resize(size) => content.resize(*size),
            }
            Ok(())
        })?
    }

    pub(crate) fn set_attributes(&mut self, id: NodeId, changes: &Changes, now: Time) -> Result<()> {
        self.tree.note_change(now);
        if changes.permissions.is_some() && self.tree.get(id)?.kind() == Kind::Link {
            return Err(Errno::OPNOTSUPP);
        }
        if let Some(size) = changes.size {
            byte_range(0, size)?;
            self.edit_content(id, &Edit::Resize(size), now)?;
        }
        if self.tree.get(id)?.shared {
            self.set_shared_attributes(id, changes, now)?;
        }
        let time = |new| if let NewTime::At(time) = new { time } else { now };
        self.tree.edit(id, |node| {
            let metadata = &mut node.metadata;
            metadata.permissions = changes.permissions.map_or(metadata.permissions, |bits| bits & 0o7777);
            metadata.owner.user = changes.user.unwrap_or(metadata.owner.user);
            metadata.owner.group = changes.group.unwrap_or(metadata.owner.group);
            metadata.accessed = changes.accessed.map_or(metadata.accessed, time);
            metadata.modified = changes.modified.map_or(metadata.modified, time);
            metadata.changed = now;
            node.changed = true;
        })
    }
}
