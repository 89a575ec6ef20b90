//! What the 64-bit boot protocol wants of the CPU: flat segments, and memory mapped to itself.

use tracer::{LongModeEntry, OutsideRam, PAGE_SIZE, PhysicalAddress, Ram, VirtualAddress};

use super::{GDT, PAGE_TABLES};

/// Selector 0x10 is 64-bit code, and 0x18 data.
const DESCRIPTORS: [u64; 4] = [0, 0, 0x00af_9b00_0000_ffff, 0x00cf_9300_0000_ffff];

const PRESENT_AND_WRITABLE: u64 = 0b11;
const LARGE_PAGE: u64 = 1 << 7;
const MAPPED_GIB: u64 = 4;

pub(super) fn prepare(ram: &mut Ram, entry: PhysicalAddress) -> Result<LongModeEntry, OutsideRam> {
    let table = |index: u64| PAGE_TABLES + index * PAGE_SIZE;
    write_words(ram, GDT, DESCRIPTORS)?;
    write_words(ram, table(0), [table(1).0 | PRESENT_AND_WRITABLE])?;
    write_words(ram, table(1), (0..MAPPED_GIB).map(|gib| table(2 + gib).0 | PRESENT_AND_WRITABLE))?;
    write_words(
        ram,
        table(2),
        (0..MAPPED_GIB * 512).map(|page| page << 21 | LARGE_PAGE | PRESENT_AND_WRITABLE),
    )?;
    Ok(LongModeEntry {
        ip: VirtualAddress(entry.0),
        page_table: table(0),
        gdt: VirtualAddress(GDT.0),
        gdt_limit: 4 * 8 - 1,
    })
}

fn write_words(
    ram: &mut Ram,
    address: PhysicalAddress,
    words: impl IntoIterator<Item = u64>,
) -> Result<(), OutsideRam> {
    ram.write(address, &words.into_iter().flat_map(u64::to_le_bytes).collect::<Vec<_>>())
}
