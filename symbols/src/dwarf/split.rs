//! Split DWARF: a skeleton unit has the line table, and its entries are in a `.dwo` file, or with
//! those of all others in a `.dwp` package. The unit's id must match, as a build id must.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use gimli::{DwarfPackage, DwoId};

use super::origins::Units;
use super::{Dwarf, UnitRef};
use crate::elf_file::{ElfFile, Reader, Sections};
use crate::{FileBytes, SearchOptions};

/// Where the files of split units may be.
pub(super) struct SplitFiles<'a> {
    options: &'a SearchOptions,
    /// The module's path and its debug file's.
    beside: [&'a Path; 2],
}

impl<'a> SplitFiles<'a> {
    pub(super) fn new(module: &'a str, debug_file: &'a Path, options: &'a SearchOptions) -> Self {
        Self { options, beside: [Path::new(module), debug_file] }
    }

    pub(super) fn packages(&self) -> Vec<ElfFile> {
        let mut paths: Vec<_> = self.beside.iter().map(|path| path.with_added_extension("dwp")).collect();
        let name = paths[0].file_name().unwrap_or_default().to_owned();
        paths.extend(self.options.debug_dirs.iter().map(|folder| folder.join(&name)));
        paths.dedup();
        paths.into_iter().filter_map(open).collect()
    }

    /// Calls `read` with the entries that belong to `skeleton`. The error is the file that should
    /// have had them.
    pub(super) fn with_unit<T>(
        &self,
        skeleton: UnitRef,
        id: DwoId,
        packages: &[Sections],
        mut read: impl for<'file> FnMut(&Units<'file>, UnitRef<'_, 'file>) -> T,
    ) -> Result<T, PathBuf> {
        let mut read_from = |dwarf: &Dwarf| {
            let units = Units::new(dwarf);
            let mut parsed = units.headers.iter().filter_map(|&header| dwarf.unit(header).ok());
            let mut unit = parsed.find(|unit| unit.dwo_id == Some(id))?;
            // What the linker decides is in the skeleton.
            (unit.low_pc, unit.addr_base) = (skeleton.low_pc, skeleton.addr_base);
            if unit.header.version() < 5 {
                unit.rnglists_base = skeleton.rnglists_base;
            }
            Some(read(&units, UnitRef::new(dwarf, &unit)))
        };
        for sections in packages {
            let empty = Reader::new(&[], gimli::LittleEndian);
            let package = DwarfPackage::load(|id| Ok::<_, gimli::Error>(sections.get(id)), empty);
            if let Ok(Some(dwarf)) = package.and_then(|package| package.find_cu(id, skeleton.dwarf))
                && let Some(result) = read_from(&dwarf)
            {
                return Ok(result);
            }
        }

        let as_path = |text: Reader| PathBuf::from(OsStr::from_bytes(text.slice()));
        let name = skeleton.dwo_name().ok().flatten().and_then(|name| skeleton.attr_string(name).ok());
        let name = name.map(as_path).unwrap_or_default();
        let written = skeleton.comp_dir.map(as_path).unwrap_or_default().join(&name);
        for file in self.places(&written, &name).into_iter().filter_map(open) {
            let Ok(sections) = file.split_sections() else { continue };
            let mut dwarf = sections.dwarf();
            dwarf.make_dwo(skeleton.dwarf);
            if let Some(result) = read_from(&dwarf) {
                return Ok(result);
            }
        }
        Err(written)
    }

    fn places(&self, written: &Path, name: &Path) -> Vec<PathBuf> {
        let mut places = vec![written.to_owned()];
        let maps = self.options.path_maps.iter();
        places.extend(maps.filter_map(|(from, to)| Some(to.join(written.strip_prefix(from).ok()?))));
        let homes = self.beside.iter().filter_map(|path| path.parent());
        for folder in homes.chain(self.options.debug_dirs.iter().map(PathBuf::as_path)) {
            places.extend([folder.join(name), folder.join(name.file_name().unwrap_or_default())]);
        }
        places
    }
}

fn open(path: PathBuf) -> Option<ElfFile> {
    let bytes = FileBytes::map(&path).ok()?;
    ElfFile::new(path, bytes).ok()
}
