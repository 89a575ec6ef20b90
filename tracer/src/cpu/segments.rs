//! Descriptors, what segment registers keep of them, and the mode of execution that follows from those.

use serde::{Deserialize, Serialize};

/// The types of system descriptors. The short ones are the 80286's.
pub(crate) mod kind {
    pub(crate) const SHORT_TSS: u64 = 1;
    pub(crate) const LDT: u64 = 2;
    pub(crate) const BUSY_SHORT_TSS: u64 = 3;
    pub(crate) const SHORT_CALL_GATE: u64 = 4;
    pub(crate) const TASK_GATE: u64 = 5;
    pub(crate) const SHORT_INTERRUPT_GATE: u64 = 6;
    pub(crate) const SHORT_TRAP_GATE: u64 = 7;
    pub(crate) const TSS: u64 = 9;
    pub(crate) const BUSY_TSS: u64 = 11;
    pub(crate) const CALL_GATE: u64 = 12;
    pub(crate) const INTERRUPT_GATE: u64 = 14;
    pub(crate) const TRAP_GATE: u64 = 15;

    /// The bit that a TSS's type has while its task runs or waits for another.
    pub(crate) const BUSY: u64 = BUSY_TSS - TSS;
}

/// A descriptor's first eight bytes.
#[derive(Debug, Clone, Copy, Serialize, Deserialize)]
pub(crate) struct Descriptor(pub(crate) u64);

impl Descriptor {
    // All of memory, for ring 0.
    pub(crate) const CODE_64: Self = Self(0x00af_9b00_0000_ffff);
    pub(crate) const CODE_32: Self = Self(0x00cf_9b00_0000_ffff);
    pub(crate) const DATA_32: Self = Self(0x00cf_9300_0000_ffff);
    /// 64 KiB, as after a reset.
    pub(crate) const DATA_16: Self = Self(0x0000_9300_0000_ffff);
    pub(crate) const NULL: Self = Self(0);

    pub(crate) fn for_level(self, level: u8) -> Self {
        Self(self.0 | u64::from(level) << 45)
    }

    fn bit(self, number: u32) -> bool {
        self.0 >> number & 1 != 0
    }

    /// With the bit that tells code and data from system descriptors.
    pub(crate) fn kind(self) -> u64 {
        self.0 >> 40 & 0x1f
    }

    pub(crate) fn privilege(self) -> u8 {
        (self.0 >> 45 & 3) as u8
    }

    pub(crate) fn is_present(self) -> bool {
        self.bit(47)
    }

    pub(crate) fn is_code(self) -> bool {
        self.bit(44) && self.bit(43)
    }

    pub(crate) fn is_conforming(self) -> bool {
        self.is_code() && self.bit(42)
    }

    fn expands_down(self) -> bool {
        !self.is_code() && self.bit(42)
    }

    /// The L bit.
    pub(crate) fn is_long(self) -> bool {
        self.bit(53)
    }

    /// The D or B bit.
    pub(crate) fn is_big(self) -> bool {
        self.bit(54)
    }

    pub(crate) fn is_readable(self) -> bool {
        self.bit(44) && (!self.is_code() || self.bit(41))
    }

    pub(crate) fn is_writable(self) -> bool {
        self.bit(44) && !self.is_code() && self.bit(41)
    }

    pub(crate) fn base(self) -> u64 {
        self.0 >> 16 & 0xff_ffff | self.0 >> 56 << 24
    }

    pub(crate) fn with_base(self, base: u32) -> Self {
        let base = u64::from(base);
        Self(self.0 & 0x00ff_ff00_0000_ffff | (base & 0xff_ffff) << 16 | base >> 24 << 56)
    }

    pub(crate) fn limit(self) -> u32 {
        let limit = (self.0 & 0xffff | self.0 >> 32 & 0xf_0000) as u32;
        if self.bit(55) { limit << 12 | 0xfff } else { limit }
    }

    /// In a segment of 4 GiB, an access at the very end wraps around, as the manual allows.
    pub(crate) fn holds(self, offset: u32, len: usize) -> bool {
        let last = u64::from(offset) + len as u64 - 1;
        match self.expands_down() {
            true => offset > self.limit() && last <= if self.is_big() { u32::MAX.into() } else { 0xffff },
            false => last <= self.limit().into() || self.limit() == u32::MAX,
        }
    }

    fn has_no_bounds(self) -> bool {
        self.is_present() && !self.expands_down() && self.limit() == u32::MAX
    }

    /// Whether it allows every access.
    pub(crate) fn is_whole(self) -> bool {
        self.has_no_bounds() && self.is_writable()
    }

    pub(crate) fn is_flat(self) -> bool {
        self.has_no_bounds() && self.base() == 0 && (self.is_code() || self.is_writable())
    }

    /// Of a gate.
    pub(crate) fn selector(self) -> u16 {
        (self.0 >> 16) as u16
    }

    /// The bytes in a word of a gate or TSS, outside long mode.
    pub(crate) fn word_size(self) -> usize {
        if self.bit(43) { 4 } else { 2 }
    }

    /// Of a gate. In long mode, its next four bytes have the upper half.
    pub(crate) fn offset(self) -> u64 {
        self.0 & 0xffff | if self.word_size() == 4 { self.0 >> 48 << 16 } else { 0 }
    }
}

/// What the meaning of an instruction's bytes depends on, of the segments and CR0.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(crate) struct Execution {
    /// 16, 32 or 64.
    pub(crate) bits: u8,
    /// The current privilege level.
    pub(crate) level: u8,
    /// Real or virtual-8086 mode, where a selector is a paragraph's number.
    pub(crate) is_real: bool,
    /// In ring 0 or 3, and either 64-bit code, or 32-bit code whose CS, SS, DS and ES are flat. Only such code
    /// runs in units.
    pub(crate) is_plain: bool,
}

impl Execution {
    pub(crate) fn is_64(self) -> bool {
        self.bits == 64
    }

    pub(crate) fn is_virtual_8086(self) -> bool {
        self.is_real && self.level == 3
    }

    /// A step of other code than the usual leaves segments, the stack and branches to Rust.
    pub(crate) fn for_step(self) -> Self {
        Self { is_plain: self.is_plain && self.is_64(), ..self }
    }

    /// Cuts a linear address.
    pub(crate) fn wrap(self, address: u64) -> u64 {
        if self.is_64() { address } else { u64::from(address as u32) }
    }
}
