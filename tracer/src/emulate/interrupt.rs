//! Delivering interrupts and exceptions through the IDT.

use iced_x86::{Instruction, Mnemonic};

use super::debug::{BREAKPOINT_HITS, DR7_GENERAL_DETECT};
use super::handler::Event;
use super::{Attempt, Core, Outcome, Trap};
use crate::cpu::exception::Exception;
use crate::cpu::registers::flag;
use crate::stop::{CpuEvent, Stop};

/// A bit of an error code.
const EXTERNAL: u16 = 1 << 0;

impl Core {
    pub(super) fn software_interrupt(&mut self, instruction: &Instruction) -> Attempt {
        let (vector, is_requested) = match instruction.mnemonic() {
            Mnemonic::Int1 => (1, false),
            Mnemonic::Int3 => (3, true),
            Mnemonic::Into => (4, true),
            _ => self.require_real_privilege().map(|()| (instruction.immediate8(), true))?,
        };
        let (return_ip, flags) = (self.outcome.next_ip, self.registers.flags());
        let handler =
            self.enter_handler(&Event { vector, error_code: None, return_ip, flags, is_requested })?;
        self.outcome = Outcome { next_ip: handler, ..Outcome::default() };
        self.report(CpuEvent::SoftwareInterrupt { ip: self.ip(), vector });
        Ok(())
    }

    /// Returns whether the interrupt's own handler was entered.
    pub(crate) fn deliver_interrupt(&mut self, vector: u8) -> Result<bool, Stop> {
        let Some(exception) = self.deliver(vector, None, self.rflags())? else { return Ok(true) };
        self.deliver_chain(Some(vector), exception).map(|()| false)
    }

    pub(crate) fn deliver_exception(&mut self, exception: Exception) -> Result<(), Stop> {
        self.deliver_chain(None, exception)
    }

    /// `interrupt` is the one that the exception got in the way of.
    fn deliver_chain(&mut self, interrupt: Option<u8>, first: Exception) -> Result<(), Stop> {
        let (mut exception, mut failures) = (first, Vec::new());
        // Delivery raises nothing milder than itself, so this ends within a few rounds.
        loop {
            self.record(exception);
            let resumes = if matches!(exception, Exception::Debug(_)) { 0 } else { flag::RESUME };
            let Some(second) =
                self.deliver(exception.vector(), exception.error_code(), self.rflags() | resumes)?
            else {
                self.report(CpuEvent::Exception {
                    vector: exception.vector(),
                    error_code: exception.error_code(),
                });
                return Ok(());
            };
            self.record(second);
            failures.push((exception, second));
            exception = exception.followed_by(second).ok_or_else(|| self.shut_down(interrupt, &failures))?;
        }
    }

    /// Each failure is an exception, with the one that delivering it raised.
    #[cold]
    fn shut_down(&mut self, interrupt: Option<u8>, failures: &[(Exception, Exception)]) -> Stop {
        let first = failures[0].0;
        let start = interrupt.map_or(first.to_string(), |vector| format!("interrupt {vector} met {first}"));
        let rest =
            failures.iter().map(|(failed, cause)| format!("; delivering {} met {cause}", failed.name()));
        let idt = self.system.idt;
        let end = format!("; the IDT is at {:#x} with limit {:#x}", idt.base, idt.limit);
        self.cause_of_shutdown = [start].into_iter().chain(rest).chain([end]).collect();
        Stop::TripleFault { ip: self.ip() }
    }

    fn record(&mut self, exception: Exception) {
        match exception {
            Exception::Page { address, .. } => self.system.cr2 = address,
            Exception::Debug(status) => {
                self.system.dr6 = self.system.dr6 & !BREAKPOINT_HITS | status;
                self.system.dr7 &= !DR7_GENERAL_DETECT;
            }
            _ => {}
        }
    }

    /// Returns the exception that got in the way, if one did.
    fn deliver(
        &mut self,
        vector: u8,
        error_code: Option<u16>,
        flags: u64,
    ) -> Result<Option<Exception>, Stop> {
        use Exception::{InvalidTss, NotPresent, Protection, Stack};
        (self.halted, self.at_interrupt_point) = (false, false);
        let event = Event { vector, error_code, return_ip: self.registers.ip, flags, is_requested: false };
        let entered = self.enter_handler(&event);
        self.notes.iter_mut().for_each(|notes| notes.settle_as_automatic());
        match entered {
            Ok(handler) => {
                self.registers.ip = handler;
                Ok(None)
            }
            Err(Trap::Exception(mut exception)) => {
                if let InvalidTss(code) | NotPresent(code) | Protection(code) | Stack(code) = &mut exception {
                    *code |= EXTERNAL;
                }
                Ok(Some(exception))
            }
            Err(Trap::Unsupported(what)) => Err(Stop::Unsupported(*what)),
            Err(Trap::Unfinished) => unreachable!("delivery repeats nothing"),
        }
    }
}
