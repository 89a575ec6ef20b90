//! A run that its client steers, and that leaves nothing behind. It can stop anywhere, and go back in time.

use std::sync::atomic::AtomicUsize;

use coverage_db::Database;
use tracer::Budget;

use super::console::Console;
use super::demand::Demand;
use super::disks::Disks;
use super::driver::{Deadlines, Driver};
use super::file_server::FileServer;
use super::power_on::Guest;
use super::streams::Streams;
use super::typing::Typist;
use super::{Behaviour, Ending, Options, Probe, Scene, SessionError, Transcript};
use crate::kernels::Kernel;
use crate::linux::Tasks;

pub struct Rehearsal<'a> {
    driver: Driver<'a>,
}

/// A guest and the host's side of it.
pub struct Checkpoint {
    machine: tracer::Checkpoint,
    tasks: Tasks,
    files: FileServer,
    disks: Disks,
    console: Console,
    streams: Streams,
    demand: Option<Demand>,
    doorbell_at: Option<u64>,
    typist: Typist,
    deadlines: Deadlines,
}

impl<'a> Rehearsal<'a> {
    /// `options` must have no writable directory and no console. `scratch` gets copies of executed files.
    pub fn new(
        kernel: &'a Kernel,
        options: &'a Options,
        scratch: &Database,
        signal: &'a AtomicUsize,
        transcript: Transcript,
    ) -> Result<Self, SessionError> {
        assert!(options.writable.is_empty() && options.console.is_none(), "it would leave something behind");
        let mut driver = Driver::new(kernel, options, scratch, signal, |_| {}, Some(transcript))?;
        // It would lack the boot's counts.
        driver.snapshot = None;
        driver.guest.observer.drop_counts();
        Ok(Self { driver })
    }

    /// Returns the ending, if that came before the budget was used up.
    pub fn run(&mut self, probe: &mut dyn Probe, budget: Budget) -> Option<Ending> {
        self.driver.run_within(probe, budget).err()
    }

    pub fn run_to_end(&mut self, probe: &mut dyn Probe) -> Ending {
        self.driver.run_to_end(probe)
    }

    /// Since power-on.
    pub fn instructions(&self) -> u64 {
        self.driver.guest.machine.instructions()
    }

    pub fn with_scene<T>(&mut self, work: impl FnOnce(&mut Scene) -> T) -> T {
        self.driver.with_scene(work)
    }

    pub fn behaviour(&self) -> Behaviour {
        self.driver.behaviour()
    }

    /// Call it once the command has started, where a run has stopped at its limit. It replaces any earlier
    /// one, and no code can be located from then on.
    pub fn checkpoint(&mut self) -> Checkpoint {
        let driver = &mut self.driver;
        driver.files.history.get_or_insert_default();
        driver.guest.observer.stop_naming_code();
        Checkpoint {
            machine: driver.guest.machine.checkpoint().expect("nothing is pending at a limit"),
            tasks: driver.guest.observer.checkpoint(),
            files: driver.files.clone(),
            disks: driver.disks.clone(),
            console: driver.console.silent_copy(),
            streams: driver.streams.copy(),
            demand: driver.demand.clone(),
            doorbell_at: driver.doorbell_at,
            typist: driver.typist,
            deadlines: driver.deadlines,
        }
    }

    /// Goes back to the latest checkpoint, also from an ending.
    pub fn rewind(&mut self, checkpoint: &Checkpoint) {
        let driver = &mut self.driver;
        let Guest { machine, observer, .. } = &mut driver.guest;
        // This comes first, since RAM is quicker to take back with no address space in the host's MMU.
        observer.rewind(&checkpoint.tasks, machine);
        machine.rewind(&checkpoint.machine);
        driver.demand.clone_from(&checkpoint.demand);
        driver.demand.iter().for_each(|demand| demand.set_stops(machine));
        driver.typist = checkpoint.typist;
        driver.files.clone_from(&checkpoint.files);
        driver.disks.clone_from(&checkpoint.disks);
        (driver.console, driver.streams) = (checkpoint.console.silent_copy(), checkpoint.streams.copy());
        (driver.deadlines, driver.doorbell_at, driver.next_pause) =
            (checkpoint.deadlines, checkpoint.doorbell_at, 0);
    }

    /// A hash of all that the rest of the run depends on, and all that it has put out. It compares with
    /// those of rehearsals whose first checkpoint was at the same instruction.
    pub fn fingerprint(&mut self) -> Option<[u8; 32]> {
        let driver = &mut self.driver;
        driver.drain_console().ok()?;
        let Guest { machine, observer, .. } = &driver.guest;
        let mut hasher = blake3::Hasher::new();
        hasher.update(&postcard::to_stdvec(&(machine.save()?, machine.ram().digest())).ok()?);
        hasher.update(driver.files.history.as_ref()?.finalize().as_bytes()).update(&driver.disks.traffic());
        driver.streams.hash_progress(&mut hasher);
        hasher.update(
            format!("{:?}", (driver.deadlines, driver.doorbell_at, driver.typist, observer.table().phase))
                .as_bytes(),
        );
        Some(hasher.update(driver.console.since_command_start()).finalize().into())
    }
}
