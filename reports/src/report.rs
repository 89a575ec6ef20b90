//! A selection joined with all of its modules' debug info, and its summary.

use std::cmp::Reverse;
use std::iter::Sum;
use std::ops::Add;
use std::path::PathBuf;

use rayon::prelude::*;
use rustc_hash::FxHashSet;

use crate::analysis::{Analysed, Analysis, Depth};
use crate::coverage::{Coverage, FileCoverage, ModuleCoverage};
use crate::profile::executed_functions;
use crate::table::Cell;
use crate::text::{grouped, percent};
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
    /// The module's own share of each source file.
    pub(crate) files: Vec<(PathBuf, Totals)>,
}

impl<'a> Report<'a> {
    pub fn new(
        selection: &'a Selection,
        purpose: Purpose,
        resources: &Resources,
    ) -> Result<Report<'a>, Error> {
        let analysis = Analysis::new(selection, resources, Depth::Whole, purpose == Purpose::Sources)?;
        analysis.explain(resources, |module| module.is_selected());
        (resources.notify)(Notice::Step("Counting lines"));
        let selected = analysis.modules.par_iter().enumerate().filter(|(_, module)| module.is_selected());
        let (mut modules, parts): (Vec<_>, Vec<_>) =
            selected.map(|(index, module)| join(index, module)).unzip();
        modules.sort_by_key(|module| Reverse(module.instructions));
        Ok(Report { coverage: Coverage::merge(parts), selection, analysis, modules })
    }

    /// Over all source files.
    pub fn totals(&self) -> Totals {
        self.coverage.files.iter().map(Totals::of).sum()
    }

    /// A row per module. People get percentages in place of some of the fields.
    pub fn summary(&self, format: Format) -> Table {
        let for_people = format == Format::Table;
        let mut table = Table::new(if for_people {
            &["instructions", "addresses", "lines", "functions", "branches", "module"]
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
            ]
        });
        for module in &self.modules {
            let code = &self.analysis.modules[module.index].code;
            let addresses = code.by_address().filter(|rows| rows.iter().any(|row| row.count > 0)).count();
            let (name, addresses) = (Cell::text(&code.module.name), Cell::Count(addresses as u64));
            let instructions = Cell::Count(module.instructions);
            let Totals { lines, functions, branches } = module.totals;
            if for_people {
                table.push([instructions, addresses, lines.cell(), functions.cell(), branches.cell(), name]);
            } else {
                let [a, b, c, d, e, f] =
                    [lines.hit, lines.all, functions.hit, functions.all, branches.hit, branches.all]
                        .map(Cell::Count);
                table.push([name, instructions, addresses, a, b, c, d, e, f]);
            }
        }
        table
    }
}

fn join(index: usize, module: &Analysed) -> (ModuleReport, ModuleCoverage) {
    let symbols = &module.symbols;
    let mut coverage = ModuleCoverage::join(symbols, &module.executed, module.within.as_deref());
    let unselected =
        (0..).zip(&symbols.files).filter(|&(id, _)| !module.selects_file(Some(symbols::FileId(id))));
    let unselected: FxHashSet<_> = unselected.map(|(_, file)| file.path.as_os_str()).collect();
    coverage.files.retain(|file| !unselected.contains(file.path.as_os_str()));

    let files: Vec<_> = coverage.files.iter().map(|file| (file.path.clone(), Totals::of(file))).collect();
    let mut totals: Totals = files.iter().map(|&(_, totals)| totals).sum();
    if files.is_empty() && symbols.lists_all_functions {
        let mut entries: Vec<_> = symbols.functions.iter().map(|function| function.entry).collect();
        entries.dedup();
        totals.functions = Tally {
            hit: executed_functions(module).iter().filter(|row| row.function.is_some()).count() as u64,
            all: entries.into_iter().filter(|&entry| module.selects(entry)).count() as u64,
        };
    }
    (ModuleReport { index, instructions: module.code.instructions(), totals, files }, coverage)
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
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
