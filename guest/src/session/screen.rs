//! A PC's text screen, which is the only output of many a small kernel.

use tracer::{Machine, PhysicalAddress};

const START: PhysicalAddress = PhysicalAddress(0xb_8000);
const ROW_BYTES: usize = 2 * 80;
const ROWS: usize = 25;

/// Each character is followed by its colours.
pub(super) fn cells(machine: &Machine) -> &[u8] {
    machine.ram().slice(START, ROWS * ROW_BYTES).unwrap_or_default()
}

/// Up to the last that is not blank, with nothing in them that a terminal would obey.
pub(super) fn lines(machine: &Machine) -> Vec<String> {
    let shown = |byte: &u8| match byte {
        0 => ' ',
        b' '..=b'~' => char::from(*byte),
        _ => char::REPLACEMENT_CHARACTER,
    };
    let line = |row: &[u8]| row.iter().step_by(2).map(shown).collect::<String>().trim_end().to_owned();
    let mut lines: Vec<_> = cells(machine).chunks(ROW_BYTES).map(line).collect();
    while lines.pop_if(|line| line.is_empty()).is_some() {}
    lines
}
