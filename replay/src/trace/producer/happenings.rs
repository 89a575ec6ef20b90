//! The events that come of the machine's stops: interrupts, processes and `ptwrite`.

use guest::linux::TaskEvent;
use iced_x86::Register;
use tracer::{Access, Interrupted, Ring};

use super::Producer;
use crate::Error;
use crate::follow::stacks::Spot;
use crate::follow::{Cause, Happening, Running, View, seen};
use crate::trace::event::{Event, EventKind, Jump, What};
use crate::trace::formats::Writer;

const PAGE_FAULT: u8 = 14;

impl<W: Writer> Producer<'_, W> {
    pub(super) fn report(&mut self, view: &mut View, happening: &Happening) -> Result<(), Error> {
        let is_previous = self.stacks.as_mut().map_or(Ok(false), |stacks| stacks.happen(view, happening))?;
        let running = match happening {
            Happening::Moved { previous, .. } if is_previous => previous,
            _ => &view.running,
        };
        self.report_calls(view, running, view.now(), view.scene.machine.time() - view.now())?;
        match *happening {
            Happening::Resumed if view.scene.machine.ring() == Ring::User => self.system_return(view),
            Happening::Interrupt { vector, cause, interrupted, was_shown } => {
                self.interrupt(view, vector, cause, interrupted, was_shown)
            }
            Happening::Ptwrite { ip, value, address }
                if self.wants(EventKind::Ptwrite) && view.is_shown() =>
            {
                self.ptwrite(view, ip, value, address)
            }
            Happening::Task(event) if self.wants(EventKind::Process) && view.is_shown() => {
                self.task(view, event)
            }
            Happening::Moved { ref previous, has_ended } if !previous.is_same_thread(&view.running) => {
                self.switch(view, previous, has_ended)
            }
            Happening::Moved { ref previous, .. } => {
                self.carry_open_call(previous, &view.running);
                Ok(())
            }
            _ => Ok(()),
        }?;
        let call =
            happening.system_call(view).filter(|_| self.wants(EventKind::SystemCall) && view.is_shown());
        call.map_or(Ok(()), |call| self.system_call(view, call))
    }

    /// For an event of the instruction that many before the next.
    pub(super) fn emit_now(&mut self, view: &View, before: u64, at: Spot, what: What) -> Result<(), Error> {
        let (count, time) = (view.now() - before, view.scene.machine.time() - before);
        self.emit(view, &Event { count, time, at, running: &view.running, what })
    }

    fn interrupt(
        &mut self,
        view: &mut View,
        vector: u8,
        cause: Cause,
        interrupted: Interrupted,
        was_shown: bool,
    ) -> Result<(), Error> {
        if !(self.wants(EventKind::Interrupt) || self.wants(EventKind::Branch) || self.needs.branches) {
            return Ok(());
        }
        let (ip, before) = if let Cause::Instruction(ip) = cause { (ip, 1) } else { (interrupted.ip.0, 0) };
        let (from, to) = ((view.site_at(interrupted.ring, ip)?, ip), view.next_site()?);
        let is_from_selection = was_shown && view.code[from.0].is_selected;
        if self.wants(EventKind::Interrupt)
            && (is_from_selection || view.is_shown() && view.code[to.0].is_selected)
        {
            let is_page_fault = matches!(cause, Cause::Exception(_)) && vector == PAGE_FAULT;
            let address = is_page_fault.then(|| view.scene.machine.registers().control[1]);
            self.emit_now(view, before, from, What::Interrupt { vector, cause, address })?;
        }
        // An `int` is a branch like any other instruction.
        if before == 0 {
            self.remember(view, [interrupted.ring, view.scene.machine.ring()], Jump { from, to });
            if is_from_selection && self.wants(EventKind::Branch) && self.is_due(EventKind::Branch) {
                let kind = if cause == Cause::Device { "interrupt" } else { "exception" };
                self.emit_now(view, 0, from, What::Branch { kind, target: to, is_taken: true })?;
            }
        }
        Ok(())
    }

    fn ptwrite(&mut self, view: &mut View, ip: u64, value: u64, address: Option<u64>) -> Result<(), Error> {
        let site = view.last_site(ip)?;
        if !view.code[site].is_selected {
            return Ok(());
        }
        let (instruction, registers) = (view.code[site].instruction, view.scene.machine.registers());
        let size = if instruction.code() == iced_x86::Code::Ptwrite_rm32 { 4 } else { 8 };
        let register = |register| match register {
            Register::FS => Some(registers.fs_base),
            Register::GS => Some(registers.gs_base),
            general => registers.general.get(general.number()).copied(),
        };
        let datum = match address {
            _ if !self.needs.variables => None,
            Some(address) => {
                let access = Access { address, size, count: 1, ..Access::default() };
                view.datum_seen(site, seen(&view.code[site], ip, &access, register), &access)
            }
            None => view
                .known
                .data
                .operands(&view.known.code, site)
                .read_registers()
                .first()
                .map(|(_, datum)| datum.clone()),
        };
        self.emit_now(
            view,
            1,
            (site, ip),
            What::Ptwrite { value: &value.to_le_bytes()[..size.into()], datum: datum.as_ref() },
        )
    }

    fn task(&mut self, view: &mut View, event: TaskEvent) -> Result<(), Error> {
        let (at, observer) = (view.next_site()?, &view.scene.observer);
        let plain = |action, other, status| What::Process { action, other, arguments: &[], status };
        let what = match event {
            TaskEvent::Fork(child) => {
                let pid = observer.space_of(child).and_then(|space| space.pid);
                plain(if pid == view.running.pid { "thread" } else { "fork" }, [pid, child.tid], None)
            }
            TaskEvent::Exec => What::Process {
                action: "exec",
                other: [None; 2],
                arguments: &observer.space().1.arguments,
                status: None,
            },
            TaskEvent::Exit(status) => {
                plain(if status.is_some() { "exit" } else { "thread-exit" }, [None; 2], status)
            }
        };
        self.emit_now(view, 0, at, what)
    }

    fn switch(&mut self, view: &mut View, previous: &Running, has_ended: bool) -> Result<(), Error> {
        let own = self.other_branches.remove(&view.running.thread).unwrap_or_default();
        let left = std::mem::replace(&mut self.branches, own);
        if has_ended {
            self.open_calls.remove(&previous.thread);
        } else if !left.is_empty() {
            self.other_branches.insert(previous.thread, left);
        }
        if !self.wants(EventKind::Process) || !view.is_open {
            return Ok(());
        }
        let (at, count, time) = (view.next_site()?, view.now(), view.scene.machine.time());
        for (action, running, other) in
            [("switch-out", previous, &view.running), ("switch-in", &view.running, previous)]
        {
            if running.is_selected {
                let what = What::Process {
                    action,
                    other: [other.pid, other.thread.tid],
                    arguments: &[],
                    status: None,
                };
                self.emit(view, &Event { count, time, at, running, what })?;
            }
        }
        Ok(())
    }
}
