//! The way into an interrupt's handler, in real, protected and long mode.

use iced_x86::Register;

use super::memory::Reference;
use super::task::Switch;
use super::transfer::Destination;
use super::{Attempt, Core, NEVER, require};
use crate::address::VirtualAddress;
use crate::cpu::exception::Exception;
use crate::cpu::registers::{Segment, flag};
use crate::cpu::segments::{Descriptor, kind};
use crate::cpu::system::cr0;
use crate::cpu::{Gpr, Ring};
use crate::stop::Interrupted;

/// The offset in the TSS.
const INTERRUPT_STACKS: u64 = 36;
/// A bit of an error code.
const IN_IDT: u16 = 1 << 1;

pub(super) struct Event {
    pub(super) vector: u8,
    pub(super) error_code: Option<u16>,
    /// A linear address.
    pub(super) return_ip: u64,
    pub(super) flags: u64,
    /// An instruction asked for it, so the gate's privilege counts.
    pub(super) is_requested: bool,
}

impl Core {
    /// Changes all state but the instruction pointer, and returns the handler's address.
    pub(super) fn enter_handler(&mut self, event: &Event) -> Attempt<u64> {
        let stack = self.on_stack(self.registers[Gpr::Rsp]).address.0;
        let interrupted = Interrupted { ip: VirtualAddress(event.return_ip), stack, ring: self.system.ring };
        let handler = if self.system.cr0 & cr0::PROTECTION == 0 {
            self.enter_real_handler(event)?
        } else {
            let (gate, upper_half) = self.gate(event)?;
            if gate.kind() == kind::TASK_GATE {
                self.interrupted = interrupted;
                return self.enter_task_handler(event, gate.selector());
            }
            let to = self.gate_destination(gate.selector(), upper_half | gate.offset())?;
            let handler = match self.system.is_long() {
                true => self.enter_long_handler(event, gate, to)?,
                false => self.atomically(|core| core.enter_protected_handler(event, gate, to))?,
            };
            self.registers.system_flags &= !(flag::TRAP | flag::NESTED_TASK);
            self.registers.interrupts &= matches!(gate.kind(), kind::TRAP_GATE | kind::SHORT_TRAP_GATE);
            handler
        };
        (self.interrupted, self.shadow_at, self.resume_at) = (interrupted, NEVER, NEVER);
        Ok(handler)
    }

    /// The flags, CS and the instruction pointer.
    fn return_frame(&self, event: &Event) -> [u64; 3] {
        let mode = if self.system.execution.is_virtual_8086() { flag::VIRTUAL_8086 } else { 0 };
        [event.flags | mode, self.registers[Segment::Cs].into(), self.code_offset(event.return_ip)]
    }

    fn enter_real_handler(&mut self, event: &Event) -> Attempt<u64> {
        let offset = 4 * u32::from(event.vector);
        require(offset + 3 <= self.system.idt.limit)?;
        let pointer = self.read_integer(Reference::system(self.system.idt.base).offset(offset.into()), 4)?;
        let to = self.real_destination((pointer >> 16) as u16, pointer & 0xffff)?;
        self.push_words(2, &self.return_frame(event))?;
        self.registers.update_flags(flag::INTERRUPT | flag::TRAP | flag::ALIGNMENT_CHECK, 0);
        Ok(self.arrive_at(to))
    }

    /// With the upper half of the handler's address.
    fn gate(&mut self, event: &Event) -> Attempt<(Descriptor, u64)> {
        use kind::*;
        let (size, code) =
            (if self.system.is_long() { 16 } else { 8 }, u16::from(event.vector) << 3 | IN_IDT);
        let (offset, mut bytes) = (size * u32::from(event.vector), [0; 16]);
        if offset + size - 1 > self.system.idt.limit {
            return Err(Exception::Protection(code).into());
        }
        self.read(
            Reference::system(self.system.idt.base).offset(offset.into()),
            &mut bytes[..size as usize],
        )?;
        let bits = u128::from_le_bytes(bytes);
        let gate = Descriptor(bits as u64);
        let is_gate = match gate.kind() {
            INTERRUPT_GATE | TRAP_GATE => true,
            TASK_GATE | SHORT_INTERRUPT_GATE | SHORT_TRAP_GATE => !self.system.is_long(),
            _ => false,
        };
        if !is_gate || event.is_requested && gate.privilege() < self.level() {
            return Err(Exception::Protection(code).into());
        }
        if !gate.is_present() {
            return Err(Exception::NotPresent(code).into());
        }
        Ok((gate, ((bits >> 64) as u64) << 32))
    }

    fn enter_task_handler(&mut self, event: &Event, task: u16) -> Attempt<u64> {
        let [flags, _, ip] = self.return_frame(event);
        let handler = self.switch_task(task, Switch::Call, ip, flags)?;
        let size = if self.system.tss.is_short { 2 } else { 4 };
        self.push_words(size, event.error_code.map(u64::from).as_slice()).map(|()| handler)
    }

    fn enter_protected_handler(&mut self, event: &Event, gate: Descriptor, to: Destination) -> Attempt<u64> {
        const DATA_SEGMENTS: [Segment; 4] = [Segment::Gs, Segment::Fs, Segment::Ds, Segment::Es];
        let (was_real, is_inward) = (self.system.execution.is_real, to.level < self.level());
        if was_real && to.level != 0 {
            return Err(super::segment::reject(gate.selector()));
        }
        let mut words = Vec::with_capacity(10);
        words.extend(DATA_SEGMENTS.iter().filter(|_| was_real).map(|&data| u64::from(self.registers[data])));
        if is_inward {
            words.extend([self.registers[Segment::Ss].into(), self.registers[Gpr::Rsp]]);
        }
        words.extend(self.return_frame(event).into_iter().chain(event.error_code.map(u64::from)));
        if !is_inward {
            return self.push_words(gate.word_size(), &words).map(|()| self.arrive_at(to));
        }
        let handler = self.enter_inner_level(to, gate.word_size(), &words)?;
        if was_real {
            DATA_SEGMENTS.into_iter().for_each(|data| self.set_segment(data, 0, Descriptor::NULL));
            self.update_execution();
        }
        Ok(handler)
    }

    fn enter_long_handler(&mut self, event: &Event, gate: Descriptor, to: Destination) -> Attempt<u64> {
        let is_inward = to.level < self.level();
        let stack = match gate.0 >> 32 & 7 {
            0 if is_inward => self.long_stack_in_tss(to.level)?,
            0 => self.registers[Gpr::Rsp],
            number => self.read_tss(INTERRUPT_STACKS + 8 * (number - 1), 8)?,
        };
        let ([flags, code, ip], registers) = (self.return_frame(event), &self.registers);
        let error = event.error_code.unwrap_or(0).into();
        let words = [error, ip, code, flags, registers[Gpr::Rsp], registers[Segment::Ss].into()]
            .map(u64::to_le_bytes);
        let frame = words[usize::from(event.error_code.is_none())..].as_flattened();
        let top = VirtualAddress((stack & !15).wrapping_sub(frame.len() as u64));
        if !top.is_canonical() || !(top + (frame.len() as u64 - 1)).is_canonical() {
            return Err(Exception::Stack(0).into());
        }
        let ring = if to.level == 3 { Ring::User } else { Ring::Kernel };
        self.write(Reference { address: top, ring, segment: Register::None }, frame)?;
        if is_inward {
            self.set_segment(Segment::Ss, to.level.into(), Descriptor::NULL);
        }
        self.registers[Gpr::Rsp] = top.0;
        Ok(self.arrive_at(to))
    }
}
