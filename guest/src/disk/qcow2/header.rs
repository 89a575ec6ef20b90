//! The header and its extensions.

use std::ffi::OsString;
use std::os::unix::ffi::OsStringExt;
use std::path::PathBuf;

use super::MAGIC;
use crate::disk::image::ImageFile;
use crate::disk::{DiskError, Result, at_most, field};

const VERSION_2_BYTES: usize = 72;
const VERSION_3_BYTES: usize = 104;
pub(super) const AUTOCLEAR_FEATURES: u64 = 88;

pub(super) const DIRTY: u64 = 1;
const CORRUPT: u64 = 1 << 1;
const EXTERNAL_DATA: u64 = 1 << 2;
const COMPRESSION_TYPE: u64 = 1 << 3;
pub(super) const EXTENDED_L2: u64 = 1 << 4;

const BACKING_FORMAT: u32 = 0xe279_2aca;
/// QEMU's limits.
const MOST_L1_ENTRIES: u32 = 4 << 20;
const LONGEST_NAME: usize = 1023;

#[derive(Default)]
pub(super) struct Header {
    pub(super) version: u32,
    pub(super) cluster_bits: u32,
    pub(super) size: u64,
    pub(super) l1_offset: u64,
    pub(super) refcount_table: u64,
    pub(super) refcount_table_clusters: u32,
    pub(super) refcount_order: u32,
    pub(super) snapshots: u32,
    pub(super) incompatible: u64,
    pub(super) autoclear: u64,
    pub(super) is_zstd: bool,
    pub(super) backing_name: Option<PathBuf>,
    pub(super) backing_format: Option<Vec<u8>>,
}

impl Header {
    pub(super) fn read(file: &ImageFile) -> Result<Self> {
        let unsupported = |feature| Err(DiskError::Unsupported { path: file.path.clone(), feature });
        let mut bytes = [0; VERSION_3_BYTES + 1];
        file.read(0, &mut bytes)?;
        let (word, long) =
            (|at| u32::from_be_bytes(field(&bytes, at)), |at| u64::from_be_bytes(field(&bytes, at)));
        if !bytes.starts_with(MAGIC) {
            return Err(file.damaged("it should be a qcow2 image, and does not start as one"));
        }
        let mut header = Self {
            version: word(4),
            cluster_bits: word(20),
            size: long(24),
            l1_offset: long(40),
            refcount_table: long(48),
            refcount_table_clusters: word(56),
            snapshots: word(60),
            refcount_order: 4,
            ..Self::default()
        };
        let length = match header.version {
            2 => VERSION_2_BYTES,
            3 => {
                (header.incompatible, header.autoclear, header.refcount_order) =
                    (long(72), long(88), word(96));
                word(100) as usize
            }
            version => return unsupported(format!("version {version} of the format")),
        };
        let compression = if length > VERSION_3_BYTES { bytes[VERSION_3_BYTES] } else { 0 };
        header.is_zstd = compression == 1;
        let unknown =
            header.incompatible & !(DIRTY | CORRUPT | EXTERNAL_DATA | COMPRESSION_TYPE | EXTENDED_L2);
        match () {
            () if word(32) != 0 => return unsupported("encryption".to_owned()),
            () if header.incompatible & EXTERNAL_DATA != 0 => {
                return unsupported("an external data file".to_owned());
            }
            () if unknown != 0 => {
                return unsupported(format!(
                    "the unknown incompatible feature bit {}",
                    unknown.trailing_zeros()
                ));
            }
            () if compression > 1 => {
                return unsupported(format!("the unknown compression type {compression}"));
            }
            () => {}
        }
        if let Some(problem) = header.problem(length, word(36)) {
            return Err(file.damaged(problem));
        }

        let mut cluster = vec![0; 1 << header.cluster_bits];
        file.read_padded(0, &mut cluster)?;
        let (name_offset, name_length) = (at_most(long(8), usize::MAX), word(16) as usize);
        if name_offset != 0 && name_length != 0 {
            let name = cluster.get(name_offset..).and_then(|rest| rest.get(..name_length));
            let name = name.filter(|name| name.len() <= LONGEST_NAME);
            let name =
                name.ok_or_else(|| file.damaged("the name of its backing file lies outside its header"))?;
            header.backing_name = Some(OsString::from_vec(name.to_vec()).into());
            cluster.truncate(name_offset);
        }
        let format = extension(cluster.get(length..).unwrap_or_default(), BACKING_FORMAT);
        match format.ok_or_else(|| file.damaged("an extension of its header is too long"))? {
            format @ (b"raw" | b"qcow2") => header.backing_format = Some(format.to_vec()),
            b"" => {}
            other => {
                return unsupported(format!("a backing file in the format \"{}\"", other.escape_ascii()));
            }
        }
        Ok(header)
    }

    fn problem(&self, length: usize, l1_entries: u32) -> Option<&'static str> {
        let smallest_bits = if self.has_subclusters() { 14 } else { 9 };
        Some(if self.incompatible & CORRUPT != 0 {
            "QEMU has marked it as corrupt, which `qemu-img check -r all` may mend"
        } else if !(smallest_bits..=21).contains(&self.cluster_bits) {
            "its clusters have an impossible size"
        } else if self.version == 3 && !(VERSION_3_BYTES..=1 << self.cluster_bits).contains(&length) {
            "its header has an impossible length"
        } else if self.is_zstd != (self.incompatible & COMPRESSION_TYPE != 0) {
            "its type of compression contradicts its features"
        } else if l1_entries > MOST_L1_ENTRIES || self.size.div_ceil(self.bytes_per_l2()) > l1_entries.into()
        {
            "its L1 table does not fit its size"
        } else if !self.l1_offset.is_multiple_of(self.cluster()) || !(1..1 << 56).contains(&self.l1_offset) {
            "its L1 table is at an impossible place"
        } else {
            return None;
        })
    }

    pub(super) fn cluster(&self) -> u64 {
        1 << self.cluster_bits
    }

    pub(super) fn has_subclusters(&self) -> bool {
        self.incompatible & EXTENDED_L2 != 0
    }

    pub(super) fn l2_entry_bytes(&self) -> u64 {
        if self.has_subclusters() { 16 } else { 8 }
    }

    /// How much of the disk one L2 table maps.
    pub(super) fn bytes_per_l2(&self) -> u64 {
        self.cluster() / self.l2_entry_bytes() * self.cluster()
    }
}

/// Empty if there is none of that type, and `None` if the list is damaged.
fn extension(mut list: &[u8], wanted: u32) -> Option<&[u8]> {
    while let Some((head, rest)) = list.split_first_chunk::<8>() {
        let [kind, length] = [0, 4].map(|at| u32::from_be_bytes(field(head, at)));
        if kind == 0 {
            break;
        }
        let data = rest.get(..length as usize)?;
        if kind == wanted {
            return Some(data);
        }
        list = rest.get(data.len().next_multiple_of(8)..).unwrap_or_default();
    }
    Some(&[])
}
