//! The tables. A few recently selected ones are *resident*: they have counters that generated code
//! can reach, and a view. The others are short lists.

use std::sync::Arc;

use rustc_hash::FxHashMap;

use super::catalog::{Catalog, Counter, Prefix};
use super::{CodeLabel, Executed, Harvest, TableId, Tally};
use crate::mapping::Region;
use crate::runtime::layout::{COUNTERS_PER_CHUNK, CounterArrays, HOT_COUNTERS};

/// Counts that are not in resident counters.
#[derive(Default)]
pub(super) struct Settled {
    /// A counter may appear more than once.
    pub(super) counters: Vec<(Counter, u64)>,
    /// The length of `counters` when it last had no repeats.
    merged_len: usize,
    pub(super) prefixes: FxHashMap<Prefix, u64>,
    pub(super) instructions: FxHashMap<(CodeLabel, Executed), Tally>,
}

impl Settled {
    /// Keeps a table that comes and goes from growing.
    fn merge_repeats(&mut self) {
        if self.counters.len() > 2 * self.merged_len {
            self.counters.sort_by_key(|&(counter, _)| counter);
            self.counters.dedup_by(|later, earlier| {
                let repeats = later.0 == earlier.0;
                earlier.1 += if repeats { later.1 } else { 0 };
                repeats
            });
            self.merged_len = self.counters.len();
        }
    }

    pub(super) fn all_prefixes<'a>(&'a self, catalog: &'a Catalog) -> impl Iterator<Item = (Prefix, u64)> {
        let counted = self.counters.iter().map(|&(counter, count)| (catalog.prefix(counter), count));
        counted.chain(self.prefixes.iter().map(|(&prefix, &count)| (prefix, count)))
    }

    fn forget_catalog(&mut self, catalog: &Catalog) {
        let mut instructions = std::mem::take(&mut self.instructions);
        for (prefix, count) in self.all_prefixes(catalog) {
            for (&instruction, taken) in catalog.instructions(prefix) {
                instructions
                    .entry((prefix.label, instruction))
                    .or_default()
                    .add(Tally::completed(count, taken));
            }
        }
        *self = Self { instructions, ..Self::default() };
    }
}

#[derive(Default)]
struct Table {
    resident: Option<usize>,
    settled: Settled,
}

struct Resident {
    counters: Region<CounterArrays>,
    owner: Option<TableId>,
    /// When it was last selected. Among free ones, the latest is still in the host's caches.
    last_use: u64,
}

impl Resident {
    fn drain_into(&mut self, settled: &mut Settled, catalog: &Catalog) {
        let CounterArrays { touched, values } = &mut *self.counters;
        let first_cold = HOT_COUNTERS / COUNTERS_PER_CHUNK;
        let hot = 0..catalog.hot_counters().div_ceil(COUNTERS_PER_CHUNK);
        let cold = first_cold..first_cold + catalog.cold_counters().div_ceil(COUNTERS_PER_CHUNK);
        let was_touched = |&chunk: &usize| touched[chunk] && std::mem::take(&mut touched[chunk]);
        for chunk in hot.chain(cold.filter(was_touched)) {
            let start = chunk * COUNTERS_PER_CHUNK;
            let lines = values[start..][..COUNTERS_PER_CHUNK].as_chunks_mut::<8>().0;
            for (line, first) in lines.iter_mut().zip((start as u32..).step_by(8)) {
                if line.iter().fold(0, |any, value| any | value) != 0 {
                    let counts = (first..).map(Counter).zip(std::mem::take(line));
                    settled.counters.extend(counts.filter(|&(_, count)| count != 0));
                }
            }
        }
    }
}

pub(crate) struct Tables {
    tables: FxHashMap<TableId, Table>,
    next_id: u32,
    residents: Vec<Resident>,
    selected: TableId,
    selected_resident: usize,
    selections: u64,
}

impl Tables {
    pub(crate) fn new(counters: Vec<Region<CounterArrays>>) -> Self {
        let first = TableId(0);
        let mut residents: Vec<_> =
            counters.into_iter().map(|counters| Resident { counters, owner: None, last_use: 0 }).collect();
        residents[0].owner = Some(first);
        Self {
            tables: [(first, Table { resident: Some(0), settled: Settled::default() })].into_iter().collect(),
            next_id: 1,
            residents,
            selected: first,
            selected_resident: 0,
            selections: 0,
        }
    }

    pub(crate) fn selected(&self) -> TableId {
        self.selected
    }

    pub(crate) fn held_instructions(&self) -> usize {
        self.tables.values().map(|table| table.settled.instructions.len()).sum()
    }

    pub(crate) fn selected_resident(&self) -> usize {
        self.selected_resident
    }

    pub(crate) fn create(&mut self) -> TableId {
        while self.tables.contains_key(&TableId(self.next_id)) {
            self.next_id = self.next_id.wrapping_add(1);
        }
        self.tables.insert(TableId(self.next_id), Table::default());
        TableId(self.next_id)
    }

    fn table(&mut self, id: TableId) -> &mut Table {
        self.tables.get_mut(&id).expect("a table is not used after it is finished")
    }

    pub(crate) fn select(&mut self, id: TableId, catalog: &Catalog) {
        let resident = self.table(id).resident.unwrap_or_else(|| self.make_resident(id, catalog));
        self.selections += 1;
        self.residents[resident].last_use = self.selections;
        (self.selected, self.selected_resident) = (id, resident);
    }

    fn make_resident(&mut self, id: TableId, catalog: &Catalog) -> usize {
        let rank = |resident: &Resident| match resident.owner {
            None => (false, !resident.last_use),
            Some(_) => (true, resident.last_use),
        };
        let chosen =
            (0..self.residents.len()).min_by_key(|&number| rank(&self.residents[number])).unwrap_or(0);
        if let Some(evicted) = self.residents[chosen].owner.replace(id) {
            self.settle(evicted, catalog);
            let evicted = self.table(evicted);
            evicted.resident = None;
            evicted.settled.merge_repeats();
        }
        self.table(id).resident = Some(chosen);
        chosen
    }

    fn settle(&mut self, id: TableId, catalog: &Catalog) {
        if let Some(Table { resident: Some(resident), settled }) = self.tables.get_mut(&id) {
            self.residents[*resident].drain_into(settled, catalog);
        }
    }

    pub(crate) fn harvest(&mut self, id: TableId, catalog: &Arc<Catalog>) -> Harvest {
        self.settle(id, catalog);
        Harvest::new(std::mem::take(&mut self.table(id).settled), Arc::clone(catalog))
    }

    /// Ends a table that has been harvested, and returns the resident place that this frees.
    pub(crate) fn remove(&mut self, id: TableId) -> Option<usize> {
        assert_ne!(id, self.selected, "the selected table cannot be finished");
        let resident = self.tables.remove(&id)?.resident?;
        self.residents[resident].owner = None;
        Some(resident)
    }

    /// Restates all counts without the catalog, so that its counters can be given out again.
    pub(crate) fn forget_catalog(&mut self, catalog: &Catalog) {
        for table in self.tables.values_mut() {
            if let Some(resident) = table.resident {
                self.residents[resident].drain_into(&mut table.settled, catalog);
            }
            table.settled.forget_catalog(catalog);
        }
    }

    pub(crate) fn change_counter(&mut self, Counter(number): Counter, change: i64) {
        let counters = &mut *self.residents[self.selected_resident].counters;
        counters.values[number as usize] = counters.values[number as usize].wrapping_add_signed(change);
        counters.touched[number as usize / COUNTERS_PER_CHUNK] = true;
    }

    pub(crate) fn count_prefix(&mut self, prefix: Prefix) {
        if prefix.len != 0 {
            *self.table(self.selected).settled.prefixes.entry(prefix).or_default() += 1;
        }
    }

    pub(crate) fn count_instruction(&mut self, label: CodeLabel, instruction: Executed, tally: Tally) {
        self.table(self.selected).settled.instructions.entry((label, instruction)).or_default().add(tally);
    }
}
