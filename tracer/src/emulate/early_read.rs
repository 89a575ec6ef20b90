//! Without `lock`, an instruction that changes memory in place is a read and a write, and other CPUs can come between.
//!
//! A turn that ends just before one ends after its read. The instruction still runs whole in the CPU's next turn,
//! but with the bytes from then. If an interrupt or a fault comes first, it starts afresh, as on a real CPU.

use iced_x86::{Instruction, Mnemonic, OpKind};
use serde::{Deserialize, Serialize};

use super::Core;
use super::memory::Span;
use crate::address::{PAGE_SIZE, PhysicalAddress};
use crate::mmu::walk::Intent;

#[derive(Clone, Copy, Serialize, Deserialize)]
pub(crate) struct EarlyRead {
    ip: u64,
    start: u64,
    len: u8,
    bytes: [u8; 16],
}

/// `xchg` is left out, since it locks by itself.
fn changes_in_place(instruction: &Instruction) -> bool {
    use Mnemonic::*;
    #[rustfmt::skip]
    let reads_and_writes = matches!(
        instruction.mnemonic(),
        Add | Adc | Sub | Sbb | And | Or | Xor | Inc | Dec | Neg | Not | Xadd | Cmpxchg | Cmpxchg8b | Cmpxchg16b
            | Bts | Btr | Btc | Shl | Sal | Shr | Sar | Shld | Shrd | Rol | Ror | Rcl | Rcr
    );
    reads_and_writes && instruction.op0_kind() == OpKind::Memory && !instruction.has_lock_prefix()
}

impl Core {
    /// What the next instruction would read just now, if it is such a one and that is in one page of RAM.
    pub(crate) fn read_early(&self, instruction: &Instruction) -> Option<EarlyRead> {
        let mut reference = changes_in_place(instruction).then(|| self.memory_operand(instruction))?;
        let len = instruction.memory_size().size();
        if matches!(instruction.mnemonic(), Mnemonic::Bts | Mnemonic::Btr | Mnemonic::Btc)
            && instruction.op1_kind() == OpKind::Register
        {
            let unused = 64 - 8 * len;
            let bit = (self.register(instruction.op1_register()) << unused).cast_signed() >> unused;
            reference = reference.offset((bit >> 3).cast_unsigned() & !(len as u64 - 1));
        }
        let start = self.walk(reference, Intent::Write).ok()?.physical;
        let source =
            self.ram.slice(start, len).ok().filter(|_| start.page_offset() + len as u64 <= PAGE_SIZE)?;
        let mut read = EarlyRead { ip: self.registers.ip, start: start.0, len: len as u8, bytes: [0; _] };
        read.bytes.get_mut(..len)?.copy_from_slice(source);
        Some(read)
    }

    /// That of the next attempt, which must then be a step.
    #[inline]
    pub(crate) fn early_read(&self) -> Option<&EarlyRead> {
        self.early_read.as_ref().filter(|(at, _)| *at == self.instructions).map(|(_, read)| read)
    }

    #[inline]
    pub(super) fn use_early_read(&self, span: Span, bytes: &mut [u8]) {
        if let Some(read) = self.early_read()
            && (read.ip, read.start, usize::from(read.len)) == (self.registers.ip, span.start.0, bytes.len())
        {
            bytes.copy_from_slice(&read.bytes[..bytes.len()]);
        }
    }

    /// The instruction is to see what a client writes just before it.
    pub(crate) fn forget_early_read_of(&mut self, start: PhysicalAddress, len: usize) {
        self.early_read.take_if(|(_, read)| {
            read.start < start.0 + len as u64 && start.0 < read.start + u64::from(read.len)
        });
    }
}
