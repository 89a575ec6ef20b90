//! Finds the instructions and conditional jumps of each line by decoding its code, since most never ran.

use std::ops::Range;

use iced_x86::{Decoder, DecoderOptions, FlowControl, Instruction, Mnemonic};
use rayon::prelude::*;
use symbols::{FileId, Span, Symbols};

use super::counts::Counts;
use super::modes::Modes;
use super::tally::lies_within;
use super::{BranchCoverage, Executed, InstructionCoverage};

const SPANS_PER_TASK: usize = 4096;

#[derive(Default)]
pub(super) struct Decoded {
    /// By address.
    pub(super) branches: Vec<(FileId, BranchCoverage)>,
    pub(super) instructions: Vec<(FileId, InstructionCoverage)>,
}

/// In parts, by address.
pub(super) fn find(symbols: &Symbols, executed: &[Executed], within: Option<&[Range<u64>]>) -> Vec<Decoded> {
    let modes = Modes::new(symbols, executed);
    let in_spans = |spans: &[Span]| {
        let mut counts = Counts::new(executed);
        let mut found = Decoded::default();
        let mut visit = |span: &Span, instruction: &Instruction| {
            let (file, line, address) = (span.line.file, span.line.line, instruction.ip());
            let is_padding = matches!(instruction.mnemonic(), Mnemonic::Nop | Mnemonic::Int3);
            if is_padding || within.is_some_and(|it| !lies_within(&(address..instruction.next_ip()), it)) {
                return;
            }
            if instruction.flow_control() == FlowControl::ConditionalBranch {
                let (taken, not_taken) = counts.jumps(address);
                found.branches.push((file, BranchCoverage { line, taken, not_taken }));
            }
            let hit = u32::from(counts.at(address).count > 0);
            match found.instructions.last_mut().filter(|(last, sum)| (*last, sum.line) == (file, line)) {
                Some((_, sum)) => (sum.hit, sum.all) = (sum.hit + hit, sum.all + 1),
                None => found.instructions.push((file, InstructionCoverage { line, hit, all: 1 })),
            }
        };
        for run in spans.chunk_by(|a, b| a.end() == b.address && modes.of(a) == modes.of(b)) {
            for_each_instruction(symbols, run, modes.of(&run[0]), &mut visit);
        }
        found
    };
    symbols.spans().par_chunks(SPANS_PER_TASK).map(in_spans).collect()
}

/// `spans` follow each other without a gap. Decoding starts anew at each, so data among the
/// instructions spoils no more than its own span.
fn for_each_instruction(
    symbols: &Symbols,
    spans: &[Span],
    bitness: u8,
    mut visit: impl FnMut(&Span, &Instruction),
) {
    let start = spans[0].address;
    let Some(code) = symbols.code_at(start) else { return };
    let mut decoder = Decoder::new(bitness.into(), code, DecoderOptions::NONE);
    let mut instruction = Instruction::default();
    for span in spans {
        let offset = usize::try_from(span.address - start).unwrap_or(usize::MAX);
        if decoder.set_position(offset).is_err() {
            return;
        }
        decoder.set_ip(span.address);
        while decoder.can_decode() && (span.address..span.end()).contains(&decoder.ip()) {
            decoder.decode_out(&mut instruction);
            visit(span, &instruction);
        }
    }
}
