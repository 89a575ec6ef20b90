//! The layouts and numbers of FUSE 7.31 and later, for an x86-64 guest and host.

use zerocopy::{FromBytes, Immutable, IntoBytes};

pub(super) mod opcode {
    pub(crate) const LOOKUP: u32 = 1;
    pub(crate) const FORGET: u32 = 2;
    pub(crate) const GETATTR: u32 = 3;
    pub(crate) const SETATTR: u32 = 4;
    pub(crate) const READLINK: u32 = 5;
    pub(crate) const SYMLINK: u32 = 6;
    pub(crate) const MKNOD: u32 = 8;
    pub(crate) const MKDIR: u32 = 9;
    pub(crate) const UNLINK: u32 = 10;
    pub(crate) const RMDIR: u32 = 11;
    pub(crate) const RENAME: u32 = 12;
    pub(crate) const LINK: u32 = 13;
    pub(crate) const READ: u32 = 15;
    pub(crate) const WRITE: u32 = 16;
    pub(crate) const STATFS: u32 = 17;
    pub(crate) const RELEASE: u32 = 18;
    pub(crate) const INIT: u32 = 26;
    pub(crate) const READDIR: u32 = 28;
    pub(crate) const RELEASEDIR: u32 = 29;
    pub(crate) const CREATE: u32 = 35;
    pub(crate) const INTERRUPT: u32 = 36;
    pub(crate) const DESTROY: u32 = 38;
    pub(crate) const IOCTL: u32 = 39;
    pub(crate) const BATCH_FORGET: u32 = 42;
    pub(crate) const FALLOCATE: u32 = 43;
    pub(crate) const READDIRPLUS: u32 = 44;
    pub(crate) const RENAME2: u32 = 45;
    pub(crate) const COPY_FILE_RANGE: u32 = 47;
    pub(crate) const TMPFILE: u32 = 51;
}

/// The flags of `INIT`.
pub(super) mod feature {
    pub(crate) const ASYNC_READ: u32 = 1 << 0;
    pub(crate) const BIG_WRITES: u32 = 1 << 5;
    pub(crate) const READDIRPLUS: u32 = 1 << 13;
    pub(crate) const READDIRPLUS_AUTO: u32 = 1 << 14;
    pub(crate) const NO_OPEN: u32 = 1 << 17;
    pub(crate) const PARALLEL_DIROPS: u32 = 1 << 18;
    pub(crate) const MAX_PAGES: u32 = 1 << 22;
    pub(crate) const CACHE_SYMLINKS: u32 = 1 << 23;
    pub(crate) const NO_OPENDIR: u32 = 1 << 24;
    pub(crate) const EXPLICIT_INVAL_DATA: u32 = 1 << 25;
}

/// Which fields of `SETATTR` count.
pub(super) mod set {
    pub(crate) const MODE: u32 = 1 << 0;
    pub(crate) const USER: u32 = 1 << 1;
    pub(crate) const GROUP: u32 = 1 << 2;
    pub(crate) const SIZE: u32 = 1 << 3;
    pub(crate) const ACCESSED: u32 = 1 << 4;
    pub(crate) const MODIFIED: u32 = 1 << 5;
    pub(crate) const ACCESSED_NOW: u32 = 1 << 7;
    pub(crate) const MODIFIED_NOW: u32 = 1 << 8;
}

pub(super) const OPEN_KEEP_CACHE: u32 = 1 << 1;
pub(super) const OPEN_NO_FLUSH: u32 = 1 << 5;

#[derive(Default, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub(super) struct RequestHeader {
    pub(super) length: u32,
    pub(super) opcode: u32,
    pub(super) unique: u64,
    pub(super) node: u64,
    pub(super) user: u32,
    pub(super) group: u32,
    pub(super) process_and_padding: u64,
}

#[derive(FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub(super) struct ReplyHeader {
    pub(super) length: u32,
    pub(super) error: i32,
    pub(super) unique: u64,
}

#[derive(FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub(super) struct InitRequest {
    pub(super) major: u32,
    pub(super) minor: u32,
    pub(super) max_readahead: u32,
    pub(super) features: u32,
}

#[derive(Default, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub(super) struct InitReply {
    pub(super) major: u32,
    pub(super) minor: u32,
    pub(super) max_readahead: u32,
    pub(super) features: u32,
    pub(super) max_background: u16,
    pub(super) congestion_threshold: u16,
    pub(super) max_write: u32,
    pub(super) time_granularity: u32,
    pub(super) max_pages: u16,
    pub(super) map_alignment: u16,
    pub(super) unused: [u32; 8],
}

#[derive(Default, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub(super) struct Attributes {
    pub(super) inode: u64,
    pub(super) size: u64,
    pub(super) sectors: u64,
    /// Accessed, modified, changed.
    pub(super) seconds: [i64; 3],
    pub(super) nanoseconds: [u32; 3],
    pub(super) mode: u32,
    pub(super) links: u32,
    pub(super) user: u32,
    pub(super) group: u32,
    pub(super) device: u32,
    pub(super) block_size: u32,
    pub(super) flags: u32,
}

#[derive(Default, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub(super) struct EntryReply {
    pub(super) node: u64,
    pub(super) generation: u64,
    pub(super) entry_valid_seconds: u64,
    pub(super) attributes_valid_seconds: u64,
    pub(super) valid_nanoseconds: [u32; 2],
    pub(super) attributes: Attributes,
}

#[derive(FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub(super) struct AttributesReply {
    pub(super) valid_seconds: u64,
    pub(super) valid_nanoseconds_and_padding: u64,
    pub(super) attributes: Attributes,
}

#[derive(Default, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub(super) struct SetAttributesRequest {
    pub(super) fields: u32,
    pub(super) padding: u32,
    pub(super) handle: u64,
    pub(super) size: u64,
    pub(super) lock_owner: u64,
    /// Accessed, modified, changed.
    pub(super) seconds: [i64; 3],
    pub(super) nanoseconds: [u32; 3],
    pub(super) mode: u32,
    pub(super) unused: u32,
    pub(super) user: u32,
    pub(super) group: u32,
    pub(super) also_unused: u32,
}

#[derive(FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub(super) struct OpenReply {
    pub(super) handle: u64,
    pub(super) flags: u32,
    pub(super) padding: u32,
}

/// For reading, writing and listing alike.
#[derive(Default, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub(super) struct TransferRequest {
    pub(super) handle: u64,
    pub(super) offset: u64,
    pub(super) size: u32,
    pub(super) flags_and_lock_owner: [u32; 5],
}

#[derive(FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub(super) struct AllocateRequest {
    pub(super) handle: u64,
    pub(super) offset: u64,
    pub(super) length: u64,
    pub(super) mode: u32,
    pub(super) padding: u32,
}

#[derive(FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub(super) struct CopyRequest {
    pub(super) from_handle: u64,
    pub(super) from_offset: u64,
    pub(super) to_node: u64,
    pub(super) to_handle: u64,
    pub(super) to_offset: u64,
    pub(super) length: u64,
    pub(super) flags: u64,
}

/// The name follows, padded to a multiple of 8 bytes.
#[derive(FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub(super) struct DirectoryEntry {
    pub(super) inode: u64,
    pub(super) position: u64,
    pub(super) name_length: u32,
    pub(super) kind: u32,
}

#[derive(Default, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub(super) struct StatfsReply {
    pub(super) blocks: u64,
    pub(super) free_blocks: u64,
    pub(super) available_blocks: u64,
    pub(super) files: u64,
    pub(super) free_files: u64,
    pub(super) block_size: u32,
    pub(super) max_name_length: u32,
    pub(super) fragment_size: u32,
    pub(super) unused: [u32; 7],
}
