//! The run without faults, and runs with faults that differ from it in nothing else.

use std::sync::atomic::AtomicUsize;

use coverage_db::Database;
use guest::kernels::Kernel;
use guest::moments::Anchor;
use guest::session::{self, Behaviour, Ending, Inputs, NoProbe, Options, Status, Transcript};
use reports::{Criteria, Resources};

use crate::injector::Injector;
use crate::scratch::Scratch;
use crate::{Error, Injection, Names, Outcome, Plan};

/// A run that takes this many times the fault-free instructions or guest time has hung.
const PATIENCE: u32 = 3;

/// What [`session::run`] takes.
#[derive(Clone, Copy)]
pub struct Setting<'a> {
    pub kernel: &'a Kernel,
    pub options: &'a Options,
    pub database: &'a Database,
    pub signal: &'a AtomicUsize,
}

/// The run without faults. It leaves nothing on the host, and is not among the database's runs.
pub struct Baseline<'a> {
    pub(crate) setting: Setting<'a>,
    pub run: session::Outcome,
    pub(crate) behaviour: Behaviour,
    pub(crate) inputs: Inputs,
    /// It holds the one run.
    pub(crate) database: Database,
    pub(crate) scratch: Scratch,
}

pub struct Experiment {
    pub run: session::Outcome,
    /// `None` if the user interrupted it.
    pub outcome: Option<Outcome>,
    /// One for each plan. `None` if its moment never came.
    pub injections: Vec<Option<Injection>>,
}

impl<'a> Baseline<'a> {
    pub fn run(
        setting: Setting<'a>,
        transcript: Transcript,
        show: &mut dyn FnMut(Status),
    ) -> Result<Self, Error> {
        let Setting { kernel, options, signal, .. } = setting;
        let scratch = Scratch::new(setting.database).map_err(Error::Scratch)?;
        let database = Database::create(&scratch.path().join("baseline"))?;
        let (run, behaviour, inputs) =
            session::run_probed(kernel, &unseen(options), &database, signal, show, transcript, &mut NoProbe)?;
        Ok(Self { setting, run, behaviour, inputs, database, scratch })
    }

    /// Standard output and error, if they were kept.
    pub fn output(&self) -> Option<&[Vec<u8>; 2]> {
        self.behaviour.transcript.output()
    }

    /// Whether it came to an end of its own, so that others can be compared with it.
    pub fn is_complete(&self) -> bool {
        matches!(
            self.run.ending,
            Ending::Exited(_)
                | Ending::Killed(_)
                | Ending::Panic
                | Ending::ShutDown(_)
                | Ending::TripleFault(_)
        ) && self.run.command_instructions != 0
    }

    /// The modules and processes of `criteria` settle names that several modules have.
    pub fn names(&self, criteria: &Criteria, resources: &Resources) -> Result<Names, Error> {
        Names::new(self.database.clone(), criteria, resources)
    }

    pub(crate) fn command_start(&self) -> u64 {
        self.run.instructions - self.run.command_instructions
    }

    /// Those of a run with faults.
    pub(crate) fn faulty_options(&self) -> Options {
        let mut options = Options { clock: Some(self.inputs.clock()), ..self.setting.options.clone() };
        let limits = &mut options.limits;
        if limits.instructions.is_none() && limits.guest_time.is_none() {
            limits.instructions = Some(self.run.command_instructions.saturating_mul(PATIENCE.into()));
            limits.guest_time = Some(self.behaviour.guest_time.saturating_mul(PATIENCE));
        }
        options
    }

    /// Runs with the faults as [`session::run`] would, and stores that run.
    pub fn experiment(
        &self,
        plans: &[Plan],
        names: &Names,
        show: &mut dyn FnMut(Status),
    ) -> Result<Experiment, Error> {
        let mut options = self.faulty_options();
        // A snapshot has the boot behind it, and must never be made of a faulty one.
        if plans
            .iter()
            .any(|plan| matches!(plan.moment.anchor, Anchor::SinceBoot(it) if it < self.command_start()))
        {
            options.snapshots = None;
        }
        let mut transcript = self.behaviour.transcript.clone();
        let mut run = |options: &Options, database: &Database, is_shown| -> Result<Experiment, Error> {
            let Setting { kernel, signal, .. } = self.setting;
            let mut injector = Injector::new(plans, Some(names));
            let (run, behaviour, _) = session::run_probed(
                kernel,
                options,
                database,
                signal,
                show,
                transcript.again(is_shown),
                &mut injector,
            )?;
            let injections = injector.injections;
            let outcome =
                Outcome::of((&run.ending, &behaviour), (&self.run.ending, &self.behaviour), &injections);
            transcript = behaviour.transcript;
            Ok(Experiment { run, outcome, injections })
        };
        if options.writable.is_empty() {
            return run(&options, self.setting.database, true);
        }
        // Only writes that stay in the guest can be compared.
        let judged = run(&unseen(&options), &Database::create(&self.scratch.path().join("judged"))?, false)?;
        let shown = run(&options, self.setting.database, true)?;
        Ok(Experiment { outcome: shown.outcome.and(judged.outcome), ..shown })
    }
}

/// For a run that leaves nothing on the host.
pub(crate) fn unseen(options: &Options) -> Options {
    let mut options = Options { writable: Vec::new(), console: None, record: false, ..options.clone() };
    options.machine.engine.perf_map = false;
    options
}
