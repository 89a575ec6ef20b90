//! Counter tables, and what is read out of them.
//!
//! A unit of translated code is one path through the guest's, and each of its exits has one counter:
//! how often exactly that prefix of the path completed. A unit that is left midway records its prefix
//! by hand, and a single step its one instruction. An instruction's count is the sum of all that cover
//! it, so it does not depend on how the code was cut.

pub(crate) mod catalog;
mod harvest;
pub(crate) mod tables;

pub use harvest::{CountedPage, Harvest};

/// A set of counts. Every instruction counts in the one table that is selected when it runs.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub struct TableId(u32);

/// The client's name for a physical page of code, such as an index into its own list.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct CodeLabel(pub u64);

impl CodeLabel {
    /// A label keeps this bit only for what runs in ring 3. A client that sets it gets a page's counts by ring.
    pub const IN_RING_3: u64 = 1 << 63;

    pub(crate) fn in_ring(self, ring: crate::Ring) -> Self {
        if ring == crate::Ring::User { self } else { Self(self.0 & !Self::IN_RING_3) }
    }
}

/// An instruction's bytes as they were executed, with the mode that gave them their meaning.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct InstructionBytes {
    bytes: [u8; 15],
    /// The bitness is a multiple of 16, so the length fits below it.
    bitness_and_len: u8,
}

impl InstructionBytes {
    /// Takes at most 15 bytes, and a bitness of 16, 32 or 64.
    pub fn new(code: &[u8], bitness: u32) -> Self {
        let mut bytes = [0; 15];
        bytes[..code.len()].copy_from_slice(code);
        Self { bytes, bitness_and_len: bitness as u8 | code.len() as u8 }
    }

    #[inline]
    pub fn as_slice(&self) -> &[u8] {
        &self.bytes[..usize::from(self.bitness_and_len & 15)]
    }

    #[inline]
    pub fn bitness(&self) -> u8 {
        self.bitness_and_len & !15
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct InstructionCount {
    /// Where the instruction starts in its page.
    pub offset: u16,
    pub bytes: InstructionBytes,
    /// How often it completed.
    pub count: u64,
    /// How often it jumped, if it is a conditional jump.
    pub taken: Option<u64>,
    /// How many attempts faulted.
    pub faults: u64,
}

/// An instruction, wherever it was translated.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) struct Executed {
    pub(crate) offset: u16,
    pub(crate) bytes: InstructionBytes,
    pub(crate) is_conditional: bool,
}

#[derive(Debug, Clone, Copy, Default)]
pub(crate) struct Tally {
    pub(crate) count: u64,
    pub(crate) taken: u64,
    pub(crate) faults: u64,
}

impl Tally {
    pub(crate) const FAULT: Self = Self { count: 0, taken: 0, faults: 1 };

    pub(crate) fn completed(count: u64, taken: bool) -> Self {
        Self { count, taken: if taken { count } else { 0 }, faults: 0 }
    }

    #[inline]
    fn add(&mut self, other: Self) {
        self.count += other.count;
        self.taken += other.taken;
        self.faults += other.faults;
    }
}
