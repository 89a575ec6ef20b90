//! A module's DWARF, kept open: any entry can be reached by its id, and a unit is parsed when first used.

use std::ops::Range;
use std::sync::OnceLock;

use gimli::{AttributeValue, DebugInfoOffset, DwAt, SectionId, UnitOffset};
use self_cell::self_cell;

use super::TypeId;
use crate::ElfLayout;
use crate::elf_file::{ElfFile, Reader, Sections};

pub(super) type Dwarf<'a> = gimli::Dwarf<Reader<'a>>;
pub(super) type Header<'a> = gimli::UnitHeader<Reader<'a>>;
pub(super) type UnitRef<'a> = gimli::UnitRef<'a, Reader<'a>>;

/// Real chains of origins have three links at most. This ends a circle.
const MAX_LINKS: usize = 8;

/// Of the debug file, and of the supplement that `dwz` made.
type BothSections<'a> = [Sections<'a>; 2];

self_cell!(
    struct Loaded {
        owner: [Option<ElfFile>; 2],
        #[covariant]
        dependent: BothSections,
    }
);

type LazyUnit<'a> = (Header<'a>, OnceLock<Option<Box<gimli::Unit<Reader<'a>>>>>);

struct Parsed<'a> {
    dwarf: Dwarf<'a>,
    units: [Vec<LazyUnit<'a>>; 2],
}

self_cell!(
    struct Opened {
        owner: Loaded,
        #[not_covariant]
        dependent: Parsed,
    }
);

pub(crate) struct DebugInfo(Opened);

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct EntryId {
    is_in_supplement: bool,
    offset: usize,
}

impl DebugInfo {
    /// What is missing or cannot be read has no entries. `code` is the layout of the file that ran.
    pub(crate) fn new(file: Option<ElfFile>, supplement: Option<ElfFile>, code: &ElfLayout) -> Self {
        let loaded = Loaded::new([file, supplement], |files| {
            files
                .each_ref()
                .map(|file| file.as_ref().and_then(|it| it.variable_sections(code).ok()).unwrap_or_default())
        });
        Self(Opened::new(loaded, |loaded| {
            let [mut dwarf, supplement] = loaded.borrow_dependent().each_ref().map(Sections::dwarf);
            let units = [&dwarf, &supplement].map(|dwarf| {
                dwarf.units().map_while(Result::ok).map(|header| (header, OnceLock::new())).collect()
            });
            dwarf.set_sup(supplement);
            Parsed { dwarf, units }
        }))
    }

    pub(super) fn section(&self, id: SectionId) -> Reader<'_> {
        self.0.borrow_owner().borrow_dependent()[0].get(id)
    }

    pub(super) fn dwarf<'a>(&'a self) -> &'a Dwarf<'a> {
        self.0.with_dependent(|_, parsed| -> &'a Dwarf<'a> { &parsed.dwarf })
    }

    pub(super) fn headers<'a>(&'a self) -> Vec<Header<'a>> {
        self.0.with_dependent(|_, parsed| -> Vec<Header<'a>> {
            parsed.units[0].iter().map(|it| it.0).collect()
        })
    }

    /// The unit of the debug file that holds this offset.
    pub(super) fn unit(&self, offset: usize) -> Option<UnitRef<'_>> {
        self.unit_of(EntryId { is_in_supplement: false, offset })
    }

    fn unit_of<'a>(&'a self, id: EntryId) -> Option<UnitRef<'a>> {
        self.0.with_dependent(|_, parsed| -> Option<UnitRef<'a>> {
            let dwarf = if id.is_in_supplement { parsed.dwarf.sup()? } else { &parsed.dwarf };
            let units = &parsed.units[usize::from(id.is_in_supplement)];
            let index = units.partition_point(|(header, _)| header.offset().0 <= id.offset).checked_sub(1)?;
            let (header, unit) = &units[index];
            let unit = unit.get_or_init(|| dwarf.unit(*header).ok().map(Box::new)).as_deref()?;
            Some(UnitRef::new(dwarf, unit))
        })
    }

    pub(super) fn entry(&self, id: EntryId) -> Option<Entry<'_>> {
        let unit = self.unit_of(id)?;
        let raw = unit.entry(DebugInfoOffset(id.offset).to_unit_offset(&unit.header)?).ok()?;
        Some(Entry { info: self, is_in_supplement: id.is_in_supplement, unit, raw })
    }

    /// `unit` is of the debug file, and need not be one that is kept.
    pub(super) fn entry_in<'a>(&'a self, unit: UnitRef<'a>, offset: UnitOffset) -> Option<Entry<'a>> {
        Some(Entry { info: self, is_in_supplement: false, unit, raw: unit.entry(offset).ok()? })
    }
}

#[derive(Clone)]
pub(crate) struct Entry<'a> {
    info: &'a DebugInfo,
    is_in_supplement: bool,
    pub(super) unit: UnitRef<'a>,
    raw: gimli::DebuggingInformationEntry<Reader<'a>>,
}

impl<'a> Entry<'a> {
    pub(super) fn id(&self) -> EntryId {
        self.id_of(self.raw.offset())
    }

    fn id_of(&self, offset: UnitOffset) -> EntryId {
        let offset = self.unit.header.offset().0.wrapping_add(offset.0);
        EntryId { is_in_supplement: self.is_in_supplement, offset }
    }

    pub(super) fn tag(&self) -> gimli::DwTag {
        self.raw.tag()
    }

    pub(super) fn has(&self, attribute: DwAt) -> bool {
        self.raw.has_attr(attribute)
    }

    pub(super) fn value(&self, attribute: DwAt) -> Option<AttributeValue<Reader<'a>>> {
        self.raw.attr_value(attribute)
    }

    pub(super) fn number(&self, attribute: DwAt) -> Option<u64> {
        self.value(attribute)?.udata_value()
    }

    fn reference(&self, attribute: DwAt) -> Option<EntryId> {
        match self.value(attribute)? {
            AttributeValue::UnitRef(offset) => Some(self.id_of(offset)),
            AttributeValue::DebugInfoRef(offset) => Some(EntryId { offset: offset.0, ..self.id() }),
            AttributeValue::DebugInfoRefSup(offset) => {
                Some(EntryId { is_in_supplement: true, offset: offset.0 })
            }
            _ => None,
        }
    }

    /// The declaration that it completes, or the abstract entry of which it is a copy.
    pub(super) fn origin(&self) -> Option<Self> {
        let links = [gimli::DW_AT_specification, gimli::DW_AT_abstract_origin];
        let link = links.into_iter().find(|&link| self.has(link))?;
        match self.value(link)? {
            AttributeValue::UnitRef(offset) => Some(Self { raw: self.unit.entry(offset).ok()?, ..*self }),
            _ => self.info.entry(self.reference(link)?),
        }
    }

    /// Reads an attribute from the entry, or from the nearest of its origins that has it.
    fn inherited<T>(&self, attribute: DwAt, read: impl FnOnce(&Self) -> Option<T>) -> Option<T> {
        if self.has(attribute) {
            return read(self);
        }
        read(
            &std::iter::successors(self.origin(), Self::origin)
                .take(MAX_LINKS)
                .find(|it| it.has(attribute))?,
        )
    }

    pub(super) fn text(&self, attribute: DwAt) -> Option<String> {
        self.inherited(attribute, |entry| {
            Some(entry.unit.attr_string(entry.value(attribute)?).ok()?.to_string_lossy().into_owned())
        })
    }

    pub(super) fn name(&self) -> Option<String> {
        self.text(gimli::DW_AT_name)
    }

    pub(crate) fn type_id(&self) -> Option<TypeId> {
        self.inherited(gimli::DW_AT_type, |entry| entry.reference(gimli::DW_AT_type)).map(TypeId::from)
    }

    pub(super) fn children(&self) -> Vec<Self> {
        let mut found = Vec::new();
        if let Ok(mut tree) = self.unit.unit.entries_tree(Some(self.raw.offset()))
            && let Ok(root) = tree.root()
        {
            let mut children = root.children();
            while let Ok(Some(child)) = children.next() {
                found.push(Self { raw: child.entry().clone(), ..*self });
            }
        }
        found
    }

    /// Whether its language, unlike C, writes a structure's name without a keyword.
    pub(super) fn omits_keywords(&self) -> bool {
        use gimli::{
            DW_LANG_C_plus_plus, DW_LANG_C_plus_plus_03, DW_LANG_C_plus_plus_11, DW_LANG_C_plus_plus_14,
            DW_LANG_Rust,
        };
        let languages = [
            DW_LANG_C_plus_plus,
            DW_LANG_C_plus_plus_03,
            DW_LANG_C_plus_plus_11,
            DW_LANG_C_plus_plus_14,
            DW_LANG_Rust,
        ];
        let root = self.unit.entry(self.unit.header.root_offset()).ok();
        let language = root.and_then(|root| root.attr_value(gimli::DW_AT_language));
        matches!(language, Some(AttributeValue::Language(language)) if languages.contains(&language))
    }

    pub(super) fn ranges(&self) -> Vec<Range<u64>> {
        let mut found = Vec::new();
        if let Ok(mut ranges) = self.unit.die_ranges(&self.raw) {
            while let Ok(Some(range)) = ranges.next() {
                found.extend((range.begin < range.end).then_some(range.begin..range.end));
            }
        }
        found
    }
}

/// Calls `visit` with the tag, depth and offset of each entry of `unit`, up to any damage.
pub(super) fn scan(unit: UnitRef, mut visit: impl FnMut(gimli::DwTag, isize, UnitOffset)) {
    let Ok(mut entries) = unit.entries_raw(None) else { return };
    while !entries.is_empty() {
        let (depth, offset) = (entries.next_depth(), entries.next_offset());
        match entries.read_abbreviation() {
            Ok(None) => {}
            Ok(Some(abbreviation)) if entries.skip_attributes(abbreviation.attributes()).is_ok() => {
                visit(abbreviation.tag(), depth, offset);
            }
            _ => return,
        }
    }
}
