//! `struct boot_params`: what a boot loader tells the kernel.

use std::ops::Range;

use tracer::PhysicalAddress;

use super::{ACPI_TABLES, COMMAND_LINE, MIB};

const ACPI_RSDP_ADDR: usize = 0x070;
const E820_ENTRIES: usize = 0x1e8;
pub(super) const SETUP_HEADER: usize = 0x1f1;
const BOOT_FLAG: usize = 0x1fe;
pub(super) const HEADER: usize = 0x202;
pub(super) const VERSION: usize = 0x206;
const TYPE_OF_LOADER: usize = 0x210;
const LOADFLAGS: usize = 0x211;
const RAMDISK_IMAGE: usize = 0x218;
const RAMDISK_SIZE: usize = 0x21c;
const CMD_LINE_PTR: usize = 0x228;
const KERNEL_ALIGNMENT: usize = 0x230;
const E820_TABLE: usize = 0x2d0;
const E820_ENTRY_SIZE: usize = 20;

pub(super) const HEADER_MAGIC: &[u8] = b"HdrS";
const UNKNOWN_LOADER: u8 = 0xff;
const LOADED_HIGH: u8 = 1;
const USABLE: u32 = 1;
const RESERVED: u32 = 2;

/// What a PC keeps for its firmware and its video memory.
const LEGACY_HOLE: Range<u64> = 0x9_fc00..MIB;

/// `header` is a bzImage's own. All addresses are below 4 GiB.
pub(super) fn build(
    header: Option<&[u8]>,
    ram: impl Iterator<Item = Range<u64>>,
    initramfs: PhysicalAddress,
    initramfs_size: u64,
) -> Vec<u8> {
    let mut page = vec![0; 4096];
    let mut put = |offset: usize, value: &[u8]| page[offset..][..value.len()].copy_from_slice(value);
    put(BOOT_FLAG, &[0x55, 0xaa]);
    put(HEADER, HEADER_MAGIC);
    put(VERSION, &0x020f_u16.to_le_bytes());
    put(KERNEL_ALIGNMENT, &(2 * MIB).to_le_bytes()[..4]);
    put(SETUP_HEADER, header.unwrap_or_default());
    put(TYPE_OF_LOADER, &[UNKNOWN_LOADER]);
    put(LOADFLAGS, &[LOADED_HIGH]);
    put(CMD_LINE_PTR, &COMMAND_LINE.0.to_le_bytes()[..4]);
    put(ACPI_RSDP_ADDR, &ACPI_TABLES.0.to_le_bytes());
    if initramfs_size != 0 {
        put(RAMDISK_IMAGE, &initramfs.0.to_le_bytes()[..4]);
        put(RAMDISK_SIZE, &initramfs_size.to_le_bytes()[..4]);
    }
    let low = [(0..LEGACY_HOLE.start, USABLE), (LEGACY_HOLE, RESERVED)];
    let rest = ram.map(|range| (range.start.max(LEGACY_HOLE.end)..range.end, USABLE));
    for (index, (range, kind)) in (0_u8..).zip(low.into_iter().chain(rest)) {
        let entry = E820_TABLE + usize::from(index) * E820_ENTRY_SIZE;
        put(entry, &range.start.to_le_bytes());
        put(entry + 8, &(range.end - range.start).to_le_bytes());
        put(entry + 16, &kind.to_le_bytes());
        put(E820_ENTRIES, &[index + 1]);
    }
    page
}
