//! A model of a CPU's caches, TLBs and branch prediction. `docs/profiles.md` says what it can and cannot tell.
//!
//! The first-level caches and the TLBs go by address space and virtual address, the last level by physical address.
//! A TLB is not asked about the line that its cache has last used in a set.

mod cache;
mod predictor;

use std::fmt;

use tracer::{Access, LoggedPath, Machine, PAGE_SIZE, Ran, VirtualAddress};

use self::cache::Cache;
pub use self::cache::Geometry;
use self::predictor::Predictor;
use super::costs::{Cost, Costs};
use crate::follow::{Code, Flow, SiteId};

const NO_LINE: u64 = u64::MAX;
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

/// A fetch or an access: the bytes from a record's word plus `first` to that plus `last`.
#[derive(Clone, Copy)]
struct Probe {
    word: u16,
    first: u16,
    last: u16,
    instruction: u8,
    is_data: bool,
}

#[derive(Clone, Copy)]
struct Conditional {
    offset: u16,
    instruction: u8,
    is_taken: bool,
}

/// What a path gives the model to do.
pub(super) struct Plan {
    probes: Box<[Probe]>,
    conditionals: Box<[Conditional]>,
    /// Of the last instruction: what it does, and where in the page it ends.
    flow: Flow,
    end: u16,
}

/// How much of a plan the first instructions of its path take.
#[derive(Clone, Copy, Default)]
pub(super) struct Extent {
    probes: u16,
    conditionals: u8,
    is_whole: bool,
}

/// The first level and the TLB, for instructions or for data.
struct Side {
    cache: Cache,
    tlb: Cache,
    /// By set: the line that was last used, unless the address space has changed since. Using it again changes
    /// nothing, and most uses are such.
    latest: Box<[u64]>,
    misses: [Cost; 2],
}

impl Side {
    #[inline(always)]
    #[expect(clippy::cast_possible_truncation, reason = "a geometry is bounded")]
    fn latest(&mut self, address: u64) -> &mut u64 {
        &mut self.latest[(address >> self.cache.line_bits & self.cache.set_mask) as usize]
    }
}

pub(super) struct Simulator {
    sides: [Side; 2],
    ll: Cache,
    predictor: Predictor,
    /// What tells the running address space's lower half from those of the others.
    space: u64,
}

impl Simulator {
    pub(super) fn new(model: &Model) -> Self {
        let side = |cache: Geometry, tlb, misses| {
            let latest = (0..cache.lines / cache.ways).map(|_| NO_LINE).collect();
            Side { cache: Cache::new(cache), tlb: Cache::new(tlb), latest, misses }
        };
        let sides = [
            side(model.i1, model.itlb, [Cost::I1Misses, Cost::ItlbMisses]),
            side(model.d1, model.dtlb, [Cost::D1Misses, Cost::DtlbMisses]),
        ];
        Self { sides, ll: Cache::new(model.ll), predictor: Predictor::new(), space: 0 }
    }

    pub(super) fn switch_to(&mut self, space: coverage_db::SpaceId) {
        let space = u64::from(space.0 & 0xffff) << 47;
        if std::mem::replace(&mut self.space, space) != space {
            self.sides.iter_mut().for_each(|side| side.latest.fill(NO_LINE));
        }
    }

    /// With the extent up to each instruction.
    pub(super) fn plan(&self, code: &Code, path: &LoggedPath, sites: &[SiteId]) -> (Plan, Vec<Extent>) {
        let (mut probes, mut conditionals, mut extents, mut fetched) =
            (Vec::new(), Vec::new(), Vec::new(), None);
        let (line_bits, mut end) = (self.sides[0].cache.line_bits, 0);
        for ((index, instruction), &site) in (0..).zip(&path.instructions).zip(sites) {
            end =
                instruction.offset + u16::try_from(instruction.bytes.as_slice().len()).expect("it is short");
            let (first, last) = (instruction.offset, end - 1);
            // Where it begins in the line before, that has just been fetched.
            let first = if fetched == Some(first >> line_bits) { last } else { first };
            if fetched.replace(last >> line_bits) != Some(first >> line_bits) {
                probes.push(Probe { word: Ran::PAGE_WORD, first, last, instruction: index, is_data: false });
            }
            let slots = path.accesses.iter().filter(|slot| slot.instruction == index && !slot.rewrites);
            probes.extend(slots.map(|slot| Probe {
                word: slot.address,
                first: 0,
                last: u16::from(slot.size) - 1,
                instruction: index,
                is_data: true,
            }));
            if code[site].flow == Flow::Conditional {
                conditionals.push(Conditional {
                    offset: instruction.offset,
                    instruction: index,
                    is_taken: instruction.taken,
                });
            }
            let (probes, conditionals) = (probes.len().try_into(), conditionals.len().try_into());
            let (probes, conditionals) = probes.ok().zip(conditionals.ok()).expect("paths are short");
            extents.push(Extent { probes, conditionals, is_whole: usize::from(index) + 1 == sites.len() });
        }
        let flow = sites.last().map_or(Flow::Next, |&site| code[site].flow);
        (Plan { probes: probes.into(), conditionals: conditionals.into(), flow, end }, extents)
    }

    /// Runs all but the [other accesses](Ran::other_accesses). `charge` hears of each miss with the index of its
    /// instruction, and for data the word with its address.
    #[inline(always)]
    pub(super) fn run(
        &mut self,
        machine: &Machine,
        ran: &Ran,
        (plan, extent): (&Plan, Extent),
        mut charge: impl FnMut(u8, Option<u16>, Cost),
    ) {
        for probe in &plan.probes[..extent.probes.into()] {
            let (side, base) = (&mut self.sides[usize::from(probe.is_data)], ran.word(probe.word));
            let (first, last) = (base.wrapping_add(probe.first.into()), base.wrapping_add(probe.last.into()));
            if *side.latest(first) != last >> side.cache.line_bits {
                let physical = if probe.is_data {
                    ran.physical(probe.word)
                } else {
                    ran.path.physical_page.0 + u64::from(probe.first)
                };
                let misses = self.use_lines(machine, probe.is_data, [first, last, physical]);
                if misses != [0; 3] {
                    let [own, tlb] = self.sides[usize::from(probe.is_data)].misses;
                    // It misses once, however many lines it is in.
                    let costs =
                        [own, tlb, Cost::LlMisses].into_iter().zip(misses).filter(|&(_, count)| count != 0);
                    costs.for_each(|(cost, _)| {
                        charge(probe.instruction, probe.is_data.then_some(probe.word), cost)
                    });
                }
            }
        }
        let turning = if ran.turns_off { ran.len - 1 } else { usize::MAX };
        for jump in &plan.conditionals[..extent.conditionals.into()] {
            let is_taken = jump.is_taken != (usize::from(jump.instruction) == turning);
            if self.predictor.conditional(ran.page.wrapping_add(jump.offset.into()), is_taken) {
                charge(jump.instruction, None, Cost::BranchMisses);
            }
        }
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
        if is_wrong {
            charge((ran.len - 1).try_into().expect("paths are short"), None, Cost::BranchMisses);
        }
    }

    /// Returns its misses. An element has at most one of each kind.
    pub(super) fn access(&mut self, machine: &Machine, access: &Access) -> Costs {
        let (mut costs, bytes) = (Costs::default(), u64::from(access.size) * u64::from(access.count));
        let misses = self.use_lines(
            machine,
            true,
            [access.address, access.address.wrapping_add(bytes - 1), access.physical],
        );
        for (cost, count) in [Cost::D1Misses, Cost::DtlbMisses, Cost::LlMisses].into_iter().zip(misses) {
            costs[cost] = count.min(access.count).into();
        }
        costs
    }

    /// Returns how many missed the first level, the TLB and the last level.
    #[inline(never)]
    fn use_lines(&mut self, machine: &Machine, is_data: bool, [first, last, physical]: [u64; 3]) -> [u16; 3] {
        let (side, space) =
            (&mut self.sides[usize::from(is_data)], if first.cast_signed() < 0 { 0 } else { self.space });
        let (line_bits, mut address) = (side.cache.line_bits, first);
        let mut misses = [0, tlb_misses(&mut side.tlb, machine, first, first | space).into(), 0];
        loop {
            *side.latest(address) = address >> line_bits;
            if side.cache.misses((address | space) >> line_bits) {
                misses[0] += 1;
                misses[2] += u16::from(
                    self.ll.misses(physical.wrapping_add(address.wrapping_sub(first)) >> self.ll.line_bits),
                );
            }
            if address >> line_bits == last >> line_bits {
                return misses;
            }
            address = address.wrapping_add(1 << line_bits);
        }
    }
}

#[inline(always)]
fn tlb_misses(tlb: &mut Cache, machine: &Machine, address: u64, tagged: u64) -> bool {
    let (small, huge) = (tagged / PAGE_SIZE, HUGE | tagged >> HUGE_PAGE_BITS);
    let is_huge =
        || tlb.has(huge) || machine.page_size(VirtualAddress(address)).is_some_and(|size| size > PAGE_SIZE);
    !tlb.is_latest(small) && tlb.misses(if !tlb.has(small) && is_huge() { huge } else { small })
}
