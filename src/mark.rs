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

/// Makes a plain, valid mark without setting up the command line's parser, which costs a guest much more.
pub(crate) fn is_done_at_once() -> bool {
    let words: Vec<_> = std::env::args_os().skip(1).map(OsString::into_vec).collect();
    matches!(&words[..], [command, name] if command == b"mark" && !name.starts_with(b"-") && is_name(name)
        && CString::new(&name[..]).is_ok_and(|name| mark(&name)))
}

pub(crate) fn main(args: Args) -> anyhow::Result<ExitCode> {
    let name = CString::new(args.name.into_vec())?;
    ensure!(is_name(name.to_bytes()), NAME_RULE);
    ensure!(mark(&name), "the run has too many phases");
    Ok(ExitCode::SUCCESS)
}
