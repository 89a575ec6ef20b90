//! The blocks that the guest has written.
//!
//! They are in a nameless file, since a guest can write more than the host has memory. A block is never changed in
//! place, so copies of a layer share the file and all blocks that neither has written since.

use std::collections::BTreeMap;
use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use super::image::Image;
use super::{DiskError, Result, pieces};

pub(super) const BLOCK: usize = 4096;
const BLOCK_BYTES: u64 = BLOCK as u64;
/// A small qcow2 image can claim any size.
const MOST_BYTES: u64 = 64 << 30;
/// Blocks are shared in groups, so that a copy costs little.
const GROUP_BYTES: u64 = 256 * BLOCK_BYTES;

/// By offset. A block of zeros takes no slot.
type Group = BTreeMap<u64, Option<Arc<Slot>>>;

#[derive(Clone)]
pub(super) struct Layer {
    store: Arc<Store>,
    groups: BTreeMap<u64, Arc<Group>>,
    blocks: u64,
}

struct Store {
    file: File,
    folder: PathBuf,
    room: Mutex<Room>,
}

#[derive(Default)]
struct Room {
    free: Vec<u64>,
    end: u64,
}

/// A block's place in the file, which is free again once no layer has it.
struct Slot {
    store: Arc<Store>,
    position: u64,
}

impl Drop for Slot {
    fn drop(&mut self) {
        self.store.room().free.push(self.position);
    }
}

impl Store {
    fn room(&self) -> MutexGuard<'_, Room> {
        self.room.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn add(self: &Arc<Self>, block: &[u8]) -> Result<Slot> {
        let position = {
            let mut room = self.room();
            room.free.pop().unwrap_or_else(|| {
                room.end += BLOCK_BYTES;
                room.end - BLOCK_BYTES
            })
        };
        let slot = Slot { store: self.clone(), position };
        self.file.write_all_at(block, position).map(|()| slot).map_err(|cause| self.failed(cause))
    }

    fn failed(&self, cause: io::Error) -> DiskError {
        DiskError::Layer { folder: self.folder.clone(), cause }
    }
}

impl Layer {
    pub(super) fn new(folder: &Path) -> Result<Self> {
        let folder = folder.to_owned();
        let file = tempfile::tempfile_in(&folder)
            .map_err(|cause| DiskError::Layer { folder: folder.clone(), cause })?;
        Ok(Self {
            store: Arc::new(Store { file, folder, room: Mutex::default() }),
            groups: BTreeMap::new(),
            blocks: 0,
        })
    }

    /// Of the blocks that it has, in order.
    pub(super) fn offsets(&self) -> impl Iterator<Item = u64> {
        self.groups.values().flat_map(|group| group.keys().copied())
    }

    pub(super) fn read(&self, image: &Image, offset: u64, bytes: &mut [u8]) -> Result {
        // Each stretch between the layer's blocks is one read of the image.
        let mut stretch = 0;
        for (at, range) in pieces(offset, bytes.len(), BLOCK_BYTES) {
            let within = at % BLOCK_BYTES;
            let Some(block) =
                self.groups.get(&(at / GROUP_BYTES)).and_then(|group| group.get(&(at - within)))
            else {
                continue;
            };
            image.read(offset + stretch as u64, &mut bytes[stretch..range.start])?;
            stretch = range.end;
            match block {
                Some(slot) => (self.store.file.read_exact_at(&mut bytes[range], slot.position + within))
                    .map_err(|cause| self.store.failed(cause))?,
                None => bytes[range].fill(0),
            }
        }
        image.read(offset + stretch as u64, &mut bytes[stretch..])
    }

    pub(super) fn write(&mut self, image: &Image, offset: u64, bytes: &[u8]) -> Result {
        let mut block = [0; BLOCK];
        for (at, range) in pieces(offset, bytes.len(), BLOCK_BYTES) {
            let within = at % BLOCK_BYTES;
            if range.len() < BLOCK {
                self.read(image, at - within, &mut block)?;
            }
            block[super::at_most(within, BLOCK)..][..range.len()].copy_from_slice(&bytes[range]);
            let slot = (block != [0; BLOCK]).then(|| self.store.add(&block)).transpose()?;
            let group = Arc::make_mut(self.groups.entry(at / GROUP_BYTES).or_default());
            self.blocks += u64::from(group.insert(at - within, slot.map(Arc::new)).is_none());
            if self.blocks > MOST_BYTES / BLOCK_BYTES {
                return Err(DiskError::TooMuchWritten(MOST_BYTES >> 30));
            }
        }
        Ok(())
    }
}
