//! Searching forwards.

use coverage_db::SpaceId;
use guest::linux::{ObserverError, ThreadId};
use guest::session::{Probe, Scene};
use tracer::{Approached, Position, Ring, Stop};

use super::{Halt, Interests, Known, depth_of};

/// A step shows a thread's own instructions, and the kernel's within its system calls. It passes over
/// interrupts, and over the page faults of ring 3.
struct Step {
    thread: ThreadId,
    /// What is reported when it is done.
    halt: Halt,
    sees_interrupts: bool,
    sees_kernel: bool,
    has_completed: bool,
}

impl Step {
    fn new(thread: ThreadId, halt: Halt, interests: &Interests, scene: &Scene) -> Self {
        let (is_in_kernel, sees_interrupts) = depth_of(thread, scene);
        let sees_kernel = is_in_kernel && !interests.hides_kernel;
        Self { thread, sees_interrupts, sees_kernel, has_completed: halt != Halt::Step, halt }
    }

    fn sees(&self, scene: &Scene) -> bool {
        scene.observer.is_running(self.thread)
            && (self.sees_kernel || scene.machine.ring() == Ring::User)
            && (self.sees_interrupts || !scene.observer.strand(scene.machine).is_in_interrupt())
    }
}

pub(super) struct Forward<'a> {
    interests: &'a Interests,
    known: &'a Known,
    origin: Position,
    step: Option<Step>,
    /// Whether the attempt is one that the step sees.
    is_seen: bool,
    /// Whether the process's end is still to come, and is to halt the search.
    awaits_exit: bool,
    pub(super) exit_status: Option<i32>,
    pub(super) halt: Option<Halt>,
}

impl<'a> Forward<'a> {
    pub(super) fn new(
        interests: &'a Interests,
        known: &'a Known,
        step: Option<ThreadId>,
        scene: &Scene,
    ) -> Self {
        let step = step.map(|thread| Step::new(thread, Halt::Step, interests, scene));
        let awaits_exit = interests.pid.is_some() && !step.as_ref().is_some_and(|step| step.sees_kernel);
        Self {
            interests,
            known,
            origin: scene.machine.position(),
            step,
            is_seen: false,
            awaits_exit,
            exit_status: None,
            halt: None,
        }
    }

    /// A process's first instruction in a file faults, since nothing of it is mapped yet.
    fn has_new_code(&self, stop: &Stop, scene: &Scene) -> bool {
        let is_known = |ip: u64| {
            self.known.space == Some(scene.observer.space().0)
                && self.known.ranges.iter().any(|it| it.contains(&ip))
        };
        scene.observer.kernel_modules_loaded() != self.known.kernel_modules
            || matches!(stop, Stop::FetchFault { ip } if self.interests.follows(scene) && !is_known(ip.0))
    }
}

impl Probe for Forward<'_> {
    fn see(&mut self, stop: &Stop, scene: &mut Scene) -> Result<(), ObserverError> {
        let has_hit = self.step.as_ref().is_some_and(|step| step.halt != Halt::Step);
        match *stop {
            Stop::Address(_)
                if !has_hit
                    && scene.machine.position() > self.origin
                    && self.interests.has_breakpoint(scene) =>
            {
                self.halt = Some(Halt::Breakpoint);
            }
            // gdb wants to stand after the access.
            Stop::Watchpoint { address, is_write, by } if !has_hit => {
                if let Some(watchpoint) = self.interests.watchpoint_at(address, is_write, scene) {
                    let mut step = Step::new(
                        scene.observer.running_thread(scene.machine),
                        Halt::Watchpoint(watchpoint),
                        self.interests,
                        scene,
                    );
                    step.has_completed = by.instructions < scene.machine.instructions();
                    self.step = Some(step);
                }
            }
            _ if self.step.is_none() && self.has_new_code(stop, scene) => self.halt = Some(Halt::Libraries),
            _ if self.awaits_exit && self.interests.follows(scene) => {
                self.exit_status = scene.observer.space().1.exit_status
            }
            _ => {}
        }
        // The next thread of the process goes on for one that has ended.
        self.step.take_if(|step| scene.observer.space_of(step.thread).is_none());
        Ok(())
    }

    fn wanted_from(&mut self, scene: &mut Scene) -> u64 {
        if self.step.as_ref().is_some_and(|step| scene.observer.is_running(step.thread)) {
            0
        } else {
            u64::MAX
        }
    }

    fn before_attempt(&mut self, _: &Approached, scene: &mut Scene) -> Result<bool, ObserverError> {
        self.is_seen = self.step.as_ref().is_some_and(|step| step.sees(scene));
        self.halt = self
            .step
            .as_ref()
            .filter(|step| self.is_seen && step.has_completed)
            .map(|step| step.halt.clone());
        Ok(self.halt.is_some())
    }

    fn after_attempt(&mut self, has_completed: bool, scene: &mut Scene) {
        if let Some(step) = self.step.as_mut().filter(|_| self.is_seen && has_completed) {
            step.has_completed = true;
            step.sees_kernel |= !self.interests.hides_kernel && scene.machine.ring() == Ring::Kernel;
        }
    }

    fn has_arrived(&mut self, _: &mut Scene) -> bool {
        self.halt.is_some()
    }

    fn halts_at_stop(&self) -> bool {
        self.halt.is_some() || self.exit_status.is_some()
    }
}

/// Finds [where a session begins](super::Start::Space).
pub(super) struct Entrance {
    pub(super) id: SpaceId,
    pub(super) has_user_code: bool,
}

impl Probe for Entrance {
    fn see(&mut self, _: &Stop, _: &mut Scene) -> Result<(), ObserverError> {
        Ok(())
    }

    fn wanted_from(&mut self, scene: &mut Scene) -> u64 {
        if scene.observer.space().0 == self.id { 0 } else { u64::MAX }
    }

    fn before_attempt(&mut self, _: &Approached, _: &mut Scene) -> Result<bool, ObserverError> {
        Ok(false)
    }

    fn after_attempt(&mut self, _: bool, _: &mut Scene) {}

    fn has_arrived(&mut self, scene: &mut Scene) -> bool {
        scene.observer.space().0 == self.id && (!self.has_user_code || scene.machine.ring() == Ring::User)
    }
}
