//! A selection joined with all of its modules' debug info, and its summary.

use std::cmp::Reverse;
use std::iter::Sum;
use std::ops::Add;
use std::path::PathBuf;

use rayon::prelude::*;
use rustc_hash::FxHashSet;

use crate::analysis::{Analysed, Analysis, Depth, flag_changed_sources};
use crate::coverage::{Coverage, FileCoverage, ModuleCoverage};
use crate::filter::{ChangedLines, LineFilter};
use crate::profile::executed_functions;
use crate::table::Cell;
use crate::text::{grouped, line_ranges, percent};
use crate::{Error, Format, Notice, Resources, Selection, Table};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Purpose {
    /// Makes do with the debug info at hand.
    Summary,
    /// Fetches the kernel's debug info and sources if it has to.
    Sources,
}

pub struct Report<'a> {
    pub coverage: Coverage,
    pub(crate) selection: &'a Selection,
    pub(crate) analysis: Analysis<'a>,
    /// The selected ones, the busiest first.
    pub(crate) modules: Vec<ModuleReport>,
}

pub(crate) struct ModuleReport {
    /// In the selection and the analysis.
    pub(crate) index: usize,
    pub(crate) instructions: u64,
    /// Without debug info, only those of the functions in its symbol table.
    pub(crate) totals: Totals,
    /// Its machine instructions that have a line.
    pub(crate) code: Tally,
    /// The module's own share of each source file.
    pub(crate) files: Vec<(PathBuf, Totals)>,
}

impl<'a> Report<'a> {
    pub fn filtered(
        selection: &'a Selection,
        purpose: Purpose,
        resources: &Resources,
        filter: LineFilter,
    ) -> Result<Report<'a>, Error> {
        let analysis = Analysis::new(selection, resources, Depth::Whole, purpose == Purpose::Sources)?;
        analysis.explain(resources, |module| module.is_selected());
        (resources.notify)(Notice::Step("Counting lines"));
        let changed =
            filter.patch.map(|patch| ChangedLines::find(patch, &analysis, resources)).transpose()?;
        let mut selected: Vec<_> =
            analysis.modules.iter().enumerate().filter(|(_, it)| it.is_selected()).collect();
        // The order of a line's branches must not depend on that of the runs.
        selected
            .sort_by_key(|(_, it)| (&it.code.module.build_id, it.code.module.content, &it.code.module.name));
        let report = |(index, module): (usize, &Analysed)| {
            let mut coverage = join(module);
            let has_lines = !coverage.files.is_empty();
            filter.apply(&mut coverage, changed.as_ref(), resources);
            flag_changed_sources(&mut coverage, module.code.module, &selection.database, resources);
            (summarise(index, module, &coverage, has_lines || changed.is_some()), coverage)
        };
        let (mut modules, parts): (Vec<_>, Vec<_>) = selected.into_par_iter().map(report).unzip();
        modules.sort_by_key(|module| Reverse(module.instructions));
        let coverage = Coverage::merge(parts);
        warn_of_changed_sources(&coverage, resources);
        Ok(Report { coverage, selection, analysis, modules })
    }

    /// The machine instructions of all source files.
    pub fn instruction_totals(&self) -> Tally {
        Tally::of_instructions(&self.coverage.files)
    }

    /// A row per source file, with its lines that never ran.
    pub fn missed_lines(&self, format: Format) -> Table {
        let mut table = Table::new(match format {
            Format::Table => &["lines", "branches", "file", "missed"],
            _ => &["file", "lines_hit", "lines", "branches_hit", "branches", "missed"],
        });
        for file in &self.coverage.files {
            let Totals { lines, branches, .. } = Totals::of(file);
            let name = Cell::text(file.path.to_string_lossy());
            let missed =
                Cell::text(line_ranges(file.lines.iter().filter(|it| it.count == 0).map(|it| it.line)));
            if format == Format::Table {
                table.push([lines.cell(), branches.cell(), name, missed]);
            } else {
                let [a, b, c, d] = [lines.hit, lines.all, branches.hit, branches.all].map(Cell::Count);
                table.push([name, a, b, c, d, missed]);
            }
        }
        table
    }

    /// Over all source files.
    pub fn totals(&self) -> Totals {
        self.coverage.files.iter().map(Totals::of).sum()
    }

    /// A row per module. People get percentages in place of some of the fields.
    pub fn summary(&self, format: Format) -> Table {
        let for_people = format == Format::Table;
        let mut table = Table::new(if for_people {
            &["instructions", "addresses", "lines", "functions", "branches", "code", "module"]
        } else {
            &[
                "module",
                "instructions",
                "addresses",
                "lines_hit",
                "lines",
                "functions_hit",
                "functions",
                "branches_hit",
                "branches",
                "code_hit",
                "code",
            ]
        });
        for module in &self.modules {
            let code = &self.analysis.modules[module.index].code;
            let addresses = code.by_address().filter(|rows| rows.iter().any(|row| row.count > 0)).count();
            let (name, addresses) = (Cell::text(&code.module.name), Cell::Count(addresses as u64));
            let instructions = Cell::Count(module.instructions);
            let Totals { lines, functions, branches } = module.totals;
            if for_people {
                let [a, b, c, d] = [lines, functions, branches, module.code].map(Tally::cell);
                table.push([instructions, addresses, a, b, c, d, name]);
            } else {
                let [a, b, c, d, e, f] =
                    [lines.hit, lines.all, functions.hit, functions.all, branches.hit, branches.all]
                        .map(Cell::Count);
                let [g, h] = [module.code.hit, module.code.all].map(Cell::Count);
                table.push([name, instructions, addresses, a, b, c, d, e, f, g, h]);
            }
        }
        table
    }
}

fn warn_of_changed_sources(coverage: &Coverage, resources: &Resources) {
    let mut changed = coverage.files.iter().filter(|file| file.is_changed);
    let Some(first) = changed.next().map(|file| file.path.display()) else { return };
    let files = match changed.count() {
        0 => first.to_string(),
        others => format!("{first} and {others} more"),
    };
    let warning =
        format!("{files} changed after the build, so counts may be on the wrong lines: build and run again");
    (resources.notify)(Notice::Warning(warning));
}

fn join(module: &Analysed) -> ModuleCoverage {
    let symbols = &module.symbols;
    let mut coverage = ModuleCoverage::join(symbols, &module.executed, module.within.as_deref());
    let unselected =
        (0..).zip(&symbols.files).filter(|&(id, _)| !module.selects_file(Some(symbols::FileId(id))));
    let unselected: FxHashSet<_> = unselected.map(|(_, file)| file.path.as_os_str()).collect();
    coverage.files.retain(|file| !unselected.contains(file.path.as_os_str()));
    coverage
}

/// Unless it goes `by_lines`, the functions are those of the symbol table.
fn summarise(index: usize, module: &Analysed, coverage: &ModuleCoverage, by_lines: bool) -> ModuleReport {
    let symbols = &module.symbols;
    let files: Vec<_> = coverage.files.iter().map(|file| (file.path.clone(), Totals::of(file))).collect();
    let mut totals: Totals = files.iter().map(|&(_, totals)| totals).sum();
    if !by_lines && symbols.lists_all_functions {
        let mut entries: Vec<_> = symbols.functions.iter().map(|function| function.entry).collect();
        entries.dedup();
        totals.functions = Tally {
            hit: executed_functions(module).iter().filter(|row| row.function.is_some()).count() as u64,
            all: entries.into_iter().filter(|&entry| module.selects(entry)).count() as u64,
        };
    }
    let code = Tally::of_instructions(&coverage.files);
    ModuleReport { index, instructions: module.code.instructions(), totals, code, files }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, serde::Serialize)]
pub struct Tally {
    pub hit: u64,
    pub all: u64,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Totals {
    pub lines: Tally,
    pub functions: Tally,
    pub branches: Tally,
}

impl Tally {
    fn of(hits: impl Iterator<Item = bool>) -> Tally {
        hits.fold(Tally::default(), |tally, is_hit| tally + Tally { hit: is_hit.into(), all: 1 })
    }

    pub(crate) fn of_instructions<'a>(files: impl IntoIterator<Item = &'a FileCoverage>) -> Tally {
        let lines = files.into_iter().flat_map(|file| &file.instructions);
        lines.fold(Tally::default(), |sum, line| sum + Tally { hit: line.hit.into(), all: line.all.into() })
    }

    pub fn percent(self) -> String {
        percent(self.hit, self.all)
    }

    fn cell(self) -> Cell {
        if self.all == 0 {
            return Cell::Null;
        }
        Cell::Figure(format!("{}/{} {:>6}", grouped(self.hit), grouped(self.all), self.percent()))
    }
}

impl Add for Tally {
    type Output = Tally;

    fn add(self, other: Tally) -> Tally {
        Tally { hit: self.hit + other.hit, all: self.all + other.all }
    }
}

impl Totals {
    pub(crate) fn of(file: &FileCoverage) -> Totals {
        Totals {
            lines: Tally::of(file.lines.iter().map(|line| line.count > 0)),
            functions: Tally::of(file.functions.iter().map(|function| function.is_hit)),
            branches: Tally::of(
                file.branches.iter().flat_map(|branch| [branch.taken > 0, branch.not_taken > 0]),
            ),
        }
    }
}

impl Sum for Totals {
    fn sum<I: Iterator<Item = Totals>>(all: I) -> Totals {
        all.fold(Totals::default(), |a, b| Totals {
            lines: a.lines + b.lines,
            functions: a.functions + b.functions,
            branches: a.branches + b.branches,
        })
    }
}
