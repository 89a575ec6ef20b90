//! gdb's remote protocol, through the gdbstub crate.

mod link;
mod target;

use std::io;
use std::marker::PhantomData;

use gdbstub::common::{Signal, Tid};
use gdbstub::conn::{Connection, ConnectionExt};
use gdbstub::stub::run_blocking::{BlockingEventLoop, Event, WaitForStopReasonError};
use gdbstub::stub::{GdbStub, MultiThreadStopReason as StopReason};
use gdbstub::target::ext::base::reverse_exec::ReplayLogPosition;
use gdbstub::target::ext::breakpoints::WatchKind;
use guest::linux::ThreadId;
use tracer::Watchpoint;

pub use self::link::Link;
use super::{Debugger, Halt};
use crate::Error;

/// For a thread without a number of its own.
const ANY_THREAD: Tid = Tid::new(0x7fff_ffff).unwrap();
/// gdb's numbers for Linux's signals from 1 to 31.
const SIGNALS: [u8; 31] = [
    1, 2, 3, 4, 5, 6, 10, 8, 9, 30, 11, 31, 13, 14, 15, 143, 20, 19, 17, 18, 21, 22, 16, 24, 25, 26, 27, 28,
    23, 32, 12,
];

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
    /// When the whole machine is followed, gdb's threads are its CPUs.
    fn tid(&mut self, thread: ThreadId) -> Tid {
        let number = match self.debugger.interests.pid {
            Some(_) => thread.tid.map(|tid| tid as usize),
            None => self.debugger.timeline.player.scene().observer.cpu_of(thread).map(|(cpu, _)| cpu + 1),
        };
        number.and_then(Tid::new).unwrap_or(ANY_THREAD)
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
