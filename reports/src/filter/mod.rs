//! Takes lines out of a report: those that comments in the source exclude, and those outside a patch.

mod markers;
mod patch;
mod patched_files;

use std::fs;

use rayon::prelude::*;

use self::markers::Exclusions;
pub use self::patch::Patch;
pub(crate) use self::patched_files::ChangedLines;
use crate::coverage::{FileCoverage, ModuleCoverage};
use crate::{Notice, Resources};

#[derive(Clone, Copy, Default)]
pub struct LineFilter<'a> {
    /// Whether `LCOV_EXCL_*` comments are ignored.
    pub ignores_markers: bool,
    pub patch: Option<&'a Patch>,
}

impl LineFilter<'_> {
    /// `changed` is the patch, with its files found.
    pub(crate) fn apply(
        &self,
        coverage: &mut ModuleCoverage,
        changed: Option<&ChangedLines>,
        resources: &Resources,
    ) {
        coverage.files.par_iter_mut().for_each(|file| {
            if let Some(changed) = changed {
                let lines = changed.of(&file.path);
                retain_lines(file, |line| lines.binary_search(&line).is_ok());
            }
            if !self.ignores_markers && file.exists && !file.is_packaged && !file.lines.is_empty() {
                apply_markers(file, resources);
            }
        });
        coverage.files.retain(|file| !file.lines.is_empty());
    }
}

fn apply_markers(file: &mut FileCoverage, resources: &Resources) {
    let Some(excluded) = read_source(&file.path).and_then(|text| Exclusions::find(&text)) else { return };
    for (line, marker) in excluded.unclosed() {
        let path = file.path.display();
        let warning = format!("{path}:{line}: {marker}_START has no {marker}_STOP, so it reaches to the end");
        (resources.notify)(Notice::Warning(warning));
    }
    retain_lines(file, |line| !excluded.has_line(line));
    file.branches.retain(|branch| !excluded.has_branches_of(branch.line));
}

/// A function goes with the line that declares it.
fn retain_lines(file: &mut FileCoverage, keeps: impl Fn(u32) -> bool) {
    file.lines.retain(|it| keeps(it.line));
    file.functions.retain(|it| keeps(it.line));
    file.branches.retain(|it| keeps(it.line));
    file.instructions.retain(|it| keeps(it.line));
}

/// Debug info can name any file. Those of /proc claim to be empty, and some never end.
fn read_source(path: &std::path::Path) -> Option<Vec<u8>> {
    const MAX_SIZE: u64 = 256 << 20;
    fs::metadata(path).ok().filter(|it| it.is_file() && (1..=MAX_SIZE).contains(&it.len()))?;
    fs::read(path).ok()
}
