//! QEMU's qcow2 format, versions 2 and 3, after its `docs/interop/qcow2.txt`.
//!
//! The crates for it are asynchronous, and open whatever backing file an image names. Every offset in an image is
//! checked when it is used, and the host's page cache is the cache of its tables.

mod header;
mod store;

use std::io::Read;
use std::path::Path;
use std::sync::{Mutex, PoisonError};

use self::header::Header;
use super::image::{Image, ImageFile};
use super::{Result, SECTOR, at_most, pieces};

pub(super) const MAGIC: &[u8] = b"QFI\xfb";

/// The bits of an L1 or L2 entry.
const COPIED: u64 = 1 << 63;
const COMPRESSED: u64 = 1 << 62;
const OFFSET: u64 = 0x00ff_ffff_ffff_fe00;
const ZERO: u64 = 1;
const SUBCLUSTERS: u64 = 32;

pub(super) struct Qcow2 {
    header: Header,
    /// The last cluster that was unpacked, and where it came from.
    unpacked: Mutex<(Option<u64>, Vec<u8>)>,
}

/// Where a cluster or subcluster of the disk is.
enum Mapping {
    Backing,
    Zeros,
    /// The whole cluster's offset in the file.
    Plain(u64),
    Compressed {
        offset: u64,
        length: u64,
    },
}

impl Qcow2 {
    pub(super) fn open(file: &ImageFile) -> Result<Self> {
        Ok(Self { header: Header::read(file)?, unpacked: Mutex::default() })
    }

    pub(super) fn size(&self) -> u64 {
        self.header.size
    }

    /// Its name, and its format if the image says.
    pub(super) fn backing(&self) -> Option<(&Path, Option<&[u8]>)> {
        Some((self.header.backing_name.as_deref()?, self.header.backing_format.as_deref()))
    }

    /// The bytes lie within the disk.
    pub(super) fn read(
        &self,
        file: &ImageFile,
        backing: Option<&Image>,
        offset: u64,
        bytes: &mut [u8],
    ) -> Result {
        let cluster = self.header.cluster();
        let unit = if self.header.has_subclusters() { cluster / SUBCLUSTERS } else { cluster };
        for (at, range) in pieces(offset, bytes.len(), unit) {
            let (piece, within) = (&mut bytes[range], at % cluster);
            match (self.map(file, at)?, backing) {
                (Mapping::Backing, Some(backing)) => backing.read(at, piece)?,
                (Mapping::Backing | Mapping::Zeros, _) => piece.fill(0),
                (Mapping::Plain(start), _) => file.read(start + within, piece)?,
                (Mapping::Compressed { offset, length }, _) => {
                    let mut unpacked = self.unpacked.lock().unwrap_or_else(PoisonError::into_inner);
                    if unpacked.0 != Some(offset) {
                        *unpacked = (Some(offset), self.unpack(file, offset, length)?);
                    }
                    piece.copy_from_slice(&unpacked.1[at_most(within, usize::MAX)..][..piece.len()]);
                }
            }
        }
        Ok(())
    }

    /// Where the L1 entry for a byte of the disk is.
    fn l1_place(&self, at: u64) -> u64 {
        self.header.l1_offset + at / self.header.bytes_per_l2() * 8
    }

    /// Where the L2 entry for it is, if it has a table.
    fn l2_place(&self, file: &ImageFile, at: u64) -> Result<Option<u64>> {
        let (header, entry) = (&self.header, file.read_u64(self.l1_place(at))?);
        let table = entry & !COPIED;
        if table & !OFFSET != 0 || !table.is_multiple_of(header.cluster()) {
            return Err(file.damaged(format!("the L1 entry for byte {at} of the disk is {entry:#x}")));
        }
        Ok((table != 0)
            .then(|| table + at % header.bytes_per_l2() / header.cluster() * header.l2_entry_bytes()))
    }

    fn map(&self, file: &ImageFile, at: u64) -> Result<Mapping> {
        let Some(place) = self.l2_place(file, at)? else { return Ok(Mapping::Backing) };
        let (header, entry) = (&self.header, file.read_u64(place)?);
        if entry & COMPRESSED != 0 {
            let offset_bits = 62 - (header.cluster_bits - 8);
            let (offset, more_sectors) =
                (entry & ((1 << offset_bits) - 1), (entry & (COMPRESSED - 1)) >> offset_bits);
            return Ok(Mapping::Compressed { offset, length: (more_sectors + 1) * SECTOR - offset % SECTOR });
        }
        let start = entry & OFFSET;
        let (is_allocated, is_zero, known_bits) = if header.has_subclusters() {
            let bits =
                file.read_u64(place + 8)? >> (at % header.cluster() / (header.cluster() / SUBCLUSTERS));
            (bits & 1 != 0, bits >> SUBCLUSTERS & 1 != 0, 0)
        } else {
            (start != 0 && entry & ZERO == 0, entry & ZERO != 0, if header.version >= 3 { ZERO } else { 0 })
        };
        if entry & !(COPIED | OFFSET | known_bits) != 0
            || !start.is_multiple_of(header.cluster())
            || is_allocated && (is_zero || start == 0)
        {
            return Err(file.damaged(format!("the L2 entry for byte {at} of the disk is {entry:#x}")));
        }
        Ok(match (is_allocated, is_zero) {
            (true, _) => Mapping::Plain(start),
            (_, true) => Mapping::Zeros,
            _ => Mapping::Backing,
        })
    }

    fn unpack(&self, file: &ImageFile, offset: u64, length: u64) -> Result<Vec<u8>> {
        // The length is rounded up to sectors, and the file's is not.
        let mut packed = vec![0; at_most(length.min(file.length.saturating_sub(offset)).max(1), usize::MAX)];
        file.read(offset, &mut packed)?;
        let mut cluster = vec![0; 1 << self.header.cluster_bits];
        let unpacked = if self.header.is_zstd {
            zstd::Decoder::with_buffer(&packed[..]).and_then(|mut it| it.read_exact(&mut cluster))
        } else {
            flate2::bufread::DeflateDecoder::new(&packed[..]).read_exact(&mut cluster)
        };
        unpacked.map_err(|cause| {
            file.damaged(format!("the cluster at byte {offset} cannot be unpacked ({cause})"))
        })?;
        Ok(cluster)
    }
}
