//! The observer of a run that is not stored: one whose counts a client takes, or that goes back in time.

use std::mem;

use coverage_db::TableKey;
use tracer::{Harvest, Machine};

use super::Observer;
use super::hooks::Hooks;
use super::recorder::Counts;
use super::spaces::Spaces;

/// What is known of the guest's tasks at a checkpoint.
pub(crate) struct Tasks {
    spaces: Spaces,
    hooks: Hooks,
}

impl Observer {
    pub(crate) fn drop_counts(&mut self) {
        self.recorder.counts = Counts::Dropped;
    }

    /// The counts since the last call. The first call starts holding them.
    pub fn take_counts(&mut self, machine: &mut Machine) -> Vec<(TableKey, Harvest)> {
        self.state.spaces.record_recent(machine, &mut self.recorder);
        match mem::replace(&mut self.recorder.counts, Counts::Held(Vec::new())) {
            Counts::Held(counts) => counts,
            Counts::Stored | Counts::Dropped => Vec::new(),
        }
    }

    /// No code is named from now on: a label could outlive the future that it was given in.
    pub(crate) fn checkpoint(&mut self) -> Tasks {
        self.names_code = false;
        Tasks { spaces: self.state.spaces.clone(), hooks: self.state.hooks.clone() }
    }

    pub(crate) fn rewind(&mut self, tasks: &Tasks, machine: &mut Machine) {
        self.state.spaces.rewind(&tasks.spaces, machine);
        self.state.hooks.clone_from(&tasks.hooks);
    }
}
