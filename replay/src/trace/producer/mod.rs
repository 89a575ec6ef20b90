//! From the log's records to events.

mod data;
mod flow;
mod happenings;
mod system_calls;

use std::collections::VecDeque;
use std::ops::Range;

use guest::linux::ThreadId;
use rustc_hash::FxHashMap;
use tracer::{Detail, LoggedPath, Ran};

use self::data::operands;
use self::system_calls::OpenCall;
use super::event::{Event, EventKind, Jump, What};
use super::formats::{Needs, Writer};
use super::{Output, Request};
use crate::Error;
use crate::follow::stacks::{Stacks, Stretch};
use crate::follow::{Block, Flow, Happening, Reach, Sieve, Sink, SiteId, View, first_bits};

pub(super) struct Producer<'p, W> {
    request: &'p Request,
    needs: Needs,
    writer: W,
    out: &'p mut Output,
    pub(super) events: u64,
    /// A bit for each [`EventKind`].
    kinds: u8,
    /// By [`EventKind`]: how many are left out before the next.
    skipped: [u64; 8],
    sieve: Option<Sieve>,
    stacks: Option<Stacks>,
    /// The running thread's last branches, the newest first, and those of the others.
    branches: VecDeque<Jump>,
    other_branches: FxHashMap<ThreadId, VecDeque<Jump>>,
    open_calls: FxHashMap<ThreadId, OpenCall>,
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
    fn wants(&self, kind: EventKind) -> bool {
        self.kinds >> kind as u8 & 1 != 0
    }

    /// Counts an event, and returns whether it is the one of `--every`.
    #[inline]
    fn is_due(&mut self, kind: EventKind) -> bool {
        let left = self.skipped[kind as usize].checked_sub(1);
        self.skipped[kind as usize] = left.unwrap_or(self.request.every.unwrap_or(1) - 1);
        left.is_none()
    }

    #[inline(always)]
    fn emit(&mut self, view: &View, event: &Event) -> Result<(), Error> {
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
