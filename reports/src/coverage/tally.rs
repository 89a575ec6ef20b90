//! The counting rules, applied to one compilation unit.
//!
//! Within one copy of a function, a line counts as the most executed of its statements; copies add up.
//! The line of an inlined call is one more statement of the caller, which counts as the first statement
//! of the call's copy. Functions that the linker folded lie at one address, and what they have in common
//! ran only once: so each hit names its outermost function, and sums take the highest of those that
//! share an entry.

use std::ops::Range;

use symbols::{SourceLine, Unit};

use super::Executed;
use super::counts::{Count, Counts};

/// What one outermost function adds to the count of `key`.
#[derive(Clone, Copy)]
pub(super) struct Hit<Key> {
    pub(super) key: Key,
    entry: u64,
    /// The unit and the copy.
    function: (usize, usize),
    count: Count,
}

impl<Key> Hit<Key> {
    pub(super) fn with_key<Other>(self, key: Other) -> Hit<Other> {
        Hit { key, entry: self.entry, function: self.function, count: self.count }
    }
}

/// A function of the source: where it is declared, and its name.
pub(super) type FunctionKey<'a> = (SourceLine, &'a str);

#[derive(Default)]
pub(super) struct Tally<'a> {
    /// Those with code, each once.
    pub(super) lines: Vec<SourceLine>,
    pub(super) line_hits: Vec<Hit<SourceLine>>,
    pub(super) functions: Vec<FunctionKey<'a>>,
    /// One for each copy of which anything ran; its count may be 0.
    pub(super) function_hits: Vec<Hit<FunctionKey<'a>>>,
}

/// What the statements of one copy come to, with those of the calls inlined into it.
#[derive(Clone, Copy, Default)]
struct CopyCounts {
    /// The address and count of the first at or after its entry.
    first: Option<(u64, u64)>,
    /// The lowest count above 0.
    lowest: Option<u64>,
}

impl CopyCounts {
    fn add(&mut self, entry: u64, address: u64, count: u64) {
        if self.first.is_none_or(|(first, _)| address.wrapping_sub(entry) < first.wrapping_sub(entry)) {
            self.first = Some((address, count));
        }
        if count > 0 {
            self.lowest = Some(self.lowest.map_or(count, |lowest| lowest.min(count)));
        }
    }

    /// An optimiser may lead some paths past the first statement. The copy is still hit.
    fn calls(&self) -> u64 {
        self.first.map(|(_, count)| count).filter(|&count| count > 0).or(self.lowest).unwrap_or(0)
    }
}

impl<'a> Tally<'a> {
    /// `number` tells the unit from the others of its module.
    pub(super) fn new(
        number: usize,
        unit: &'a Unit,
        executed: &[Executed],
        within: Option<&[Range<u64>]>,
    ) -> Self {
        let selected = selected_copies(unit, within);
        let mut tally = Self::default();
        let mut counts = Counts::new(executed);
        let mut copies = vec![CopyCounts::default(); unit.copies.len()];
        let mut ran = Vec::new();
        let mut add_statement = |copy: usize, line: SourceLine, count: Count| {
            if tally.lines.last() != Some(&line) {
                tally.lines.push(line);
            }
            if count.count > 0 {
                ran.push((copy, line, count));
            }
        };
        for statement in unit.statements.iter().filter(|statement| selected[statement.copy]) {
            let count = counts.at(statement.address);
            copies[statement.copy].add(unit.copies[statement.copy].entry, statement.address, count.count);
            add_statement(statement.copy, statement.line, count);
        }

        let origin = |copy: usize| {
            let outermost = unit.copies[copy].outermost;
            (unit.copies[outermost].entry, (number, outermost))
        };
        let mut is_listed = vec![false; unit.functions.len()];
        for (index, copy) in unit.copies.iter().enumerate().rev().filter(|&(index, _)| selected[index]) {
            let mut own = copies[index];
            let has_lines = own.first.is_some();
            if !has_lines || copy.caller.is_none() {
                own.add(copy.entry, copy.entry, counts.at(copy.entry).count);
            }
            if let Some(caller) = copy.caller.filter(|&caller| selected[caller]) {
                let address = own.first.map_or(copy.entry, |(address, _)| address);
                copies[caller].add(unit.copies[caller].entry, address, own.calls());
                if let Some(line) = copy.called_at {
                    add_statement(caller, line, Count { count: own.calls(), is_patched: false });
                }
            }

            let source = &unit.functions[copy.function];
            let is_reported = !source.name.is_empty() && (has_lines || copy.caller.is_none());
            let Some(key) = source.declared_at.filter(|_| is_reported).map(|line| (line, &*source.name))
            else {
                continue;
            };
            if !std::mem::replace(&mut is_listed[copy.function], true) {
                tally.functions.push(key);
            }
            if own.lowest.is_some() {
                let count = match copy.caller {
                    Some(_) => own.calls(),
                    None if copy.is_continuation => 0,
                    None => counts.at(copy.entry).count,
                };
                let (entry, function) = origin(index);
                tally.function_hits.push(Hit {
                    key,
                    entry,
                    function,
                    count: Count { count, is_patched: false },
                });
            }
        }

        ran.sort_unstable_by_key(|&(copy, line, _)| (copy, line));
        for statements in ran.chunk_by(|a, b| (a.0, a.1) == (b.0, b.1)) {
            let (copy, key, _) = statements[0];
            let (entry, function) = origin(copy);
            let count = combine(statements.iter().map(|&(.., count)| count), u64::max);
            tally.line_hits.push(Hit { key, entry, function, count });
        }
        tally.lines.sort_unstable();
        tally.lines.dedup();
        tally
    }
}

/// For each copy, whether its code lies `within`, or that of one of its callers does.
pub(super) fn selected_copies(unit: &Unit, within: Option<&[Range<u64>]>) -> Vec<bool> {
    let Some(within) = within else { return vec![true; unit.copies.len()] };
    let mut selected: Vec<bool> = Vec::with_capacity(unit.copies.len());
    for copy in &unit.copies {
        let mut code = unit.code_of(copy).peekable();
        let is_inside = code.peek().is_some() && code.all(|range| lies_within(&range, within));
        selected.push(is_inside || copy.caller.is_some_and(|caller| selected[caller]));
    }
    selected
}

pub(super) fn lies_within(range: &Range<u64>, within: &[Range<u64>]) -> bool {
    let around = within.get(within.partition_point(|around| around.end <= range.start));
    around.is_some_and(|around| around.start <= range.start && range.end <= around.end)
}

fn combine(counts: impl Iterator<Item = Count>, operation: fn(u64, u64) -> u64) -> Count {
    counts.fold(Count::default(), |sum, next| Count {
        count: operation(sum.count, next.count),
        is_patched: sum.is_patched || next.is_patched,
    })
}

/// The count of each key, in order.
pub(super) fn sum_hits<Key: Copy + Ord>(mut hits: Vec<Hit<Key>>) -> Vec<(Key, Count)> {
    hits.sort_unstable_by_key(|hit| (hit.key, hit.entry, hit.function));
    let of_function = |hits: &[Hit<Key>]| combine(hits.iter().map(|hit| hit.count), u64::saturating_add);
    let of_entry = |hits: &[Hit<Key>]| {
        combine(hits.chunk_by(|a, b| a.function == b.function).map(of_function), u64::max)
    };
    let of_key = |hits: &[Hit<Key>]| {
        (hits[0].key, combine(hits.chunk_by(|a, b| a.entry == b.entry).map(of_entry), u64::saturating_add))
    };
    hits.chunk_by(|a, b| a.key == b.key).map(of_key).collect()
}
