//! Counter tables, and what is read out of them.

/// A set of counts. Every instruction counts in the one table that is selected when it runs.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub struct TableId(u32);

/// The client's name for a physical page of code, such as an index into its own list.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct CodeLabel(pub u64);

/// An instruction's bytes as they were executed.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct InstructionBytes {
    bytes: [u8; 15],
    len: u8,
}

impl InstructionBytes {
    pub fn as_slice(&self) -> &[u8] {
        &self.bytes[..usize::from(self.len)]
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

/// A table's counts. Taking one is quick; the work of reading it can be done on another thread.
pub struct Harvest {}

impl Harvest {
    /// Visits each label once, in ascending order, with its instructions sorted by offset. Code that
    /// was rewritten under one label has a row for each version. No row is all zero.
    pub fn for_each_page(&self, _visit: impl FnMut(CodeLabel, &[InstructionCount])) {}
}
