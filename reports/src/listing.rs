//! The lists of a database's runs, and of a selection's address spaces.

use std::collections::BTreeMap;

use coverage_db::{Database, Record, Ring, SpaceId};

use crate::analysis::record_totals;
use crate::table::Cell;
use crate::text::shell_line;
use crate::{Error, Resources, Selection, Table};

/// Also returns why any run could not be read.
pub fn runs(database: &Database) -> Result<(Table, Vec<coverage_db::Error>), Error> {
    let mut table =
        Table::new(&["run", "name", "exit_status", "instructions", "recorded", "kernel", "command"]);
    let mut unreadable = Vec::new();
    for entry in database.catalogue()? {
        match entry.info {
            Ok(info) => table.push([
                Cell::Number(entry.number.0.into()),
                info.name.map_or(Cell::Null, Cell::text),
                Cell::Number(info.exit_status.into()),
                Cell::Count(info.instructions),
                Cell::Flag(info.recording.is_some()),
                Cell::text(info.kernel.release),
                Cell::text(shell_line(&info.command)),
            ]),
            Err(error) => unreadable.push(error),
        }
    }
    Ok((table, unreadable))
}

/// The address spaces that executed something selected, in order of creation.
pub fn address_spaces(selection: &Selection, resources: &Resources) -> Result<Table, Error> {
    let mut table = Table::new(&[
        "run",
        "pid",
        "parent",
        "cr3",
        "user_instructions",
        "kernel_instructions",
        "exit_status",
        "command",
        "arguments",
    ]);
    for (selected, records) in record_totals(selection, resources)? {
        for (id, (user, kernel)) in user_and_kernel(&records) {
            let space = &selected.run.spaces[&id];
            table.push([
                Cell::Number(selected.run.number.0.into()),
                Cell::number(space.pid),
                Cell::number(space.parent),
                space.cr3.map_or(Cell::Null, Cell::Address),
                Cell::Count(user),
                Cell::Count(kernel),
                Cell::number(space.exit_status),
                Cell::text(&space.command),
                Cell::Words(space.arguments.clone()),
            ]);
        }
    }
    Ok(table)
}

fn user_and_kernel(records: &[Record]) -> BTreeMap<SpaceId, (u64, u64)> {
    let mut sums = BTreeMap::<_, (u64, u64)>::new();
    for record in records {
        let (user, kernel) = sums.entry(record.space).or_default();
        *if record.ring == Ring::User { user } else { kernel } += record.instructions;
    }
    sums
}
