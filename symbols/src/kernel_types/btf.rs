//! Structure layouts from the BTF in a kernel's image.
//!
//! Types are numbered by their position and vary in length, so one pass notes where each starts.
//! Everything else is read from the image when it is asked for.

use std::ops::Range;

use object::{Object, ObjectSection};

use crate::bytes::FileBytes;

const MAGIC_AND_VERSION: &[u8] = &[0x9f, 0xeb, 1];
const TYPE_HEADER_SIZE: usize = 12;
const MEMBER_SIZE: usize = 12;
const ENUMERATOR_SIZE: usize = 8;
/// How many types one search may visit, since bad data can refer to itself.
const MAX_VISITS: u32 = 1000;

mod kind {
    pub(super) const INT: u32 = 1;
    pub(super) const PTR: u32 = 2;
    pub(super) const ARRAY: u32 = 3;
    pub(super) const STRUCT: u32 = 4;
    pub(super) const UNION: u32 = 5;
    pub(super) const ENUM: u32 = 6;
    pub(super) const FWD: u32 = 7;
    pub(super) const TYPEDEF: u32 = 8;
    pub(super) const RESTRICT: u32 = 11;
    pub(super) const FUNC: u32 = 12;
    pub(super) const FUNC_PROTO: u32 = 13;
    pub(super) const VAR: u32 = 14;
    pub(super) const DATASEC: u32 = 15;
    pub(super) const FLOAT: u32 = 16;
    pub(super) const DECL_TAG: u32 = 17;
    pub(super) const TYPE_TAG: u32 = 18;
    pub(super) const ENUM64: u32 = 19;
}

pub(super) struct Btf {
    file: FileBytes,
    strings: Range<usize>,
    /// Where each type starts in the file. The first has the number 1.
    types: Vec<usize>,
    /// The structures and enumerations that have a name.
    named: Vec<Type>,
}

#[derive(Clone, Copy)]
struct Type {
    name: u32,
    kind: u32,
    /// The number of members or enumerators.
    items: usize,
    /// Where the first of them is.
    items_at: usize,
    has_bit_fields: bool,
    size_or_type: u32,
}

fn word_at(bytes: &[u8], at: usize) -> Option<u32> {
    bytes.get(at..)?.first_chunk().copied().map(u32::from_le_bytes)
}

impl Type {
    fn at(bytes: &[u8], at: usize) -> Option<Self> {
        let info = word_at(bytes, at + 4)?;
        Some(Self {
            name: word_at(bytes, at)?,
            kind: info >> 24 & 0x1f,
            items: (info & 0xffff) as usize,
            items_at: at + TYPE_HEADER_SIZE,
            has_bit_fields: info >> 31 != 0,
            size_or_type: word_at(bytes, at + 8)?,
        })
    }

    /// `None` for a kind that was not defined when this was written.
    fn end(&self) -> Option<usize> {
        let size = match self.kind {
            kind::PTR | kind::FWD..=kind::FUNC | kind::FLOAT | kind::TYPE_TAG => 0,
            kind::INT | kind::VAR | kind::DECL_TAG => 4,
            kind::ARRAY => 12,
            kind::ENUM | kind::FUNC_PROTO => ENUMERATOR_SIZE * self.items,
            kind::STRUCT | kind::UNION | kind::DATASEC | kind::ENUM64 => MEMBER_SIZE * self.items,
            _ => return None,
        };
        Some(self.items_at + size)
    }
}

impl Btf {
    /// `None` if the ELF file has no `.BTF` section that can be read.
    pub(super) fn read(file: FileBytes) -> Option<Self> {
        let (start, _) = object::File::parse(&*file).ok()?.section_by_name(".BTF")?.file_range()?;
        let start = usize::try_from(start).ok()?;
        let header = file.get(start..).filter(|header| header.starts_with(MAGIC_AND_VERSION))?;
        let field = |at| word_at(header, at).map(|value| value as usize);
        let part = |at| {
            let first = start + field(4)? + field(at)?;
            Some(first..first + field(at + 4)?).filter(|part| part.end <= file.len())
        };
        let (type_bytes, strings) = (part(8)?, part(16)?);
        let bytes = &file[..type_bytes.end];
        let (mut types, mut named) = (Vec::new(), Vec::new());
        let mut at = type_bytes.start;
        while at < type_bytes.end {
            let found = Type::at(bytes, at)?;
            if matches!(found.kind, kind::STRUCT | kind::ENUM) && found.name != 0 {
                named.push(found);
            }
            types.push(at);
            at = found.end()?;
        }
        Some(Self { file, strings, types, named })
    }

    pub(super) fn size_of(&self, structure: &str) -> Option<u64> {
        self.types_named(kind::STRUCT, structure).next().map(|found| found.size_or_type.into())
    }

    pub(super) fn offset_of(&self, structure: &str, field: &str) -> Option<u64> {
        self.types_named(kind::STRUCT, structure).find_map(|mut outer| {
            let (mut total, mut visits) = (0, MAX_VISITS);
            let mut names = field.split('.').peekable();
            while let Some(name) = names.next() {
                let (offset, inner) = self.member(outer, name, &mut visits)?;
                total += offset;
                if names.peek().is_some() {
                    outer = self.aggregate(inner, &mut visits)?;
                }
            }
            Some(total)
        })
    }

    pub(super) fn enumerator(&self, enumeration: &str, name: &str) -> Option<u32> {
        self.types_named(kind::ENUM, enumeration).find_map(|found| {
            let mut items = (0..found.items).map(|index| found.items_at + index * ENUMERATOR_SIZE);
            let at = items.find(|&at| word_at(&self.file, at).is_some_and(|text| self.is(text, name)))?;
            word_at(&self.file, at + 4)
        })
    }

    fn types_named(&self, kind: u32, name: &str) -> impl Iterator<Item = Type> {
        self.named.iter().filter(move |found| found.kind == kind && self.is(found.name, name)).copied()
    }

    fn is(&self, string: u32, text: &str) -> bool {
        let stored = self.file[self.strings.clone()].get(string as usize..).unwrap_or_default();
        stored.get(text.len()) == Some(&0) && stored.starts_with(text.as_bytes())
    }

    /// The structure or union behind typedefs and qualifiers.
    fn aggregate(&self, mut number: u32, visits: &mut u32) -> Option<Type> {
        loop {
            *visits = visits.checked_sub(1)?;
            let found = Type::at(&self.file, *self.types.get((number as usize).checked_sub(1)?)?)?;
            match found.kind {
                kind::STRUCT | kind::UNION => return Some(found),
                kind::TYPEDEF..=kind::RESTRICT | kind::TYPE_TAG => number = found.size_or_type,
                _ => return None,
            }
        }
    }

    /// A member's offset in bytes, and the number of its type.
    fn member(&self, outer: Type, name: &str, visits: &mut u32) -> Option<(u64, u32)> {
        (0..outer.items).find_map(|index| {
            let word = |n: usize| word_at(&self.file, outer.items_at + index * MEMBER_SIZE + 4 * n);
            let (member_name, inner, bits) = (word(0)?, word(1)?, word(2)?);
            if bits % 8 != 0 || outer.has_bit_fields && bits >> 24 != 0 {
                return None;
            }
            let offset = u64::from(bits / 8);
            if member_name == 0 {
                let (within, inner) = self.member(self.aggregate(inner, visits)?, name, visits)?;
                Some((offset + within, inner))
            } else {
                self.is(member_name, name).then_some((offset, inner))
            }
        })
    }
}
