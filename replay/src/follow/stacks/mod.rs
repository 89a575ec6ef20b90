//! Each thread's call stack, from the calls and returns that it executes. No frame pointer or unwind table is read.
//!
//! The kernel's frames follow the user's on the same list. [`branches`] has what each branch does to them, and
//! [`system`] how the kernel is entered and left.

mod branches;
mod system;
mod tree;

use std::ops::Range;

use coverage_db::SpaceId;
use guest::linux::ThreadId;
use rustc_hash::FxHashMap;
use tracer::{Ran, Ring};

pub(crate) use self::tree::{NodeId, Tree};
use super::{Code, Flow, FunctionId, SiteId, View};

/// Code that calls and never returns must not fill the memory. The deepest frame is replaced.
const MAX_DEPTH: usize = 1 << 20;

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
    /// It began in an interrupt that is not selected, so its end is not shown in the task's context either.
    pub(crate) is_hidden: bool,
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
    /// `pending` and `last` of the branches that were interrupted in a stub, by the stack pointer and the address there.
    in_stubs: FxHashMap<(u64, u64), (Option<Pending>, Option<Spot>)>,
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
            // A call of the next instruction only pushes its address.
            Some(Pending::Start { kind: Kind::Call, resume, .. })
                if resume == here.1 && !view.code.source(here.0).is_entry => {}
            Some(Pending::Start { kind, caller, stack, resume }) => {
                let is_hidden = view.running.strand.is_in_interrupt() && !view.running.is_selected;
                return self.push(
                    Frame {
                        kind,
                        function,
                        caller,
                        start: here,
                        weight: 0,
                        is_hidden,
                        node: 0,
                        stack,
                        resume,
                    },
                    true,
                );
            }
            Some(Pending::Return(slot)) => self.return_from(view, slot, here, ring),
            Some(Pending::Jump(stack)) => self.jump(view, stack, here, ring),
            None => {}
        }
        self.settle(view, here, function);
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
