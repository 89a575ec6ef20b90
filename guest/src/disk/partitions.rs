//! A disk's partitions, from its GPT or MBR, numbered as Linux numbers them.

use super::{Disk, DiskError, Result, SECTOR, field};

const PROTECTIVE: u8 = 0xee;
const EXTENDED: [u8; 3] = [0x05, 0x0f, 0x85];
/// Linux's limit, which also ends a chain of logical partitions that is a loop.
const MOST_PARTITIONS: usize = 255;
const GPT_ENTRY: usize = 128;
const MOST_GPT_ENTRIES: usize = 32 << 10;
/// From the Discoverable Partitions Specification.
const X86_64_ROOT: &str = "4f68bce3-e8cd-4db1-96e7-fbcaf984b709";

#[derive(Default)]
pub(super) struct Partition {
    pub(super) number: usize,
    /// In sectors.
    pub(super) start: u64,
    pub(super) sectors: u64,
    /// As `PARTUUID=` and `PARTLABEL=` have them.
    pub(super) uuid: String,
    pub(super) label: String,
    pub(super) is_marked_as_root: bool,
}

/// Empty for a disk without a table.
pub(super) fn read(disk: &Disk) -> Result<Vec<Partition>> {
    let Some((id, entries)) = boot_record(disk, 0)? else { return Ok(Vec::new()) };
    if entries.iter().any(|entry| entry.kind == PROTECTIVE) {
        return gpt(disk);
    }
    let partition = |number, base: u64, entry: &Entry| Partition {
        number,
        start: base + entry.start,
        sectors: entry.sectors,
        uuid: format!("{id:08x}-{number:02x}"),
        ..Partition::default()
    };
    let primary = (1..).zip(&entries).filter(|(_, entry)| entry.has_data());
    let mut partitions: Vec<_> = primary.map(|(number, entry)| partition(number, 0, entry)).collect();
    let mut numbers = 5..;
    for extended in entries.iter().filter(|entry| entry.is_link()) {
        let mut sector = extended.start;
        for _ in 0..MOST_PARTITIONS {
            let Some((_, entries)) = boot_record(disk, sector)? else { break };
            let logical = entries.iter().filter(|entry| entry.has_data()).zip(&mut numbers);
            partitions.extend(logical.map(|(entry, number)| partition(number, sector, entry)));
            let Some(link) = entries.iter().find(|entry| entry.is_link()) else { break };
            sector = extended.start + link.start;
        }
    }
    Ok(partitions)
}

struct Entry {
    kind: u8,
    start: u64,
    sectors: u64,
}

impl Entry {
    fn has_data(&self) -> bool {
        self.sectors != 0 && !self.is_link()
    }

    fn is_link(&self) -> bool {
        self.sectors != 0 && EXTENDED.contains(&self.kind)
    }
}

/// The disk's id and the four entries, if the sector is a boot record.
fn boot_record(disk: &Disk, sector: u64) -> Result<Option<(u32, [Entry; 4])>> {
    let mut bytes = [0; 512];
    disk.read(sector * SECTOR, &mut bytes)?;
    let (word, places) = (|at| u32::from_le_bytes(field(&bytes, at)), [446, 462, 478, 494]);
    let is_record = bytes.ends_with(&[0x55, 0xaa]) && places.iter().all(|&at| bytes[at] & 0x7f == 0);
    let entry =
        |at: usize| Entry { kind: bytes[at + 4], start: word(at + 8).into(), sectors: word(at + 12).into() };
    Ok(is_record.then(|| (word(440), places.map(entry))))
}

fn gpt(disk: &Disk) -> Result<Vec<Partition>> {
    let damaged = || DiskError::Damaged {
        path: disk.path().to_owned(),
        problem: "its GPT fails its checks".to_owned(),
    };
    let mut header = [0; 512];
    disk.read(SECTOR, &mut header)?;
    let [length, checksum, count, entry_size, entries_checksum] =
        [12, 16, 80, 84, 88].map(|at| u32::from_le_bytes(field(&header, at)));
    header[16..20].fill(0);
    let first = u64::from_le_bytes(field(&header, 72));
    if !header.starts_with(b"EFI PART")
        || header.get(..length as usize).map(crc32fast::hash) != Some(checksum)
        || entry_size as usize != GPT_ENTRY
        || count as usize > MOST_GPT_ENTRIES
        || first >= disk.sectors()
    {
        return Err(damaged());
    }
    let mut entries = vec![0; count as usize * GPT_ENTRY];
    disk.read(first * SECTOR, &mut entries)?;
    if crc32fast::hash(&entries) != entries_checksum {
        return Err(damaged());
    }
    let partition = |(number, entry): (usize, &[u8])| {
        let [start, last] = [32, 40].map(|at| u64::from_le_bytes(field(entry, at)));
        let name = entry[56..]
            .chunks(2)
            .map(|pair| u16::from_le_bytes(field(pair, 0)))
            .take_while(|&unit| unit != 0);
        Partition {
            number,
            start,
            sectors: last.saturating_add(1).saturating_sub(start),
            uuid: guid(field(entry, 16)),
            label: String::from_utf16_lossy(&name.collect::<Vec<_>>()),
            is_marked_as_root: guid(field(entry, 0)) == X86_64_ROOT,
        }
    };
    let used =
        (1..=MOST_PARTITIONS).zip(entries.chunks(GPT_ENTRY)).filter(|(_, entry)| entry[..16] != [0; 16]);
    Ok(used.map(partition).collect())
}

/// The first three fields of a GUID are little-endian.
fn guid(mut bytes: [u8; 16]) -> String {
    [0..4, 4..6, 6..8].into_iter().for_each(|range| bytes[range].reverse());
    uuid(bytes)
}

pub(super) fn uuid(bytes: [u8; 16]) -> String {
    let digits = format!("{:032x}", u128::from_be_bytes(bytes));
    [0..8, 8..12, 12..16, 16..20, 20..32].map(|range| &digits[range]).join("-")
}
