//! Adding up instructions, accesses and the model's misses, in rows by code or by data.

use std::cell::Cell;
use std::rc::Rc;

use coverage_db::TableKey;
use rustc_hash::FxHashMap;
use tracer::{Access, Detail, LoggedPath, Ran};

use super::costs::{Cost, Costs};
use super::model::{Extent, NO_ROW, Payer, Plan, Simulator};
use super::pages::Pages;
use super::{Key, Request};
use crate::Error;
use crate::follow::{
    Block, Code, Data, Happening, Reach, Sieve, Sink, SiteId, Stage, VariableId, View, first_bits, follow,
};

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
    /// The running table and its row, unless something has happened since.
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
fn number_of(row: Option<usize>) -> u32 {
    row.and_then(|index| index.try_into().ok()).unwrap_or(NO_ROW)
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

    pub(super) fn count<'a>(&mut self, stage: &'a Stage) -> Result<(Code<'a>, Data), Error> {
        let followed = match self.by {
            By::Site => follow(stage, &mut Counting::<true>(self)),
            _ => follow(stage, &mut Counting::<false>(self)),
        };
        followed.inspect(|_| self.add_endings())
    }

    fn add_endings(&mut self) {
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
        let is_shown = view.is_shown();
        if let Some(ending) = block.note.endings.get(ran.len.wrapping_sub(1)) {
            ending.runs.update(|runs| runs + u64::from(is_shown));
            if let (Some(simulator), Some(plan)) = (&mut self.simulator, &block.note.plan) {
                let hidden = if is_shown { 0 } else { NO_ROW };
                simulator.run(view.scene.machine, ran, (plan, ending.extent), &mut self.rows, |payer| {
                    payer.row | hidden
                });
            }
        }
        if ran.other_accesses().len() != 0 {
            let index = (is_shown && block.selected & 1 != 0).then(|| block.sites[0].index());
            ran.other_accesses().for_each(|access| self.other_access(view, index, &access));
        }
    }

    #[inline(never)]
    fn other_access(&mut self, view: &View, index: Option<usize>, access: &Access) {
        index.into_iter().for_each(|index| count(row(&mut self.rows, index), access));
        self.simulator.iter_mut().for_each(|simulator| {
            simulator.access(view.scene.machine, access, &mut self.rows, number_of(index))
        });
    }

    /// For all rows but those of sites.
    #[inline(always)]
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
            let row_of = |payer: Payer| {
                let of_data = || self.rows_of_words.iter().find(|it| it.0 == payer.word).map(|it| it.1);
                number_of(
                    own.filter(|_| shown != 0 && payer.row != NO_ROW)
                        .map(|(_, index)| index)
                        .or_else(of_data),
                )
            };
            simulator.run(
                view.scene.machine,
                ran,
                (plan, block.note.endings[last].extent),
                &mut self.rows,
                row_of,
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
                    view.global_variable(access).or_else(|| view.operand_variable(ran, site, access));
                let next = self.variables.len();
                Some(
                    self.variables
                        .get(&variable)
                        .copied()
                        .unwrap_or_else(|| *self.variables.entry(variable).or_insert(next)),
                )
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

/// With rows by site there is so little to do for a record that it pays to compile that by itself.
struct Counting<'c, const IS_BY_SITE: bool>(&'c mut Counter);

impl<const IS_BY_SITE: bool> Sink for Counting<'_, IS_BY_SITE> {
    type Note = Note;

    fn detail(&self) -> Detail {
        let has_names = self.0.by == By::Variable || self.0.sieve.as_ref().is_some_and(Sieve::has_variables);
        let accesses = self.0.simulator.is_some() || !matches!(self.0.by, By::Site | By::Table);
        Detail { accesses, address_registers: has_names, ..Detail::default() }
    }

    fn reach(&self) -> Reach {
        self.0.reach
    }

    fn annotate(&mut self, view: &mut View, path: &LoggedPath, sites: &[SiteId]) -> Note {
        let (plan, extents) =
            self.0.simulator.as_ref().map(|simulator| simulator.plan(&view.code, path, sites)).unzip();
        let extents = extents.unwrap_or_else(|| vec![Extent::default(); sites.len()]);
        let endings: Rc<[_]> =
            extents.into_iter().map(|extent| Ending { runs: Cell::new(0), extent }).collect();
        if self.0.by == By::Site {
            row(&mut self.0.rows, view.code.site_count());
            let mut instructions: Vec<_> =
                sites.iter().map(|&site| (view.code[site].is_selected.then_some(site), [0; 2])).collect();
            path.accesses.iter().for_each(|slot| {
                instructions[usize::from(slot.instruction)].1[usize::from(slot.is_write)] += 1
            });
            self.0.counted.push(Counted { instructions, endings: Rc::clone(&endings) });
        }
        Note { endings, plan }
    }

    #[inline(always)]
    fn ran(&mut self, view: &mut View, ran: &Ran, block: &mut Block<Note>) -> Result<(), Error> {
        if self.0.table.is_none() {
            self.0.switch_to(view.running.table);
        }
        if IS_BY_SITE {
            self.0.by_site(view, ran, block)
        } else {
            self.0.by_other(view, ran, block)
        }
        Ok(())
    }

    fn happen(&mut self, view: &mut View, _: &Happening) -> Result<(), Error> {
        self.0.table = None;
        self.end(view)
    }

    fn end(&mut self, view: &mut View) -> Result<(), Error> {
        self.0
            .simulator
            .iter_mut()
            .for_each(|simulator| simulator.settle(view.scene.machine, &mut self.0.rows));
        Ok(())
    }
}
