//! Which leading parts of a vmlinux's source paths stand for the root of the kernel's sources.
//!
//! That depends on where and how it was built, and may differ between C and assembly. The first
//! units of every kernel come from `init/` and `arch/x86/`, and what precedes those is the root.

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use gimli::{LittleEndian, SectionId};
use object::Object;
use symbols::FileBytes;

const UNITS: usize = 24;
const NEEDED: [SectionId; 7] = [
    SectionId::DebugInfo,
    SectionId::DebugAbbrev,
    SectionId::DebugStr,
    SectionId::DebugLine,
    SectionId::DebugLineStr,
    SectionId::DebugStrOffsets,
    SectionId::DebugAddr,
];

/// `generated` is where the files are that the build made.
pub(super) fn maps(vmlinux: &Path, sources: &Path, generated: &Path) -> Vec<(PathBuf, PathBuf)> {
    let units = first_units(vmlinux).unwrap_or_default();
    let folders = units.iter().map(|(folder, _)| (folder.clone(), generated.to_owned()));
    let roots =
        units.iter().filter_map(|(folder, name)| Some((root_of(&folder.join(name))?, sources.to_owned())));
    let maps: BTreeMap<_, _> = folders.chain(roots).collect();
    maps.into_iter().filter(|(from, to)| from != to).collect()
}

fn root_of(file: &Path) -> Option<PathBuf> {
    let folder = file.ancestors().find(|path| path.ends_with("init/main.c") || path.ends_with("arch/x86"))?;
    Some(folder.ancestors().nth(2)?.to_owned())
}

/// The folder that each was compiled in, and its name.
fn first_units(vmlinux: &Path) -> Option<Vec<(PathBuf, PathBuf)>> {
    let bytes = FileBytes::map(vmlinux).ok()?;
    let file = object::File::parse(&*bytes).ok()?;
    let sections = gimli::DwarfSections::load(|id| match file.section_by_name(id.name()) {
        Some(section) if NEEDED.contains(&id) => symbols::unpacked_section(&section),
        _ => Ok(Cow::default()),
    })
    .ok()?;
    let dwarf = sections.borrow(|section| gimli::EndianSlice::new(section, LittleEndian));
    let mut headers = dwarf.units();
    let units = std::iter::from_fn(|| headers.next().ok()?).take(UNITS).filter_map(|header| {
        let unit = dwarf.unit(header).ok()?;
        Some((unit.comp_dir?.to_string().ok()?.into(), unit.name?.to_string().ok()?.into()))
    });
    Some(units.collect())
}
