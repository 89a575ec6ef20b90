//! Going back to a checkpoint, at the cost of the pages that have been written since.
//!
//! Undoing a write is a write like any other, so translations and TLB entries that it does not touch stay.
//! Stops, labels and counts are not taken back.

use super::Machine;
use super::dispatch::ExceptionChain;
use super::state::MachineState;
use crate::ram::{Image, Watch};

/// All but the RAM, of which the machine itself keeps one earlier state.
pub struct Checkpoint {
    state: MachineState,
    reported_stop: Option<(u64, u64)>,
    exception_chain: ExceptionChain,
}

/// A checkpoint with its own RAM, of which there can be many. A machine uses either these or checkpoints.
pub struct Bookmark {
    checkpoint: Checkpoint,
    image: Image,
}

impl Bookmark {
    /// What it takes beside the [pages](crate::Ram::bookmarked_bytes) that it shares with others.
    pub fn own_bytes(&self) -> usize {
        size_of::<Self>() + self.image.own_bytes()
    }
}

impl Machine {
    /// It replaces any earlier one. `None` where [`save`](Self::save) is.
    pub fn checkpoint(&mut self) -> Option<Checkpoint> {
        self.prepare_checkpoint().inspect(|_| self.core.ram.commit(|_, _, _| {}))
    }

    /// `None` where [`save`](Self::save) is.
    pub fn bookmark(&mut self) -> Option<Bookmark> {
        Some(Bookmark { checkpoint: self.prepare_checkpoint()?, image: self.core.ram.keep_image() })
    }

    fn prepare_checkpoint(&mut self) -> Option<Checkpoint> {
        let state = self.save()?;
        if self.core.ram.begin_journal() {
            self.mmu.reset_all();
        }
        Some(Checkpoint { state, reported_stop: self.reported_stop, exception_chain: self.exception_chain })
    }

    /// `checkpoint` must be the latest. It can be used again.
    pub fn rewind(&mut self, checkpoint: &Checkpoint) {
        for frame in self.core.ram.undo() {
            self.mmu.watch(&mut self.core.ram, frame, Watch::Unsaved);
        }
        self.load(checkpoint.state.clone());
        (self.core.pending_exception, self.core.pending_stop, self.core.watch_hit) = (None, None, None);
        (self.reported_stop, self.exception_chain) = (checkpoint.reported_stop, checkpoint.exception_chain);
        (self.steps_due, self.miss.trapped_at) = (0, None);
    }

    /// It may be earlier or later.
    pub fn return_to(&mut self, bookmark: &Bookmark) {
        self.rewind(&bookmark.checkpoint);
        self.core.ram.restore_image(&bookmark.image);
    }
}
