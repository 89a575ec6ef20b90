//! Delivering interrupts and exceptions through the IDT.

use iced_x86::{Instruction, Mnemonic};

use super::debug::{BREAKPOINT_HITS, DR7_GENERAL_DETECT};
use super::memory::Reference;
use super::segment::{Descriptor, error_code, level, reject};
use super::{Attempt, Core, NEVER, Outcome, Trap, require};
use crate::address::VirtualAddress;
use crate::cpu::exception::Exception;
use crate::cpu::registers::{Segment, flag};
use crate::cpu::{Gpr, Ring};
use crate::stop::{CpuEvent, Interrupted, Stop};

const INTERRUPT_GATE: u64 = 14;
const TRAP_GATE: u64 = 15;
// Offsets in the TSS.
const KERNEL_STACK: u64 = 4;
const INTERRUPT_STACKS: u64 = 36;
// Bits of an error code.
const EXTERNAL: u16 = 1 << 0;
const IN_IDT: u16 = 1 << 1;

struct Event {
    vector: u8,
    error_code: Option<u16>,
    return_ip: u64,
    flags: u64,
    /// An instruction asked for it, so the gate's privilege counts.
    is_requested: bool,
}

impl Core {
    pub(super) fn software_interrupt(&mut self, instruction: &Instruction) -> Attempt {
        let (vector, is_requested) = match instruction.mnemonic() {
            Mnemonic::Int1 => (1, false),
            Mnemonic::Int3 => (3, true),
            _ => (instruction.immediate8(), true),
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
        self.deliver_exception(exception).map(|()| false)
    }

    pub(crate) fn deliver_exception(&mut self, mut exception: Exception) -> Result<(), Stop> {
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
            exception = exception.followed_by(second).ok_or(Stop::TripleFault { ip: self.ip() })?;
        }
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

    /// Changes all state but the instruction pointer, and returns the handler's address.
    fn enter_handler(&mut self, event: &Event) -> Attempt<u64> {
        let (offset, gate_code) = (16 * u32::from(event.vector), u16::from(event.vector) << 3 | IN_IDT);
        if offset + 15 > self.system.idt.limit {
            return Err(Exception::Protection(gate_code).into());
        }
        let mut bytes = [0; 16];
        self.read(Reference::system(self.system.idt.base).offset(offset.into()), &mut bytes)?;
        let bits = u128::from_le_bytes(bytes);
        let (gate, selector) = (Descriptor(bits as u64), (bits >> 16) as u16);
        let handler = gate.0 & 0xffff | ((bits >> 48) as u64) << 16;
        let is_forbidden = event.is_requested && gate.privilege() < level(self.system.ring);
        if !matches!(gate.kind(), INTERRUPT_GATE | TRAP_GATE) || is_forbidden {
            return Err(Exception::Protection(gate_code).into());
        }
        if !gate.is_present() {
            return Err(Exception::NotPresent(gate_code).into());
        }

        let code = self.descriptor(selector)?;
        if !code.is_code() || code.privilege() > level(self.system.ring) || code.code_size() != (true, false)
        {
            return Err(reject(selector));
        }
        if !code.is_present() {
            return Err(Exception::NotPresent(error_code(selector)).into());
        }
        let ring = if code.is_conforming() { self.system.ring } else { self.ring_at(code.privilege())? };
        let stack = match gate.0 >> 32 & 7 {
            0 if ring == self.system.ring => self.registers[Gpr::Rsp],
            0 => self.stack_in_tss(KERNEL_STACK)?,
            number => self.stack_in_tss(INTERRUPT_STACKS + 8 * (number - 1))?,
        };
        require(VirtualAddress(handler).is_canonical())?;

        let registers = &self.registers;
        let words = [
            event.error_code.unwrap_or(0).into(),
            event.return_ip,
            registers[Segment::Cs].into(),
            event.flags,
            registers[Gpr::Rsp],
            registers[Segment::Ss].into(),
        ];
        let words = words.map(u64::to_le_bytes);
        let frame = words[usize::from(event.error_code.is_none())..].as_flattened();
        let top = (stack & !15).wrapping_sub(frame.len() as u64);
        self.write(Reference { address: VirtualAddress(top), ring, via_stack: true }, frame)?;
        self.mark_accessed(selector, code)?;

        let (ip, stack) = (VirtualAddress(event.return_ip), self.registers[Gpr::Rsp]);
        self.interrupted = Interrupted { ip, stack, ring: self.system.ring };
        if ring != self.system.ring {
            self.registers[Segment::Ss] = level(Ring::Kernel);
        }
        self.system.ring = ring;
        self.registers[Segment::Cs] = error_code(selector) | level(ring);
        self.registers[Gpr::Rsp] = top;
        self.registers.system_flags &= !(flag::TRAP | flag::NESTED_TASK);
        self.registers.interrupts &= gate.kind() == TRAP_GATE;
        (self.shadow_at, self.resume_at) = (NEVER, NEVER);
        Ok(handler)
    }

    fn stack_in_tss(&mut self, offset: u64) -> Attempt<u64> {
        let tss = self.system.tss;
        if offset + 7 > tss.limit.into() {
            return Err(Exception::InvalidTss(error_code(tss.selector)).into());
        }
        self.read_integer(Reference::system(tss.base).offset(offset), 8)
    }
}
