//! Many experiments against one fault-free run.
//!
//! An experiment's number alone decides its fault, and the machine is deterministic, so the rows are the same
//! however the work is divided. It is done in rounds. One pass over the fault-free run finds each fault's
//! moment and place, and a second one tries them ([`trial`]). Each round has fresh machines, so memory does
//! not grow.

mod classify;
pub mod html;
mod list;
mod listed;
mod progress;
mod results;
mod row;
mod saved;
mod space;
mod stage;
mod statistics;
mod tally;
mod trial;

use std::path::Path;
use std::sync::Mutex;

use reports::{Criteria, Notice, Resources, Selection};
use serde_json::Number;

use self::classify::Classifier;
pub use self::list::FaultList;
pub use self::progress::{Progress, Shard};
pub use self::results::{Results, read_rows};
pub use self::row::{FaultText, Row};
pub use self::saved::{FaultFree, Ledger, Request, Store};
pub use self::space::Aim;
use self::space::Space;
use self::stage::{Queue, Stage};
pub use self::statistics::draws_for_margin;
use self::tally::Basis;
pub use self::tally::{Share, Tally};
use self::trial::{Bench, Finding, Waypoints};
use crate::injector::Resolved;
use crate::{Baseline, Error, NEVER_CAME, Names, SourcePlace, refuse};

/// Enough that starting a machine is a small part of a round.
const ROUND_PER_JOB: usize = 1024;
/// Each stop of a pass over a list looks at all of its moments.
const MOST_MOMENTS_PER_PASS: usize = 512;
const FEWEST_MOMENTS_PER_PASS: usize = 64;
/// Instructions after which a pass looks whether it has found all.
const LOOK_INTERVAL: u64 = 200_000;
pub const MOST_EXPERIMENTS: u64 = 1_000_000_000;

/// Which faults to try.
pub enum Faults {
    Drawn { aim: Aim, count: u64, seed: u64 },
    All(Aim),
    Listed(FaultList),
}

pub struct Design {
    pub faults: Faults,
    pub criteria: Criteria,
    /// A shell command that gives each experiment a verdict. The baseline must have kept its output.
    pub classify: Option<String>,
    pub jobs: usize,
    pub takes_shortcuts: bool,
}

impl Design {
    /// The same for command lines that ask for the same faults, or for more or fewer of the same draw.
    pub fn key(&self, request: &Request, kernel: Option<&Path>) -> String {
        let Criteria { runs, phases, rings, contexts, processes, cr3s, modules, functions, sources } =
            &self.criteria;
        let folder = std::env::current_dir().unwrap_or_default();
        let paths: Vec<_> = [&*folder, kernel.unwrap_or("".as_ref())]
            .into_iter()
            .chain(modules.iter().map(|it| &**it))
            .map(Path::as_os_str)
            .collect();
        let rings: Vec<_> = rings.iter().map(|&it| it == coverage_db::Ring::User).collect();
        let contexts: Vec<_> = contexts.iter().map(|&it| it == coverage_db::Context::Task).collect();
        let mut hasher = blake3::Hasher::new();
        hash_data(
            &mut hasher,
            &(
                request,
                paths,
                runs,
                phases,
                rings,
                contexts,
                processes,
                cr3s,
                functions,
                &sources.includes,
                &sources.excludes,
            ),
        );
        self.hash(&mut hasher);
        short_hash(&hasher)
    }

    fn hash(&self, hasher: &mut blake3::Hasher) {
        match &self.faults {
            Faults::Drawn { aim, seed, .. } => _ = hasher.update(format!("drawn {aim} {seed}").as_bytes()),
            Faults::All(aim) => _ = hasher.update(format!("all {aim}").as_bytes()),
            Faults::Listed(list) => list.hash(hasher),
        }
        hasher.update(self.classify.as_deref().unwrap_or("").as_bytes());
    }
}

fn short_hash(hasher: &blake3::Hasher) -> String {
    hasher.finalize().to_hex()[..16].to_owned()
}

/// An experiment, with its moment if that comes.
struct Located {
    experiment: u64,
    text: FaultText,
    weight: Number,
    resolved: Option<Resolved>,
}

enum Source<'a> {
    /// With the seed, unless all of it is tried.
    Space(Space, Option<u64>),
    List(&'a FaultList),
}

pub struct Campaign<'a> {
    stage: Stage<'a>,
    design: &'a Design,
    names: Names,
    source: Source<'a>,
    pub experiments: u64,
    pub fault_free: String,
    /// See [`Row`].
    pub plan: String,
}

impl<'a> Campaign<'a> {
    /// Looks up every name, and measures the fault space. `fault_free` is what was saved of the baseline.
    pub fn new(
        baseline: &'a Baseline<'a>,
        fault_free: &FaultFree,
        design: &'a Design,
        resources: &Resources,
    ) -> Result<Self, Error> {
        (resources.notify)(Notice::Step("Looking up names"));
        let (stage, names) = (Stage::new(baseline), baseline.names(&design.criteria, resources)?);
        let space = |aim| {
            if design.criteria.phases.iter().any(|phase| phase == "boot" || phase == "all") {
                refuse!(
                    "faults are drawn from the command, not from the boot; give moments such as boot:N with --faults"
                );
            }
            let code = Selection::new(baseline.database.clone(), design.criteria.clone())?.code(resources)?;
            (resources.notify)(Notice::Step("Measuring the fault space"));
            Space::new(&stage, &names, code, aim, design.jobs)
        };
        let (source, experiments) = match &design.faults {
            Faults::Drawn { aim, count, seed } => (Source::Space(space(aim)?, Some(*seed)), *count),
            Faults::All(aim) => {
                let space = space(aim)?;
                let Some(size) = u64::try_from(space.size).ok().filter(|&size| size <= MOST_EXPERIMENTS)
                else {
                    refuse!(
                        "there are {} faults, too many to try all; select less, or draw some with --margin",
                        space.size
                    );
                };
                (Source::Space(space, None), size)
            }
            Faults::Listed(list) => {
                (1..=list.len()).try_for_each(|experiment| list.plan(experiment, &names).map(drop))?;
                (Source::List(list), list.len())
            }
        };
        let mut hasher = blake3::Hasher::new();
        design.hash(hasher.update(fault_free.id.as_bytes()));
        match &source {
            Source::Space(space, _) => space.hash(&mut hasher),
            Source::List(_) => {
                let Criteria { modules, processes, .. } = &design.criteria;
                hash_data(
                    &mut hasher,
                    &(modules.iter().map(|it| it.as_os_str()).collect::<Vec<_>>(), processes),
                );
            }
        }
        Ok(Self {
            stage,
            design,
            names,
            source,
            experiments,
            fault_free: fault_free.id.clone(),
            plan: short_hash(&hasher),
        })
    }

    /// How many instructions are selected, and how many faults there are at them. `None` for a list.
    pub fn space(&self) -> Option<(u64, u128)> {
        if let Source::Space(space, _) = &self.source { Some((space.executions(), space.size)) } else { None }
    }

    /// Takes over the rows that `results` has.
    pub fn resume(&self, results: Results, shard: Shard) -> Result<Progress, Error> {
        let start = self.stage.command_start();
        let (basis, moments) = match &self.source {
            Source::Space(space, Some(_)) => (Basis::Sample(space.size), space.moments()),
            Source::Space(space, None) if shard == Shard::WHOLE => (Basis::Whole, space.moments()),
            Source::Space(space, None) => (Basis::Chosen, space.moments()),
            Source::List(_) => (Basis::Chosen, start..self.stage.end()),
        };
        Progress::new(self, results, shard, Tally::new(basis, moments.start - start..moments.end - start))
    }

    /// Makes the experiments that are missing. `show` is called after each.
    pub fn run(&self, progress: &mut Progress, show: impl Fn(&Tally) + Sync) -> Result<(), Error> {
        let first = match &self.source {
            Source::Space(space, _) => space.moments().start,
            Source::List(_) => self.stage.command_start(),
        };
        let waypoints = self.design.takes_shortcuts && progress.missing() != 0;
        let waypoints =
            waypoints.then(|| Waypoints::new(&self.stage, first, progress.missing())).transpose()?;
        let (baseline, mut last) = (self.stage.baseline, 0);
        loop {
            let round: Vec<_> =
                progress.missing_after(last).take(self.design.jobs.saturating_mul(ROUND_PER_JOB)).collect();
            let Some(&next_last) = round.last() else { return Ok(()) };
            last = next_last;
            let (round, progress) = (self.locate(&round)?, Mutex::new(&mut *progress));
            Queue::share(&round, self.design.jobs, |queue| {
                let mut bench = Bench::new(&self.stage, waypoints.as_ref());
                let classifier = self.design.classify.as_deref().zip(baseline.behaviour.transcript.output());
                let classifier = classifier
                    .map(|(command, expected)| Classifier::new(command, baseline.scratch.path(), expected));
                let classifier = classifier.transpose()?;
                while let Some((fault, place)) = queue.take() {
                    let row = self.experiment(&mut bench, classifier.as_ref(), fault, place)?;
                    let mut progress = progress.lock().expect("nothing panics while it holds the lock");
                    progress.add(&row)?;
                    show(&progress.tally);
                }
                Ok(())
            })?;
        }
    }

    /// In the order of time.
    fn locate(&self, experiments: &[u64]) -> Result<Vec<(Located, SourcePlace)>, Error> {
        let (stage, names) = (&self.stage, &self.names);
        let mut located = match &self.source {
            Source::List(list) => self.in_passes(experiments, MOST_MOMENTS_PER_PASS, |part| {
                listed::locate(list, stage, names, part)
            }),
            Source::Space(space, seed) => {
                let position = |number: u64| {
                    seed.map_or(u128::from(number - 1), |seed| random(seed, number) % space.size)
                };
                let mut draws: Vec<_> =
                    experiments.iter().map(|&number| (position(number), number)).collect();
                draws.sort_unstable();
                self.in_passes(&draws, usize::MAX, |part| space.locate(stage, names, part))
            }
        }?;
        located.sort_by_key(|fault| (fault.resolved.as_ref().map(|it| it.now), fault.experiment));
        let locations: Vec<_> = located.iter().filter_map(Located::location).collect();
        let mut places = names.source_places(&locations).into_iter();
        let with_place = |fault: Located| {
            let place = fault.location().and_then(|_| places.next()).unwrap_or_default();
            (fault, place)
        };
        Ok(located.into_iter().map(with_place).collect())
    }

    fn in_passes<T: Sync>(
        &self,
        items: &[T],
        most: usize,
        pass: impl Fn(&[T]) -> Result<Vec<Located>, Error> + Sync,
    ) -> Result<Vec<Located>, Error> {
        let parts: Vec<_> = items
            .chunks(items.len().div_ceil(self.design.jobs).clamp(FEWEST_MOMENTS_PER_PASS, most))
            .collect();
        let work = |queue: &Queue<&[T]>| {
            std::iter::from_fn(|| queue.take()).map(|part| pass(part)).collect::<Result<Vec<_>, _>>()
        };
        Ok(Queue::share(&parts, self.design.jobs, work)?.into_iter().flatten().flatten().collect())
    }

    fn experiment(
        &self,
        bench: &mut Bench,
        classifier: Option<&Classifier>,
        fault: &Located,
        place: &SourcePlace,
    ) -> Result<Row, Error> {
        let finding = match &fault.resolved {
            Some(Resolved { now, deed: Ok(deed), .. }) => bench.experiment(*now, deed.clone())?,
            Some(Resolved { deed: Err(reason), .. }) => Finding::not_injected(&self.stage, reason),
            None => Finding::not_injected(&self.stage, NEVER_CAME),
        };
        let (old_value, new_value) = finding.effect.map(|effect| (effect.before, effect.after)).unzip();
        let (text, location) = (fault.text.clone(), fault.location());
        let mut row = Row {
            experiment: fault.experiment,
            fault: match &fault.resolved {
                Some(resolved) => FaultText { at: serde_json::json!(resolved.at), after: None, ..text },
                None => text,
            },
            outcome: finding.outcome,
            verdict: None,
            weight: fault.weight.clone(),
            reason: finding.reason,
            exit_status: finding.exit_status,
            old_value,
            new_value,
            module: location.map(|it| it.module.name.clone()),
            section: location.and_then(|it| it.section.clone()),
            address: location.map(|it| format!("{:#x}", it.address)),
            function: place.function.clone(),
            file: place.line.as_ref().map(|(file, _)| file.to_string_lossy().into_owned()),
            line: place.line.as_ref().map(|&(_, line)| line),
            fault_free: self.fault_free.clone(),
            plan: self.plan.clone(),
        };
        let output = finding.behaviour.as_ref().unwrap_or(&self.stage.baseline.behaviour).transcript.output();
        row.verdict = classifier
            .filter(|_| finding.outcome != crate::Outcome::EngineError)
            .zip(output)
            .map(|(classifier, output)| classifier.verdict(&row, output))
            .transpose()?;
        Ok(row)
    }
}

impl Located {
    fn location(&self) -> Option<&guest::linux::Location> {
        self.resolved.as_ref()?.location.as_ref()
    }
}

/// Stored results depend on it, so it must never change.
fn random(seed: u64, experiment: u64) -> u128 {
    let hash = blake3::hash([seed, experiment].map(u64::to_le_bytes).as_flattened());
    u128::from_le_bytes(*hash.as_bytes().first_chunk().expect("a hash has 32 bytes"))
}

/// Rows and files are named by such hashes, so they must not depend on how a type is printed.
fn hash_data(hasher: &mut blake3::Hasher, data: &impl serde::Serialize) {
    hasher.update(&postcard::to_stdvec(data).expect("it is plain data"));
}
