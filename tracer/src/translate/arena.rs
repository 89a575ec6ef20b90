//! The memory that generated code lives in.
//!
//! It is split into sections by how often their code runs, so that hot code stays dense. Nothing is
//! freed piecemeal: when one section is full, all are emptied.

use std::io;
use std::ops::Range;

use crate::mapping::Mapping;

const THUNK_BYTES: usize = 16 << 10;
/// More than one unit ever adds to one section.
const UNIT_BYTES: usize = 64 << 10;
/// Every jump within the arena must reach.
const SIZES: Range<usize> = 1 << 20..1 << 30;

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct CodeOffset(pub(crate) u32);

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Section {
    Hot,
    HotExits,
    Cold,
    ColdExits,
    Stubs,
}

const SECTIONS: usize = 5;
const SIXTEENTHS: [usize; SECTIONS] = [3, 2, 5, 2, 4];

pub(crate) struct Arena {
    mapping: Mapping,
    sections: [Range<usize>; SECTIONS],
    pub(super) cursors: [usize; SECTIONS],
}

impl Arena {
    pub(crate) fn new(size: usize) -> io::Result<Self> {
        let sixteenth = size.clamp(SIZES.start, SIZES.end) / 16;
        let mut end = THUNK_BYTES;
        let sections = SIXTEENTHS.map(|share| {
            end += share * sixteenth;
            end - share * sixteenth..end
        });
        let mapping = Mapping::code(end)?;
        mapping.prefer_huge_pages();
        Ok(Self { mapping, cursors: sections.clone().map(|section| section.start), sections })
    }

    pub(crate) fn install_thunks(&mut self, code: &[u8]) {
        self.mapping.bytes_mut()[..THUNK_BYTES][..code.len()].copy_from_slice(code);
    }

    pub(crate) fn len(&self) -> usize {
        self.mapping.bytes().len()
    }

    pub(crate) fn address(&self, offset: CodeOffset) -> u64 {
        self.mapping.address() + u64::from(offset.0)
    }

    pub(crate) fn has_room(&self) -> bool {
        self.cursors.iter().zip(&self.sections).all(|(cursor, section)| cursor + UNIT_BYTES <= section.end)
    }

    pub(crate) fn clear(&mut self) {
        self.cursors = self.sections.clone().map(|section| section.start);
    }

    /// The host addresses and a name of each part but the hot units.
    pub(crate) fn unnamed_parts(&self) -> impl Iterator<Item = (Range<u64>, &'static str)> {
        let address = |offset| self.address(CodeOffset(offset as u32));
        let parts = std::iter::once(0..THUNK_BYTES).chain(self.sections[1..].iter().cloned());
        let names = ["thunks", "hot exits", "cold units", "cold exits", "stubs"];
        parts.map(move |part| address(part.start)..address(part.end)).zip(names)
    }

    pub(super) fn bytes_mut(&mut self) -> &mut [u8] {
        self.mapping.bytes_mut()
    }

    /// Points the 32-bit displacement that ends at `end` to `target`.
    pub(crate) fn retarget(&mut self, end: CodeOffset, target: CodeOffset) {
        let field = end.0 as usize - 4..end.0 as usize;
        self.bytes_mut()[field].copy_from_slice(&target.0.wrapping_sub(end.0).to_le_bytes());
    }

    /// Makes the five bytes that end at `end` go on at `target`.
    pub(crate) fn replace_with_jump(&mut self, end: CodeOffset, target: CodeOffset) {
        const JUMP: [u8; 5] = [0xe9, 0, 0, 0, 0];
        const NOP: [u8; 5] = [0x0f, 0x1f, 0x44, 0, 0];
        let falls_through = end == target;
        self.bytes_mut()[end.0 as usize - 5..][..5].copy_from_slice(if falls_through { &NOP } else { &JUMP });
        if !falls_through {
            self.retarget(end, target);
        }
    }
}
