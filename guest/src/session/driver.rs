//! The loop that runs the machine and attends to its stops.

use std::sync::atomic::AtomicUsize;
use std::time::{Duration, Instant};

use coverage_db::Database;
use init::protocol::Route;
use tracer::devices::DeviceEvent;
use tracer::{Budget, PhysicalAddress, Stop};

use super::Status;
use super::console::Console;
use super::demand::Demand;
use super::disks::Disks;
use super::ending::{Ending, Going, Limit, SIGPIPE, Shutdown};
use super::error::SessionError;
use super::file_server::FileServer;
use super::options::Options;
use super::power_on::{Guest, Recipe};
use super::probe::Probe;
use super::request::Setting;
use super::snapshot::Slot;
use super::startup::Startup;
use super::streams::{Streams, Transcript};
use super::triple_fault::TripleFault;
use super::typing::Typist;
use super::watchdog::Watchdog;
use crate::files::HostLog;
use crate::kernels::Kernel;
use crate::recording::{Check, Event, Header, Noting, Tape, this_host};

/// Instructions between two looks at the host's side, which is a few milliseconds.
const PAUSE_INTERVAL: u64 = 2_000_000;
/// A stock kernel takes about one second of guest time.
const LONGEST_BOOT: Duration = Duration::from_secs(200);
/// Instructions in which a panic prints its report, for a kernel that is told never to reboot.
const PANIC_GRACE: u64 = 200_000_000;
/// How long the command is silent before progress is shown.
const QUIET_TIME: Duration = Duration::from_secs(2);

const PANIC_MESSAGE: &str = "Kernel panic - not syncing";
const LACK_OF_MEMORY: [&str; 5] = [
    "deadlocked on memory",
    "Out of memory",
    "Failed to allocate",
    "Cannot allocate",
    "page allocation failure",
];

pub(super) struct Driver<'a> {
    pub(super) options: &'a Options,
    pub(super) recipe: Recipe<'a>,
    pub(super) setting: Setting,
    pub(super) guest: Guest,
    pub(super) files: FileServer,
    pub(super) disks: Disks,
    pub(super) console: Console,
    pub(super) streams: Streams,
    pub(super) demand: Option<Demand>,
    /// The count at which init is to be told of news.
    pub(super) doorbell_at: Option<u64>,
    pub(super) typist: Typist,
    pub(super) tape: Option<Tape>,
    pub(super) watchdog: Watchdog<'a>,
    /// The root of init's page tables, which the first host call shows.
    init_cr3: Option<u64>,
    /// What the console had printed, if the guest comes from a snapshot.
    restored_console: Option<Vec<u8>>,
    /// Where to save the guest once it has booted.
    pub(super) snapshot: Option<Slot<'a>>,
    /// The instruction count at which the command started.
    pub(super) command_start: Option<u64>,
    /// The guest's time then.
    pub(super) command_start_time: u64,
    pub(super) deadlines: Deadlines,
    pub(super) next_pause: u64,
    last_output: Instant,
    show: Box<dyn FnMut(Status) + 'a>,
}

/// When the run is stopped, in the machine's own counts.
#[derive(Debug, Clone, Copy)]
pub(super) struct Deadlines {
    instructions: u64,
    pub(super) time: u64,
    panicking: bool,
    /// Whether a limit has been moved to let an oops be printed.
    had_grace: bool,
}

impl<'a> Driver<'a> {
    pub(super) fn new(
        kernel: &'a Kernel,
        options: &'a Options,
        database: &Database,
        signal: &'a AtomicUsize,
        show: impl FnMut(Status) + 'a,
        transcript: Option<Transcript>,
    ) -> Result<Self, SessionError> {
        let watchdog = Watchdog::new(signal, options.limits.host_time);
        let (setting, log, streams) = match (&options.inputs, transcript) {
            (Some(inputs), transcript) => inputs.supply(transcript.unwrap_or_default()),
            (None, Some(transcript)) => {
                (Setting::of_host(options)?, HostLog::noting(), Streams::transcribed(transcript))
            }
            (None, None) => (Setting::of_host(options)?, HostLog::Off, Streams::of_host()),
        };
        let startup = Startup::of(options, kernel)?;
        let streams = if startup.is_whole_system() { streams.for_console() } else { streams };
        let console = Console::open(options.console.as_ref(), startup)?;
        let disks = Disks::open(options, database.folder(), streams.transcript.is_some())?;
        let mut recipe = Recipe::new(kernel, &options.machine, startup)?.with_disks(&disks)?;
        recipe.config.devices.date = startup.is_whole_system().then_some(setting.clock);
        let files = FileServer::new(options, kernel, &setting, log)?.speaking(recipe.file_protocol);
        let (mut guest, restored_console, snapshot) = recipe.start(options.snapshots.as_deref(), database)?;
        let header = || Header {
            memory: recipe.config.memory,
            cpu: recipe.config.model.to_string(),
            seed: recipe.config.seed,
            command_line: recipe.command_line.clone(),
            host: this_host(),
            terminal_is_output: streams.routes()[1] == Route::Terminal,
            uses_decompressor: kernel.image().bzimage().is_some(),
            file_protocol: recipe.file_protocol,
            cpus: recipe.config.cpus,
            startup,
            disk_sectors: recipe.disk_sectors.clone(),
            date: recipe.config.devices.date,
        };
        // Only after the run's draft exists, which keeps `db remove` from taking the parts for unused.
        let tape = if options.record {
            Some(Tape::start(database, kernel, recipe.initramfs()?, header(), !recipe.has_plain_boot())?)
        } else {
            None
        };
        let layout = guest.landmarks.input.filter(|_| startup.is_whole_system());
        Ok(Self {
            options,
            recipe,
            setting,
            files,
            disks,
            console,
            streams,
            demand: layout.map(|layout| Demand::watch_serial_console(layout, &mut guest.machine)),
            typist: Typist::new(startup.is_whole_system()),
            doorbell_at: None,
            tape,
            watchdog,
            init_cr3: restored_console.is_some().then(|| guest.page_table()),
            restored_console,
            snapshot,
            command_start: None,
            deadlines: Deadlines {
                instructions: u64::MAX,
                time: nanoseconds(LONGEST_BOOT),
                panicking: false,
                had_grace: false,
            },
            command_start_time: 0,
            next_pause: 0,
            last_output: Instant::now(),
            show: Box::new(show),
            guest,
        })
    }

    pub(super) fn run_to_end(&mut self, probe: &mut dyn Probe) -> Ending {
        self.run_within(probe, Budget::UNBOUNDED).expect_err("no count of instructions gets that far")
    }

    /// It can go on after `Ok`.
    pub(super) fn run_within(&mut self, probe: &mut dyn Probe, budget: Budget) -> Going {
        let Err(ending) = self.serve_init(probe, budget) else { return Ok(()) };
        (self.show)(Status::Hidden);
        Err(match self.drain_console() {
            Err(failure @ Ending::Failed(_)) if !matches!(ending, Ending::Failed(_)) => failure,
            _ => self.explain(ending),
        })
    }

    fn serve_init(&mut self, probe: &mut dyn Probe, budget: Budget) -> Going {
        if self.recipe.startup == Startup::Bare && self.command_start.is_none() {
            self.start_command()?;
        }
        // A restored guest stands at init's first call.
        if let Some(printed) = self.restored_console.take() {
            self.print(printed)?;
            self.answer_call()?;
        }
        while self.run_to_host_call(probe, budget)? {
            if let Some(slot) = self.snapshot.take() {
                self.drain_console()?;
                slot.save_if_booted(&self.recipe, &mut self.guest, &self.console)?;
            }
            self.answer_call()?;
        }
        Ok(())
    }

    pub(super) fn command_instructions(&self) -> u64 {
        self.command_start.map_or(0, |start| self.guest.machine.instructions() - start)
    }

    /// Looks behind an ending for a panic, and behind a failed boot for a lack of memory.
    fn explain(&self, ending: Ending) -> Ending {
        let is_guests_doing = match &ending {
            Ending::Failed(error) => error.concerns_kernel() || matches!(error, SessionError::ShutDown(_)),
            _ => false,
        };
        let panicked = self.deadlines.panicking || is_guests_doing && self.console.says(PANIC_MESSAGE);
        let out_of_memory = matches!(&ending, Ending::Failed(error) if error.is_out_of_memory());
        if self.command_start.is_none()
            && (panicked || is_guests_doing)
            && (out_of_memory || LACK_OF_MEMORY.iter().any(|words| self.console.says(words)))
        {
            return SessionError::TooLittleMemory { mebibytes: self.recipe.config.memory >> 20 }.into();
        }
        match ending {
            _ if panicked => Ending::Panic,
            ending if !self.recipe.startup.is_whole_system() => ending,
            Ending::Failed(SessionError::ShutDown(how)) => Ending::ShutDown(how),
            Ending::Failed(SessionError::TripleFault(fault)) => Ending::TripleFault(fault),
            ending => ending,
        }
    }

    pub(super) fn start_command(&mut self) -> Going {
        self.drain_console()?;
        self.console.mark_command_start();
        let Guest { machine, observer, .. } = &mut self.guest;
        observer.begin_phase("command", machine)?;
        let limits = self.options.limits;
        self.command_start = Some(machine.instructions());
        self.command_start_time = machine.time();
        self.deadlines.instructions =
            machine.instructions().saturating_add(limits.instructions.unwrap_or(u64::MAX));
        self.deadlines.time = machine.time().saturating_add(limits.guest_time.map_or(u64::MAX, nanoseconds));
        self.yield_screen();
        Ok(())
    }

    /// Returns false if the budget ran out first.
    fn run_to_host_call(&mut self, probe: &mut dyn Probe, budget: Budget) -> Going<bool> {
        loop {
            if self.guest.machine.instructions() >= budget.pause_after {
                return Ok(false);
            }
            if self.guest.machine.instructions() >= self.next_pause {
                self.pause()?;
            }
            let Some(stop) = self.run_to_stop(probe, budget)? else { continue };
            self.guest
                .observe(&stop, &Noting(&self.files.view, self.tape.as_ref(), &self.options.sysroots))?;
            let machine = &self.guest.machine;
            if let (Stop::Interrupt { .. }, Some(tape)) = (&stop, &mut self.tape) {
                tape.add(Event::Interrupt(Check::of(machine, &[])));
            }
            let startup = self.recipe.startup;
            if self.command_start.is_none() && startup.ends_boot_at(&stop, &self.guest, self.init_cr3) {
                self.start_command()?;
            }
            self.with_scene(|scene| probe.see(&stop, scene))?;
            match stop {
                Stop::HostCall
                    if startup.hears_init(self.command_start) && self.guest.is_init(&mut self.init_cr3) =>
                {
                    return Ok(true);
                }
                Stop::Limit if self.doorbell_at == Some(self.guest.machine.instructions()) => {
                    self.ring_due_doorbell()
                }
                Stop::Limit if self.guest.machine.instructions() >= self.typist.next_look => {
                    self.look_for_reader()?
                }
                Stop::Limit if self.guest.machine.instructions() >= budget.limit => return Ok(false),
                Stop::Limit if self.grant_grace()? => {}
                Stop::Limit => return Err(self.limit_reached()),
                Stop::Paused => self.pause()?,
                Stop::Idle { until } => self.idle(until)?,
                Stop::Address(address) => self.reach(address)?,
                // A reader may wait while other tasks keep the CPU busy.
                Stop::Interrupt { .. } if !startup.is_whole_system() && self.has_reader() => {
                    self.offer_input(Duration::ZERO).map(drop)?
                }
                Stop::Device(DeviceEvent::VirtioNotify(queue))
                    if let Some(number) = self.recipe.disk_number(queue) =>
                {
                    self.serve_disk(number, queue)?
                }
                Stop::Device(DeviceEvent::VirtioNotify(queue)) => {
                    // A device whose protocol is broken waits for a reset, and the guest mostly for ever.
                    let served = self.files.serve(queue, &mut self.guest.machine, self.tape.as_mut());
                    served.or_else(|error| if self.is_judged() { Ok(()) } else { Err(error) })?
                }
                Stop::Device(DeviceEvent::ConsoleFull) => self.drain_console()?,
                Stop::Device(DeviceEvent::PowerOff) => {
                    return Err(SessionError::ShutDown(Shutdown::PowerOff).into());
                }
                Stop::Device(DeviceEvent::Reset) => {
                    return Err(SessionError::ShutDown(Shutdown::Reset).into());
                }
                Stop::Device(DeviceEvent::Exit(status)) => return Err(Ending::Exited(status)),
                Stop::TripleFault { .. } => {
                    return Err(SessionError::TripleFault(TripleFault::of(&self.guest.machine)).into());
                }
                Stop::Livelock { ip } => return Err(SessionError::Livelock(ip).into()),
                Stop::Unsupported(what) => return Err(what.into()),
                _ => {}
            }
        }
    }

    /// `None` after an attempt for the probe that needs no more attention.
    fn run_to_stop(&mut self, probe: &mut dyn Probe, budget: Budget) -> Going<Option<Stop>> {
        let probed_from = self.with_scene(|scene| probe.wanted_from(scene));
        let machine = &mut self.guest.machine;
        let time_left = self.deadlines.time.saturating_sub(machine.time());
        let limit = self
            .deadlines
            .instructions
            .min(machine.instructions().saturating_add(time_left))
            .min(budget.limit)
            .min(self.typist.next_look)
            .min(self.doorbell_at.unwrap_or(u64::MAX));
        match machine.run(Budget {
            limit: limit.min(probed_from),
            pause_after: self.next_pause.min(budget.pause_after),
        }) {
            Stop::Limit if machine.instructions() < limit => self.attempt_with(probe),
            stop => Ok(Some(stop)),
        }
    }

    /// Printing an oops can take longer than a short command, and only its end shows whether a panic follows.
    fn grant_grace(&mut self) -> Going<bool> {
        if self.streams.transcript.is_none() || self.deadlines.panicking || self.deadlines.had_grace {
            return Ok(false);
        }
        self.drain_console()?;
        self.deadlines.had_grace = self.console.has_oops() || self.console.says("BUG");
        if self.deadlines.had_grace {
            self.deadlines.instructions = self.guest.machine.instructions() + PANIC_GRACE;
            self.deadlines.time = self.guest.machine.time().saturating_add(PANIC_GRACE);
        }
        Ok(self.deadlines.had_grace)
    }

    /// Whether it is to go on to whatever end a real machine would come to, and a limit makes sure of one.
    pub(super) fn is_judged(&self) -> bool {
        self.streams.transcript.is_some() && self.deadlines.instructions.min(self.deadlines.time) != u64::MAX
    }

    pub(super) fn limit_reached(&self) -> Ending {
        if self.command_start.is_none() {
            SessionError::BootHangs { seconds: LONGEST_BOOT.as_secs() }.into()
        } else if self.guest.machine.instructions() >= self.deadlines.instructions {
            Ending::Limit(Limit::Instructions)
        } else {
            Ending::Limit(Limit::GuestTime)
        }
    }

    fn reach(&mut self, address: PhysicalAddress) -> Going {
        let Guest { machine, observer, .. } = &self.guest;
        if Some(address.0) == self.guest.landmarks.panic && !self.deadlines.panicking {
            self.deadlines.panicking = true;
            self.deadlines.instructions =
                self.deadlines.instructions.min(machine.instructions() + PANIC_GRACE);
        } else if self.demand.as_mut().is_some_and(|demand| demand.is_asking(address, machine, observer))
            && !self.is_reading_last_line()
        {
            self.offer_input(Duration::ZERO)?;
        }
        Ok(())
    }

    /// The host's side. Only a user at the terminal can make this show in the guest.
    fn pause(&mut self) -> Going {
        self.next_pause = self.guest.machine.instructions() + PAUSE_INTERVAL;
        self.watchdog.check()?;
        self.guest.observer.relieve(&mut self.guest.machine)?;
        self.tape.as_ref().map_or(Ok(()), Tape::check_size)?;
        self.drain_console()?;
        self.attend_to_terminal()?;
        if !self.console.is_on_screen() && self.streams.screen_is_free() {
            if self.init_cr3.is_none() && !self.recipe.startup.is_whole_system() {
                (self.show)(Status::Booting);
            } else if self.last_output.elapsed() > QUIET_TIME {
                let instructions = self.command_instructions();
                (self.show)(Status::Running(instructions));
            }
        }
        Ok(())
    }

    pub(super) fn yield_screen(&mut self) {
        self.last_output = Instant::now();
        (self.show)(Status::Hidden);
    }

    pub(super) fn drain_console(&mut self) -> Going {
        let printed = self.guest.machine.devices().0.take_console();
        self.print(printed)
    }

    fn print(&mut self, printed: Vec<u8>) -> Going {
        if self.recipe.startup.is_whole_system() && !printed.is_empty() {
            self.yield_screen();
            if !self.streams.write_console(&printed, self.watchdog)? {
                return Err(Ending::Interrupted(SIGPIPE));
            }
        }
        self.console.add(printed, self.watchdog)
    }
}

pub(super) fn nanoseconds(duration: Duration) -> u64 {
    duration.as_nanos().try_into().unwrap_or(u64::MAX)
}
