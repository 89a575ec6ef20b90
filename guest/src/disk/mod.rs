//! The guest's disks: an image on the host, under a layer that takes the guest's writes.
//!
//! Nothing reaches the image while the guest runs. So a copy of a disk is a checkpoint, and an image that the user
//! wants written gets the layer at the end.

mod error;
mod file_systems;
mod image;
mod layer;
mod partitions;
mod qcow2;
mod requests;
mod root;
#[cfg(test)]
mod tests;

use std::path::{Path, PathBuf};
use std::sync::Arc;

pub use self::error::DiskError;
use self::image::Image;
use self::layer::{BLOCK, Layer};
pub(crate) use self::root::{Root, Volumes, names_root};
use crate::at_most;

const SECTOR: u64 = 512;

type Result<T = ()> = std::result::Result<T, DiskError>;

#[derive(Clone)]
pub(crate) struct Disk {
    image: Arc<Image>,
    layer: Layer,
    /// Whether the guest's writes reach the image when the run ends.
    is_written: bool,
}

impl Disk {
    /// Backing files may also be beneath `backing_dirs`. The guest's writes are held in a nameless file in `scratch`.
    pub(crate) fn open(
        path: &Path,
        is_written: bool,
        backing_dirs: &[PathBuf],
        scratch: &Path,
    ) -> Result<Self> {
        let image = Arc::new(Image::open(path, is_written, backing_dirs)?);
        Ok(Self { image, layer: Layer::new(scratch)?, is_written })
    }

    pub(crate) fn path(&self) -> &Path {
        self.image.path()
    }

    /// Zeros fill up the last.
    pub(crate) fn sectors(&self) -> u64 {
        self.image.size().div_ceil(SECTOR)
    }

    /// Beyond the end there are zeros.
    fn read(&self, offset: u64, bytes: &mut [u8]) -> Result {
        self.layer.read(&self.image, offset, bytes)
    }

    /// Calls `visit` in order with the offset and bytes of each block that is no longer the image's.
    fn for_each_change(&self, mut visit: impl FnMut(u64, &[u8]) -> Result) -> Result {
        let (mut old, mut new) = ([0; BLOCK], [0; BLOCK]);
        for offset in self.layer.offsets() {
            self.image.read(offset, &mut old)?;
            self.read(offset, &mut new)?;
            if old != new {
                visit(offset, &new)?;
            }
        }
        Ok(())
    }

    /// Adds what the guest has changed, whatever the order in which it did.
    pub(crate) fn hash_changes(&self, hasher: &mut blake3::Hasher) {
        let hashed = self.for_each_change(|offset, bytes| {
            hasher.update(&offset.to_le_bytes()).update(bytes);
            Ok(())
        });
        hasher.update(&[hashed.is_ok().into()]);
    }

    pub(crate) fn has_discarded_writes(&self) -> bool {
        !self.is_written && self.layer.offsets().next().is_some()
    }

    /// Writes the image, if the user has asked for that.
    pub(crate) fn finish(&self) -> Result {
        if !self.is_written {
            return Ok(());
        }
        let mut changed = Vec::new();
        self.for_each_change(|offset, _| {
            changed.push(offset);
            Ok(())
        })?;
        self.image.store(&changed, &|offset, bytes| self.read(offset, bytes))
    }
}

/// Cuts `length` bytes from `offset` on at each multiple of `unit`. Gives each piece's offset, and its place in the bytes.
fn pieces(offset: u64, length: usize, unit: u64) -> impl Iterator<Item = (u64, std::ops::Range<usize>)> {
    let mut done = 0;
    std::iter::from_fn(move || {
        let (start, at) = (done, offset + done as u64);
        done += at_most(unit - at % unit, length - done);
        (done > start).then_some((at, start..done))
    })
}

/// `bytes` has them.
fn field<const N: usize>(bytes: &[u8], offset: usize) -> [u8; N] {
    std::array::from_fn(|index| bytes[offset + index])
}
