//! What each request does.

use std::ffi::OsStr;

use super::wire::{Arguments, QID_BYTES, Reply, kind, set};
use super::{Fid, GENERATION, REPLY_HEADER_BYTES, Server};
use crate::files::{
    BLOCK_BYTES, Changes, Errno, FileView, Kind, MAX_NAME_BYTES, NewFile, NewKind, NewTime, NodeId, Owner,
    RenameMode, Result, Time,
};

const DIALECT: &str = "9P2000.L";
/// The least holds the longest symbolic link.
const MESSAGE_BYTES: std::ops::RangeInclusive<u32> = 8192..=1 << 20;
/// Linux has one for each name in its cache and each open file. This bounds the host's memory.
const MAX_FIDS: usize = 1 << 22;
const MAX_WALKED_NAMES: u16 = 16;
/// In place of a user's id, at the mount.
const NO_USER: u32 = u32::MAX;
const V9FS_MAGIC: u32 = 0x0102_1997;
const BASIC_ATTRIBUTES_AND_GENERATION: u64 = 0x17ff;
const REMOVE_DIRECTORY: u32 = 0x200;
const LOCK_GRANTED: u8 = 0;
const UNLOCKED: u8 = 2;

/// One request that is being answered.
pub(super) struct Call<'a> {
    pub(super) server: &'a mut Server,
    pub(super) view: &'a mut FileView,
    pub(super) now: Time,
    pub(super) arguments: Arguments<'a>,
    pub(super) reply: Reply<'a>,
}

impl Call<'_> {
    pub(super) fn answer(&mut self, kind: u8) -> Result<()> {
        match kind {
            kind::VERSION => self.version(),
            _ if self.server.message_bytes.is_none() => Err(Errno::PROTO),
            kind::ATTACH => self.attach(),
            // Every request has been answered by now.
            kind::FLUSH => self.arguments.u16().map(drop),
            kind::WALK => self.walk(),
            kind::CLUNK => self.clunk(),
            // It ends the fid even if it fails. Linux sends it only after `UNLINKAT` has had this error.
            kind::REMOVE => self.clunk().and(Err(Errno::OPNOTSUPP)),
            kind::STATFS => self.statfs(),
            kind::GETATTR => self.get_attributes(),
            kind::SETATTR => self.set_attributes(),
            kind::READLINK => self.read_link(),
            kind::OPEN => self.open(),
            kind::READDIR => self.list(),
            kind::READ => self.read(),
            kind::WRITE => self.write(),
            kind::FSYNC => self.node().map(drop),
            kind::LOCK => self.node().map(|_| _ = self.reply.bytes(&[LOCK_GRANTED])),
            kind::GETLOCK => self.get_lock(),
            kind::CREATE => self.create_and_open(),
            kind::MKNOD => self.make_node(),
            kind::MKDIR => self.make_directory(),
            kind::SYMLINK => self.make_symbolic_link(),
            kind::LINK => self.link(),
            kind::UNLINKAT => self.unlink(),
            kind::RENAMEAT => self.rename(),
            // Extended attributes among them.
            _ => Err(Errno::OPNOTSUPP),
        }
    }

    /// The next argument, with its number.
    fn fid(&mut self) -> Result<(u32, Fid)> {
        let number = self.arguments.u32()?;
        Ok((number, *self.server.fids.get(&number).ok_or(Errno::BADF)?))
    }

    fn node(&mut self) -> Result<NodeId> {
        Ok(self.fid()?.1.node)
    }

    fn check_unused(&self, number: u32) -> Result<()> {
        match &self.server.fids {
            fids if fids.contains_key(&number) => Err(Errno::BADF),
            fids if fids.len() >= MAX_FIDS => Err(Errno::NFILE),
            _ => Ok(()),
        }
    }

    fn set_fid(&mut self, number: u32, fid: Fid) -> Result<()> {
        self.view.retain(fid.node)?;
        self.server.fids.insert(number, fid).map_or(Ok(()), |old| self.view.release(old.node, 1))
    }

    fn send_qid(&mut self, node: NodeId) -> Result<()> {
        self.reply.qid(node, self.view.attributes(node)?.kind);
        Ok(())
    }

    /// It begins a new session.
    fn version(&mut self) -> Result<()> {
        let (wanted, dialect) = (self.arguments.u32()?, self.arguments.text()?);
        if wanted < *MESSAGE_BYTES.start() {
            return Err(Errno::INVAL);
        }
        for (_, fid) in self.server.fids.drain() {
            self.view.release(fid.node, 1)?;
        }
        let (size, is_known) = (wanted.min(*MESSAGE_BYTES.end()), dialect == DIALECT);
        self.server.message_bytes = is_known.then_some(size);
        self.reply.u32(size).text(OsStr::new(if is_known { DIALECT } else { "unknown" })).map(drop)
    }

    fn attach(&mut self) -> Result<()> {
        let (number, _authentication) = (self.arguments.u32()?, self.arguments.u32()?);
        let (_user_name, _tree, user) =
            (self.arguments.text()?, self.arguments.text()?, self.arguments.u32()?);
        self.check_unused(number)?;
        self.set_fid(number, Fid { node: NodeId::ROOT, user: if user == NO_USER { 0 } else { user } })?;
        self.send_qid(NodeId::ROOT)
    }

    /// A walk that fails after its first name is no error, but makes no fid.
    fn walk(&mut self) -> Result<()> {
        let ((number, from), new, count) = (self.fid()?, self.arguments.u32()?, self.arguments.u16()?);
        if count > MAX_WALKED_NAMES {
            return Err(Errno::INVAL);
        }
        let names = (0..count).map(|_| self.arguments.text()).collect::<Result<Vec<_>>>()?;
        if new != number {
            self.check_unused(new)?;
        }
        let mut reached = Vec::new();
        for name in &names {
            let directory = reached.last().copied().unwrap_or(from.node);
            match self.view.lookup(directory, name).and_then(|found| found.ok_or(Errno::NOENT)) {
                Ok(node) => reached.push(node),
                Err(error) if reached.is_empty() => return Err(error),
                Err(_) => break,
            }
        }
        if reached.len() == names.len() {
            self.set_fid(new, Fid { node: reached.last().copied().unwrap_or(from.node), ..from })?;
        }
        self.reply.count(reached.len())?;
        reached.into_iter().try_for_each(|node| self.send_qid(node))
    }

    fn clunk(&mut self) -> Result<()> {
        let fid = self.server.fids.remove(&self.arguments.u32()?).ok_or(Errno::BADF)?;
        self.view.release(fid.node, 1)
    }

    fn statfs(&mut self) -> Result<()> {
        self.node()?;
        let blocks = self.view.capacity() / BLOCK_BYTES;
        self.reply.u32(V9FS_MAGIC).bytes(&BLOCK_BYTES.to_le_bytes()[..4]);
        // All, free and available blocks, all and free files, and the file system's id.
        self.reply.u64(blocks).u64(blocks).u64(blocks).u64(blocks).u64(blocks).u64(0).u32(MAX_NAME_BYTES);
        Ok(())
    }

    fn get_attributes(&mut self) -> Result<()> {
        let (node, _wanted) = (self.node()?, self.arguments.u64()?);
        let attributes = self.view.attributes(node)?;
        let (metadata, reply) = (attributes.metadata, &mut self.reply);
        reply.u64(BASIC_ATTRIBUTES_AND_GENERATION).qid(node, attributes.kind);
        reply.u32(attributes.mode()).u32(metadata.owner.user).u32(metadata.owner.group);
        reply.u64(metadata.links.into()).u64(attributes.kind.device().into());
        reply.u64(attributes.size).u64(BLOCK_BYTES).u64(attributes.occupied_bytes / 512);
        reply.time(metadata.accessed).time(metadata.modified).time(metadata.changed);
        // The time of birth and the version of the data are not given.
        reply.u64(0).u64(0).u64(GENERATION.into()).u64(0);
        Ok(())
    }

    fn set_attributes(&mut self) -> Result<()> {
        let (node, arguments) = (self.node()?, &mut self.arguments);
        let (fields, mode, user, group) =
            (arguments.u32()?, arguments.u32()?, arguments.u32()?, arguments.u32()?);
        let (size, accessed, modified) = (arguments.u64()?, arguments.time()?, arguments.time()?);
        let has = |field| fields & field != 0;
        let time = |field, given, time: Option<Time>| match (has(field), has(given)) {
            (false, _) => Ok(None),
            (true, false) => Ok(Some(NewTime::Now)),
            (true, true) => time.map(|time| Some(NewTime::At(time))).ok_or(Errno::INVAL),
        };
        let changes = Changes {
            size: has(set::SIZE).then_some(size),
            permissions: has(set::MODE).then_some(mode),
            user: has(set::USER).then_some(user),
            group: has(set::GROUP).then_some(group),
            accessed: time(set::ACCESSED, set::ACCESSED_GIVEN, accessed)?,
            modified: time(set::MODIFIED, set::MODIFIED_GIVEN, modified)?,
        };
        self.view.set_attributes(node, &changes, self.now)
    }

    fn read_link(&mut self) -> Result<()> {
        let node = self.node()?;
        self.reply.text(self.view.link_target(node)?).map(drop)
    }

    /// Linux follows `O_TRUNC` with `SETATTR`, and gives the offset for `O_APPEND`, so no flag matters.
    fn open(&mut self) -> Result<()> {
        let (node, _flags) = (self.node()?, self.arguments.u32()?);
        self.send_opened(node)
    }

    fn send_opened(&mut self, node: NodeId) -> Result<()> {
        const AS_MUCH_AS_A_MESSAGE_HOLDS: u32 = 0;
        self.send_qid(node).map(|()| _ = self.reply.u32(AS_MUCH_AS_A_MESSAGE_HOLDS))
    }

    /// Sends what `fill` adds, after its length. That is told the node, the offset, and where the reply must end.
    fn send_data(&mut self, fill: impl FnOnce(&mut Self, NodeId, u64, usize) -> Result<()>) -> Result<()> {
        let (node, offset, wanted) = (self.node()?, self.arguments.u64()?, self.arguments.u32()?);
        let end = (REPLY_HEADER_BYTES + wanted as usize).min(self.server.message_bytes.unwrap_or(0) as usize);
        self.reply.u32(0);
        fill(self, node, offset, end)?;
        let length = self.reply.0.len() - REPLY_HEADER_BYTES;
        self.reply.0[REPLY_HEADER_BYTES - 4..REPLY_HEADER_BYTES].copy_from_slice(&length.to_le_bytes()[..4]);
        Ok(())
    }

    fn list(&mut self) -> Result<()> {
        // The position, the type and the name's length follow the qid.
        const FIXED_BYTES: usize = QID_BYTES + 8 + 1 + 2;
        self.send_data(|call, directory, mut position, end| {
            while let Some(entry) = call.view.next_entry(directory, position)?
                && call.reply.0.len() + FIXED_BYTES + entry.name.len() <= end
            {
                let attributes = call.view.attributes(entry.node)?;
                let [file_type, ..] = (attributes.mode() >> 12).to_le_bytes();
                position = entry.position;
                call.reply
                    .qid(entry.node, attributes.kind)
                    .u64(position)
                    .bytes(&[file_type])
                    .text(&entry.name)?;
            }
            Ok(())
        })
    }

    fn read(&mut self) -> Result<()> {
        self.send_data(|call, node, offset, end| {
            call.reply.0.resize(end, 0);
            let length = call.view.read(node, offset, &mut call.reply.0[REPLY_HEADER_BYTES..])?;
            call.reply.0.truncate(REPLY_HEADER_BYTES + length);
            Ok(())
        })
    }

    fn write(&mut self) -> Result<()> {
        let (node, offset, length) = (self.node()?, self.arguments.u64()?, self.arguments.u32()?);
        self.view.write(node, offset, self.arguments.bytes(length as usize)?, self.now)?;
        self.reply.u32(length);
        Ok(())
    }

    /// Linux asks only when none of its own processes holds the lock.
    fn get_lock(&mut self) -> Result<()> {
        let (_, _kind, range_and_pid) = (self.node()?, self.arguments.u8()?, self.arguments.bytes(20)?);
        self.reply.bytes(&[UNLOCKED]).bytes(range_and_pid).count(0).map(drop)
    }

    /// The group is the last argument of each request that makes a file.
    fn create(&mut self, directory: Fid, name: &OsStr, kind: NewKind, permissions: u32) -> Result<NodeId> {
        let owner = Owner { user: directory.user, group: self.arguments.u32()? };
        self.view.create(directory.node, name, NewFile { kind, permissions, owner }, self.now)
    }

    /// The directory's fid becomes the file's.
    fn create_and_open(&mut self) -> Result<()> {
        let ((number, directory), name) = (self.fid()?, self.arguments.text()?);
        let (_flags, mode) = (self.arguments.u32()?, self.arguments.u32()?);
        let node = self.create(directory, name, NewKind::Empty(Kind::File), mode)?;
        self.set_fid(number, Fid { node, ..directory })?;
        self.send_opened(node)
    }

    fn make_node(&mut self) -> Result<()> {
        let ((_, directory), name, mode) = (self.fid()?, self.arguments.text()?, self.arguments.u32()?);
        let (major, minor) = (self.arguments.u32()?, self.arguments.u32()?);
        let device = minor & 0xff | (major & 0xfff) << 8 | (minor & 0xf_ff00) << 12;
        let node = self.create(directory, name, NewKind::Empty(Kind::of_node(mode, device)?), mode)?;
        self.send_qid(node)
    }

    fn make_directory(&mut self) -> Result<()> {
        let ((_, directory), name, mode) = (self.fid()?, self.arguments.text()?, self.arguments.u32()?);
        let node = self.create(directory, name, NewKind::Empty(Kind::Directory), mode)?;
        self.send_qid(node)
    }

    fn make_symbolic_link(&mut self) -> Result<()> {
        let ((_, directory), name, target) = (self.fid()?, self.arguments.text()?, self.arguments.text()?);
        let node = self.create(directory, name, NewKind::Link(target), 0o777)?;
        self.send_qid(node)
    }

    fn link(&mut self) -> Result<()> {
        let (directory, node) = (self.node()?, self.node()?);
        self.view.link(node, directory, self.arguments.text()?, self.now)
    }

    fn unlink(&mut self) -> Result<()> {
        let (directory, name) = (self.node()?, self.arguments.text()?);
        match self.arguments.u32()? & REMOVE_DIRECTORY {
            0 => self.view.unlink(directory, name, self.now),
            _ => self.view.remove_directory(directory, name, self.now),
        }
    }

    fn rename(&mut self) -> Result<()> {
        let from = (self.node()?, self.arguments.text()?);
        let to = (self.node()?, self.arguments.text()?);
        self.view.rename(from, to, RenameMode::Replace, self.now)
    }
}
