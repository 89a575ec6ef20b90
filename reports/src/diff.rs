//! The lines and functions that only one of two reports executed.
//!
//! They are compared by source file and line, so the two may be of different builds.

use std::collections::BTreeMap;
use std::path::Path;

use crate::profile::executed_functions;
use crate::text::line_ranges;
use crate::{Cell, Format, Report, Table};

pub struct Diff<'a> {
    /// As the user named the two sides.
    pub names: [String; 2],
    pub reports: [Report<'a>; 2],
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Place<'a> {
    /// Its file, line and name.
    Function(&'a Path, u32, &'a str),
    /// A function without debug info: its module and name.
    Symbol(&'a str, &'a str),
    Line(&'a Path, u32),
}

impl Diff<'_> {
    /// Also returns how many lines and functions each side has to itself.
    pub fn table(&self, format: Format) -> (Table, [(u64, u64); 2]) {
        let mut table = Table::new(&["only_in", "kind", "count", "function", "file", "line", "module"]);
        let mut sums = [(0, 0); 2];
        let executed = self.reports.each_ref().map(executed);
        for (side, (lines, functions)) in sums.iter_mut().enumerate() {
            let only = executed[side].iter().filter(|(place, _)| !executed[1 - side].contains_key(place));
            let mut push =
                |kind, count, function: Option<&str>, file: Option<&Path>, line, module: Option<&str>| {
                    table.push([
                        Cell::text(&self.names[side]),
                        Cell::text(kind),
                        count,
                        function.map_or(Cell::Absent, |name| Cell::text(symbols::demangle(name))),
                        file.map_or(Cell::Absent, |file| Cell::text(file.to_string_lossy())),
                        line,
                        module.map_or(Cell::Absent, Cell::text),
                    ]);
                };
            // People get one row for the lines of a file.
            let mut files = BTreeMap::<_, Vec<_>>::new();
            for (&place, &count) in only {
                *if matches!(place, Place::Line(..)) { &mut *lines } else { &mut *functions } += 1;
                let count = Cell::Count(count);
                match place {
                    Place::Function(file, line, name) => {
                        let line = match format {
                            Format::Table => Cell::text(line.to_string()),
                            _ => Cell::Number(line.into()),
                        };
                        push("function", count, Some(name), Some(file), line, None);
                    }
                    Place::Symbol(module, name) => {
                        push("function", count, Some(name), None, Cell::Absent, Some(module));
                    }
                    Place::Line(file, line) if format == Format::Table => {
                        files.entry(file).or_default().push(line)
                    }
                    Place::Line(file, line) => {
                        push("line", count, None, Some(file), Cell::Number(line.into()), None)
                    }
                }
            }
            for (file, lines) in files {
                push("lines", Cell::Absent, None, Some(file), Cell::text(line_ranges(lines)), None);
            }
        }
        (table, sums)
    }
}

fn executed<'a>(report: &'a Report) -> BTreeMap<Place<'a>, u64> {
    let mut counts = BTreeMap::new();
    for file in &report.coverage.files {
        let lines = file.lines.iter().filter(|it| it.count > 0);
        counts.extend(lines.map(|it| (Place::Line(&file.path, it.line), it.count)));
        let functions = file.functions.iter().filter(|it| it.is_hit);
        counts.extend(functions.map(|it| (Place::Function(&file.path, it.line, &it.name), it.count)));
    }
    for module in report.analysis.modules.iter().filter(|module| module.symbols.units.is_empty()) {
        for row in executed_functions(module) {
            let Some(index) = row.function else { continue };
            let place = Place::Symbol(&module.code.module.name, &module.symbols.functions[index].name);
            *counts.entry(place).or_default() += row.count;
        }
    }
    counts
}
