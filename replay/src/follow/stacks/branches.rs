//! What returns and jumps do to a call stack.
//!
//! A frame remembers where its return address lies. A return ends the frame that it takes its address from,
//! with all that were left above it. What a branch means is settled when its target runs:
//!
//! - A jump to a function's entry is a tail call, which keeps its caller's frame and ends with it.
//! - A jump or a return to the middle of a function below is a `longjmp` or an exception.
//! - One to another stack sets the frames aside, until something returns to that stack.

use tracer::Ring;

use super::{Frame, Kind, Spot, Stacks};
use crate::follow::{FunctionId, View};

/// A `ret` from no further below the last return address than this is a jump on the same stack.
const SAME_STACK: u64 = 4096;
/// The dynamic linker jumps to a function when it has looked it up, but is not its caller.
const RESOLVER: &str = "_dl_runtime_resolve";

impl Stacks {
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

    pub(super) fn return_from(&mut self, view: &View, slot: u64, here: Spot, ring: Ring) {
        // Some runtimes move their stacks.
        let last = self.last_call().filter(|(_, frame)| frame.stack == slot || frame.resume == here.1);
        let by_slot = || {
            self.own_frames()
                .find(|(_, frame)| (frame.kind, frame.stack, frame.resume) == (Kind::Call, slot, here.1))
        };
        match last.or_else(by_slot).map(|(index, _)| index) {
            Some(index) => self.truncate(index, true),
            None if self.unwind(view, slot.wrapping_add(view.code[here.0].word.into()), here) => {}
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

    pub(super) fn jump(&mut self, view: &View, stack: u64, here: Spot, ring: Ring) {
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
        let slot = stack.wrapping_sub(view.code[here.0].word.into());
        if let Some(mut frames) = self.set_aside.remove(&(view.running.table.space, slot)) {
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
    pub(super) fn settle(&mut self, view: &View, here: Spot, function: FunctionId) {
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
            is_hidden: false,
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
}
