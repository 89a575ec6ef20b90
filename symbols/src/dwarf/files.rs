//! Numbers the source paths of a module's line tables, which many units on many threads share.

use std::ffi::OsString;
use std::os::unix::ffi::OsStringExt;
use std::path::PathBuf;
use std::sync::{Mutex, PoisonError};

use rustc_hash::FxHashMap;

use super::UnitRef;
use crate::{FileId, SourceLine};

/// Its ids depend on which thread came first, so they are replaced once the files have been found.
#[derive(Default)]
pub(super) struct WrittenPaths(Mutex<FxHashMap<Vec<u8>, FileId>>);

impl WrittenPaths {
    /// The file with the number `index` in a unit's line table.
    pub(super) fn id(&self, unit: UnitRef, index: u64) -> Option<FileId> {
        let header = unit.line_program.as_ref()?.header();
        // Before DWARF 5, 0 means no file.
        let file = header.file(index).filter(|_| index > 0 || header.version() >= 5)?;
        let base = unit.comp_dir.map_or(&[][..], |folder| folder.slice());
        let folder = file.directory(header).and_then(|folder| unit.attr_string(folder).ok());
        let folder = folder.map_or(&[][..], |folder| folder.slice());
        let name = unit.attr_string(file.path_name()).ok()?.slice();

        // Folder 0 is the base itself, even where a prefix map has made that relative.
        let is_base = file.directory_index() == 0 && !folder.is_empty() || folder == base;
        let mut path = Vec::with_capacity(base.len() + folder.len() + name.len() + 2);
        for part in [if is_base { &[] } else { base }, folder, name] {
            if part.starts_with(b"/") {
                path.clear();
            } else if !path.is_empty() && !part.is_empty() {
                path.push(b'/');
            }
            path.extend_from_slice(part.strip_prefix(b"./").filter(|_| !path.is_empty()).unwrap_or(part));
        }
        let mut ids = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        let next = FileId(u32::try_from(ids.len()).ok()?);
        Some(*ids.entry(path).or_insert(next))
    }

    /// By id.
    pub(super) fn into_paths(self) -> Vec<PathBuf> {
        let mut paths: Vec<_> =
            self.0.into_inner().unwrap_or_else(PoisonError::into_inner).into_iter().collect();
        paths.sort_unstable_by_key(|&(_, id)| id);
        paths.into_iter().map(|(path, _)| OsString::from_vec(path).into()).collect()
    }
}

/// The files of one line table, each looked up when it is first used: most only declare types.
pub(super) struct UnitFiles<'a, 'file> {
    pub(super) paths: &'a WrittenPaths,
    unit: UnitRef<'a, 'file>,
    ids: Vec<Option<Option<FileId>>>,
}

impl<'a, 'file> UnitFiles<'a, 'file> {
    pub(super) fn new(paths: &'a WrittenPaths, unit: UnitRef<'a, 'file>) -> Self {
        let count = unit.line_program.as_ref().map_or(0, |program| program.header().file_names().len());
        Self { paths, unit, ids: vec![None; count + 1] }
    }

    pub(super) fn id(&mut self, index: u64) -> Option<FileId> {
        let known = self.ids.get_mut(usize::try_from(index).ok()?)?;
        *known.get_or_insert_with(|| self.paths.id(self.unit, index))
    }

    pub(super) fn line(&mut self, file: u64, line: u64) -> Option<SourceLine> {
        source_line(self.id(file)?, line)
    }
}

pub(super) fn source_line(file: FileId, line: u64) -> Option<SourceLine> {
    Some(SourceLine { file, line: u32::try_from(line).ok().filter(|&line| line > 0)? })
}
