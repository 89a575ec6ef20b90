//! `ringcov ps`.

use std::process::ExitCode;

use crate::options::DatabaseOptions;
use crate::progress::Progress;
use crate::resources::with_resources;
use crate::selection::{SelectionOptions, SymbolOptions, TableOptions};

/// List the processes of a run, with the instructions that each executed
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub(crate) struct Args {
    #[command(flatten)]
    selection: SelectionOptions,
    #[command(flatten)]
    symbols: SymbolOptions,
    #[command(flatten)]
    table: TableOptions,
    #[command(flatten)]
    database: DatabaseOptions,
}

const EXAMPLES: &str = "\
Examples:
  ringcov ps
  ringcov ps --function do_sys_openat2
  ringcov ps --phase all --format jsonl";

pub(crate) fn main(args: Args) -> anyhow::Result<ExitCode> {
    let selection = args.selection.select(&args.database)?;
    let table = with_resources(&args.symbols, &args.database, Progress::new(false), |resources| {
        Ok(reports::listing::address_spaces(&selection, resources)?)
    })?;
    args.table.print(&table)?;
    Ok(ExitCode::SUCCESS)
}
