//! A snapshot's file: a header page, the pages of RAM that are not zero, then the other sections.
//!
//! RAM lies page-aligned and uncompressed, so that it can be mapped instead of read.

use std::fs::File;
use std::io::{self, BufWriter, Seek, SeekFrom, Write};
use std::os::unix::fs::FileExt;
use std::thread;

use zerocopy::{FromBytes, FromZeros, Immutable, IntoBytes};

const MAGIC: [u8; 16] = *b"ringcov snapshot";
const VERSION: u32 = 1;
pub(super) const RAM_OFFSET: u64 = 4096;
/// Small enough to stay in the host's cache between being read and being summed.
const CHECKED_AT_ONCE: usize = 128 << 10;

pub(super) type Key = [u8; 32];
pub(super) const SECTIONS: usize = 3;

#[derive(FromBytes, IntoBytes, Immutable)]
#[repr(C)]
struct Header {
    magic: [u8; 16],
    version: u32,
    /// The CRC-32 of all that follows the header's page.
    checksum: u32,
    key: Key,
    ram_length: u64,
    section_lengths: [u64; SECTIONS],
}

impl Header {
    fn body_length(&self) -> Option<u64> {
        self.section_lengths.into_iter().try_fold(self.ram_length, u64::checked_add)
    }
}

pub(super) fn write(file: &File, key: Key, ram: &[&[u8]], sections: [&[u8]; SECTIONS]) -> io::Result<()> {
    let mut body = BufWriter::new(file);
    body.seek(SeekFrom::Start(RAM_OFFSET))?;
    let mut checksum = crc32fast::Hasher::new();
    for part in ram.iter().chain(&sections) {
        checksum.update(part);
        body.write_all(part)?;
    }
    body.flush()?;
    let header = Header {
        magic: MAGIC,
        version: VERSION,
        checksum: checksum.finalize(),
        key,
        ram_length: ram.iter().map(|part| part.len() as u64).sum(),
        section_lengths: sections.map(|section| section.len() as u64),
    };
    file.write_all_at(header.as_bytes(), 0)
}

/// The sections of a file that is whole and was made for `key`.
pub(super) fn read(file: &File, key: Key) -> Option<[Vec<u8>; SECTIONS]> {
    let mut header = Header::new_zeroed();
    file.read_exact_at(header.as_mut_bytes(), 0).ok()?;
    let length = file.metadata().ok()?.len().checked_sub(RAM_OFFSET)?;
    if (header.magic, header.version, header.key) != (MAGIC, VERSION, key) || header.body_length()? != length
    {
        return None;
    }
    let (mut checksum, rest) = thread::scope(|scope| {
        let rest = scope.spawn(|| sum(file, RAM_OFFSET + length / 2, RAM_OFFSET + length));
        Some((sum(file, RAM_OFFSET, RAM_OFFSET + length / 2)?, rest.join().ok()??))
    })?;
    checksum.combine(&rest);
    if checksum.finalize() != header.checksum {
        return None;
    }
    let mut sections = [const { Vec::new() }; SECTIONS];
    let mut offset = RAM_OFFSET + header.ram_length;
    for (section, length) in sections.iter_mut().zip(header.section_lengths) {
        section.resize(length.try_into().ok()?, 0);
        file.read_exact_at(section, offset).ok()?;
        offset += length;
    }
    Some(sections)
}

/// Reads through a buffer, since pages of a mapping would count as this process's memory.
fn sum(file: &File, start: u64, end: u64) -> Option<crc32fast::Hasher> {
    let mut checksum = crc32fast::Hasher::new();
    let mut buffer = vec![0; CHECKED_AT_ONCE];
    for offset in (start..end).step_by(CHECKED_AT_ONCE) {
        buffer.truncate((end - offset).try_into().ok()?);
        file.read_exact_at(&mut buffer, offset).ok()?;
        checksum.update(&buffer);
    }
    Some(checksum)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_change_to_any_byte_that_matters_is_noticed() {
        let (key, sections) = ([7; 32], [&b"one"[..], b"", b"three"]);
        let file = tempfile::tempfile().unwrap();
        write(&file, key, &[&[1; 300], &[2; 200]], sections).unwrap();
        assert_eq!(read(&file, key), Some(sections.map(<[u8]>::to_vec)));
        assert_eq!(read(&file, [8; 32]), None);

        let length = file.metadata().unwrap().len();
        for offset in (0..size_of::<Header>() as u64).chain(RAM_OFFSET..length) {
            let mut byte = [0];
            file.read_exact_at(&mut byte, offset).unwrap();
            file.write_all_at(&[byte[0] ^ 1], offset).unwrap();
            assert_eq!(read(&file, key), None, "byte {offset}");
            file.write_all_at(&byte, offset).unwrap();
        }
        file.set_len(length - 1).unwrap();
        assert_eq!(read(&file, key), None);
    }
}
