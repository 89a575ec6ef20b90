//! Profiles by module, process, phase and ring, which the records' totals answer.

use std::cmp::Reverse;
use std::hash::Hash;

use coverage_db::Record;
use rustc_hash::FxHashMap;

use crate::analysis::record_totals;
use crate::selection::{SelectedRun, ring_name};
use crate::table::Cell;
use crate::{Error, Resources, Selection, Table};

pub(super) fn modules(selection: &Selection, resources: &Resources) -> Result<Table, Error> {
    let mut table = Table::ranked(&["instructions", "module"]);
    for (index, total) in sums(selection, resources, |run, record| run.modules[&record.module].index)? {
        table.push([Cell::Count(total), Cell::text(&selection.modules[index].module.name)]);
    }
    Ok(table)
}

pub(super) fn processes(selection: &Selection, resources: &Resources) -> Result<Table, Error> {
    let sums = sums(selection, resources, |selected, record| {
        let space = &selected.run.spaces[&record.space];
        (selected.run.number, space.pid, space.command.as_str())
    })?;
    let mut table = Table::ranked(&["instructions", "run", "pid", "command"]);
    for ((run, pid, command), total) in sums {
        table.push([Cell::Count(total), Cell::Number(run.0.into()), Cell::number(pid), Cell::text(command)]);
    }
    Ok(table)
}

pub(super) fn phases(selection: &Selection, resources: &Resources) -> Result<Table, Error> {
    let mut table = Table::ranked(&["instructions", "phase"]);
    for (phase, total) in sums(selection, resources, |selected, record| &selected.run.phases[&record.phase])?
    {
        table.push([Cell::Count(total), Cell::text(phase)]);
    }
    Ok(table)
}

pub(super) fn rings(selection: &Selection, resources: &Resources) -> Result<Table, Error> {
    let mut table = Table::ranked(&["instructions", "ring"]);
    for (ring, total) in sums(selection, resources, |_, record| record.ring)? {
        table.push([Cell::Count(total), Cell::text(ring_name(ring))]);
    }
    Ok(table)
}

/// The largest first.
fn sums<'a, Key: Hash + Ord + Copy>(
    selection: &'a Selection,
    resources: &Resources,
    key: impl Fn(&'a SelectedRun, &Record) -> Key,
) -> Result<Vec<(Key, u64)>, Error> {
    let mut sums = FxHashMap::default();
    for (selected, records) in record_totals(selection, resources)? {
        for record in records {
            *sums.entry(key(selected, &record)).or_default() += record.instructions;
        }
    }
    let mut sums: Vec<_> = sums.into_iter().collect();
    sums.sort_unstable_by_key(|&(key, total)| (Reverse(total), key));
    Ok(sums)
}
