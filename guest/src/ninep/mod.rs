//! The protocol 9P2000.L, for a kernel without virtio-fs. Linux's side is in `fs/9p` and `net/9p`.
//!
//! The guest numbers its handles on files itself. Such a *fid* here names a node, not a path, so it follows
//! a rename and outlives an unlink. Permissions and locks are the guest kernel's to look after.
//!
//! Unlike FUSE, this has state. So the guest mounts the view only after its boot's snapshot.

mod operations;
#[cfg(test)]
mod tests;
mod wire;

use std::time::Duration;

use rustc_hash::FxHashMap;

use crate::files::{Errno, FileView, NodeId};
use operations::Call;
use wire::{Arguments, HEADER_BYTES, Reply, kind};

/// Every inode has this generation, which tells the view from a 9p mount of the guest's own.
pub(crate) const GENERATION: u32 = u32::from_be_bytes(*b"rcov");
/// Up to the data of a read.
pub(crate) const REPLY_HEADER_BYTES: usize = HEADER_BYTES + 4;

#[derive(Clone, Default)]
pub(crate) struct Server {
    /// The longest message, once that has been agreed.
    message_bytes: Option<u32>,
    fids: FxHashMap<u32, Fid>,
}

/// Each retains its node.
#[derive(Clone, Copy)]
struct Fid {
    node: NodeId,
    /// Who attached the fid that this one was walked from.
    user: u32,
}

impl Server {
    /// Answers one request, overwriting `reply`. `now` is the guest's time since 1970.
    pub(crate) fn serve(&mut self, view: &mut FileView, request: &[u8], now: Duration, reply: &mut Vec<u8>) {
        let mut header = Arguments(request);
        let (length, kind) = (header.u32().unwrap_or(0), header.u8().unwrap_or(0));
        let tag = header.u16().unwrap_or(u16::MAX);
        reply.clear();
        reply.resize(HEADER_BYTES, 0);
        let result = request.get(HEADER_BYTES..length as usize).ok_or(Errno::INVAL).and_then(|arguments| {
            let (arguments, reply) = (Arguments(arguments), Reply(reply));
            Call { server: self, view, now: now.into(), arguments, reply }.answer(kind)
        });
        if let Err(error) = result {
            reply.truncate(HEADER_BYTES);
            Reply(reply).u32(error.raw_os_error().cast_unsigned());
        }
        let length = u32::try_from(reply.len()).unwrap_or(u32::MAX);
        reply[..4].copy_from_slice(&length.to_le_bytes());
        reply[4] = if result.is_ok() { kind + 1 } else { kind::ERROR_REPLY };
        reply[5..HEADER_BYTES].copy_from_slice(&tag.to_le_bytes());
    }
}
