//! Adding up instructions, accesses and the model's misses, in rows by code or by data.

use std::cell::Cell;
use std::rc::Rc;

use coverage_db::TableKey;
use rustc_hash::FxHashMap;
use tracer::{Access, Detail, LoggedPath, Ran};

use super::costs::{Cost, Costs};
use super::model::{Extent, Plan, Simulator};
use super::pages::Pages;
use super::{Key, Request};
use crate::Error;
use crate::follow::{Block, Happening, Reach, Sieve, Sink, SiteId, VariableId, View, first_bits};

/// What the index of a row is.
#[derive(Clone, Copy, PartialEq, Eq)]
enum By {
    Site,
    Table,
    Variable,
    Page,
    Interval,
}

/// One for each instruction of a block.
struct Ending {
    /// How many runs that are shown have ended with it.
    runs: Cell<u64>,
    extent: Extent,
}

/// A block's instructions, each with its site if that is selected, and how often it reads and writes.
struct Counted {
    instructions: Vec<(Option<SiteId>, [u8; 2])>,
    endings: Rc<[Ending]>,
}

pub(super) struct Counter {
    by: By,
    reach: Reach,
    simulator: Option<Simulator>,
    sieve: Option<Sieve>,
    pub(super) rows: Vec<Costs>,
    counted: Vec<Counted>,
    /// With the indices of their rows.
    pub(super) tables: FxHashMap<TableKey, usize>,
    pub(super) variables: FxHashMap<Option<VariableId>, usize>,
    /// The running table, and its row.
    table: Option<(TableKey, usize)>,
    pub(super) pages: Pages,
    /// In instructions.
    interval: u64,
    interval_end: u64,
    intervals_passed: usize,
    /// For the accesses of the record at hand, by the words with their addresses.
    rows_of_words: Vec<(u16, usize)>,
}

pub(super) struct Note {
    endings: Rc<[Ending]>,
    plan: Option<Plan>,
}

#[inline(always)]
fn row(rows: &mut Vec<Costs>, index: usize) -> &mut Costs {
    if rows.len() <= index {
        rows.resize(index + 1, Costs::default());
    }
    &mut rows[index]
}

#[inline(always)]
fn count(costs: &mut Costs, access: &Access) {
    costs[if access.is_write { Cost::Writes } else { Cost::Reads }] += u64::from(access.count);
}

impl Counter {
    pub(super) fn new(request: &Request, interval: u64, keeps_times: bool) -> Self {
        let by = match request.key {
            Key::Process | Key::Phase => By::Table,
            Key::Variable => By::Variable,
            Key::Page | Key::Mapping => By::Page,
            Key::Time => By::Interval,
            _ => By::Site,
        };
        let reach = request.model.map_or(Reach::Selection, |it| {
            if it.has_whole_system { Reach::Everything } else { Reach::Rings }
        });
        let (simulator, sieve) = (request.model.as_ref().map(Simulator::new), Sieve::new(&request.filter));
        let (rows, counted, tables, variables, table) = Default::default();
        Self {
            by,
            reach,
            simulator,
            sieve,
            rows,
            counted,
            tables,
            variables,
            table,
            pages: Pages::new(keeps_times),
            interval,
            interval_end: interval,
            intervals_passed: 0,
            rows_of_words: Vec::new(),
        }
    }

    /// Call before the rows are read.
    pub(super) fn settle(&mut self) {
        for Counted { instructions, endings } in self.counted.drain(..) {
            let mut runs = 0;
            for ((site, [reads, writes]), ending) in instructions.into_iter().zip(&*endings).rev() {
                runs += ending.runs.get();
                let Some(costs) = site.map(|site| row(&mut self.rows, site.index())) else { continue };
                for (cost, each) in [(Cost::Instructions, 1), (Cost::Reads, reads), (Cost::Writes, writes)] {
                    costs[cost] += runs * u64::from(each);
                }
            }
        }
    }

    #[cold]
    fn switch_to(&mut self, table: TableKey) {
        let next = self.tables.len();
        self.table = Some((table, *self.tables.entry(table).or_insert(next)));
        self.simulator.iter_mut().for_each(|simulator| simulator.switch_to(table.space));
    }

    #[inline(always)]
    fn by_site(&mut self, view: &View, ran: &Ran, block: &Block<Note>) {
        let (rows, is_shown) = (&mut self.rows, view.is_shown());
        let row_of = |index: u8| {
            (is_shown && block.selected >> index & 1 != 0).then(|| block.sites[usize::from(index)].index())
        };
        if let Some(ending) = block.note.endings.get(ran.len.wrapping_sub(1)) {
            ending.runs.update(|runs| runs + u64::from(is_shown));
            if let (Some(simulator), Some(plan)) = (&mut self.simulator, &block.note.plan) {
                let charge = |index, _, cost| row_of(index).into_iter().for_each(|it| rows[it][cost] += 1);
                simulator.run(view.scene.machine, ran, (plan, ending.extent), charge);
            }
        }
        if ran.other_accesses().len() != 0 {
            let index = row_of(0);
            ran.other_accesses().for_each(|access| self.other_access(view, index, &access));
        }
    }

    #[inline(never)]
    fn other_access(&mut self, view: &View, index: Option<usize>, access: &Access) {
        let misses = self.simulator.as_mut().map(|simulator| simulator.access(view.scene.machine, access));
        if let Some(costs) = index.map(|index| row(&mut self.rows, index)) {
            count(costs, access);
            *costs += misses.unwrap_or_default();
        }
    }

    /// For all rows but those of sites.
    #[inline(never)]
    fn by_other(&mut self, view: &mut View, ran: &Ran, block: &Block<Note>) {
        let (shown, own) =
            (if view.is_shown() { block.selected } else { 0 }, self.table.filter(|_| self.by == By::Table));
        let site_of = |index: u8| (shown >> index & 1 != 0).then(|| block.sites[usize::from(index)]);
        if let Some((_, index)) = own {
            row(&mut self.rows, index)[Cost::Instructions] +=
                u64::from((shown & first_bits(ran.len)).count_ones());
        }
        self.rows_of_words.clear();
        for (access, slot) in ran.usual_accesses(0..ran.len).zip(&ran.path.accesses) {
            if let Some(index) =
                site_of(access.instruction).and_then(|site| self.row_of(view, ran, site, &access))
            {
                count(row(&mut self.rows, index), &access);
                self.rows_of_words.push((slot.address, index));
            }
        }
        if let (Some(simulator), Some(plan), Some(last)) =
            (&mut self.simulator, &block.note.plan, ran.len.checked_sub(1))
        {
            simulator.run(
                view.scene.machine,
                ran,
                (plan, block.note.endings[last].extent),
                |instruction, word, cost| {
                    let of_data = || self.rows_of_words.iter().find(|it| Some(it.0) == word).map(|it| it.1);
                    let index =
                        site_of(instruction).and_then(|_| own.map(|(_, index)| index).or_else(of_data));
                    index.into_iter().for_each(|index| self.rows[index][cost] += 1);
                },
            );
        }
        for access in ran.other_accesses() {
            let (site, is_by_element) = (site_of(0), self.sieve.is_some() || self.by == By::Variable);
            let parts = if is_by_element && site.is_some() { access.count } else { 1 };
            for part in (0..parts).map(|index| if parts == 1 { access } else { access.element(index) }) {
                let index = site.and_then(|site| self.row_of(view, ran, site, &part));
                self.other_access(view, index, &part);
            }
        }
    }

    /// `None` if the access is filtered out.
    #[inline(always)]
    fn row_of(&mut self, view: &mut View, ran: &Ran, site: SiteId, access: &Access) -> Option<usize> {
        if self.sieve.as_mut().is_some_and(|sieve| !sieve.passes(view, ran, site, access)) {
            return None;
        }
        match self.by {
            By::Site | By::Table => self.table.map(|(_, index)| index),
            By::Variable => {
                let variable =
                    view.global_variable(access.address).or_else(|| view.operand_variable(ran, site, access));
                let next = self.variables.len();
                Some(*self.variables.entry(variable).or_insert(next))
            }
            By::Page | By::Interval => {
                let (interval, elements) = (
                    self.interval_at(ran.first + u64::from(access.instruction) - view.stage().window.start),
                    u64::from(access.count),
                );
                let page = self.pages.touch(
                    view,
                    access.address,
                    elements * u64::from(access.size),
                    interval,
                    elements,
                );
                Some(if self.by == By::Page { page } else { interval })
            }
        }
    }

    /// Time only goes on, so there is no need to divide.
    #[inline(always)]
    fn interval_at(&mut self, elapsed: u64) -> usize {
        while elapsed >= self.interval_end {
            (self.intervals_passed, self.interval_end) =
                (self.intervals_passed + 1, self.interval_end.saturating_add(self.interval));
        }
        self.intervals_passed
    }
}

impl Sink for Counter {
    type Note = Note;

    fn detail(&self) -> Detail {
        let has_names =
            self.by == By::Variable || self.sieve.as_ref().is_some_and(|it| !it.filter.variables.is_empty());
        let accesses = self.simulator.is_some() || !matches!(self.by, By::Site | By::Table);
        Detail { accesses, address_registers: has_names, ..Detail::default() }
    }

    fn reach(&self) -> Reach {
        self.reach
    }

    fn annotate(&mut self, view: &mut View, path: &LoggedPath, sites: &[SiteId]) -> Note {
        let (plan, extents) =
            self.simulator.as_ref().map(|simulator| simulator.plan(&view.code, path, sites)).unzip();
        let extents = extents.unwrap_or_else(|| vec![Extent::default(); sites.len()]);
        let endings: Rc<[_]> =
            extents.into_iter().map(|extent| Ending { runs: Cell::new(0), extent }).collect();
        if self.by == By::Site {
            row(&mut self.rows, view.code.site_count());
            let mut instructions: Vec<_> =
                sites.iter().map(|&site| (view.code[site].is_selected.then_some(site), [0; 2])).collect();
            path.accesses.iter().for_each(|slot| {
                instructions[usize::from(slot.instruction)].1[usize::from(slot.is_write)] += 1
            });
            self.counted.push(Counted { instructions, endings: Rc::clone(&endings) });
        }
        Note { endings, plan }
    }

    #[inline(always)]
    fn ran(&mut self, view: &mut View, ran: &Ran, block: &mut Block<Note>) -> Result<(), Error> {
        if self.table.is_none() {
            self.switch_to(view.running.table);
        }
        match self.by {
            By::Site => self.by_site(view, ran, block),
            _ => self.by_other(view, ran, block),
        }
        Ok(())
    }

    fn happen(&mut self, _: &mut View, happening: &Happening) -> Result<(), Error> {
        if matches!(happening, Happening::Moved { .. }) {
            self.table = None;
        }
        Ok(())
    }
}
