//! What each request does.

use std::os::unix::ffi::OsStrExt;

use rustix::fs::{FallocateFlags, RenameFlags};
use zerocopy::{Immutable, IntoBytes};

use super::message::{Arguments, BLOCK_SIZE, decode_changes, encode_attributes};
use super::wire::{
    AllocateRequest, AttributesReply, CopyRequest, DirectoryEntry, EntryReply, InitReply, InitRequest,
    OPEN_KEEP_CACHE, OPEN_NO_FLUSH, OpenReply, StatfsReply, TransferRequest, feature, opcode,
};
use super::{MAX_TRANSFER_BYTES, MAX_TRANSFER_PAGES};
use crate::files::{
    Allocation, BLOCK_BYTES, Errno, FileView, Kind, MAX_NAME_BYTES, NewFile, NewKind, NodeId, Owner,
    RenameMode, Result, Time,
};

const MAJOR_VERSION: u32 = 7;
/// The first that virtio-fs carried.
const OLDEST_MINOR_VERSION: u32 = 31;
const NEWEST_MINOR_VERSION: u32 = 37;
/// In seconds: 136 years.
const FOREVER: u64 = u32::MAX as u64;
/// `copy_file_range` may do less than it was asked, and a limit or Ctrl-C should not wait for it.
const MAX_COPY_BYTES: u32 = 1 << 28;

/// The write-back cache is left out: with it, a write would not reach a writable directory before a
/// panic or a limit ends the run, and every `close` would make the next `stat` of that file ask again.
const FEATURES: u32 = feature::ASYNC_READ
    | feature::BIG_WRITES
    | feature::READDIRPLUS
    | feature::READDIRPLUS_AUTO
    | feature::NO_OPEN
    | feature::PARALLEL_DIROPS
    | feature::MAX_PAGES
    | feature::CACHE_SYMLINKS
    | feature::NO_OPENDIR
    | feature::EXPLICIT_INVAL_DATA;

/// One request that is being answered.
pub(super) struct Call<'a> {
    pub(super) view: &'a mut FileView,
    pub(super) node: NodeId,
    /// The ids of the guest's process.
    pub(super) owner: Owner,
    pub(super) now: Time,
    pub(super) arguments: Arguments<'a>,
    pub(super) reply: &'a mut Vec<u8>,
}

impl Call<'_> {
    pub(super) fn answer(&mut self, opcode: u32) -> Result<()> {
        let result = match opcode {
            opcode::INIT => self.init(),
            opcode::STATFS => self.statfs(),
            opcode::LOOKUP => self.lookup(),
            opcode::FORGET => self.view.release(self.node, self.arguments.take()?),
            opcode::BATCH_FORGET => self.batch_forget(),
            opcode::GETATTR => self.get_attributes(),
            opcode::SETATTR => self.set_attributes(),
            opcode::READLINK => self.view.link_target(self.node).map(|to| self.reply.extend(to.as_bytes())),
            opcode::READDIR => self.list(false),
            opcode::READDIRPLUS => self.list(true),
            opcode::READ => self.read(),
            opcode::WRITE => self.write(),
            opcode::FALLOCATE => self.allocate(),
            opcode::COPY_FILE_RANGE => self.copy(),
            opcode::CREATE => self.create_and_open(true),
            opcode::TMPFILE => self.create_and_open(false),
            opcode::MKNOD => self.make_node(),
            opcode::MKDIR => self.make_directory(),
            opcode::SYMLINK => self.make_symbolic_link(),
            opcode::LINK => self.link(),
            opcode::UNLINK => self.view.unlink(self.node, self.arguments.text()?, self.now),
            opcode::RMDIR => self.view.remove_directory(self.node, self.arguments.text()?, self.now),
            opcode::RENAME => self.rename(false),
            opcode::RENAME2 => self.rename(true),
            opcode::RELEASE | opcode::RELEASEDIR | opcode::INTERRUPT | opcode::DESTROY => Ok(()),
            opcode::IOCTL => Err(Errno::NOTTY),
            _ => return Err(Errno::NOSYS),
        };
        // From the host, these would tell the guest never to ask again, or that it had been interrupted.
        result.map_err(|error| if matches!(error, Errno::NOSYS | Errno::INTR) { Errno::IO } else { error })
    }

    fn send(&mut self, value: &(impl IntoBytes + Immutable)) -> Result<()> {
        self.reply.extend_from_slice(value.as_bytes());
        Ok(())
    }

    /// The guest counts each entry that it is sent, and gives the count back with `FORGET`.
    fn send_entry(&mut self, node: NodeId) -> Result<()> {
        let attributes = encode_attributes(node, &self.view.attributes(node)?);
        self.view.retain(node)?;
        self.send(&EntryReply {
            node: node.0,
            entry_valid_seconds: FOREVER,
            attributes_valid_seconds: FOREVER,
            attributes,
            ..EntryReply::default()
        })
    }

    fn init(&mut self) -> Result<()> {
        let request: InitRequest = self.arguments.take()?;
        if (request.major, request.minor) < (MAJOR_VERSION, OLDEST_MINOR_VERSION) {
            return Err(Errno::PROTO);
        }
        self.send(&InitReply {
            major: MAJOR_VERSION,
            minor: request.minor.clamp(OLDEST_MINOR_VERSION, NEWEST_MINOR_VERSION),
            max_readahead: request.max_readahead,
            features: request.features & FEATURES,
            max_write: MAX_TRANSFER_BYTES,
            time_granularity: 1,
            max_pages: MAX_TRANSFER_PAGES,
            ..InitReply::default()
        })
    }

    fn statfs(&mut self) -> Result<()> {
        let blocks = self.view.capacity() / BLOCK_BYTES;
        self.send(&StatfsReply {
            blocks,
            free_blocks: blocks,
            available_blocks: blocks,
            files: blocks,
            free_files: blocks,
            block_size: BLOCK_SIZE,
            max_name_length: MAX_NAME_BYTES,
            fragment_size: BLOCK_SIZE,
            ..StatfsReply::default()
        })
    }

    fn lookup(&mut self) -> Result<()> {
        match self.view.lookup(self.node, self.arguments.text()?)? {
            Some(node) => self.send_entry(node),
            // Unlike `ENOENT`, this is cached.
            None => self.send(&EntryReply { entry_valid_seconds: FOREVER, ..EntryReply::default() }),
        }
    }

    fn batch_forget(&mut self) -> Result<()> {
        let [count, _]: [u32; 2] = self.arguments.take()?;
        for _ in 0..count {
            let [node, references]: [u64; 2] = self.arguments.take()?;
            // An unknown node is no reason to keep the others.
            let _ = self.view.release(NodeId(node), references);
        }
        Ok(())
    }

    fn get_attributes(&mut self) -> Result<()> {
        let attributes = encode_attributes(self.node, &self.view.attributes(self.node)?);
        self.send(&AttributesReply { valid_seconds: FOREVER, valid_nanoseconds_and_padding: 0, attributes })
    }

    fn set_attributes(&mut self) -> Result<()> {
        self.view.set_attributes(self.node, &decode_changes(&self.arguments.take()?)?, self.now)?;
        self.get_attributes()
    }

    fn transfer_request(&mut self) -> Result<(u64, u32)> {
        let request: TransferRequest = self.arguments.take()?;
        if request.size > MAX_TRANSFER_BYTES { Err(Errno::INVAL) } else { Ok((request.offset, request.size)) }
    }

    fn list(&mut self, with_attributes: bool) -> Result<()> {
        let (mut position, size) = self.transfer_request()?;
        let end = self.reply.len() + size as usize;
        let fixed_bytes =
            size_of::<DirectoryEntry>() + usize::from(with_attributes) * size_of::<EntryReply>();
        while let Some(entry) = self.view.next_entry(self.node, position)? {
            let entry_end = self.reply.len() + fixed_bytes + entry.name.len().next_multiple_of(8);
            if entry_end > end {
                break;
            }
            match (with_attributes, entry.name.as_bytes()) {
                (false, _) => {}
                // The guest would not count these two.
                (true, b"." | b"..") => self.send(&EntryReply::default())?,
                (true, _) => self.send_entry(entry.node)?,
            }
            position = entry.position;
            self.send(&DirectoryEntry {
                inode: entry.node.0,
                position,
                name_length: entry.name.len().try_into().map_err(|_| Errno::NAMETOOLONG)?,
                kind: encode_attributes(entry.node, &self.view.attributes(entry.node)?).mode >> 12,
            })?;
            self.reply.extend(entry.name.as_bytes());
            self.reply.resize(entry_end, 0);
        }
        Ok(())
    }

    fn read(&mut self) -> Result<()> {
        let (offset, size) = self.transfer_request()?;
        let start = self.reply.len();
        self.reply.resize(start + size as usize, 0);
        let length = self.view.read(self.node, offset, &mut self.reply[start..])?;
        self.reply.truncate(start + length);
        Ok(())
    }

    fn write(&mut self) -> Result<()> {
        let (offset, size) = self.transfer_request()?;
        self.view.write(self.node, offset, self.arguments.bytes(size as usize)?, self.now)?;
        self.send(&[size, 0])
    }

    fn allocate(&mut self) -> Result<()> {
        let request: AllocateRequest = self.arguments.take()?;
        let mode = FallocateFlags::from_bits_retain(request.mode);
        let zeroing = FallocateFlags::PUNCH_HOLE | FallocateFlags::ZERO_RANGE;
        if !(zeroing | FallocateFlags::KEEP_SIZE).contains(mode) {
            return Err(Errno::OPNOTSUPP);
        }
        let how = Allocation {
            zero: mode.intersects(zeroing),
            keep_size: mode.contains(FallocateFlags::KEEP_SIZE),
        };
        self.view.allocate(self.node, request.offset, request.length, how, self.now)
    }

    fn copy(&mut self) -> Result<()> {
        let request: CopyRequest = self.arguments.take()?;
        let (from, to) = ((self.node, request.from_offset), (NodeId(request.to_node), request.to_offset));
        let length = request.length.try_into().map_or(MAX_COPY_BYTES, |length| MAX_COPY_BYTES.min(length));
        let copied = self.view.copy(from, to, length, self.now)?;
        self.send(&[copied, 0])
    }

    /// Creates a file with the name that comes next.
    fn create(&mut self, kind: Kind, permissions: u32) -> Result<()> {
        let new = NewFile { kind: NewKind::Empty(kind), permissions, owner: self.owner };
        let node = self.view.create(self.node, self.arguments.text()?, new, self.now)?;
        self.send_entry(node)
    }

    fn create_and_open(&mut self, named: bool) -> Result<()> {
        let [_flags, permissions, _umask, _]: [u32; 4] = self.arguments.take()?;
        if named {
            self.create(Kind::File, permissions)?;
        } else {
            let new = NewFile { kind: NewKind::Empty(Kind::File), permissions, owner: self.owner };
            let node = self.view.create_unnamed(self.node, new, self.now)?;
            self.send_entry(node)?;
        }
        self.send(&OpenReply { handle: 0, flags: OPEN_KEEP_CACHE | OPEN_NO_FLUSH, padding: 0 })
    }

    fn make_node(&mut self) -> Result<()> {
        let [mode, device, _umask, _]: [u32; 4] = self.arguments.take()?;
        self.create(Kind::of_node(mode, device)?, mode)
    }

    fn make_directory(&mut self) -> Result<()> {
        let [permissions, _umask]: [u32; 2] = self.arguments.take()?;
        self.create(Kind::Directory, permissions)
    }

    fn make_symbolic_link(&mut self) -> Result<()> {
        let (name, target) = (self.arguments.text()?, self.arguments.text()?);
        let new = NewFile { kind: NewKind::Link(target), permissions: 0o777, owner: self.owner };
        let node = self.view.create(self.node, name, new, self.now)?;
        self.send_entry(node)
    }

    fn link(&mut self) -> Result<()> {
        let node = NodeId(self.arguments.take()?);
        self.view.link(node, self.node, self.arguments.text()?, self.now)?;
        self.send_entry(node)
    }

    fn rename(&mut self, has_flags: bool) -> Result<()> {
        let directory = NodeId(self.arguments.take()?);
        let [flags, _]: [u32; 2] = if has_flags { self.arguments.take()? } else { [0; 2] };
        let mode = match RenameFlags::from_bits_retain(flags) {
            RenameFlags::NOREPLACE => RenameMode::NoReplace,
            RenameFlags::EXCHANGE => RenameMode::Exchange,
            _ if flags == 0 => RenameMode::Replace,
            _ => return Err(Errno::INVAL),
        };
        let (from, to) = (self.arguments.text()?, self.arguments.text()?);
        self.view.rename((self.node, from), (directory, to), mode, self.now)
    }
}
