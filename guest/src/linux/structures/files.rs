//! Open files: which inode, on which kind of file system, under which path.

use std::ffi::OsString;
use std::os::unix::ffi::OsStringExt;
use std::path::PathBuf;

use super::Reader;
use crate::ninep;

const FILE_TYPE_MASK: u16 = 0o170_000;
const REGULAR_FILE: u16 = 0o100_000;
const FUSE_MAGIC: u64 = 0x6573_5546;
const V9FS_MAGIC: u64 = 0x0102_1997;
const TMPFS_MAGIC: u64 = 0x0102_1994;
const RAMFS_MAGIC: u64 = 0x8584_58f6;
/// FUSE allows longer names than the other file systems.
const MAX_NAME: u32 = 4096;
const MAX_PATH_STEPS: usize = 4096;

pub(in crate::linux) struct Inode {
    /// The `struct super_block`. With `number`, it tells this file from all others.
    pub(in crate::linux) super_block: u64,
    pub(in crate::linux) number: u64,
    pub(in crate::linux) size: u64,
    pub(in crate::linux) is_regular: bool,
    pub(in crate::linux) is_unlinked: bool,
    pub(in crate::linux) file_system: FileSystem,
    /// The `struct address_space`.
    pub(super) mapping: u64,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(in crate::linux) enum FileSystem {
    /// The host's files, which we serve.
    View,
    /// The page cache is all that it has, and what is not there is a hole.
    InMemory,
    Other,
}

impl Inode {
    pub(in crate::linux) fn is_in_view(&self) -> bool {
        self.file_system == FileSystem::View
    }
}

impl Reader<'_> {
    pub(in crate::linux) fn inode(self, file: u64) -> Option<Inode> {
        let fields = &self.layout.file;
        let inode = self.u64(file, fields.f_inode)?;
        let super_block = self.u64(inode, fields.i_sb)?;
        let is_virtiofs = || {
            let name = self.u64(self.u64(super_block, fields.s_type)?, fields.type_name)?;
            Some(self.array(name, 0)? == *b"virtiofs\0")
        };
        Some(Inode {
            super_block,
            number: self.u64(inode, fields.i_ino)?,
            size: self.u64(inode, fields.i_size)?,
            is_regular: u16::from_le_bytes(self.array(inode, fields.i_mode)?) & FILE_TYPE_MASK
                == REGULAR_FILE,
            is_unlinked: self.u32(inode, fields.i_nlink)? == 0,
            file_system: match self.u64(super_block, fields.s_magic)? {
                FUSE_MAGIC if is_virtiofs() == Some(true) => FileSystem::View,
                V9FS_MAGIC if self.u32(inode, fields.i_generation)? == ninep::GENERATION => FileSystem::View,
                TMPFS_MAGIC | RAMFS_MAGIC => FileSystem::InMemory,
                _ => FileSystem::Other,
            },
            mapping: self.u64(inode, fields.i_mapping)?,
        })
    }

    /// From the root of its mount namespace. An unlinked file has the path that it last had.
    pub(in crate::linux) fn path(self, file: u64) -> Option<PathBuf> {
        let fields = &self.layout.file;
        let mut mount = self.u64(file, fields.f_mount)?.wrapping_sub(fields.mnt);
        let mut dentry = self.u64(file, fields.f_dentry)?;
        let mut names = Vec::new();
        let path_of =
            |names: Vec<OsString>| ["/".into()].into_iter().chain(names.into_iter().rev()).collect();
        for _ in 0..MAX_PATH_STEPS {
            if dentry == self.u64(mount, fields.mnt_root)? {
                let parent = self.u64(mount, fields.mnt_parent)?;
                if parent == mount {
                    return Some(path_of(names));
                }
                (dentry, mount) = (self.u64(mount, fields.mnt_mountpoint)?, parent);
                continue;
            }
            let length = self.u32(dentry, fields.d_name_length).filter(|&length| length <= MAX_NAME)?;
            names.push(OsString::from_vec(self.bytes(self.u64(dentry, fields.d_name)?, length.into())?));
            let parent = self.u64(dentry, fields.d_parent)?;
            // A memfd is in no directory.
            if parent == dentry {
                return Some(path_of(names));
            }
            dentry = parent;
        }
        None
    }
}
