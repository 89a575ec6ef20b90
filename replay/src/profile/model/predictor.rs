//! Branch prediction: gshare for conditional jumps, a table of targets for indirect ones, and a stack for returns.

use super::batch::{ROOM, Use};
use crate::profile::costs::{Cost, Costs};

const COUNTERS: usize = 1 << 14;
const HISTORY_BITS: u32 = 12;
const TARGETS: usize = 1 << 12;
const RETURNS: usize = 32;

pub(super) struct Directions {
    /// From 0 to 3. The upper two mean "taken".
    counters: Box<[u8; COUNTERS]>,
    history: u64,
    /// Room for the indices of the conditional jumps of a batch.
    jumps: Vec<u16>,
    /// The indices of those that were mispredicted.
    surprises: Vec<u16>,
}

#[expect(clippy::cast_possible_truncation, reason = "a hash is cut to an index, and a batch is short")]
impl Directions {
    pub(super) fn new() -> Self {
        Self { counters: Box::new([1; _]), history: 0, jumps: vec![0; ROOM], surprises: Vec::new() }
    }

    pub(super) fn predict(&mut self, uses: &[Use]) {
        let (mut jumps, mut count) = (std::mem::take(&mut self.jumps), 0);
        // With no branch, as the kinds come in no order that the host could learn.
        for (index, it) in uses.iter().enumerate() {
            jumps[count] = index as u16;
            count += usize::from(it.has(Use::CONDITIONAL));
        }
        for &index in &jumps[..count] {
            let jump = uses[usize::from(index)];
            if self.is_wrong(jump.address(), jump.has(Use::TAKEN)) {
                self.surprises.push(index);
            }
        }
        self.jumps = jumps;
    }

    /// `payers` has a row for each of the uses that were last predicted.
    pub(super) fn charge(&mut self, payers: &[u32], rows: &mut [Costs]) {
        for index in self.surprises.drain(..) {
            let costs = rows.get_mut(payers[usize::from(index)] as usize);
            costs.into_iter().for_each(|costs| costs[Cost::BranchMisses] += 1);
        }
    }

    /// Predicts a jump, and learns from it.
    #[inline(always)]
    fn is_wrong(&mut self, ip: u64, is_taken: bool) -> bool {
        /// What each counter becomes if the jump is not taken, and then if it is, in two bits from the lowest on.
        const NEXT: u32 = 0b11_11_10_01_10_01_00_00;
        let counter =
            &mut self.counters[(ip ^ self.history << (COUNTERS.ilog2() - HISTORY_BITS)) as usize % COUNTERS];
        self.history = self.history << 1 | u64::from(is_taken);
        let next = NEXT >> (8 * u8::from(is_taken) + 2 * (*counter & 3)) & 3;
        (std::mem::replace(counter, next as u8) >= 2) != is_taken
    }
}

pub(super) struct Targets {
    targets: Box<[u64; TARGETS]>,
    /// A hash of the last two indirect targets.
    path: u64,
    returns: [u64; RETURNS],
    depth: usize,
}

#[expect(clippy::cast_possible_truncation, reason = "a hash is cut to an index")]
impl Targets {
    pub(super) fn new() -> Self {
        Self { targets: Box::new([0; _]), path: 0, returns: [0; _], depth: 0 }
    }

    /// Returns whether the prediction was wrong, as [`return_to`](Self::return_to) does.
    #[inline]
    pub(super) fn indirect(&mut self, ip: u64, target: u64) -> bool {
        let entry = &mut self.targets[(ip ^ self.path) as usize % TARGETS];
        self.path = (self.path << (TARGETS.ilog2() / 2) ^ target >> 2 ^ target >> 8) % TARGETS as u64;
        std::mem::replace(entry, target) != target
    }

    #[inline]
    pub(super) fn call(&mut self, return_address: u64) {
        self.depth = (self.depth + 1) % RETURNS;
        self.returns[self.depth] = return_address;
    }

    #[inline]
    pub(super) fn return_to(&mut self, target: u64) -> bool {
        let predicted = self.returns[self.depth];
        self.depth = (self.depth + RETURNS - 1) % RETURNS;
        predicted != target
    }
}
