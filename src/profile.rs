//! `ringcov profile`.

use std::process::ExitCode;

use reports::profile::{Key, profile};

use crate::options::DatabaseOptions;
use crate::progress::Progress;
use crate::resources::with_resources;
use crate::selection::{SelectionOptions, SymbolOptions, TableOptions};

/// Show where the executed instructions went
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub(crate) struct Args {
    /// What each row is
    #[arg(long, value_name = "KEY", default_value = "function")]
    by: KeyName,
    /// How many rows the `table` format shows
    #[arg(long, value_name = "N", default_value_t = 30)]
    top: usize,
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
  ringcov profile --by function --ring kernel
  ringcov profile --by line --module ./my-test
  ringcov profile --by instruction --function main --format csv";

#[derive(Clone, Copy, clap::ValueEnum)]
enum KeyName {
    Instruction,
    Block,
    Line,
    Function,
    Module,
    Process,
    Phase,
    Ring,
}

pub(crate) fn main(args: Args) -> anyhow::Result<ExitCode> {
    let key = match args.by {
        KeyName::Instruction => Key::Instruction,
        KeyName::Block => Key::Block,
        KeyName::Line => Key::Line,
        KeyName::Function => Key::Function,
        KeyName::Module => Key::Module,
        KeyName::Process => Key::Process,
        KeyName::Phase => Key::Phase,
        KeyName::Ring => Key::Ring,
    };
    let selection = args.selection.select(&args.database)?;
    let table = with_resources(&args.symbols, &args.database, Progress::new(false), |resources| {
        Ok(profile(&selection, key, resources)?)
    })?;
    args.table.print(&table.with_top(args.top))?;
    Ok(ExitCode::SUCCESS)
}
