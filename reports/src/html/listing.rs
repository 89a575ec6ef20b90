//! Annotated disassembly: what ran, with the short stretches between that did not.
//!
//! Executed instructions are decoded where they were executed, from the bytes that ran, so patched and
//! generated code is shown as it was. Those with a line go to its file, and the rest to their module.

use std::borrow::Cow;

use coverage_db::{Instruction, ModuleKind};
use iced_x86::{Decoder, DecoderOptions, Formatter, IntelFormatter};
use serde::Serialize;
use symbols::SourceLine;

use crate::analysis::Analysed;

/// A longer stretch that never ran is left out.
const MAX_GAP: u64 = 160;

#[derive(Clone)]
pub(super) struct Row {
    /// As the symbols have it.
    pub(super) place: u64,
    pub(super) line: Option<SourceLine>,
    address: u64,
    section: u16,
    text: String,
    count: u64,
    taken: Option<u64>,
    faults: u64,
    is_patched: bool,
}

/// Instructions of one function.
#[derive(Serialize)]
pub(super) struct Group<'a> {
    module: &'a str,
    section: Option<&'a str>,
    function: Option<Cow<'a, str>>,
    rows: Vec<Fields<'a>>,
}

/// Address, text, count, taken, faults, and whether it was patched.
type Fields<'a> = (String, &'a str, u64, Option<u64>, u64, u8);

/// By section and address.
pub(super) fn disassemble(module: &Analysed) -> Vec<Row> {
    let mut formatter = crate::text::disassembler();
    let (code, symbols) = (&module.code, &module.symbols);
    let mut rows = Vec::new();
    let mut end_so_far = None;
    for ran in &code.rows {
        let owner = |address| {
            let place = code.symbol_address(ran.section, address);
            (symbols.function_at(place), symbols.layout.section_at(place).map(|section| section.index))
        };
        if let Some((section, mut address)) = end_so_far
            && section == ran.section
            && ran.address.wrapping_sub(address) <= MAX_GAP
            && address < ran.address
            && owner(address) == owner(ran.address)
        {
            while address < ran.address {
                let missed = Instruction { address, count: 0, taken: None, faults: 0, bytes: None, ..*ran };
                let Some((row, length)) = decode(module, &missed, &mut formatter) else { break };
                address = address.saturating_add(length);
                // What a selection leaves out may well have run.
                if address <= ran.address && module.selects(row.place) {
                    rows.push(row);
                }
            }
        }
        let decoded = decode(module, ran, &mut formatter);
        rows.push(decoded.map_or_else(|| row(module, ran, "(unknown)".to_owned()), |(row, _)| row));
        let end = (ran.length > 0).then(|| (ran.section, ran.address.saturating_add(ran.length.into())));
        end_so_far = end.map(|end| end.max(end_so_far.unwrap_or(end)));
    }
    rows
}

fn decode(
    module: &Analysed,
    instruction: &Instruction,
    formatter: &mut IntelFormatter,
) -> Option<(Row, u64)> {
    let (code, symbols) = (&module.code, &module.symbols);
    let place = |address| code.symbol_address(instruction.section, address);
    let own = instruction.bytes.as_ref().map(|bytes| bytes.as_slice());
    let bytes = own.or_else(|| symbols.code_at(place(instruction.address)))?;
    let decoded =
        Decoder::with_ip(instruction.bitness.into(), bytes, instruction.address, DecoderOptions::NONE)
            .decode();
    if decoded.is_invalid() {
        return None;
    }
    let mut text = String::new();
    let target = decoded.near_branch_target();
    if code.module.kind == ModuleKind::KernelModule && target == decoded.next_ip() && decoded.len() > 2 {
        formatter.format_mnemonic(&decoded, &mut text);
        text = format!("{text:6} (relocated)");
    } else {
        formatter.format(&decoded, &mut text);
        let callee = symbols.function_at(place(target)).map(|index| &symbols.functions[index]);
        if let Some(callee) = callee.filter(|callee| target != 0 && callee.entry == place(target)) {
            text += &format!(" <{}>", symbols::demangle(&callee.name));
        }
    }
    Some((row(module, instruction, text), decoded.len() as u64))
}

fn row(module: &Analysed, instruction: &Instruction, text: String) -> Row {
    let Instruction { section, address, count, taken, faults, .. } = *instruction;
    let place = module.code.symbol_address(section, address);
    let (line, is_patched) = (module.symbols.line_at(place), module.code.is_patched(instruction));
    Row { place, line, address, section, text, count, taken, faults, is_patched }
}

pub(super) fn groups<'a>(module: &'a Analysed, rows: &'a [Row]) -> impl Iterator<Item = Group<'a>> {
    let owner = |row: &Row| (row.section, module.symbols.function_at(row.place));
    let fields = |row: &'a Row| {
        (format!("{:#x}", row.address), &*row.text, row.count, row.taken, row.faults, row.is_patched.into())
    };
    rows.chunk_by(move |a, b| owner(a) == owner(b)).map(move |rows| Group {
        module: &module.code.module.name,
        section: module.code.section_name(rows[0].section),
        function: owner(&rows[0]).1.map(|index| symbols::demangle(&module.symbols.functions[index].name)),
        rows: rows.iter().map(fields).collect(),
    })
}
