//! A run from its recording. Nothing of the host reaches the guest, and it can go back to any bookmark.

use std::path::Path;
use std::sync::atomic::AtomicUsize;

use coverage_db::{RunInfo, RunNumber};
use init::protocol::{Call, Output};
use tracer::devices::{DeviceEvent, VirtioQueue, VirtioRequest};
use tracer::{Budget, Gpr, Stop, VirtualAddress};

use super::SessionError;
use super::calls::put_out_by_init;
use super::console::Console;
use super::ending::{Ending, Going, SIGPIPE};
use super::file_server::FileServer;
use super::options::{ConsoleTarget, EngineOptions, MachineOptions};
use super::power_on::{Guest, Recipe};
use super::probe::{Probe, Scene};
use super::snapshot::Slot;
use super::startup::Startup;
use super::streams::write_standard;
use super::watchdog::Watchdog;
use crate::kernels::Kernel;
use crate::linux::Tasks;
use crate::moments::MomentNumber;
use crate::recording::{Check, Event, RecordedFiles, Recording, this_host};

/// Instructions between two looks for a signal.
const PAUSE_INTERVAL: u64 = 2_000_000;

#[derive(Default)]
pub struct PlayerOptions<'a> {
    pub engine: EngineOptions,
    /// The folder of boot snapshots. Without one, it starts at power-on.
    pub snapshots: Option<&'a Path>,
    pub console: Option<ConsoleTarget>,
    /// Whether the command's output goes to this process's streams.
    pub shows_output: bool,
    /// Whether it counts, so that it can be [stored](Player::store). It must then never go back.
    pub counts: bool,
}

pub struct Player<'a> {
    recording: &'a Recording,
    recipe: Recipe<'a>,
    guest: Guest,
    /// Where to save the guest once it has booted.
    snapshot: Option<Slot<'a>>,
    console: Console,
    watchdog: Watchdog<'a>,
    shows_output: bool,
    counts: bool,
    progress: Progress,
    files: RecordedFiles<'a>,
}

/// All of a player that changes, beside its guest.
#[derive(Clone, Copy, Default)]
struct Progress {
    /// The index of the next event.
    next: usize,
    /// The count at the last check that held.
    checked: u64,
    init_cr3: Option<u64>,
    /// Whether init's first call has yet to be answered.
    is_called: bool,
    command_start: Option<u64>,
    has_ended: bool,
}

pub struct Bookmark {
    machine: tracer::Bookmark,
    tasks: Tasks,
    progress: Progress,
}

impl Bookmark {
    /// What it takes beside the [pages](tracer::Ram::bookmarked_bytes) that it shares with others.
    pub fn own_bytes(&self) -> usize {
        self.machine.own_bytes()
    }
}

impl<'a> Player<'a> {
    /// `kernel` is the [recording's](Recording::kernel).
    pub fn new(
        recording: &'a Recording,
        kernel: &'a Kernel,
        options: &PlayerOptions<'a>,
        signal: &'a AtomicUsize,
    ) -> Result<Self, SessionError> {
        let header = &recording.header;
        let (memory, model, seed) = (header.memory, header.cpu.parse().ok(), header.seed);
        let machine = MachineOptions {
            memory,
            cpus: header.cpus,
            model,
            seed,
            append: String::new(),
            initrd: None,
            disks: Vec::new(),
            backing_dirs: Vec::new(),
            engine: options.engine,
        };
        let startup = header.startup;
        let recipe =
            Recipe { command_line: header.command_line.clone(), ..Recipe::new(kernel, &machine, startup)? };
        let mut recipe = recipe.with_disk_devices(&header.disk_sectors)?;
        recipe.config.devices.date = header.date;
        let snapshots = options.snapshots.filter(|_| !recording.needs_boot());
        let (guest, printed, snapshot) = recipe.start(snapshots, &recording.database)?;
        let (watchdog, console) =
            (Watchdog::new(signal, None), Console::open(options.console.as_ref(), startup)?);
        let progress = Progress {
            init_cr3: printed.is_some().then(|| guest.page_table()),
            is_called: printed.is_some(),
            ..Progress::default()
        };
        let (shows_output, counts, files) = (options.shows_output, options.counts, recording.files_at(0));
        let mut player = Self {
            recording,
            recipe,
            guest,
            snapshot,
            console,
            watchdog,
            shows_output,
            counts,
            progress,
            files,
        };
        if let Err(Ending::Failed(error)) = player.print(printed.unwrap_or_default()) {
            return Err(error);
        }
        player.drop_needless_counts();
        if startup == Startup::Bare {
            player.start_command()?;
        }
        Ok(player)
    }

    fn start_command(&mut self) -> Result<(), SessionError> {
        self.progress.command_start = Some(self.instructions());
        Ok(self.guest.observer.begin_phase("command", &mut self.guest.machine)?)
    }

    /// A snapshot holds those of the boot.
    fn drop_needless_counts(&mut self) {
        if !self.counts && self.snapshot.is_none() {
            self.guest.observer.drop_counts();
        }
    }

    pub fn instructions(&self) -> u64 {
        self.guest.machine.instructions()
    }

    pub fn scene(&mut self) -> Scene<'_> {
        self.files = self.recording.files_at(self.progress.next);
        Scene::new(&mut self.guest, &self.files, self.progress.command_start)
    }

    /// Runs until the budget is used up, the probe [has arrived](Probe::has_arrived), or the recording ends.
    /// An error is [`Ending::Interrupted`] or [`Ending::Failed`].
    pub fn run(&mut self, probe: &mut dyn Probe, budget: Budget) -> Result<(), Ending> {
        if std::mem::take(&mut self.progress.is_called) {
            self.answer_call()?;
        }
        let mut next_pause = 0;
        while !self.progress.has_ended && self.instructions() < budget.pause_after {
            if self.instructions() >= next_pause {
                next_pause = self.instructions() + PAUSE_INTERVAL;
                self.watchdog.check()?;
                self.drain_console()?;
            }
            let due = self.next_event().instructions().unwrap_or(self.recording.end());
            let probed_from = probe.wanted_from(&mut self.scene());
            let limit = due.min(budget.limit).min(probed_from);
            let stop = match self
                .guest
                .machine
                .run(Budget { limit, pause_after: next_pause.min(budget.pause_after) })
            {
                Stop::Limit if self.instructions() >= due && self.apply_timed_event()? => continue,
                Stop::Limit if self.instructions() >= budget.limit => break,
                Stop::Limit => {
                    let is_probed = self.instructions() >= probed_from;
                    if is_probed && probe.has_arrived(&mut self.scene()) {
                        break;
                    }
                    let Some(stop) = self.attempt(probe, is_probed)? else { continue };
                    stop
                }
                stop => stop,
            };
            self.files = self.recording.files_at(self.progress.next);
            self.guest.observe(&stop, &self.files)?;
            if self.progress.command_start.is_none()
                && self.recipe.startup.ends_boot_at(&stop, &self.guest, self.progress.init_cr3)
            {
                self.start_command()?;
            }
            probe.see(&stop, &mut self.scene())?;
            self.attend_to(&stop)?;
            if probe.halts_at_stop() {
                break;
            }
        }
        self.drain_console()
    }

    pub fn run_to_end(&mut self, probe: &mut dyn Probe) -> Result<(), Ending> {
        self.run(probe, Budget::UNBOUNDED)
    }

    pub fn has_ended(&self) -> bool {
        self.progress.has_ended
    }

    fn next_event(&self) -> &'a Event {
        let events = &self.recording.events;
        &events[self.progress.next.min(events.len() - 1)]
    }

    /// Where the next event is due, or the end is. Returns false for a change, which needs an attempt.
    fn apply_timed_event(&mut self) -> Going<bool> {
        match *self.next_event() {
            ref event if event.instructions() != Some(self.instructions()) => return Err(self.divergence()),
            Event::Change { .. } => return Ok(false),
            Event::Doorbell { .. } => self.pass_on_news(),
            _ => self.progress.has_ended = true,
        }
        self.progress.next += 1;
        Ok(true)
    }

    /// At the event that says when the host had some.
    fn pass_on_news(&mut self) {
        if let Some(Event::Typed(line)) = self.recording.events.get(self.progress.next + 1) {
            self.guest.machine.devices().0.queue_console_input(line);
            self.progress.next += 1;
        } else {
            self.guest.ring_doorbell();
        }
    }

    /// Returns any stop that came of it.
    fn attempt(&mut self, probe: &mut dyn Probe, is_probed: bool) -> Going<Option<Stop>> {
        let (next, before) = match self.guest.machine.approach() {
            Ok(next) => (next, self.instructions()),
            Err(stop) => return Ok(Some(stop)),
        };
        if is_probed && probe.before_attempt(&next, &mut self.scene())? {
            return Ok(None);
        }
        if let Event::Change { at, before: state, change } = self.next_event()
            && (*at, *state) == (before, Check::of(&self.guest.machine, &[]))
        {
            probe.before_change(change, &mut self.scene());
            self.progress.next += 1;
            return change.apply(&mut self.guest.machine).map(|()| None).ok_or_else(|| self.divergence());
        }
        let (stop, has_completed) = (self.guest.machine.attempt(), self.instructions() != before);
        if is_probed {
            probe.after_attempt(has_completed, &mut self.scene());
        }
        Ok(stop)
    }

    fn attend_to(&mut self, stop: &Stop) -> Going {
        let hears_init = self.recipe.startup.hears_init(self.progress.command_start);
        let has_booted = self.progress.init_cr3.is_some() || !self.recipe.has_plain_boot();
        match *stop {
            Stop::HostCall if hears_init && self.guest.is_init(&mut self.progress.init_cr3) => {
                if let Some(slot) = self.snapshot.take() {
                    self.drain_console()?;
                    slot.save_if_booted(&self.recipe, &mut self.guest, &self.console)?;
                    self.drop_needless_counts();
                }
                self.answer_call()
            }
            Stop::Interrupt { .. } if has_booted => match *self.next_event() {
                Event::Interrupt(check) => self.pass(check, &[]),
                _ => self.end_or_diverge(),
            },
            Stop::Idle { until } => self.idle(until),
            Stop::Device(DeviceEvent::VirtioNotify(queue)) if has_booted => self.reply(queue),
            Stop::Device(DeviceEvent::VirtioNotify(queue)) => {
                // What a mount asks does not depend on the host.
                let _ = FileServer::for_boot()?.serve(queue, &mut self.guest.machine, None);
                Ok(())
            }
            Stop::Device(DeviceEvent::ConsoleFull) | Stop::Paused => {
                self.watchdog.check().and_then(|()| self.drain_console())
            }
            Stop::Device(DeviceEvent::PowerOff | DeviceEvent::Reset | DeviceEvent::Exit(_))
            | Stop::TripleFault { .. }
            | Stop::Livelock { .. }
            | Stop::Unsupported(_) => self.end_or_diverge(),
            _ => Ok(()),
        }
    }

    /// For a stop that the recording does not go beyond.
    fn end_or_diverge(&mut self) -> Going {
        self.progress.has_ended = *self.next_event() == Event::End { at: self.instructions() };
        if self.progress.has_ended { Ok(()) } else { Err(self.divergence()) }
    }

    /// Goes past the next event, whose check this is.
    fn pass(&mut self, check: Check, put_out: &[u8]) -> Going {
        if check != Check::of(&self.guest.machine, put_out) {
            return Err(self.divergence());
        }
        (self.progress.next, self.progress.checked) = (self.progress.next + 1, self.instructions());
        Ok(())
    }

    fn divergence(&self) -> Ending {
        let moment = |count| MomentNumber::new(count, self.progress.command_start).to_string();
        let (after, by) = (moment(self.progress.checked), moment(self.instructions()));
        SessionError::Diverged {
            after,
            by,
            recorded_with: self.recording.header.host.clone(),
            replayed_with: this_host(),
        }
        .into()
    }

    fn idle(&mut self, until: Option<u64>) -> Going {
        self.watchdog.check()?;
        let machine = &mut self.guest.machine;
        match (self.recording.events.get(self.progress.next), until) {
            (Some(&Event::Wake { at, from, until }), _)
                if (at, from) == (machine.instructions(), machine.time()) =>
            {
                machine.idle_until(until);
                self.pass_on_news();
                self.progress.next += 1;
            }
            (_, Some(until)) => machine.idle_until(until),
            (_, None) => return self.end_or_diverge(),
        }
        Ok(())
    }

    fn reply(&mut self, queue: VirtioQueue) -> Going {
        let mut bytes = Vec::new();
        for _ in 0..VirtioRequest::MOST_AT_ONCE {
            let (devices, ram) = self.guest.machine.devices();
            let Ok(Some(request)) = devices.pop_request(queue, ram) else { return Ok(()) };
            request.read(ram, &mut bytes);
            let Event::Reply { check, header, body } = self.next_event() else {
                return self.end_or_diverge();
            };
            self.pass(*check, &bytes)?;
            let body = self.recording.bytes_of(body).map_err(SessionError::Recorded)?;
            let (devices, ram) = self.guest.machine.devices();
            devices.complete_request(request, &[header, &body], ram);
        }
        Ok(())
    }

    fn answer_call(&mut self) -> Going {
        let machine = &self.guest.machine;
        let (call, put_out) = (Call::from_number(machine.gpr(Gpr::Rax)), put_out_by_init(machine));
        let Event::Answer { check, value, written } = self.next_event() else { return self.end_or_diverge() };
        // Output is checked before anyone sees it.
        self.pass(*check, put_out.as_ref().map_or(&[], |(_, bytes)| bytes))?;
        if let Some((output, bytes)) = put_out.filter(|_| self.shows_output) {
            self.drain_console()?;
            let is_error = output == Output::Error
                || output == Output::Terminal && !self.recording.header.terminal_is_output;
            if !write_standard(is_error, &bytes, self.watchdog)? {
                return Err(Ending::Interrupted(SIGPIPE));
            }
        }
        let written = self.recording.bytes_of(written).map_err(SessionError::Recorded)?;
        let machine = &mut self.guest.machine;
        match call {
            Some(Call::Exit | Call::Fail) => return self.end_or_diverge(),
            Some(Call::Start) => self.start_command()?,
            _ => _ = machine.write_virtual(machine.cr3(), VirtualAddress(machine.gpr(Gpr::Rdi)), &written),
        }
        self.guest.machine.set_gpr(Gpr::Rax, *value);
        Ok(())
    }

    fn drain_console(&mut self) -> Going {
        let printed = self.guest.machine.devices().0.take_console();
        self.print(printed)
    }

    fn print(&mut self, printed: Vec<u8>) -> Going {
        let is_output = self.shows_output && self.recipe.startup.is_whole_system();
        if is_output && !write_standard(false, &printed, self.watchdog)? {
            return Err(Ending::Interrupted(SIGPIPE));
        }
        self.console.add(printed, self.watchdog)
    }

    /// `None` while an exception is pending, or a snapshot is being made.
    pub fn bookmark(&mut self) -> Option<Bookmark> {
        let machine = self.snapshot.is_none().then(|| self.guest.machine.bookmark())??;
        Some(Bookmark { machine, tasks: self.guest.observer.checkpoint(), progress: self.progress })
    }

    pub fn return_to(&mut self, bookmark: &Bookmark) {
        let Guest { machine, observer, .. } = &mut self.guest;
        observer.rewind(&bookmark.tasks, machine);
        machine.return_to(&bookmark.machine);
        self.progress = bookmark.progress;
    }

    /// Adds a replay that has counted and ended to the database, as a run with the same recording.
    pub fn store(self, name: String) -> Result<RunNumber, SessionError> {
        let Guest { mut machine, observer, .. } = self.guest;
        let info = RunInfo { name: Some(name), gaps: Vec::new(), ..self.recording.run.info.clone() };
        Ok(observer.finish(&mut machine, info)?)
    }
}
