//! Structure layouts from DWARF, for a kernel that was built without BTF.
//!
//! Every unit repeats the types that it uses. One pass over the units' top levels finds the first
//! definition of each, and only those are read.

use std::collections::BTreeMap;
use std::path::PathBuf;

use gimli::{AttributeValue, DwTag, UnitOffset};
use rayon::prelude::*;
use rustc_hash::FxHashMap;

use crate::bytes::FileBytes;
use crate::elf_file::{ElfFile, Reader};

type UnitRef<'a, 'file> = gimli::UnitRef<'a, Reader<'file>>;
type Entry<'file> = gimli::DebuggingInformationEntry<Reader<'file>>;

/// Bound the work on one type, since bad data can refer to itself.
const MAX_DEPTH: u32 = 16;
const MAX_VISITS: u32 = 20_000;

/// Unrelated types can share a name, and then mostly differ in size.
#[derive(PartialEq, Eq, Hash)]
struct Identity<'file> {
    tag: DwTag,
    name: &'file [u8],
    size: u64,
}

/// The unit's number, and the entry's place in it.
type Definitions<'file> = FxHashMap<Identity<'file>, (usize, UnitOffset)>;

pub(super) struct DwarfTypes(Vec<Type>);

struct Type {
    tag: DwTag,
    name: Vec<u8>,
    size: u64,
    /// Each field's offset by its dotted path, or each constant's value.
    items: Vec<(String, u64)>,
}

impl DwarfTypes {
    pub(super) fn read(elf: FileBytes) -> Option<Self> {
        let file = ElfFile::new(PathBuf::new(), elf).ok()?;
        let sections = file.dwarf_sections(&file.layout).ok()?;
        let dwarf = sections.dwarf();
        let mut units = dwarf.units();
        let headers: Vec<_> = std::iter::from_fn(|| units.next().ok()?).collect();

        let definitions = (headers.par_iter().enumerate())
            .fold(Definitions::default, |mut found, (number, &header)| {
                if let Ok(unit) = dwarf.unit(header) {
                    // A damaged unit still gives what comes before the damage.
                    let _ = find_definitions(unit.unit_ref(&dwarf), number, &mut found);
                }
                found
            })
            .reduce(Definitions::default, |earlier, mut later| {
                later.extend(earlier);
                later
            });
        let mut by_unit = BTreeMap::<_, BTreeMap<_, _>>::new();
        for (identity, (unit, offset)) in definitions {
            by_unit.entry(unit).or_default().insert(offset, identity);
        }

        let mut types = Vec::new();
        for (number, definitions) in by_unit {
            let unit = dwarf.unit(headers[number]).ok()?;
            for (offset, Identity { tag, name, size }) in definitions {
                let mut reading =
                    Items { unit: unit.unit_ref(&dwarf), items: Vec::new(), visits: MAX_VISITS };
                reading.add(offset, "", 0, MAX_DEPTH);
                types.push(Type { tag, name: name.to_vec(), size, items: reading.items });
            }
        }
        (!types.is_empty()).then_some(Self(types))
    }

    pub(super) fn size_of(&self, structure: &str) -> Option<u64> {
        self.named(gimli::DW_TAG_structure_type, structure).next().map(|found| found.size)
    }

    pub(super) fn offset_of(&self, structure: &str, field: &str) -> Option<u64> {
        self.item(gimli::DW_TAG_structure_type, structure, field)
    }

    pub(super) fn enumerator(&self, enumeration: &str, name: &str) -> Option<u32> {
        self.item(gimli::DW_TAG_enumeration_type, enumeration, name)?.try_into().ok()
    }

    fn named(&self, tag: DwTag, name: &str) -> impl Iterator<Item = &Type> {
        self.0.iter().filter(move |found| found.tag == tag && found.name == name.as_bytes())
    }

    fn item(&self, tag: DwTag, name: &str, wanted: &str) -> Option<u64> {
        let mut items = self.named(tag, name).flat_map(|found| &found.items);
        items.find(|(item, _)| item == wanted).map(|&(_, value)| value)
    }
}

fn name_of<'file>(unit: UnitRef<'_, 'file>, entry: &Entry<'file>) -> Option<&'file [u8]> {
    Some(unit.attr_string(entry.attr_value(gimli::DW_AT_name)?).ok()?.slice())
}

fn find_definitions<'file>(
    unit: UnitRef<'_, 'file>,
    number: usize,
    found: &mut Definitions<'file>,
) -> gimli::Result<()> {
    let mut tree = unit.entries_tree(None)?;
    let mut top_level = tree.root()?.children();
    while let Some(node) = top_level.next()? {
        let (entry, tag) = (node.entry(), node.entry().tag());
        if matches!(tag, gimli::DW_TAG_structure_type | gimli::DW_TAG_enumeration_type)
            && let Some(size) = entry.attr_value(gimli::DW_AT_byte_size).and_then(|size| size.udata_value())
            && let Some(name) = name_of(unit, entry)
        {
            found.entry(Identity { tag, name, size }).or_insert((number, entry.offset()));
        }
    }
    Ok(())
}

struct Items<'a, 'file> {
    unit: UnitRef<'a, 'file>,
    items: Vec<(String, u64)>,
    visits: u32,
}

impl Items<'_, '_> {
    /// Adds what the type at `offset` holds, which lies at `base` in the outermost one.
    fn add(&mut self, offset: UnitOffset, prefix: &str, base: u64, depth: u32) -> Option<()> {
        let (unit, inner_depth) = (self.unit, depth.checked_sub(1)?);
        let type_of = |entry: &Entry| match entry.attr_value(gimli::DW_AT_type)? {
            AttributeValue::UnitRef(offset) => Some(offset),
            _ => None,
        };
        let mut tree = unit.entries_tree(Some(offset)).ok()?;
        let root = tree.root().ok()?;
        match root.entry().tag() {
            gimli::DW_TAG_typedef | gimli::DW_TAG_const_type | gimli::DW_TAG_volatile_type => {
                return self.add(type_of(root.entry())?, prefix, base, inner_depth);
            }
            gimli::DW_TAG_structure_type | gimli::DW_TAG_union_type => {}
            gimli::DW_TAG_enumeration_type if depth == MAX_DEPTH => {}
            _ => return None,
        }
        let mut children = root.children();
        while let Some(node) = children.next().ok()? {
            self.visits = self.visits.checked_sub(1)?;
            let entry = node.entry();
            let number = |attribute| entry.attr_value(attribute).map(|value| value.udata_value());
            let path = name_of(unit, entry).map(|name| format!("{prefix}{}", String::from_utf8_lossy(name)));
            if entry.tag() == gimli::DW_TAG_enumerator {
                self.items.extend(path.zip(number(gimli::DW_AT_const_value).flatten()));
            } else if entry.tag() == gimli::DW_TAG_member
                && number(gimli::DW_AT_bit_size).is_none()
                // The members of a union have no location.
                && let Some(within) = number(gimli::DW_AT_data_member_location).unwrap_or(Some(0))
            {
                let at = base.wrapping_add(within);
                let inner_prefix = path.as_ref().map_or_else(|| prefix.to_owned(), |path| format!("{path}."));
                self.items.extend(path.map(|path| (path, at)));
                self.add(type_of(entry)?, &inner_prefix, at, inner_depth);
            }
        }
        Some(())
    }
}
