//! gdb on a recording.
//!
//! [`Debugger`] has the meaning of stepping and continuing in both directions, for one process and the kernel
//! code that runs for it. [`server`] speaks gdb's protocol. Every file of code is a library to gdb, the
//! program and the kernel too, so an exec is only a change of libraries, and can be passed backwards.

mod backward;
mod entry_frames;
mod forward;
mod monitor;
mod registers;
mod server;
mod symbol_files;

use std::ops::Range;

use coverage_db::SpaceId;
use guest::linux::ThreadId;
use guest::moments::Anchor;
use guest::recording::Recording;
use guest::session::Scene;
use tracer::{Position, Ring, VirtualAddress, Watchpoint};

use self::forward::Forward;
use self::registers::Architecture;
pub use self::server::{Link, serve};
pub use self::symbol_files::SymbolFiles;
use crate::timeline::Interruption;
use crate::{Error, Timeline};

/// Why it stands where it does.
#[derive(Debug, Clone, PartialEq)]
enum Halt {
    Step,
    Breakpoint,
    Watchpoint(Watchpoint),
    /// The files of code may have changed.
    Libraries,
    /// The process dies of this signal after its next instruction.
    Killed(u8),
    Begin,
    End,
    Interrupted,
}

/// What a search halts at.
#[derive(Default)]
struct Interests {
    /// `None` for the whole machine.
    pid: Option<u32>,
    /// gdb knows a 32-bit process, so steps pass over the 64-bit code that runs for it.
    hides_kernel: bool,
    breakpoints: Vec<VirtualAddress>,
    watchpoints: Vec<Watchpoint>,
}

impl Interests {
    fn follows(&self, scene: &Scene) -> bool {
        self.pid.is_none_or(|pid| scene.observer.space().1.pid == Some(pid))
    }

    fn has_breakpoint(&self, scene: &Scene) -> bool {
        self.follows(scene) && self.breakpoints.contains(&scene.machine.ip())
    }

    fn watchpoint_at(&self, address: VirtualAddress, is_write: bool, scene: &Scene) -> Option<Watchpoint> {
        let is_hit = |it: &&Watchpoint| {
            it.addresses.contains(&address.0) && if is_write { it.on_write } else { it.on_read }
        };
        self.watchpoints.iter().find(is_hit).filter(|_| self.follows(scene)).cloned()
    }
}

/// Whether gdb shows the thread in the kernel, and in an interrupt. One that has no CPU is shown in ring 3.
fn depth_of(thread: ThreadId, scene: &Scene) -> (bool, bool) {
    let on_cpu = |(cpu, is_in_interrupt)| (scene.machine.ring_of(cpu) == Ring::Kernel, is_in_interrupt);
    scene.observer.cpu_of(thread).map(on_cpu).unwrap_or_default()
}

/// The code that gdb has been told of.
#[derive(Default, PartialEq)]
struct Known {
    space: Option<SpaceId>,
    ranges: Vec<Range<u64>>,
    kernel_modules: u64,
    /// As gdb gets it.
    libraries: String,
}

/// Where a session begins.
pub enum Start {
    /// At the first instruction in ring 3 of this address space, or at its very first if it has none there.
    Space {
        id: SpaceId,
        has_user_code: bool,
    },
    Moment(Anchor),
}

/// From what the user typed to a moment, or to what is wrong with it.
pub type MomentParser<'a> = &'a dyn Fn(&str) -> Result<Anchor, String>;

pub struct Debugger<'a> {
    timeline: Timeline<'a>,
    recording: &'a Recording,
    files: &'a SymbolFiles,
    parse_moment: MomentParser<'a>,
    architecture: Architecture,
    interests: Interests,
    known: Known,
    /// Where going backwards ends, unless it starts from before that.
    begin: Position,
}

impl<'a> Debugger<'a> {
    pub fn new(
        timeline: Timeline<'a>,
        recording: &'a Recording,
        files: &'a SymbolFiles,
        parse_moment: MomentParser<'a>,
    ) -> Self {
        let (architecture, interests, known, begin) = Default::default();
        Self { timeline, recording, files, parse_moment, architecture, interests, known, begin }
    }

    /// Goes there, and follows `pid`, or else the process that runs there. It follows all within the boot.
    pub fn start(&mut self, start: Start, pid: Option<u32>) -> Result<(), Error> {
        match start {
            Start::Moment(anchor) => self.timeline.go_to_moment(anchor, self.recording.command_start())?,
            Start::Space { id, has_user_code } => {
                self.timeline.play(&mut forward::Entrance { id, has_user_code }, None, &mut || false)?;
                self.begin = self.timeline.position();
            }
        }
        let scene = self.timeline.player.scene();
        self.interests.pid = pid.or(scene.observer.space().1.pid.filter(|_| scene.command_start.is_some()));
        let of_kernel = self.files.architecture_of_kernel();
        self.architecture = match (scene.machine.ring(), scene.machine.bitness()) {
            (Ring::Kernel, _) => of_kernel,
            (Ring::User, 64) => Architecture::Wide,
            (Ring::User, _) => Architecture::I386,
        };
        self.interests.hides_kernel =
            (self.architecture, of_kernel) == (Architecture::I386, Architecture::Wide);
        self.refresh_libraries().map(drop)
    }

    /// The running one comes first, even if it is another process's. The whole machine has one for each CPU.
    fn threads(&mut self) -> Vec<ThreadId> {
        let Scene { machine, observer, .. } = self.timeline.player.scene();
        let running = observer.running_thread(machine);
        let own = self
            .interests
            .pid
            .map_or_else(|| observer.threads_on_cpus(machine), |pid| observer.threads_of(machine, pid));
        [running].into_iter().chain(own.into_iter().filter(|&thread| thread != running)).collect()
    }

    /// Returns whether gdb's list is out of date.
    fn refresh_libraries(&mut self) -> Result<bool, Error> {
        let (threads, mut scene) = (self.threads(), self.timeline.player.scene());
        let is_own = |thread: &ThreadId| {
            scene.observer.space_of(*thread).is_some_and(|it| it.pid == self.interests.pid)
        };
        let mapped = scene.mapped_code(threads.iter().copied().find(is_own).unwrap_or(threads[0]))?;
        let known = Known {
            space: Some(scene.observer.space().0),
            libraries: self.files.list(self.architecture, &mapped, &scene.observer.kernel_modules()?),
            ranges: mapped.into_iter().map(|(range, _)| range).collect(),
            kernel_modules: scene.observer.kernel_modules_loaded(),
        };
        Ok(std::mem::replace(&mut self.known, known).libraries != self.known.libraries)
    }

    fn arm(&mut self) {
        let machine = self.timeline.player.scene().machine;
        self.interests.breakpoints.sort_unstable();
        self.interests.watchpoints.sort_by_key(|it| it.addresses.start);
        machine.set_breakpoints(&self.interests.breakpoints);
        machine.set_watchpoints(&self.interests.watchpoints);
    }

    /// One instruction of a thread, or up to whatever is of interest.
    fn forwards(&mut self, step: Option<ThreadId>, stops: Interruption) -> Result<Halt, Error> {
        self.arm();
        let origin = self.timeline.position();
        let mut search = Forward::new(&self.interests, &self.known, step, &self.timeline.player.scene());
        if !self.timeline.play(&mut search, None, stops)? {
            return Ok(Halt::Interrupted);
        }
        let Some(status) = search.exit_status else { return Ok(search.halt.unwrap_or(Halt::End)) };
        // Its memory is about to go, and its registers are the kernel's. So show it as it last was.
        let exit = self.timeline.position();
        let last = self.last_user_attempt(exit)?.unwrap_or(exit);
        self.timeline.go_to(last.max(origin))?;
        let signal = u8::try_from(status).ok().and_then(|status| status.checked_sub(128));
        Ok(signal
            .filter(|_| last >= origin && (last > origin || step.is_some()) && !self.is_at_exit_call())
            .map_or(Halt::End, Halt::Killed))
    }

    fn is_at_exit_call(&mut self) -> bool {
        /// `syscall`, `sysenter` and `int 0x80`, with their numbers for `exit` and `exit_group`.
        const EXITS: [([u8; 2], [u64; 2]); 3] =
            [([0x0f, 0x05], [60, 231]), ([0x0f, 0x34], [1, 252]), ([0xcd, 0x80], [1, 252])];
        let (machine, mut bytes) = (self.timeline.player.scene().machine, [0; 2]);
        machine.read_virtual(machine.cr3(), machine.ip(), &mut bytes);
        EXITS.iter().any(|(gate, numbers)| *gate == bytes && numbers.contains(&machine.gpr(tracer::Gpr::Rax)))
    }
}
