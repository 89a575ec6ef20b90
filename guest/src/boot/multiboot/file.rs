//! A Multiboot kernel's file: which of its bytes go where, and where it starts.

use std::ops::Range;

use object::read::elf::{FileHeader, ProgramHeader};
use object::{LittleEndian, elf};

const MAGIC: u32 = 0x1bad_b002;
const VERSION_2_MAGIC: u32 = 0xe852_50d6;
/// The header lies within this much of the file's start.
const SEARCHED: usize = 8192;
/// Aligned modules, a map of memory and a video mode. A loader must refuse any other of the low 16 flags.
const KNOWN_DEMANDS: u32 = 0b111;
/// The header has the addresses itself: the "a.out kludge".
const HAS_ADDRESSES: u32 = 1 << 16;
const CUT_SHORT: &str = "it is cut short; copy or build it again";

/// Bytes of the file, with where they are loaded and where the linker meant them to be.
#[derive(Debug, Clone)]
pub(crate) struct Piece {
    pub(crate) physical: u64,
    pub(crate) linked: u64,
    pub(crate) file: Range<usize>,
}

#[derive(Debug, Clone)]
pub(crate) struct MultibootFile {
    pub(super) entry: u32,
    pub(super) loaded: Vec<Piece>,
    /// All of memory that it takes, also for zeros.
    pub(super) extent: Vec<Range<u64>>,
    /// What is loaded, cut where its link-time addresses are not in a row.
    pub(crate) pieces: Vec<Piece>,
}

struct Segment {
    piece: Piece,
    memory_size: u64,
}

fn words<const N: usize>(bytes: &[u8], offset: usize) -> Option<[u32; N]> {
    Some(bytes.get(offset..)?.as_chunks().0.first_chunk::<N>()?.map(u32::from_le_bytes))
}

/// The first header whose `N` words add up to zero.
fn find<const N: usize>(bytes: &[u8], magic: u32, within: usize) -> Option<usize> {
    (0..within.min(bytes.len())).step_by(4).find(|&offset| {
        words::<N>(bytes, offset)
            .is_some_and(|words| words[0] == magic && words.into_iter().fold(0, u32::wrapping_add) == 0)
    })
}

/// For a file that is no kernel of any kind: what is wrong, if it was meant to be a Multiboot one.
pub(crate) fn near_miss(bytes: &[u8]) -> Option<String> {
    const FARTHEST: usize = 4 << 20;
    if let Some(offset) = find::<3>(bytes, MAGIC, FARTHEST) {
        return Some(format!(
            "its header is at byte {offset}, and must be in the first {SEARCHED}; put it first in the linker \
             script, and link with -n or -z max-page-size=4096"
        ));
    }
    if find::<4>(bytes, VERSION_2_MAGIC, 4 * SEARCHED).is_some() {
        return Some("it has only a Multiboot2 header; add one of version 1, as for QEMU's -kernel".into());
    }
    let offset = memchr::memmem::find(&bytes[..SEARCHED.min(bytes.len())], &MAGIC.to_le_bytes())?;
    Some(match offset % 4 {
        0 => "its header's checksum is wrong; make it -(magic + flags)".into(),
        _ => "its header is not aligned; put it at a multiple of 4 bytes".into(),
    })
}

impl MultibootFile {
    /// `None` if it has no header. An error is a reason with its remedy.
    pub(crate) fn parse(bytes: &[u8]) -> Option<Result<Self, String>> {
        find::<3>(bytes, MAGIC, SEARCHED).map(|header| Self::with_header(bytes, header))
    }

    fn with_header(bytes: &[u8], header: usize) -> Result<Self, String> {
        let [_, flags] = words(bytes, header).ok_or(CUT_SHORT)?;
        if let unknown @ 1.. = flags & 0xffff & !KNOWN_DEMANDS {
            return Err(format!("its header has the flags {unknown:#x}, which mean nothing; clear them"));
        }
        let elf = match bytes {
            [0x7f, b'E', b'L', b'F', 1, ..] => read_elf::<elf::FileHeader32<LittleEndian>>(bytes),
            [0x7f, b'E', b'L', b'F', ..] => read_elf::<elf::FileHeader64<LittleEndian>>(bytes),
            _ => Err("it is no ELF file; give its addresses in its header, and set flag 16".into()),
        };
        let file = match flags & HAS_ADDRESSES {
            0 => elf.and_then(|(entry, segments)| Self::from_elf(entry, segments))?,
            _ => Self::from_header(bytes, header, &elf.map(|(_, segments)| segments).unwrap_or_default())?,
        };
        if !file.extent.iter().any(|range| range.contains(&file.entry.into())) {
            return Err(misplaced_entry(file.entry.into()));
        }
        Ok(file)
    }

    fn from_elf(entry: u64, segments: Vec<Segment>) -> Result<Self, String> {
        // Like GRUB and QEMU, this takes a link-time entry point as well as a physical one.
        let physical = segments.iter().find_map(|Segment { piece, .. }| {
            let offset = entry.checked_sub(piece.linked).filter(|&it| it < piece.file.len() as u64)?;
            piece.physical.checked_add(offset)
        });
        let extent =
            segments.iter().map(|it| it.piece.physical..it.piece.physical.saturating_add(it.memory_size));
        let extent: Vec<_> = extent.collect();
        if let Some(range) = extent.iter().find(|range| range.end > 1 << 32) {
            return Err(format!(
                "it asks to be loaded at {:#x}, beyond 4 GiB; give its sections physical addresses with AT() in \
                 the linker script",
                range.start
            ));
        }
        let entry = u32::try_from(physical.unwrap_or(entry)).map_err(|_| misplaced_entry(entry))?;
        let pieces: Vec<_> = segments.into_iter().map(|segment| segment.piece).collect();
        Ok(Self { entry, loaded: pieces.clone(), extent, pieces })
    }

    /// The `segments` of a file that is ELF too only tell the link-time addresses.
    fn from_header(bytes: &[u8], header: usize, segments: &[Segment]) -> Result<Self, String> {
        let [header_address, start, end, zeros_end, entry] = words(bytes, header + 12).ok_or(CUT_SHORT)?;
        let disordered =
            "the addresses in its header are out of order; check load_addr, load_end_addr and bss_end_addr";
        let offset = header_address.checked_sub(start).and_then(|before| header.checked_sub(before as usize));
        let offset = offset.ok_or(disordered)?;
        let size =
            if end == 0 { bytes.len() - offset } else { end.checked_sub(start).ok_or(disordered)? as usize };
        let (physical, file) = (u64::from(start), offset..offset + size);
        bytes.get(file.clone()).ok_or(CUT_SHORT)?;
        let end = physical + size as u64;
        if zeros_end != 0 && u64::from(zeros_end) < end {
            return Err(disordered.into());
        }
        let overlaps = segments.iter().filter_map(|Segment { piece, .. }| {
            let both = piece.file.start.max(file.start)..piece.file.end.min(file.end);
            (!both.is_empty()).then(|| Piece {
                physical: physical + (both.start - file.start) as u64,
                linked: piece.linked.wrapping_add((both.start - piece.file.start) as u64),
                file: both,
            })
        });
        let loaded = vec![Piece { physical, linked: physical, file: file.clone() }];
        let pieces = if segments.is_empty() { loaded.clone() } else { overlaps.collect() };
        let extent = physical..end.max(zeros_end.into());
        Ok(Self { entry, loaded, extent: vec![extent], pieces })
    }
}

fn misplaced_entry(entry: u64) -> String {
    format!("its entry point, {entry:#x}, lies outside it; check ENTRY in the linker script")
}

fn read_elf<Header: FileHeader<Endian = LittleEndian>>(bytes: &[u8]) -> Result<(u64, Vec<Segment>), String> {
    let damaged = |error: object::Error| format!("it is damaged ({error}); copy or build it again");
    let header = Header::parse(bytes).map_err(damaged)?;
    if ![elf::EM_386, elf::EM_X86_64].contains(&header.e_machine(LittleEndian)) {
        return Err("it is built for another kind of CPU; build it for x86".into());
    }
    let mut segments = Vec::new();
    for segment in header.program_headers(LittleEndian, bytes).map_err(damaged)? {
        let (offset, size) = segment.file_range(LittleEndian);
        let memory_size = size.max(segment.p_memsz(LittleEndian).into());
        if segment.p_type(LittleEndian) != elf::PT_LOAD || memory_size == 0 {
            continue;
        }
        let offset = if size == 0 { 0 } else { offset };
        let [start, end] =
            [offset, offset.saturating_add(size)].map(|it| usize::try_from(it).unwrap_or(usize::MAX));
        bytes.get(start..end).ok_or(CUT_SHORT)?;
        let (physical, linked) = (segment.p_paddr(LittleEndian).into(), segment.p_vaddr(LittleEndian).into());
        segments.push(Segment { piece: Piece { physical, linked, file: start..end }, memory_size });
    }
    if segments.is_empty() {
        return Err("it has nothing to load; link it first".into());
    }
    Ok((header.e_entry(LittleEndian).into(), segments))
}
