//! `ringcov mark`. A guest mostly runs a small stand-in for it; this one serves on the host and by its path.

use std::ffi::{CString, OsString};
use std::os::unix::ffi::OsStringExt;
use std::process::ExitCode;

use anyhow::ensure;
use guest::session::mark::{NAME_RULE, is_name, mark};

/// In a guest, start a new phase of the run; elsewhere, do nothing
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub(crate) struct Args {
    /// What `--phase` and `who` will call it
    name: OsString,
}

const EXAMPLES: &str = "\
Examples:
  ringcov mark setup
  ringcov run -- sh -c 'for test in tests/*; do ringcov mark $test; $test; done'";

pub(crate) fn main(args: Args) -> anyhow::Result<ExitCode> {
    let name = CString::new(args.name.into_vec())?;
    ensure!(is_name(name.to_bytes()), NAME_RULE);
    ensure!(mark(&name), "the run has too many phases");
    Ok(ExitCode::SUCCESS)
}
