//! `ringcov run`.

mod args;
mod signals;
mod summary;
mod values;

use std::process::ExitCode;
use std::time::Instant;

use anyhow::Context;
use coverage_db::Database;
use guest::kernels::Cache;
use guest::session::{self, Ending, Outcome, Status};
use indicatif::{HumanCount, ProgressBar};

pub(crate) use self::args::Args;
use self::signals::Signals;
use self::summary::SummaryFile;
use crate::progress::Progress;

pub(crate) fn main(args: Args) -> anyhow::Result<ExitCode> {
    let progress = Progress::new(args.quiet);
    args.report.check()?;
    let summary_file = args.summary.as_deref().map(SummaryFile::create).transpose()?;
    let cache = Cache::open(args.database.offline)?;
    let kernel = cache.kernel(
        args.machine.kernel.as_deref(),
        args.machine.kernel_modules.as_deref(),
        &mut progress.steps(),
    )?;
    let database = Database::create(&args.database.db)?;
    let options = args.session_options(&cache);

    let started = Instant::now();
    let signals = Signals::catch().context("cannot set up signal handling")?;
    let mut line = None;
    let outcome = session::run(&kernel, &options, &database, signals.received(), &mut |status| {
        show(status, &mut line, progress);
    })?;
    signals.release();

    summary::print_trouble(&outcome);
    if !args.quiet {
        summary::print(&outcome, started.elapsed());
    }
    summary_file.map_or(Ok(()), |file| file.write(&outcome))?;
    if has_something_to_report(&outcome) {
        match crate::report::after_run(&args.report, &args.database, outcome.run, progress) {
            // The selection may name what a run that was cut short never reached. Its status says more.
            Err(error) if !matches!(outcome.ending, Ending::Exited(_)) => crate::print_error(&error),
            Err(error)
                if error.is::<crate::report::ThresholdNotMet>() && outcome.ending.exit_status() != 0 =>
            {
                crate::print_error(&error);
            }
            result => result?,
        }
    }
    Ok(outcome.ending.exit_status().into())
}

/// A mistyped command is not worth the download of a kernel's debug info.
fn has_something_to_report(outcome: &Outcome) -> bool {
    match outcome.ending {
        Ending::NotExecuted { .. } => false,
        Ending::Failed(_) => outcome.command_instructions != 0,
        _ => true,
    }
}

fn show(status: Status, line: &mut Option<ProgressBar>, progress: Progress) {
    let message = match status {
        Status::Hidden => return line.take().iter().for_each(ProgressBar::finish_and_clear),
        Status::Booting => "Booting".to_owned(),
        Status::Running(instructions) => format!("Running: {} instructions", HumanCount(instructions)),
    };
    line.get_or_insert_with(|| progress.spinner("")).set_message(message);
}
