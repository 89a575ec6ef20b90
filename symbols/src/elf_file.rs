//! An ELF file that may hold debug info, and its DWARF sections made ready to read: decompressed and,
//! in a `.ko`, relocated.

use std::borrow::Cow;
use std::convert::Infallible;
use std::path::PathBuf;

use gimli::{LittleEndian, SectionId};
use object::{Object, ObjectSection, ObjectSymbol, RelocationKind, RelocationTarget};
use rayon::prelude::*;

use crate::{ElfError, ElfLayout, FileBytes};

pub(crate) type Reader<'a> = gimli::EndianSlice<'a, LittleEndian>;

/// The sections that describe functions and lines.
const NEEDED: [SectionId; 10] = [
    SectionId::DebugInfo,
    SectionId::DebugLine,
    SectionId::DebugAbbrev,
    SectionId::DebugAddr,
    SectionId::DebugAranges,
    SectionId::DebugLineStr,
    SectionId::DebugRanges,
    SectionId::DebugRngLists,
    SectionId::DebugStr,
    SectionId::DebugStrOffsets,
];

/// Where variables are.
const FOR_VARIABLES: [SectionId; 3] = [SectionId::DebugLoc, SectionId::DebugLocLists, SectionId::DebugFrame];

/// gimli cuts a unit's share out of each of these in a `.dwp`, used or not.
const ALSO_IN_PACKAGES: [SectionId; 6] = [
    SectionId::DebugCuIndex,
    SectionId::DebugLoc,
    SectionId::DebugLocLists,
    SectionId::DebugMacinfo,
    SectionId::DebugMacro,
    SectionId::DebugTypes,
];

#[derive(Clone)]
pub(crate) struct ElfFile {
    pub(crate) path: PathBuf,
    pub(crate) bytes: FileBytes,
    pub(crate) layout: ElfLayout,
}

impl ElfFile {
    pub(crate) fn new(path: PathBuf, bytes: FileBytes) -> Result<Self, ElfError> {
        Ok(Self { layout: ElfLayout::parse(&bytes)?, path, bytes })
    }

    /// Fails if the section table is lost, as it is first when a file is cut short.
    pub(crate) fn object(&self) -> Result<object::File<'_>, ElfError> {
        Ok(object::File::parse(&*self.bytes)?)
    }

    /// A separate debug file has only the headers of its sections of code.
    pub(crate) fn holds_code(&self) -> bool {
        self.layout.sections.iter().all(|section| !section.is_executable || section.file_offset.is_some())
    }

    pub(crate) fn has_dwarf(&self) -> bool {
        let holds_info = |object: object::File| {
            section_named(&object, ".debug_info").any(|section| section.file_range().is_some())
        };
        self.object().is_ok_and(holds_info)
    }

    /// The address in `code`, the layout of the file that ran, of each of this relocatable file's
    /// sections, by index. Stripping renumbers sections, so they are matched by name.
    pub(crate) fn section_addresses(&self, code: &ElfLayout) -> Vec<u64> {
        let ours = &self.layout.sections;
        let mut addresses = vec![0; ours.last().map_or(0, |section| section.index + 1)];
        let mut theirs = rustc_hash::FxHashMap::<&str, Vec<u64>>::default();
        for section in code.sections.iter().rev() {
            theirs.entry(&section.name).or_default().push(section.address);
        }
        for section in ours {
            addresses[section.index] = theirs.get_mut(&*section.name).and_then(Vec::pop).unwrap_or(0);
        }
        addresses
    }

    /// `code` is the layout of the file that ran.
    pub(crate) fn dwarf_sections(&self, code: &ElfLayout) -> Result<Sections<'_>, ElfError> {
        self.sections(code, &NEEDED)
    }

    /// Those, and the ones that say where variables are.
    pub(crate) fn variable_sections(&self, code: &ElfLayout) -> Result<Sections<'_>, ElfError> {
        self.sections(code, &[&NEEDED[..], &FOR_VARIABLES].concat())
    }

    fn sections(&self, code: &ElfLayout, ids: &[SectionId]) -> Result<Sections<'_>, ElfError> {
        let object = self.object()?;
        let addresses = self.layout.is_relocatable.then(|| self.section_addresses(code));
        let load = |&id: &SectionId| {
            let Some(section) = section_named(&object, id.name()).next() else {
                return Ok((id, Cow::default()));
            };
            let mut data = crate::unpacked_section(&section)?;
            if let Some(addresses) = &addresses {
                relocate(&object, &section, addresses, &mut data);
            }
            Ok((id, data))
        };
        ids.par_iter().map(load).collect::<Result<_, _>>().map(Sections)
    }

    /// Of a `.dwo` or `.dwp` file.
    pub(crate) fn split_sections(&self) -> Result<Sections<'_>, ElfError> {
        let object = self.object()?;
        let mut sections = Vec::new();
        for id in NEEDED.into_iter().chain(ALSO_IN_PACKAGES) {
            let mut data = Cow::default();
            // gcc gives each type unit a section of its own, and all have one name.
            for section in id.dwo_name().into_iter().flat_map(|name| section_named(&object, name)) {
                match crate::unpacked_section(&section)? {
                    first if <[u8]>::is_empty(&data) => data = first,
                    more => data.to_mut().extend_from_slice(&more),
                }
            }
            sections.push((id, data));
        }
        Ok(Sections(sections))
    }
}

/// Also finds `.zdebug_NAME`, the older way to compress `.debug_NAME`.
fn section_named<'data, 'file>(
    object: &'file object::File<'data>,
    name: &'static str,
) -> impl Iterator<Item = object::Section<'data, 'file>> {
    object.sections().filter(move |section| {
        section.name().is_ok_and(|found| found == name || found.strip_prefix(".z") == name.get(1..))
    })
}

fn relocate(object: &object::File, section: &object::Section, addresses: &[u64], data: &mut Cow<[u8]>) {
    for (offset, relocation) in section.relocations() {
        // The other kinds locate thread-local variables.
        let (RelocationKind::Absolute, RelocationTarget::Symbol(symbol)) =
            (relocation.kind(), relocation.target())
        else {
            continue;
        };
        let (Ok(symbol), Ok(offset)) = (object.symbol_by_index(symbol), usize::try_from(offset)) else {
            continue;
        };
        let base = symbol.section_index().and_then(|index| addresses.get(index.0)).unwrap_or(&0);
        let value = base.wrapping_add(symbol.address()).wrapping_add_signed(relocation.addend());
        let size = usize::from(relocation.size() / 8).min(8);
        if let Some(field) = data.to_mut().get_mut(offset..offset.saturating_add(size)) {
            field.copy_from_slice(&value.to_le_bytes()[..size]);
        }
    }
}

#[derive(Default)]
pub(crate) struct Sections<'a>(Vec<(SectionId, Cow<'a, [u8]>)>);

impl Sections<'_> {
    pub(crate) fn get(&self, wanted: SectionId) -> Reader<'_> {
        let data = self.0.iter().find(|(id, _)| *id == wanted).map_or(&[][..], |(_, data)| data);
        Reader::new(data, LittleEndian)
    }

    pub(crate) fn dwarf(&self) -> gimli::Dwarf<Reader<'_>> {
        let Ok(dwarf) = gimli::Dwarf::load(|id| Ok::<_, Infallible>(self.get(id)));
        dwarf
    }
}
