//! A model of a CPU's caches, TLBs and branch prediction. `docs/profiles.md` says what it can and cannot tell.
//!
//! The first-level caches and the TLBs go by address space and virtual address, the last level by physical address.

mod cache;
mod predictor;

use std::fmt;

use tracer::{Access, LoggedPath, Machine, PAGE_SIZE, Ran, VirtualAddress};

use self::cache::Cache;
pub use self::cache::Geometry;
use self::predictor::Predictor;
use super::costs::{Cost, Costs};
use crate::follow::{Code, Flow, SiteId};

const HUGE_PAGE_BITS: u32 = 21;
/// Keeps the number of a huge page from those of the small ones.
const HUGE: u64 = 1 << 60;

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

/// What a path gives the model to do whatever its operands, each with the index of its instruction.
pub(super) struct Plan {
    /// Where in the page an instruction begins or ends, if that is in another line than the one before.
    fetches: Vec<(u8, u16)>,
    conditionals: Vec<(u8, u16)>,
    /// That of the last instruction.
    flow: Flow,
    end: u64,
}

pub(super) struct Simulator {
    i1: Cache,
    d1: Cache,
    ll: Cache,
    itlb: Cache,
    dtlb: Cache,
    predictor: Predictor,
    /// What tells the running address space's lower half from those of the others.
    space: u64,
}

impl Simulator {
    pub(super) fn new(model: &Model) -> Self {
        let [i1, d1, ll, itlb, dtlb] = [model.i1, model.d1, model.ll, model.itlb, model.dtlb].map(Cache::new);
        Self { i1, d1, ll, itlb, dtlb, predictor: Predictor::new(), space: 0 }
    }

    pub(super) fn switch_to(&mut self, space: coverage_db::SpaceId) {
        self.space = u64::from(space.0 & 0xffff) << 47;
    }

    #[inline(always)]
    fn tagged(&self, address: u64) -> u64 {
        if address.cast_signed() < 0 { address } else { address | self.space }
    }

    pub(super) fn plan(&self, code: &Code, path: &LoggedPath, sites: &[SiteId]) -> Plan {
        let (mut fetches, mut conditionals, mut end) = (Vec::<(u8, u16)>::new(), Vec::new(), 0);
        for ((index, instruction), &site) in (0..).zip(&path.instructions).zip(sites) {
            end =
                instruction.offset + u16::try_from(instruction.bytes.as_slice().len()).expect("it is short");
            for offset in [instruction.offset, end.saturating_sub(1)] {
                let is_new = fetches
                    .last()
                    .is_none_or(|last| last.1 >> self.i1.line_bits != offset >> self.i1.line_bits);
                fetches.extend(is_new.then_some((index, offset)));
            }
            conditionals
                .extend((code[site].flow == Flow::Conditional).then_some((index, instruction.offset)));
        }
        Plan {
            fetches,
            conditionals,
            flow: sites.last().map_or(Flow::Next, |&site| code[site].flow),
            end: end.into(),
        }
    }

    /// Fetches the instructions and predicts their branches. `charge` hears of each miss, with its instruction.
    #[inline(always)]
    pub(super) fn run(
        &mut self,
        machine: &Machine,
        ran: &Ran,
        plan: &Plan,
        mut charge: impl FnMut(usize, Cost),
    ) {
        let (page, mut missed) = (self.tagged(ran.page), None);
        if tlb_misses(&mut self.itlb, machine, ran.page, page) {
            charge(0, Cost::ItlbMisses);
        }
        for &(index, offset) in plan.fetches.iter().take_while(|it| usize::from(it.0) < ran.len) {
            if self.i1.misses(page.wrapping_add(offset.into()) >> self.i1.line_bits) {
                let misses_last =
                    self.ll.misses((ran.path.physical_page.0 + u64::from(offset)) >> self.ll.line_bits);
                // An instruction in two lines misses once.
                if missed.replace(index) != Some(index) {
                    charge(index.into(), Cost::I1Misses);
                    misses_last.then(|| charge(index.into(), Cost::LlMisses));
                }
            }
        }
        for &(index, offset) in plan.conditionals.iter().take_while(|it| usize::from(it.0) < ran.len) {
            if self.predictor.conditional(ran.page + u64::from(offset), ran.is_taken(index.into())) {
                charge(index.into(), Cost::BranchMisses);
            }
        }
        if plan.flow == Flow::Next || ran.len != ran.path.instructions.len() {
            return;
        }
        let next = ran.page.wrapping_add(plan.end);
        if matches!(plan.flow, Flow::Call | Flow::IndirectCall) {
            self.predictor.call(next);
        }
        let is_wrong = match (plan.flow, ran.target()) {
            (Flow::IndirectJump | Flow::IndirectCall, Some(target)) => self.predictor.indirect(next, target),
            (Flow::Return, Some(target)) => self.predictor.return_to(target),
            _ => false,
        };
        if is_wrong {
            charge(ran.len - 1, Cost::BranchMisses);
        }
    }

    #[inline(always)]
    pub(super) fn access(&mut self, machine: &Machine, access: &Access, costs: &mut Costs) {
        let first = self.tagged(access.address);
        let last = first.wrapping_add(u64::from(access.size) * u64::from(access.count) - 1);
        costs[Cost::DtlbMisses] += u64::from(tlb_misses(&mut self.dtlb, machine, access.address, first));
        let line = first >> self.d1.line_bits;
        if line != last >> self.d1.line_bits {
            self.access_lines(access, line..=last >> self.d1.line_bits, costs);
        } else if self.d1.misses(line) {
            costs[Cost::D1Misses] += 1;
            costs[Cost::LlMisses] += u64::from(self.ll.misses(access.physical >> self.ll.line_bits));
        }
    }

    /// An element misses once, however many lines it is in.
    #[inline(never)]
    fn access_lines(&mut self, access: &Access, lines: std::ops::RangeInclusive<u64>, costs: &mut Costs) {
        let (mut first_level, mut last_level) = (0, 0);
        for (_, distance) in lines.zip(0u64..).filter(|&(line, _)| self.d1.misses(line)).collect::<Vec<_>>() {
            first_level += 1;
            last_level += u64::from(
                self.ll.misses((access.physical + (distance << self.d1.line_bits)) >> self.ll.line_bits),
            );
        }
        costs[Cost::D1Misses] += u64::min(first_level, access.count.into());
        costs[Cost::LlMisses] += u64::min(last_level, access.count.into());
    }
}

#[inline(always)]
fn tlb_misses(tlb: &mut Cache, machine: &Machine, address: u64, tagged: u64) -> bool {
    let (small, huge) = (tagged / PAGE_SIZE, HUGE | tagged >> HUGE_PAGE_BITS);
    !tlb.is_latest(small) && !tlb.is_latest(huge) && tlb_misses_slowly(tlb, machine, address, [small, huge])
}

#[inline(never)]
fn tlb_misses_slowly(tlb: &mut Cache, machine: &Machine, address: u64, [small, huge]: [u64; 2]) -> bool {
    let is_huge =
        || tlb.has(huge) || machine.page_size(VirtualAddress(address)).is_some_and(|size| size > PAGE_SIZE);
    tlb.misses(if !tlb.has(small) && is_huge() { huge } else { small })
}
