//! String instructions. Copies and fills go a page at a time.

use iced_x86::{Instruction, Mnemonic, OpKind, Register};

use super::memory::Reference;
use super::operand::mask;
use super::{Attempt, Core, Trap};
use crate::address::{PAGE_SIZE, PhysicalAddress};
use crate::cpu::Gpr;
use crate::cpu::registers::flag;
use crate::log::Access;
use crate::mmu::walk::Intent;

/// How many elements or pages one attempt handles, so that the client is never kept waiting.
const ROUNDS: usize = 4096;
/// Likewise for the bytes that it adds to the log.
const MAX_NOTES: usize = 64 << 10;

#[derive(Clone, Copy, PartialEq, Eq)]
enum Operation {
    Move,
    Store,
    Load,
    Compare,
    Scan,
    In,
    Out,
}

#[derive(Clone, Copy)]
struct Form {
    operation: Operation,
    size: usize,
    /// Of the addresses and the count.
    address_mask: u64,
    source_segment: Register,
}

impl Form {
    fn of(instruction: &Instruction) -> Self {
        use Mnemonic::*;
        let operation = match instruction.mnemonic() {
            Movsb | Movsw | Movsd | Movsq => Operation::Move,
            Stosb | Stosw | Stosd | Stosq => Operation::Store,
            Lodsb | Lodsw | Lodsd | Lodsq => Operation::Load,
            Cmpsb | Cmpsw | Cmpsd | Cmpsq => Operation::Compare,
            Scasb | Scasw | Scasd | Scasq => Operation::Scan,
            Insb | Insw | Insd => Operation::In,
            _ => Operation::Out,
        };
        let address_mask = mask(instruction.op_kinds().find_map(pointer_size).unwrap_or(8));
        let (size, source_segment) = (instruction.memory_size().size(), instruction.memory_segment());
        Self { operation, size, address_mask, source_segment }
    }

    fn has_source(self) -> bool {
        matches!(self.operation, Operation::Move | Operation::Load | Operation::Compare | Operation::Out)
    }

    fn has_destination(self) -> bool {
        !matches!(self.operation, Operation::Load | Operation::Out)
    }
}

/// Of an operand at RSI or RDI.
pub(super) fn pointer_size(kind: OpKind) -> Option<usize> {
    match kind {
        OpKind::MemorySegSI | OpKind::MemorySegDI | OpKind::MemoryESDI => Some(2),
        OpKind::MemorySegESI | OpKind::MemorySegEDI | OpKind::MemoryESEDI => Some(4),
        OpKind::MemorySegRSI | OpKind::MemorySegRDI | OpKind::MemoryESRDI => Some(8),
        _ => None,
    }
}

/// The flags of `cmp left, right`.
pub(super) fn comparison_flags(left: u64, right: u64, size: usize) -> u64 {
    let (difference, sign) = (left.wrapping_sub(right) & mask(size), 1 << (8 * size - 1));
    let conditions = [
        (flag::CARRY, left < right),
        (flag::PARITY, (difference as u8).count_ones().is_multiple_of(2)),
        (flag::ADJUST, (left ^ right ^ difference) & 0x10 != 0),
        (flag::ZERO, difference == 0),
        (flag::SIGN, difference & sign != 0),
        (flag::OVERFLOW, (left ^ right) & (left ^ difference) & sign != 0),
    ];
    conditions.into_iter().filter_map(|(flag, holds)| holds.then_some(flag)).sum()
}

impl Core {
    pub(super) fn string(&mut self, instruction: &Instruction) -> Attempt {
        let form = Form::of(instruction);
        if matches!(form.operation, Operation::In | Operation::Out) {
            self.check_port(self.registers[Gpr::Rdx] as u16, form.size)?;
        }
        if !instruction.has_rep_prefix() && !instruction.has_repne_prefix() {
            self.string_element(form)?;
            self.advance(form, 1);
            return Ok(());
        }
        let compares = matches!(form.operation, Operation::Compare | Operation::Scan);
        let mut left = self.registers[Gpr::Rcx] & form.address_mask;
        for _ in 0..ROUNDS {
            if left == 0 {
                return Ok(());
            }
            let done = match self.string_run(form, left)? {
                0 => self.string_element(form).map(|()| 1)?,
                many => many,
            };
            self.advance(form, done);
            self.settle_notes();
            left -= done;
            self.set_pointer(form, Gpr::Rcx, left);
            let is_equal = u64::from(self.registers.low_flags) & flag::ZERO != 0;
            if left == 0 || (compares && is_equal == instruction.has_repne_prefix()) {
                return Ok(());
            }
            let has_many_notes = self.notes.as_ref().is_some_and(|notes| notes.bytes() > MAX_NOTES);
            if self.outcome.debug_status != 0 || self.pending_stop.is_some() || has_many_notes {
                break;
            }
        }
        Err(Trap::Unfinished)
    }

    fn source(&self, form: Form) -> Reference {
        self.in_segment(form.source_segment, self.registers[Gpr::Rsi] & form.address_mask)
    }

    fn destination(&self, form: Form) -> Reference {
        self.in_segment(Register::ES, self.registers[Gpr::Rdi] & form.address_mask)
    }

    fn set_pointer(&mut self, form: Form, register: Gpr, value: u64) {
        let kept = if form.address_mask == mask(2) { self.registers[register] & !mask(2) } else { 0 };
        self.registers[register] = kept | value & form.address_mask;
    }

    fn advance(&mut self, form: Form, elements: u64) {
        let bytes = elements * form.size as u64;
        let change = if self.registers.direction { bytes.wrapping_neg() } else { bytes };
        for (register, is_used) in [(Gpr::Rsi, form.has_source()), (Gpr::Rdi, form.has_destination())] {
            if is_used {
                self.set_pointer(form, register, self.registers[register].wrapping_add(change));
            }
        }
    }

    fn string_element(&mut self, form: Form) -> Attempt {
        let (size, port) = (form.size, self.registers[Gpr::Rdx] as u16);
        let value = match form.operation {
            _ if form.has_source() => self.read_integer(self.source(form), size)?,
            Operation::In => {
                self.locate(self.destination(form), size, Intent::Write)?;
                self.read_port(port, size)?
            }
            _ => self.registers[Gpr::Rax] & mask(size),
        };
        match form.operation {
            Operation::Move | Operation::Store | Operation::In => {
                self.write_integer(self.destination(form), size, value)?
            }
            Operation::Out => self.write_port(port, size, value)?,
            Operation::Load => {
                let accumulator =
                    [Register::AL, Register::AX, Register::EAX, Register::RAX][size.ilog2() as usize];
                self.set_register(accumulator, value);
            }
            Operation::Compare | Operation::Scan => {
                let other = self.read_integer(self.destination(form), size)?;
                self.registers.update_flags(flag::ARITHMETIC, comparison_flags(value, other, size));
            }
        }
        Ok(())
    }

    /// Moves or stores as many elements as lie in the current pages, and returns how many that was.
    fn string_run(&mut self, form: Form, left: u64) -> Attempt<u64> {
        let execution = self.system.execution;
        let is_plain = form.address_mask == execution.wrap(u64::MAX)
            && (execution.is_64() || form.source_segment == Register::DS || !form.has_source())
            && !self.watches_instructions();
        if !is_plain || !matches!(form.operation, Operation::Move | Operation::Store) {
            return Ok(0);
        }
        let (size, backward) = (form.size as u64, self.registers.direction);
        let fitting = |reference: Reference| match reference.address.page_offset() {
            offset if offset + size > PAGE_SIZE => 0,
            offset if backward => offset / size + 1,
            offset => (PAGE_SIZE - offset) / size,
        };
        let (source, destination) = (form.has_source().then(|| self.source(form)), self.destination(form));
        let mut count = left.min(fitting(destination)).min(source.map_or(left, fitting));
        if count == 0 {
            return Ok(0);
        }
        let from =
            source.map(|source| self.locate(source, 1, Intent::Read)).transpose()?.map(|span| span.start);
        let to = self.locate(destination, 1, Intent::Write)?.start;
        if let Some(from) = from {
            // An element must not be read before an earlier one has been written over it.
            let lead = if backward { from.0.wrapping_sub(to.0) } else { to.0.wrapping_sub(from.0) };
            count = if lead == 0 { count } else { count.min(lead / size) };
        }
        let below = if backward { count.saturating_sub(1) * size } else { 0 };
        let lowest = |address: PhysicalAddress| PhysicalAddress(address.0 - below);
        for (reference, intent) in
            source.zip(Some(Intent::Read)).into_iter().chain([(destination, Intent::Write)])
        {
            self.note_access(reference.offset(below.wrapping_neg()), count * size, intent);
        }
        let (len, pattern) = ((count * size) as usize, self.registers[Gpr::Rax].to_le_bytes());
        let in_ram = match from {
            Some(from) => self.ram.copy(lowest(from), lowest(to), len),
            None => self.ram.slice_mut(lowest(to), len).map(|bytes| fill(bytes, &pattern[..form.size])),
        };
        if let (Some(notes), Ok(written)) =
            (&mut self.notes, in_ram.and_then(|()| self.ram.slice(lowest(to), len)))
        {
            // What has been written is what was read.
            for ((reference, physical), is_write) in
                source.zip(from).zip(Some(false)).into_iter().chain([((destination, to), true)])
            {
                let (address, physical) = (reference.address.0.wrapping_sub(below), lowest(physical).0);
                let (size, count) = (size as u16, count as u16);
                let access = Access {
                    address,
                    physical,
                    size,
                    count,
                    is_backward: backward,
                    is_write,
                    ..Access::default()
                };
                notes.add(access, if self.notes_values { written } else { &[] });
            }
        }
        Ok(if in_ram.is_ok() { count } else { 0 })
    }
}

fn fill(bytes: &mut [u8], pattern: &[u8]) {
    if pattern.iter().all(|&byte| byte == pattern[0]) {
        return bytes.fill(pattern[0]);
    }
    let word: [u8; 8] = std::array::from_fn(|index| pattern[index % pattern.len()]);
    let (words, rest) = bytes.as_chunks_mut();
    words.fill(word);
    rest.copy_from_slice(&word[..rest.len()]);
}
