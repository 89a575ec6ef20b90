//! From counters to a count for each instruction.

use std::sync::Arc;

use super::catalog::Catalog;
use super::tables::Settled;
use super::{CodeLabel, Executed, InstructionCount, Tally};
use crate::address::PAGE_SIZE;

/// A table's counts. Taking one is quick; the work of reading it can be done on another thread.
pub struct Harvest {
    settled: Settled,
    catalog: Arc<Catalog>,
}

impl Harvest {
    pub(super) fn new(settled: Settled, catalog: Arc<Catalog>) -> Self {
        Self { settled, catalog }
    }

    /// Visits each label once, in ascending order, with its instructions sorted by offset. Code that
    /// was rewritten under one label has a row for each version. No row is all zero.
    pub fn for_each_page(&self, mut visit: impl FnMut(CodeLabel, &[InstructionCount])) {
        let mut prefixes: Vec<_> = self.settled.all_prefixes(&self.catalog).collect();
        prefixes.sort_unstable_by_key(|(prefix, _)| prefix.label);
        let mut singles: Vec<_> = self.settled.instructions.iter().collect();
        singles.sort_unstable_by_key(|((label, _), _)| *label);

        let (mut prefixes, mut singles) = (prefixes.into_iter().peekable(), singles.into_iter().peekable());
        let (mut page, mut rows) = (Page::new(), Vec::new());
        loop {
            let labels =
                [prefixes.peek().map(|(prefix, _)| prefix.label), singles.peek().map(|(key, _)| key.0)];
            let Some(label) = labels.into_iter().flatten().min() else { return };
            while let Some((prefix, count)) = prefixes.next_if(|(prefix, _)| prefix.label == label) {
                for (instruction, taken) in self.catalog.instructions(prefix) {
                    page.add(instruction, Tally::completed(count, taken));
                }
            }
            while let Some(((_, instruction), &tally)) = singles.next_if(|(key, _)| key.0 == label) {
                page.add(instruction, tally);
            }
            page.drain_into(&mut rows);
            visit(label, &rows);
        }
    }
}

/// The sums for one label.
struct Page<'a> {
    /// The first version seen at each offset that is in `used`.
    by_offset: Vec<Option<(&'a Executed, Tally)>>,
    used: [u64; PAGE_SIZE as usize / 64],
    other_versions: Vec<(&'a Executed, Tally)>,
}

impl<'a> Page<'a> {
    fn new() -> Self {
        Self { by_offset: vec![None; PAGE_SIZE as usize], used: [0; _], other_versions: Vec::new() }
    }

    fn add(&mut self, instruction: &'a Executed, tally: Tally) {
        let offset = usize::from(instruction.offset);
        self.used[offset / 64] |= 1 << (offset % 64);
        match &mut self.by_offset[offset] {
            Some((first, sum)) if first.bytes == instruction.bytes => sum.add(tally),
            Some(_) => self.other_versions.push((instruction, tally)),
            unused => *unused = Some((instruction, tally)),
        }
    }

    fn drain_into(&mut self, rows: &mut Vec<InstructionCount>) {
        let row = |(instruction, tally): (&Executed, Tally)| InstructionCount {
            offset: instruction.offset,
            bytes: instruction.bytes,
            count: tally.count,
            taken: instruction.is_conditional.then_some(tally.taken),
            faults: tally.faults,
        };
        rows.clear();
        for (word, bits) in self.used.iter_mut().enumerate() {
            while *bits != 0 {
                rows.extend(self.by_offset[64 * word + bits.trailing_zeros() as usize].take().map(row));
                *bits &= *bits - 1;
            }
        }
        if !self.other_versions.is_empty() {
            self.other_versions
                .sort_unstable_by_key(|(instruction, _)| (instruction.offset, instruction.bytes));
            self.other_versions.dedup_by(|later, earlier| {
                let repeats = later.0 == earlier.0;
                earlier.1.add(if repeats { later.1 } else { Tally::default() });
                repeats
            });
            rows.extend(self.other_versions.drain(..).map(row));
            rows.sort_by_key(|row| (row.offset, row.bytes));
        }
    }
}
