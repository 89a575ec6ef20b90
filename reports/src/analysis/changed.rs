//! Notices source files that were modified after the module was built, whose lines may have moved.
//!
//! gcc records no checksum of a source, so this goes by the files' times. A module was built no later
//! than the first run kept its copy, nor than the host's file was written, if that is still the same.

use std::fs;
use std::path::Path;
use std::time::SystemTime;

use coverage_db::{ContentHash, Database, Module};
use symbols::FileBytes;

use super::Resources;
use crate::coverage::ModuleCoverage;

pub(crate) fn flag_changed_sources(
    coverage: &mut ModuleCoverage,
    module: &Module,
    database: &Database,
    resources: &Resources,
) {
    let is_cached = |path: &Path| resources.search.cache_dir.as_ref().is_some_and(|it| path.starts_with(it));
    let own = coverage.files.iter_mut().filter(|it| it.exists && !it.is_packaged && !is_cached(&it.path));
    let mut built = None;
    for file in own {
        let built = *built.get_or_insert_with(|| built_by(module, database));
        file.is_changed = built.is_some() && modified(&file.path) > built;
    }
}

fn built_by(module: &Module, database: &Database) -> Option<SystemTime> {
    let hash = module.content?;
    let is_same =
        |path: &Path| path.is_file() && FileBytes::map(path).is_ok_and(|it| ContentHash::of(&it) == hash);
    let originals = module.paths.iter().filter(|path| is_same(path)).cloned();
    // Some build systems set all times to the start of 1970.
    let is_real = |time: &SystemTime| *time > SystemTime::UNIX_EPOCH + std::time::Duration::from_secs(1);
    originals.chain([database.kept_path(hash)]).filter_map(|path| modified(&path)).filter(is_real).min()
}

fn modified(path: &Path) -> Option<SystemTime> {
    fs::metadata(path).and_then(|metadata| metadata.modified()).ok()
}
