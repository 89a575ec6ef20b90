//! The types that DWARF describes, each read when it is first needed.

mod folding;
mod overlap;
mod parts;
mod spelling;
mod values;

use std::cell::RefCell;
use std::sync::Arc;

use gimli::{AttributeValue, DwAte};
use rustc_hash::FxHashMap;

pub(super) use self::folding::Folding;
pub(super) use self::parts::{Index, Part, Step, Wanted};
pub(super) use self::values::Format;
use super::entries::{DebugInfo, Entry, EntryId};

/// Bad data can refer to itself.
const MAX_DEPTH: usize = 32;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct TypeId {
    entry: EntryId,
    /// One entry describes `int [2][3]` and its `int [3]`.
    dimension: usize,
}

impl From<EntryId> for TypeId {
    fn from(entry: EntryId) -> Self {
        Self { entry, dimension: 0 }
    }
}

#[derive(Default)]
pub(crate) struct Type {
    name: Option<String>,
    size: Option<u64>,
    pub(crate) kind: Kind,
}

/// Where a type is optional, its absence is `void`.
#[derive(Default)]
pub(crate) enum Kind {
    Number(DwAte),
    Enum {
        values: Vec<(String, i128)>,
        is_signed: bool,
    },
    Pointer(Option<TypeId>),
    Reference(Option<TypeId>),
    Array {
        element: TypeId,
        length: Option<u64>,
    },
    Record {
        keyword: &'static str,
        members: Vec<Member>,
    },
    Function {
        result: Option<TypeId>,
        parameters: Vec<TypeId>,
        takes_more: bool,
    },
    Alias(Option<TypeId>),
    Qualified(&'static str, Option<TypeId>),
    #[default]
    Unknown,
}

#[derive(Clone)]
pub(crate) struct Member {
    /// A base class has none either.
    pub(crate) name: Option<String>,
    pub(crate) id: TypeId,
    pub(crate) first_bit: u64,
    /// Of a bit field.
    pub(crate) bits: Option<u64>,
}

type Cache<T> = RefCell<FxHashMap<TypeId, T>>;

pub(crate) struct Types {
    pub(crate) info: DebugInfo,
    read: Cache<Arc<Type>>,
    formats: Cache<Option<Arc<Format>>>,
    foldings: Cache<Arc<Folding>>,
}

impl Types {
    pub(crate) fn new(info: DebugInfo) -> Self {
        Self { info, read: Cache::default(), formats: Cache::default(), foldings: Cache::default() }
    }

    fn get(&self, id: TypeId) -> Arc<Type> {
        let read =
            || Arc::new(self.info.entry(id.entry).and_then(|it| self.describe(&it, id)).unwrap_or_default());
        self.read.borrow_mut().entry(id).or_insert_with(read).clone()
    }

    /// Without its aliases and qualifiers.
    pub(crate) fn plain(&self, mut id: TypeId) -> Arc<Type> {
        for _ in 0..MAX_DEPTH {
            let found = self.get(id);
            match found.kind {
                Kind::Alias(Some(inner)) | Kind::Qualified(_, Some(inner)) => id = inner,
                _ => return found,
            }
        }
        Arc::default()
    }

    pub(crate) fn size(&self, mut id: TypeId) -> Option<u64> {
        let mut count = 1u64;
        for _ in 0..MAX_DEPTH {
            let found = self.plain(id);
            match found.kind {
                Kind::Array { element, length } => (id, count) = (element, count.checked_mul(length?)?),
                _ => return found.size?.checked_mul(count),
            }
        }
        None
    }

    pub(super) fn is_scalar(&self, id: TypeId) -> bool {
        matches!(self.plain(id).kind, Kind::Number(_) | Kind::Enum { .. } | Kind::Pointer(_))
    }

    /// Only for an integer.
    pub(super) fn is_signed(&self, id: TypeId) -> Option<bool> {
        match self.plain(id).kind {
            Kind::Number(gimli::DW_ATE_signed | gimli::DW_ATE_signed_char) => Some(true),
            Kind::Number(gimli::DW_ATE_unsigned | gimli::DW_ATE_unsigned_char | gimli::DW_ATE_UTF) => {
                Some(false)
            }
            Kind::Enum { is_signed, .. } => Some(is_signed),
            _ => None,
        }
    }

    fn describe<'a>(&'a self, entry: &Entry<'a>, id: TypeId) -> Option<Type> {
        let inner = entry.type_id();
        if inner.is_none() && entry.has(gimli::DW_AT_type) {
            return None;
        }
        let mut size = entry.number(gimli::DW_AT_byte_size);
        let record =
            |keyword| Kind::Record { keyword, members: entry.children().iter().filter_map(member).collect() };
        let kind = match entry.tag() {
            gimli::DW_TAG_base_type => Kind::Number(encoding(entry)?),
            gimli::DW_TAG_enumeration_type => self.enumeration(entry),
            gimli::DW_TAG_pointer_type => Kind::Pointer(inner),
            gimli::DW_TAG_reference_type | gimli::DW_TAG_rvalue_reference_type => Kind::Reference(inner),
            gimli::DW_TAG_array_type => {
                let ranges = entry.children();
                let is_last = id.dimension + 1 >= ranges.len();
                let element = if is_last { inner? } else { TypeId { dimension: id.dimension + 1, ..id } };
                Kind::Array { element, length: ranges.get(id.dimension).and_then(length) }
            }
            gimli::DW_TAG_structure_type => record("struct"),
            gimli::DW_TAG_class_type => record("class"),
            gimli::DW_TAG_union_type => record("union"),
            gimli::DW_TAG_subroutine_type => {
                let children = entry.children();
                let parameters: Vec<_> = children.iter().filter_map(Entry::type_id).collect();
                Kind::Function { result: inner, takes_more: parameters.len() < children.len(), parameters }
            }
            gimli::DW_TAG_typedef => Kind::Alias(inner),
            gimli::DW_TAG_const_type => Kind::Qualified("const", inner),
            gimli::DW_TAG_volatile_type => Kind::Qualified("volatile", inner),
            gimli::DW_TAG_restrict_type => Kind::Qualified("restrict", inner),
            gimli::DW_TAG_atomic_type => Kind::Qualified("_Atomic", inner),
            _ => Kind::Unknown,
        };
        if matches!(kind, Kind::Pointer(_) | Kind::Reference(_)) {
            size = size.or(Some(entry.unit.header.address_size().into()));
        }
        let keyword = match kind {
            Kind::Record { keyword, .. } => keyword,
            Kind::Enum { .. } => "enum",
            _ => return Some(Type { name: entry.name(), size, kind }),
        };
        let name = match entry.name() {
            Some(name) if entry.omits_keywords() => name,
            name => format!("{keyword} {}", name.as_deref().unwrap_or("{...}")),
        };
        Some(Type { name: Some(name), size, kind })
    }

    fn enumeration<'a>(&'a self, entry: &Entry<'a>) -> Kind {
        let value = |child: &Entry| match child.value(gimli::DW_AT_const_value)? {
            AttributeValue::Sdata(value) => Some((child.name()?, value.into())),
            other => Some((child.name()?, other.udata_value()?.into())),
        };
        let values: Vec<(String, i128)> = entry.children().iter().filter_map(value).collect();
        let underlying = |entry: &Entry<'a>| self.info.entry(entry.type_id()?.entry);
        let stated = std::iter::successors(Some(entry.clone()), underlying)
            .take(MAX_DEPTH)
            .find_map(|it| encoding(&it));
        let is_signed = matches!(stated, Some(gimli::DW_ATE_signed | gimli::DW_ATE_signed_char))
            || values.iter().any(|(_, value)| *value < 0);
        Kind::Enum { values, is_signed }
    }
}

fn encoding(entry: &Entry) -> Option<DwAte> {
    let AttributeValue::Encoding(encoding) = entry.value(gimli::DW_AT_encoding)? else { return None };
    Some(encoding)
}

fn length(range: &Entry) -> Option<u64> {
    range.number(gimli::DW_AT_count).or_else(|| range.number(gimli::DW_AT_upper_bound)?.checked_add(1))
}

fn member(entry: &Entry) -> Option<Member> {
    if !matches!(entry.tag(), gimli::DW_TAG_member | gimli::DW_TAG_inheritance)
        || entry.has(gimli::DW_AT_declaration)
    {
        return None;
    }
    let bits = entry.number(gimli::DW_AT_bit_size);
    let first_bit = entry.number(gimli::DW_AT_data_bit_offset).or_else(|| {
        // The members of a union have no location.
        let location = entry.value(gimli::DW_AT_data_member_location);
        let start = location.map_or(Some(0), |location| location.udata_value())?.wrapping_mul(8);
        // Before DWARF 5, a bit field is counted from the top of its word.
        let Some(from_top) = entry.number(gimli::DW_AT_bit_offset) else { return Some(start) };
        let top = start.wrapping_add(entry.number(gimli::DW_AT_byte_size)?.wrapping_mul(8));
        top.checked_sub(from_top)?.checked_sub(bits?)
    })?;
    Some(Member { name: entry.name(), id: entry.type_id()?, first_bit, bits })
}
