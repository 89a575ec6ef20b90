//! Finds the conditional jumps of each line by decoding its code, since most of them never ran.

use std::ops::Range;

use iced_x86::{Decoder, DecoderOptions, FlowControl, Instruction};
use rayon::prelude::*;
use symbols::{FileId, Span, Symbols};

use super::counts::Counts;
use super::tally::lies_within;
use super::{BranchCoverage, Executed};

const SPANS_PER_TASK: usize = 4096;

/// By file, line and address.
pub(super) fn find(
    symbols: &Symbols,
    executed: &[Executed],
    within: Option<&[Range<u64>]>,
) -> Vec<(FileId, BranchCoverage)> {
    let in_spans = |spans: &[Span]| {
        let mut counts = Counts::new(executed);
        let mut branches = Vec::new();
        for run in spans.chunk_by(|a, b| a.end() == b.address) {
            for_each_jump(symbols, run, |span, jump| {
                if within.is_none_or(|within| lies_within(&jump, within)) {
                    let (taken, not_taken) = counts.jumps(jump.start);
                    branches
                        .push((span.line.file, BranchCoverage { line: span.line.line, taken, not_taken }));
                }
            });
        }
        branches
    };
    let mut branches: Vec<_> = symbols.spans().par_chunks(SPANS_PER_TASK).flat_map_iter(in_spans).collect();
    branches.par_sort_by_key(|(file, branch)| (*file, branch.line));
    branches
}

/// `spans` follow each other without a gap. Decoding starts anew at each, so data among the
/// instructions spoils no more than its own span.
fn for_each_jump(symbols: &Symbols, spans: &[Span], mut visit: impl FnMut(&Span, Range<u64>)) {
    let start = spans[0].address;
    let Some(code) = symbols.code_at(start) else { return };
    let bits = if symbols.layout.is_64_bit { 64 } else { 32 };
    let mut decoder = Decoder::new(bits, code, DecoderOptions::NONE);
    let mut instruction = Instruction::default();
    for span in spans {
        let offset = usize::try_from(span.address - start).unwrap_or(usize::MAX);
        if decoder.set_position(offset).is_err() {
            return;
        }
        decoder.set_ip(span.address);
        while decoder.can_decode() && (span.address..span.end()).contains(&decoder.ip()) {
            decoder.decode_out(&mut instruction);
            if instruction.flow_control() == FlowControl::ConditionalBranch {
                visit(span, instruction.ip()..instruction.next_ip());
            }
        }
    }
}
