//! Translating between the protocol's bytes and the view's values.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;

use zerocopy::FromBytes;

use super::wire::{self, SetAttributesRequest, set};
use crate::files::{Attributes, Changes, Errno, NewTime, NodeId, Result, Time};

/// What `st_blksize` says, and with it how much the C library buffers: as on the host's own disks.
pub(super) const BLOCK_SIZE: u32 = 4096;

/// The part of a request that has not been read yet.
pub(super) struct Arguments<'a>(pub(super) &'a [u8]);

impl<'a> Arguments<'a> {
    pub(super) fn take<T: FromBytes>(&mut self) -> Result<T> {
        let (value, rest) = T::read_from_prefix(self.0).map_err(|_| Errno::INVAL)?;
        self.0 = rest;
        Ok(value)
    }

    pub(super) fn bytes(&mut self, length: usize) -> Result<&'a [u8]> {
        self.0.split_off(..length).ok_or(Errno::INVAL)
    }

    pub(super) fn text(&mut self) -> Result<&'a OsStr> {
        let length = self.0.iter().position(|&byte| byte == 0).ok_or(Errno::INVAL)?;
        Ok(OsStr::from_bytes(&self.bytes(length + 1)?[..length]))
    }
}

pub(super) fn encode_attributes(node: NodeId, attributes: &Attributes) -> wire::Attributes {
    let metadata = &attributes.metadata;
    let times = [metadata.accessed, metadata.modified, metadata.changed];
    wire::Attributes {
        inode: node.0,
        size: attributes.size,
        sectors: attributes.occupied_bytes / 512,
        seconds: times.map(|time| time.seconds),
        nanoseconds: times.map(|time| time.nanoseconds),
        mode: attributes.mode(),
        links: metadata.links,
        user: metadata.owner.user,
        group: metadata.owner.group,
        device: attributes.kind.device(),
        block_size: BLOCK_SIZE,
        flags: 0,
    }
}

pub(super) fn decode_changes(request: &SetAttributesRequest) -> Result<Changes> {
    let has = |field| request.fields & field != 0;
    let time = |index: usize, field, now_field| {
        let time = Time { seconds: request.seconds[index], nanoseconds: request.nanoseconds[index] };
        match (has(field), has(now_field)) {
            (_, true) => Ok(Some(NewTime::Now)),
            (true, _) if time.nanoseconds >= 1_000_000_000 => Err(Errno::INVAL),
            (given, _) => Ok(given.then_some(NewTime::At(time))),
        }
    };
    Ok(Changes {
        size: has(set::SIZE).then_some(request.size),
        permissions: has(set::MODE).then_some(request.mode),
        user: has(set::USER).then_some(request.user),
        group: has(set::GROUP).then_some(request.group),
        accessed: time(0, set::ACCESSED, set::ACCESSED_NOW)?,
        modified: time(1, set::MODIFIED, set::MODIFIED_NOW)?,
    })
}
