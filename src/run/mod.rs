//! `ringcov run`.

mod args;
mod signals;
mod summary;
pub(crate) mod values;

use std::process::ExitCode;
use std::time::Instant;

use anyhow::Context;
use coverage_db::Database;
use fault_inject::Setting;
use fault_inject::campaign::FaultFree;
use guest::kernels::Cache;
use guest::session::{self, Ending, Outcome, Status};
use indicatif::{HumanCount, ProgressBar};
use serde_json::{Value, json};

pub(crate) use self::args::{Args, EngineArgs, GuestOptions, OWN_SYSTEM};
pub(crate) use self::signals::Signals;
use self::summary::SummaryFile;
pub(crate) use self::summary::print_trouble;
use crate::progress::Progress;
use crate::resources::say;

/// What came of running the guest.
pub(crate) enum Ran {
    /// With more fields for `--summary`, as an object, and more lines for people.
    Stored { outcome: Outcome, fields: Value, lines: Vec<String> },
    /// The run that faults were to be judged against did not come to an end of its own.
    NoBaseline(Outcome),
}

pub(crate) fn main(args: Args) -> anyhow::Result<ExitCode> {
    execute(&args, None, |Setting { kernel, options, database, signal }, show| {
        let outcome = session::run(kernel, options, database, signal, show)?;
        Ok(Ran::Stored { outcome, fields: json!({}), lines: Vec::new() })
    })
}

/// All that comes before and after the guest, which `work` runs. A `saved` run takes the place of the host.
pub(crate) fn execute(
    args: &Args,
    saved: Option<&FaultFree>,
    work: impl FnOnce(Setting, &mut dyn FnMut(Status)) -> anyhow::Result<Ran>,
) -> anyhow::Result<ExitCode> {
    let progress = Progress::new(args.quiet);
    args.report.check()?;
    let summary_file = args.summary.as_deref().map(SummaryFile::create).transpose()?;
    let cache = Cache::open(args.database.offline)?;
    let kernel = args.guest.kernel(&cache, saved, progress)?;
    let database = Database::create(&args.database.db)?;
    let mut options = args.session_options(&cache);
    saved.inspect(|saved| saved.restore(&mut options));

    let started = Instant::now();
    let signals = Signals::catch().context("cannot set up signal handling")?;
    let mut line = None;
    let setting =
        Setting { kernel: &kernel, options: &options, database: &database, signal: signals.received() };
    let ran = work(setting, &mut |status| show(status, &mut line, progress))?;
    signals.release();
    let (outcome, fields, lines) = match ran {
        Ran::Stored { outcome, fields, lines } => (outcome, fields, lines),
        Ran::NoBaseline(outcome) => {
            summary::print_trouble(&outcome);
            say("the run without faults did not finish, so none was injected and nothing is stored");
            return Ok(outcome.ending.exit_status().into());
        }
    };

    summary::print_trouble(&outcome);
    if !args.quiet {
        summary::print(&outcome, started.elapsed());
        lines.iter().for_each(|line| say(line));
    }
    summary_file.map_or(Ok(()), |file| file.write(&outcome, fields))?;
    if has_something_to_report(&outcome) {
        match crate::report::after_run(&args.report, &args.database, outcome.run, progress) {
            // The selection may name what a run that was cut short never reached. Its status says more.
            Err(error) if !matches!(outcome.ending, Ending::Exited(_) | Ending::ShutDown(_)) => {
                crate::print_error(&error)
            }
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

pub(crate) fn show(status: Status, line: &mut Option<ProgressBar>, progress: Progress) {
    let message = match status {
        Status::Hidden => return line.take().iter().for_each(ProgressBar::finish_and_clear),
        Status::Booting => "Booting".to_owned(),
        Status::Running(instructions) => format!("Running: {} instructions", HumanCount(instructions)),
    };
    line.get_or_insert_with(|| progress.spinner("")).set_message(message);
}
