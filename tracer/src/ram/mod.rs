//! Guest RAM, and the watch on pages whose contents something has cached.
//!
//! Translations and TLBs stay coherent because every write to a watched page is seen. Generated code
//! gets no write entry for such a page; all other writers come through here, and are logged.

mod alias;
mod images;
mod journal;

use std::fs::File;
use std::io;
use std::ops::Range;

use self::alias::SharedChunks;
pub(crate) use self::images::Image;
use self::images::Images;
use self::journal::Journal;
use crate::address::{PAGE_SIZE, PhysicalAddress};
use crate::mapping::Mapping;

/// RAM beyond this continues at 4 GiB, to leave room for devices.
const LOW_RAM_LIMIT: u64 = 3 << 30;
const HIGH_RAM_START: u64 = 4 << 30;

#[derive(Debug, Clone, Copy, PartialEq, Eq, thiserror::Error)]
#[error("physical address {0} is not in the guest's RAM")]
pub struct OutsideRam(pub PhysicalAddress);

/// Whether an address that is not RAM may be a device's. At any other, a read gives all ones.
pub(crate) fn is_device_area(address: PhysicalAddress) -> bool {
    (LOW_RAM_LIMIT..HIGH_RAM_START).contains(&address.0)
}

/// A page of RAM, numbered without the gap below 4 GiB.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) struct Frame(pub(crate) u32);

/// Where RAM starts in the host's address space.
#[derive(Clone, Copy)]
pub(crate) struct HostView(u64);

impl HostView {
    #[inline]
    pub(crate) fn physical_address(self, host_address: u64) -> u64 {
        let offset = host_address - self.0;
        if offset < LOW_RAM_LIMIT { offset } else { offset + (HIGH_RAM_START - LOW_RAM_LIMIT) }
    }
}

/// Why a frame is watched.
#[derive(Clone, Copy)]
pub(crate) enum Watch {
    Code = 1,
    PageTable = 2,
    /// The journal has no copy of it yet.
    Unsaved = 4,
}

pub struct Ram {
    mapping: Mapping,
    size: u64,
    watches: Vec<u8>,
    watched_writes: Vec<(Frame, Range<usize>)>,
    shared: Option<SharedChunks>,
    /// During a trial: what has been overwritten.
    overwritten: Option<Vec<(PhysicalAddress, Vec<u8>)>>,
    /// From the first checkpoint on.
    journal: Option<Journal>,
    images: Images,
}

impl Ram {
    pub(crate) fn new(size: u64) -> io::Result<Self> {
        let size = size / PAGE_SIZE * PAGE_SIZE;
        let mapping = Mapping::data(size as usize)?;
        mapping.prefer_huge_pages();
        Ok(Self {
            mapping,
            size,
            watches: vec![0; (size / PAGE_SIZE) as usize],
            watched_writes: Vec::new(),
            shared: None,
            overwritten: None,
            journal: None,
            images: Images::default(),
        })
    }

    /// The physical ranges that are RAM: from 0, and from 4 GiB for what exceeds 3 GiB.
    pub fn ranges(&self) -> impl Iterator<Item = Range<u64>> + use<> {
        let low = self.size.min(LOW_RAM_LIMIT);
        [0..low, HIGH_RAM_START..HIGH_RAM_START + self.size - low].into_iter().filter(|r| !r.is_empty())
    }

    fn locate(&self, address: PhysicalAddress, len: usize) -> Result<Range<usize>, OutsideRam> {
        let (start, limit) = if address.0 < HIGH_RAM_START {
            (address.0, self.size.min(LOW_RAM_LIMIT))
        } else {
            (address.0 - (HIGH_RAM_START - LOW_RAM_LIMIT), self.size)
        };
        match start.checked_add(len as u64) {
            Some(end) if end <= limit => Ok(start as usize..end as usize),
            _ => Err(OutsideRam(address)),
        }
    }

    pub fn slice(&self, address: PhysicalAddress, len: usize) -> Result<&[u8], OutsideRam> {
        Ok(&self.mapping.bytes()[self.locate(address, len)?])
    }

    /// The bytes to be written. All of them count as changed.
    pub fn slice_mut(&mut self, address: PhysicalAddress, len: usize) -> Result<&mut [u8], OutsideRam> {
        let range = self.locate(address, len)?;
        if let Some(overwritten) = &mut self.overwritten {
            overwritten.push((address, self.mapping.bytes()[range.clone()].to_vec()));
        }
        let page_size = PAGE_SIZE as usize;
        for frame in range.start / page_size..range.end.div_ceil(page_size) {
            self.save(Frame(frame as u32));
            if self.watches[frame] != 0 && len != 0 {
                let base = frame * page_size;
                let within = range.start.max(base) - base..(range.end - base).min(page_size);
                self.watched_writes.push((Frame(frame as u32), within));
            }
        }
        Ok(&mut self.mapping.bytes_mut()[range])
    }

    pub fn write(&mut self, address: PhysicalAddress, bytes: &[u8]) -> Result<(), OutsideRam> {
        self.slice_mut(address, bytes.len())?.copy_from_slice(bytes);
        Ok(())
    }

    /// Notes all writes but those of generated code, until they are [undone](Self::undo_trial).
    pub(crate) fn begin_trial(&mut self) {
        self.overwritten = Some(Vec::new());
    }

    /// Call before an [unlogged](Self::frame_unlogged) write to one byte.
    pub(crate) fn note_for_trial(&mut self, frame: Frame, offset: usize) {
        let (address, byte) = (self.physical_address(frame) + offset as u64, self.frame(frame)[offset]);
        self.overwritten.iter_mut().for_each(|overwritten| overwritten.push((address, vec![byte])));
    }

    pub(crate) fn undo_trial(&mut self) {
        for (address, bytes) in self.overwritten.take().into_iter().flatten().rev() {
            self.write(address, &bytes).expect("it was written before");
        }
    }

    /// Like `memmove`.
    pub(crate) fn copy(
        &mut self,
        from: PhysicalAddress,
        to: PhysicalAddress,
        len: usize,
    ) -> Result<(), OutsideRam> {
        let (source, target) = (self.locate(from, len)?, self.locate(to, len)?);
        self.slice_mut(to, len)?;
        self.mapping.bytes_mut().copy_within(source, target.start);
        Ok(())
    }

    /// See [`Mapping::map_file`]. No frame may be watched yet.
    pub(crate) fn map_file(
        &mut self,
        address: PhysicalAddress,
        len: usize,
        file: &File,
        offset: u64,
    ) -> io::Result<()> {
        let range = self.locate(address, len).map_err(io::Error::other)?;
        self.mapping.map_file(range, file, offset)
    }

    pub(crate) fn frame_count(&self) -> usize {
        self.watches.len()
    }

    pub(crate) fn frame_at(&self, address: PhysicalAddress) -> Option<Frame> {
        self.locate(address, 1).ok().map(|range| Frame((range.start as u64 / PAGE_SIZE) as u32))
    }

    pub(crate) fn physical_address(&self, frame: Frame) -> PhysicalAddress {
        PhysicalAddress(self.host_view().physical_address(self.host_address(frame)))
    }

    pub(crate) fn host_view(&self) -> HostView {
        HostView(self.mapping.address())
    }

    /// Where a frame lies in the host's address space.
    pub(crate) fn host_address(&self, frame: Frame) -> u64 {
        self.mapping.address() + u64::from(frame.0) * PAGE_SIZE
    }

    pub(crate) fn frame(&self, frame: Frame) -> &[u8] {
        &self.mapping.bytes()[frame.0 as usize * PAGE_SIZE as usize..][..PAGE_SIZE as usize]
    }

    /// For writers that have dealt with the frame's watches themselves.
    pub(crate) fn frame_unlogged(&mut self, frame: Frame) -> &mut [u8] {
        self.save(frame);
        &mut self.mapping.bytes_mut()[frame.0 as usize * PAGE_SIZE as usize..][..PAGE_SIZE as usize]
    }

    pub(crate) fn is_watched(&self, frame: Frame) -> bool {
        self.watches[frame.0 as usize] != 0
    }

    pub(crate) fn has_watch(&self, frame: Frame, watch: Watch) -> bool {
        self.watches[frame.0 as usize] & watch as u8 != 0
    }

    pub(crate) fn watch(&mut self, frame: Frame, watch: Watch) {
        self.watches[frame.0 as usize] |= watch as u8;
    }

    pub(crate) fn unwatch(&mut self, frame: Frame, watch: Watch) {
        self.watches[frame.0 as usize] &= !(watch as u8);
    }

    pub(crate) fn log_write(&mut self, frame: Frame, bytes: Range<usize>) {
        self.watched_writes.push((frame, bytes));
    }

    pub(crate) fn has_watched_writes(&self) -> bool {
        !self.watched_writes.is_empty()
    }

    pub(crate) fn next_watched_write(&mut self) -> Option<(Frame, Range<usize>)> {
        self.watched_writes.pop()
    }
}
