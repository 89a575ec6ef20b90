//! What a line opens to: its instructions, and the processes and phases that ran it.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::ffi::OsStr;

use coverage_db::{Record, Run};
use rayon::prelude::*;
use rustc_hash::FxHashMap;
use serde::Serialize;
use symbols::SourceLine;

use super::listing::{Group, Row, groups};
use crate::analysis::{Analysed, Code};
use crate::coverage::by_line;
use crate::{Error, Report};

/// Each costs a pass over the counts, so the less busy ones are added up as one.
const MAX_RUNNERS: usize = 24;
/// A line of a header can be inlined thousands of times.
const MAX_ROWS: usize = 200;

/// A command in a phase; `None` is all the others.
type Runner<'a> = Option<(&'a str, &'a str)>;

#[derive(Default, Serialize)]
pub(super) struct LineDetails<'a> {
    code: Vec<Group<'a>>,
    /// How many more instructions there are.
    more: usize,
    /// Each with the line's count for it alone.
    runners: Vec<(Runner<'a>, u64)>,
}

pub(super) type FileDetails<'a> = BTreeMap<u32, LineDetails<'a>>;

/// By source path. `listings` are those of the report's modules, sorted by line.
pub(super) fn details<'a>(
    report: &'a Report,
    listings: &'a [Vec<Row>],
) -> Result<FxHashMap<&'a OsStr, FileDetails<'a>>, Error> {
    let mut files = FxHashMap::<_, FileDetails>::default();
    let path =
        |module: &'a Analysed, line: SourceLine| module.symbols.files[line.file.0 as usize].path.as_os_str();
    for (summary, listing) in report.modules.iter().zip(listings) {
        let module = &report.analysis.modules[summary.index];
        for rows in listing.chunk_by(|a, b| a.line == b.line) {
            let Some(line) = rows[0].line else { continue };
            let details = files.entry(path(module, line)).or_default().entry(line.line).or_default();
            let (shown, more) = rows.split_at(rows.len().min(MAX_ROWS));
            details.code.extend(groups(module, shown));
            details.more += more.len();
        }
    }

    let runners = busiest_runners(report);
    let lines_of = |&runner: &Runner<'a>| {
        let is_its = |run: &Run, record: &Record| match runner {
            Some(runner) => runner == runner_of(run, record),
            None => !runners.contains(&Some(runner_of(run, record))),
        };
        let mut lines = Vec::new();
        for (module, counts) in report.analysis.modules.iter().zip(report.selection.counts_where(is_its)?) {
            let mut executed =
                Code::new(module.code.module, counts.into_rows(), &module.symbols.layout).executed();
            executed.retain(|row| module.is_within(row.address));
            let hit = by_line(&module.symbols, &executed).into_iter().filter(|row| row.count > 0);
            lines.extend(hit.filter_map(|row| Some((path(module, row.line?), row.line?.line, row.count))));
        }
        Ok((runner, lines))
    };
    for (runner, lines) in runners.par_iter().map(lines_of).collect::<Result<Vec<_>, Error>>()? {
        for (path, line, count) in lines {
            let known = &mut files.entry(path).or_default().entry(line).or_default().runners;
            match known.last_mut() {
                Some((last, sum)) if *last == runner => *sum += count,
                _ => known.push((runner, count)),
            }
        }
    }
    Ok(files)
}

fn runner_of<'a>(run: &'a Run, record: &Record) -> (&'a str, &'a str) {
    (&run.spaces[&record.space].command, &run.phases[&record.phase])
}

fn busiest_runners<'a>(report: &Report<'a>) -> Vec<Runner<'a>> {
    let mut totals = BTreeMap::<_, u64>::new();
    for selected in &report.selection.runs {
        for record in &selected.records {
            *totals.entry(runner_of(&selected.run, record)).or_default() += record.instructions;
        }
    }
    let mut totals: Vec<_> = totals.into_iter().collect();
    totals.sort_by_key(|&(_, total)| Reverse(total));
    let others = (totals.len() > MAX_RUNNERS).then_some(None);
    totals.into_iter().take(MAX_RUNNERS).map(|(runner, _)| Some(runner)).chain(others).collect()
}
