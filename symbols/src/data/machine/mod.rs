//! Follows values through a function's machine code, knowing nothing of variables or types.
//!
//! At each instruction every register is a sum of unknowns, and some places in memory are known to hold one.
//! All of that is true of the moment itself, on every path to it. So two things with one sum are equal, and
//! a name for one is a name for the other.

mod decoding;
mod graph;
mod patches;
mod state;
mod sums;

use std::ops::Range;

use iced_x86::InstructionInfoFactory;

pub(super) use self::decoding::Decoded;
use self::graph::Block;
pub(super) use self::patches::Patches;
pub(super) use self::state::{FRAME_POINTER, STACK_POINTER, State, slot, slot_of_dwarf, writes};
use self::state::{SLOTS, Step};
pub(super) use self::sums::{Extensions, Sum, Unknown};
use super::image::Image;

const MAX_CODE_BYTES: u64 = 1 << 20;
/// After so many, loops keep no register.
const MAX_PASSES: usize = 6;

pub(super) struct Flow {
    code: Vec<Decoded>,
    blocks: Vec<Block>,
    /// At the start of each block, unless nothing is known.
    states: Vec<Option<Box<State>>>,
    pub(super) extensions: Extensions,
}

/// One instruction, and what holds around it.
pub(super) struct Moment<'a> {
    pub(super) decoded: &'a Decoded,
    pub(super) before: State,
    pub(super) after: State,
    /// Of the explicit memory operand.
    pub(super) address: Option<Sum>,
    /// The function goes on after it.
    pub(super) has_next: bool,
}

impl Flow {
    pub(super) fn new(
        mut ranges: Vec<Range<u64>>,
        image: &Image,
        patches: &Patches,
        is_tail_call: impl Fn(u64) -> bool,
    ) -> Option<Self> {
        ranges.sort_by_key(|range| range.start);
        let are_apart = ranges.windows(2).all(|pair| pair[0].end <= pair[1].start);
        if !are_apart
            || ranges.iter().fold(0u64, |sum, range| sum.saturating_add(range.end - range.start))
                > MAX_CODE_BYTES
        {
            return None;
        }
        let mut code = Vec::new();
        for range in &ranges {
            code.extend(decoding::decode(image, range)?);
        }
        let blocks = graph::blocks(&code, &ranges, image, patches, is_tail_call);
        let mut flow = Self { code, blocks, states: Vec::new(), extensions: Extensions::default() };
        let order = graph::in_order(&flow.blocks);
        let mut changed_by_loop = vec![None; order.len()];
        for pass in 1.. {
            if flow.pass(&order, &mut changed_by_loop) {
                break;
            } else if pass >= MAX_PASSES {
                changed_by_loop.iter_mut().flatten().for_each(|slots| *slots = u32::MAX);
            }
        }
        Some(flow)
    }

    /// Goes through the blocks once. At the head of a loop it assumes that all memory has changed, and the
    /// registers in `changed_by_loop`. Returns whether that was enough, and adds to them otherwise.
    fn pass(&mut self, order: &[usize], changed_by_loop: &mut [Option<u32>]) -> bool {
        let mut factory = InstructionInfoFactory::new();
        let (mut is_done, mut is_settled) = (vec![false; order.len()], true);
        self.states = vec![None; order.len()];
        for &block in order {
            let unknown = self.unknown_at(block);
            if let (Some(state), Some(slots)) = (&mut self.states[block], changed_by_loop[block]) {
                state.contents.clear();
                for slot in (0..SLOTS.into()).filter(|slot| slots >> slot & 1 != 0) {
                    state.registers[slot] = unknown.registers[slot];
                }
            }
            is_done[block] = true;
            let end = self.state_at(block, self.blocks[block].instructions.end, &mut factory);
            for &next in self.blocks[block].successors.iter().filter(|&&next| !self.blocks[next].is_entry) {
                let unknown = self.unknown_at(next);
                match &mut self.states[next] {
                    None if is_done[next] => {}
                    None => self.states[next] = Some(Box::new(end.clone())),
                    Some(state) => {
                        let differs = |&slot: &usize| {
                            ![end.registers[slot], unknown.registers[slot]].contains(&state.registers[slot])
                        };
                        let differing: Vec<_> = (0..SLOTS.into()).filter(differs).collect();
                        if is_done[next] {
                            is_settled &= differing.is_empty() && state.contents.is_empty();
                            *changed_by_loop[next].get_or_insert(0) |=
                                differing.iter().map(|slot| 1 << slot).sum::<u32>();
                        } else {
                            differing
                                .iter()
                                .for_each(|&slot| state.registers[slot] = unknown.registers[slot]);
                            state.contents.retain(|content| end.contents.contains(content));
                        }
                    }
                }
            }
        }
        is_settled
    }

    fn unknown_at(&self, block: usize) -> State {
        let number = self.step(self.blocks[block].instructions.start).number;
        State::unknown(|slot| Unknown::Before(number, slot))
    }

    #[expect(clippy::cast_possible_truncation, reason = "a function has no more than MAX_CODE_BYTES")]
    fn step(&self, index: usize) -> Step<'_> {
        Step { number: index as u32, decoded: &self.code[index], extensions: &self.extensions }
    }

    fn state_at(&self, block: usize, index: usize, factory: &mut InstructionInfoFactory) -> State {
        let mut state = self.states[block].as_deref().cloned().unwrap_or_else(|| self.unknown_at(block));
        for step in (self.blocks[block].instructions.start..index).map(|index| self.step(index)) {
            state.apply(&step, factory.info(&step.decoded.instruction));
        }
        state
    }

    pub(super) fn at(&self, address: u64) -> Option<Moment<'_>> {
        let index = self.code.binary_search_by_key(&address, |it| it.instruction.ip()).ok()?;
        let block = self.blocks.partition_point(|block| block.instructions.end <= index);
        let (step, mut factory) = (self.step(index), InstructionInfoFactory::new());
        let before = self.state_at(block, index, &mut factory);
        let mut after = before.clone();
        after.apply(&step, factory.info(&step.decoded.instruction));
        let has_next = self
            .code
            .get(index + 1)
            .is_some_and(|it| it.instruction.ip() == step.decoded.instruction.next_ip());
        Some(Moment { has_next, decoded: step.decoded, address: before.address(&step), before, after })
    }
}
