//! What the kernel does to call stacks: system calls, interrupts, signals, and threads that come and go.
//!
//! A thread that goes back to ring 3 with another stack pointer than it left with has got a signal.

use guest::linux::TaskEvent;
use tracer::{Gpr, Interrupted, Ring};

use super::{Frame, Kind, Pending, Spot, Stacks, Thread};
use crate::Error;
use crate::follow::{Cause, Happening, Running, View};

#[derive(Default)]
pub(super) struct State {
    /// It is in `sigreturn` or `rt_sigreturn`.
    ends_signal: bool,
    /// It has yet to run in ring 3, with the program or the stack that it now has.
    is_new: bool,
    /// Those of its parent, until it first runs.
    inherited: Vec<Frame>,
}

impl Stacks {
    /// Returns true if the [changes](Self::changes) are the last of the thread that ran before.
    pub(crate) fn happen(&mut self, view: &mut View, happening: &Happening) -> Result<bool, Error> {
        let stack = view.scene.machine.gpr(Gpr::Rsp);
        if let Happening::Task(TaskEvent::Exit(Some(_))) = happening {
            self.set_aside.retain(|key, _| key.0 != view.running.table.space);
        }
        if let Some(call) = happening.system_call(view).filter(|_| view.running.is_followed) {
            self.running.system.ends_signal = call.ends_signal();
        }
        match *happening {
            Happening::Moved { ref previous, has_ended } => return Ok(self.switch(view, previous, has_ended)),
            _ if !view.running.is_followed => {}
            Happening::SystemCall(call) => {
                let caller = self.running.last.filter(|last| last.1 == call.ip);
                self.enter_kernel(Ring::User, call.stack, call.resume(), caller);
            }
            Happening::StoppedAt(Interrupted { ip, stack, ring }) => {
                let here = (view.site_at(ring, ip.0)?, ip.0);
                if ring == Ring::User && view.code.is_in_stub(here.0) {
                    self.running.in_stubs.insert((stack, here.1), (self.running.pending, self.running.last));
                } else {
                    self.arrive(view, here, ring);
                }
            }
            Happening::Interrupt { interrupted, cause, .. } => {
                let here = (view.site_at(interrupted.ring, interrupted.ip.0)?, interrupted.ip.0);
                let caller = if let Cause::Instruction(_) = cause { self.running.last } else { Some(here) };
                self.enter_kernel(interrupted.ring, interrupted.stack, here.1, caller);
            }
            Happening::Resumed if view.scene.machine.ring() == Ring::User => self.resume_user(view, stack)?,
            Happening::Resumed => {
                let is_entry =
                    |frame: &Frame| (frame.kind, frame.stack) == (Kind::Entry(Ring::Kernel), stack);
                self.truncate(self.running.frames.iter().rposition(is_entry).unwrap_or(usize::MAX), true);
            }
            Happening::Task(event) => {
                // The machine stands at a function's entry, and its call comes before what happens there.
                let here = view.next_site()?;
                self.arrive(view, here, Ring::Kernel);
                let TaskEvent::Fork(child) = event else { return Ok(false) };
                let inherited =
                    self.running.frames[..self.user_entry().map_or(0, |index| index + 1)].to_vec();
                let system = State { is_new: true, inherited, ends_signal: false };
                self.waiting.insert(child, Thread { system, ..Thread::default() });
            }
            Happening::Diverted => {
                let here = view.next_site()?;
                if !view.code.is_in_stub(here.0) {
                    self.arrive(view, here, view.scene.machine.ring());
                }
                self.running.pending.get_or_insert(Pending::Jump(stack));
            }
            Happening::Ptwrite { .. } => {}
        }
        Ok(false)
    }

    /// Ends the frames of one of the threads that are left, and returns false if there is none.
    pub(crate) fn end_a_thread(&mut self) -> bool {
        if self.running.frames.is_empty() {
            let Some(&id) = self.waiting.keys().next() else { return false };
            self.running = self.waiting.remove(&id).unwrap_or_default();
        }
        self.truncate(0, false);
        true
    }

    fn enter_kernel(&mut self, from: Ring, stack: u64, resume: u64, caller: Option<Spot>) {
        self.running.pending = Some(Pending::Start { kind: Kind::Entry(from), caller, stack, resume });
    }

    fn user_entry(&self) -> Option<usize> {
        self.running.frames.iter().rposition(|frame| frame.kind == Kind::Entry(Ring::User))
    }

    fn resume_user(&mut self, view: &mut View, stack: u64) -> Result<(), Error> {
        let (here, state) = (view.next_site()?, std::mem::take(&mut self.running.system));
        let Some(mut index) = self.user_entry() else {
            self.truncate(0, true);
            if !state.is_new {
                self.begin_unknown(view, here);
            }
            return Ok(());
        };
        if state.ends_signal {
            index = self.running.frames.iter().rposition(|frame| frame.kind == Kind::Signal).unwrap_or(index);
        }
        let left = self.running.frames[index];
        self.truncate(index, true);
        if left.stack == stack {
            if let Some(interrupted) = self.running.in_stubs.remove(&(stack, here.1)) {
                (self.running.pending, self.running.last) = interrupted;
            }
        } else if state.is_new {
            self.truncate(0, false);
        } else {
            self.push(
                Frame {
                    kind: Kind::Signal,
                    function: view.code.word("[signal]"),
                    caller: None,
                    start: here,
                    is_hidden: false,
                    ..left
                },
                false,
            );
            self.running.pending =
                Some(Pending::Start { kind: Kind::Call, caller: left.caller, stack, resume: 0 });
        }
        Ok(())
    }

    /// Call when a thread runs that has no frames.
    pub(super) fn begin_unknown(&mut self, view: &View, here: Spot) {
        let name = view.code.word(&view.running.command);
        self.running.root = Some(self.tree.as_mut().map_or(0, |tree| tree.child(None, name)));
        let unknown = Frame {
            kind: Kind::Unknown,
            function: view.code.word("[unknown]"),
            caller: None,
            start: here,
            weight: 0,
            node: 0,
            stack: u64::MAX,
            resume: 0,
            is_hidden: false,
        };
        let State { is_new, inherited, .. } = &mut self.running.system;
        let frames = if *is_new { std::mem::take(inherited) } else { vec![unknown] };
        frames.into_iter().for_each(|frame| self.push(frame, false));
    }

    fn switch(&mut self, view: &View, previous: &Running, has_ended: bool) -> bool {
        let is_same_thread = previous.is_same_thread(&view.running);
        if is_same_thread && previous.table.space == view.running.table.space {
            return false;
        }
        if is_same_thread {
            // An exec. The kernel's frames go on under the new program's name.
            let kernel =
                self.user_entry().filter(|_| previous.is_followed).map(|index| &self.running.frames[index..]);
            let inherited = kernel
                .unwrap_or_default()
                .iter()
                .map(|&frame| Frame {
                    caller: frame.caller.filter(|_| frame.kind != Kind::Entry(Ring::User)),
                    ..frame
                })
                .collect();
            self.truncate(0, false);
            self.set_aside.retain(|key, _| key.0 != previous.table.space);
            (self.running.root, self.running.system) =
                (None, State { is_new: true, inherited, ends_signal: false });
            self.running.last = None;
            return true;
        }
        if has_ended {
            self.truncate(0, false);
        }
        let next = self.waiting.remove(&view.running.thread).unwrap_or_default();
        let left = std::mem::replace(&mut self.running, Thread { last: None, ..next });
        if !has_ended && previous.is_followed {
            self.waiting.insert(previous.thread, left);
        }
        true
    }
}
