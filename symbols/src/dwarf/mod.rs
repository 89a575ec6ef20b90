//! Reads DWARF into [`Unit`]s: only those that the question needs, and all of them in parallel.
//!
//! A unit that cannot be read to its end is left out whole, since its counts could be wrong.

mod attributes;
mod entries;
mod files;
mod lines;
mod origins;
mod split;
mod statements;

use std::ops::Range;
use std::path::PathBuf;

use rayon::prelude::*;
use rustc_hash::FxHashMap;

use self::entries::Context;
use self::files::{UnitFiles, WrittenPaths};
use self::lines::{LineTable, Sequence};
use self::origins::Units;
use self::split::SplitFiles;
use crate::elf_file::{ElfFile, Reader, Sections};
use crate::ranges::RangeSet;
use crate::table::SymbolTable;
use crate::{ElfError, ElfLayout, Extent, SearchOptions, Span, Unit};

type Dwarf<'a> = gimli::Dwarf<Reader<'a>>;
type UnitRef<'a, 'file> = gimli::UnitRef<'a, Reader<'file>>;

pub(crate) struct Request<'a> {
    pub(crate) module: &'a str,
    pub(crate) file: &'a ElfFile,
    pub(crate) supplement: Option<&'a ElfFile>,
    /// Of the file that ran.
    pub(crate) layout: &'a ElfLayout,
    pub(crate) table: &'a SymbolTable,
    pub(crate) options: &'a SearchOptions,
    pub(crate) extent: Extent<'a>,
}

/// Its file ids index `paths`.
#[derive(Default)]
pub(crate) struct DebugInfo {
    pub(crate) units: Vec<Unit>,
    pub(crate) spans: Vec<Span>,
    pub(crate) paths: Vec<PathBuf>,
    pub(crate) warnings: Vec<String>,
}

pub(crate) fn read(request: &Request) -> Result<DebugInfo, ElfError> {
    let sections = request.file.dwarf_sections(request.layout)?;
    let supplement = request.supplement.map(|file| file.dwarf_sections(request.layout)).transpose()?;
    let mut dwarf = sections.dwarf();
    if let Some(supplement) = &supplement {
        dwarf.set_sup(supplement.dwarf());
    }
    let split_files = SplitFiles::new(request.module, &request.file.path, request.options);
    let packages = split_files.packages();
    // The file that ran may have lost its section table.
    let layout = if request.file.layout.is_relocatable { request.layout } else { &request.file.layout };
    let code = layout.sections.iter().filter(|section| section.is_executable);
    let reading = Reading {
        request,
        units: Units::new(&dwarf),
        code: code.map(|section| section.addresses()).collect(),
        paths: WrittenPaths::default(),
        split_files,
        packages: packages.iter().filter_map(|package| package.split_sections().ok()).collect(),
    };

    let listed = reading.listed_units();
    let is_wanted = |header: &&gimli::UnitHeader<Reader>| listed.get(&header.offset().0) != Some(&false);
    let wanted: Vec<_> = reading.units.headers.iter().filter(is_wanted).collect();
    let results: Vec<_> =
        wanted.into_par_iter().with_max_len(4).map(|&header| reading.unit(header)).collect();

    let mut info = DebugInfo::default();
    let (mut sequences, mut errors, mut missing) = (Vec::new(), Vec::new(), Vec::new());
    for result in results {
        match result {
            Ok(None) => {}
            Ok(Some(read)) => {
                info.units.push(read.unit);
                sequences.extend(read.sequences);
                missing.extend(read.missing_file);
            }
            Err(error) => errors.push(error),
        }
    }
    let path = request.file.path.display();
    if let Some(error) = errors.first().or(reading.units.damage.as_ref()) {
        info.warnings.push(format!(
            "the debug info in {path} is truncated or damaged ({error}), so some or all of its lines are left out"
        ));
    }
    if let Some(first) = missing.first() {
        let others =
            if missing.len() > 1 { format!(" (and {} more)", missing.len() - 1) } else { String::new() };
        info.warnings.push(format!(
            "{}{others}, which holds part of the debug info in {path}, is missing, damaged or from another \
             build, so inlined calls are not told apart: pass --debug-dir",
            first.display()
        ));
    }
    info.spans = lines::join_spans(sequences);
    info.paths = reading.paths.into_paths();
    Ok(info)
}

struct Reading<'a> {
    request: &'a Request<'a>,
    units: Units<'a>,
    /// Where the module has instructions. What the linker discarded starts elsewhere.
    code: RangeSet,
    paths: WrittenPaths,
    split_files: SplitFiles<'a>,
    packages: Vec<Sections<'a>>,
}

struct ReadUnit {
    unit: Unit,
    sequences: Vec<Sequence>,
    missing_file: Option<PathBuf>,
}

impl<'a> Reading<'a> {
    fn is_asked_for(&self, range: &Range<u64>) -> bool {
        match self.request.extent {
            Extent::Whole => true,
            Extent::LinesAround(addresses) | Extent::FunctionsAround(addresses) => {
                let next = addresses.get(addresses.partition_point(|&address| address < range.start));
                next.is_some_and(|address| range.contains(address))
            }
        }
    }

    /// For each unit in `.debug_aranges`, by offset, whether it is needed. That saves opening the others.
    fn listed_units(&self) -> FxHashMap<usize, bool> {
        let mut listed = FxHashMap::default();
        if matches!(self.request.extent, Extent::Whole) {
            return listed;
        }
        let mut headers = self.units.dwarf.debug_aranges.headers();
        while let Ok(Some(header)) = headers.next() {
            let is_needed = header.entries().any(|entry| {
                entry.ok().is_none_or(|entry| self.is_asked_for(&(entry.range().begin..entry.range().end)))
            });
            *listed.entry(header.debug_info_offset().0).or_default() |= is_needed;
        }
        listed
    }

    fn unit(&self, header: gimli::UnitHeader<Reader<'a>>) -> gimli::Result<Option<ReadUnit>> {
        use gimli::UnitType::{Compilation, Skeleton};
        if !matches!(header.type_(), Compilation | Skeleton(_)) {
            return Ok(None);
        }
        let parsed = self.units.dwarf.unit(header)?;
        let unit = UnitRef::new(self.units.dwarf, &parsed);
        // A partial unit has no code, but borrows the line table of a unit that has.
        if unit.entry(header.root_offset())?.tag() == gimli::DW_TAG_partial_unit {
            return Ok(None);
        }
        let ranges = unit.unit_ranges()?.map(|range| range.map(|range| range.begin..range.end));
        let mut ranges = ranges.collect::<gimli::Result<Vec<_>>>()?;
        let states_ranges = !ranges.is_empty();
        ranges.retain(|range| self.code.contains(range.start));
        if states_ranges && !ranges.iter().any(|range| self.is_asked_for(range)) {
            return Ok(None);
        }

        let wants_lines = !matches!(self.request.extent, Extent::FunctionsAround(_));
        let mut files = UnitFiles::new(&self.paths, unit);
        let lines =
            if wants_lines { lines::read(unit, &mut files, &self.code)? } else { LineTable::default() };
        let own_code: RangeSet = ranges.into_iter().collect();
        let shared_code = self.shared_code(&lines.sequences);
        let table = self.request.table;
        let code = if states_ranges { &own_code } else { &self.code };
        let context = Context { table, code, shared_code: &shared_code, wants_inlined: wants_lines };
        let split = unit.dwo_id.map(|id| {
            self.split_files.with_unit(unit, id, &self.packages, |units, unit| {
                entries::read(units, unit, &mut files, context)
            })
        });
        let (mut read, missing_file) = match split {
            Some(Ok(read)) => (read?, None),
            other => (entries::read(&self.units, unit, &mut files, context)?, other.and_then(Result::err)),
        };
        statements::assign(&mut read, &lines, table);
        Ok(Some(ReadUnit { unit: read, sequences: lines.sequences, missing_file }))
    }

    fn shared_code(&self, sequences: &[Sequence]) -> FxHashMap<&'a str, Range<u64>> {
        let mut shared = FxHashMap::default();
        for sequence in sequences {
            if let names @ [_, _, ..] = self.request.table.names_at(sequence.addresses.start) {
                shared.extend(names.iter().map(|symbol| (&*symbol.name, sequence.addresses.clone())));
            }
        }
        shared
    }
}
