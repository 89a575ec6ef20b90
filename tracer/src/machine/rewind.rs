//! Going back to a checkpoint, at the cost of the pages that have been written since.
//!
//! Undoing a write is a write like any other, so translations and TLB entries that it does not touch stay.
//! Stops, labels and counts are not taken back.

use super::Machine;
use super::dispatch::ExceptionChain;
use super::state::MachineState;
use crate::ram::Watch;

/// All but the RAM, of which the machine itself keeps one earlier state.
pub struct Checkpoint {
    state: MachineState,
    reported_stop: Option<(u64, u64)>,
    exception_chain: ExceptionChain,
}

impl Machine {
    /// It replaces any earlier one. `None` where [`save`](Self::save) is.
    pub fn checkpoint(&mut self) -> Option<Checkpoint> {
        let state = self.save()?;
        if self.core.ram.begin_journal() {
            self.mmu.reset_all();
        }
        self.core.ram.commit();
        Some(Checkpoint { state, reported_stop: self.reported_stop, exception_chain: self.exception_chain })
    }

    /// `checkpoint` must be the latest. It can be used again.
    pub fn rewind(&mut self, checkpoint: &Checkpoint) {
        for frame in self.core.ram.undo() {
            self.mmu.watch(&mut self.core.ram, frame, Watch::Unsaved);
        }
        self.load(checkpoint.state.clone());
        (self.core.pending_exception, self.core.pending_stop) = (None, None);
        (self.reported_stop, self.exception_chain) = (checkpoint.reported_stop, checkpoint.exception_chain);
        (self.steps_due, self.miss.trapped_at) = (0, None);
    }
}
