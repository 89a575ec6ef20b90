//! One experiment, with the two short cuts.
//!
//! A worker gets its faults in the order of time. It moves the fault-free run on to each, makes a checkpoint,
//! tries the fault and goes back. A run whose whole state is that of the fault-free run at the same count
//! will end as that did, so it stops there. That catches a bit that is overwritten unread, and more.

use std::panic::{self, AssertUnwindSafe};
use std::slice;

use guest::moments::{Anchor, Moment};
use guest::session::{Behaviour, Checkpoint, Ending, NoProbe, Rehearsal};
use tracer::Budget;

use super::stage::{Stage, diverged};
use crate::injector::{Effect, Injector};
use crate::plan::Deed;
use crate::{Error, Outcome, Plan};

const MOST_WAYPOINTS: u64 = 256;
const SHORTEST_LEG: u64 = 20_000;
/// A comparison costs about as much as running this many instructions.
const COST_OF_COMPARING: u64 = 1_000_000;

/// Moments of the fault-free run, with its fingerprints.
pub(super) struct Waypoints(Vec<(u64, [u8; 32])>);

impl Waypoints {
    /// They are spread over what follows `first`.
    pub(super) fn new(stage: &Stage, first: u64, experiments: u64) -> Result<Self, Error> {
        let mut worker = Worker::new(stage)?;
        let leg = ((stage.end() - first) / experiments.clamp(1, MOST_WAYPOINTS)).max(SHORTEST_LEG);
        let visit = |moment| {
            worker.advance(stage, moment)?;
            Ok((moment, worker.rehearsal.fingerprint().ok_or_else(diverged)?))
        };
        let moments = (1..).map(|number| first + number * leg).take_while(|&moment| moment < stage.end());
        moments.map(visit).collect::<Result<_, _>>().map(Self)
    }

    /// Those at which to compare after a fault. A fault that outlasts one is likely to outlast the next.
    fn after(&self, fault: u64, end: u64) -> impl Iterator<Item = &(u64, [u8; 32])> {
        let mut earliest = fault + SHORTEST_LEG / 8;
        self.0.iter().filter(move |&&(moment, _)| {
            let is_due = moment >= earliest && end - moment > COST_OF_COMPARING / 2;
            if is_due {
                earliest = moment + (4 * (moment - fault)).max(4 * COST_OF_COMPARING);
            }
            is_due
        })
    }
}

/// What came of an experiment.
pub(super) struct Finding {
    pub(super) outcome: Outcome,
    pub(super) effect: Option<Effect>,
    /// Why it was not injected, or what the engine could not do.
    pub(super) reason: Option<String>,
    /// `None` if it is not known how the run ends.
    pub(super) exit_status: Option<u8>,
    /// `None` if it is that of the fault-free run.
    pub(super) behaviour: Option<Behaviour>,
}

impl Finding {
    pub(super) fn not_injected(stage: &Stage, reason: &str) -> Self {
        let (reason, exit_status) = (Some(reason.to_owned()), Some(stage.baseline.run.ending.exit_status()));
        Self { outcome: Outcome::NotInjected, effect: None, reason, exit_status, behaviour: None }
    }

    /// `end` is `None` for a run that would have ended as the fault-free one.
    fn new(stage: &Stage, injector: Injector, end: Option<(Ending, Behaviour)>) -> Result<Self, Error> {
        let expected = (&stage.baseline.run.ending, &stage.baseline.behaviour);
        let (ending, behaviour) = end.as_ref().map_or(expected, |(ending, behaviour)| (ending, behaviour));
        let Some(outcome) = Outcome::of((ending, behaviour), expected, &injector.injections) else {
            return Err(Error::Interrupted(ending.exit_status() & 0x7f));
        };
        let effect = injector.injections.into_iter().flatten().next().map(|injection| injection.effect);
        let reason = match (ending, &effect) {
            (Ending::Failed(error), _) if outcome == Outcome::EngineError => Some(error.to_string()),
            (_, Some(effect)) => effect.as_ref().err().map(|&reason| reason.to_owned()),
            (_, None) => return Err(diverged()),
        };
        let exit_status = matches!(ending, Ending::Exited(_) | Ending::Killed(_) | Ending::ShutDown(_))
            .then(|| ending.exit_status());
        let (effect, behaviour) = (effect.and_then(Result::ok), end.map(|(_, behaviour)| behaviour));
        Ok(Self { outcome, effect, reason, exit_status, behaviour })
    }
}

struct Worker<'a> {
    rehearsal: Rehearsal<'a>,
    /// Where the rehearsal stands between experiments.
    checkpoint: Checkpoint,
}

impl<'a> Worker<'a> {
    /// All have their first checkpoint at the command's start, so that their fingerprints compare.
    fn new(stage: &'a Stage) -> Result<Self, Error> {
        let mut rehearsal = stage.rehearsal(stage.command_start())?;
        let ending = rehearsal.run(&mut NoProbe, Budget::exactly_to(stage.command_start()));
        stage.goes_on(&rehearsal, ending)?;
        Ok(Self { checkpoint: rehearsal.checkpoint(), rehearsal })
    }

    fn advance(&mut self, stage: &Stage, moment: u64) -> Result<(), Error> {
        if self.rehearsal.instructions() != moment {
            let ending = self.rehearsal.run(&mut NoProbe, Budget::exactly_to(moment));
            stage.goes_on(&self.rehearsal, ending)?;
            self.checkpoint = self.rehearsal.checkpoint();
        }
        Ok(())
    }

    fn try_out(
        &mut self,
        stage: &Stage,
        waypoints: &Waypoints,
        mut injector: Injector,
    ) -> Result<Finding, Error> {
        let rehearsal = &mut self.rehearsal;
        let mut stops = waypoints.after(rehearsal.instructions(), stage.end());
        let ending = loop {
            let Some(&(moment, fingerprint)) = stops.next() else {
                break Some(rehearsal.run_to_end(&mut injector));
            };
            let ending = rehearsal.run(&mut injector, Budget::exactly_to(moment));
            if ending.is_some() || injector.is_spent() && rehearsal.fingerprint() == Some(fingerprint) {
                break ending;
            }
        };
        let end = ending.map(|ending| (ending, rehearsal.behaviour()));
        rehearsal.rewind(&self.checkpoint);
        Finding::new(stage, injector, end)
    }
}

/// One thread's means of making experiments.
pub(super) struct Bench<'a> {
    stage: &'a Stage<'a>,
    /// Without them, it takes no short cut.
    waypoints: Option<&'a Waypoints>,
    worker: Option<Worker<'a>>,
}

impl<'a> Bench<'a> {
    pub(super) fn new(stage: &'a Stage<'a>, waypoints: Option<&'a Waypoints>) -> Self {
        Self { stage, waypoints, worker: None }
    }

    /// `moment` is no earlier than the last one, and the deed is resolved.
    pub(super) fn experiment(&mut self, moment: u64, deed: Deed) -> Result<Finding, Error> {
        // A bug that one fault brings out must not cost the others, nor pass for an outcome.
        panic::catch_unwind(AssertUnwindSafe(|| self.try_out(moment, deed))).unwrap_or_else(|_| {
            self.worker = None;
            let reason = Some("that is a bug in ringcov; please report it with this row".to_owned());
            Ok(Finding {
                outcome: Outcome::EngineError,
                effect: None,
                reason,
                exit_status: None,
                behaviour: None,
            })
        })
    }

    fn try_out(&mut self, moment: u64, deed: Deed) -> Result<Finding, Error> {
        let (stage, plan) =
            (self.stage, Plan { moment: Moment { anchor: Anchor::SinceBoot(moment), after: 0 }, deed });
        let mut injector = Injector::new(slice::from_ref(&plan), None);
        let Some(waypoints) = self.waypoints.filter(|_| moment >= stage.command_start()) else {
            let mut rehearsal = stage.rehearsal(moment)?;
            let ending = rehearsal.run_to_end(&mut injector);
            return Finding::new(stage, injector, Some((ending, rehearsal.behaviour())));
        };
        let worker = match &mut self.worker {
            Some(worker) => worker,
            none => none.insert(Worker::new(stage)?),
        };
        worker.advance(stage, moment)?;
        worker.try_out(stage, waypoints, injector)
    }
}
