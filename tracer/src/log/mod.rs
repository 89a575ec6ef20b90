//! The log: which instructions ran, in order, with their accesses and operands.
//!
//! A unit that is logged writes one record each time it runs. What never changes is in the unit's
//! [`LoggedPath`], so a record has only a header and the words that the path has slots for:
//!
//! | Word | Holds |
//! |---|---|
//! | 0 | the path's number, how much of it completed, the budget at its start, and the record's length |
//! | 1 | the address of its page |
//! | 2… | addresses, values and registers, up to those of the last instruction that completed |
//!
//! Rust writes the same record for a step or an emulated instruction. Its accesses, of which there can be
//! any number, are [noted](noted) beside it.

pub(crate) mod noted;
pub(crate) mod path;
mod ran;

use std::io;
use std::ops::Range;
use std::sync::Arc;

use self::noted::Notes;
pub use self::path::{AccessSlot, Detail, LoggedInstruction, LoggedPath, Offsets};
pub use self::ran::{Access, Ran};
use crate::mapping::Mapping;
use crate::ram::HostView;
use crate::translate::{MAX_OVERRUN, MAX_UNIT};

/// The most instructions to give logged code at a time, so that records are read while they are cached,
/// and the budget fits a header's 16 bits.
pub(crate) const SLICE: u64 = 1 << 12;
/// The most words that one instruction adds, with a header.
pub(crate) const INSTRUCTION_WORDS: usize = 48;
pub(crate) const HEADER_WORDS: u16 = 2;
/// With this many bytes in the log, the machine pauses.
const FULL: usize = 8 << 10;
const CAPACITY: usize = FULL + 8 * INSTRUCTION_WORDS * (SLICE + MAX_OVERRUN + MAX_UNIT as u64) as usize;

/// A record's first word, but for the budget in bits 32 to 47.
pub(crate) fn header(path: u32, len: usize, turns_off: bool, words: u16) -> u64 {
    u64::from(words) << 48 | u64::from(path) << 8 | (len as u64) << 1 | u64::from(turns_off)
}

/// Records that count from one number of instructions.
struct Segment {
    bytes: Range<usize>,
    /// The count at which the budget in their headers would be used up.
    end: u64,
    idle_time: u64,
    /// How many of the log's new paths had been made.
    paths: usize,
    notes: Range<usize>,
}

/// A batch of records. A client [swaps](crate::Machine::swap_log) its own for the machine's, and reads it.
pub struct Log {
    memory: Mapping,
    used: usize,
    segments: Vec<Segment>,
    /// The paths of the batch that are new. Numbers are given out again after the code cache is flushed.
    new_paths: Vec<Arc<LoggedPath>>,
    notes: Notes,
    ram: HostView,
}

impl Log {
    pub(crate) fn new(ram: HostView) -> io::Result<Self> {
        let (segments, new_paths, notes) = Default::default();
        Ok(Self { memory: Mapping::data(CAPACITY)?, used: 0, segments, new_paths, notes, ram })
    }

    pub(crate) fn is_full(&self) -> bool {
        self.used + self.notes.bytes() >= FULL
    }

    pub fn is_empty(&self) -> bool {
        self.segments.is_empty()
    }

    /// The host address of the next record.
    pub(crate) fn cursor(&self) -> u64 {
        self.memory.address() + self.used as u64
    }

    /// From the next record on.
    pub(crate) fn free(&mut self) -> &mut [[u8; 8]] {
        self.memory.bytes_mut()[self.used..].as_chunks_mut().0
    }

    pub(crate) fn add_paths(&mut self, paths: &mut Vec<Arc<LoggedPath>>) {
        self.new_paths.append(paths);
    }

    /// Takes the records up to `cursor`, with the notes.
    pub(crate) fn close(&mut self, cursor: u64, end: u64, idle_time: u64, notes: Option<&mut Notes>) {
        let bytes = self.used..(cursor - self.memory.address()) as usize;
        if !bytes.is_empty() {
            self.used = bytes.end;
            let notes = notes.map_or(0..0, |notes| self.notes.append(notes));
            self.segments.push(Segment { bytes, end, idle_time, paths: self.new_paths.len(), notes });
        }
    }

    /// Takes the last record back, but leaves its words.
    pub(crate) fn reopen(&mut self, words: u16) {
        self.used -= 8 * usize::from(words);
        self.segments.last_mut().expect("it has a record").bytes.end = self.used;
    }

    /// Visits the records in order, and leaves the log empty. `paths` is the client's, for all batches; it
    /// keeps what `annotate` makes of each path.
    #[inline]
    pub fn drain<Note, Client, Error>(
        &mut self,
        paths: &mut Vec<(Arc<LoggedPath>, Note)>,
        client: &mut Client,
        mut annotate: impl FnMut(&mut Client, &LoggedPath) -> Result<Note, Error>,
        mut visit: impl FnMut(&mut Client, &Ran, &mut Note) -> Result<(), Error>,
    ) -> Result<(), Error> {
        let mut new_paths = self.new_paths.drain(..);
        let mut add_paths = |paths: &mut Vec<_>, client: &mut Client, count| {
            new_paths.by_ref().take(count).try_for_each(|path| {
                paths.truncate(path.number as usize);
                annotate(client, &path).map(|note| paths.push((path, note)))
            })
        };
        let mut added = 0;
        for segment in self.segments.drain(..) {
            add_paths(paths, client, segment.paths - std::mem::replace(&mut added, segment.paths))?;
            let mut words = self.memory.bytes()[segment.bytes].as_chunks::<8>().0;
            while let [first, page, ..] = *words {
                let first = u64::from_le_bytes(first);
                let (path, note) = &mut paths[first as u32 as usize >> 8];
                let len = usize::from(first as u8 >> 1);
                let ran = Ran {
                    path,
                    len,
                    first: segment.end.wrapping_add_signed(!i64::from((first >> 32) as i16)),
                    idle_time: segment.idle_time,
                    page: u64::from_le_bytes(page),
                    turns_off: first & 1 != 0,
                    words,
                    notes: &self.notes,
                    noted: segment.notes.clone(),
                    ram: self.ram,
                };
                visit(client, &ran, note)?;
                words = &words[(first >> 48) as usize..];
            }
        }
        add_paths(paths, client, usize::MAX)?;
        self.used = 0;
        self.notes.clear();
        Ok(())
    }
}
