//! Which functions a tracefile can list, and under what names.
//!
//! lcov 2 takes a function to reach to the start of the next one, and demands that it has a line
//! there and is hit just when one of those is. Functions that start on one line are one to it. Its
//! genhtml also demands that the first line has code, which that of a declaration may not.

use std::borrow::Cow;

use rustc_hash::FxHashSet;

use crate::coverage::{FileCoverage, LineCoverage};

pub(super) struct Record<'a> {
    pub(super) line: u32,
    pub(super) name: Cow<'a, str>,
    pub(super) count: u64,
}

/// `lines` are those of `file` that are written.
pub(super) fn records<'a>(file: &'a FileCoverage, lines: &[LineCoverage]) -> Vec<Record<'a>> {
    // From the end, since the lines of a function that is left out fall to the one before it.
    let mut kept = Vec::new();
    let mut end = lines.len();
    for functions in file.functions.chunk_by(|a, b| a.line == b.line).rev() {
        let start = lines.partition_point(|line| line.line < functions[0].line);
        let has_hit_line = lines[start..end].iter().any(|line| line.count > 0);
        if start < end && has_hit_line == functions.iter().any(|function| function.is_hit) {
            kept.push((lines[start].line, functions));
            end = start;
        }
    }

    let mut names = FxHashSet::default();
    let mut records = Vec::new();
    for (line, function) in
        kept.into_iter().rev().flat_map(|(line, all)| all.iter().map(move |it| (line, it)))
    {
        // lcov 1.16 ends a name at a comma.
        let is_unfit = |letter: char| letter == ',' || letter.is_control();
        let mut name = Cow::from(&function.name);
        if name.contains(is_unfit) {
            name = name.replace(is_unfit, ";").into();
        }
        while !names.insert(name.clone()) {
            name = format!("{name}.{}", function.line).into();
        }
        let count = function.count.max(function.is_hit.into());
        records.push(Record { line, name, count });
    }
    records
}
