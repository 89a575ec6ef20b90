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

use self::batch::{Kind, Shape, Tag, Use};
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

/// A use of the bytes at a record's word plus an offset.
#[derive(Clone, Copy)]
struct Probe {
    row: u32,
    shape: Shape,
    word: u16,
    offset: u16,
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
    /// That of the first-level cache of instructions.
    line_bytes: u64,
}

impl Simulator {
    pub(super) fn new(model: &Model) -> Self {
        Self { pipeline: Pipeline::new(model), predictor: Targets::new(), line_bytes: model.i1.line_bytes }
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
        let line_of = |offset: u16| u64::from(offset) / self.line_bytes;
        for ((index, instruction), &site) in (0..).zip(&path.instructions).zip(sites) {
            row = u32::try_from(site.index()).ok().filter(|_| code[site].is_selected).unwrap_or(NO_ROW);
            let (offset, is_taken) = (instruction.offset, instruction.taken);
            let span = u16::try_from(instruction.bytes.as_slice().len() - 1).expect("it is short");
            let kind = if code[site].flow == Flow::Conditional { Kind::Conditional } else { Kind::Fetch };
            // Fetching a line again changes nothing.
            let last = fetched.replace(line_of(offset + span));
            if kind == Kind::Conditional || last != fetched || last != Some(line_of(offset)) {
                let is_begun = kind == Kind::Fetch && last == Some(line_of(offset));
                let (offset, span) = if is_begun { (offset + span, 0) } else { (offset, span) };
                probes.push(Probe {
                    row,
                    shape: Shape { span, kind, is_taken },
                    word: Ran::PAGE_WORD,
                    offset,
                });
            }
            for slot in path.accesses.iter().filter(|slot| slot.instruction == index && !slot.rewrites) {
                let shape = Shape { span: u16::from(slot.size) - 1, kind: Kind::Element, is_taken: false };
                probes.push(Probe { row, shape, word: slot.address, offset: 0 });
            }
            let is_whole = usize::from(index) + 1 == sites.len();
            extents.push(Extent { probes: probes.len().try_into().expect("paths are short"), is_whole });
            end = offset + span + 1;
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
        let (uses, probes) = (&mut self.pipeline.uses, &plan.probes[..extent.probes.into()]);
        for (place, &Probe { row, shape, word, offset }) in
            uses.room[uses.len..][..probes.len()].iter_mut().zip(probes)
        {
            *place = Use {
                address: ran.word(word).wrapping_add(offset.into()),
                row: row_of(Payer { row, word }),
                shape,
            };
        }
        uses.len += probes.len();
        uses.room[uses.len - 1].shape.is_taken ^= ran.turns_off;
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
        self.pipeline.go_on(machine, rows);
        let kind = if access.count == 1 { Kind::Element } else { Kind::Elements };
        let shape = Shape { span: (access.size * access.count).saturating_sub(1), kind, is_taken: false };
        let uses = &mut self.pipeline.uses;
        uses.room[uses.len] = Use { address: access.address, row, shape };
        uses.len += 1;
    }
}
