//! Gives each statement to the copy of a function that it is part of.
//!
//! The address alone does not tell. In optimised code from gcc, one address often has the rows of
//! several copies: the last statement of one inlined call, the caller's next line, and the first of
//! another call. Only the last row belongs to the copy that has the instruction. Each of the others
//! belongs to a copy whose ranges, which may be empty, touch the address, and among those to the one
//! whose function was written around the row's line.

use std::ops::Range;

use rustc_hash::FxHashMap;

use super::lines::{LineTable, Row};
use crate::table::SymbolTable;
use crate::{Statement, Unit};

/// One range of a copy.
struct Piece {
    range: Range<u64>,
    copy: usize,
}

/// How a copy lies to a row, from the least to the most likely to have it.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
enum Contact {
    NotYetEntered,
    Ends,
    Covers,
    /// An empty range is there for no other reason than a statement.
    Marks,
    Entered {
        view: u32,
    },
}

pub(super) fn assign(unit: &mut Unit, lines: &LineTable, table: &SymbolTable) {
    let rows = &lines.rows;
    let mut pieces = Vec::with_capacity(unit.ranges.len());
    for (index, copy) in unit.copies.iter().enumerate() {
        pieces.extend(
            unit.ranges[copy.ranges.clone()].iter().map(|range| Piece { range: range.clone(), copy: index }),
        );
    }
    pieces.sort_by_key(|piece| piece.range.start);
    let mut ahead = pieces.iter().peekable();
    let mut touching: Vec<&Piece> = Vec::new();

    // A lambda lies inside another function, which goes on after it.
    let is_lambda: Vec<_> = unit.functions.iter().map(|function| is_call_operator(&function.name)).collect();
    let mut last_lines = vec![0; unit.functions.len()];
    let mut perhaps_after_lambdas = Vec::new();
    let mut undescribed = FxHashMap::default();

    unit.statements.reserve(rows.len());
    for rows in rows.chunk_by(|a, b| a.address == b.address) {
        let address = rows[0].address;
        touching.extend(std::iter::from_fn(|| ahead.next_if(|piece| piece.range.start <= address)));
        touching.retain(|piece| piece.range.end >= address);
        let covers = |piece: &Piece| piece.range.end > address;
        let is_folded =
            touching.iter().filter(|piece| covers(piece) && unit.copies[piece.copy].caller.is_none()).count()
                > 1;
        let innermost = touching.iter().filter(|piece| covers(piece)).map(|piece| piece.copy).max();

        for row in rows {
            let candidates = touching.iter().copied().filter(|piece| covers(piece) || !row.owns_instruction);
            let is_plain = row.owns_instruction
                && !is_folded
                && innermost.is_some_and(|copy| is_from_file(unit, copy, row));
            let by_line = (!is_plain).then(|| best(unit, row, candidates.clone()));
            let copy = match by_line.flatten().or(innermost) {
                Some(copy) => copy,
                None => {
                    let copy = copy_from_symbols(unit, row, table, &mut undescribed);
                    unit.statements.push(Statement { address, line: row.line, copy });
                    continue;
                }
            };
            let (function, outermost) = (unit.copies[copy].function, unit.copies[copy].outermost);
            // A row after a function's last instruction would count for whatever follows it.
            if !touching.iter().any(|piece| piece.copy == outermost && covers(piece)) {
                continue;
            }
            if row.owns_instruction {
                last_lines[function] = row.line.line.max(last_lines[function]);
            } else if is_lambda[function] {
                let others = candidates.filter(|piece| !is_lambda[unit.copies[piece.copy].function]);
                perhaps_after_lambdas
                    .extend(best(unit, row, others).map(|other| (unit.statements.len(), other)));
            }
            unit.functions[function].declared_at.get_or_insert(row.line);
            unit.statements.push(Statement { address, line: row.line, copy });
        }
    }

    for (index, other) in perhaps_after_lambdas {
        let statement = &mut unit.statements[index];
        let lambda = unit.copies[statement.copy].function;
        let first_line = unit.functions[lambda].declared_at.map_or(0, |at| at.line);
        if statement.line.line > last_lines[lambda].max(first_line) {
            statement.copy = other;
        }
    }
    add_repeated(unit, lines);
    unit.statements.dedup();
    unit.statements.shrink_to_fit();
}

/// LLVM starts a statement only where the line changes. So of several calls in a row to an inlined
/// function of one line, only the first has one; this gives it to the others.
fn add_repeated(unit: &mut Unit, lines: &LineTable) {
    let mut has_statement = vec![false; unit.copies.len()];
    unit.statements.iter().for_each(|statement| has_statement[statement.copy] = true);
    let mut repeated = Vec::new();
    for (index, copy) in unit.copies.iter().enumerate().filter(|&(index, _)| !has_statement[index]) {
        let before = &unit.statements[..unit.statements.partition_point(|known| known.address < copy.entry)];
        if let Some(last) = before.last()
            && copy.caller.is_some()
            && unit.copies[last.copy].function == copy.function
            && unit.code_of(copy).any(|range| range.contains(&copy.entry))
            && lines.span_at(copy.entry).is_some_and(|span| span.line == last.line)
        {
            repeated.push(Statement { address: copy.entry, line: last.line, copy: index });
        }
    }
    if !repeated.is_empty() {
        unit.statements.append(&mut repeated);
        unit.statements.sort_by_key(|statement| statement.address);
    }
}

fn is_from_file(unit: &Unit, copy: usize, row: &Row) -> bool {
    unit.functions[unit.copies[copy].function].declared_at.is_some_and(|at| at.file == row.line.file)
}

/// The copy of the function that begins closest above the row's line.
fn best<'a>(unit: &Unit, row: &Row, candidates: impl Iterator<Item = &'a Piece>) -> Option<usize> {
    let ranked = candidates.filter_map(|piece| {
        let copy = &unit.copies[piece.copy];
        let declared_at = unit.functions[copy.function].declared_at?;
        if declared_at.file != row.line.file || declared_at.line > row.line.line {
            return None;
        }
        let contact = match copy.entry == row.address {
            true if copy.entry_view > row.view => Contact::NotYetEntered,
            true => Contact::Entered { view: copy.entry_view },
            false if piece.range.is_empty() => Contact::Marks,
            false if piece.range.end > row.address => Contact::Covers,
            false => Contact::Ends,
        };
        Some((declared_at.line, contact, piece.copy))
    });
    ranked.max().map(|(.., copy)| copy)
}

/// The copy for code that the unit has lines but no entry for, such as assembly. `made` holds those
/// so far, by the entry of their symbol.
fn copy_from_symbols(
    unit: &mut Unit,
    row: &Row,
    table: &SymbolTable,
    made: &mut FxHashMap<Option<u64>, usize>,
) -> usize {
    let symbol = table.function_at(row.address);
    *made.entry(symbol.map(|symbol| symbol.entry)).or_insert_with(|| match symbol {
        Some(symbol) => {
            let function = unit.add_function(symbol.name.clone(), Some(row.line));
            unit.add_copy(function, None, symbol.entry, &symbol.ranges)
        }
        None => {
            let function = unit.add_function(String::new(), None);
            unit.add_copy(function, None, row.address, &[])
        }
    })
}

/// `operator()`, plain or mangled.
fn is_call_operator(name: &str) -> bool {
    name.starts_with("operator()") || name.starts_with("_ZZ") && name.contains("Ul")
}
