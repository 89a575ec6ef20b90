//! From the name of a place to its instructions.

use std::collections::BTreeMap;
use std::path::{Component, Path, PathBuf};

use coverage_db::ModuleKind;
use guest::moments::{Anchor, Place};
use reports::{Criteria, Selection};
use symbols::{FileId, SourceLine, Symbols, demangle};

use super::{Known, Names};
use crate::moment::PlaceName;
use crate::words::nearest;
use crate::{At, Error, refuse};

/// A module, and addresses as its symbols have them.
type Found<'a> = (&'a Known, Vec<u64>);

impl Names {
    /// With `needs_call`, inlined copies of a function are left out.
    pub fn anchor(&self, at: &At, needs_call: bool) -> Result<Anchor, Error> {
        Ok(match *at {
            At::Number(number) => number.anchor(),
            At::Place { ref place, execution } => {
                Anchor::Place { place: self.place(place, needs_call)?, execution }
            }
        })
    }

    fn place(&self, name: &PlaceName, needs_call: bool) -> Result<Place, Error> {
        self.places.recall((name.clone(), needs_call), || self.find_place(name, needs_call))
    }

    fn find_place(&self, name: &PlaceName, needs_call: bool) -> Result<Place, Error> {
        let (known, mut addresses) = match name {
            PlaceName::Function { name, offset: None } => self.function(name, needs_call)?,
            PlaceName::Function { name, offset: Some(offset) } => self.within_function(name, *offset)?,
            PlaceName::Line { file, line } => self.line(file, *line)?,
            PlaceName::Address { module, address } => self.address(module, *address)?,
        };
        addresses.sort_unstable();
        addresses.dedup();
        let instruction = |address| match known.module().kind {
            ModuleKind::KernelModule => {
                let section = known.table().layout.section_at(address)?;
                Some((Some(section.name.clone()), address - section.address))
            }
            _ => Some((None, address)),
        };
        let instructions = addresses.into_iter().filter_map(instruction).collect();
        Ok(Place { module: known.module().clone(), instructions, processes: self.processes.clone() })
    }

    fn function(&self, name: &str, needs_call: bool) -> Result<Found<'_>, Error> {
        if let Some((known, mut entries)) = self.only(name, |known| some(known.table().entries_of(name)))? {
            // A moment in the kernel must not depend on whether its debug info has been fetched.
            if !needs_call && !known.is_kernel() {
                entries.extend(known.whole().inlined_entries_of(name));
            }
            return Ok((known, entries));
        }
        let is_asked = |known: &Known| !known.is_kernel();
        if let Some(found) =
            self.only(name, |it| is_asked(it).then(|| some(it.whole().inlined_entries_of(name)))?)?
        {
            if needs_call {
                refuse!(
                    "{name} is inlined wherever it is used, so it has no entry of its own; build with -fno-inline"
                );
            }
            return Ok(found);
        }
        let symbols = self.modules.iter().map(|it| if is_asked(it) { it.whole() } else { it.table() });
        let known = symbols.flat_map(|symbols| &symbols.functions).map(|function| demangle(&function.name));
        refuse!("no module that ran has a function {name}{}{}", nearest(name, known), self.advice())
    }

    fn within_function(&self, name: &str, offset: u64) -> Result<Found<'_>, Error> {
        let (known, entries) = self.function(name, true)?;
        let symbols = known.table();
        if entries.len() > 1 && offset != 0 {
            let module = &known.module().name;
            refuse!("{module} has {} functions {name}: give {module}@0xADDRESS", entries.len());
        }
        let address = entries[0].wrapping_add(offset);
        if symbols.function_at(address) != symbols.function_at(entries[0]) {
            refuse!("{name} is not {offset:#x} bytes long");
        }
        if offset == 0 {
            return Ok((known, entries));
        }
        known.check_boundary(address)?;
        Ok((known, vec![address]))
    }

    fn address(&self, module: &Path, address: u64) -> Result<Found<'_>, Error> {
        let criteria = Criteria { modules: vec![module.to_owned()], ..self.whole.clone() };
        let named = Selection::new(self.database.clone(), criteria)?;
        let is_named =
            |known: &Known| named.modules().any(|it| it.is_same_code(known.module())).then_some(());
        let Some((known, ())) = self.only(&format!("the name {}", module.display()), is_named)? else {
            refuse!("{} is ringcov's own, and no place for a fault", module.display());
        };
        let section = (known.module().kind == ModuleKind::KernelModule).then_some(".text");
        let layout = &known.table().layout;
        let is_code = |&address: &u64| {
            let in_segment =
                |it: &symbols::Segment| it.is_executable && address.wrapping_sub(it.address) < it.file_size;
            // Code without a file has no layout.
            layout.segments.is_empty() && layout.sections.is_empty()
                || layout.segments.iter().any(in_segment)
                || layout.section_at(address).is_some_and(|section| section.is_executable)
        };
        let Some(found) = known.symbol_address(section, address).filter(is_code) else {
            refuse!(
                "{} has no code at {address:#x}: give an address that `objdump -d` shows",
                known.module().name
            );
        };
        known.check_boundary(found)?;
        Ok((known, vec![found]))
    }

    fn line(&self, file: &Path, line: u32) -> Result<Found<'_>, Error> {
        let name = format!("{}:{line}", file.display());
        let with_code = |known: &Known| {
            let lines = files_named(known.whole(), file).map(|file| SourceLine { file, line });
            let mut found: Vec<_> = lines.map(|line| (line.file, known.instructions_of(line))).collect();
            found.retain(|(_, addresses)| !addresses.is_empty());
            some(found)
        };
        if let Some((known, mut found)) = self.only_in_debug_info(&name, with_code)? {
            if found.len() > 1 {
                let path =
                    |(file, _): &(FileId, _)| known.whole().files[file.0 as usize].path.display().to_string();
                let paths: Vec<_> = found.iter().map(path).collect();
                refuse!("several files have {name}: {}; give more of the path", paths.join(", "));
            }
            return Ok((known, found.remove(0).1));
        }
        let mut lines = Vec::new();
        for symbols in self.modules.iter().map(Known::whole) {
            let files: Vec<_> = files_named(symbols, file).collect();
            let statements = symbols.units.iter().flat_map(|unit| &unit.statements);
            lines.extend(statements.filter(|it| files.contains(&it.line.file)).map(|it| it.line.line));
        }
        lines.sort_unstable_by_key(|&other| (other.abs_diff(line), other));
        lines.dedup();
        if !lines.is_empty() {
            let lines: Vec<_> = lines.iter().take(3).map(u32::to_string).collect();
            refuse!("{name} has no code; the nearest lines that do are {}", lines.join(", "));
        }
        let files = self.modules.iter().flat_map(|known| &known.whole().files);
        let known = files.filter_map(|file| file.path.file_name()?.to_str());
        let near = nearest(&file.file_name().unwrap_or_default().to_string_lossy(), known);
        refuse!("no module that ran has code from {}{near}{}", file.display(), self.advice())
    }
}

impl Known {
    /// The last instruction of the fault-free run that starts at or before `address`, with its start.
    fn row_before(&self, address: u64) -> Option<(u64, &coverage_db::Instruction)> {
        let start_of = |row: &coverage_db::Instruction| {
            let section = self.module().sections.get(usize::from(row.section));
            self.symbol_address(section.map(String::as_str), row.address).unwrap_or(u64::MAX)
        };
        let rows = self.executed.counts.rows();
        let row = rows[..rows.partition_point(|row| start_of(row) <= address)].last()?;
        Some((start_of(row), row))
    }

    fn count_at(&self, address: u64) -> u64 {
        self.row_before(address).filter(|&(start, _)| start == address).map_or(0, |(_, row)| row.count)
    }

    fn check_boundary(&self, address: u64) -> Result<(), Error> {
        match self.row_before(address) {
            Some((start, row)) if (1..row.length.into()).contains(&(address - start)) => refuse!(
                "that is inside an instruction, which starts {} bytes earlier and has {}",
                address - start,
                row.length
            ),
            _ => Ok(()),
        }
    }

    /// In each copy, the statement that gives the line its count: the most executed, or the first of those.
    fn instructions_of(&self, line: SourceLine) -> Vec<u64> {
        let mut by_copy = BTreeMap::<_, Vec<u64>>::new();
        for (number, unit) in self.whole().units.iter().enumerate() {
            let own = unit.statements.iter().filter(|it| it.line == line).map(|it| (it.copy, it.address));
            let calls = unit.copies.iter().filter(|copy| copy.called_at == Some(line));
            for (copy, address) in own.chain(calls.filter_map(|call| Some((call.caller?, call.entry)))) {
                by_copy.entry((number, copy)).or_default().push(address);
            }
        }
        let best =
            |all: Vec<u64>| all.into_iter().min_by_key(|&it| (std::cmp::Reverse(self.count_at(it)), it));
        by_copy.into_values().filter_map(best).collect()
    }
}

/// Those whose path ends with `name`, or is what `name` means in the current directory.
fn files_named(symbols: &Symbols, name: &Path) -> impl Iterator<Item = FileId> {
    let ending: PathBuf = name.components().filter(|part| *part != Component::CurDir).collect();
    let here = name.canonicalize().ok();
    let is_here = here.as_ref().is_some_and(|here| symbols.files.iter().any(|file| file.path == *here));
    let is_named =
        move |path: &Path| if is_here { Some(path) == here.as_deref() } else { path.ends_with(&ending) };
    (0..).zip(&symbols.files).filter(move |(_, file)| is_named(&file.path)).map(|(index, _)| FileId(index))
}

fn some<T>(list: Vec<T>) -> Option<Vec<T>> {
    (!list.is_empty()).then_some(list)
}
