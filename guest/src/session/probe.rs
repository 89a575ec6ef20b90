//! The door through which a client watches and changes a guest, one instruction at a time if it must.

use std::ops::Range;

use tracer::{Approached, CodeLabel, Machine, PhysicalAddress, Ring, Stop, VirtualAddress};

use super::driver::Driver;
use super::ending::Going;
use super::power_on::{Guest, Landmarks};
use crate::linux::{FileContents, Location, Observer, ObserverError, ThreadId};
use crate::recording::{Change, Check, Event, Noting};

pub trait Probe {
    /// Hears of every stop, after the observer.
    fn see(&mut self, stop: &Stop, scene: &mut Scene) -> Result<(), ObserverError>;

    /// The instruction count from which on it wants to stand before every attempt. It is asked again after
    /// each stop and attempt.
    fn wanted_from(&mut self, scene: &mut Scene) -> u64;

    /// The next instruction has been fetched. Returns whether it changed the guest, in which case the
    /// instruction is fetched again and so is this called.
    fn before_attempt(&mut self, next: &Approached, scene: &mut Scene) -> Result<bool, ObserverError>;

    /// The attempt that it last stood before has been made.
    fn after_attempt(&mut self, has_completed: bool, scene: &mut Scene);

    /// A [`Player`](super::Player) asks before each fetch that it wants to stand before, and returns if it has.
    fn has_arrived(&mut self, _: &mut Scene) -> bool {
        false
    }

    /// A [`Player`](super::Player) is about to make a recorded change.
    fn before_change(&mut self, _: &Change, _: &mut Scene) {}

    /// A [`Player`](super::Player) asks after each stop, and returns if it does.
    fn halts_at_stop(&self) -> bool {
        false
    }
}

/// For a run that nothing watches.
pub struct NoProbe;

impl Probe for NoProbe {
    fn see(&mut self, _: &Stop, _: &mut Scene) -> Result<(), ObserverError> {
        Ok(())
    }

    fn wanted_from(&mut self, _: &mut Scene) -> u64 {
        u64::MAX
    }

    fn before_attempt(&mut self, _: &Approached, _: &mut Scene) -> Result<bool, ObserverError> {
        Ok(false)
    }

    fn after_attempt(&mut self, _: bool, _: &mut Scene) {}
}

/// A guest that stands still.
pub struct Scene<'a> {
    pub machine: &'a mut Machine,
    pub observer: &'a mut Observer,
    /// The instruction count at which the command started, if it has.
    pub command_start: Option<u64>,
    files: &'a dyn FileContents,
    landmarks: &'a Landmarks,
    /// For a recording.
    changes: Vec<Event>,
}

impl<'a> Scene<'a> {
    pub(super) fn new(guest: &'a mut Guest, files: &'a dyn FileContents, command_start: Option<u64>) -> Self {
        let Guest { machine, observer, landmarks } = guest;
        Self { machine, observer, command_start, files, landmarks, changes: Vec::new() }
    }

    /// The one way in which a probe may change the guest, and only before an attempt. `None` if there is no such place.
    pub fn change(&mut self, change: Change) -> Option<()> {
        let (at, before) = (self.machine.instructions(), Check::of(self.machine, &[]));
        change.apply(self.machine).map(|()| self.changes.push(Event::Change { at, before, change }))
    }

    /// Each mapping of a file that the thread may execute, with its first byte.
    pub fn mapped_code(&mut self, thread: ThreadId) -> Result<Vec<(Range<u64>, Location)>, ObserverError> {
        self.observer.mapped_code(self.machine, self.files, thread)
    }

    /// What the thread would read there, from within one page, even if it has yet to be paged in.
    pub fn read_as(&self, thread: ThreadId, address: VirtualAddress, bytes: &mut [u8]) -> Option<()> {
        self.observer.read_as(self.machine, self.files, thread, address, bytes)
    }

    /// The label that the thread's code there has, or would have if it ran.
    pub fn label_at(&mut self, thread: ThreadId, ring: Ring, ip: VirtualAddress) -> CodeLabel {
        self.observer.label_at(self.machine, self.files, thread, (ring, ip))
    }

    /// What the page at `ip` holds; see [`Observer::locate_label`].
    pub fn locate_page(
        &mut self,
        ip: VirtualAddress,
        physical: PhysicalAddress,
    ) -> Result<Vec<(u64, Location)>, ObserverError> {
        self.observer.locate_page(self.machine, self.files, ip, physical)
    }

    /// Of the next instruction, if that is mapped.
    pub(crate) fn physical_ip(&self) -> Option<PhysicalAddress> {
        self.machine.translate(self.machine.cr3(), self.machine.ip())
    }

    /// Of the next instruction, if that is mapped.
    pub fn location(&mut self) -> Result<Option<Location>, ObserverError> {
        let Some(physical) = self.physical_ip() else { return Ok(None) };
        let offset = physical.page_offset();
        let parts = self.locate_page(self.machine.ip(), physical)?;
        let part = parts.into_iter().rfind(|&(start, _)| start <= offset);
        Ok(part.map(|(start, part)| Location { address: part.address.wrapping_add(offset - start), ..part }))
    }

    /// Leaves a stop that the session may need too.
    pub(crate) fn remove_stop(&mut self, address: PhysicalAddress) {
        let is_landmark = self.landmarks.panic == Some(address.0)
            || self.landmarks.input.is_some_and(|input| input.has_function_at(address));
        if !is_landmark && !self.observer.needs_stop(address) {
            self.machine.remove_stop(address);
        }
    }
}

impl Driver<'_> {
    pub(super) fn with_scene<T>(&mut self, work: impl FnOnce(&mut Scene) -> T) -> T {
        let files = Noting(&self.files.view, self.tape.as_ref(), &self.options.sysroots);
        let mut scene = Scene::new(&mut self.guest, &files, self.command_start);
        let result = work(&mut scene);
        let changes = scene.changes;
        if let Some(tape) = &mut self.tape {
            changes.into_iter().for_each(|change| tape.add(change));
        }
        result
    }

    /// Lets the probe stand before one attempt, and makes it. Returns any stop that came of that.
    pub(super) fn attempt_with(&mut self, probe: &mut dyn Probe) -> Going<Option<Stop>> {
        self.with_scene(|scene| {
            let next = match scene.machine.approach() {
                Ok(next) => next,
                Err(stop) => return Ok(Some(stop)),
            };
            if probe.before_attempt(&next, scene)? {
                return Ok(None);
            }
            let before = scene.machine.instructions();
            let stop = scene.machine.attempt();
            probe.after_attempt(scene.machine.instructions() != before, scene);
            Ok(stop)
        })
    }
}
