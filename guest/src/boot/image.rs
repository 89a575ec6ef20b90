//! A kernel's file: a vmlinux, or the bzImage that has one compressed inside.

use std::ops::Range;
use std::path::Path;

use object::read::elf::{ElfFile64, FileHeader, ProgramHeader};
use object::{LittleEndian, Object, ObjectSection, elf};
use symbols::FileBytes;
use tracer::PhysicalAddress;

use super::compression::{self, Method};
use super::zero_page::{HEADER, HEADER_MAGIC, VERSION};
use super::{BootError, MIB};

const SETUP_SECTS: usize = 0x1f1;
const PAYLOAD_OFFSET: usize = 0x248;
const PAYLOAD_LENGTH: usize = 0x24c;
const FIRST_VERSION_WITH_PAYLOAD: u32 = 0x0208;
const SECTOR: usize = 512;

/// The kernel's own address space has this much room for its image.
const IMAGE_LIMIT: u32 = 1 << 30;
const KERNEL_ADDRESSES: u64 = 0xffff_ffff_8000_0000;
const BANNER_START: &str = "Linux version ";

/// A kernel as an ELF file, unpacked if it came as a bzImage.
#[derive(Clone)]
pub struct KernelImage {
    elf: FileBytes,
    banner: String,
    build_id: Vec<u8>,
    entry: PhysicalAddress,
    segments: Vec<Segment>,
}

#[derive(Clone)]
struct Segment {
    memory: Range<u64>,
    file: Range<usize>,
}

/// A [`BootError`] that lacks only the file's name.
enum Flaw {
    NotAKernel(&'static str),
    Damaged(String),
    Compression(&'static str),
}

fn damaged(reason: impl ToString) -> Flaw {
    Flaw::Damaged(reason.to_string())
}

impl KernelImage {
    pub fn read(path: &Path) -> Result<Self, BootError> {
        let path = path.to_owned();
        let file = FileBytes::map(&path).map_err(|source| BootError::Read { path: path.clone(), source })?;
        let elf = if file.starts_with(&elf::ELFMAG) { Ok(file) } else { unpack(&file).map(FileBytes::new) };
        elf.and_then(Self::parse).map_err(|flaw| match flaw {
            Flaw::NotAKernel(reason) => BootError::NotAKernel { path, reason },
            Flaw::Damaged(reason) => BootError::Damaged { path, reason },
            Flaw::Compression(method) => BootError::Compression { path, method },
        })
    }

    /// The ELF file. It is loaded unrelocated: each segment at its `p_paddr` and `p_vaddr`.
    pub fn elf(&self) -> &[u8] {
        &self.elf
    }

    /// The same bytes, to keep.
    pub fn elf_bytes(&self) -> FileBytes {
        self.elf.clone()
    }

    /// What `uname -r` prints.
    pub fn release(&self) -> &str {
        release_in(&self.banner).unwrap_or_default()
    }

    /// The line in `/proc/version`.
    pub fn banner(&self) -> &str {
        &self.banner
    }

    /// Empty if the kernel has none.
    pub fn build_id(&self) -> &[u8] {
        &self.build_id
    }

    pub(super) fn entry(&self) -> PhysicalAddress {
        self.entry
    }

    pub(super) fn segments(&self) -> impl Iterator<Item = (PhysicalAddress, &[u8])> {
        self.segments
            .iter()
            .map(|segment| (PhysicalAddress(segment.memory.start), &self.elf[segment.file.clone()]))
    }

    pub(super) fn end(&self) -> PhysicalAddress {
        PhysicalAddress(self.segments.iter().map(|segment| segment.memory.end).max().unwrap_or(0))
    }

    pub(super) fn memory_size(&self) -> u64 {
        self.segments.iter().map(|segment| segment.memory.end - segment.memory.start).sum()
    }

    fn parse(bytes: FileBytes) -> Result<Self, Flaw> {
        // The class and the byte order, then the machine.
        if bytes.get(4..6) != Some(&[2, 1]) || bytes.get(18..20) != Some(&[62, 0]) {
            return Err(Flaw::NotAKernel("it is built for another kind of CPU"));
        }
        let file = ElfFile64::<LittleEndian>::parse(&*bytes).map_err(damaged)?;
        let loaded =
            || file.elf_program_headers().iter().filter(|header| header.p_type(LittleEndian) == elf::PT_LOAD);
        if !loaded().any(|header| header.p_vaddr(LittleEndian) >= KERNEL_ADDRESSES) {
            return Err(Flaw::NotAKernel("it is a program, a library or an object file"));
        }
        let segments = loaded().map(|header| segment(header, bytes.len())).collect::<Result<Vec<_>, _>>()?;
        let entry = file.elf_header().e_entry(LittleEndian);
        let entry = PhysicalAddress(entry.checked_sub(KERNEL_ADDRESSES).unwrap_or(entry));
        if !segments.iter().any(|segment| segment.memory.contains(&entry.0)) {
            return Err(damaged("its entry point lies outside it"));
        }
        let constants = file.section_by_name(".rodata").and_then(|section| section.data().ok());
        let banner = find_banner(constants.unwrap_or(&bytes))
            .ok_or(Flaw::NotAKernel("it has no \"Linux version\" banner"))?
            .to_owned();
        let build_id = file.build_id().ok().flatten().unwrap_or_default().to_vec();
        Ok(Self { elf: bytes, banner, build_id, entry, segments })
    }
}

/// The release in a banner, if it is one that can name a directory.
pub(crate) fn release_in(banner: &str) -> Option<&str> {
    let (release, _) = banner.strip_prefix(BANNER_START)?.split_once(" (")?;
    let is_sound = release.starts_with(|first: char| first.is_ascii_digit())
        && release.bytes().all(|byte| byte.is_ascii_graphic() && byte != b'/');
    is_sound.then_some(release)
}

/// Since 6.1 the real banner follows a stand-in that has no build number after its `#`.
fn find_banner(bytes: &[u8]) -> Option<&str> {
    let mut banners = memchr::memmem::find_iter(bytes, BANNER_START).filter_map(|start| {
        let line = &bytes[start..][..memchr::memchr2(b'\n', 0, &bytes[start..])?];
        str::from_utf8(line)
            .ok()
            .filter(|line| release_in(line).is_some() && !line.contains(char::is_control))
    });
    let first = banners.next()?;
    Some(std::iter::once(first).chain(banners).find(|banner| !banner.contains(" # ")).unwrap_or(first))
}

fn segment(header: &elf::ProgramHeader64<LittleEndian>, file_size: usize) -> Result<Segment, Flaw> {
    let (offset, size) = header.file_range(LittleEndian);
    let file = usize::try_from(offset)
        .ok()
        .and_then(|start| Some(start..start.checked_add(usize::try_from(size).ok()?)?))
        .filter(|range| range.end <= file_size)
        .ok_or_else(|| damaged("it is cut short"))?;
    let start = header.p_paddr(LittleEndian);
    let memory = start..start.saturating_add(header.p_memsz(LittleEndian).max(size));
    if memory.start < MIB || memory.end > IMAGE_LIMIT.into() {
        return Err(damaged(format!("it asks to be loaded at {start:#x}")));
    }
    Ok(Segment { memory, file })
}

/// Whether the file can be read, and has a bzImage's header.
pub(crate) fn is_bzimage(path: &Path) -> bool {
    FileBytes::map(path).is_ok_and(|file| has_header(&file) && !file.starts_with(&elf::ELFMAG))
}

fn has_header(file: &[u8]) -> bool {
    file.get(HEADER..HEADER + HEADER_MAGIC.len()) == Some(HEADER_MAGIC)
}

/// The ELF file in a bzImage.
fn unpack(file: &[u8]) -> Result<Vec<u8>, Flaw> {
    if !has_header(file) {
        return Err(Flaw::NotAKernel("it has neither a bzImage's header nor an ELF file's"));
    }
    let cut_short = || damaged("it is cut short");
    let word = |offset: usize| {
        file.get(offset..)
            .and_then(<[u8]>::first_chunk)
            .map(|bytes| u32::from_le_bytes(*bytes))
            .ok_or_else(cut_short)
    };
    if word(VERSION)? & 0xffff < FIRST_VERSION_WITH_PAYLOAD {
        return Err(Flaw::NotAKernel("its boot protocol is older than that of Linux 2.6.26"));
    }
    let setup_sectors = if file[SETUP_SECTS] == 0 { 4 } else { usize::from(file[SETUP_SECTS]) };
    let start = (setup_sectors + 1) * SECTOR + word(PAYLOAD_OFFSET)? as usize;
    let payload = file.get(start..start + word(PAYLOAD_LENGTH)? as usize).ok_or_else(cut_short)?;
    // The build appends the unpacked size, except to gzip's stream, which ends with it anyway.
    let (stream, size) = payload.split_last_chunk().ok_or_else(cut_short)?;
    let stream = match compression::method(payload) {
        None => return Err(Flaw::NotAKernel("its payload is compressed in no known way")),
        Some(Method::Unsupported(name)) => return Err(Flaw::Compression(name)),
        Some(Method::Gzip) => payload,
        Some(_) => stream,
    };
    let size = u32::from_le_bytes(*size).min(IMAGE_LIMIT) as usize;
    let elf = compression::decompress(stream, size)
        .map_err(|error| damaged(format!("unpacking it failed ({error})")))?;
    if elf.len() != size || !elf.starts_with(&elf::ELFMAG) {
        return Err(damaged("it does not unpack to the ELF file that it announces"));
    }
    Ok(elf)
}
