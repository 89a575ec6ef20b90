//! `ringcov runs`.

use std::process::ExitCode;

use coverage_db::Database;

use crate::options::DatabaseOptions;
use crate::selection::TableOptions;

/// List the runs in the database
#[derive(clap::Args)]
#[command(after_help = "Examples:\n  ringcov runs\n  ringcov runs --db shard-1 --format jsonl")]
pub(crate) struct Args {
    #[command(flatten)]
    table: TableOptions,
    #[command(flatten)]
    database: DatabaseOptions,
}

pub(crate) fn main(args: Args) -> anyhow::Result<ExitCode> {
    let (table, unreadable) = reports::listing::runs(&Database::open(&args.database.db)?)?;
    unreadable.iter().for_each(|error| crate::resources::warn(&error.to_string()));
    args.table.print(&table)?;
    Ok(ExitCode::SUCCESS)
}
