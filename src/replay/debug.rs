//! `ringcov debug`.

use std::cell::OnceCell;
use std::collections::BTreeSet;
use std::ffi::OsString;
use std::io;
use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::sync::atomic::AtomicUsize;

use ::replay::Timeline;
use ::replay::debug::{Debugger, Link, Start, SymbolFiles, serve};
use anyhow::{Context, bail};
use coverage_db::{Ring, Run, SpaceId, SpaceKind};
use fault_inject::{At, Names};
use guest::moments::{Anchor, MomentNumber};
use guest::session::{Player, PlayerOptions};
use reports::{Criteria, Selection};

use super::gdb::{launch, listen};
use super::{Opened, Source};
use crate::progress::Progress;
use crate::resources::{say, with_resources};
use crate::run::values;
use crate::selection::SymbolOptions;

const INIT_PID: u32 = 1;

const EXAMPLES: &str = "\
Examples:
  ringcov run --record -- ./my-test; ringcov debug
  ringcov debug --process cc1 --at expand_call#3
  ringcov debug --ring user -- -batch -ex continue -ex backtrace
  ringcov debug --listen gdb.socket

In gdb, `reverse-continue`, `reverse-step` and `reverse-stepi` go backwards, and `monitor help` lists more.";

/// Debug a recorded run with gdb, forwards and backwards, in user and kernel code
#[derive(clap::Args)]
#[group(id = "debug")]
#[command(after_help = EXAMPLES)]
pub(crate) struct Args {
    /// Where to start, as for `inject` [default: the first instruction of the command, or of --process]
    #[arg(long, value_name = "MOMENT")]
    at: Option<At>,
    /// Start no gdb, and serve one on this Unix socket; with -, on standard input and output
    #[arg(long, value_name = "PATH", conflicts_with = "gdb_arguments")]
    listen: Option<PathBuf>,
    /// The debugger to start
    #[arg(long, value_name = "PROGRAM", default_value = "gdb")]
    gdb: OsString,
    /// The most that checkpoints may take
    #[arg(long, value_name = "SIZE", default_value = "2G", value_parser = values::host_size)]
    checkpoint_memory: usize,
    /// Arguments for gdb
    #[arg(last = true)]
    gdb_arguments: Vec<OsString>,
    #[command(flatten)]
    source: Source,
    #[command(flatten)]
    symbols: SymbolOptions,
}

pub(crate) fn main(args: Args) -> anyhow::Result<ExitCode> {
    let progress = Progress::new(false);
    let Opened { database, criteria, recording, kernel, cache, snapshots, engine } =
        args.source.open(progress)?;
    let everything =
        Criteria { runs: criteria.runs.clone(), phases: vec!["all".to_owned()], ..Criteria::default() };
    let wants_kernel = criteria.rings != [Ring::User];
    let shown =
        Criteria { rings: if wants_kernel { Vec::new() } else { criteria.rings.clone() }, ..everything };
    let files = with_resources(&args.symbols, &args.source.database, progress, |resources| {
        let modules = Selection::new(database.clone(), shown)?.executed_modules(resources, wants_kernel)?;
        SymbolFiles::new(
            &database,
            &modules,
            (&kernel, recording.run.info.kernel_slide),
            &cache.directory().join("gdb"),
        )
        .context("cannot make the files for gdb")
    })?;

    let names = OnceCell::new();
    let anchor = |at: &At| {
        if let At::Number(number) = *at {
            return Ok(number.anchor());
        }
        if names.get().is_none() {
            let find =
                |resources: &reports::Resources| Ok(Names::new(database.clone(), &criteria, resources)?);
            let _ =
                names.set(with_resources(&args.symbols, &args.source.database, Progress::new(true), find)?);
        }
        anyhow::Ok(names.get().expect("they have just been found").anchor(at, false)?)
    };
    let parse_moment = |text: &str| {
        text.parse().map_err(anyhow::Error::from).and_then(|at| anchor(&at)).map_err(|it| it.to_string())
    };

    let space = chosen_space(&recording.run, &criteria, &database)?;
    let start = match (&args.at, space) {
        (Some(at), _) => Start::Moment(anchor(at)?),
        (None, Some(id)) => {
            let has_user_code =
                recording.run.records.iter().any(|it| it.space == id && it.ring == Ring::User);
            Start::Space { id, has_user_code }
        }
        (None, None) => Start::Moment(Anchor::SinceBoot(recording.command_start().unwrap_or(0))),
    };
    let is_in_boot =
        |start: &u64| matches!(args.at, Some(At::Number(MomentNumber::Boot(count))) if count < *start);
    let first = recording.command_start().filter(|start| !is_in_boot(start));
    let options =
        PlayerOptions { engine, snapshots: first.and(snapshots.as_deref()), ..PlayerOptions::default() };

    let (spinner, no_signal) = (progress.spinner("Replaying up to the start"), AtomicUsize::new(0));
    let timeline = Timeline::new(
        Player::new(&recording, &kernel, &options, &no_signal)?,
        first.unwrap_or(0),
        args.checkpoint_memory,
    )?;
    let mut debugger = Debugger::new(timeline, &recording, &files, &parse_moment);
    let named = space.filter(|_| !criteria.processes.is_empty());
    debugger.start(start, named.and_then(|id| recording.run.spaces[&id].pid))?;
    drop(spinner);

    match args.listen.as_deref() {
        Some(path) if path == Path::new("-") => serve(debugger, Link::new(io::stdin(), io::stdout())?)?,
        Some(path) => listen(debugger, path, &files)?,
        None => return launch(debugger, &args.gdb, &args.gdb_arguments, &files),
    }
    Ok(ExitCode::SUCCESS)
}

/// That of `--process`, or else the command's own after its exec.
fn chosen_space(
    run: &Run,
    criteria: &Criteria,
    database: &coverage_db::Database,
) -> anyhow::Result<Option<SpaceId>> {
    let after_boot: BTreeSet<_> =
        run.records.iter().filter(|it| run.phases[&it.phase] != "boot").map(|it| it.space).collect();
    let spaces = || after_boot.iter().map(|id| (*id, &run.spaces[id]));
    let word = match &criteria.processes[..] {
        [] => {
            let command =
                spaces().find(|(_, it)| it.kind == SpaceKind::Process && it.parent == Some(INIT_PID));
            let own: Vec<_> =
                spaces().filter(|(_, it)| command.is_some_and(|command| it.pid == command.1.pid)).collect();
            return Ok(own.get(1).or(own.first()).map(|&(id, _)| id));
        }
        [word] => word,
        _ => bail!("gdb follows one process at a time; `monitor follow` changes it"),
    };
    // Its error lists those that there are.
    Selection::new(
        database.clone(),
        Criteria { runs: criteria.runs.clone(), processes: vec![word.clone()], ..Criteria::default() },
    )?;
    let matching: Vec<_> = spaces().filter(|(_, space)| space.goes_by(word)).collect();
    if let [(_, first), ..] = matching[..]
        && let Some((_, other)) = matching.iter().find(|(_, space)| space.pid != first.pid)
    {
        let [first, other] = [first, other].map(|space| space.pid.unwrap_or(0));
        say(&format!(
            "following pid {first}; others, such as {other}, are {word} too, and `ringcov ps` lists them"
        ));
    }
    Ok(matching.first().map(|&(id, _)| id))
}
