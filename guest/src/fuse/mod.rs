//! The FUSE protocol, as virtio-fs carries it.

use std::time::Duration;

use crate::files::FileView;

/// No well-formed request or reply is longer.
pub const MAX_MESSAGE_BYTES: usize = (1 << 20) + 4096;

/// Answers one request from either queue. `now` is the guest's time since 1970.
///
/// `reply` is overwritten, and left empty for a request that takes no reply.
pub fn serve(_view: &mut FileView, _request: &[u8], _now: Duration, _reply: &mut Vec<u8>) {
    unimplemented!()
}
