//! The protocol's numbers and bytes, as in Linux's `include/net/9p/9p.h`. Nothing is aligned.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;

use crate::files::{Errno, Kind, NodeId, Result, Time};

/// The message's length, its kind and its tag.
pub(super) const HEADER_BYTES: usize = 7;
pub(super) const QID_BYTES: usize = 13;

/// Of requests. A reply's is one more.
pub(super) mod kind {
    pub(in super::super) const ERROR_REPLY: u8 = 7;
    pub(in super::super) const STATFS: u8 = 8;
    pub(in super::super) const OPEN: u8 = 12;
    pub(in super::super) const CREATE: u8 = 14;
    pub(in super::super) const SYMLINK: u8 = 16;
    pub(in super::super) const MKNOD: u8 = 18;
    pub(in super::super) const READLINK: u8 = 22;
    pub(in super::super) const GETATTR: u8 = 24;
    pub(in super::super) const SETATTR: u8 = 26;
    pub(in super::super) const READDIR: u8 = 40;
    pub(in super::super) const FSYNC: u8 = 50;
    pub(in super::super) const LOCK: u8 = 52;
    pub(in super::super) const GETLOCK: u8 = 54;
    pub(in super::super) const LINK: u8 = 70;
    pub(in super::super) const MKDIR: u8 = 72;
    pub(in super::super) const RENAMEAT: u8 = 74;
    pub(in super::super) const UNLINKAT: u8 = 76;
    pub(in super::super) const VERSION: u8 = 100;
    pub(in super::super) const ATTACH: u8 = 104;
    pub(in super::super) const FLUSH: u8 = 108;
    pub(in super::super) const WALK: u8 = 110;
    pub(in super::super) const READ: u8 = 116;
    pub(in super::super) const WRITE: u8 = 118;
    pub(in super::super) const CLUNK: u8 = 120;
    pub(in super::super) const REMOVE: u8 = 122;
}

/// Which attributes `SETATTR` sets. A time that is not given is now.
pub(super) mod set {
    pub(in super::super) const MODE: u32 = 1 << 0;
    pub(in super::super) const USER: u32 = 1 << 1;
    pub(in super::super) const GROUP: u32 = 1 << 2;
    pub(in super::super) const SIZE: u32 = 1 << 3;
    pub(in super::super) const ACCESSED: u32 = 1 << 4;
    pub(in super::super) const MODIFIED: u32 = 1 << 5;
    pub(in super::super) const ACCESSED_GIVEN: u32 = 1 << 7;
    pub(in super::super) const MODIFIED_GIVEN: u32 = 1 << 8;
}

/// The part of a request that has not been read yet.
pub(super) struct Arguments<'a>(pub(super) &'a [u8]);

impl<'a> Arguments<'a> {
    pub(super) fn bytes(&mut self, length: usize) -> Result<&'a [u8]> {
        self.0.split_off(..length).ok_or(Errno::INVAL)
    }

    fn array<const N: usize>(&mut self) -> Result<[u8; N]> {
        self.bytes(N)?.try_into().map_err(|_| Errno::INVAL)
    }

    pub(super) fn u8(&mut self) -> Result<u8> {
        self.array().map(u8::from_le_bytes)
    }

    pub(super) fn u16(&mut self) -> Result<u16> {
        self.array().map(u16::from_le_bytes)
    }

    pub(super) fn u32(&mut self) -> Result<u32> {
        self.array().map(u32::from_le_bytes)
    }

    pub(super) fn u64(&mut self) -> Result<u64> {
        self.array().map(u64::from_le_bytes)
    }

    pub(super) fn text(&mut self) -> Result<&'a OsStr> {
        let length = self.u16()?;
        self.bytes(length.into()).map(OsStr::from_bytes)
    }

    /// `None` if its nanoseconds are too many.
    pub(super) fn time(&mut self) -> Result<Option<Time>> {
        let (seconds, nanoseconds) = (self.u64()?.cast_signed(), u32::try_from(self.u64()?).ok());
        Ok(nanoseconds.filter(|&it| it < 1_000_000_000).map(|nanoseconds| Time { seconds, nanoseconds }))
    }
}

pub(super) struct Reply<'a>(pub(super) &'a mut Vec<u8>);

impl Reply<'_> {
    pub(super) fn bytes(&mut self, bytes: &[u8]) -> &mut Self {
        self.0.extend_from_slice(bytes);
        self
    }

    pub(super) fn u32(&mut self, value: u32) -> &mut Self {
        self.bytes(&value.to_le_bytes())
    }

    pub(super) fn u64(&mut self, value: u64) -> &mut Self {
        self.bytes(&value.to_le_bytes())
    }

    pub(super) fn count(&mut self, count: usize) -> Result<&mut Self> {
        Ok(self.bytes(&u16::try_from(count).map_err(|_| Errno::NAMETOOLONG)?.to_le_bytes()))
    }

    pub(super) fn text(&mut self, text: &OsStr) -> Result<&mut Self> {
        Ok(self.count(text.len())?.bytes(text.as_bytes()))
    }

    pub(super) fn time(&mut self, time: Time) -> &mut Self {
        self.u64(time.seconds.cast_unsigned()).u64(time.nanoseconds.into())
    }

    /// A file's identity.
    pub(super) fn qid(&mut self, node: NodeId, kind: Kind) -> &mut Self {
        // With another version Linux would make a second inode, and with 0 it would not cache the file.
        const VERSION: u32 = 1;
        // Linux adds this for the inode's number, which must be the node's.
        const INODE_OFFSET: u64 = 2;
        let kind = match kind {
            Kind::Directory => 0x80,
            Kind::Link => 0x02,
            _ => 0,
        };
        self.bytes(&[kind]).u32(VERSION).u64(node.0.wrapping_sub(INODE_OFFSET))
    }
}
