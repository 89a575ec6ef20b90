//! `ringcov inject`.

mod faults;
mod repeat;
mod summary;

use std::process::ExitCode;

use anyhow::Context;
use fault_inject::{Baseline, Plan};
use guest::session::Transcript;

use self::faults::{FaultOptions, Requested};
use self::repeat::RepeatOptions;
use crate::progress::Progress;
use crate::resources::with_resources;
use crate::run::{self, Ran};

pub(crate) const EXAMPLES: &str = "\
Examples:
  ringcov inject --at checksum#3 --after 20 --flip rax:7 -- ./my-test
  ringcov inject --at parser.c:120 --set var:config.limit=0 --summary fault.json -- ./my-test
  ringcov inject --at kmem_cache_alloc#40 --return 0 --process ls --html coverage -- ls
  ringcov inject --results results.jsonl --experiment 17

The command first runs without faults, unseen. The run with faults is then stored like any other, and its
outcome is one of masked, wrong-output, failed, crashed, hung, kernel-oops, kernel-panic, not-injected and
engine-error. The exit status is as for `run`.";

#[derive(clap::Args)]
#[group(id = "inject")]
#[command(mut_arg("command", |it| it.required_unless_present("experiment")))]
pub(crate) struct Args {
    #[command(flatten)]
    run: run::Args,
    #[command(flatten)]
    faults: FaultOptions,
    #[command(flatten)]
    repeat: RepeatOptions,
}

pub(crate) fn main(Args { run: args, mut faults, repeat }: Args) -> anyhow::Result<ExitCode> {
    let saved = repeat.look_up(&args, &mut faults)?;
    let requested = faults.parse()?;
    run::execute(&args, saved.as_ref(), |setting, show| {
        let baseline = Baseline::run(setting, Transcript::default(), show)?;
        if !baseline.is_complete() {
            return Ok(Ran::NoBaseline(baseline.run));
        }
        saved.as_ref().map_or(Ok(()), |saved| saved.check(&baseline))?;
        let (criteria, symbols) = (args.report.selection.criteria()?, &args.report.symbols);
        let (names, plans) =
            with_resources(symbols, &args.database, Progress::new(args.quiet), |resources| {
                (resources.notify)(reports::Notice::Step("Looking up names"));
                let names = baseline.names(&criteria, resources)?;
                let plan = |it: &Requested| Plan::new(&it.fault, &names).with_context(|| it.words.clone());
                let plans: Vec<_> = requested.iter().map(plan).collect::<Result<_, _>>()?;
                Ok((names, plans))
            })?;
        let experiment = baseline.experiment(&plans, &names, show)?;
        let (fields, lines) = summary::describe(&requested, &experiment, &names);
        Ok(Ran::Stored { outcome: experiment.run, fields, lines })
    })
}
