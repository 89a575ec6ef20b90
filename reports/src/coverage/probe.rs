//! The count of one line or function, for many sets of counts.
//!
//! The units are cut down once to the statements that bear on it. Each set then goes through the same
//! rules as a whole report, at the cost of those few statements.

use std::ops::Range;

use symbols::{Function, NamePattern, SourceLine, Symbols, Unit};

use super::Executed;
use super::counts::Counts;
use super::tally::{Tally, selected_copies, sum_hits};

pub(crate) struct Probe {
    units: Vec<Unit>,
    target: Target,
    /// Where an instruction bears on the count, sorted and disjoint.
    addresses: Vec<Range<u64>>,
}

enum Target {
    Line(SourceLine),
    Function {
        /// Those that the debug info describes, sorted.
        described: Vec<(SourceLine, String)>,
        /// The entries of the others.
        entries: Vec<u64>,
        /// All of its code, with inlined copies.
        code: Vec<Range<u64>>,
    },
}

impl Probe {
    /// `None` if the line has no code `within`.
    pub(crate) fn of_line(
        symbols: &Symbols,
        line: SourceLine,
        within: Option<&[Range<u64>]>,
    ) -> Option<Self> {
        let excerpt = |unit: &Unit| {
            let selected = selected_copies(unit, within);
            unit.excerpt(
                |index, copy| copy.called_at == Some(line) && copy.caller.is_some_and(|_| selected[index]),
                |statement| statement.line == line && selected[statement.copy],
            )
        };
        let units: Vec<_> = symbols.units.iter().filter_map(excerpt).collect();
        (!units.is_empty()).then(|| Self::new(units, Target::Line(line), Vec::new()))
    }

    /// `None` if no function `within` goes by the name.
    pub(crate) fn of_function(symbols: &Symbols, name: &str, within: Option<&[Range<u64>]>) -> Option<Self> {
        let is_within = |address| within.is_none_or(|within| contains(within, address));
        let own: Vec<&Function> = symbols.functions_named(name).filter(|it| is_within(it.entry)).collect();
        let pattern = NamePattern::new(name);
        let (mut described, mut units) = (Vec::new(), Vec::new());
        for unit in &symbols.units {
            let is_named = |function: &symbols::SourceFunction| {
                let is_it =
                    |own: &&Function| own.declared_at == function.declared_at && own.name == function.name;
                function.declared_at.filter(|_| pattern.matches(&function.name) || own.iter().any(is_it))
            };
            let named: Vec<_> = unit.functions.iter().map(is_named).collect();
            if named.iter().any(Option::is_some) {
                let selected = selected_copies(unit, within);
                units.extend(
                    unit.excerpt(|index, copy| named[copy.function].is_some() && selected[index], |_| false),
                );
                let keys = named.iter().zip(&unit.functions);
                described.extend(keys.filter_map(|(&line, function)| Some((line?, function.name.clone()))));
            }
        }
        described.sort();
        described.dedup();
        let others =
            own.iter().filter(|function| function.declared_at.is_none() && !function.is_continuation);
        let mut entries: Vec<_> = others.map(|function| function.entry).collect();
        entries.sort_unstable();
        entries.dedup();
        let mut code = symbols.ranges_of(name);
        code.retain(|range| is_within(range.start));
        (!own.is_empty() || !units.is_empty())
            .then(|| Self::new(units, Target::Function { described, entries, code: code.clone() }, code))
    }

    fn new(units: Vec<Unit>, target: Target, mut addresses: Vec<Range<u64>>) -> Self {
        for unit in &units {
            let statements = unit.statements.iter().map(|statement| statement.address);
            let all = statements.chain(unit.copies.iter().map(|copy| copy.entry));
            addresses.extend(all.map(|address| address..address.saturating_add(1)));
        }
        Self { units, target, addresses: crate::analysis::united(addresses) }
    }

    /// Whether [`count`](Self::count) needs an instruction.
    pub(crate) fn needs(&self, address: u64, length: u8) -> bool {
        let next = self.addresses.get(self.addresses.partition_point(|range| range.end <= address));
        next.is_some_and(|range| range.start < address.saturating_add(length.max(1).into()))
    }

    /// `None` if none of it ran. A function that was entered earlier has the count 0.
    pub(crate) fn count(&self, executed: &[Executed]) -> Option<u64> {
        let tallies =
            self.units.iter().enumerate().map(|(number, unit)| Tally::new(number, unit, executed, None));
        match &self.target {
            Target::Line(line) => {
                let hits = tallies.flat_map(|tally| tally.line_hits).filter(|hit| hit.key == *line);
                sum_hits(hits.collect()).first().map(|(_, sum)| sum.count)
            }
            Target::Function { described, entries, code } => {
                let is_described =
                    |key| described.binary_search_by(|(line, name)| (*line, name.as_str()).cmp(&key)).is_ok();
                let hits = tallies.flat_map(|tally| tally.function_hits).filter(|hit| is_described(hit.key));
                let sum =
                    sum_hits(hits.map(|hit| hit.with_key(())).collect()).first().map(|(_, sum)| sum.count);
                let mut counts = Counts::new(executed);
                let entered: u64 = entries.iter().map(|&entry| counts.at(entry).count).sum();
                let has_run = sum.is_some() || executed.iter().any(|row| contains(code, row.address));
                has_run.then_some(sum.unwrap_or(0) + entered)
            }
        }
    }
}

fn contains(ranges: &[Range<u64>], address: u64) -> bool {
    ranges.get(ranges.partition_point(|range| range.end <= address)).is_some_and(|it| it.start <= address)
}
