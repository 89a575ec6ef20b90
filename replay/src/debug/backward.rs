//! Searching backwards: ever earlier stretches are played forwards, and the last find in one counts.

use guest::linux::{ObserverError, ThreadId};
use guest::session::{Probe, Scene};
use tracer::{Approached, Position, Ring, Stop};

use super::{Debugger, Halt, Interests, depth_of};
use crate::Error;
use crate::timeline::Interruption;

const FIRST_STRETCH: u64 = 256;
const LONGEST_STRETCH: u64 = 16 << 20;

/// Whose attempts a scan stands before.
#[derive(Clone, Copy)]
enum Stepped {
    Nobody,
    Thread { thread: ThreadId, sees_interrupts: bool },
    Process,
}

/// The last of each kind.
#[derive(Default)]
struct Finds {
    hit: Option<(Position, Halt)>,
    completed: Option<Position>,
    /// With whether it went into the kernel, as a system call does.
    completed_in_ring_3: Option<(Position, bool)>,
    attempt_in_ring_3: Option<Position>,
}

impl Finds {
    fn fill_from(&mut self, earlier: Self) {
        self.hit = self.hit.take().or(earlier.hit);
        self.completed = self.completed.or(earlier.completed);
        self.completed_in_ring_3 = self.completed_in_ring_3.or(earlier.completed_in_ring_3);
        self.attempt_in_ring_3 = self.attempt_in_ring_3.or(earlier.attempt_in_ring_3);
    }

    /// The reverse of a step forwards.
    fn previous(&self, is_in_kernel: bool) -> Option<Position> {
        match self.completed_in_ring_3 {
            Some((position, false)) if !is_in_kernel => Some(position),
            None if !is_in_kernel => None,
            _ => self.completed,
        }
    }
}

impl Debugger<'_> {
    /// One instruction of a thread, or back to whatever is of interest.
    pub(super) fn backwards(&mut self, step: Option<ThreadId>, stops: Interruption) -> Result<Halt, Error> {
        self.arm();
        let (origin, scene) = (self.timeline.position(), self.timeline.player.scene());
        let (is_in_kernel, sees_interrupts) = step.map(|thread| depth_of(thread, &scene)).unwrap_or_default();
        let is_in_kernel = is_in_kernel && !self.interests.hides_kernel;
        let stepped = step.map_or(Stepped::Nobody, |thread| Stepped::Thread { thread, sees_interrupts });
        let bound =
            if origin >= self.begin { self.begin } else { Position::default() }.max(self.timeline.start());
        let choose = |finds: &Finds| {
            let previous = finds.previous(is_in_kernel).map(|position| (position, Halt::Step));
            let hit = finds
                .hit
                .clone()
                .filter(|(position, _)| previous.as_ref().is_none_or(|previous| *position >= previous.0));
            hit.or(previous)
        };
        let (position, halt) = self.search(bound..origin, stepped, stops, choose)?;
        self.timeline.go_to(position)?;
        Ok(halt)
    }

    /// Of the followed process, whether or not it completed.
    pub(super) fn last_user_attempt(&mut self, before: Position) -> Result<Option<Position>, Error> {
        let choose = |finds: &Finds| Some((finds.attempt_in_ring_3?, Halt::Step));
        let (position, halt) =
            self.search(self.timeline.start()..before, Stepped::Process, &mut || false, choose)?;
        Ok((halt == Halt::Step).then_some(position))
    }

    fn search(
        &mut self,
        range: std::ops::Range<Position>,
        stepped: Stepped,
        stops: Interruption,
        choose: impl Fn(&Finds) -> Option<(Position, Halt)>,
    ) -> Result<(Position, Halt), Error> {
        let (mut finds, mut end, mut length) = (Finds::default(), range.end, FIRST_STRETCH);
        while end > range.start {
            let start = if matches!(stepped, Stepped::Nobody) {
                let bookmark = self.timeline.bookmark_before(end.instructions);
                self.timeline.return_to(bookmark);
                Position::at(bookmark)
            } else {
                let start = Position::at(end.instructions.saturating_sub(length)).max(self.timeline.start());
                self.timeline.go_to(start)?;
                start
            };
            let was_in_exec = self.timeline.player.scene().observer.is_in_exec();
            let mut scan = Scan {
                interests: &self.interests,
                stepped,
                range: range.clone(),
                was_in_exec,
                attempt: None,
                finds: Finds::default(),
            };
            // Stretches overlap, since a bookmark may lie just after a stop.
            if !self.timeline.play(
                &mut scan,
                Some(Position::at(end.instructions + 1).min(range.end)),
                stops,
            )? {
                return Ok((end, Halt::Interrupted));
            }
            finds.fill_from(scan.finds);
            if let Some(found) = choose(&finds) {
                return Ok(found);
            }
            (end, length) = (start, LONGEST_STRETCH.min(8 * length));
        }
        Ok((range.start, Halt::Begin))
    }
}

struct Scan<'a> {
    interests: &'a Interests,
    stepped: Stepped,
    /// Finds outside it do not count.
    range: std::ops::Range<Position>,
    was_in_exec: bool,
    /// The one that is being made, if it is seen.
    attempt: Option<(Position, Ring)>,
    finds: Finds,
}

impl Scan<'_> {
    fn is_stepped(&self, scene: &Scene) -> bool {
        match self.stepped {
            Stepped::Nobody => false,
            Stepped::Thread { thread, .. } => scene.observer.is_running(thread),
            Stepped::Process => self.interests.follows(scene),
        }
    }

    fn note_attempt(&mut self, scene: &Scene) {
        let is_hidden = matches!(self.stepped, Stepped::Thread { sees_interrupts: false, .. })
            && scene.observer.strand(scene.machine).is_in_interrupt();
        let (position, ring) = (scene.machine.position(), scene.machine.ring());
        self.attempt = (self.is_stepped(scene) && !is_hidden && self.range.contains(&position))
            .then_some((position, ring));
        if self.attempt.is_some() && ring == Ring::User {
            self.finds.attempt_in_ring_3 = Some(position);
        }
    }
}

impl Probe for Scan<'_> {
    fn see(&mut self, stop: &Stop, scene: &mut Scene) -> Result<(), ObserverError> {
        let here = scene.machine.position();
        let is_in_exec = scene.observer.is_in_exec();
        let begins_exec = !std::mem::replace(&mut self.was_in_exec, is_in_exec) && is_in_exec;
        let hit = match *stop {
            Stop::Address(_) if self.interests.has_breakpoint(scene) => Some((here, Halt::Breakpoint)),
            Stop::Watchpoint { address, is_write, by } => {
                self.interests.watchpoint_at(address, is_write, scene).map(|it| (by, Halt::Watchpoint(it)))
            }
            // Before it, gdb's addresses mean other code.
            _ if begins_exec
                && matches!(self.stepped, Stepped::Nobody)
                && self.interests.pid.is_some()
                && self.interests.follows(scene) =>
            {
                Some((here, Halt::Libraries))
            }
            Stop::FetchFault { .. } => {
                self.note_attempt(scene);
                None
            }
            _ => None,
        };
        self.finds.hit = hit.filter(|(position, _)| self.range.contains(position)).or(self.finds.hit.take());
        Ok(())
    }

    fn wanted_from(&mut self, scene: &mut Scene) -> u64 {
        if self.is_stepped(scene) { 0 } else { u64::MAX }
    }

    fn before_attempt(&mut self, _: &Approached, scene: &mut Scene) -> Result<bool, ObserverError> {
        self.note_attempt(scene);
        Ok(false)
    }

    fn after_attempt(&mut self, has_completed: bool, scene: &mut Scene) {
        let Some((position, ring)) = self.attempt.take().filter(|_| has_completed) else { return };
        self.finds.completed = Some(position);
        if ring == Ring::User {
            let is_in_kernel = !self.interests.hides_kernel && scene.machine.ring() == Ring::Kernel;
            self.finds.completed_in_ring_3 = Some((position, is_in_kernel));
        }
    }
}
