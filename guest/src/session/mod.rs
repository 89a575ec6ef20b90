//! One run: a guest from power-on to the end of a command, or of a whole system.
//!
//! One thread runs the machine and attends to each of its stops. Whatever the guest can see happens at a
//! stop that its own instructions define. Pauses, which fall where caches have them fall, serve only the
//! host's side: signals, the host's clock, progress. However the run ends, its counts are stored.

mod calls;
mod console;
mod demand;
mod disks;
mod driver;
mod ending;
mod error;
mod file_server;
mod initramfs;
mod inputs;
mod options;
mod player;
mod power_on;
mod probe;
mod rehearsal;
mod request;
mod screen;
mod snapshot;
mod startup;
mod streams;
mod triple_fault;
mod typing;
mod waiting;
mod watchdog;

use std::fs::File;
use std::io::Write;
use std::path::PathBuf;
use std::sync::atomic::AtomicUsize;
use std::time::Duration;

use coverage_db::{Database, RunInfo, RunNumber};
pub use init::mark;
pub use tracer::{CpuModel, HostMmu, MAX_CPUS};

use self::driver::Driver;
pub use self::ending::{Ending, LIMIT_REACHED, Limit, Shutdown};
pub use self::error::SessionError;
pub(crate) use self::initramfs::build as build_initramfs;
pub use self::initramfs::{INIT_PATH, is_own_init};
pub use self::inputs::{Inputs, InputsError};
pub use self::options::{ConsoleTarget, EngineOptions, Limits, MachineOptions, Options};
pub use self::player::{Bookmark, Player, PlayerOptions};
pub use self::probe::{NoProbe, Probe, Scene};
pub use self::rehearsal::{Checkpoint, Rehearsal};
pub(crate) use self::startup::Startup;
pub use self::streams::Transcript;
pub use self::triple_fault::TripleFault;
pub use crate::disk::DiskError;
pub use crate::files::ViewError;
use crate::kernels::Kernel;

/// What a line of progress on the terminal should say.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Status {
    Booting,
    /// The command has been silent for a while, and has run this many instructions.
    Running(u64),
    /// The command is about to use the terminal, so the line must go at once.
    Hidden,
}

/// A run that has ended and is in the database.
#[derive(Debug)]
pub struct Outcome {
    pub run: RunNumber,
    pub ending: Ending,
    /// Since power-on.
    pub instructions: u64,
    /// Since the command started.
    pub command_instructions: u64,
    /// The last lines of the kernel's console, if they may explain the ending.
    pub console_end: Vec<String>,
    /// The lines that a bare kernel has left on its text screen.
    pub screen: Vec<String>,
    /// What could not be measured exactly, a sentence each.
    pub gaps: Vec<String>,
    /// Whether the kernel reported an oops or a warning while the command ran.
    pub kernel_complained: bool,
    /// See [`FileView::discarded_writes`](crate::files::FileView::discarded_writes).
    pub discarded_writes: Vec<PathBuf>,
    /// The disk images that did not get the guest's writes.
    pub unwritten_disks: Vec<PathBuf>,
    /// See [`FileView::changed_on_host`](crate::files::FileView::changed_on_host).
    pub changed_on_host: Vec<PathBuf>,
}

/// What a run did that another can be compared with.
#[derive(Debug)]
pub struct Behaviour {
    pub transcript: Transcript,
    /// A hash of what it wrote outside the writable directories and on its disks, or of a bare kernel's screen.
    pub written: [u8; 32],
    /// A hash of all that went to and from its disks.
    pub disk_traffic: [u8; 32],
    pub had_oops: bool,
    /// The guest's time from the start of the command.
    pub guest_time: Duration,
}

/// Runs a command in a guest with this process's directory, environment and standard streams.
///
/// A signal handler stops the run by storing the signal's number in `signal`. An error means that
/// nothing was stored; any other failure is an [`Ending`].
pub fn run(
    kernel: &Kernel,
    options: &Options,
    database: &Database,
    signal: &AtomicUsize,
    show: &mut dyn FnMut(Status),
) -> Result<Outcome, SessionError> {
    let mut driver = Driver::new(kernel, options, database, signal, show, None)?;
    let ending = driver.run_to_end(&mut NoProbe);
    finish(driver, ending)
}

/// Like [`run`], with the streams of a [`Transcript`] and under the eyes of a [`Probe`].
pub fn run_probed(
    kernel: &Kernel,
    options: &Options,
    database: &Database,
    signal: &AtomicUsize,
    show: &mut dyn FnMut(Status),
    transcript: Transcript,
    probe: &mut dyn Probe,
) -> Result<(Outcome, Behaviour, Inputs), SessionError> {
    let mut driver = Driver::new(kernel, options, database, signal, show, Some(transcript))?;
    let ending = driver.run_to_end(probe);
    let (behaviour, inputs) = (driver.behaviour(), Inputs::of(&driver));
    Ok((finish(driver, ending)?, behaviour, inputs))
}

impl Driver<'_> {
    fn behaviour(&self) -> Behaviour {
        Behaviour {
            transcript: self.streams.transcript.clone().unwrap_or_default(),
            written: self.disks.digest_of_writes(match self.recipe.startup {
                Startup::Bare => blake3::hash(screen::cells(&self.guest.machine)).into(),
                _ => self.files.view.digest_of_writes(),
            }),
            disk_traffic: self.disks.traffic(),
            had_oops: self.console.has_oops(),
            guest_time: Duration::from_nanos(self.guest.machine.time() - self.command_start_time),
        }
    }
}

fn finish(driver: Driver, mut ending: Ending) -> Result<Outcome, SessionError> {
    let (kernel, options) = (driver.recipe.kernel, driver.options);
    let command_instructions = driver.command_instructions();
    let is_console_seen = driver.recipe.startup.is_whole_system() && driver.streams.is_on_screen();
    let Driver { guest, mut files, disks, console, streams, tape, command_start, .. } = driver;
    drop(streams);
    if let Err(error) = files.view.finish()
        && !matches!(ending, Ending::Failed(_))
    {
        ending = error.into();
    }
    // An image that is damaged, or that someone else has changed, is left as it is.
    if !matches!(ending, Ending::Failed(SessionError::Disk(_)))
        && let Err(error) = disks.finish()
    {
        ending = error.into();
    }

    let power_on::Guest { mut machine, observer, .. } = guest;
    if options.machine.engine.perf_map {
        let path = PathBuf::from(format!("/tmp/perf-{}.map", std::process::id()));
        let written =
            File::create_new(&path).and_then(|mut map| map.write_all(machine.take_perf_map().as_bytes()));
        if let Err(cause) = written {
            ending = SessionError::PerfMap { path, cause }.into();
        }
    }
    if let Ending::TripleFault(fault) = &mut ending {
        fault.name_place(kernel, &machine, &observer);
    }
    let instructions = machine.instructions();
    // Coverage is kept even if the recording could not be.
    let recording =
        tape.map_or(Ok(None), |tape| tape.finish(instructions, command_start)).unwrap_or_else(|error| {
            ending = error.into();
            None
        });
    let info = RunInfo {
        recording,
        name: options.name.clone(),
        command: options.command.iter().map(|word| word.to_string_lossy().into_owned()).collect(),
        kernel: coverage_db::Kernel {
            release: kernel.image().release().to_owned(),
            image: kernel.path().to_owned(),
            banner: kernel.image().banner().to_owned(),
        },
        exit_status: ending.exit_status().into(),
        ended_by: ending.name().to_owned(),
        instructions,
        ..RunInfo::default()
    };
    let kernel_knows = match &ending {
        Ending::Failed(error) => error.concerns_kernel(),
        ending => matches!(ending, Ending::Panic | Ending::TripleFault(_)),
    };
    Ok(Outcome {
        screen: if kernel.image().is_bare() { screen::lines(&machine) } else { Vec::new() },
        gaps: observer.gaps().to_vec(),
        run: observer.finish(&mut machine, info)?,
        ending,
        instructions,
        command_instructions,
        console_end: if kernel_knows && !is_console_seen { console.end() } else { Vec::new() },
        kernel_complained: command_instructions != 0 && console.has_trace(),
        discarded_writes: files.view.discarded_writes(),
        unwritten_disks: disks.unwritten(),
        changed_on_host: files.view.changed_on_host(),
    })
}
