//! The FUSE protocol, as virtio-fs carries it.
//!
//! A request costs the guest an interrupt and two task switches, so the aim is to be asked little.
//! Nothing changes behind the guest's back, so it may cache every answer for good: names, absent names,
//! attributes, symbolic links, listings and content. And once it has had `ENOSYS`, it does without
//! `OPEN`, `OPENDIR`, `FLUSH`, `FSYNC`, `LSEEK`, `POLL` and extended attributes, and keeps locks itself.
//!
//! The protocol has no state here, so a guest that mounted the view before a snapshot can go on with a
//! fresh view after it.

mod message;
mod operations;
#[cfg(test)]
mod tests;
mod wire;

use std::time::Duration;

use zerocopy::{FromBytes, IntoBytes};

use crate::files::{Errno, FileView, NodeId, Owner};
use message::Arguments;
use operations::Call;
use wire::{ReplyHeader, RequestHeader, opcode};

const MAX_TRANSFER_PAGES: u16 = 256;
const MAX_TRANSFER_BYTES: u32 = MAX_TRANSFER_PAGES as u32 * 4096;

pub(crate) const REPLY_HEADER_BYTES: usize = size_of::<ReplyHeader>();

/// Answers one request from either queue. `now` is the guest's time since 1970.
///
/// `reply` is overwritten, and left empty for a request that takes no reply.
pub(crate) fn serve(view: &mut FileView, request: &[u8], now: Duration, reply: &mut Vec<u8>) {
    reply.clear();
    reply.resize(REPLY_HEADER_BYTES, 0);
    let header = RequestHeader::read_from_prefix(request).map(|(header, _)| header).unwrap_or_default();
    let result = match request.get(size_of::<RequestHeader>()..header.length as usize) {
        None => Err(Errno::INVAL),
        Some(arguments) => Call {
            view,
            node: NodeId(header.node),
            owner: Owner { user: header.user, group: header.group },
            now: now.into(),
            arguments: Arguments(arguments),
            reply,
        }
        .answer(header.opcode),
    };
    if matches!(header.opcode, opcode::FORGET | opcode::BATCH_FORGET | opcode::INTERRUPT) {
        return reply.clear();
    }
    if result.is_err() {
        reply.truncate(REPLY_HEADER_BYTES);
    }
    let header = ReplyHeader {
        length: reply.len().try_into().unwrap_or(u32::MAX),
        error: result.map_or_else(|error| -error.raw_os_error(), |()| 0),
        unique: header.unique,
    };
    reply[..REPLY_HEADER_BYTES].copy_from_slice(header.as_bytes());
}
