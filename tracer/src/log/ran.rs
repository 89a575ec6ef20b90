//! One record, as a client reads it.

use std::ops::Range;

use iced_x86::Register;

use super::noted::Notes;
use super::path::{AccessSlot, LoggedInstruction, LoggedPath, register_bytes};
use crate::ram::HostView;

/// One or more elements of memory, read or written.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Access<'a> {
    /// The index of its instruction in the path.
    pub instruction: u8,
    /// That of the lowest byte. Several elements lie in one page.
    pub address: u64,
    /// It may be 0 unless [it is logged](super::Detail::physical).
    pub physical: u64,
    /// Of an element.
    pub size: u16,
    /// More than one only for a `rep` instruction. If it moves them, a read of as many comes just before.
    pub count: u16,
    /// Whether the highest element comes first.
    pub is_backward: bool,
    pub is_write: bool,
    /// It writes what its instruction has just read.
    pub rewrites: bool,
    /// The CPU made it as it entered the handler that this instruction is the first of.
    pub is_automatic: bool,
    /// Empty unless [values](super::Detail::values) are logged.
    pub value: &'a [u8],
}

impl Access<'_> {
    /// The one that comes after `index` others.
    #[inline]
    pub fn element(&self, index: u16) -> Self {
        let place = if self.is_backward { self.count - 1 - index } else { index };
        let (start, size) = (usize::from(place) * usize::from(self.size), usize::from(self.size));
        Self {
            address: self.address.wrapping_add(start as u64),
            physical: self.physical + start as u64,
            count: 1,
            value: self.value.get(start..start + size).unwrap_or_default(),
            ..*self
        }
    }
}

/// The first instructions of a path have completed.
pub struct Ran<'a> {
    pub path: &'a LoggedPath,
    /// How many. It is 0 for an attempt that has made accesses and yet not completed.
    pub len: usize,
    /// The machine's count of instructions before the first.
    pub first: u64,
    /// What the guest's time is ahead of that count.
    pub idle_time: u64,
    /// The guest address of the path's page.
    pub page: u64,
    /// Whether the last one has jumped the other way than the path does.
    pub turns_off: bool,
    pub(super) words: &'a [[u8; 8]],
    pub(super) notes: &'a Notes,
    pub(super) noted: Range<usize>,
    pub(super) ram: HostView,
}

impl<'a> Ran<'a> {
    /// That with the address of the page.
    pub const PAGE_WORD: u16 = 1;

    #[inline(always)]
    pub fn word(&self, index: u16) -> u64 {
        u64::from_le_bytes(self.words[usize::from(index)])
    }

    #[inline]
    fn bytes(&self, first_word: u16, len: usize) -> &'a [u8] {
        &self.words[first_word.into()..].as_flattened()[..len]
    }

    #[inline]
    pub fn ip(&self, index: usize) -> u64 {
        self.page.wrapping_add(self.path.instructions[index].offset.into())
    }

    /// Whether a conditional jump was taken.
    #[inline]
    pub fn is_taken(&self, index: usize) -> bool {
        self.path.instructions[index].taken != (self.turns_off && index + 1 == self.len)
    }

    /// Where the last instruction has gone, if that is not in its bytes.
    #[inline]
    pub fn target(&self) -> Option<u64> {
        self.path.target.filter(|_| self.len == self.path.instructions.len()).map(|word| self.word(word))
    }

    /// The stack pointer after the last instruction, if that is a call, a return or has such a target.
    #[inline]
    pub fn stack(&self) -> Option<u64> {
        self.path.stack.filter(|_| self.len == self.path.instructions.len()).map(|word| self.word(word))
    }

    /// Which of the path's slots belong to those instructions.
    #[inline]
    fn slots(&self, instructions: Range<usize>, end: impl Fn(&LoggedInstruction) -> u16) -> Range<usize> {
        let before =
            |index: usize| index.checked_sub(1).map_or(0, |last| end(&self.path.instructions[last]).into());
        before(instructions.start)..before(instructions.end)
    }

    /// The accesses of those instructions, in order.
    #[inline(always)]
    pub fn accesses(&self, instructions: Range<usize>) -> impl Iterator<Item = Access<'a>> {
        self.usual_accesses(instructions).chain(self.other_accesses())
    }

    /// Those that the path has slots for.
    #[inline(always)]
    pub fn usual_accesses(&self, instructions: Range<usize>) -> impl Iterator<Item = Access<'a>> {
        let completed = instructions.start..instructions.end.min(self.len);
        self.path.accesses[self.slots(completed, |instruction| instruction.accesses)]
            .iter()
            .map(|slot| self.access(slot))
    }

    /// Only a path of one instruction and no slots has any.
    #[inline(always)]
    pub fn other_accesses(&self) -> impl ExactSizeIterator<Item = Access<'a>> + use<'a> {
        let notes = self.notes;
        self.noted.clone().map(|index| notes.get(index))
    }

    #[inline(always)]
    fn access(&self, slot: &AccessSlot) -> Access<'a> {
        Access {
            instruction: slot.instruction,
            address: self.word(slot.address),
            physical: slot.host_address.map_or(0, |word| self.ram.physical_address(self.word(word))),
            size: slot.size.into(),
            count: 1,
            is_backward: false,
            is_write: slot.is_write,
            rewrites: slot.rewrites,
            is_automatic: false,
            value: slot.value.map_or(&[], |word| self.bytes(word, slot.size.into())),
        }
    }

    /// The bytes of a register before an attempt or after an instruction that has completed, if the
    /// [detail](super::Detail) has it. FS and GS give their bases.
    #[inline]
    pub fn register(&self, index: usize, register: Register, is_after: bool) -> Option<&'a [u8]> {
        let (whole, own) = (register.full_register(), index..self.len.max((!is_after).into()).min(index + 1));
        let slots = &self.path.registers[self.slots(own, |instruction| instruction.registers)];
        let slot = slots.iter().find(|slot| (slot.register, slot.is_after) == (whole, is_after))?;
        let bytes = self.bytes(slot.word, register_bytes(whole));
        match register {
            Register::FS | Register::GS => Some(bytes),
            Register::AH | Register::CH | Register::DH | Register::BH => bytes.get(1..2),
            _ => bytes.get(..register.size()),
        }
    }
}
