//! Which code is logged, and the paths that the log's records refer to.
//!
//! A frame with instructions to log has two sets of pages: for the views that are logged, and for the others.

use std::sync::Arc;

use rustc_hash::FxHashMap;

use super::CodeCache;
use crate::counts::InstructionBytes;
use crate::cpu::Ring;
use crate::log::{Detail, LoggedPath, Offsets};
use crate::mmu::ViewId;
use crate::ram::Frame;
use crate::translate::sites::UnitId;

/// With its label, which may change under it.
pub(crate) type StepKey = (Frame, u16, crate::CodeLabel, InstructionBytes, Ring, u8);

#[derive(Default)]
pub(crate) struct LoggedCode {
    pub(crate) detail: Detail,
    /// By number.
    paths: Vec<Arc<LoggedPath>>,
    /// Those that the log has not been told of.
    pub(crate) new_paths: Vec<Arc<LoggedPath>>,
    /// The paths of single instructions.
    pub(crate) steps: FxHashMap<StepKey, u32>,
    /// A bit for each view that is logged.
    views: u32,
}

impl LoggedCode {
    pub(crate) fn next_number(&self) -> u32 {
        self.paths.len() as u32
    }

    pub(crate) fn add(&mut self, path: LoggedPath) -> u32 {
        let (number, path) = (path.number, Arc::new(path));
        self.new_paths.push(Arc::clone(&path));
        self.paths.push(path);
        number
    }

    pub(crate) fn path(&self, number: u32) -> &LoggedPath {
        &self.paths[number as usize]
    }

    pub(crate) fn has_view(&self, view: ViewId) -> bool {
        self.views >> view.0 & 1 != 0
    }

    pub(super) fn clear(&mut self) {
        self.paths.clear();
        self.steps.clear();
    }
}

impl CodeCache {
    pub(crate) fn set_logged_offsets(&mut self, frame: Frame, offsets: Option<Offsets>) {
        self.code_frame(frame).logged = offsets;
    }

    pub(crate) fn is_logged(&self, frame: Frame, offset: u16) -> bool {
        self.frames.get(&frame).and_then(|known| known.logged.as_ref()).is_some_and(|it| it.has(offset))
    }

    pub(crate) fn logged_path_of(&self, unit: UnitId) -> Option<&LoggedPath> {
        self.unit(unit).logged_path.map(|number| self.logged.path(number))
    }

    /// The view then maps its code afresh.
    pub(crate) fn toggle_logging(&mut self, view: ViewId) {
        self.logged.views ^= 1 << view.0;
        self.unmap(view, 0..=u64::MAX);
    }
}
