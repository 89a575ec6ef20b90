//! Whether counts are exact, and go to the right process, context and module.

mod code;
mod kernel;
mod processes;
mod single_step;

use std::collections::BTreeMap;

use serde_json::Value;

use crate::support::Project;

fn number(row: &Value, field: &str) -> u64 {
    row[field].as_u64().unwrap_or_else(|| panic!("no {field} in {row}"))
}

fn hexadecimal(text: &str) -> u64 {
    u64::from_str_radix(text.trim_start_matches("0x"), 16).unwrap()
}

/// The rows of `profile --by instruction` for a selection within one module, by address.
fn instructions(project: &Project, selection: &[&str]) -> BTreeMap<u64, Value> {
    let rows = project.rows(&[&["profile", "--by", "instruction"], selection].concat());
    rows.into_iter().map(|row| (hexadecimal(row["address"].as_str().unwrap()), row)).collect()
}

/// A symbol's address in the output of `nm` or in `/proc/kallsyms`.
fn address_in(listing: &str, symbol: &str) -> u64 {
    let line = listing.lines().find(|line| line.split_whitespace().nth(2) == Some(symbol));
    hexadecimal(line.unwrap_or_else(|| panic!("no symbol {symbol}")).split(' ').next().unwrap())
}

fn count_at(rows: &BTreeMap<u64, Value>, address: u64) -> u64 {
    rows.get(&address).map_or(0, |row| number(row, "count"))
}

/// Builds `rounds.c`, and returns the address of its `work`.
fn build_rounds(project: &Project, output: &str, rounds: u64, flags: &[&str]) -> u64 {
    let (source, rounds) = (project.copy_source("counting/rounds.c"), format!("-DROUNDS={rounds}"));
    project.host(&[&["gcc", "-nostdlib", &rounds, "-o", output, &source], flags].concat());
    address_in(&project.host(&["nm", output]), "work")
}
