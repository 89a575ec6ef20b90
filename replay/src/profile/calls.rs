//! The call graph: how many selected instructions ran under each stack, and under each call.

use std::cmp::Reverse;

use reports::formats::callgrind::{Call, Place};
use reports::{Cell, Table};
use rustc_hash::FxHashMap;
use tracer::{Detail, LoggedPath, Ran};

use crate::Error;
use crate::follow::stacks::{Stacks, Stretch, Tree};
use crate::follow::{
    Block, Code, FunctionId, Happening, Reach, Sink, SiteId, Stage, View, first_bits, follow,
};

#[derive(Default)]
struct Arc {
    count: u64,
    instructions: u64,
}

struct Collector {
    stacks: Stacks,
    /// By where they are made, and where they lead.
    arcs: FxHashMap<(Option<SiteId>, SiteId), Arc>,
}

impl Collector {
    #[inline]
    fn take_changes(&mut self, is_shown: bool) {
        for change in self.stacks.changes.drain(..) {
            let frame = &change.frame;
            let (count, instructions) =
                (u64::from(change.is_start && change.is_real && is_shown), change.weight - frame.weight);
            if count + instructions != 0 && frame.has_code() {
                let arc = self.arcs.entry((frame.caller.map(|(site, _)| site), frame.start.0)).or_default();
                (arc.count, arc.instructions) = (arc.count + count, arc.instructions + instructions);
            }
        }
    }
}

impl Sink for Collector {
    type Note = Vec<Stretch>;

    fn detail(&self) -> Detail {
        Detail::default()
    }

    fn reach(&self) -> Reach {
        Reach::Processes
    }

    fn annotate(&mut self, view: &mut View, _: &LoggedPath, sites: &[SiteId]) -> Vec<Stretch> {
        Stretch::all_of(&view.code, sites)
    }

    #[inline(always)]
    fn ran(&mut self, view: &mut View, ran: &Ran, block: &mut Block<Vec<Stretch>>) -> Result<(), Error> {
        let shown = if view.is_shown() { block.selected & first_bits(ran.len) } else { 0 };
        for stretch in block.note.iter().take_while(|stretch| stretch.instructions.start < ran.len) {
            self.stacks.enter(view, ran, &block.sites, stretch);
            self.stacks.weigh(
                ((shown & first_bits(stretch.instructions.end)) >> stretch.instructions.start)
                    .count_ones()
                    .into(),
            );
        }
        self.stacks.leave(&view.code, ran, &block.sites);
        self.take_changes(view.is_shown());
        Ok(())
    }

    fn happen(&mut self, view: &mut View, happening: &Happening) -> Result<(), Error> {
        self.stacks.happen(view, happening)?;
        self.take_changes(view.is_shown());
        Ok(())
    }

    fn end(&mut self, _: &mut View) -> Result<(), Error> {
        while self.stacks.end_a_thread() {
            self.take_changes(false);
        }
        Ok(())
    }
}

pub struct CallGraph<'a> {
    code: Code<'a>,
    tree: Tree,
    arcs: FxHashMap<(Option<SiteId>, SiteId), Arc>,
}

impl<'a> CallGraph<'a> {
    pub fn new(stage: &'a Stage) -> Result<Self, Error> {
        let graph = Self::collect(stage)?;
        let has_run = graph.tree.nodes.iter().any(|node| node.weight != 0);
        has_run.then_some(graph).ok_or_else(|| super::nothing(stage, false))
    }

    fn collect(stage: &'a Stage) -> Result<Self, Error> {
        let mut collector = Collector { stacks: Stacks::new(true, true), arcs: FxHashMap::default() };
        let (code, _) = follow(stage, &mut collector)?;
        Ok(Self { code, tree: collector.stacks.tree.unwrap_or_default(), arcs: collector.arcs })
    }

    /// What the stack of a selected instruction takes as text.
    pub(crate) fn mean_stack_bytes(stage: &'a Stage) -> Result<u64, Error> {
        let (Self { code, tree, .. }, mut instructions, mut bytes) = (Self::collect(stage)?, 0, 0);
        for (depth, node, total) in tree.walk(|function| function) {
            match depth {
                0 => instructions += u128::from(total),
                1..=Tree::SHOWN_DEPTH => {
                    bytes += u128::from(total) * (code.function(node.function).title.len() as u128 + 1)
                }
                _ => {}
            }
        }
        Ok((bytes / instructions.max(1)).try_into().unwrap_or(u64::MAX))
    }

    /// A row for each function. An instruction counts once for a function, however often that is on its stack.
    pub fn table(&self) -> Table {
        let (mut rows, mut stack) = (FxHashMap::<FunctionId, [u64; 3]>::default(), Vec::new());
        let mut depths = FxHashMap::<FunctionId, usize>::default();
        for (depth, node, total) in self.tree.walk(|function| function) {
            stack.drain(depth..).for_each(|left| *depths.entry(left).or_default() -= 1);
            stack.push(node.function);
            let (own_depth, [inclusive, own, _]) =
                (depths.entry(node.function).or_default(), rows.entry(node.function).or_default());
            *inclusive += if *own_depth == 0 { total } else { 0 };
            (*own, *own_depth) = (*own + node.weight, *own_depth + 1);
        }
        // A thread starts in the middle of the function that has made it.
        let is_call = |&(from, start): &(Option<_>, _)| from.is_some() || self.code.source(start).is_entry;
        for (&(_, start), arc) in self.arcs.iter().filter(|(ends, _)| is_call(ends)) {
            rows.entry(self.code.source(start).function).and_modify(|[.., calls]| *calls += arc.count);
        }

        let mut rows: Vec<_> =
            rows.into_iter().map(|(function, figures)| (figures, self.code.function(function))).collect();
        rows.sort_by_key(|([inclusive, ..], function)| {
            (Reverse(*inclusive), function.title.clone(), function.module)
        });
        let whole = self.tree.nodes.iter().map(|node| node.weight).sum();
        let mut table =
            Table::ranked(&["inclusive", "instructions", "calls", "function", "module"]).with_whole(whole);
        for (figures, function) in rows {
            let Some(module) = function.module else { continue };
            let names = [
                if function.has_name { Cell::text(function.title) } else { Cell::Null },
                Cell::text(&self.code.module(module).module.name),
            ];
            table.push(figures.map(Cell::Count).into_iter().chain(names));
        }
        table
    }

    /// An SVG file.
    pub fn flame_graph(&self) -> String {
        super::flamegraph::draw(&self.tree, &self.code)
    }

    /// Those from one selected instruction to another.
    pub fn calls(&self) -> Vec<Call> {
        let place = |site: SiteId| {
            let (own, module) = (&self.code[site], self.code.module_of(site));
            own.is_selected.then(|| Place {
                module: module.module.clone(),
                section: self.code.section_of(site).map(str::to_owned),
                address: own.address,
            })
        };
        let call = |(&(from, to), arc): (&(Option<_>, _), &Arc)| {
            Some(Call {
                from: place(from?)?,
                to: place(to)?,
                count: arc.count,
                instructions: arc.instructions,
            })
        };
        self.arcs.iter().filter_map(call).collect()
    }
}
