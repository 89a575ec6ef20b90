//! The options of `ringcov campaign`.

use std::ffi::OsString;
use std::num::NonZero;
use std::path::{Path, PathBuf};

use anyhow::Context;
use fault_inject::campaign::{Aim, Design, FaultList, Faults, MOST_EXPERIMENTS, Shard, draws_for_margin};

use crate::options::DatabaseOptions;
use crate::run::{GuestOptions, values};
use crate::selection::{SelectionOptions, SymbolOptions, TableOptions};

const DEFAULT_MARGIN: f64 = 0.03;
const MOST_JOBS: u64 = 1024;

const EXAMPLES: &str = "\
Examples:
  ringcov campaign --module ./my-test --target registers --margin 3% -- ./my-test
  ringcov campaign --ring kernel --target code --count 10000 --results kernel.jsonl --html faults -- ls
  ringcov campaign --faults faults.csv --results - -- ./my-test
  ringcov campaign plan.toml --slurm

The same command again finishes what is missing, with the environment, clock and files that it began with.
`ringcov inject --results FILE --experiment N` repeats one row.

Exit status:
  0: all experiments are done, whatever their outcomes. 2: an error. 124: stopped by --timeout. 128+N: by signal N.";

/// Inject many faults, one in each run, and sum up what came of them
#[derive(clap::Args)]
#[group(id = "campaign")]
#[command(after_help = EXAMPLES, mut_arg("runs", |it| it.hide(true)))]
#[command(mut_arg("write", |it| it.hide(true)), mut_arg("console", |it| it.hide(true)))]
#[command(mut_arg("timeout", |it| it.help("Stop the campaign after this much of the host's time, such as 10m")))]
pub(crate) struct Args {
    /// A file with `command = [...]` and any of the long options below as keys
    #[arg(value_name = "PLAN.toml")]
    pub(super) plan: Option<PathBuf>,
    /// The program and its arguments
    #[arg(last = true, required_unless_present = "plan", required_unless_present_any = crate::run::OWN_SYSTEM)]
    pub(super) command: Vec<OsString>,
    /// registers, results, memory, code, or one target such as rax or var:limit [default: registers]
    #[arg(long, conflicts_with = "faults")]
    target: Option<Aim>,
    /// Draw this many faults
    #[arg(long, value_name = "N", group = "extent", value_parser = |text: &str| within(text, MOST_EXPERIMENTS))]
    count: Option<u64>,
    /// Draw enough to know each share this well, at 95% [default: 3%]
    #[arg(long, value_name = "PERCENT", group = "extent", value_parser = margin)]
    margin: Option<f64>,
    /// Try every bit at every selected instruction
    #[arg(long, group = "extent")]
    exhaustive: bool,
    /// Try the faults of a list, in JSON Lines or CSV; - is standard input
    #[arg(long, value_name = "FILE", group = "extent")]
    pub(super) faults: Option<PathBuf>,
    /// Decides which faults are drawn
    #[arg(long, value_name = "N", default_value_t = 0, value_parser = values::count)]
    sample_seed: u64,
    /// Add a row of JSON for each experiment here; - is standard output [default: a file in the database]
    #[arg(long, value_name = "FILE")]
    pub(super) results: Option<PathBuf>,
    /// Drop the earlier results, and begin with the host's files as they are now
    #[arg(long)]
    pub(super) restart: bool,
    /// A shell command that reads an experiment's output, and prints a verdict of your own
    #[arg(long, value_name = "COMMAND")]
    pub(super) classify: Option<String>,
    /// Write a report with charts and the vulnerable lines into this folder
    #[arg(long, value_name = "DIR")]
    pub(super) html: Option<PathBuf>,
    /// Write the summary here, as JSON
    #[arg(long, value_name = "FILE")]
    pub(super) summary: Option<PathBuf>,
    /// Print no progress and no summary
    #[arg(long, short)]
    pub(super) quiet: bool,
    /// Run each experiment from the start to its end, which changes no row
    #[arg(long)]
    no_shortcuts: bool,
    #[command(flatten)]
    pub(super) cluster: Cluster,
    #[command(flatten)]
    pub(super) selection: SelectionOptions,
    #[command(flatten)]
    pub(super) guest: GuestOptions,
    #[command(flatten)]
    pub(super) symbols: SymbolOptions,
    #[command(flatten)]
    pub(super) table: TableOptions,
    #[command(flatten)]
    pub(super) database: DatabaseOptions,
}

#[derive(clap::Args)]
#[command(next_help_heading = "Cores and clusters")]
pub(super) struct Cluster {
    /// How many experiments run at once [default: one for each core]
    #[arg(long, short, value_name = "N", value_parser = |text: &str| within(text, MOST_JOBS))]
    pub(super) jobs: Option<u64>,
    /// Do only the I-th of N parts
    #[arg(long, value_name = "I/N")]
    pub(super) shard: Option<Shard>,
    /// Do the parts as a Slurm job array, wait, and merge their rows
    #[arg(long, conflicts_with = "shard")]
    pub(super) slurm: bool,
    /// How many tasks the array has [default: one for 500 experiments, from 2 to 200]
    #[arg(long, value_name = "N", value_parser = |text: &str| within(text, 1000))]
    pub(super) slurm_tasks: Option<u64>,
    /// An option for sbatch, such as --sbatch=--time=30
    #[arg(long, value_name = "OPTION", allow_hyphen_values = true)]
    pub(super) sbatch: Vec<OsString>,
    /// Be this task of the array that was prepared in --task-folder
    #[arg(long, hide = true, requires = "task_folder")]
    pub(super) task: Option<Shard>,
    #[arg(long, hide = true, requires = "task")]
    pub(super) task_folder: Option<PathBuf>,
}

fn within(text: &str, most: u64) -> Result<u64, String> {
    values::count(text)
        .ok()
        .filter(|count| (1..=most).contains(count))
        .ok_or(format!("give a number from 1 to {most}"))
}

/// Without the sign, 3 is a percentage and 0.03 a fraction. 0.5 could be meant as either.
fn margin(text: &str) -> Result<f64, &'static str> {
    let (number, is_percent) = text.trim().strip_suffix('%').map_or((text, false), |number| (number, true));
    let fraction = number.trim().parse().ok().and_then(|number: f64| match number {
        _ if is_percent || number >= 1.0 => Some(number / 100.0),
        _ => Some(number).filter(|&fraction| fraction <= 0.1),
    });
    fraction
        .filter(|it| (0.0001..=0.5).contains(it))
        .ok_or("give a percentage from 0.01% to 50% with its sign, such as 3%")
}

impl Args {
    pub(super) fn has_list_on_input(&self) -> bool {
        self.faults.as_deref() == Some(Path::new("-"))
    }

    /// The bytes of the list of faults, if there is one.
    pub(super) fn read_list(&self) -> anyhow::Result<Option<Vec<u8>>> {
        let Some(path) = &self.faults else { return Ok(None) };
        let read = symbols::read_at_most(crate::files::input(path), 1024);
        read.map(Some).with_context(|| format!("cannot read the faults in {}", path.display()))
    }

    pub(super) fn design(&self, list: Option<&[u8]>) -> anyhow::Result<Design> {
        let aim = self.target.clone().unwrap_or(Aim::Registers);
        let faults = match self.faults.as_deref().zip(list) {
            Some((_, list)) if self.has_list_on_input() => {
                Faults::Listed(FaultList::parse("standard input", list)?)
            }
            Some((path, list)) => Faults::Listed(FaultList::parse(&path.to_string_lossy(), list)?),
            None if self.exhaustive => Faults::All(aim),
            None => {
                let count =
                    self.count.unwrap_or_else(|| draws_for_margin(self.margin.unwrap_or(DEFAULT_MARGIN)));
                Faults::Drawn { aim, count, seed: self.sample_seed }
            }
        };
        let cores = || std::thread::available_parallelism().map_or(1, NonZero::get);
        Ok(Design {
            faults,
            criteria: self.selection.criteria()?,
            classify: self.classify.clone(),
            jobs: self.cluster.jobs.map_or_else(|| Ok(cores()), usize::try_from)?,
            takes_shortcuts: !self.no_shortcuts,
        })
    }
}
