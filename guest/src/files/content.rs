//! A private file's bytes: the pages that the guest wrote, over a base that never changes.
//!
//! Appending a line to a host file of gigabytes thus costs one page, and holes cost nothing. Whatever
//! lies beyond the file's size in a page is zero.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;

use super::host::{HeldFile, Host, HostFile};
use super::{Errno, Result};

const PAGE_BYTES: usize = 4096;
const PAGE: u64 = PAGE_BYTES as u64;
/// How much is moved at a time when a whole file is copied.
pub(super) const CHUNK_BYTES: usize = 1 << 20;

#[derive(Clone, Default)]
pub(super) enum Base {
    #[default]
    Empty,
    Bytes(Arc<[u8]>),
    Host(HostFile),
    Held(HeldFile),
    /// The host's file is gone, and could not be kept.
    Lost,
}

#[derive(Clone, Default)]
pub(super) struct Content {
    size: u64,
    base: Base,
    /// How much of the base has survived truncation.
    base_size: u64,
    pages: BTreeMap<u64, Arc<[u8; PAGE_BYTES]>>,
}

/// How many of `length` bytes from `offset` on lie before `end`.
fn length_before(end: u64, offset: u64, length: usize) -> usize {
    usize::try_from(end.saturating_sub(offset)).map_or(length, |room| room.min(length))
}

fn pages_of(bytes: &Range<u64>) -> Range<u64> {
    if bytes.is_empty() { 0..0 } else { bytes.start / PAGE..bytes.end.div_ceil(PAGE) }
}

/// The part of `bytes` that lies in a page: as a range of that page, and as a range of `bytes`.
fn overlap(page: u64, bytes: &Range<u64>) -> (Range<usize>, Range<usize>) {
    let start = bytes.start.max(page * PAGE);
    let length = length_before(bytes.end.min((page + 1) * PAGE), start, PAGE_BYTES);
    let in_page = length_before(start, page * PAGE, PAGE_BYTES);
    let in_bytes = length_before(start, bytes.start, usize::MAX);
    (in_page..in_page + length, in_bytes..in_bytes + length)
}

impl Content {
    pub(super) fn over(base: Base, size: u64) -> Self {
        Self { size, base, base_size: size, pages: BTreeMap::new() }
    }

    pub(super) fn of_host(file: HostFile) -> Self {
        let size = file.stamp.size;
        Self::over(Base::Host(file), size)
    }

    pub(super) fn size(&self) -> u64 {
        self.size
    }

    pub(super) fn written_bytes(&self) -> u64 {
        self.pages.len() as u64 * PAGE
    }

    pub(super) fn occupied_bytes(&self) -> u64 {
        (self.base_size.next_multiple_of(PAGE) + self.written_bytes()).min(self.size.next_multiple_of(PAGE))
    }

    /// The memory that writing these bytes would take.
    pub(super) fn cost_of_writing(&self, bytes: Range<u64>) -> u64 {
        let pages = pages_of(&bytes);
        (pages.end - pages.start - self.pages.range(pages).count() as u64) * PAGE
    }

    pub(super) fn cost_of_zeroing(&self, bytes: Range<u64>) -> u64 {
        self.cost_of_writing(bytes.start..bytes.end.min(self.base_size))
    }

    /// Fills `buffer`, or its start if the file ends before it does.
    pub(super) fn read(&self, host: &Host, offset: u64, buffer: &mut [u8]) -> Result<usize> {
        let length = length_before(self.size, offset, buffer.len());
        let bytes = offset..offset + length as u64;
        if self.cost_of_writing(bytes.clone()) > 0 {
            self.read_base(host, offset, &mut buffer[..length])?;
        }
        for (&number, page) in self.pages.range(pages_of(&bytes)) {
            let (in_page, in_buffer) = overlap(number, &bytes);
            buffer[in_buffer].copy_from_slice(&page[in_page]);
        }
        Ok(length)
    }

    fn read_base(&self, host: &Host, offset: u64, buffer: &mut [u8]) -> Result<()> {
        let (from_base, beyond) = buffer.split_at_mut(length_before(self.base_size, offset, buffer.len()));
        beyond.fill(0);
        if from_base.is_empty() {
            return Ok(());
        }
        match &self.base {
            Base::Bytes(bytes) => {
                let start = length_before(offset, 0, bytes.len());
                from_base.copy_from_slice(&bytes[start..start + from_base.len()]);
                Ok(())
            }
            Base::Host(file) => host.read(file, offset, from_base),
            Base::Held(file) => file.read(offset, from_base),
            Base::Empty | Base::Lost => Err(Errno::IO),
        }
    }

    /// A page, of which the caller is about to overwrite the bytes in `part`.
    fn page_mut(&mut self, host: &Host, number: u64, part: Range<usize>) -> Result<&mut [u8]> {
        if !self.pages.contains_key(&number) {
            let mut page = [0; PAGE_BYTES];
            if part.len() < PAGE_BYTES {
                self.read_base(host, number * PAGE, &mut page)?;
            }
            self.pages.insert(number, Arc::new(page));
        }
        Ok(&mut Arc::make_mut(self.pages.get_mut(&number).ok_or(Errno::IO)?)[part])
    }

    pub(super) fn write(&mut self, host: &Host, offset: u64, data: &[u8]) -> Result<()> {
        let bytes = offset..offset + data.len() as u64;
        for number in pages_of(&bytes) {
            let (in_page, in_data) = overlap(number, &bytes);
            self.page_mut(host, number, in_page)?.copy_from_slice(&data[in_data.clone()]);
            self.size = self.size.max(offset + in_data.end as u64);
        }
        Ok(())
    }

    /// Zeroes those of the bytes that the file has.
    pub(super) fn zero(&mut self, host: &Host, bytes: Range<u64>) -> Result<()> {
        let over_base = bytes.start..bytes.end.min(self.base_size);
        for number in pages_of(&over_base) {
            self.page_mut(host, number, overlap(number, &over_base).0)?;
        }
        let written: Vec<u64> = self.pages.range(pages_of(&bytes)).map(|(&number, _)| number).collect();
        for number in written {
            let (in_page, _) = overlap(number, &bytes);
            if in_page.len() == PAGE_BYTES && number * PAGE >= self.base_size {
                self.pages.remove(&number);
            } else {
                self.page_mut(host, number, in_page)?.fill(0);
            }
        }
        Ok(())
    }

    pub(super) fn resize(&mut self, size: u64) {
        self.pages.split_off(&size.div_ceil(PAGE));
        if let Some(page) = self.pages.get_mut(&(size / PAGE)) {
            Arc::make_mut(page)[(size % PAGE) as usize..].fill(0);
        }
        self.size = size;
        self.base_size = self.base_size.min(size);
    }

    /// Hands over, with their offsets, parts that together hold every byte that is not zero.
    pub(super) fn for_each_part(
        &self,
        host: &Host,
        mut take: impl FnMut(u64, &[u8]) -> Result<()>,
    ) -> Result<()> {
        let mut buffer = vec![0; length_before(self.size, 0, CHUNK_BYTES)];
        let mut offset = 0;
        while offset < self.size {
            let length = self.read(host, offset, &mut buffer)?;
            if buffer[..length].iter().any(|&byte| byte != 0) {
                take(offset, &buffer[..length])?;
            }
            offset += length as u64;
            if offset >= self.base_size && offset < self.size {
                let next_page = self.pages.range(offset / PAGE..).next();
                offset = next_page.map_or(self.size, |(number, _)| number * PAGE);
            }
        }
        Ok(())
    }
}
