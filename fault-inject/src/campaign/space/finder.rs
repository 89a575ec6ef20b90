//! From positions in the fault space to faults, in one pass over the fault-free run.

use guest::linux::{ObserverError, Strand};
use guest::moments::MomentNumber;
use guest::session::{Probe, Scene};
use tracer::{Approached, Budget, Stop};

use super::scope::Filter;
use super::{Columns, Space, Targets};
use crate::campaign::row::FaultText;
use crate::campaign::stage::{Stage, diverged};
use crate::campaign::{LOOK_INTERVAL, Located};
use crate::injector::Resolver;
use crate::plan::Deed;
use crate::{Action, Error, Names};

impl Space {
    /// `draws` are positions in ascending order, each with its experiment.
    pub(in crate::campaign) fn locate(
        &self,
        stage: &Stage,
        names: &Names,
        draws: &[(u128, u64)],
    ) -> Result<Vec<Located>, Error> {
        let cell = if let Targets::Named(_, cell, _) = &self.targets { Some(cell) } else { None };
        let mut finder = Finder {
            space: self,
            names,
            filter: Filter::new(&self.scope),
            columns: Columns::new(&self.targets),
            resolver: Resolver::new(names, cell),
            draws,
            from: 0,
            position: 0,
            passing: 0,
            waiting: Vec::new(),
            found: Vec::new(),
        };
        finder.skip_ahead(0);
        let (mut rehearsal, mut has_ended) = (stage.rehearsal(stage.command_start())?, false);
        while !has_ended && finder.found.len() < draws.len() {
            let ending =
                rehearsal.run(&mut finder, Budget::at_least_to(rehearsal.instructions() + LOOK_INTERVAL));
            has_ended = stage.has_ended(&rehearsal, ending)?;
        }
        finder.found.extend(finder.waiting.into_iter().map(|waiting| waiting.fault));
        if finder.draws.is_empty() { Ok(finder.found) } else { Err(diverged()) }
    }
}

struct Finder<'a> {
    space: &'a Space,
    names: &'a Names,
    filter: Filter<'a>,
    columns: Columns<'a>,
    resolver: Resolver<'a>,
    /// Those that are still to be found.
    draws: &'a [(u128, u64)],
    /// The moment from which on it steps.
    from: u64,
    /// That of the first bit of the next selected execution from there.
    position: u128,
    /// The bits of the present attempt.
    passing: u64,
    waiting: Vec<Waiting>,
    found: Vec<Located>,
}

/// A flip that is made before the next instruction of a strand, from a moment on.
struct Waiting {
    fault: Located,
    deed: Deed,
    strand: Strand,
    from: u64,
}

impl Finder<'_> {
    fn skip_ahead(&mut self, now: u64) {
        let next =
            self.draws.first().map_or((u64::MAX, 0), |&(position, _)| self.space.approach_to(position));
        if next.0 > now {
            ((self.from, self.position), self.passing) = (next, 0);
        }
    }

    fn is_hit(&self) -> bool {
        self.draws.first().is_some_and(|&(position, _)| position < self.position + u128::from(self.passing))
    }

    fn take_hits(&mut self, next: &Approached, scene: &mut Scene) {
        let (now, table) = (scene.machine.instructions(), scene.observer.table());
        let after = u64::from(matches!(self.space.targets, Targets::Results));
        while self.is_hit() {
            let &(position, experiment) = self.draws.split_off_first().expect("one is hit");
            let flip =
                self.columns.flip(table, next, (position - self.position).try_into().expect("it is hit"));
            let deed = Action::flip(&flip).and_then(|action| Deed::new(&action, self.names, None));
            let text = FaultText {
                at: serde_json::json!(MomentNumber::new(now, scene.command_start)),
                after: Some(after).filter(|&after| after != 0),
                flip: Some(flip),
                ..FaultText::default()
            };
            self.waiting.push(Waiting {
                fault: Located { experiment, text, weight: 1.into(), resolved: None },
                deed: deed.expect("the space has only valid flips"),
                strand: scene.observer.strand(scene.machine),
                from: now + after,
            });
        }
        self.skip_ahead(now);
    }
}

impl Probe for Finder<'_> {
    fn see(&mut self, stop: &Stop, scene: &mut Scene) -> Result<(), ObserverError> {
        let lost = self.waiting.extract_if(.., |waiting| !scene.observer.is_alive(waiting.strand));
        self.found.extend(lost.map(|waiting| waiting.fault));
        self.resolver.see(stop, scene)
    }

    fn wanted_from(&mut self, scene: &mut Scene) -> u64 {
        let is_running =
            |waiting: &Waiting| waiting.strand.is_same_thread(scene.observer.strand(scene.machine));
        if self.waiting.iter().any(is_running) { 0 } else { self.from }
    }

    fn before_attempt(&mut self, next: &Approached, scene: &mut Scene) -> Result<bool, ObserverError> {
        let (now, table) = (scene.machine.instructions(), scene.observer.table());
        let is_selected = now >= self.from
            && self
                .filter
                .page(table, next.label, scene.observer)?
                .is_some_and(|selects| selects(next.offset));
        self.passing = if is_selected { self.columns.count(table, next) } else { 0 };
        let strand = scene.observer.strand(scene.machine);
        let is_due = |waiting: &Waiting| waiting.strand == strand && waiting.from <= now;
        if !(self.is_hit() || self.waiting.iter().any(is_due)) || !scene.machine.would_complete() {
            return Ok(false);
        }
        if self.is_hit() {
            self.take_hits(next, scene);
        }
        for Waiting { fault, deed, .. } in self.waiting.extract_if(.., |waiting| is_due(waiting)) {
            self.found.push(Located { resolved: Some(self.resolver.resolve(deed, scene)?), ..fault });
        }
        Ok(false)
    }

    fn after_attempt(&mut self, has_completed: bool, _: &mut Scene) {
        if has_completed {
            self.position += u128::from(self.passing);
        }
    }
}
