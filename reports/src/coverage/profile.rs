//! Profiles, in which each executed instruction belongs to exactly one row.

use std::collections::BTreeMap;

use rayon::prelude::*;
use rustc_hash::FxHashMap;
use symbols::{SourceLine, Symbols};

use super::Executed;
use super::counts::Counts;
use super::tally::{Tally, sum_hits};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct FunctionProfile {
    /// An index into [`Symbols::functions`]; `None` for the one row of all code outside them.
    pub function: Option<usize>,
    /// Of its entry instruction; 0 in the row without a function.
    pub count: u64,
    pub instructions: u64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct LineProfile {
    /// `None` for the one row of all code without a line.
    pub line: Option<SourceLine>,
    pub count: u64,
    /// 0 for a line whose statements name only instructions that belong to other lines.
    pub instructions: u64,
}

/// The functions that ran, by address. Needs at least [`symbols::Extent::FunctionsAround`].
///
/// The clones and parts of one function of the source make one row. Of folded functions, one has the
/// instructions and all have the count.
pub fn by_function(symbols: &Symbols, executed: &[Executed]) -> Vec<FunctionProfile> {
    let functions = &symbols.functions;
    let mut instructions = BTreeMap::<Option<usize>, u64>::new();
    let owned: Vec<_> =
        executed.par_iter().map(|row| (symbols.function_at(row.address), row.count)).collect();
    for run in owned.chunk_by(|a, b| a.0 == b.0) {
        *instructions.entry(run[0].0).or_default() += run.iter().map(|&(_, count)| count).sum::<u64>();
    }
    for owner in instructions.keys().flatten().copied().collect::<Vec<_>>() {
        let entry = functions[owner].entry;
        let first = functions.partition_point(|function| function.entry < entry);
        let same_entry = (first..functions.len()).take_while(|&index| functions[index].entry == entry);
        let source = functions[owner].declared_at;
        // An assembler's aliases have no place in the source of their own.
        for folded in same_entry.filter(|&index| source.and(functions[index].declared_at).is_some()) {
            instructions.entry(Some(folded)).or_default();
        }
    }

    let mut counts = Counts::new(executed);
    let mut rows: Vec<FunctionProfile> = Vec::new();
    let mut continued = Vec::new();
    let mut row_of_source = FxHashMap::default();
    for (index, instructions) in instructions {
        let function = index.map(|index| &functions[index]);
        let source = function.and_then(|function| Some((function.declared_at?, &function.name)));
        let row = source.map_or(rows.len(), |source| *row_of_source.entry(source).or_insert(rows.len()));
        if row == rows.len() {
            rows.push(FunctionProfile { function: index, count: 0, instructions: 0 });
            continued.push(0);
        }
        rows[row].instructions += instructions;
        if let Some(function) = function {
            let sum = if function.is_continuation { &mut continued[row] } else { &mut rows[row].count };
            *sum += counts.at(function.entry).count;
        }
    }
    // Where the start of a function was inlined into all its callers, the rest is all that is entered.
    for (row, continued) in rows.iter_mut().zip(continued).filter(|(row, _)| row.count == 0) {
        row.count = continued;
    }
    rows
}

/// The lines that ran, in order. Needs at least [`symbols::Extent::LinesAround`].
pub fn by_line(symbols: &Symbols, executed: &[Executed]) -> Vec<LineProfile> {
    let tallies = symbols.units.par_iter().enumerate();
    let hits = tallies.flat_map_iter(|(number, unit)| Tally::new(number, unit, executed, None).line_hits);
    let mut rows = BTreeMap::<Option<SourceLine>, (u64, u64)>::new();
    rows.extend(sum_hits(hits.collect()).into_iter().map(|(line, sum)| (Some(line), (sum.count, 0))));
    for row in executed {
        rows.entry(symbols.line_at(row.address)).or_default().1 += row.count;
    }
    rows.into_iter().map(|(line, (count, instructions))| LineProfile { line, count, instructions }).collect()
}
