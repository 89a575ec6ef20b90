//! Adding up instructions, accesses and the model's misses, in rows by code or by data.

use coverage_db::TableKey;
use rustc_hash::FxHashMap;
use tracer::{Access, Detail, LoggedPath, Ran};

use super::costs::{Cost, Costs};
use super::model::{Plan, Simulator};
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

/// A block's sites if they are selected, each with how many runs have ended with it.
type Endings = Vec<(Option<SiteId>, u64)>;

pub(super) struct Counter {
    by: By,
    reach: Reach,
    simulator: Option<Simulator>,
    sieve: Option<Sieve>,
    pub(super) rows: Vec<Costs>,
    endings: Vec<Endings>,
    /// With the indices of their rows.
    pub(super) tables: FxHashMap<TableKey, usize>,
    pub(super) variables: FxHashMap<Option<VariableId>, usize>,
    /// The running table, and its row.
    table: Option<(TableKey, usize)>,
    pub(super) pages: Pages,
    /// In instructions.
    interval: u64,
}

pub(super) struct Note {
    endings: usize,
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
        let (rows, endings, tables, variables, table) = Default::default();
        Self {
            by,
            reach,
            simulator,
            sieve,
            rows,
            endings,
            tables,
            variables,
            table,
            pages: Pages::new(keeps_times),
            interval,
        }
    }

    /// Call before the rows are read.
    pub(super) fn settle(&mut self) {
        for endings in self.endings.drain(..) {
            let mut runs = 0;
            for (site, ended) in endings.into_iter().rev() {
                runs += ended;
                site.into_iter()
                    .for_each(|site| row(&mut self.rows, site.index())[Cost::Instructions] += runs);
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
    fn by_code(&mut self, view: &View, ran: &Ran, block: &Block<Note>, shown: u128) {
        let (rows, machine, sites) = (&mut self.rows, &*view.scene.machine, &block.sites[..]);
        let own = self.table.filter(|_| self.by == By::Table).map(|(_, index)| index);
        match own {
            Some(index) => {
                row(rows, index)[Cost::Instructions] += u64::from((shown & first_bits(ran.len)).count_ones())
            }
            None if shown != 0 && ran.len != 0 => self.endings[block.note.endings][ran.len - 1].1 += 1,
            None => {}
        }
        let (Some(simulator), Some(plan)) = (&mut self.simulator, &block.note.plan) else { return };
        let is_whole = shown == first_bits(sites.len());
        let row_of =
            |index: usize| (is_whole || shown >> index & 1 != 0).then(|| own.unwrap_or(sites[index].index()));
        simulator.run(machine, ran, plan, |index, cost| {
            row_of(index).into_iter().for_each(|it| rows[it][cost] += 1)
        });
        let mut unseen = Costs::default();
        ran.accesses(0..ran.len, |access| {
            let costs = row_of(access.instruction.into()).map_or(&mut unseen, |index| &mut rows[index]);
            count(costs, access);
            simulator.access(machine, access, costs);
        });
    }

    #[inline(never)]
    fn by_data(&mut self, view: &mut View, ran: &Ran, block: &Block<Note>, shown: u128) {
        if let (Some(simulator), Some(plan)) = (&mut self.simulator, &block.note.plan) {
            simulator.run(view.scene.machine, ran, plan, |_, _| {});
        }
        ran.accesses(0..ran.len, |access| {
            let index = usize::from(access.instruction);
            let site = (shown >> index & 1 != 0).then_some(block.sites[index]);
            if access.count != 1 && site.is_some() && (self.sieve.is_some() || self.by == By::Variable) {
                (0..access.count).for_each(|element| self.access(view, ran, site, &access.element(element)));
            } else {
                self.access(view, ran, site, access);
            }
        });
    }

    #[inline(always)]
    fn access(&mut self, view: &mut View, ran: &Ran, site: Option<SiteId>, access: &Access) {
        let site = site
            .filter(|&site| self.sieve.as_mut().is_none_or(|sieve| sieve.passes(view, ran, site, access)));
        let index = site.map(|site| {
            if self.by == By::Variable {
                let variable =
                    view.global_variable(access.address).or_else(|| view.operand_variable(ran, site, access));
                let next = self.variables.len();
                return *self.variables.entry(variable).or_insert(next);
            }
            let elapsed = ran.first + u64::from(access.instruction) - view.stage().window.start;
            let (interval, elements) =
                (usize::try_from(elapsed / self.interval).unwrap_or(0), u64::from(access.count));
            let page =
                self.pages.touch(view, access.address, elements * u64::from(access.size), interval, elements);
            if self.by == By::Page { page } else { interval }
        });
        let mut unseen = Costs::default();
        let costs = index.map_or(&mut unseen, |index| row(&mut self.rows, index));
        count(costs, access);
        self.simulator.iter_mut().for_each(|simulator| simulator.access(view.scene.machine, access, costs));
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
        if self.by == By::Site {
            row(&mut self.rows, view.code.site_count());
            self.endings
                .push(sites.iter().map(|&site| (view.code[site].is_selected.then_some(site), 0)).collect());
        }
        let plan = self.simulator.as_ref().map(|simulator| simulator.plan(&view.code, path, sites));
        Note { endings: self.endings.len().saturating_sub(1), plan }
    }

    #[inline(always)]
    fn ran(&mut self, view: &mut View, ran: &Ran, block: &mut Block<Note>) -> Result<(), Error> {
        if self.table.is_none() {
            self.switch_to(view.running.table);
        }
        let shown = if view.is_shown() { block.selected } else { 0 };
        match self.by {
            By::Site | By::Table => self.by_code(view, ran, block, shown),
            _ => self.by_data(view, ran, block, shown),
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
