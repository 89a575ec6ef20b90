//! Writing clusters into an image. New ones go at the end of the file.
//!
//! A cluster is written and counted before a table refers to it, so a ringcov that is killed leaves at worst a leak.

use super::header::{AUTOCLEAR_FEATURES, DIRTY};
use super::{COPIED, Mapping, OFFSET, Qcow2};
use crate::disk::image::{ImageFile, Source};
use crate::disk::layer::BLOCK;
use crate::disk::{DiskError, Result, pieces};

const REFCOUNT_BYTES: u64 = 2;

impl Qcow2 {
    /// Without snapshots no plain cluster is shared, so each can be written in place.
    pub(in crate::disk) fn check_writable(&self, file: &ImageFile) -> Result {
        let (header, cluster) = (&self.header, self.header.cluster());
        let blocks = u64::from(header.refcount_table_clusters).saturating_mul(cluster / 8);
        let counted_bytes = blocks.saturating_mul(cluster / REFCOUNT_BYTES * cluster);
        // Tables take less than a sixteenth, even with the smallest clusters.
        let most_bytes = file.length + header.size + header.size / 16 + 8 * cluster;
        let obstacles = [
            (header.snapshots != 0, "internal snapshots"),
            (header.has_subclusters(), "subclusters"),
            (header.incompatible & DIRTY != 0, "reference counts that are out of date"),
            (header.refcount_order != 4, "reference counts of other than 16 bits"),
            (counted_bytes < most_bytes, "a table of reference counts that might have to grow"),
        ];
        if let Some((_, feature)) = obstacles.into_iter().find(|(is_there, _)| *is_there) {
            return Err(DiskError::Unwritable { path: file.path.clone(), feature });
        }
        if !header.refcount_table.is_multiple_of(cluster)
            || !(1..file.length).contains(&header.refcount_table)
        {
            return Err(file.damaged("its table of reference counts is at an impossible place"));
        }
        Ok(())
    }

    pub(in crate::disk) fn store(&self, file: &ImageFile, blocks: &[u64], source: Source) -> Result {
        let size = self.header.cluster();
        let touched =
            blocks.iter().flat_map(|&block| pieces(block, BLOCK, size)).map(|(at, _)| at - at % size);
        let mut clusters: Vec<u64> = touched.filter(|&at| at < self.size()).collect();
        clusters.dedup();
        if self.header.autoclear != 0 && !clusters.is_empty() {
            // That tells QEMU that its bitmaps have missed a change.
            file.write(AUTOCLEAR_FEATURES, &[0; 8])?;
        }
        let mut writer = Writer { image: self, file, end: file.length.next_multiple_of(size) };
        let mut bytes = writer.zeros();
        for at in clusters {
            source(at, &mut bytes)?;
            writer.put(at, &bytes)?;
        }
        Ok(())
    }
}

struct Writer<'a> {
    image: &'a Qcow2,
    file: &'a ImageFile,
    end: u64,
}

impl Writer<'_> {
    fn zeros(&self) -> Vec<u8> {
        vec![0; 1 << self.image.header.cluster_bits]
    }

    fn put(&mut self, at: u64, bytes: &[u8]) -> Result {
        let Self { image, file, .. } = *self;
        let Some(place) = image.l2_place(file, at)? else {
            let table = self.add(&self.zeros())?;
            file.write(image.l1_place(at), &(table | COPIED).to_be_bytes())?;
            return self.put(at, bytes);
        };
        let old = image.map(file, at)?;
        let start = match (&old, file.read_u64(place)? & OFFSET) {
            (Mapping::Compressed { .. }, _) | (_, 0) => self.add(bytes)?,
            (_, start) => file.write(start, bytes).map(|()| start)?,
        };
        file.write(place, &(start | COPIED).to_be_bytes())?;
        if let Mapping::Compressed { offset, length } = old {
            let size = image.header.cluster();
            (offset / size..=(offset + length - 1) / size)
                .try_for_each(|index| self.count(index * size, -1))?;
        }
        Ok(())
    }

    /// Returns where the new cluster is.
    fn add(&mut self, bytes: &[u8]) -> Result<u64> {
        let start = self.append(bytes)?;
        self.count(start, 1).map(|()| start)
    }

    fn append(&mut self, bytes: &[u8]) -> Result<u64> {
        let start = self.end;
        self.end += bytes.len() as u64;
        self.file.write(start, bytes).map(|()| start)
    }

    /// Changes the reference count of the cluster at `start`.
    fn count(&mut self, start: u64, change: i16) -> Result {
        let (file, size) = (self.file, self.image.header.cluster());
        let (index, per_block) = (start / size, size / REFCOUNT_BYTES);
        let entry = self.image.header.refcount_table + index / per_block * 8;
        let mut block = file.read_u64(entry)?;
        if block == 0 {
            block = self.append(&self.zeros())?;
            file.write(entry, &block.to_be_bytes())?;
            self.count(block, 1)?;
        } else if !block.is_multiple_of(size) || block >= self.end {
            return Err(file.damaged(format!("a block of reference counts is said to be at {block:#x}")));
        }
        let (place, mut count) = (block + index % per_block * REFCOUNT_BYTES, [0; 2]);
        file.read(place, &mut count)?;
        file.write(place, &u16::from_be_bytes(count).saturating_add_signed(change).to_be_bytes())
    }
}
