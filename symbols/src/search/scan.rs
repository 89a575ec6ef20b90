//! Finds files by build id in a `--debug-dir` of any layout. Each folder is walked once.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};
use std::sync::{Mutex, PoisonError};

use crate::{ElfLayout, FileBytes};

type FilesByBuildId = BTreeMap<Vec<u8>, Vec<PathBuf>>;

static WALKED: Mutex<BTreeMap<PathBuf, FilesByBuildId>> = Mutex::new(BTreeMap::new());

/// What fills build trees, and has no build id.
const NEVER_LINKED: [&str; 8] = ["c", "h", "o", "a", "d", "cmd", "rs", "dwo"];

pub(super) fn files_with_build_id(folder: &Path, build_id: &[u8]) -> Vec<PathBuf> {
    let mut walked = WALKED.lock().unwrap_or_else(PoisonError::into_inner);
    let files = walked.entry(folder.to_owned()).or_insert_with(|| walk(folder));
    files.get(build_id).cloned().unwrap_or_default()
}

fn walk(root: &Path) -> FilesByBuildId {
    let mut files = FilesByBuildId::new();
    let mut folders = vec![root.to_owned()];
    while let Some(folder) = folders.pop() {
        for entry in fs::read_dir(folder).into_iter().flatten().flatten() {
            let path = entry.path();
            if entry.file_type().is_ok_and(|kind| kind.is_dir()) {
                folders.push(path);
            } else if !path.extension().is_some_and(|end| NEVER_LINKED.iter().any(|never| end == *never))
                && let Ok(bytes) = FileBytes::map(&path)
                && let Ok(ElfLayout { build_id: Some(build_id), .. }) = ElfLayout::parse(&bytes)
            {
                files.entry(build_id).or_default().push(path);
            }
        }
    }
    files.values_mut().for_each(|paths| paths.sort());
    files
}
