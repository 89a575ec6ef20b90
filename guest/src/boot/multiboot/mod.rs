//! Loading a kernel by version 0.6.96 of the Multiboot specification.
//!
//! Where that leaves a choice, things go where QEMU's `-kernel` puts them, since kernels come to depend on it.

mod file;
mod firmware;
mod modules;

use std::ops::Range;

use tracer::{Gpr, Machine, PAGE_SIZE, PhysicalAddress, VirtualAddress};

pub(crate) use self::file::{MultibootFile, Piece, near_miss};
pub(crate) use self::modules::pack_modules;
use super::{BootError, MIB};

const BOOTED: u32 = 0x2bad_b002;
const LOADER_NAME: &str = "ringcov";
/// The sizes and map of memory, the boot device, the command line, modules and the loader's name.
const GIVEN_FIELDS: u32 = 0b10_0100_1111;
/// The first partition of the first hard disk.
const BOOT_DEVICE: u32 = 0x8000_ffff;

const STACK_TOP: u64 = 0x7000;
/// Unless the kernel is there. The page then follows it.
const MEMORY_MAP: u64 = 0x9000;
/// In the page of the map.
const INFORMATION: u64 = 0x500;
const MODULE_ENTRY_SIZE: usize = 16;
const USABLE: u32 = 1;
const RESERVED: u32 = 2;

/// Loads a kernel into a new machine that has a PC's devices. `modules` are [packed](pack_modules).
pub(super) fn load(
    machine: &mut Machine,
    (file, bytes): (&MultibootFile, &[u8]),
    modules: &[u8],
    command_line: &str,
) -> Result<(), BootError> {
    let overlap = |taken: Range<u64>| {
        file.extent.iter().find(|range| range.start < taken.end && taken.start < range.end)
    };
    if let Some(range) = overlap(firmware::AREA) {
        return Err(BootError::OverFirmware { kernel: range.clone(), taken: firmware::AREA });
    }
    let modules = modules::unpack(modules);
    // The list of modules and all text follow the kernel, and the modules follow those.
    let start = file.extent.iter().map(|range| range.end).fold(MIB, u64::max).next_multiple_of(PAGE_SIZE);
    let (map_page, start) = match overlap(MEMORY_MAP..MEMORY_MAP + PAGE_SIZE) {
        None => (MEMORY_MAP, start),
        Some(_) => (start, start + PAGE_SIZE),
    };
    let mut list = vec![0; MODULE_ENTRY_SIZE * modules.len()];
    let mut add_text = |text: &[u8]| {
        let address = start + list.len() as u64;
        list.extend(text.iter().chain(&[0]));
        address
    };
    let texts: Vec<_> = modules.iter().map(|module| add_text(module.text)).collect();
    let [command_line, loader_name] = [command_line, LOADER_NAME].map(|text| add_text(text.as_bytes()));
    let mut end = start + list.len() as u64;
    let mut places = Vec::new();
    for ((module, text), entry) in modules.iter().zip(texts).zip(list.chunks_mut(MODULE_ENTRY_SIZE)) {
        let place = end.next_multiple_of(PAGE_SIZE);
        end = place + module.content.len() as u64;
        entry.copy_from_slice(&low_words(&[place, end, text, 0]));
        places.push((place, module.content));
    }

    let (cpus, ram) = (machine.cpus(), machine.ram_mut());
    let low_end = ram.ranges().next().map_or(0, |range| range.end);
    if end > tracer::devices::layout::PCI_MEMORY.start.into() {
        return Err(BootError::BeyondLowMemory(end));
    } else if end > low_end {
        return Err(BootError::TooLittleMemory { given: low_end / MIB, needed: end.div_ceil(MIB) });
    }
    firmware::install(ram, cpus)?;
    let map = memory_map(ram.ranges());
    let mut information = [0; 17];
    information[..7].copy_from_slice(&[
        GIVEN_FIELDS.into(),
        firmware::AREA.start >> 10,
        (low_end - MIB) >> 10,
        BOOT_DEVICE.into(),
        command_line,
        modules.len() as u64,
        start,
    ]);
    (information[11], information[12], information[16]) = (map.len() as u64, map_page, loader_name);
    let information = low_words(&information);
    let own = [(start, &list[..]), (map_page, &map), (map_page + INFORMATION, &information)];
    let kernel = file.loaded.iter().map(|piece| (piece.physical, &bytes[piece.file.clone()]));
    for (address, bytes) in kernel.chain(own).chain(places) {
        ram.write(PhysicalAddress(address), bytes)?;
    }
    machine.enter_protected_mode(file.entry);
    machine.set_gdt(VirtualAddress(firmware::GDT.0.into()), firmware::GDT.1);
    machine.set_gpr(Gpr::Rax, BOOTED.into());
    machine.set_gpr(Gpr::Rbx, map_page + INFORMATION);
    machine.set_gpr(Gpr::Rsp, STACK_TOP);
    Ok(())
}

fn memory_map(ram: impl Iterator<Item = Range<u64>>) -> Vec<u8> {
    const ENTRY_SIZE: u32 = 20;
    let Range { start, end } = firmware::AREA;
    let low = [(0..start, USABLE), (start..0xa_0000, RESERVED), (firmware::ROM..end, RESERVED)];
    let rest = ram.map(|range| (range.start.max(end)..range.end, USABLE));
    let entry = |(range, kind): (Range<u64>, u32)| {
        let place = [range.start, range.end - range.start].map(u64::to_le_bytes);
        [&ENTRY_SIZE.to_le_bytes(), place.as_flattened(), &kind.to_le_bytes()].concat()
    };
    low.into_iter().chain(rest).flat_map(entry).collect()
}

/// 32 bits of each.
fn low_words(words: &[u64]) -> Vec<u8> {
    words.iter().flat_map(|word| word.to_le_bytes().into_iter().take(4)).collect()
}
