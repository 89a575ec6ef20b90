//! Standing right before an attempt: to learn whether it will complete, to change state, and to make it.
//!
//! A client gets there by [`Stop::Limit`], which comes after any interrupt that is due. Only running an
//! instruction tells exactly whether it faults, so a preview runs it and takes it back.

use iced_x86::Instruction;

use super::Machine;
use super::dispatch::Flow;
use crate::address::{PAGE_SIZE, VirtualAddress};
use crate::cache::decode;
use crate::counts::{CodeLabel, InstructionBytes};
use crate::emulate::Trap;
use crate::stop::Stop;
use crate::translate::class::Decoded;

/// The next instruction, as a [`Harvest`](crate::Harvest) would have it.
#[derive(Debug, Clone, Copy)]
pub struct Approached {
    pub label: CodeLabel,
    pub offset: u16,
    pub bytes: InstructionBytes,
}

impl Machine {
    /// After a [`Stop::Limit`], fetches the next instruction. An error is what comes before an attempt at it:
    /// attend to that, and run to the limit again.
    pub fn approach(&mut self) -> Result<Approached, Stop> {
        if self.core.halted {
            return Err(self.idle());
        }
        // No interrupt is due. One that the client unmasks now waits, as it does at a `Stop::Address`.
        self.core.at_interrupt_point = false;
        let (label, decoded) = self.fetch_for_client()?;
        Ok(Approached { label, offset: decoded.offset(), bytes: decoded.bytes })
    }

    /// Makes one attempt at the instruction that was [approached](Self::approach). It has completed if the
    /// count of instructions has grown.
    pub fn attempt(&mut self) -> Option<Stop> {
        self.keep_coherent().and_then(|()| self.step()).err()
    }

    /// Whether the instruction that was [approached](Self::approach) would complete with no exception on
    /// the way. This leaves no trace.
    pub fn would_complete(&mut self) -> bool {
        let (Ok((_, decoded)), Some(state)) = (self.fetch_for_client(), self.save()) else { return false };
        self.core.ram.begin_trial();
        let completes = self.core.check_instruction_breakpoints().is_ok()
            && loop {
                let result = self.without_notes(|machine| machine.attempt_decoded(&decoded));
                if !matches!(result, Err(Trap::Unfinished)) || self.core.pending_exception.is_some() {
                    break result.is_ok();
                }
            };
        self.core.ram.undo_trial();
        (self.core.pending_exception, self.core.pending_stop, self.core.watch_hit) = (None, None, None);
        self.load(state);
        completes
    }

    fn fetch_for_client(&mut self) -> Flow<(CodeLabel, Decoded)> {
        self.keep_coherent()?;
        if !self.cache.has_room() {
            self.flush_code()?;
        }
        self.fetch()
    }

    /// From now on, [attempts](Self::attempt) note the memory that they read and write.
    pub fn note_accesses(&mut self) {
        self.core.accesses = Some(Vec::new());
    }

    /// Ends the noting, and returns each access's address and size.
    pub fn take_accesses(&mut self) -> Vec<(VirtualAddress, u64)> {
        self.core.accesses.take().unwrap_or_default()
    }

    /// How many bytes the instruction there has. `None` if they are not all mapped, or are no instruction.
    pub fn instruction_length(&self, address: VirtualAddress) -> Option<u64> {
        self.instruction_at(address).map(|instruction| instruction.len() as u64)
    }

    pub(super) fn instruction_at(&self, address: VirtualAddress) -> Option<Instruction> {
        let frame_of = |address| self.ram().frame_at(self.translate(self.cr3(), address)?);
        let (frame, next) = (frame_of(address)?, frame_of(address.page() + PAGE_SIZE));
        let instruction =
            decode(self.ram(), frame, next, address.page_offset() as u16, self.mode())?.instruction;
        (!instruction.is_invalid()).then_some(instruction)
    }

    /// The register YMM`number`, of which XMM`number` is the first half.
    pub fn vector_mut(&mut self, number: usize) -> &mut [u8; 32] {
        &mut self.core.registers.fpu.ymm[number]
    }

    /// Takes any value, even one that `mov` would refuse.
    pub fn set_cr3(&mut self, value: u64) {
        self.core.system.cr3 = value;
    }
}
