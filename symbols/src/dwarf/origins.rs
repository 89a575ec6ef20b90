//! Follows references between entries to a function's name and declaration.
//!
//! They mostly stay within a unit. Link-time optimisation and `dwz` make them cross into other units
//! and into a supplementary file; those units are parsed once, and shared by all threads.

use std::sync::OnceLock;

use gimli::{AttributeValue, DebugInfoOffset, UnitOffset};

use super::attributes::{Attributes, Value};
use super::files::{UnitFiles, source_line};
use super::{Dwarf, UnitRef};
use crate::SourceLine;
use crate::elf_file::Reader;

/// Real chains have three links at most. This ends a circle.
const MAX_LINKS: usize = 8;

/// The units of one file.
pub(super) struct Units<'a> {
    pub(super) dwarf: &'a Dwarf<'a>,
    pub(super) headers: Vec<gimli::UnitHeader<Reader<'a>>>,
    /// Why `headers` ends early, if it does.
    pub(super) damage: Option<gimli::Error>,
    parsed: Vec<OnceLock<Option<Box<gimli::Unit<Reader<'a>>>>>>,
    supplement: Option<Box<Units<'a>>>,
}

impl<'a> Units<'a> {
    pub(super) fn new(dwarf: &'a Dwarf<'a>) -> Self {
        let mut headers = Vec::new();
        let damage = dwarf.units().try_for_each(|header| header.map(|header| headers.push(header))).err();
        let parsed = headers.iter().map(|_| OnceLock::new()).collect();
        Self { dwarf, headers, damage, parsed, supplement: dwarf.sup().map(|sup| Box::new(Self::new(sup))) }
    }

    fn entry_at(&self, offset: DebugInfoOffset) -> Option<(UnitRef<'_, 'a>, UnitOffset)> {
        let index = self.headers.partition_point(|header| header.offset().0 <= offset.0).checked_sub(1)?;
        let header = self.headers[index];
        let unit =
            self.parsed[index].get_or_init(|| self.dwarf.unit(header).ok().map(Box::new)).as_deref()?;
        Some((UnitRef::new(self.dwarf, unit), offset.to_unit_offset(&header)?))
    }
}

#[derive(Default)]
pub(super) struct Description<'a> {
    pub(super) name: Option<&'a [u8]>,
    pub(super) linkage_name: Option<&'a [u8]>,
    pub(super) declared_at: Option<SourceLine>,
    pub(super) column: Option<u64>,
}

/// What an entry of `home` and those that it refers to say; the nearest to say a thing counts.
/// `files` are those of `home`.
pub(super) fn describe<'a, 'file>(
    mut units: &'a Units<'file>,
    home: UnitRef<'a, 'file>,
    files: &mut UnitFiles,
    entry: &Attributes<'file>,
) -> gimli::Result<Description<'file>> {
    let mut description = Description::default();
    let (mut unit, mut file, mut line) = (home, None, None);
    let mut further;
    let mut entry = entry;
    for _ in 0..MAX_LINKS {
        let text = |value: Option<Value<'file>>| Some(unit.attr_string(value?).ok()?.slice());
        description.name = description.name.or_else(|| text(entry.name));
        description.linkage_name = description.linkage_name.or_else(|| text(entry.linkage_name));
        description.column = description.column.or(entry.declared.column);
        line = line.or(entry.declared.line);
        file = file.or_else(|| {
            let index = entry.declared.file?;
            // A split unit has no line table but its skeleton's.
            let is_home = std::ptr::eq(unit.unit, home.unit);
            if is_home { files.id(index) } else { files.paths.id(unit, index) }
        });

        let target = match entry.origin {
            Some(AttributeValue::UnitRef(offset)) => Some((unit, offset)),
            Some(AttributeValue::DebugInfoRef(offset)) => match offset.to_unit_offset(&unit.header) {
                Some(offset) => Some((unit, offset)),
                None => units.entry_at(offset),
            },
            Some(AttributeValue::DebugInfoRefSup(offset)) => {
                units.supplement.as_deref().and_then(|supplement| {
                    units = supplement;
                    supplement.entry_at(offset)
                })
            }
            _ => None,
        };
        let Some((next_unit, offset)) = target else { break };
        unit = next_unit;
        let mut entries = unit.unit.entries_raw(Some(offset))?;
        let Some(abbreviation) = entries.read_abbreviation()? else { break };
        further = Attributes::read(&mut entries, abbreviation)?;
        entry = &further;
    }
    description.declared_at = file.zip(line).and_then(|(file, line)| source_line(file, line));
    Ok(description)
}
