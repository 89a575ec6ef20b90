//! Walks a unit's entries for its functions and inlined calls. Nine tenths of the entries describe
//! types and variables, so whatever cannot hold code is jumped over.

use std::ops::Range;

use gimli::{Abbreviation, AttributeValue, DwTag, EntriesRaw, UnitOffset};
use rustc_hash::FxHashMap;

use super::UnitRef;
use super::attributes::Attributes;
use super::files::UnitFiles;
use super::origins::{Units, describe};
use crate::Unit;
use crate::elf_file::Reader;
use crate::names::is_mangled;
use crate::ranges::RangeSet;
use crate::table::{Symbol, SymbolTable};

#[derive(Clone, Copy)]
pub(super) struct Context<'a> {
    pub(super) table: &'a SymbolTable,
    /// The unit's code that the linker kept.
    pub(super) code: &'a RangeSet,
    /// Code of the unit that has several names, by each of them.
    pub(super) shared_code: &'a FxHashMap<&'a str, Range<u64>>,
    pub(super) wants_inlined: bool,
}

/// `unit` is one of `units`. `files` are those of its skeleton, if it has one.
pub(super) fn read<'file>(
    units: &Units<'file>,
    unit: UnitRef<'_, 'file>,
    files: &mut UnitFiles,
    context: Context,
) -> gimli::Result<Unit> {
    Walk { units, unit, files, context }.read()
}

struct Walk<'a, 'file, 'lines, 'skeleton> {
    units: &'a Units<'file>,
    unit: UnitRef<'a, 'file>,
    files: &'a mut UnitFiles<'lines, 'skeleton>,
    context: Context<'a>,
}

#[derive(Default)]
struct Found {
    unit: Unit,
    /// By whether the entry that describes them is in this unit, this file or another, and its offset.
    functions: FxHashMap<(u8, usize), usize>,
    /// Of each function's declaration.
    columns: Vec<Option<u64>>,
    ranges: Vec<Range<u64>>,
}

impl Found {
    /// gcc gives no linkage name to a C++ function that is private to its file, so that comes from its
    /// symbol. The variants of a destructor then turn out to be functions of their own.
    fn name_by_symbol(&mut self, function: usize, symbols: &[Symbol]) -> usize {
        let source = &mut self.unit.functions[function];
        if !source.name.is_empty() && symbols.iter().any(|symbol| symbol.name.starts_with(&source.name)) {
            return function;
        }
        // Folded functions have several symbols.
        let stem = source.name.split('<').next().unwrap_or_default();
        let named = symbols.iter().find(|symbol| symbol.name.contains(stem));
        let symbol = named.or(symbols.first().filter(|_| !is_identifier(stem) || is_destructor(stem)));
        let Some(symbol) = symbol.filter(|symbol| source.name.is_empty() || is_mangled(&symbol.name)) else {
            return function;
        };
        let name = symbol.name.split('.').next().unwrap_or_default().to_owned();
        if !is_mangled(&source.name) {
            source.name = name;
            return function;
        }
        let declared_at = source.declared_at;
        self.columns.push(self.columns[function]);
        self.unit.add_function(name, declared_at)
    }
}

impl<'file> Walk<'_, 'file, '_, '_> {
    fn read(mut self) -> gimli::Result<Unit> {
        let mut found = Found::default();
        let unit = self.unit.unit;
        let is_c = is_c(self.unit)?;
        let mut entries = unit.entries_raw(None)?;
        // For each entry whose children are being read, the copy that they lie in.
        let mut scopes: Vec<Option<usize>> = Vec::new();
        while !entries.is_empty() {
            let Some(abbreviation) = entries.read_abbreviation()? else {
                scopes.pop();
                continue;
            };
            let around = scopes.last().copied().flatten();
            let (scope, sibling) = match abbreviation.tag() {
                gimli::DW_TAG_subprogram if has_code(abbreviation) => {
                    let entry = Attributes::read(&mut entries, abbreviation)?;
                    let copy = self.function(&mut found, &entry)?.filter(|_| self.context.wants_inlined);
                    (copy, entry.sibling.filter(|_| is_c && copy.is_none()))
                }
                gimli::DW_TAG_inlined_subroutine if let Some(caller) = around => {
                    let entry = Attributes::read(&mut entries, abbreviation)?;
                    (Some(self.inlined_call(&mut found, &entry, caller)?), None)
                }
                tag if abbreviation.has_children() && !may_hold_code(tag, is_c) => {
                    (None, read_sibling(&mut entries, abbreviation)?)
                }
                tag => {
                    entries.skip_attributes(abbreviation.attributes())?;
                    (around.filter(|_| tag != gimli::DW_TAG_subprogram), None)
                }
            };
            match sibling {
                Some(next) if next > entries.next_offset() && next.is_in_bounds(&unit.header) => {
                    entries = unit.entries_raw(Some(next))?;
                }
                _ if abbreviation.has_children() => scopes.push(scope),
                _ => {}
            }
        }
        Ok(found.unit)
    }

    /// Returns its copy, if the calls inlined into it are to be read.
    fn function(&mut self, found: &mut Found, entry: &Attributes<'file>) -> gimli::Result<Option<usize>> {
        entry.read_ranges(self.unit, &mut found.ranges)?;
        found.ranges.retain(|range| !range.is_empty() && self.context.code.contains(range.start));
        let first = found.ranges.first().map(|range| range.start);
        let Some(address) = entry.entry(self.unit, first)?.filter(|_| first.is_some()) else {
            // lld marks a folded function as discarded, but keeps its lines and its symbol.
            if !self.context.shared_code.is_empty() {
                let function = self.source_function(found, entry)?;
                if let Some(code) = self.context.shared_code.get(&*found.unit.functions[function].name) {
                    found.unit.add_copy(function, None, code.start, std::slice::from_ref(code));
                }
            }
            return Ok(None);
        };

        let mut function = self.source_function(found, entry)?;
        let symbols = self.context.table.names_at(address);
        if entry.linkage_name.is_none() {
            function = found.name_by_symbol(function, symbols);
        }
        let copy = found.unit.add_copy(function, None, address, &found.ranges);
        found.unit.copies[copy].is_continuation =
            !symbols.is_empty() && symbols.iter().all(|symbol| symbol.name.contains(".part."));
        Ok(Some(copy))
    }

    /// Returns the copy that the entry's children lie in.
    fn inlined_call(
        &mut self,
        found: &mut Found,
        entry: &Attributes<'file>,
        caller: usize,
    ) -> gimli::Result<usize> {
        entry.read_ranges(self.unit, &mut found.ranges)?;
        let first = found.ranges.first().map(|range| range.start);
        let Some(address) = entry.entry(self.unit, first)? else { return Ok(caller) };
        let function = self.source_function(found, entry)?;
        let called_at =
            entry.called.file.zip(entry.called.line).and_then(|(file, line)| self.files.line(file, line));

        // A part that gcc split off a function and then put back is no call.
        if function == found.unit.copies[caller].function
            && called_at == found.unit.functions[function].declared_at
            && entry.called.column == found.columns[function]
        {
            return Ok(caller);
        }
        if !found.ranges.iter().any(|range| (range.start..=range.end).contains(&address)) {
            found.ranges.push(address..address);
        }
        let copy = found.unit.add_copy(function, Some(caller), address, &found.ranges);
        found.unit.copies[copy].called_at = called_at;
        found.unit.copies[copy].entry_view = entry.entry_view;
        Ok(copy)
    }

    fn source_function(&mut self, found: &mut Found, entry: &Attributes<'file>) -> gimli::Result<usize> {
        let says_more = entry.linkage_name.is_some() || entry.declared.line.is_some();
        let key = match entry.origin.filter(|_| !says_more) {
            Some(AttributeValue::UnitRef(offset)) => Some((0, offset.0)),
            Some(AttributeValue::DebugInfoRef(offset)) => Some((1, offset.0)),
            Some(AttributeValue::DebugInfoRefSup(offset)) => Some((2, offset.0)),
            _ => None,
        };
        if let Some(&known) = key.and_then(|key| found.functions.get(&key)) {
            return Ok(known);
        }
        let description = describe(self.units, self.unit, self.files, entry)?;
        // In C, a linkage name is an `asm` label, such as glibc's `__GI_malloc`.
        let linkage_name = description.linkage_name.map(String::from_utf8_lossy);
        let name = match (linkage_name, description.name) {
            (Some(linkage_name), name) if name.is_none() || is_mangled(&linkage_name) => linkage_name,
            (_, name) => String::from_utf8_lossy(name.unwrap_or_default()),
        };
        let function = found.unit.add_function(name.into_owned(), description.declared_at);
        found.columns.push(description.column);
        found.functions.extend(key.map(|key| (key, function)));
        Ok(function)
    }
}

fn is_identifier(name: &str) -> bool {
    !name.starts_with("operator") && name.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'_')
}

fn is_destructor(mangled: &str) -> bool {
    ["D0Ev", "D1Ev", "D2Ev", "D4Ev"].iter().any(|end| mangled.ends_with(end))
}

fn is_c(unit: UnitRef) -> gimli::Result<bool> {
    let root = unit.entry(unit.header.root_offset())?;
    Ok(matches!(
        root.attr_value(gimli::DW_AT_language),
        Some(AttributeValue::Language(
            gimli::DW_LANG_C
                | gimli::DW_LANG_C89
                | gimli::DW_LANG_C99
                | gimli::DW_LANG_C11
                | gimli::DW_LANG_C17
        ))
    ))
}

fn has_code(abbreviation: &Abbreviation) -> bool {
    let mut names = abbreviation.attributes().iter().map(|specification| specification.name());
    names.any(|name| name == gimli::DW_AT_low_pc || name == gimli::DW_AT_ranges)
}

/// For an entry without addresses of its own.
fn may_hold_code(tag: DwTag, is_c: bool) -> bool {
    match tag {
        gimli::DW_TAG_array_type | gimli::DW_TAG_subroutine_type => false,
        gimli::DW_TAG_call_site | gimli::DW_TAG_GNU_call_site => false,
        gimli::DW_TAG_structure_type | gimli::DW_TAG_union_type | gimli::DW_TAG_enumeration_type => !is_c,
        gimli::DW_TAG_subprogram => !is_c,
        _ => true,
    }
}

/// Reads past an entry's attributes, and returns where its children end if it says so.
fn read_sibling(
    entries: &mut EntriesRaw<Reader>,
    abbreviation: &Abbreviation,
) -> gimli::Result<Option<UnitOffset>> {
    match abbreviation.attributes().split_last() {
        Some((&last, others)) if last.name() == gimli::DW_AT_sibling => {
            entries.skip_attributes(others)?;
            match entries.read_attribute_inline(last)?.raw_value() {
                AttributeValue::UnitRef(offset) => Ok(Some(offset)),
                _ => Ok(None),
            }
        }
        _ => entries.skip_attributes(abbreviation.attributes()).map(|()| None),
    }
}
