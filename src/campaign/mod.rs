//! `ringcov campaign`.

mod args;
mod origin;
mod plan;
mod slurm;
mod summary;

use std::ffi::OsString;
use std::path::Path;
use std::process::ExitCode;

use anyhow::{Context, bail};
use coverage_db::Database;
use fault_inject::campaign::{Campaign, Request, Results, Shard, Store};
use fault_inject::{Baseline, Error, Setting};
use guest::kernels::Cache;
use guest::session::{Ending, Options, Transcript};
use signal_hook::consts::SIGALRM;

pub(crate) use self::args::Args;
use self::origin::Origin;
pub(crate) use self::plan::add_plan;
use self::slurm::{Array, TaskFolder};
use self::summary::Summary;
use crate::progress::Progress;
use crate::resources::{say, warn, with_resources};
use crate::run::{self, Signals};

/// `words` is the whole command line, for Slurm's tasks to repeat.
pub(crate) fn main(args: Args, words: &[OsString]) -> anyhow::Result<ExitCode> {
    let Err(error) = conduct(&args, words) else { return Ok(ExitCode::SUCCESS) };
    let Some(&Error::Interrupted(signal)) = error.downcast_ref() else {
        return Err(plan::locate(error, args.plan.as_deref()));
    };
    let is_timeout = i32::from(signal) == SIGALRM;
    say(&format!(
        "stopped{}; the same command again finishes the campaign",
        if is_timeout { " by --timeout" } else { "" }
    ));
    Ok(if is_timeout { guest::session::LIMIT_REACHED } else { 128 | signal }.into())
}

fn conduct(args: &Args, words: &[OsString]) -> anyhow::Result<()> {
    if args.command.is_empty() && !args.guest.has_own_system() {
        bail!("the plan names no command; add `command = [\"./my-test\"]` to it, or give one after --");
    }
    let task = args.cluster.task.zip(args.cluster.task_folder.clone().map(TaskFolder));
    let list = task.as_ref().map_or_else(|| args.read_list(), |(_, folder)| folder.list().map(Some))?;
    let (design, progress) = (args.design(list.as_deref())?, Progress::new(args.quiet));
    let cache = Cache::open(args.database.offline)?;
    if args.restart && args.cluster.shard.is_some_and(|shard| shard != Shard::WHOLE) {
        bail!(
            "--restart would drop the rows of the other shards too; delete the results, or give all shards a new --results"
        );
    }
    let mut options = session_options(args, &cache);
    let timeout = options.limits.host_time.take();
    if task.is_none() {
        check_outputs(args)?;
    }

    let (database, store) = (Database::create(&args.database.db)?, Store::in_database(&args.database.db));
    let request = Request::of(&options);
    let key = design.key(&request, args.guest.kernel_choice());
    let origin = Origin {
        store: &store,
        key,
        shard: args.cluster.task.or(args.cluster.shard).unwrap_or(Shard::WHOLE),
    };
    let results_path =
        task.as_ref().map_or_else(|| origin.results(args), |(shard, folder)| folder.results(shard.number));
    let results = Results::at(&results_path)?;
    let results_file = results.path().map(|_| &*results_path);

    // Of shards that start together, the first saves the fault-free run and the others join it.
    let mut lock = Some(store.lock()?);
    let earlier = match &task {
        Some((_, folder)) => Some(store.load(&folder.fault_free()?)?),
        None => origin.earlier_run(args, &results, &request)?,
    };
    if let Some(earlier) = &earlier {
        earlier.restore(&mut options);
        lock = None;
    }
    let kernel = args.guest.kernel(&cache, earlier.as_ref(), progress)?;
    let signals = Signals::catch().context("cannot set up signal handling")?;
    timeout.filter(|_| task.is_none()).map_or(Ok(()), |time| signals.alarm_after(time))?;
    let setting =
        Setting { kernel: &kernel, options: &options, database: &database, signal: signals.received() };
    let mut baseline = run_baseline(args, setting, progress)?;
    let fault_free = match earlier {
        Some(earlier) => earlier.check(&baseline).map(|()| earlier)?,
        None => store.save(&mut baseline, args.guest.kernel_modules())?,
    };
    let campaign = with_resources(&args.symbols, &args.database, progress, |resources| {
        Ok(Campaign::new(&baseline, &fault_free, &design, resources)?)
    })?;
    let array_folder = TaskFolder(std::path::absolute(store.path(&campaign.plan, "slurm"))?);
    // Only now, so that a mistyped name costs no results.
    if let Some(_lock) = lock {
        results.clear()?;
        let _ = std::fs::remove_dir_all(&array_folder.0);
        origin.begin(&fault_free.id)?;
    }

    let mut state = campaign.resume(results, origin.shard)?;
    task.as_ref().map_or(Ok(()), |(_, folder)| state.pass_over(&folder.earlier_rows()))?;
    let (done, missing) = (state.tally.experiments(), state.missing());
    if missing != 0 && task.is_none() {
        origin.mark(&fault_free.id, false)?;
    }
    if done != 0 && !args.quiet {
        say(&format!(
            "{done} of {} experiments were done before; --restart would begin anew",
            done + missing
        ));
    }
    let bar = progress.pieces(done + missing).with_position(done);
    bar.reset_eta();
    if args.cluster.slurm && task.is_none() {
        let (list, signal) = (list.as_deref(), signals.received());
        let array = Array { args, words, folder: array_folder, list, results: results_file, signal };
        array.run(&campaign, &mut state, |tally| summary::show(&bar, tally))?;
    } else {
        campaign.run(&mut state, |tally| summary::show(&bar, tally))?;
    }
    drop(bar);
    if task.is_some() {
        return Ok(());
    }
    let tally = state.finish()?;
    origin.mark(&fault_free.id, true)?;
    signals.release();
    Summary { campaign: &campaign, design: &design, shard: origin.shard, tally, results: results_file }
        .write(args)
}

fn session_options(args: &Args, cache: &Cache) -> Options {
    let outputs = [&args.results, &args.summary, &args.html].into_iter().filter_map(Option::as_deref);
    let own_files = outputs.filter(|&path| path != Path::new("-")).chain([&*args.database.db]);
    let options = args.guest.session_options(&args.command, cache, own_files);
    if !options.writable.is_empty() || options.console.is_some() {
        warn("experiments never write to the host, so --write and --console have no effect");
    }
    Options { writable: Vec::new(), console: None, sysroots: args.symbols.sysroots.clone(), ..options }
}

/// A bad path must not show only after hours, nor an earlier summary pass for this one.
fn check_outputs(args: &Args) -> anyhow::Result<()> {
    if let Some(path) = &args.summary {
        crate::files::create(path)?;
    }
    Ok(args.html.as_deref().map_or(Ok(()), reports::html::check_folder)?)
}

fn run_baseline<'a>(args: &Args, setting: Setting<'a>, progress: Progress) -> anyhow::Result<Baseline<'a>> {
    let transcript = Transcript::new(!args.has_list_on_input(), args.classify.is_some());
    let mut line = None;
    let baseline = Baseline::run(setting, transcript, &mut |status| run::show(status, &mut line, progress))?;
    run::print_trouble(&baseline.run);
    if baseline.output().into_iter().flatten().any(|stream| stream.len() == Transcript::MOST_KEPT_BYTES) {
        bail!("--classify takes less than 256 MiB of output; have the command print less, or a checksum");
    }
    match baseline.run.ending {
        Ending::Interrupted(signal) => bail!(Error::Interrupted(signal)),
        _ if !baseline.is_complete() => {
            bail!("the run without faults did not finish, so there is nothing to compare with")
        }
        Ending::Exited(0) | Ending::ShutDown(_) => {}
        ref ending => warn(&format!(
            "without faults the command ends with status {}, so that counts as masked",
            ending.exit_status()
        )),
    }
    Ok(baseline)
}
