//! The door through which a client watches and changes a guest, one instruction at a time if it must.

use tracer::{Approached, Machine, PhysicalAddress, Stop, VirtualAddress};

use super::driver::Driver;
use super::ending::Going;
use super::power_on::{Guest, Landmarks};
use crate::files::FileView;
use crate::linux::{Location, Observer, ObserverError};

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
    files: &'a FileView,
    landmarks: &'a Landmarks,
}

impl Scene<'_> {
    /// See [`Observer::locate_page`].
    pub fn locate_page(
        &mut self,
        ip: VirtualAddress,
        physical: PhysicalAddress,
    ) -> Result<Vec<(u64, Location)>, ObserverError> {
        self.observer.locate_page(self.machine, self.files, ip, physical)
    }

    /// Of the next instruction, if that is mapped.
    pub fn physical_ip(&self) -> Option<PhysicalAddress> {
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
    pub(super) fn scene(&mut self) -> Scene<'_> {
        let Guest { machine, observer, landmarks } = &mut self.guest;
        Scene { machine, observer, command_start: self.command_start, files: &self.files.view, landmarks }
    }

    /// Lets the probe stand before one attempt, and makes it. Returns any stop that came of that.
    pub(super) fn attempt_with(&mut self, probe: &mut dyn Probe) -> Going<Option<Stop>> {
        let scene = &mut self.scene();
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
    }
}
