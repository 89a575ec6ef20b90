//! A model of a CPU's caches, TLBs and branch prediction. `docs/profiles.md` says what it can and cannot tell.
//!
//! The first-level caches and the TLBs go by address space and virtual address, the last level by physical address.
//! So only what misses the first level needs a TLB.

mod batch;
mod cache;
mod pipeline;
mod predictor;

use std::fmt;

use tracer::{Access, LoggedPath, Machine, Ran};

use self::batch::{Tag, Use};
pub use self::cache::Geometry;
use self::pipeline::Pipeline;
use self::predictor::Targets;
use super::costs::{Cost, Costs};
use crate::follow::{Code, Flow, SiteId};

/// The row of what is not shown.
pub(super) const NO_ROW: u32 = u32::MAX;

#[derive(Debug, Clone, Copy)]
pub struct Model {
    pub i1: Geometry,
    pub d1: Geometry,
    pub ll: Geometry,
    pub itlb: Geometry,
    pub dtlb: Geometry,
    /// Whether it also runs the processes, rings and contexts outside the selection.
    pub has_whole_system: bool,
}

impl fmt::Display for Model {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for (name, it) in [("i1", self.i1), ("d1", self.d1), ("ll", self.ll)] {
            write!(f, "--{name} {},{},{} ", it.lines * it.line_bytes, it.ways, it.line_bytes)?;
        }
        write!(
            f,
            "--itlb {},{} --dtlb {},{}",
            self.itlb.lines, self.itlb.ways, self.dtlb.lines, self.dtlb.ways
        )
    }
}

/// Whom a miss is charged to.
#[derive(Clone, Copy)]
pub(super) struct Payer {
    /// That of the instruction's site, if it is selected.
    pub(super) row: u32,
    /// That of the record with the address: of the page, or of an access.
    pub(super) word: u16,
}

/// A use, whose address counts from the payer's word.
#[derive(Clone, Copy)]
struct Probe {
    from_word: Use,
    payer: Payer,
}

/// What a path gives the model to do.
pub(super) struct Plan {
    probes: Box<[Probe]>,
    /// Of the last instruction: its row, what it does, and where in the page it ends.
    row: u32,
    flow: Flow,
    end: u16,
}

/// How much of a plan the first instructions of its path take.
#[derive(Clone, Copy, Default)]
pub(super) struct Extent {
    probes: u16,
    is_whole: bool,
}

pub(super) struct Simulator {
    pipeline: Pipeline,
    predictor: Targets,
    /// Those of the first level, for instructions and for data.
    line_bytes: [u64; 2],
}

impl Simulator {
    pub(super) fn new(model: &Model) -> Self {
        Self {
            pipeline: Pipeline::new(model),
            predictor: Targets::new(),
            line_bytes: [model.i1.line_bytes, model.d1.line_bytes],
        }
    }

    /// Counts all misses so far. Call whenever the kernel is entered or left, or the thread changes, and last.
    pub(super) fn settle(&mut self, machine: &Machine, rows: &mut [Costs]) {
        self.pipeline.settle(machine, rows);
    }

    /// Call only when it is settled.
    pub(super) fn switch_to(&mut self, space: coverage_db::SpaceId) {
        self.pipeline.tag = Tag::of(space);
    }

    /// With the extent up to each instruction.
    pub(super) fn plan(&self, code: &Code, path: &LoggedPath, sites: &[SiteId]) -> (Plan, Vec<Extent>) {
        let (mut probes, mut extents, mut fetched, mut row, mut end) =
            (Vec::new(), Vec::new(), None, NO_ROW, 0);
        let line_of = |offset: u16| u64::from(offset) / self.line_bytes[0];
        for ((index, instruction), &site) in (0..).zip(&path.instructions).zip(sites) {
            row = u32::try_from(site.index()).ok().filter(|_| code[site].is_selected).unwrap_or(NO_ROW);
            let (offset, bytes) = (instruction.offset, instruction.bytes.as_slice().len());
            let span = u8::try_from(bytes - 1).expect("it is short");
            let (last, is_conditional) = (offset + u16::from(span), code[site].flow == Flow::Conditional);
            // Fetching a line again changes nothing.
            let before = fetched.replace(line_of(last));
            let from_word = match before == Some(line_of(offset)) {
                _ if is_conditional => Some(Use::new(
                    offset.into(),
                    span,
                    Use::CONDITIONAL | (u8::from(instruction.taken) * Use::TAKEN),
                )),
                true => (before != fetched).then(|| Use::new(last.into(), 0, 0)),
                false => Some(Use::new(offset.into(), span, 0)),
            };
            probes.extend(
                from_word.map(|from_word| Probe { from_word, payer: Payer { row, word: Ran::PAGE_WORD } }),
            );
            for slot in path.accesses.iter().filter(|slot| slot.instruction == index && !slot.rewrites) {
                probes.push(Probe {
                    from_word: Use::new(0, slot.size - 1, Use::DATA),
                    payer: Payer { row, word: slot.address },
                });
            }
            let is_whole = usize::from(index) + 1 == sites.len();
            extents.push(Extent { probes: probes.len().try_into().expect("paths are short"), is_whole });
            end = last + 1;
        }
        let flow = sites.last().map_or(Flow::Next, |&site| code[site].flow);
        (Plan { probes: probes.into(), row, flow, end }, extents)
    }

    /// Runs all but the [other accesses](Ran::other_accesses).
    #[inline(always)]
    pub(super) fn run(
        &mut self,
        machine: &Machine,
        ran: &Ran,
        (plan, extent): (&Plan, Extent),
        rows: &mut [Costs],
        row_of: impl Fn(Payer) -> u32,
    ) {
        self.pipeline.go_on(machine, rows);
        let (Pipeline { uses, payers, len, .. }, probes) =
            (&mut self.pipeline, &plan.probes[..extent.probes.into()]);
        let places = *len..*len + probes.len();
        *len = places.end;
        let (uses, payers) = (&mut uses[places.clone()], &mut payers[places]);
        for ((it, row), probe) in uses.iter_mut().zip(payers).zip(probes) {
            (*it, *row) = (probe.from_word.moved_by(ran.word(probe.payer.word)), row_of(probe.payer));
        }
        uses.last_mut().into_iter().for_each(|last| last.turn_if(ran.turns_off));
        if !extent.is_whole {
            return;
        }
        let next = ran.page.wrapping_add(plan.end.into());
        let is_wrong = match plan.flow {
            Flow::Return => ran.target().is_some_and(|target| self.predictor.return_to(target)),
            Flow::IndirectJump | Flow::IndirectCall => {
                ran.target().is_some_and(|target| self.predictor.indirect(next, target))
            }
            _ => false,
        };
        if matches!(plan.flow, Flow::Call | Flow::IndirectCall) {
            self.predictor.call(next);
        }
        if is_wrong
            && let Some(costs) = rows.get_mut(row_of(Payer { row: plan.row, word: Ran::PAGE_WORD }) as usize)
        {
            costs[Cost::BranchMisses] += 1;
        }
    }

    pub(super) fn access(&mut self, machine: &Machine, access: &Access, rows: &mut [Costs], row: u32) {
        let (bytes, line_bytes) = (u64::from(access.size) * u64::from(access.count), self.line_bytes[1]);
        let mut add = |it| {
            self.pipeline.go_on(machine, rows);
            let Pipeline { uses, payers, len, .. } = &mut self.pipeline;
            (uses[*len], payers[*len], *len) = (it, row, *len + 1);
        };
        match u8::try_from(bytes.saturating_sub(1)).ok().filter(|_| access.count == 1) {
            Some(span) => add(Use::new(access.address, span, Use::DATA)),
            // Each of their lines may miss.
            None => {
                let lines = 0..(access.address % line_bytes + bytes).div_ceil(line_bytes);
                lines.for_each(|line| {
                    add(Use::new(access.address & !(line_bytes - 1), 0, Use::DATA)
                        .moved_by(line * line_bytes))
                });
            }
        }
    }
}
