//! What a page of code is called: its source, and where in that source it lies.
//!
//! Both fit into the machine's label, so nothing is kept for a page, and the same code gets the same
//! label however often it is translated.

use serde::{Deserialize, Serialize};
use tracer::{CodeLabel, PAGE_SIZE};

const PAGE_BITS: u32 = PAGE_SIZE.trailing_zeros();
/// Holds the page number of any canonical address.
const PAGE_NUMBER_BITS: u32 = 38;
const SOURCE_BITS: u32 = u64::BITS - PAGE_NUMBER_BITS;

/// One version of a file, one loading of a kernel module, or one of the constants.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(super) struct SourceId(u64);

impl SourceId {
    pub(super) const ANON: Self = Self(0);
    pub(super) const KERNEL_ANON: Self = Self(1);
    pub(super) const DECOMPRESSOR: Self = Self(2);
    pub(super) const KERNEL: Self = Self(3);
    /// A bare kernel's file, by physical and by link-time address.
    pub(super) const AS_LOADED: Self = Self(Self::IN_RING_3 - 1);
    pub(super) const AS_LINKED: Self = Self(Self::IN_RING_3 - 2);
    /// A bit that any source of a bare kernel's code can have.
    const IN_RING_3: u64 = CodeLabel::IN_RING_3 >> PAGE_NUMBER_BITS;
}

/// Hands out source ids.
#[derive(Clone, Default, Serialize, Deserialize)]
pub(super) struct Sources {
    taken: u64,
}

impl Sources {
    pub(super) fn fresh(&mut self) -> Option<SourceId> {
        self.taken += 1;
        Some(SourceId(SourceId::KERNEL.0 + self.taken)).filter(|source| source.0 < SourceId::AS_LINKED.0)
    }
}

/// A byte of code.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) struct Place {
    pub(super) source: SourceId,
    /// The offset in a file; the link-time address in the kernel; otherwise the load address.
    pub(super) position: u64,
}

impl Place {
    pub(super) fn in_ring_3(self, is_so: bool) -> Self {
        let bit = if is_so { SourceId::IN_RING_3 } else { 0 };
        Self { source: SourceId(self.source.0 & !SourceId::IN_RING_3 | bit), ..self }
    }

    pub(super) fn is_in_ring_3(self) -> bool {
        self.source.0 & SourceId::IN_RING_3 != 0
    }

    pub(super) fn label(self) -> CodeLabel {
        let page_number = self.position >> PAGE_BITS & ((1 << PAGE_NUMBER_BITS) - 1);
        CodeLabel(self.source.0 << PAGE_NUMBER_BITS | page_number)
    }

    /// The start of the labelled page.
    pub(super) fn of(label: CodeLabel) -> Self {
        let position = ((label.0 << SOURCE_BITS).cast_signed() >> (SOURCE_BITS - PAGE_BITS)).cast_unsigned();
        Self { source: SourceId(label.0 >> PAGE_NUMBER_BITS), position }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn labels_keep_source_and_page() {
        for source in [SourceId::ANON, SourceId::KERNEL, SourceId((1 << SOURCE_BITS) - 1)] {
            for position in [0, 0x7fff_ffff_f000, 0xffff_8000_0000_0000, 0xffff_ffff_ffff_f000] {
                let label = Place { source, position: position + 0xfff }.label();
                assert_eq!(Place::of(label), Place { source, position });
            }
        }
    }
}
