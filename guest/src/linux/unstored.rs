//! The observer of a run that is not stored: one whose counts a client takes, or that goes back in time.

use std::mem;

use coverage_db::TableKey;
use tracer::{Harvest, Machine};

use super::hooks::Hooks;
use super::kernel_modules::KernelModules;
use super::recorder::Counts;
use super::spaces::Spaces;
use super::{Observer, Slide, State};

/// What is known of the guest's tasks at a checkpoint.
pub(crate) struct Tasks {
    spaces: Spaces,
    slide: Option<Slide>,
    hooks: Hooks,
    root: Option<u64>,
    kernel_modules: KernelModules,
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

    /// For a run with faults that are taken back: a label could outlive the future that it was given in.
    pub(crate) fn stop_naming_code(&mut self) {
        self.names_code = false;
    }

    pub(crate) fn checkpoint(&self) -> Tasks {
        let State { spaces, hooks, root, kernel_modules, .. } = &self.state;
        Tasks {
            spaces: spaces.clone(),
            slide: self.state.slide,
            hooks: hooks.clone(),
            root: *root,
            kernel_modules: kernel_modules.clone(),
        }
    }

    pub(crate) fn rewind(&mut self, tasks: &Tasks, machine: &mut Machine) {
        self.state.spaces.rewind(&tasks.spaces, machine);
        self.state.slide = tasks.slide;
        self.state.hooks.clone_from(&tasks.hooks);
        (self.state.root, self.state.kernel_modules) = (tasks.root, tasks.kernel_modules.clone());
    }
}
