//! From counters to a count for each instruction.

use std::sync::Arc;

use super::catalog::{Catalog, Prefix};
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

    /// Visits each label once, in ascending order.
    pub fn for_each_page(&self, mut visit: impl FnMut(&mut CountedPage)) {
        let prefixes: Vec<_> = self.settled.all_prefixes(&self.catalog).collect();
        // Neighbouring counters are mostly of one page, so there are far fewer runs to sort than counters.
        let mut runs: Vec<_> =
            prefixes.chunk_by(|a, b| a.0.label == b.0.label).map(|run| (run[0].0.label, run)).collect();
        runs.sort_by_key(|&(label, _)| label);
        let mut singles: Vec<_> = self.settled.instructions.iter().collect();
        singles.sort_unstable_by_key(|((label, instruction), _)| (*label, instruction.offset));

        let (mut runs, mut singles) = (runs.into_iter().peekable(), singles.into_iter().peekable());
        let mut page = CountedPage::new(&self.catalog);
        loop {
            let labels = [runs.peek().map(|&(label, _)| label), singles.peek().map(|(key, _)| key.0)];
            let Some(label) = labels.into_iter().flatten().min() else { return };
            page.label = label;
            page.runs.clear();
            page.singles.clear();
            while let Some((_, run)) = runs.next_if(|&(next, _)| next == label) {
                page.runs.push(run);
            }
            while let Some(((_, instruction), &tally)) = singles.next_if(|(key, _)| key.0 == label) {
                page.singles.push((instruction, tally));
            }
            visit(&mut page);
        }
    }
}

/// A harvest's counts under one label.
pub struct CountedPage<'a> {
    label: CodeLabel,
    catalog: &'a Catalog,
    runs: Vec<&'a [(Prefix, u64)]>,
    singles: Vec<(&'a Executed, Tally)>,
    sums: Page<'a>,
    rows: Vec<InstructionCount>,
}

impl<'a> CountedPage<'a> {
    fn new(catalog: &'a Catalog) -> Self {
        let (label, runs, singles, rows) = Default::default();
        Self { label, catalog, runs, singles, sums: Page::new(), rows }
    }

    pub fn label(&self) -> CodeLabel {
        self.label
    }

    /// Appends words that are much quicker to get than the rows. Pages of any harvests with equal words
    /// have equal labels and rows; the reverse does not hold. No signature is the start of another.
    pub fn append_signature(&self, words: &mut Vec<u64>) {
        /// A count from here on gets a word of its own.
        const LARGE: u64 = (1 << 15) - 1;
        let prefixes = self.runs.iter().map(|run| run.len() as u64).sum::<u64>();
        words.extend([self.catalog.serial, self.label.0, prefixes << 32 | self.singles.len() as u64]);
        for run in &self.runs {
            for &(Prefix { path, len, turns_off, .. }, count) in *run {
                let prefix = u64::from(path) << 17 | u64::from(len) << 1 | u64::from(turns_off);
                words.push(prefix << 15 | count.min(LARGE));
                if count >= LARGE {
                    words.push(count);
                }
            }
        }
        for (instruction, tally) in &self.singles {
            let mut bytes = [instruction.bytes.bitness_and_len; 16];
            bytes[..15].copy_from_slice(&instruction.bytes.bytes);
            words.extend(bytes.as_chunks().0.iter().map(|&half| u64::from_le_bytes(half)));
            words.extend([instruction.offset.into(), tally.count, tally.taken, tally.faults]);
        }
    }

    /// The instructions, sorted by offset. Code that was rewritten under one label has a row for each
    /// version. No row is all zero.
    pub fn rows(&mut self) -> &mut [InstructionCount] {
        // For each step of a path: how many prefixes end there, and how many of them turn off.
        let mut ends: Vec<(u64, u64)> = Vec::new();
        for prefixes in self.runs.iter().flat_map(|run| run.chunk_by(|a, b| a.0.path == b.0.path)) {
            let steps = self.catalog.path(prefixes[0].0.path);
            ends.clear();
            ends.resize(prefixes.iter().map(|(prefix, _)| prefix.len.into()).max().unwrap_or(0), (0, 0));
            for &(prefix, count) in prefixes.iter().filter(|(prefix, _)| prefix.len != 0) {
                let (ended, turned) = &mut ends[usize::from(prefix.len) - 1];
                *ended = ended.wrapping_add(count);
                *turned = turned.wrapping_add(if prefix.turns_off { count } else { 0 });
            }
            let mut count = 0u64;
            for (step, &(ended, turned)) in steps[..ends.len()].iter().zip(&ends).rev() {
                count = count.wrapping_add(ended);
                let taken = if step.taken { count.wrapping_sub(turned) } else { turned };
                self.sums.add(&step.instruction, Tally { count, taken, faults: 0 });
            }
        }
        for &(instruction, tally) in &self.singles {
            self.sums.add(instruction, tally);
        }
        self.sums.drain_into(&mut self.rows);
        &mut self.rows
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

    #[inline]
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
