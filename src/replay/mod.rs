//! `ringcov replay`, and what the commands that take a recording share.

pub(crate) mod debug;
mod gdb;
pub(crate) mod stage;
pub(crate) mod trace;

use std::path::PathBuf;
use std::process::ExitCode;
use std::time::Instant;

use anyhow::{Context, bail};
use coverage_db::Database;
use guest::kernels::{Cache, Kernel};
use guest::recording::Recording;
use guest::session::{ConsoleTarget, Ending, EngineOptions, NoProbe, Player, PlayerOptions};
use reports::text::grouped;
use reports::{Criteria, choose_runs};

use crate::options::DatabaseOptions;
use crate::progress::Progress;
use crate::resources::say;
use crate::run::{EngineArgs, Signals, values};
use crate::selection::SelectionOptions;

const EXAMPLES: &str = "\
Examples:
  ringcov run --record -- make check && ringcov replay
  ringcov replay --run 3 --console -

Exit status:
  That of the recorded run, or 125 if the recording cannot be replayed exactly.";

/// Run a recorded command again, with none of the host's files
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub(crate) struct Args {
    /// Also store the replay's coverage, as a new run with this name
    #[arg(long, value_parser = values::run_name)]
    name: Option<String>,
    /// Copy the kernel's console to a file, or with - to standard output
    #[arg(long, value_name = "FILE")]
    console: Option<PathBuf>,
    /// Print no summary
    #[arg(long, short)]
    quiet: bool,
    #[command(flatten)]
    source: Source,
}

/// Which recording to play, and how.
#[derive(clap::Args)]
pub(crate) struct Source {
    #[command(flatten, next_help_heading = "Machine")]
    engine: EngineArgs,
    #[command(flatten)]
    pub(crate) selection: SelectionOptions,
    #[command(flatten)]
    pub(crate) database: DatabaseOptions,
}

pub(crate) struct Opened {
    database: Database,
    /// They name the one run.
    criteria: Criteria,
    recording: Recording,
    kernel: Kernel,
    cache: Cache,
    snapshots: Option<PathBuf>,
    engine: EngineOptions,
}

impl Source {
    pub(crate) fn open(&self, progress: Progress) -> anyhow::Result<Opened> {
        let chosen = (Database::open(&self.database.db)?, self.selection.criteria()?);
        Opened::new(chosen, &self.engine, self.database.offline, progress)
    }
}

impl Opened {
    pub(crate) fn new(
        (database, criteria): (Database, Criteria),
        engine: &EngineArgs,
        offline: bool,
        progress: Progress,
    ) -> anyhow::Result<Self> {
        let [number] = choose_runs(&database, &criteria.runs)?[..] else {
            bail!("name one run with --run; ringcov.toml may name several")
        };
        let (recording, cache) = (Recording::open(&database, number)?, Cache::open(offline)?);
        let kernel = recording.kernel(&cache, &mut progress.steps())?;
        let criteria = Criteria { runs: vec![number.to_string()], ..criteria };
        let (snapshots, engine) = (engine.snapshots(&cache), engine.options());
        Ok(Self { database, criteria, recording, kernel, cache, snapshots, engine })
    }
}

pub(crate) fn main(args: Args) -> anyhow::Result<ExitCode> {
    let Opened { database, criteria, recording, kernel, snapshots, engine, .. } =
        args.source.open(Progress::new(args.quiet))?;
    // All of it is played, but a name that matches nothing is an error here too.
    reports::Selection::new(database, criteria)?;
    let options = PlayerOptions {
        engine,
        snapshots: snapshots.as_deref(),
        console: args.console.as_deref().map(ConsoleTarget::named),
        shows_output: true,
        counts: args.name.is_some(),
    };
    let (signals, started) = (Signals::catch().context("cannot set up signal handling")?, Instant::now());
    let mut player = Player::new(&recording, &kernel, &options, signals.received())?;
    match player.run_to_end(&mut NoProbe) {
        Ok(()) => {}
        Err(Ending::Failed(error)) => return Err(error.into()),
        Err(interruption) => return Ok(interruption.exit_status().into()),
    }
    let (run, seconds) = (&recording.run, started.elapsed().as_secs_f64());
    let instructions = grouped(recording.end() - recording.command_start().unwrap_or(0));
    let stored = args.name.map(|name| player.store(name)).transpose()?;
    if !args.quiet {
        let stored = stored.map(|number| format!("; it is now run {number} too")).unwrap_or_default();
        say(&format!(
            "run {} ended as recorded ({}) after {instructions} instructions in {seconds:.2} s{stored}",
            run.number, run.info.ended_by
        ));
    }
    Ok(u8::try_from(run.info.exit_status).unwrap_or(u8::MAX).into())
}
