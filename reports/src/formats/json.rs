//! The whole report as one JSON object, which `docs/formats.md` describes.

use std::borrow::Cow;
use std::io::{self, Write};

use serde::{Serialize, Serializer};

use crate::coverage::{BranchCoverage, FileCoverage, InstructionCoverage, LineCoverage};
use crate::report::ModuleReport;
use crate::{Report, Tally, Totals};

/// Rises when a field is removed or changes its meaning.
const VERSION: u32 = 1;

#[derive(Serialize)]
struct Document<'a> {
    version: u32,
    totals: AllTotals,
    modules: Vec<Module<'a>>,
    #[serde(serialize_with = "one_by_one")]
    files: &'a [FileCoverage],
}

#[derive(Serialize)]
struct AllTotals {
    lines: Tally,
    functions: Tally,
    branches: Tally,
    instructions: Tally,
}

#[derive(Serialize)]
struct Module<'a> {
    module: &'a str,
    build_id: Option<&'a str>,
    instructions: u64,
    totals: AllTotals,
}

#[derive(Serialize)]
struct File<'a> {
    file: Cow<'a, str>,
    changed: bool,
    totals: AllTotals,
    lines: &'a [LineCoverage],
    functions: Vec<Function<'a>>,
    branches: &'a [BranchCoverage],
    instructions: &'a [InstructionCoverage],
}

#[derive(Serialize)]
struct Function<'a> {
    function: Cow<'a, str>,
    symbol: &'a str,
    line: u32,
    count: u64,
    hit: bool,
}

pub fn write(report: &Report, mut out: impl Write) -> io::Result<()> {
    let module = |it: &ModuleReport| {
        let module = report.analysis.modules[it.index].code.module;
        let totals = AllTotals::new(it.totals, it.code);
        let build_id = module.build_id.as_deref();
        Module { module: &module.name, build_id, instructions: it.instructions, totals }
    };
    let document = Document {
        version: VERSION,
        totals: AllTotals::new(report.totals(), report.instruction_totals()),
        modules: report.modules.iter().map(module).collect(),
        files: &report.coverage.files,
    };
    serde_json::to_writer(&mut out, &document)?;
    writeln!(out)
}

fn one_by_one<S: Serializer>(files: &&[FileCoverage], serializer: S) -> Result<S::Ok, S::Error> {
    serializer.collect_seq(files.iter().map(|file| {
        let functions = file.functions.iter().map(|it| Function {
            function: symbols::demangle(&it.name),
            symbol: &it.name,
            line: it.line,
            count: it.count,
            hit: it.is_hit,
        });
        File {
            file: file.path.to_string_lossy(),
            changed: file.is_changed,
            totals: AllTotals::new(Totals::of(file), Tally::of_instructions([file])),
            lines: &file.lines,
            functions: functions.collect(),
            branches: &file.branches,
            instructions: &file.instructions,
        }
    }))
}

impl AllTotals {
    fn new(Totals { lines, functions, branches }: Totals, instructions: Tally) -> Self {
        Self { lines, functions, branches, instructions }
    }
}
