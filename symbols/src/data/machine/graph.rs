//! A function's blocks and the ways between them. A way that is missed would let a fact hold where it does
//! not, so whatever might be the target of an indirect jump is an entry, at which nothing is known.

use std::ops::Range;

use iced_x86::{FlowControl, Instruction, Mnemonic, Register};

use super::decoding::Decoded;
use super::patches::Patches;
use crate::data::image::Image;

/// The state at an instruction is worked out from the start of its block.
const MAX_BLOCK: usize = 48;

pub(super) struct Block {
    pub(super) instructions: Range<usize>,
    pub(super) is_entry: bool,
    pub(super) successors: Vec<usize>,
}

/// `code` is sorted. `is_tail_call` tells whether the frame is gone at an address.
pub(super) fn blocks(
    code: &[Decoded],
    ranges: &[Range<u64>],
    image: &Image,
    patches: &Patches,
    is_tail_call: impl Fn(u64) -> bool,
) -> Vec<Block> {
    let index_of = |address: u64| code.binary_search_by_key(&address, |it| it.instruction.ip());
    let mut is_entry = vec![false; code.len() + 1];
    for address in ranges.iter().flat_map(|range| patches.entries_in(range).chain([range.start])) {
        is_entry[index_of(address).unwrap_or_else(|next| next)] = true;
    }
    let mentioned = mentioned_addresses(code);
    let labels: Vec<_> = mentioned
        .iter()
        .filter_map(|&address| index_of(address).ok())
        .filter(|&index| !is_entry[index])
        .collect();
    let cases = cases(&mentioned, code, image, &|address| index_of(address).ok());
    labels.iter().chain(&cases).for_each(|&index| is_entry[index] = true);
    // What is added to the address of a label is not followed.
    let is_understood = |jump: &Instruction| {
        let may_leave = jump.memory_index() == Register::None && is_tail_call(jump.ip());
        labels.is_empty() && (may_leave || !cases.is_empty())
    };

    let (mut targets, mut is_target) = (vec![None; code.len()], vec![false; code.len()]);
    let mut is_lost = patches.are_unknown;
    for (index, decoded) in code.iter().enumerate() {
        let address = decoded.instruction.ip();
        let is_indirect = decoded.instruction.flow_control() == FlowControl::IndirectBranch;
        is_lost |= decoded.instruction.is_invalid() || is_indirect && !is_understood(&decoded.instruction);
        let target = patches.jump_at(address).or(decoded.branch_target);
        match target.filter(|target| ranges.iter().any(|range| range.contains(target))).map(index_of) {
            Some(Ok(target)) if decoded.instruction.is_call_near() => is_entry[target] = true,
            Some(Ok(target)) => (targets[index], is_target[target]) = (Some(target), true),
            // Past a prefix.
            Some(Err(next)) => is_entry[next] = true,
            None => {}
        }
    }

    let mut goes_on = vec![false; code.len()];
    let mut blocks: Vec<Block> = Vec::new();
    let mut block_of = Vec::with_capacity(code.len());
    for (index, Decoded { instruction, .. }) in code.iter().enumerate() {
        let is_entry = is_entry[index] || is_lost;
        let follows = index > 0 && goes_on[index - 1];
        let is_padding = matches!(instruction.mnemonic(), Mnemonic::Nop | Mnemonic::Int3)
            && !(follows || is_entry || is_target[index]);
        let leaves = matches!(
            instruction.flow_control(),
            FlowControl::UnconditionalBranch | FlowControl::IndirectBranch | FlowControl::Return
        );
        goes_on[index] = !is_padding && !leaves || patches.jump_at(instruction.ip()).is_some();
        let continues = follows && !is_entry && !is_target[index] && targets[index - 1].is_none();
        match blocks.last_mut().filter(|block| continues && block.instructions.len() < MAX_BLOCK) {
            Some(block) => block.instructions.end += 1,
            None => blocks.push(Block { instructions: index..index + 1, is_entry, successors: Vec::new() }),
        }
        block_of.push(blocks.len() - 1);
    }
    for block in &mut blocks {
        let last = block.instructions.end - 1;
        let next = goes_on[last].then_some(last + 1);
        block.successors =
            next.into_iter().chain(targets[last]).filter_map(|it| block_of.get(it).copied()).collect();
    }
    blocks
}

fn mentioned_addresses(code: &[Decoded]) -> Vec<u64> {
    let mentioned = code.iter().flat_map(|decoded| {
        let displacement =
            decoded.displacement.filter(|_| decoded.has_memory_operand()).map(|sum| sum.constant);
        displacement.into_iter().chain(decoded.immediate).map(i64::cast_unsigned)
    });
    let mut mentioned: Vec<_> = mentioned.collect();
    mentioned.sort_unstable();
    mentioned.dedup();
    mentioned
}

/// The instructions in those of `mentioned` that are tables of addresses or of distances.
fn cases(
    mentioned: &[u64],
    code: &[Decoded],
    image: &Image,
    index_of: &dyn Fn(u64) -> Option<usize>,
) -> Vec<usize> {
    let mut found = Vec::new();
    for &table in mentioned.iter().filter(|&&address| image.holds_data(address)) {
        let entries = |size| (table..u64::MAX).step_by(size);
        // clang sends the cases that cannot happen to the end of the function.
        let is_end = |target| code.last().is_some_and(|last| last.instruction.next_ip() == target);
        let follow = |target: Option<u64>| index_of(target?).or_else(|| is_end(target?).then_some(0));
        found.extend(entries(4).map_while(|entry| follow(image.relative_at(entry, table))));
        found.extend(entries(8).map_while(|entry| follow(image.pointer_at(entry))));
    }
    found
}

/// Each block comes after those that lead to it, except by a loop.
pub(super) fn in_order(blocks: &[Block]) -> Vec<usize> {
    let (mut is_seen, mut order) = (vec![false; blocks.len()], Vec::new());
    for root in 0..blocks.len() {
        let mut path = Vec::from_iter((!std::mem::replace(&mut is_seen[root], true)).then_some(root));
        while let Some(&block) = path.last() {
            match blocks[block].successors.iter().find(|&&next| !is_seen[next]) {
                Some(&next) => {
                    is_seen[next] = true;
                    path.push(next);
                }
                None => order.extend(path.pop()),
            }
        }
    }
    order.reverse();
    order
}
