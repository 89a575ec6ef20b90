//! From the faults of a list to their moments, in one pass over the fault-free run.

use guest::linux::ObserverError;
use guest::moments::{Anchor, Watch};
use guest::session::{Probe, Scene};
use tracer::{Approached, Budget, Stop};

use super::list::FaultList;
use super::stage::Stage;
use super::{LOOK_INTERVAL, Located};
use crate::injector::{Resolved, Resolver};
use crate::{Error, Names, Plan};

pub(super) fn locate(
    list: &FaultList,
    stage: &Stage,
    names: &Names,
    experiments: &[u64],
) -> Result<Vec<Located>, Error> {
    let plans: Vec<_> =
        experiments.iter().map(|&number| list.plan(number, names)).collect::<Result<_, _>>()?;
    let mut listener = Listener {
        plans: &plans,
        watch: Watch::new(plans.iter().map(|plan| plan.moment.clone())),
        resolver: Resolver::new(names, plans.iter().filter_map(|plan| plan.deed.cell())),
        resolved: plans.iter().map(|_| None).collect(),
    };
    let since_boot =
        |plan: &Plan| if let Anchor::SinceBoot(count) = plan.moment.anchor { count } else { u64::MAX };
    let (mut rehearsal, mut has_ended) =
        (stage.rehearsal(plans.iter().map(since_boot).min().unwrap_or(u64::MAX))?, false);
    while !has_ended && listener.resolved.iter().any(Option::is_none) {
        let ending =
            rehearsal.run(&mut listener, Budget::at_least_to(rehearsal.instructions() + LOOK_INTERVAL));
        has_ended = stage.has_ended(&rehearsal, ending)?;
    }
    let describe = |(&experiment, resolved)| {
        let entry = list.entry(experiment);
        Located { experiment, text: entry.text.clone(), weight: entry.weight.clone(), resolved }
    };
    Ok(experiments.iter().zip(listener.resolved).map(describe).collect())
}

/// It makes no fault, so each moment comes as it does in the run with that fault alone.
struct Listener<'a> {
    plans: &'a [Plan],
    watch: Watch,
    resolver: Resolver<'a>,
    resolved: Vec<Option<Resolved>>,
}

impl Probe for Listener<'_> {
    fn see(&mut self, stop: &Stop, scene: &mut Scene) -> Result<(), ObserverError> {
        self.resolver.see(stop, scene)?;
        self.watch.see(stop, scene)
    }

    fn wanted_from(&mut self, scene: &mut Scene) -> u64 {
        self.watch.wanted_from(scene)
    }

    fn before_attempt(&mut self, _: &Approached, scene: &mut Scene) -> Result<bool, ObserverError> {
        for index in self.watch.before_attempt(scene) {
            self.resolved[index] = Some(self.resolver.resolve(self.plans[index].deed.clone(), scene)?);
        }
        Ok(false)
    }

    fn after_attempt(&mut self, has_completed: bool, _: &mut Scene) {
        if has_completed {
            self.watch.completed();
        }
    }
}
