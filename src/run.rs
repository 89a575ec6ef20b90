//! `ringcov run`.

use std::process::ExitCode;

/// Run a command in a guest, and count every instruction
#[derive(clap::Args)]
pub(crate) struct Args {
    #[command(flatten)]
    database: crate::options::DatabaseOptions,
}

pub(crate) fn main(_args: Args) -> anyhow::Result<ExitCode> {
    unimplemented!()
}
