//! One executed instruction, as it is written and read.

/// The longest x86 instruction.
pub(crate) const MAX_LENGTH: u8 = 15;

/// An instruction and how often it ran.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Instruction {
    /// For a `.ko`, an index into [`Module::sections`](crate::Module); 0 for any other module.
    pub section: u16,
    /// The link-time address: for a `.ko` within its section, for code with no file the load address.
    pub address: u64,
    /// In bytes, at most 15. It is 0 where the fetch itself faulted and the length is unknown.
    pub length: u8,
    /// Whether it ran as 16, 32 or 64-bit code.
    pub bitness: u8,
    /// How often it completed. It can be 0 if there are faults.
    pub count: u64,
    /// How often it jumped, if it is a conditional jump.
    pub taken: Option<u64>,
    /// How many attempts faulted.
    pub faults: u64,
    /// What was executed, where that differs from the file or there is no file. One address has a
    /// row for each version of its code.
    pub bytes: Option<ExecutedBytes>,
}

impl Instruction {
    /// Orders rows by place; two rows with one key are the same instruction.
    #[inline]
    pub(crate) fn key(&self) -> (u16, u64, Option<ExecutedBytes>, u8, u8) {
        (self.section, self.address, self.bytes, self.length, self.bitness)
    }
}

/// An instruction's bytes as they were executed.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct ExecutedBytes {
    bytes: [u8; MAX_LENGTH as usize],
    length: u8,
}

impl ExecutedBytes {
    /// # Panics
    /// If there are more than 15 bytes.
    #[inline]
    pub fn new(executed: &[u8]) -> ExecutedBytes {
        let mut bytes = [0; MAX_LENGTH as usize];
        bytes[..executed.len()].copy_from_slice(executed);
        ExecutedBytes { bytes, length: u8::try_from(executed.len()).expect("it fitted into 15 bytes") }
    }

    #[inline]
    pub fn as_slice(&self) -> &[u8] {
        &self.bytes[..usize::from(self.length)]
    }
}
