//! What an ELF file says of itself: its build id, and where its code lies.
//!
//! Everywhere in this crate an address is the one that `objdump -d` shows. The sections of a
//! relocatable file (a `.ko`) all start at 0 there, so each is given 4 GiB of its own: see
//! [`Section::address`].

use std::ops::Range;

use object::Endianness;
use object::elf;
use object::read::elf::{FileHeader, ProgramHeader, SectionHeader};

#[derive(Debug, thiserror::Error)]
pub enum ElfError {
    #[error("not an ELF file")]
    NotElf,
    #[error("truncated or damaged ({0})")]
    Damaged(#[from] object::Error),
    #[error("damaged (a compressed section claims an impossible size)")]
    Inflated,
}

/// Of a section or a kernel's symbol. Many can share one string, which must not be copied whole for each.
pub(crate) const LONGEST_NAME: usize = 1024;

/// Refuses what would unpack to over 256 MiB and over 200 times its size.
pub fn unpacked_section<'data>(
    section: &impl object::ObjectSection<'data>,
) -> Result<std::borrow::Cow<'data, [u8]>, ElfError> {
    let packed = section.compressed_data()?;
    if packed.uncompressed_size > (200 * packed.data.len() as u64).max(256 << 20) {
        return Err(ElfError::Inflated);
    }
    Ok(packed.decompress()?)
}

#[derive(Clone, Debug, Default)]
pub struct ElfLayout {
    pub build_id: Option<Vec<u8>>,
    pub is_relocatable: bool,
    pub is_64_bit: bool,
    /// The sections that are loaded. Empty if the file has no usable section table, which the
    /// kernel does not need to run a program.
    pub sections: Vec<Section>,
    pub segments: Vec<Segment>,
}

#[derive(Clone, Debug)]
pub struct Section {
    /// In the file's section table.
    pub index: usize,
    pub name: String,
    /// The link-time address; in a relocatable file `(index + 1) << 32`.
    pub address: u64,
    pub size: u64,
    /// `None` if the file does not hold the contents.
    pub file_offset: Option<u64>,
    pub is_executable: bool,
}

/// A `PT_LOAD` entry.
#[derive(Clone, Debug)]
pub struct Segment {
    pub address: u64,
    pub file_offset: u64,
    pub file_size: u64,
    pub is_executable: bool,
}

const PAGE_SIZE: u64 = 4096;

impl ElfLayout {
    /// Reads only the headers and notes.
    pub fn parse(bytes: &[u8]) -> Result<Self, ElfError> {
        match bytes {
            [0x7f, b'E', b'L', b'F', 1, ..] => Self::parse_class::<elf::FileHeader32<Endianness>>(bytes),
            [0x7f, b'E', b'L', b'F', ..] => Self::parse_class::<elf::FileHeader64<Endianness>>(bytes),
            _ => Err(ElfError::NotElf),
        }
    }

    fn parse_class<Header: FileHeader>(bytes: &[u8]) -> Result<Self, ElfError> {
        let header = Header::parse(bytes)?;
        let endian = header.endian()?;
        let mut layout = Self {
            is_relocatable: header.e_type(endian) == elf::ET_REL,
            is_64_bit: header.is_class_64(),
            ..Self::default()
        };
        let mut notes = Vec::new();
        let sections = match header.sections(endian, bytes) {
            Err(error) if layout.is_relocatable => return Err(error.into()),
            sections => sections.unwrap_or_default(),
        };
        for (index, section) in sections.enumerate() {
            notes.extend(section.notes(endian, bytes).ok().flatten());
            let flags = section.sh_flags(endian);
            if flags.contains(elf::SHF_ALLOC) {
                let name = sections.section_name(endian, section).unwrap_or_default();
                layout.sections.push(Section {
                    index: index.0,
                    name: String::from_utf8_lossy(&name[..name.len().min(LONGEST_NAME)]).into_owned(),
                    address: if layout.is_relocatable {
                        (index.0 as u64 + 1) << 32
                    } else {
                        section.sh_addr(endian).into()
                    },
                    size: section.sh_size(endian).into(),
                    file_offset: section.file_range(endian).map(|(offset, _)| offset),
                    is_executable: flags.contains(elf::SHF_EXECINSTR),
                });
            }
        }
        for segment in header.program_headers(endian, bytes)? {
            notes.extend(segment.notes(endian, bytes).ok().flatten());
            if segment.p_type(endian) == elf::PT_LOAD {
                layout.segments.push(Segment {
                    address: segment.p_vaddr(endian).into(),
                    file_offset: segment.p_offset(endian).into(),
                    file_size: segment.p_filesz(endian).into(),
                    is_executable: segment.p_flags(endian).contains(elf::PF_X),
                });
            }
        }
        for mut notes in notes {
            while let Ok(Some(note)) = notes.next() {
                let is_build_id =
                    note.name() == elf::ELF_NOTE_GNU && note.n_type(endian) == elf::NT_GNU_BUILD_ID;
                if is_build_id && !note.desc().is_empty() {
                    layout.build_id.get_or_insert_with(|| note.desc().to_vec());
                }
            }
        }
        Ok(layout)
    }

    /// The link-time address of the byte at `file_offset` of a program or library.
    ///
    /// Whole pages are mapped, so this also answers for the rest of a segment's first and last page,
    /// and holds for every byte of a page alike. Where segments share a page, the executable one counts.
    pub fn address_of_offset(&self, file_offset: u64) -> Option<u64> {
        let maps_it = |segment: &&Segment| {
            let last = segment.file_offset.saturating_add(segment.file_size.saturating_sub(1));
            segment.file_size > 0
                && (segment.file_offset / PAGE_SIZE..=last / PAGE_SIZE).contains(&(file_offset / PAGE_SIZE))
        };
        let segment = self.segments.iter().filter(maps_it).min_by_key(|segment| !segment.is_executable)?;
        Some(segment.address.wrapping_add(file_offset).wrapping_sub(segment.file_offset))
    }

    pub fn section_named(&self, name: &str) -> Option<&Section> {
        self.sections.iter().find(|section| section.name == name)
    }

    pub fn section_at(&self, address: u64) -> Option<&Section> {
        let holds_it = |section: &&Section| section.addresses().contains(&address);
        self.sections.iter().filter(holds_it).min_by_key(|section| !section.is_executable)
    }

    /// What the file `bytes` holds from `address` to the end of its segment, or of its section in a
    /// relocatable file.
    pub fn bytes_at<'a>(&self, bytes: &'a [u8], address: u64) -> Option<&'a [u8]> {
        let (start, file_offset, size) = if self.is_relocatable {
            let section = self.section_at(address)?;
            (section.address, section.file_offset?, section.size)
        } else {
            let holds_it = |segment: &&Segment| address.wrapping_sub(segment.address) < segment.file_size;
            let segment = self.segments.iter().find(holds_it)?;
            (segment.address, segment.file_offset, segment.file_size)
        };
        let first = usize::try_from(file_offset.checked_add(address.checked_sub(start)?)?).ok()?;
        let end = usize::try_from(file_offset.checked_add(size)?).ok()?;
        bytes.get(first..end)
    }
}

impl Section {
    pub fn addresses(&self) -> Range<u64> {
        self.address..self.address.saturating_add(self.size)
    }
}
