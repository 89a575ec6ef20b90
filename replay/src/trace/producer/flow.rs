//! The events of branches and calls.

use tracer::{Ran, Ring};

use super::Producer;
use crate::Error;
use crate::follow::stacks::Kind;
use crate::follow::{Flow, Running, SiteId, View};
use crate::trace::event::{Event, EventKind, Jump, What};
use crate::trace::formats::Writer;

/// As many as recent CPUs record.
const LAST_BRANCHES: usize = 32;

impl<W: Writer> Producer<'_, W> {
    #[inline(always)]
    pub(super) fn branch(
        &mut self,
        view: &mut View,
        ran: &Ran,
        site: SiteId,
        index: usize,
        is_shown: bool,
    ) -> Result<(), Error> {
        let (flow, ip) = (view.code[site].flow, ran.ip(index));
        let is_taken = flow != Flow::Conditional || ran.is_taken(index);
        let is_event = is_shown && self.wants(EventKind::Branch) && self.is_due(EventKind::Branch);
        if !(is_event || is_taken && self.needs.branches) {
            return Ok(());
        }
        let target = if flow.is_direct() { Some(view.code[site].target_from(ip)) } else { ran.target() };
        let Some(target) = target else { return Ok(()) };
        // The machine has stopped right after such an instruction.
        let changes_ring = matches!(flow, Flow::SystemCall | Flow::Interrupt | Flow::SystemReturn);
        let ring = if changes_ring { view.scene.machine.ring() } else { ran.path.ring };
        let to = (view.site_at(ring, target)?, target);
        if is_taken {
            self.remember(view, [ran.path.ring, ring], Jump { from: (site, ip), to });
        }
        if !is_event {
            return Ok(());
        }
        let kind = match flow {
            Flow::Conditional => "conditional",
            Flow::Jump | Flow::Next => "jump",
            Flow::IndirectJump => "indirect-jump",
            Flow::Call => "call",
            Flow::IndirectCall => "indirect-call",
            Flow::Return => "return",
            Flow::SystemCall => "syscall",
            Flow::Interrupt => "int",
            Flow::SystemReturn => "resume",
        };
        self.emit_at(view, ran, site, index, What::Branch { kind, target: to, is_taken })
    }

    #[inline]
    pub(super) fn remember(&mut self, view: &View, rings: [Ring; 2], jump: Jump) {
        if self.needs.branches && rings.into_iter().all(|ring| view.has_ring(ring)) {
            self.branches.truncate(LAST_BRANCHES - 1);
            self.branches.push_front(jump);
        }
    }

    /// Makes `call` events of what has happened to the thread's stack, just before that count.
    #[inline(never)]
    pub(super) fn report_calls(
        &mut self,
        view: &View,
        running: &Running,
        count: u64,
        idle_time: u64,
    ) -> Result<(), Error> {
        let Some(stacks) = self.stacks.as_mut().filter(|stacks| !stacks.changes.is_empty()) else {
            return Ok(());
        };
        let mut changes = std::mem::take(&mut stacks.changes);
        let is_shown = view.is_open && running.is_selected;
        for change in changes.drain(..).filter(|change| is_shown && !change.frame.is_hidden) {
            let (frame, depth) = (change.frame, change.depth);
            if !frame.caller.into_iter().chain([frame.start]).any(|(site, _)| view.code[site].is_selected) {
                continue;
            }
            let kind = match frame.kind {
                Kind::Signal => "signal",
                _ if !change.is_real => "resume",
                Kind::Call => "call",
                Kind::Tail => "tail-call",
                Kind::Entry(_) => "entry",
                Kind::Root | Kind::Unknown => "start",
            };
            let (at, what) = match change.is_start {
                true => (
                    frame.caller.filter(|_| change.is_real),
                    What::Call { kind, callee: frame.function, target: frame.start, depth },
                ),
                false => (
                    change.last,
                    What::Return {
                        callee: frame.function,
                        depth,
                        instructions: change.weight - frame.weight,
                    },
                ),
            };
            // It goes with the branch, if it has come of one.
            let count =
                count - u64::from(at.is_some() && at == change.last && count > view.stage().window.start);
            self.emit(
                view,
                &Event { count, time: count + idle_time, at: at.unwrap_or(frame.start), running, what },
            )?;
        }
        self.stacks.as_mut().expect("it had changes").changes = changes;
        Ok(())
    }
}
