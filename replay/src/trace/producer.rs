//! From the log's records to events.

use std::collections::VecDeque;
use std::ops::Range;

use guest::linux::ThreadId;
use rustc_hash::FxHashMap;
use tracer::{Access, Detail, LoggedPath, Ran, Ring};

use super::event::{Event, EventKind, Jump, Operand, What};
use super::formats::{Needs, Writer};
use super::happenings::OpenCall;
use super::{Output, Request};
use crate::Error;
use crate::follow::stacks::{Kind, Stacks, Stretch};
use crate::follow::{Block, Flow, Happening, Reach, Running, Sieve, Sink, SiteId, View, first_bits};

/// As many as recent CPUs record.
const LAST_BRANCHES: usize = 32;

pub(super) struct Producer<'p, W> {
    pub(super) request: &'p Request,
    pub(super) needs: Needs,
    writer: W,
    out: &'p mut Output,
    pub(super) events: u64,
    /// A bit for each [`EventKind`].
    kinds: u8,
    /// By [`EventKind`]: how many are left out before the next.
    skipped: [u64; 8],
    sieve: Option<Sieve>,
    pub(super) stacks: Option<Stacks>,
    /// The running thread's last branches, the newest first, and those of the others.
    pub(super) branches: VecDeque<Jump>,
    pub(super) other_branches: FxHashMap<ThreadId, VecDeque<Jump>>,
    pub(super) open_calls: FxHashMap<ThreadId, OpenCall>,
}

pub(super) struct Note {
    /// A bit for each instruction that may branch.
    branches: u128,
    stretches: Vec<Stretch>,
}

impl<'p, W: Writer> Producer<'p, W> {
    pub(super) fn new(request: &'p Request, writer: W, out: &'p mut Output) -> Self {
        let mut needs = writer.needs();
        needs.operands &= request.has(EventKind::Instruction);
        needs.branches &= request.has(EventKind::Instruction) && request.every.is_some();
        Self {
            request,
            needs,
            writer,
            out,
            events: 0,
            kinds: request.events.iter().fold(0, |kinds, &kind| kinds | 1 << kind as u8),
            skipped: [request.every.unwrap_or(1) - 1; _],
            sieve: Sieve::new(&request.filter),
            stacks: (needs.stacks || request.has(EventKind::Call))
                .then(|| Stacks::new(needs.tree, request.has(EventKind::Call))),
            branches: VecDeque::new(),
            other_branches: FxHashMap::default(),
            open_calls: FxHashMap::default(),
        }
    }

    #[inline]
    pub(super) fn wants(&self, kind: EventKind) -> bool {
        self.kinds >> kind as u8 & 1 != 0
    }

    /// Counts an event, and returns whether it is the one of `--every`.
    #[inline]
    pub(super) fn is_due(&mut self, kind: EventKind) -> bool {
        let left = self.skipped[kind as usize].checked_sub(1);
        self.skipped[kind as usize] = left.unwrap_or(self.request.every.unwrap_or(1) - 1);
        left.is_none()
    }

    #[inline(always)]
    pub(super) fn emit(&mut self, view: &View, event: &Event) -> Result<(), Error> {
        self.events += 1;
        self.writer.write(&view.code, self.stacks.as_mut(), event, self.out);
        self.out.pass_on()
    }

    #[inline(always)]
    fn emit_at(
        &mut self,
        view: &View,
        ran: &Ran,
        site: SiteId,
        index: usize,
        what: What,
    ) -> Result<(), Error> {
        let count = ran.first + index as u64;
        self.emit(
            view,
            &Event {
                count,
                time: count + ran.idle_time,
                at: (site, ran.ip(index)),
                running: &view.running,
                what,
            },
        )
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
        for change in changes.drain(..).filter(|_| is_shown) {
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

    #[inline(always)]
    fn instructions(
        &mut self,
        view: &mut View,
        ran: &Ran,
        block: &Block<Note>,
        range: Range<usize>,
    ) -> Result<(), Error> {
        let in_range = first_bits(range.end) & !first_bits(range.start);
        let shown = if view.is_shown() { block.selected & in_range } else { 0 };
        let (completed, branches) =
            (first_bits(ran.len), block.note.branches & in_range & first_bits(ran.len));
        let count = u64::from((shown & completed).count_ones());
        if let Some(stacks) = self.stacks.as_mut().filter(|_| !self.needs.tree) {
            stacks.weigh((in_range & completed).count_ones().into());
        }

        let (mut visited, mut is_event) = (if self.needs.branches { branches } else { 0 }, false);
        if self.wants(EventKind::Branch) {
            visited |= branches & shown;
        }
        let skipped = &mut self.skipped[EventKind::Instruction as usize];
        let has_instructions = self.kinds & 1 << EventKind::Instruction as u8 != 0 && *skipped < count;
        if has_instructions && self.needs.tree && self.request.every.is_none() {
            self.events += count;
            self.stacks.as_mut().expect("they have the tree").weigh(count);
        } else if has_instructions {
            (visited, is_event) = (visited | shown, true);
        } else {
            *skipped = skipped.saturating_sub(count);
        }
        if self.wants(EventKind::Memory) {
            if visited == 0 && shown == in_range {
                return self.accesses(view, ran, &block.sites, range);
            }
            visited |= shown;
        }
        while visited != 0 {
            self.instruction(view, ran, block, visited.trailing_zeros() as usize, is_event)?;
            visited &= visited - 1;
        }
        Ok(())
    }

    #[inline(always)]
    fn instruction(
        &mut self,
        view: &mut View,
        ran: &Ran,
        block: &Block<Note>,
        index: usize,
        is_event: bool,
    ) -> Result<(), Error> {
        let (site, is_shown) = (block.sites[index], view.is_shown() && block.selected >> index & 1 != 0);
        if is_event && is_shown && index < ran.len && self.is_due(EventKind::Instruction) {
            let operands = if self.needs.operands { operands(view, ran, site, index) } else { Vec::new() };
            let mut branches = std::mem::take(&mut self.branches);
            self.emit_at(
                view,
                ran,
                site,
                index,
                What::Instruction { operands: &operands, branches: branches.make_contiguous() },
            )?;
            self.branches = branches;
        }
        if is_shown && self.wants(EventKind::Memory) {
            self.accesses(view, ran, &block.sites, index..index + 1)?;
        }
        if block.note.branches >> index & 1 != 0 && index < ran.len {
            self.branch(view, ran, site, index, is_shown)?;
        }
        Ok(())
    }

    #[inline(always)]
    fn branch(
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

    #[inline(always)]
    fn accesses(
        &mut self,
        view: &mut View,
        ran: &Ran,
        sites: &[SiteId],
        range: Range<usize>,
    ) -> Result<(), Error> {
        for access in ran.usual_accesses(range) {
            self.element(view, ran, sites[usize::from(access.instruction)], &access)?;
        }
        if ran.other_accesses().len() == 0 { Ok(()) } else { self.other_accesses(view, ran, sites[0]) }
    }

    #[inline(never)]
    fn other_accesses(&mut self, view: &mut View, ran: &Ran, site: SiteId) -> Result<(), Error> {
        let mut accesses = ran.other_accesses();
        while let Some(access) = accesses.next() {
            // The elements of a move are read and written in turn.
            let written = (access.count != 1 && !access.is_write).then(|| accesses.next()).flatten();
            for index in 0..access.count {
                for access in [Some(&access), written.as_ref()].into_iter().flatten() {
                    self.element(view, ran, site, &access.element(index))?;
                }
            }
        }
        Ok(())
    }

    #[inline(always)]
    fn element(&mut self, view: &mut View, ran: &Ran, site: SiteId, access: &Access) -> Result<(), Error> {
        if self.sieve.as_mut().is_some_and(|sieve| !sieve.passes(view, ran, site, access))
            || !self.is_due(EventKind::Memory)
        {
            return Ok(());
        }
        let index = access.instruction.into();
        if !self.needs.variables {
            return self.emit_at(view, ran, site, index, What::Memory { access, datum: None });
        }
        let datum = view.datum(ran, site, access);
        self.emit_at(view, ran, site, index, What::Memory { access, datum: datum.as_ref() })
    }
}

/// Those that are read, then those that are written.
fn operands(view: &mut View, ran: &Ran, site: SiteId, index: usize) -> Vec<Operand> {
    let known = view.known.data.operands(&view.known.code, site).clone();
    let mut operands = Vec::new();
    for (registers, is_write) in [(known.read_registers(), false), (known.written_registers(), true)] {
        operands.extend(registers.iter().map(|(register, datum)| Operand {
            register: Some(*register),
            is_write,
            value: ran.register(index, *register, is_write).and_then(|bytes| datum.value(bytes)),
            datum: datum.clone(),
        }));
    }
    if view.code[site].instruction.op_kinds().any(|kind| kind == iced_x86::OpKind::Memory) {
        for access in ran.accesses(index..index + 1).filter(|access| !access.is_automatic) {
            let (datum, is_write) = (view.datum(ran, site, &access), access.is_write);
            operands.extend(datum.map(|datum| Operand {
                register: None,
                is_write,
                value: datum.value(access.value),
                datum,
            }));
        }
    }
    operands.sort_by_key(|operand| operand.is_write);
    operands
}

impl<W: Writer> Sink for Producer<'_, W> {
    type Note = Note;

    fn detail(&self) -> Detail {
        let (has_memory, operands) = (self.wants(EventKind::Memory), self.needs.operands);
        let names = self.needs.variables || !self.request.filter.variables.is_empty();
        let values = operands || has_memory && self.needs.values;
        Detail {
            accesses: operands || has_memory,
            physical: values || has_memory && self.needs.physical,
            values,
            address_registers: operands || has_memory && names,
            operand_registers: operands,
        }
    }

    fn reach(&self) -> Reach {
        match [EventKind::Instruction, EventKind::Branch, EventKind::Memory]
            .into_iter()
            .any(|kind| self.wants(kind))
        {
            _ if self.stacks.is_some() => Reach::Processes,
            _ if self.needs.branches => Reach::Rings,
            true => Reach::Selection,
            false => Reach::Nothing,
        }
    }

    fn annotate(&mut self, view: &mut View, _: &LoggedPath, sites: &[SiteId]) -> Note {
        let branches = sites
            .iter()
            .rev()
            .fold(0, |bits, &site| bits << 1 | u128::from(view.code[site].flow != Flow::Next));
        Note {
            branches,
            stretches: if self.stacks.is_some() { Stretch::all_of(&view.code, sites) } else { Vec::new() },
        }
    }

    #[inline(always)]
    fn ran(&mut self, view: &mut View, ran: &Ran, block: &mut Block<Note>) -> Result<(), Error> {
        // An attempt that has not completed may have made accesses.
        let len = ran.len.max(1);
        if self.stacks.is_none() {
            return self.instructions(view, ran, block, 0..len);
        }
        for stretch in block.note.stretches.iter().take_while(|stretch| stretch.instructions.start < len) {
            let Range { start, end } = stretch.instructions;
            self.stacks.as_mut().expect("there are").enter(view, ran, &block.sites, stretch);
            if self.wants(EventKind::Call) {
                self.report_calls(view, &view.running, ran.first + start as u64, ran.idle_time)?;
            }
            self.instructions(view, ran, block, start..end.min(len))?;
        }
        self.stacks.as_mut().expect("there are").leave(&view.code, ran, &block.sites);
        Ok(())
    }

    fn happen(&mut self, view: &mut View, happening: &Happening) -> Result<(), Error> {
        self.report(view, happening)
    }

    fn tick(&mut self) -> Result<(), Error> {
        self.out.tick()
    }

    fn end(&mut self, view: &mut View) -> Result<(), Error> {
        let time = view.scene.machine.time();
        if self.events == 0 {
            Ok(())
        } else {
            self.writer.finish(&view.code, self.stacks.as_ref(), time, self.out)
        }
    }
}
