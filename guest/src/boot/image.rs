//! A kernel's file: a vmlinux, the bzImage that has one compressed inside, or a Multiboot kernel.

use std::ops::Range;
use std::path::Path;

use object::read::elf::{ElfFile64, FileHeader, ProgramHeader};
use object::{LittleEndian, Object, ObjectSection, elf};
use symbols::FileBytes;
use tracer::PhysicalAddress;

use super::bzimage::{self, BzImage};
use super::multiboot::{self, MultibootFile};
use super::{BootError, MIB};

/// The kernel's own address space has this much room for its image.
pub(super) const IMAGE_LIMIT: u32 = 1 << 30;
const KERNEL_ADDRESSES: u64 = 0xffff_ffff_8000_0000;
const BANNER_START: &str = "Linux version ";
const MULTIBOOT: &str = "Multiboot";

/// A kernel as an ELF file, unpacked if it came as a bzImage.
#[derive(Clone)]
pub struct KernelImage {
    elf: FileBytes,
    banner: String,
    build_id: Vec<u8>,
    entry: PhysicalAddress,
    segments: Vec<Segment>,
    bzimage: Option<BzImage>,
    uses_decompressor: bool,
    multiboot: Option<MultibootFile>,
}

#[derive(Clone)]
struct Segment {
    memory: Range<u64>,
    file: Range<usize>,
}

/// A [`BootError`] that lacks only the file's name.
pub(super) enum Flaw {
    NotAKernel(&'static str),
    Damaged(String),
}

impl Flaw {
    fn of_file(self, path: &Path) -> BootError {
        match self {
            Self::NotAKernel(reason) => BootError::NotAKernel { path: path.to_owned(), reason },
            Self::Damaged(reason) => BootError::Damaged { path: path.to_owned(), reason },
        }
    }
}

fn map(path: &Path) -> Result<FileBytes, BootError> {
    FileBytes::map(path).map_err(|source| BootError::Read { path: path.to_owned(), source })
}

pub(super) fn damaged(reason: impl ToString) -> Flaw {
    Flaw::Damaged(reason.to_string())
}

impl KernelImage {
    pub fn read(path: &Path) -> Result<Self, BootError> {
        let file = map(path)?;
        let refuse = |reason| BootError::Multiboot { path: path.to_owned(), reason };
        if let Some(multiboot) = MultibootFile::parse(&file) {
            return Ok(Self::of_multiboot(&file, multiboot.map_err(refuse)?));
        }
        Self::read_linux(path, file.clone()).map_err(|error| match error {
            BootError::NotAKernel { .. } => multiboot::near_miss(&file).map_or(error, refuse),
            _ => error,
        })
    }

    /// It takes a copy, since such a kernel is soon built again. Few have a build id, so the banner has a hash.
    fn of_multiboot(file: &[u8], multiboot: MultibootFile) -> Self {
        Self {
            elf: FileBytes::new(file.to_vec()),
            banner: format!("{MULTIBOOT} kernel {}", blake3::hash(file)),
            build_id: symbols::ElfLayout::parse(file).ok().and_then(|it| it.build_id).unwrap_or_default(),
            entry: PhysicalAddress(0),
            segments: Vec::new(),
            bzimage: None,
            uses_decompressor: false,
            multiboot: Some(multiboot),
        }
    }

    /// Whether it is a Multiboot kernel, of which nothing is assumed, rather than Linux.
    pub fn is_bare(&self) -> bool {
        self.multiboot.is_some()
    }

    pub(crate) fn multiboot(&self) -> Option<&MultibootFile> {
        self.multiboot.as_ref()
    }

    fn read_linux(path: &Path, file: FileBytes) -> Result<Self, BootError> {
        if file.starts_with(&elf::ELFMAG) {
            return Self::parse(file).map_err(|flaw| flaw.of_file(path));
        }
        let unpacked = bzimage::unpack(&file).map(FileBytes::new).and_then(Self::parse);
        unpacked.map_err(|flaw| flaw.of_file(path))?.packed_in(path)
    }

    /// Has it boot from the bzImage that it was unpacked from.
    pub(crate) fn packed_in(self, path: &Path) -> Result<Self, BootError> {
        Ok(Self { bzimage: BzImage::parse(map(path)?).map_err(|flaw| flaw.of_file(path))?, ..self })
    }

    /// `None` if the ELF file itself is loaded.
    pub(crate) fn bzimage(&self) -> Option<&BzImage> {
        self.bzimage.as_ref().filter(|_| self.uses_decompressor)
    }

    pub(crate) fn use_decompressor(&mut self, wanted: bool) {
        self.uses_decompressor = wanted;
    }

    /// The ELF file, with its link-time addresses.
    pub fn elf(&self) -> &[u8] {
        &self.elf
    }

    /// The same bytes, to keep.
    pub fn elf_bytes(&self) -> FileBytes {
        self.elf.clone()
    }

    /// What `uname -r` prints.
    pub fn release(&self) -> &str {
        if self.is_bare() { MULTIBOOT } else { release_in(&self.banner).unwrap_or_default() }
    }

    /// The line in `/proc/version`.
    pub fn banner(&self) -> &str {
        &self.banner
    }

    /// Empty if the kernel has none.
    pub fn build_id(&self) -> &[u8] {
        &self.build_id
    }

    pub(crate) fn entry(&self) -> PhysicalAddress {
        self.entry
    }

    pub(crate) fn segments(&self) -> impl Iterator<Item = (PhysicalAddress, &[u8])> {
        self.segments
            .iter()
            .map(|segment| (PhysicalAddress(segment.memory.start), &self.elf[segment.file.clone()]))
    }

    pub(crate) fn end(&self) -> PhysicalAddress {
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
        Ok(Self {
            elf: bytes,
            banner,
            build_id,
            entry,
            segments,
            bzimage: None,
            uses_decompressor: true,
            multiboot: None,
        })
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
    FileBytes::map(path).is_ok_and(|file| bzimage::has_header(&file) && !file.starts_with(&elf::ELFMAG))
}
