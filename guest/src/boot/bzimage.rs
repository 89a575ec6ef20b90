//! A bzImage: a header, 16-bit code that is left out here, and a decompressor with the packed kernel in it.
//!
//! The guest runs the decompressor. The host unpacks the kernel too, to read its symbols and types.

use std::ops::Range;

use object::elf;
use symbols::FileBytes;
use tracer::PhysicalAddress;

use super::MIB;
use super::compression::{self, Method};
use super::image::{Flaw, IMAGE_LIMIT, damaged};
use super::zero_page::{HEADER, HEADER_MAGIC, SETUP_HEADER, VERSION};

const SETUP_SECTS: usize = 0x1f1;
/// The distance of the jump over the header.
const HEADER_LENGTH: usize = 0x201;
const XLOADFLAGS: usize = 0x236;
const PAYLOAD_OFFSET: usize = 0x248;
const PAYLOAD_LENGTH: usize = 0x24c;
const PREF_ADDRESS: usize = 0x258;
const INIT_SIZE: usize = 0x260;
/// What follows in `struct boot_params` is not the header's.
const HEADER_LIMIT: usize = 0x290;

const FIRST_VERSION_WITH_PAYLOAD: u32 = 0x0208;
const FIRST_VERSION_WITH_XLOADFLAGS: u32 = 0x020c;
const XLF_KERNEL_64: u32 = 1;
const ENTRY_64: u64 = 0x200;
const SECTOR: usize = 512;

#[derive(Clone)]
pub(crate) struct BzImage {
    file: FileBytes,
    header: Range<usize>,
    code_offset: usize,
    /// What it needs to unpack itself.
    memory: Range<u64>,
}

impl BzImage {
    /// `None` if its decompressor has no 64-bit entry.
    pub(super) fn parse(file: FileBytes) -> Result<Option<Self>, Flaw> {
        if version(&file)? < FIRST_VERSION_WITH_XLOADFLAGS || word(&file, XLOADFLAGS)? & XLF_KERNEL_64 == 0 {
            return Ok(None);
        }
        let (code_offset, start) = (code_offset(&file), u64::from(word(&file, PREF_ADDRESS)?));
        let size = file.len().checked_sub(code_offset).ok_or_else(cut_short)?;
        let memory = start..start + u64::from(word(&file, INIT_SIZE)?).max(size as u64);
        if memory.start < MIB || memory.end > IMAGE_LIMIT.into() {
            return Err(damaged(format!("it asks to be loaded at {start:#x} to {:#x}", memory.end)));
        }
        let header = SETUP_HEADER..HEADER_LIMIT.min(HEADER + usize::from(file[HEADER_LENGTH]));
        Ok(Some(Self { file, header, code_offset, memory }))
    }

    pub(super) fn header(&self) -> &[u8] {
        &self.file[self.header.clone()]
    }

    pub(super) fn code(&self) -> &[u8] {
        &self.file[self.code_offset..]
    }

    pub(super) fn start(&self) -> PhysicalAddress {
        PhysicalAddress(self.memory.start)
    }

    pub(super) fn end(&self) -> PhysicalAddress {
        PhysicalAddress(self.memory.end)
    }

    pub(super) fn entry(&self) -> PhysicalAddress {
        self.start() + ENTRY_64
    }
}

fn cut_short() -> Flaw {
    damaged("it is cut short")
}

fn word(file: &[u8], offset: usize) -> Result<u32, Flaw> {
    let bytes = file.get(offset..).and_then(<[u8]>::first_chunk).ok_or_else(cut_short)?;
    Ok(u32::from_le_bytes(*bytes))
}

fn version(file: &[u8]) -> Result<u32, Flaw> {
    Ok(word(file, VERSION)? & 0xffff)
}

/// For a file that has a [version].
fn code_offset(file: &[u8]) -> usize {
    let setup_sectors = if file[SETUP_SECTS] == 0 { 4 } else { usize::from(file[SETUP_SECTS]) };
    (setup_sectors + 1) * SECTOR
}

pub(super) fn has_header(file: &[u8]) -> bool {
    file.get(HEADER..HEADER + HEADER_MAGIC.len()) == Some(HEADER_MAGIC)
}

/// The ELF file in a bzImage.
pub(super) fn unpack(file: &[u8]) -> Result<Vec<u8>, Flaw> {
    if !has_header(file) {
        return Err(Flaw::NotAKernel("it has neither a bzImage's header nor an ELF file's"));
    }
    if version(file)? < FIRST_VERSION_WITH_PAYLOAD {
        return Err(Flaw::NotAKernel("its boot protocol is older than that of Linux 2.6.26"));
    }
    let start = code_offset(file) + word(file, PAYLOAD_OFFSET)? as usize;
    let payload = file.get(start..start + word(file, PAYLOAD_LENGTH)? as usize).ok_or_else(cut_short)?;
    // The build appends the unpacked size, except to gzip's stream, which ends with it anyway.
    let (stream, size) = payload.split_last_chunk().ok_or_else(cut_short)?;
    let stream = match compression::method(payload) {
        None => return Err(Flaw::NotAKernel("its payload is compressed in no known way")),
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
