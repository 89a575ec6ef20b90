//! What RAM held at a checkpoint, for going back there.
//!
//! A frame is watched until its first write, which saves a copy. It then stays writable across checkpoints,
//! since comparing a page costs less than watching it again, until it has been left alone for a while.

use std::ops::Range;

use twox_hash::XxHash3_128;

use super::{Frame, Ram, Watch};

/// A frame is watched again after this many rewinds in a row have found it unchanged.
const PATIENCE: u8 = 8;

#[derive(Default)]
pub(super) struct Journal {
    copies: Vec<Saved>,
    /// [`Ram::digest`] at the checkpoint.
    digest: u128,
}

struct Saved {
    frame: Frame,
    bytes: Box<[u8]>,
    unchanged: u8,
}

impl Saved {
    /// What having `now` in its place adds to the digest. `None` if that is the same.
    fn change(&self, now: &[u8]) -> Option<u128> {
        let hash = |bytes| XxHash3_128::oneshot_with_seed(self.frame.0.into(), bytes);
        (*now != *self.bytes).then(|| hash(now).wrapping_sub(hash(&self.bytes)))
    }
}

impl Ram {
    /// Returns false if it had begun before. Otherwise, nothing may keep its right to write unseen.
    pub(crate) fn begin_journal(&mut self) -> bool {
        let is_new = self.journal.is_none();
        if is_new {
            self.journal = Some(Journal::default());
            self.watches.iter_mut().for_each(|watches| *watches |= Watch::Unsaved as u8);
        }
        is_new
    }

    /// Call before a write to the frame.
    #[inline]
    pub(crate) fn save(&mut self, frame: Frame) {
        if self.has_watch(frame, Watch::Unsaved) {
            self.unwatch(frame, Watch::Unsaved);
            let saved = Saved { frame, bytes: self.frame(frame).into(), unchanged: 0 };
            self.journal.as_mut().expect("only a journal sets that watch").copies.push(saved);
        }
    }

    /// Makes what RAM holds now the state that [`undo`](Self::undo) goes back to. `changed` hears of each
    /// frame that differs, with its old and new bytes.
    pub(crate) fn commit(&mut self, mut changed: impl FnMut(Frame, &[u8], &[u8])) {
        let Some(mut journal) = self.journal.take() else { return };
        for saved in &mut journal.copies {
            if let Some(change) = saved.change(self.frame(saved.frame)) {
                journal.digest = journal.digest.wrapping_add(change);
                changed(saved.frame, &saved.bytes, self.frame(saved.frame));
                saved.bytes.copy_from_slice(self.frame(saved.frame));
                saved.unchanged = 0;
            }
        }
        self.journal = Some(journal);
    }

    /// Returns the frames that the caller must watch as [`Watch::Unsaved`] again.
    pub(crate) fn undo(&mut self) -> Vec<Frame> {
        let Some(mut journal) = self.journal.take() else { return Vec::new() };
        for saved in &mut journal.copies {
            if *self.frame(saved.frame) == *saved.bytes {
                saved.unchanged += 1;
                continue;
            }
            saved.unchanged = 0;
            self.overwrite(saved.frame, &saved.bytes);
        }
        let idle = journal.copies.extract_if(.., |saved| saved.unchanged >= PATIENCE);
        let idle = idle.map(|saved| saved.frame).collect();
        self.journal = Some(journal);
        idle
    }

    /// Only the bytes that differ count as written.
    pub(super) fn overwrite(&mut self, frame: Frame, bytes: &[u8]) {
        if self.has_watch(frame, Watch::Code) || self.has_watch(frame, Watch::PageTable) {
            differences(self.frame(frame), bytes).into_iter().for_each(|range| self.log_write(frame, range));
        }
        self.frame_unlogged(frame).copy_from_slice(bytes);
    }

    /// A hash of all RAM. It compares with that of a machine whose first checkpoint was in the same state.
    pub fn digest(&self) -> u128 {
        let Some(journal) = &self.journal else { return 0 };
        let changes = journal.copies.iter().filter_map(|saved| saved.change(self.frame(saved.frame)));
        changes.fold(journal.digest, u128::wrapping_add)
    }
}

/// In whole words, so that a page table's entries are not split.
fn differences(one: &[u8], other: &[u8]) -> Vec<Range<usize>> {
    let mut ranges: Vec<Range<usize>> = Vec::new();
    let words = one.as_chunks::<8>().0.iter().zip(other.as_chunks::<8>().0);
    for (start, _) in (0..).step_by(8).zip(words).filter(|(_, (one, other))| one != other) {
        match ranges.last_mut() {
            Some(last) if last.end == start => last.end += 8,
            _ => ranges.push(start..start + 8),
        }
    }
    ranges
}
