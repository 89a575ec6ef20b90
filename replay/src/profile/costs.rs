//! The figures of a row: exact ones, and apart from them those of the model.

use std::ops::{AddAssign, Index, IndexMut};

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Cost {
    Instructions,
    Reads,
    Writes,
    I1Misses,
    D1Misses,
    LlMisses,
    ItlbMisses,
    DtlbMisses,
    BranchMisses,
}

/// Each with its name for programs and for people, and the cycles that it takes.
pub(super) const MODELLED: [(Cost, [&str; 2], u64); 6] = [
    (Cost::I1Misses, ["modelled_i1_misses", "~i1"], 10),
    (Cost::D1Misses, ["modelled_d1_misses", "~d1"], 10),
    (Cost::LlMisses, ["modelled_ll_misses", "~ll"], 100),
    (Cost::ItlbMisses, ["modelled_itlb_misses", "~itlb"], 20),
    (Cost::DtlbMisses, ["modelled_dtlb_misses", "~dtlb"], 20),
    (Cost::BranchMisses, ["modelled_branch_misses", "~branch"], 15),
];

#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub(super) struct Costs([u64; Cost::BranchMisses as usize + 1]);

impl Costs {
    pub(super) fn accesses(&self) -> u64 {
        self[Cost::Reads] + self[Cost::Writes]
    }

    pub(super) fn cycles(&self) -> u64 {
        self[Cost::Instructions] + MODELLED.iter().map(|&(cost, _, cycles)| self[cost] * cycles).sum::<u64>()
    }
}

impl Index<Cost> for Costs {
    type Output = u64;

    #[inline(always)]
    fn index(&self, cost: Cost) -> &u64 {
        &self.0[cost as usize]
    }
}

impl IndexMut<Cost> for Costs {
    #[inline(always)]
    fn index_mut(&mut self, cost: Cost) -> &mut u64 {
        &mut self.0[cost as usize]
    }
}

impl AddAssign for Costs {
    fn add_assign(&mut self, other: Self) {
        self.0.iter_mut().zip(other.0).for_each(|(sum, more)| *sum += more);
    }
}
