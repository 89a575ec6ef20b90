//! Each thread's call stack, from the calls and returns that it executes. No frame pointer or unwind table is read.
//!
//! A frame remembers where its return address lies. A return ends the frame that it takes its address from,
//! with all that were left above it. What a branch means is settled when its target runs:
//!
//! - A jump to a function's entry is a tail call, which keeps its caller's frame and ends with it.
//! - A jump or a return to the middle of a function below is a `longjmp` or an exception.
//! - One to another stack sets the frames aside, until something returns to that stack.
//!
//! The kernel's frames follow the user's on the same list. [`system`] has how it is entered and left.

mod system;
mod tree;

use std::ops::Range;

use coverage_db::SpaceId;
use guest::linux::ThreadId;
use rustc_hash::FxHashMap;
use tracer::{Ran, Ring};

pub(crate) use self::tree::{NodeId, Tree};
use super::{Code, Flow, FunctionId, SiteId, View};

/// A `ret` from no further below the last return address than this is a jump on the same stack.
const SAME_STACK: u64 = 4096;
/// Code that calls and never returns must not fill the memory. The deepest frame is replaced.
const MAX_DEPTH: usize = 1 << 20;
/// The dynamic linker jumps to a function when it has looked it up, but is not its caller.
const RESOLVER: &str = "_dl_runtime_resolve";

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Kind {
    /// The first function of a stack.
    Root,
    Call,
    Tail,
    /// The handler of a system call or an interrupt, from that ring.
    Entry(Ring),
    /// It stands for no code: the delivery of a signal, or the frames from before the replay's start.
    Signal,
    Unknown,
}

/// A site, with the address that it runs at.
pub(crate) type Spot = (SiteId, u64);

#[derive(Clone, Copy)]
pub(crate) struct Frame {
    pub(crate) kind: Kind,
    pub(crate) function: FunctionId,
    /// Where it was called, unless that is not known or no instruction did, and where it began.
    pub(crate) caller: Option<Spot>,
    pub(crate) start: Spot,
    /// The thread's [weight](Stacks::weigh) then.
    pub(crate) weight: u64,
    node: NodeId,
    /// Where its return address lies, and that address. For an entry or a signal: what was interrupted.
    stack: u64,
    resume: u64,
}

impl Frame {
    pub(crate) fn has_code(&self) -> bool {
        !matches!(self.kind, Kind::Signal | Kind::Unknown)
    }
}

pub(crate) struct Change {
    pub(crate) frame: Frame,
    pub(crate) is_start: bool,
    /// False for a frame that is only set aside, taken up again or inherited.
    pub(crate) is_real: bool,
    /// How many frames are below it.
    pub(crate) depth: usize,
    /// The thread's last instruction, and its weight.
    pub(crate) last: Option<Spot>,
    pub(crate) weight: u64,
}

/// A branch whose target has yet to run.
#[derive(Clone, Copy)]
enum Pending {
    Start {
        kind: Kind,
        caller: Option<Spot>,
        stack: u64,
        resume: u64,
    },
    /// With where it has taken its address from.
    Return(u64),
    /// With the stack pointer.
    Jump(u64),
}

#[derive(Default)]
struct Thread {
    frames: Vec<Frame>,
    pending: Option<Pending>,
    last: Option<Spot>,
    weight: u64,
    root: Option<NodeId>,
    system: system::State,
}

/// Instructions in a row that lie in one function.
pub(crate) struct Stretch {
    pub(crate) instructions: Range<usize>,
    function: FunctionId,
    is_in_stub: bool,
}

impl Stretch {
    pub(crate) fn all_of(code: &Code, sites: &[SiteId]) -> Vec<Self> {
        let mut end = 0;
        let stretch = |sites: &[SiteId]| {
            end += sites.len();
            let (function, is_in_stub) = (code.source(sites[0]).function, code.is_in_stub(sites[0]));
            Self { instructions: end - sites.len()..end, function, is_in_stub }
        };
        sites.chunk_by(|&a, &b| code.source(a).function == code.source(b).function).map(stretch).collect()
    }
}

#[derive(Default)]
pub(crate) struct Stacks {
    running: Thread,
    waiting: FxHashMap<ThreadId, Thread>,
    /// Those of coroutines, by where their last return address lies.
    set_aside: FxHashMap<(SpaceId, u64), Vec<Frame>>,
    /// If the client wants one.
    pub(crate) tree: Option<Tree>,
    /// If it wants these, it takes them after each call.
    pub(crate) changes: Vec<Change>,
    has_changes: bool,
}

impl Stacks {
    pub(crate) fn new(has_tree: bool, has_changes: bool) -> Self {
        Self { tree: has_tree.then(Tree::default), has_changes, ..Self::default() }
    }

    /// Adds to the running thread's weight, and to that of its stack in the tree.
    #[inline]
    pub(crate) fn weigh(&mut self, weight: u64) {
        self.running.weight += weight;
        if let (Some(tree), Some(top)) = (&mut self.tree, self.running.frames.last()) {
            tree.nodes[top.node].weight += weight;
        }
    }

    pub(crate) fn functions(&self) -> impl Iterator<Item = FunctionId> {
        self.running.frames.iter().map(|frame| frame.function)
    }

    /// Call before a stretch of which an instruction has run.
    #[inline]
    pub(crate) fn enter(&mut self, view: &View, ran: &Ran, sites: &[SiteId], stretch: &Stretch) {
        let Range { start, end } = stretch.instructions;
        let is_settled =
            self.running.pending.is_none() && self.top().is_some_and(|top| top.function == stretch.function);
        if !is_settled && (!stretch.is_in_stub || self.top().is_none()) {
            self.arrive(view, (sites[start], ran.ip(start)), ran.path.ring);
        }
        let last = end.min(ran.len).max(start + 1) - 1;
        if !stretch.is_in_stub {
            self.running.last = Some((sites[last], ran.ip(last)));
        }
    }

    /// Call after the last stretch.
    #[inline(always)]
    pub(crate) fn leave(&mut self, code: &Code, ran: &Ran, sites: &[SiteId]) {
        let Some(stack) = ran.stack() else { return };
        let (site, ip) = (sites[ran.len - 1], ran.ip(ran.len - 1));
        let pending = match code[site].flow {
            Flow::Call | Flow::IndirectCall => Pending::Start {
                kind: Kind::Call,
                caller: Some((site, ip)),
                stack,
                resume: ip.wrapping_add(code[site].length()),
            },
            Flow::Return => Pending::Return(stack.wrapping_sub(code[site].popped.into())),
            Flow::IndirectJump => Pending::Jump(stack),
            _ => return,
        };
        // A stub passes a call on.
        self.running.pending.get_or_insert(pending);
    }

    #[inline]
    fn top(&self) -> Option<&Frame> {
        self.running.frames.last()
    }

    fn arrive(&mut self, view: &View, here: Spot, ring: Ring) {
        if self.running.root.is_none() {
            self.begin_unknown(view, here);
        }
        let function = view.code.source(here.0).function;
        match self.running.pending.take() {
            Some(Pending::Start { kind, caller, stack, resume }) => {
                return self.push(
                    Frame { kind, function, caller, start: here, weight: 0, node: 0, stack, resume },
                    true,
                );
            }
            Some(Pending::Return(slot)) => self.return_from(view, slot, here, ring),
            Some(Pending::Jump(stack)) => self.jump(view, stack, here, ring),
            None => {}
        }
        self.settle(view, here, function);
    }

    /// The frames since the ring was entered, from the top.
    fn own_frames(&self) -> impl Iterator<Item = (usize, &Frame)> {
        self.running
            .frames
            .iter()
            .enumerate()
            .rev()
            .take_while(|(_, frame)| !matches!(frame.kind, Kind::Entry(_)))
    }

    fn last_call(&self) -> Option<(usize, &Frame)> {
        self.own_frames()
            .find(|(_, frame)| frame.kind != Kind::Tail)
            .filter(|(_, frame)| frame.kind == Kind::Call)
    }

    fn return_from(&mut self, view: &View, slot: u64, here: Spot, ring: Ring) {
        // Some runtimes move their stacks.
        let last = self.last_call().filter(|(_, frame)| frame.stack == slot || frame.resume == here.1);
        let by_slot = || {
            self.own_frames()
                .find(|(_, frame)| (frame.kind, frame.stack, frame.resume) == (Kind::Call, slot, here.1))
        };
        match last.or_else(by_slot).map(|(index, _)| index) {
            Some(index) => self.truncate(index, true),
            None if self.unwind(view, slot.wrapping_add(8), here) => {}
            None => match self.last_call() {
                Some((_, call)) if ring == Ring::User && call.stack.wrapping_sub(slot) > SAME_STACK => {
                    self.switch_stacks(view, Vec::new())
                }
                Some(_) => {}
                None => {
                    let tails =
                        self.running.frames.iter().rev().take_while(|frame| frame.kind == Kind::Tail).count();
                    self.truncate(self.running.frames.len() - tails, true);
                }
            },
        }
    }

    fn jump(&mut self, view: &View, stack: u64, here: Spot, ring: Ring) {
        let source = view.code.source(here.0);
        let has_left_frame = self.last_call().is_some_and(|(_, call)| stack > call.stack);
        let is_elsewhere = !source.is_entry && self.top().is_some_and(|top| top.function != source.function);
        let is_far = self.last_call().is_some_and(|(_, call)| call.stack.abs_diff(stack) > SAME_STACK);
        if (has_left_frame || is_elsewhere && view.code.function(source.function).has_name)
            && !self.unwind(view, stack, here)
            && is_far
            && ring == Ring::User
        {
            self.switch_stacks(view, Vec::new());
        }
    }

    /// Goes to the frame that goes on here with this stack pointer. Returns whether there is one.
    fn unwind(&mut self, view: &View, stack: u64, here: Spot) -> bool {
        if let Some(mut frames) = self.set_aside.remove(&(view.running.table.space, stack.wrapping_sub(8))) {
            frames.pop();
            self.switch_stacks(view, frames);
            return true;
        }
        let (function, frames) = (view.code.source(here.0).function, &self.running.frames);
        let is_left =
            |above: &Frame| above.kind == Kind::Signal || above.kind == Kind::Call && above.stack < stack;
        let holds_it = |below: &Frame| below.function == function && below.stack >= stack;
        let found = self
            .own_frames()
            .find(|&(index, above)| index > 0 && is_left(above) && holds_it(&frames[index - 1]));
        found.map(|(index, _)| index).inspect(|&index| self.truncate(index, true)).is_some()
    }

    fn switch_stacks(&mut self, view: &View, next: Vec<Frame>) {
        if let Some((index, call)) = self.last_call() {
            self.set_aside
                .insert((view.running.table.space, call.stack), self.running.frames[..=index].to_vec());
        }
        self.truncate(0, false);
        next.into_iter().for_each(|frame| self.push(frame, false));
    }

    /// Makes the function the top frame's.
    fn settle(&mut self, view: &View, here: Spot, function: FunctionId) {
        if self.top().is_some_and(|top| top.kind == Kind::Signal && top.resume == here.1) {
            self.truncate(self.running.frames.len() - 1, true);
        }
        let (frames, caller) = (&self.running.frames, self.running.last);
        let root = Frame {
            kind: Kind::Root,
            function,
            caller: None,
            start: here,
            weight: 0,
            node: 0,
            stack: u64::MAX,
            resume: 0,
        };
        let Some(&top) = frames.last() else { return self.push(root, true) };
        if top.function == function {
            return;
        }
        // Functions that call each other in turn as their last act take no more frames than there are of them.
        let tails = frames.iter().rev().take_while(|frame| frame.kind == Kind::Tail).count();
        let chain = frames.len().saturating_sub(tails + 1)..frames.len();
        let (is_entry, outer) = (view.code.source(here.0).is_entry, view.code.function(top.function));
        let tail = Frame { kind: Kind::Tail, function, caller, start: here, ..top };
        match chain.into_iter().find(|&index| frames[index].function == function) {
            Some(index) => {
                let again = Frame { caller, start: here, ..frames[index] };
                self.truncate(index + usize::from(!is_entry), true);
                if is_entry {
                    self.push(again, true);
                }
            }
            None if !top.has_code() => self.push(Frame { stack: u64::MAX, ..tail }, is_entry),
            None if is_entry
                && top.kind != Kind::Root
                && outer.has_name
                && !outer.title.starts_with(RESOLVER) =>
            {
                self.push(tail, true)
            }
            None => {
                self.truncate(frames.len() - 1, true);
                self.push(Frame { function, start: here, ..top }, is_entry);
            }
        }
    }

    #[inline(always)]
    fn push(&mut self, mut frame: Frame, is_real: bool) {
        self.truncate(MAX_DEPTH - 1, true);
        let Thread { frames, root, weight, last, .. } = &mut self.running;
        if let Some(tree) = &mut self.tree {
            frame.node = tree.child(frames.last().map(|below| below.node).or(*root), frame.function);
        }
        frame.weight = *weight;
        if self.has_changes {
            self.changes.push(Change {
                frame,
                is_start: true,
                is_real,
                depth: frames.len(),
                last: *last,
                weight: *weight,
            });
        }
        frames.push(frame);
    }

    #[inline]
    fn truncate(&mut self, depth: usize, is_real: bool) {
        let Thread { frames, weight, last, .. } = &mut self.running;
        while frames.len() > depth
            && let Some(frame) = frames.pop()
        {
            if self.has_changes {
                self.changes.push(Change {
                    frame,
                    is_start: false,
                    is_real,
                    depth: frames.len(),
                    last: *last,
                    weight: *weight,
                });
            }
        }
    }
}
