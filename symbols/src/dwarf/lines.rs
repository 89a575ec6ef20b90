//! Runs a unit's line program, and keeps its statements and the line of each instruction.

use std::ops::Range;

use super::UnitRef;
use super::files::UnitFiles;
use crate::ranges::RangeSet;
use crate::{SourceLine, Span};

/// An `is_stmt` row.
#[derive(Clone, Copy)]
pub(super) struct Row {
    pub(super) address: u64,
    pub(super) line: SourceLine,
    /// How many rows at this address come before it.
    pub(super) view: u32,
    /// It is the last row at its address, and so the instruction's own line.
    pub(super) owns_instruction: bool,
}

/// Code in a row, mostly one section of an object file.
pub(super) struct Sequence {
    pub(super) addresses: Range<u64>,
    pub(super) spans: Vec<Span>,
}

#[derive(Default)]
pub(super) struct LineTable {
    /// By address.
    pub(super) rows: Vec<Row>,
    /// By address.
    pub(super) sequences: Vec<Sequence>,
}

impl LineTable {
    pub(super) fn span_at(&self, address: u64) -> Option<&Span> {
        let started = self.sequences.partition_point(|sequence| sequence.addresses.start <= address);
        let spans = &self.sequences[..started].last()?.spans;
        spans.get(spans.partition_point(|span| span.end() <= address)).filter(|span| span.address <= address)
    }
}

/// `code` is where the module has instructions.
pub(super) fn read(unit: UnitRef, files: &mut UnitFiles, code: &RangeSet) -> gimli::Result<LineTable> {
    let mut table = LineTable::default();
    let Some(program) = unit.line_program.clone() else { return Ok(table) };
    let mut rows = program.rows();
    let mut sequence: Option<Sequence> = None;
    let mut is_discarded = false;
    // What the row before said.
    let (mut line, mut is_statement, mut view) = (None, false, 0);
    while let Some((_, row)) = rows.next_row()? {
        let address = row.address();
        if sequence.is_none() {
            // The rows of discarded code start at 0, and may go on over live code.
            is_discarded = !code.contains(address);
            (line, is_statement, view) = (None, false, 0);
        }
        let open = sequence.get_or_insert(Sequence { addresses: address..address, spans: Vec::new() });
        if address > open.addresses.end {
            if let Some(line) = line {
                add_span(&mut open.spans, open.addresses.end..address, line);
            }
            if let Some(last) = table.rows.last_mut().filter(|_| is_statement) {
                last.owns_instruction = true;
            }
            open.addresses.end = address;
            view = 0;
        }
        if row.end_sequence() {
            // No instruction of the sequence lies at its end.
            while !is_discarded
                && table.rows.pop_if(|row| row.address == address && !row.owns_instruction).is_some()
            {
            }
            table.sequences.extend(sequence.take().filter(|_| !is_discarded));
        } else if !is_discarded {
            line = row.line().and_then(|line| files.line(row.file_index(), line.get()));
            is_statement = row.is_stmt() && line.is_some();
            if let Some(line) = line.filter(|_| is_statement) {
                table.rows.push(Row { address, line, view, owns_instruction: false });
            }
            view += 1;
        }
    }
    table.rows.sort_by_key(|row| row.address);
    table.sequences.sort_by_key(|sequence| sequence.addresses.start);
    Ok(table)
}

fn add_span(spans: &mut Vec<Span>, addresses: Range<u64>, line: SourceLine) {
    let Ok(length) = u32::try_from(addresses.end - addresses.start) else { return };
    match spans.last_mut() {
        Some(last) if last.line == line && last.end() == addresses.start => {
            last.length = last.length.saturating_add(length);
        }
        _ => spans.push(Span { address: addresses.start, length, line }),
    }
}

/// The spans of all sequences, by address. Code that the linker folded is in several sequences, and
/// keeps the lines of the first.
pub(super) fn join_spans(mut sequences: Vec<Sequence>) -> Vec<Span> {
    sequences.sort_by_key(|sequence| sequence.addresses.start);
    let mut spans = Vec::with_capacity(sequences.iter().map(|sequence| sequence.spans.len()).sum());
    let mut done = 0;
    for sequence in sequences {
        spans.extend(sequence.spans.into_iter().filter(|span| span.address >= done));
        done = done.max(sequence.addresses.end);
    }
    spans
}
