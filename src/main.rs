//! The command line. Each command has a file that turns arguments into calls, and results into text.

mod campaign;
mod config;
mod db;
mod diff;
mod files;
mod inject;
mod kernel;
mod manual;
mod mark;
mod options;
mod profile;
mod progress;
mod ps;
mod replay;
mod report;
mod resources;
mod run;
mod runs;
mod selection;
mod who;

use std::io::{self, Write};
use std::panic;
use std::process::ExitCode;

use anyhow::anyhow;
use clap::{CommandFactory, Parser, Subcommand};

/// Exact kernel and user coverage of unmodified x86-64 software.
#[derive(Parser)]
#[command(version, after_help = EXAMPLES)]
struct Cli {
    #[command(subcommand)]
    command: Command,
}

const EXAMPLES: &str = "\
Examples:
  ringcov run --html coverage -- ./my-test
  ringcov report --lcov lcov.info --module ./my-test
  ringcov profile --by function --ring kernel";

#[derive(Subcommand)]
enum Command {
    Run(Box<run::Args>),
    Report(Box<report::Args>),
    Profile(Box<profile::Args>),
    Ps(Box<ps::Args>),
    Who(Box<who::Args>),
    Mark(mark::Args),
    Runs(runs::Args),
    Diff(Box<diff::Args>),
    Db(db::Args),
    /// Run a command with faults at exact instructions, and tell what came of them
    #[command(after_help = inject::EXAMPLES)]
    Inject(Box<inject::Args>),
    Campaign(Box<campaign::Args>),
    Replay(Box<replay::Args>),
    Trace(Box<replay::trace::Args>),
    Debug(Box<replay::debug::Args>),
    Kernel(kernel::Args),
    Completions(manual::Completions),
    Man(manual::Pages),
}

/// The status of a failed `run`, which stays clear of those that commands commonly exit with.
const RUN_FAILED: u8 = 125;
const FAILED: u8 = 2;
const THRESHOLD_NOT_MET: u8 = 1;

fn main() -> ExitCode {
    if mark::is_done_at_once() {
        return ExitCode::SUCCESS;
    }
    let is_run =
        std::env::args_os().nth(1).is_some_and(|word| word == "run" || word == "inject" || word == "replay");
    let failed = ExitCode::from(if is_run { RUN_FAILED } else { FAILED });
    let mut words = std::env::args_os().collect();
    let cli = Cli::command();
    let extended = campaign::add_plan(&cli, &mut words).and_then(|()| config::extend(&cli, &mut words));
    let Ok(added) = extended.inspect_err(print_error) else {
        return failed;
    };
    let cli = match Cli::try_parse_from(&words) {
        Ok(cli) => cli,
        Err(error) => {
            let _ = error.print();
            added.iter().filter(|_| error.use_stderr()).for_each(|line| resources::say(line));
            return if error.use_stderr() { failed } else { ExitCode::SUCCESS };
        }
    };
    // A bug must not end in Rust's 101, which could pass for the command's own status.
    let result = panic::catch_unwind(|| match cli.command {
        Command::Run(args) => run::main(*args),
        Command::Report(args) => report::main(*args),
        Command::Profile(args) => profile::main(*args),
        Command::Ps(args) => ps::main(*args),
        Command::Who(args) => who::main(*args),
        Command::Mark(args) => mark::main(args),
        Command::Runs(args) => runs::main(args),
        Command::Diff(args) => diff::main(*args),
        Command::Db(args) => db::main(args),
        Command::Inject(args) => inject::main(*args),
        Command::Campaign(args) => campaign::main(*args, &words),
        Command::Replay(args) => replay::main(*args),
        Command::Trace(args) => replay::trace::main(*args),
        Command::Debug(args) => replay::debug::main(*args),
        Command::Kernel(args) => kernel::main(args),
        Command::Completions(args) => manual::completions(args),
        Command::Man(args) => manual::man(args),
    });
    let result = result
        .unwrap_or_else(|_| Err(anyhow!("that is a bug in ringcov; please report it with the lines above")));
    result.unwrap_or_else(|error| {
        if !is_run && reader_has_left(&error) {
            return ExitCode::SUCCESS;
        }
        print_error(&error);
        if error.is::<report::ThresholdNotMet>() { ExitCode::from(THRESHOLD_NOT_MET) } else { failed }
    })
}

/// As in `ringcov profile | head`, which is no failure.
fn reader_has_left(error: &anyhow::Error) -> bool {
    error
        .chain()
        .filter_map(|cause| cause.downcast_ref::<io::Error>())
        .any(|cause| cause.kind() == io::ErrorKind::BrokenPipe)
}

/// One line with the error's causes, leaving out those that it already quotes.
fn print_error(error: &anyhow::Error) {
    let line = error.chain().skip(1).map(ToString::to_string).fold(error.to_string(), |line, cause| {
        if line.contains(&cause) { line } else { format!("{line}: {cause}") }
    });
    let _ = writeln!(io::stderr(), "ringcov: {line}");
}
