//! The pieces that describe the whole report, its modules and its processes.
//!
//! Long lists hold arrays rather than objects, to stay small. Files and modules are named by their
//! position in the index.

use std::borrow::Cow;
use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::ffi::OsStr;

use coverage_db::{Context, Ring, SpaceKind};
use rustc_hash::{FxHashMap, FxHashSet};
use serde::Serialize;
use serde_json::{Value, json};

use super::listing::Row;
use super::names::tree_paths;
use crate::blocks::blocks;
use crate::coverage::FunctionProfile;
use crate::profile::{executed_functions, function_identity};
use crate::text::shell_line;
use crate::{Error, Report, Totals};

/// How many functions and processes the overview shows.
const TOP: usize = 10;
/// How many instructions a page of disassembly has.
pub(super) const LISTING_PAGE: usize = 2000;

pub(super) struct Pieces<'a> {
    report: &'a Report<'a>,
    file_numbers: FxHashMap<&'a OsStr, usize>,
    /// For each module, the disassembly of its code that has no line, by address.
    pub(super) without_lines: Vec<&'a [Row]>,
    pub(super) processes: Vec<Process<'a>>,
}

#[derive(Serialize)]
pub(super) struct Process<'a> {
    run: u32,
    pid: Option<u32>,
    parent: Option<u32>,
    kind: SpaceKind,
    command: &'a str,
    arguments: String,
    status: Option<i32>,
    user: u64,
    /// In task context.
    kernel: u64,
    interrupt: u64,
    /// Instructions by module.
    modules: BTreeMap<usize, u64>,
}

/// Its name, count, instructions, file and line, and where its disassembly is.
type FunctionRow<'a> = (Cow<'a, str>, u64, u64, Option<usize>, Option<u32>, Option<(usize, String)>);
/// Its section, address, size, count, instructions and page of disassembly.
type BlockRow<'a> = (Option<&'a str>, String, u64, u64, u64, Option<usize>);

#[derive(Serialize)]
pub(super) struct ModulePiece<'a> {
    files: Vec<(usize, [u64; 6])>,
    functions: Vec<FunctionRow<'a>>,
    /// Those outside all functions.
    blocks: Vec<BlockRow<'a>>,
}

impl<'a> Pieces<'a> {
    pub(super) fn new(report: &'a Report<'a>, listings: &'a [Vec<Row>]) -> Result<Pieces<'a>, Error> {
        let file_numbers = report.coverage.files.iter().map(|file| file.path.as_os_str()).zip(0..).collect();
        let without_lines =
            listings.iter().map(|rows| &rows[..rows.partition_point(|row| row.line.is_none())]).collect();
        Ok(Pieces { report, file_numbers, without_lines, processes: processes(report)? })
    }

    pub(super) fn index(&self, comparison: Option<Value>) -> Value {
        let Report { coverage, selection, analysis, modules } = self.report;
        let runs = selection.runs.iter().map(|selected| {
            let info = &selected.run.info;
            json!({
                "number": selected.run.number.0,
                "name": info.name,
                "command": shell_line(&info.command),
                "kernel": info.kernel.release,
                "status": info.exit_status,
            })
        });
        let module_rows = modules.iter().zip(&self.without_lines).map(|(summary, listing)| {
            let module = &analysis.modules[summary.index];
            json!({
                "name": module.code.module.name,
                "buildId": module.code.module.build_id,
                "instructions": summary.instructions,
                "totals": six(summary.totals),
                "listingPages": listing.len().div_ceil(LISTING_PAGE),
                "advice": module.symbols.advice,
            })
        });
        let mut hottest = Vec::new();
        for (number, summary) in modules.iter().enumerate() {
            let module = &analysis.modules[summary.index];
            let rows = executed_functions(module).into_iter();
            hottest.extend(rows.filter_map(|row| Some((number, self.function_row(number, &row)?))));
        }
        hottest.sort_by_key(|&(_, (_, _, instructions, ..))| Reverse(instructions));
        hottest.truncate(TOP);
        let mut busiest: Vec<_> = self.processes.iter().collect();
        busiest.sort_by_key(|process| Reverse(process.user + process.kernel + process.interrupt));
        busiest.truncate(TOP);
        let sum = |field: fn(&Process) -> u64| self.processes.iter().map(field).sum::<u64>();
        let warnings = analysis.modules.iter().flat_map(|module| module.symbols.warnings.iter().cloned());
        let totals = coverage.files.iter().map(|file| six(Totals::of(file)));
        json!({
            "runs": runs.collect::<Vec<_>>(),
            "selection": selection.criteria.options(),
            "warnings": selection.gaps().into_iter().chain(warnings).collect::<Vec<_>>(),
            "user": sum(|process| process.user),
            "kernel": sum(|process| process.kernel),
            "interrupt": sum(|process| process.interrupt),
            "modules": module_rows.collect::<Vec<_>>(),
            "files": tree_paths(self.report).into_iter().zip(totals).collect::<Vec<_>>(),
            "hottest": hottest,
            "comparison": comparison,
            "busiest": busiest,
            "processes": self.processes.len(),
        })
    }

    pub(super) fn module(&self, number: usize) -> ModulePiece<'a> {
        let summary = &self.report.modules[number];
        let module = &self.report.analysis.modules[summary.index];
        let (code, symbols) = (&module.code, &module.symbols);
        let mut functions = executed_functions(module);
        let has_nameless_code = functions.iter().any(|row| row.function.is_none());
        let mut listed: FxHashSet<_> =
            functions.iter().filter_map(|row| Some(function_identity(symbols, row.function?))).collect();
        for (index, function) in symbols.functions.iter().enumerate() {
            // An alias of a function that ran is not one that never did.
            let is_missed =
                module.selects(function.entry) && symbols.function_at(function.entry) == Some(index);
            if is_missed && listed.insert(function_identity(symbols, index)) {
                functions.push(FunctionProfile { function: Some(index), count: 0, instructions: 0 });
            }
        }
        let mut nameless = Vec::new();
        if has_nameless_code {
            nameless = blocks(code, |address| symbols.code_at(address));
            nameless.retain(|it| symbols.function_at(code.symbol_address(it.section, it.address)).is_none());
        }
        let block = |it: crate::blocks::Block| {
            let page = self.page_of(number, code.symbol_address(it.section, it.address));
            (
                code.section_name(it.section),
                format!("{:#x}", it.address),
                it.size,
                it.count,
                it.instructions,
                page,
            )
        };
        let files = summary.files.iter();
        ModulePiece {
            files: files
                .filter_map(|(path, it)| Some((*self.file_numbers.get(path.as_os_str())?, six(*it))))
                .collect(),
            functions: functions.iter().filter_map(|row| self.function_row(number, row)).collect(),
            blocks: nameless.into_iter().map(block).collect(),
        }
    }

    /// For the search: the name, file, line and whether it was hit, of every function of the sources.
    pub(super) fn functions(&self) -> Vec<(Cow<'a, str>, usize, u32, u8)> {
        let files = self.report.coverage.files.iter().enumerate();
        let functions = files.flat_map(|(number, file)| file.functions.iter().map(move |it| (number, it)));
        functions.map(|(file, it)| (symbols::demangle(&it.name), file, it.line, it.is_hit.into())).collect()
    }

    fn page_of(&self, number: usize, place: u64) -> Option<usize> {
        Some(self.without_lines[number].binary_search_by_key(&place, |row| row.place).ok()? / LISTING_PAGE)
    }

    fn function_row(&self, number: usize, row: &FunctionProfile) -> Option<FunctionRow<'a>> {
        let module = &self.report.analysis.modules[self.report.modules[number].index];
        let function = &module.symbols.functions[row.function?];
        let layout = &module.symbols.layout;
        let section = layout.section_at(function.entry).filter(|_| layout.is_relocatable);
        let (name, start) = section.map_or(("", 0), |section| (&section.name, section.address));
        let listing = self
            .page_of(number, function.entry)
            .map(|page| (page, format!("{name}{:#x}", function.entry - start)));
        let place = function.declared_at.or_else(|| module.symbols.line_at(function.entry));
        let path = place.map(|place| module.symbols.files[place.file.0 as usize].path.as_os_str());
        let file = path.and_then(|path| self.file_numbers.get(path).copied());
        let name = symbols::demangle(&function.name);
        Some((name, row.count, row.instructions, file, place.map(|place| place.line), listing))
    }
}

fn processes<'a>(report: &Report<'a>) -> Result<Vec<Process<'a>>, Error> {
    let numbers: FxHashMap<_, _> = report.modules.iter().map(|module| module.index).zip(0..).collect();
    let mut processes = BTreeMap::new();
    for selected in &report.selection.runs {
        for record in report.analysis.totals_of(report.selection, selected)? {
            let space = &selected.run.spaces[&record.space];
            let process = processes.entry((selected.run.number, record.space)).or_insert_with(|| Process {
                run: selected.run.number.0,
                pid: space.pid,
                parent: space.parent,
                kind: space.kind,
                command: &space.command,
                arguments: shell_line(&space.arguments),
                status: space.exit_status,
                user: 0,
                kernel: 0,
                interrupt: 0,
                modules: BTreeMap::new(),
            });
            *match (record.ring, record.context) {
                (Ring::User, _) => &mut process.user,
                (Ring::Kernel, Context::Task) => &mut process.kernel,
                (Ring::Kernel, Context::Interrupt) => &mut process.interrupt,
            } += record.instructions;
            if let Some(&number) = numbers.get(&selected.modules[&record.module].index) {
                *process.modules.entry(number).or_default() += record.instructions;
            }
        }
    }
    Ok(processes.into_values().collect())
}

fn six(Totals { lines, functions, branches }: Totals) -> [u64; 6] {
    [lines.hit, lines.all, functions.hit, functions.all, branches.hit, branches.all]
}
