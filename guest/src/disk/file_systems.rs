//! Tells a file system by its superblock.

use std::ops::Range;

use super::partitions::uuid;
use super::{Disk, Result, field};

/// Btrfs has the last superblock.
const PROBED_BYTES: usize = 0x11000;

struct Kind {
    /// As `mount` takes it.
    name: &'static str,
    signature: (usize, &'static [u8]),
    uuid: Option<usize>,
    label: Range<usize>,
}

const fn kind(
    name: &'static str,
    signature: (usize, &'static [u8]),
    uuid: Option<usize>,
    label: Range<usize>,
) -> Kind {
    Kind { name, signature, uuid, label }
}

/// The ext4 driver also mounts ext2 and ext3. The weakest signatures come last.
const KINDS: [Kind; 9] = [
    kind("btrfs", (0x10040, b"_BHRfS_M"), Some(0x10020), 0x1012b..0x1022b),
    kind("xfs", (0, b"XFSB"), Some(32), 108..120),
    kind("squashfs", (0, b"hsqs"), None, 0..0),
    kind("erofs", (1024, b"\xe2\xe1\xf5\xe0"), Some(1072), 1088..1104),
    kind("f2fs", (1024, b"\x10\x20\xf5\xf2"), Some(1132), 0..0),
    kind("iso9660", (0x8001, b"CD001"), None, 0x8028..0x8048),
    kind("vfat", (82, b"FAT32   "), None, 71..82),
    kind("vfat", (54, b"FAT1"), None, 43..54),
    kind("ext4", (1080, b"\x53\xef"), Some(1128), 1144..1160),
];

pub(super) struct FileSystem {
    pub(super) name: &'static str,
    pub(super) uuid: Option<String>,
    pub(super) label: String,
}

/// Of the partition or disk that starts at `offset`.
pub(super) fn probe(disk: &Disk, offset: u64) -> Result<Option<FileSystem>> {
    let mut bytes = vec![0; PROBED_BYTES];
    disk.read(offset, &mut bytes)?;
    Ok(KINDS.iter().find(|kind| bytes[kind.signature.0..].starts_with(kind.signature.1)).map(|kind| {
        let label = bytes[kind.label.clone()].split(|&byte| byte == 0).next().unwrap_or_default();
        FileSystem {
            name: kind.name,
            uuid: kind.uuid.map(|at| uuid(field(&bytes, at))),
            label: String::from_utf8_lossy(label.trim_ascii_end()).into_owned(),
        }
    }))
}
