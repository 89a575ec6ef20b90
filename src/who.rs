//! `ringcov who`.

use std::process::ExitCode;

use reports::who::{Place, who};

use crate::options::DatabaseOptions;
use crate::progress::Progress;
use crate::resources::with_resources;
use crate::selection::{SelectionOptions, SymbolOptions, TableOptions};

/// List the runs, phases and processes that executed a line or a function
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub(crate) struct Args {
    /// A source line, with as much of the file's path as tells it from others, or a function's name
    #[arg(value_name = "FILE:LINE|FUNCTION")]
    place: Place,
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
  ringcov who src/parser.c:120
  ringcov who do_sys_openat2 --context task
  ringcov who parse_header --run all --format csv";

pub(crate) fn main(args: Args) -> anyhow::Result<ExitCode> {
    let selection = args.selection.select(&args.database)?;
    let table = with_resources(&args.symbols, &args.database, Progress::new(false), |resources| {
        Ok(who(&selection, &args.place, resources)?)
    })?;
    args.table.print(&table)?;
    Ok(ExitCode::SUCCESS)
}
