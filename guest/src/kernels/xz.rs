//! Reading an XZ file by its blocks, on all cores and from any offset.
//!
//! XZ unpacks at about 100 MB a second, and a kernel's debug info has gigabytes. But Debian
//! compresses in blocks that stand alone, and an index at the file's end says where they lie.

use std::collections::VecDeque;
use std::io::{self, Cursor, Read};
use std::ops::Range;
use std::sync::Arc;
use std::thread::JoinHandle;

use symbols::FileBytes;

use crate::boot::compression::{self, Method};

/// Of the stream's header, and of its footer.
const FRAME_SIZE: usize = 12;
/// A file with larger blocks is better read as a stream.
const BLOCK_LIMIT: usize = 64 << 20;
const MAX_THREADS: usize = 8;

#[derive(Clone)]
struct Block {
    packed: Range<usize>,
    start: u64,
    size: usize,
}

#[derive(Clone)]
pub(super) struct Blocks {
    file: FileBytes,
    header: Range<usize>,
    blocks: Arc<[Block]>,
}

impl Blocks {
    /// `None` unless that part of the file is a single XZ stream with blocks of a handy size.
    pub(super) fn index(file: &FileBytes, part: Range<usize>) -> Option<Self> {
        let (body, footer) = file[part.clone()].split_last_chunk::<FRAME_SIZE>()?;
        if compression::method(body) != Some(Method::Xz) || !footer.ends_with(b"YZ") {
            return None;
        }
        let index_size = 4 * (u32::from_le_bytes(*footer[4..].first_chunk()?) as usize + 1);
        let index_start = body.len().checked_sub(index_size)?;
        let mut index = body[index_start..].strip_prefix(&[0])?;
        let header = part.start..part.start + FRAME_SIZE;
        let (mut blocks, mut position, mut start) = (Vec::new(), header.end, 0);
        for _ in 0..number(&mut index)? {
            let end = position.checked_add(number(&mut index)?.checked_next_multiple_of(4)?)?;
            let size = number(&mut index).filter(|&size| size <= BLOCK_LIMIT)?;
            blocks.push(Block { packed: position..end, start, size });
            (position, start) = (end, start + size as u64);
        }
        (position == part.start + index_start).then(|| Self {
            file: file.clone(),
            header,
            blocks: blocks.into(),
        })
    }

    pub(super) fn unpacked_size(&self) -> u64 {
        self.blocks.last().map_or(0, |last| last.start + last.size as u64)
    }

    pub(super) fn read(&self, range: Range<u64>) -> impl Read + use<> {
        let first = self.blocks.partition_point(|block| block.start + block.size as u64 <= range.start);
        let end = self.blocks.partition_point(|block| block.start < range.end);
        let reader = Reader {
            source: self.clone(),
            skip: self.blocks.get(first).map_or(0, |block| range.start - block.start),
            unstarted: first..end,
            started: VecDeque::new(),
            current: Cursor::default(),
        };
        reader.take(range.end - range.start)
    }

    /// A block after the stream's header is the start of a stream, which ends too soon.
    fn unpack(&self, index: usize) -> io::Result<Vec<u8>> {
        let block = &self.blocks[index];
        let stream = self.file[self.header.clone()].chain(&self.file[block.packed.clone()]);
        let mut bytes = Vec::with_capacity(block.size + 1);
        match compression::decoder(stream)?.take(block.size as u64 + 1).read_to_end(&mut bytes) {
            Err(error) if error.kind() != io::ErrorKind::UnexpectedEof => Err(error),
            _ if bytes.len() != block.size => Err(io::Error::other("an XZ block differs from its index")),
            _ => Ok(bytes),
        }
    }
}

struct Reader {
    source: Blocks,
    /// The bytes of the first block that lie before the range.
    skip: u64,
    unstarted: Range<usize>,
    started: VecDeque<JoinHandle<io::Result<Vec<u8>>>>,
    current: Cursor<Vec<u8>>,
}

impl Read for Reader {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        while self.current.position() >= self.current.get_ref().len() as u64 {
            let threads = std::thread::available_parallelism().map_or(1, usize::from).min(MAX_THREADS);
            for index in self.unstarted.by_ref().take(threads + 1 - self.started.len()) {
                let source = self.source.clone();
                self.started.push_back(std::thread::Builder::new().spawn(move || source.unpack(index))?);
            }
            let Some(thread) = self.started.pop_front() else { return Ok(0) };
            self.current =
                Cursor::new(thread.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))?);
            self.current.set_position(std::mem::take(&mut self.skip));
        }
        self.current.read(buffer)
    }
}

/// Seven bits a byte, the lowest first.
fn number(bytes: &mut &[u8]) -> Option<usize> {
    let length = bytes.iter().take(9).position(|byte| byte & 0x80 == 0)? + 1;
    Some(bytes.split_off(..length)?.iter().rfold(0, |value, byte| value << 7 | usize::from(byte & 0x7f)))
}

#[cfg(test)]
mod tests {
    use std::process::Command;

    use super::*;

    /// Ten blocks and a bit.
    fn sample() -> (Vec<u8>, Vec<u8>) {
        let plain = Command::new("seq").arg("2300").output().unwrap().stdout;
        (plain, Command::new("sh").args(["-c", "seq 2300 | xz --block-size=1000"]).output().unwrap().stdout)
    }

    fn read(packed: &[u8], range: Range<usize>) -> Option<Vec<u8>> {
        let file = FileBytes::new([b"before", packed, b"after"].concat());
        let mut bytes = Vec::new();
        let blocks = Blocks::index(&file, 6..6 + packed.len())?;
        blocks.read(range.start as u64..range.end as u64).read_to_end(&mut bytes).ok()?;
        Some(bytes)
    }

    #[test]
    fn any_range_reads_back() {
        let (plain, packed) = sample();
        let mut random = fastrand::Rng::with_seed(1);
        let ranges = (0..50).map(|_| random.usize(..5000)..random.usize(5000..=plain.len()));
        for range in ranges.chain([0..0, 1000..2000, 1500..1500, 0..plain.len()]) {
            assert_eq!(read(&packed, range.clone()).unwrap(), plain[range]);
        }
    }

    #[test]
    fn damage_never_gives_wrong_bytes() {
        let (plain, packed) = sample();
        for position in (0..packed.len()).step_by(3) {
            let mut damaged = packed.clone();
            damaged[position] ^= 0x10;
            assert!(read(&damaged, 0..plain.len()).is_none_or(|bytes| bytes == plain), "{position}");
        }
    }
}
