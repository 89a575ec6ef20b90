//! gdb's remote protocol, through the gdbstub crate.

use std::io::{self, BufReader, BufWriter, Read, Write};
use std::marker::PhantomData;
use std::sync::mpsc::{self, Receiver, TryRecvError};
use std::thread;

use gdbstub::common::{Pid, Signal, Tid};
use gdbstub::conn::{Connection, ConnectionExt};
use gdbstub::stub::run_blocking::{BlockingEventLoop, Event, WaitForStopReasonError};
use gdbstub::stub::{GdbStub, MultiThreadStopReason as StopReason};
use gdbstub::target::ext::base::BaseOps;
use gdbstub::target::ext::base::multithread::{
    MultiThreadBase, MultiThreadResume, MultiThreadResumeOps, MultiThreadSchedulerLocking,
    MultiThreadSchedulerLockingOps, MultiThreadSingleStep, MultiThreadSingleStepOps,
};
use gdbstub::target::ext::base::reverse_exec::{
    ReplayLogPosition, ReverseCont, ReverseContOps, ReverseStep, ReverseStepOps,
};
use gdbstub::target::ext::breakpoints::{
    Breakpoints, BreakpointsOps, HwBreakpoint, HwBreakpointOps, HwWatchpoint, HwWatchpointOps, SwBreakpoint,
    SwBreakpointOps, WatchKind,
};
use gdbstub::target::ext::exec_file::{ExecFile, ExecFileOps};
use gdbstub::target::ext::libraries::{Libraries, LibrariesOps};
use gdbstub::target::ext::monitor_cmd::{ConsoleOutput, MonitorCmd, MonitorCmdOps, outputln};
use gdbstub::target::ext::target_description_xml_override::{
    TargetDescriptionXmlOverride, TargetDescriptionXmlOverrideOps,
};
use gdbstub::target::{Target, TargetError, TargetResult};
use guest::linux::ThreadId;
use tracer::{PAGE_SIZE, VirtualAddress, Watchpoint};

use super::registers::{Architecture, Values, X86, description};
use super::{Debugger, Halt};
use crate::Error;

/// For a thread without a number of its own, and for all of them when the whole machine is followed.
const ANY_THREAD: Tid = Tid::new(0x7fff_ffff).unwrap();
/// gdb's numbers for Linux's signals from 1 to 31.
const SIGNALS: [u8; 31] = [
    1, 2, 3, 4, 5, 6, 10, 8, 9, 30, 11, 31, 13, 14, 15, 143, 20, 19, 17, 18, 21, 22, 16, 24, 25, 26, 27, 28,
    23, 32, 12,
];

/// A socket or a pair of pipes. A thread reads it, so that an interruption shows while the guest plays.
pub struct Link {
    input: Receiver<u8>,
    peeked: Option<u8>,
    output: BufWriter<Box<dyn Write>>,
}

impl Link {
    pub fn new(input: impl Read + Send + 'static, output: impl Write + 'static) -> io::Result<Self> {
        let (sender, receiver) = mpsc::sync_channel(1 << 16);
        let forward = move || {
            BufReader::new(input).bytes().map_while(Result::ok).try_for_each(|byte| sender.send(byte))
        };
        thread::Builder::new().name("gdb".to_owned()).spawn(forward)?;
        Ok(Self { input: receiver, peeked: None, output: BufWriter::new(Box::new(output)) })
    }
}

impl Connection for Link {
    type Error = io::Error;

    fn write(&mut self, byte: u8) -> io::Result<()> {
        self.output.write_all(&[byte])
    }

    fn flush(&mut self) -> io::Result<()> {
        self.output.flush()
    }
}

impl ConnectionExt for Link {
    fn read(&mut self) -> io::Result<u8> {
        // An acknowledgement is not flushed by itself.
        self.output.flush()?;
        self.peeked.take().or_else(|| self.input.recv().ok()).ok_or(io::ErrorKind::UnexpectedEof.into())
    }

    fn peek(&mut self) -> io::Result<Option<u8>> {
        match self.peeked.map_or_else(|| self.input.try_recv(), Ok) {
            Err(TryRecvError::Disconnected) => Err(io::ErrorKind::UnexpectedEof.into()),
            next => {
                self.peeked = next.ok();
                Ok(self.peeked)
            }
        }
    }
}

/// Until gdb leaves.
pub fn serve(debugger: Debugger, link: Link) -> Result<(), Error> {
    let mut session =
        Session { debugger, is_reverse: false, step: None, pending: None, last_reported: ANY_THREAD };
    session.last_reported = session.running();
    match GdbStub::new(link).run_blocking::<Loop>(&mut session) {
        Err(error) if error.is_target_error() => Err(error.into_target_error().expect("it is one")),
        Err(error) if !error.is_connection_error() => Err(Error::Connection(error.to_string())),
        _ => Ok(()),
    }
}

struct Session<'a> {
    debugger: Debugger<'a>,
    is_reverse: bool,
    step: Option<Tid>,
    /// To be reported at the next resumption, which then goes nowhere.
    pending: Option<Halt>,
    last_reported: Tid,
}

impl Session<'_> {
    fn tid(&self, thread: ThreadId) -> Tid {
        thread
            .tid
            .filter(|_| self.debugger.interests.pid.is_some())
            .and_then(|tid| Tid::new(tid as usize))
            .unwrap_or(ANY_THREAD)
    }

    fn running(&mut self) -> Tid {
        let thread = self.debugger.threads()[0];
        self.tid(thread)
    }

    /// The running one stands in for any that is gone.
    fn thread(&mut self, tid: Tid) -> ThreadId {
        let threads = self.debugger.threads();
        threads.iter().copied().find(|&thread| self.tid(thread) == tid).unwrap_or(threads[0])
    }

    /// `None` if gdb has something to say.
    fn go(&mut self, link: &mut Link) -> Result<Option<StopReason<u64>>, Error> {
        loop {
            let (step, stops) =
                (self.step.map(|tid| self.thread(tid)), &mut || !matches!(link.peek(), Ok(None)));
            let halt = match self.pending.take() {
                Some(halt) => halt,
                None if self.is_reverse => self.debugger.backwards(step, stops)?,
                None => self.debugger.forwards(step, stops)?,
            };
            // gdb reads the libraries only when it is told to, and then resumes by itself.
            if halt != Halt::Interrupted && self.debugger.refresh_libraries()? {
                self.pending = Some(halt).filter(|halt| *halt != Halt::Libraries);
                return Ok(Some(StopReason::Library(self.last_reported)));
            }
            let tid = self.running();
            let reason = match halt {
                Halt::Libraries => continue,
                Halt::Interrupted => return Ok(None),
                Halt::Step => StopReason::SignalWithThread { tid, signal: Signal::SIGTRAP },
                Halt::Breakpoint => StopReason::SwBreak(tid),
                Halt::Watchpoint(it) => {
                    StopReason::Watch { tid, kind: kind_of(&it), addr: it.addresses.start }
                }
                Halt::Killed(number) => {
                    let signal = SIGNALS
                        .get(usize::from(number).wrapping_sub(1))
                        .map_or(Signal::UNKNOWN, |&it| Signal(it));
                    StopReason::SignalWithThread { tid, signal }
                }
                Halt::Begin => StopReason::ReplayLog { tid: Some(tid), pos: ReplayLogPosition::Begin },
                Halt::End => StopReason::ReplayLog { tid: Some(tid), pos: ReplayLogPosition::End },
            };
            self.last_reported = tid;
            return Ok(Some(reason));
        }
    }
}

fn kind_of(watchpoint: &Watchpoint) -> WatchKind {
    match (watchpoint.on_read, watchpoint.on_write) {
        (true, true) => WatchKind::ReadWrite,
        (true, false) => WatchKind::Read,
        (false, _) => WatchKind::Write,
    }
}

fn watchpoint(address: u64, length: u64, kind: WatchKind) -> Watchpoint {
    Watchpoint {
        addresses: address..address.saturating_add(length),
        on_read: kind != WatchKind::Write,
        on_write: kind != WatchKind::Read,
    }
}

fn remove<T: PartialEq>(all: &mut Vec<T>, one: &T) -> bool {
    all.iter().position(|known| known == one).map(|index| all.remove(index)).is_some()
}

struct Loop<'a>(PhantomData<Session<'a>>);

impl<'a> BlockingEventLoop for Loop<'a> {
    type Target = Session<'a>;
    type Connection = Link;
    type StopReason = StopReason<u64>;

    fn wait_for_stop_reason(
        session: &mut Session<'a>,
        link: &mut Link,
    ) -> Result<Event<StopReason<u64>>, WaitForStopReasonError<Error, io::Error>> {
        link.flush().map_err(WaitForStopReasonError::Connection)?;
        match session.go(link).map_err(WaitForStopReasonError::Target)? {
            Some(reason) => Ok(Event::TargetStopped(reason)),
            None => link.read().map(Event::IncomingData).map_err(WaitForStopReasonError::Connection),
        }
    }

    fn on_interrupt(session: &mut Session<'a>) -> Result<Option<StopReason<u64>>, Error> {
        session.last_reported = session.running();
        Ok(Some(StopReason::SignalWithThread { tid: session.last_reported, signal: Signal::SIGINT }))
    }
}

impl Target for Session<'_> {
    type Arch = X86;
    type Error = Error;

    fn base_ops(&mut self) -> BaseOps<'_, X86, Error> {
        BaseOps::MultiThread(self)
    }

    fn support_breakpoints(&mut self) -> Option<BreakpointsOps<'_, Self>> {
        Some(self)
    }

    fn support_target_description_xml_override(
        &mut self,
    ) -> Option<TargetDescriptionXmlOverrideOps<'_, Self>> {
        Some(self)
    }

    fn support_exec_file(&mut self) -> Option<ExecFileOps<'_, Self>> {
        Some(self)
    }

    fn support_libraries(&mut self) -> Option<LibrariesOps<'_, Self>> {
        Some(self)
    }

    fn support_monitor_cmd(&mut self) -> Option<MonitorCmdOps<'_, Self>> {
        Some(self)
    }
}

/// The past cannot be changed.
impl MultiThreadBase for Session<'_> {
    fn read_registers(&mut self, values: &mut Values, tid: Tid) -> TargetResult<(), Self> {
        let (architecture, hides_kernel) = (self.debugger.architecture, self.debugger.interests.hides_kernel);
        let (thread, scene) = (self.thread(tid), self.debugger.timeline.player.scene());
        let cpu = scene.observer.cpu_of(thread).map(|(cpu, _)| cpu);
        let mut all = scene.machine.registers_of(cpu.unwrap_or(scene.machine.cpu()));
        let is_running = cpu.is_some() && !(hides_kernel && super::depth_of(thread, &scene).0);
        if !is_running {
            scene
                .observer
                .read_user_registers(scene.machine, thread, &mut all)
                .ok_or(TargetError::NonFatal)?;
        }
        *values = Values::new(&all, is_running, architecture);
        // Half of each would be taken for the whole.
        let is_wide = |cpu| scene.machine.bitness_of(cpu) == 64;
        if architecture == Architecture::I386 && is_running && cpu.is_some_and(is_wide) {
            values.forget();
        }
        Ok(())
    }

    fn write_registers(&mut self, _: &Values, _: Tid) -> TargetResult<(), Self> {
        Err(TargetError::NonFatal)
    }

    fn read_addrs(&mut self, start: u64, bytes: &mut [u8], tid: Tid) -> TargetResult<usize, Self> {
        let (thread, scene, mut done) = (self.thread(tid), self.debugger.timeline.player.scene(), 0);
        while done < bytes.len() {
            let address = VirtualAddress(start) + done as u64;
            let end = bytes.len().min(done + usize::try_from(PAGE_SIZE - address.page_offset()).unwrap_or(0));
            let Some(()) = scene.read_as(thread, address, &mut bytes[done..end]) else { break };
            done = end;
        }
        if done == 0 { Err(TargetError::NonFatal) } else { Ok(done) }
    }

    fn write_addrs(&mut self, _: u64, _: &[u8], _: Tid) -> TargetResult<(), Self> {
        Err(TargetError::NonFatal)
    }

    fn list_active_threads(&mut self, visit: &mut dyn FnMut(Tid)) -> Result<(), Error> {
        self.debugger.threads().into_iter().for_each(|thread| visit(self.tid(thread)));
        Ok(())
    }

    fn support_resume(&mut self) -> Option<MultiThreadResumeOps<'_, Self>> {
        Some(self)
    }
}

/// The recording decides which threads run, and which signals they get.
impl MultiThreadResume for Session<'_> {
    fn resume(&mut self) -> Result<(), Error> {
        self.is_reverse = false;
        Ok(())
    }

    fn clear_resume_actions(&mut self) -> Result<(), Error> {
        self.step = None;
        Ok(())
    }

    fn set_resume_action_continue(&mut self, _: Tid, _: Option<Signal>) -> Result<(), Error> {
        Ok(())
    }

    fn support_single_step(&mut self) -> Option<MultiThreadSingleStepOps<'_, Self>> {
        Some(self)
    }

    fn support_reverse_step(&mut self) -> Option<ReverseStepOps<'_, Tid, Self>> {
        Some(self)
    }

    fn support_reverse_cont(&mut self) -> Option<ReverseContOps<'_, Tid, Self>> {
        Some(self)
    }

    fn support_scheduler_locking(&mut self) -> Option<MultiThreadSchedulerLockingOps<'_, Self>> {
        Some(self)
    }
}

impl MultiThreadSchedulerLocking for Session<'_> {
    fn set_resume_action_scheduler_lock(&mut self) -> Result<(), Error> {
        Ok(())
    }
}

impl MultiThreadSingleStep for Session<'_> {
    fn set_resume_action_step(&mut self, tid: Tid, _: Option<Signal>) -> Result<(), Error> {
        self.step = Some(tid);
        Ok(())
    }
}

impl ReverseStep<Tid> for Session<'_> {
    fn reverse_step(&mut self, tid: Tid) -> Result<(), Error> {
        (self.is_reverse, self.step) = (true, Some(tid));
        Ok(())
    }
}

impl ReverseCont<Tid> for Session<'_> {
    fn reverse_cont(&mut self) -> Result<(), Error> {
        (self.is_reverse, self.step) = (true, None);
        Ok(())
    }
}

impl Breakpoints for Session<'_> {
    fn support_sw_breakpoint(&mut self) -> Option<SwBreakpointOps<'_, Self>> {
        Some(self)
    }

    fn support_hw_breakpoint(&mut self) -> Option<HwBreakpointOps<'_, Self>> {
        Some(self)
    }

    fn support_hw_watchpoint(&mut self) -> Option<HwWatchpointOps<'_, Self>> {
        Some(self)
    }
}

impl SwBreakpoint for Session<'_> {
    fn add_sw_breakpoint(&mut self, address: u64, _: usize) -> TargetResult<bool, Self> {
        self.debugger.interests.breakpoints.push(VirtualAddress(address));
        Ok(true)
    }

    fn remove_sw_breakpoint(&mut self, address: u64, _: usize) -> TargetResult<bool, Self> {
        Ok(remove(&mut self.debugger.interests.breakpoints, &VirtualAddress(address)))
    }
}

impl HwBreakpoint for Session<'_> {
    fn add_hw_breakpoint(&mut self, address: u64, kind: usize) -> TargetResult<bool, Self> {
        self.add_sw_breakpoint(address, kind)
    }

    fn remove_hw_breakpoint(&mut self, address: u64, kind: usize) -> TargetResult<bool, Self> {
        self.remove_sw_breakpoint(address, kind)
    }
}

impl HwWatchpoint for Session<'_> {
    fn add_hw_watchpoint(&mut self, address: u64, length: u64, kind: WatchKind) -> TargetResult<bool, Self> {
        self.debugger.interests.watchpoints.push(watchpoint(address, length, kind));
        Ok(true)
    }

    fn remove_hw_watchpoint(
        &mut self,
        address: u64,
        length: u64,
        kind: WatchKind,
    ) -> TargetResult<bool, Self> {
        Ok(remove(&mut self.debugger.interests.watchpoints, &watchpoint(address, length, kind)))
    }
}

impl ExecFile for Session<'_> {
    fn get_exec_file(
        &self,
        _: Option<Pid>,
        offset: u64,
        length: usize,
        buffer: &mut [u8],
    ) -> TargetResult<usize, Self> {
        let program = self.debugger.files.program(self.debugger.architecture);
        Ok(copy_part(program.as_os_str().as_encoded_bytes(), offset, length, buffer))
    }
}

impl TargetDescriptionXmlOverride for Session<'_> {
    fn target_description_xml(
        &self,
        _: &[u8],
        offset: u64,
        length: usize,
        buffer: &mut [u8],
    ) -> TargetResult<usize, Self> {
        Ok(copy_part(description(self.debugger.architecture).as_bytes(), offset, length, buffer))
    }
}

impl Libraries for Session<'_> {
    fn get_libraries(&self, offset: u64, length: usize, buffer: &mut [u8]) -> TargetResult<usize, Self> {
        Ok(copy_part(self.debugger.known.libraries.as_bytes(), offset, length, buffer))
    }
}

fn copy_part(whole: &[u8], offset: u64, length: usize, buffer: &mut [u8]) -> usize {
    let rest = usize::try_from(offset).ok().and_then(|offset| whole.get(offset..)).unwrap_or_default();
    buffer.iter_mut().zip(rest).take(length).map(|(place, &byte)| *place = byte).count()
}

impl MonitorCmd for Session<'_> {
    fn handle_monitor_cmd(&mut self, line: &[u8], mut out: ConsoleOutput<'_>) -> Result<(), Error> {
        // See `SymbolFiles::after_monitor`.
        self.pending = (line == b"stay").then_some(Halt::Step);
        if self.pending.is_none() {
            let (text, has_moved) = self.debugger.monitor(&String::from_utf8_lossy(line))?;
            self.debugger.files.after_monitor(has_moved)?;
            outputln!(out, "{text}");
        }
        Ok(())
    }
}
