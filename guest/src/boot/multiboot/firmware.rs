//! What a PC's firmware leaves in memory: its data area, a GDT, and the tables of ACPI and of the MultiProcessor
//! specification. There are no services: each call of the BIOS fails as one that it does not know.

use std::ops::Range;

use acpi_tables::sdt::Sdt;
use tracer::devices::layout::{self, pc};
use tracer::{OutsideRam, PhysicalAddress, Ram};

use super::super::{ACPI_TABLES, MIB, acpi};
use super::low_words;

/// From the extended data area on, over the screen, to the end of the ROM.
pub(super) const AREA: Range<u64> = 0x9_fc00..MIB;
pub(super) const ROM: u64 = ACPI_TABLES.0;
/// Its address and limit.
pub(super) const GDT: (u32, u16) = (0xf_e000, 3 * 8 - 1);
const DESCRIPTORS: [u64; 3] = [0, 0x00cf_9b00_0000_ffff, 0x00cf_9300_0000_ffff];
const MULTIPROCESSOR_TABLES: u64 = 0xf_0000;

/// `iret`, and then `mov $0x86, %ah; stc; lret $2`.
const HANDLERS: (u64, [u8; 7]) = (0xf_ff53, [0xcf, 0xb4, 0x86, 0xf9, 0xca, 2, 0]);
const SERVICES: Range<u64> = 0x10..0x1b;

/// The 8259's lines, other than its cascade, with the I/O APIC's input for each.
fn isa_lines() -> impl Iterator<Item = (u8, u8)> {
    let input = |line| if line == pc::TIMER_INTERRUPT { pc::TIMER_INPUT } else { line };
    (0..16).filter(|&line| line != pc::TIMER_INPUT).map(move |line| (line, input(line)))
}

pub(super) fn install(ram: &mut Ram, cpus: u8) -> Result<(), OutsideRam> {
    let handler = |vector| (0xf000 << 16 | HANDLERS.0 & 0xffff) + u64::from(SERVICES.contains(&vector));
    let half = |value: u64| value.to_le_bytes()[..2].to_vec();
    let parts = [
        (0, low_words(&(0..256).map(handler).collect::<Vec<_>>())),
        (0x400, half(layout::SERIAL_PORTS.start.into())),
        (0x40e, half(AREA.start >> 4)),
        // An FPU, a colour screen and a serial port.
        (0x410, half(0x222)),
        (0x413, half(AREA.start >> 10)),
        // Text mode 3 with 80 columns, and the port of its controller.
        (0x449, vec![3, 80]),
        (0x463, half(0x3d4)),
        (ROM, acpi_tables(cpus)),
        (MULTIPROCESSOR_TABLES, multiprocessor_tables(cpus)),
        (pc::FACS_ADDRESS.into(), [&b"FACS"[..], &low_words(&[64])].concat()),
        (GDT.0.into(), DESCRIPTORS.into_iter().flat_map(u64::to_le_bytes).collect()),
        (HANDLERS.0, HANDLERS.1.into()),
    ];
    parts.iter().try_for_each(|(address, bytes)| ram.write(PhysicalAddress(*address), bytes))
}

/// Sets the byte at `offset` so that all add up to zero.
fn with_checksum(mut bytes: Vec<u8>, offset: usize) -> Vec<u8> {
    bytes[offset] = bytes.iter().fold(bytes[offset], |sum, &byte| sum.wrapping_sub(byte));
    bytes
}

/// Those of ACPI 1.0, which every kernel can read, starting with the RSDP.
fn acpi_tables(cpus: u8) -> Vec<u8> {
    const RSDP_SIZE: usize = 20;
    let mut bytes = vec![0; RSDP_SIZE];
    let mut append = |table: Sdt| {
        bytes.resize(bytes.len().next_multiple_of(16), 0);
        let address = ROM + bytes.len() as u64;
        bytes.extend(table.as_slice());
        address
    };
    let dsdt = append(acpi::dsdt(cpus, &[("_S3_", pc::SLEEP_TYPE_SUSPEND), ("_S5_", pc::SLEEP_TYPE_OFF)]));
    let listed = [append(table(b"FACP", &fadt(dsdt))), append(table(b"APIC", &madt(cpus)))];
    let rsdt = append(table(b"RSDT", &low_words(&listed)));
    let rsdp = with_checksum([&b"RSD PTR \0"[..], &acpi::OEM, &[0], &low_words(&[rsdt])].concat(), 8);
    bytes[..RSDP_SIZE].copy_from_slice(&rsdp);
    bytes
}

const HEADER_SIZE: u8 = 36;

fn table(signature: &[u8; 4], body: &[u8]) -> Sdt {
    let mut table = Sdt::new(*signature, HEADER_SIZE.into(), 1, acpi::OEM, acpi::TABLE_ID, acpi::REVISION);
    table.append_slice(body);
    table
}

fn fadt(dsdt: u64) -> Vec<u8> {
    /// `wbinvd` and `hlt` work, and there is no sleep button.
    const FLAGS: u8 = 0b10_0101;
    /// Too long to be of use, which says that there is no such state.
    const C2_AND_C3_LATENCY: [u8; 4] = [0xff, 0x0f, 0xff, 0x0f];
    let mut bytes = vec![0; 116];
    let mut put = |offset: usize, value: &[u8]| bytes[offset..][..value.len()].copy_from_slice(value);
    put(36, &low_words(&[pc::FACS_ADDRESS.into(), dsdt]));
    put(46, &[pc::ACPI_INTERRUPT]);
    put(56, &pc::ACPI_PORTS.start.to_le_bytes());
    put(64, &pc::ACPI_CONTROL_PORT.to_le_bytes());
    put(76, &pc::ACPI_TIMER_PORT.to_le_bytes());
    // The lengths of those three, and of one that there is not.
    put(88, &[4, 2, 0, 4]);
    put(96, &C2_AND_C3_LATENCY);
    put(108, &[layout::CLOCK_CENTURY]);
    put(112, &[FLAGS]);
    bytes.split_off(HEADER_SIZE.into())
}

fn madt(cpus: u8) -> Vec<u8> {
    const HAS_8259: u64 = 1;
    const LEVEL_HIGH: u8 = 0b1101;
    let mut bytes = low_words(&[layout::LOCAL_APIC_ADDRESS.into(), HAS_8259]);
    bytes.extend((0..cpus).flat_map(|cpu| [0, 8, cpu, cpu, 1, 0, 0, 0]));
    bytes.extend([1, 12, 0, 0].into_iter().chain(low_words(&[layout::IO_APIC_ADDRESS.into(), 0])));
    for (line, input, flags) in
        [(pc::TIMER_INTERRUPT, pc::TIMER_INPUT, 0), (pc::ACPI_INTERRUPT, pc::ACPI_INTERRUPT, LEVEL_HIGH)]
    {
        bytes.extend([2, 10, 0, line, input, 0, 0, 0, flags, 0]);
    }
    bytes
}

/// The floating pointer, and the configuration table that follows it.
fn multiprocessor_tables(cpus: u8) -> Vec<u8> {
    const VERSION_1_4: u8 = 4;
    const TABLE_HEADER_SIZE: usize = 44;
    let processor = |cpu: u8| [&[0, cpu, 0x14, if cpu == 0 { 0b11 } else { 0b01 }][..], &[0; 16]].concat();
    let mut entries: Vec<_> = (0..cpus).map(processor).collect();
    entries.push(b"\x01\0ISA   ".into());
    entries.push([[2, 0, 0x11, 1], layout::IO_APIC_ADDRESS.to_le_bytes()].concat());
    entries.extend(isa_lines().map(|(line, input)| vec![3, 0, 0, 0, 0, line, 0, input]));
    // The 8259 is at the first CPU's LINT0, and NMI at each one's LINT1.
    entries.extend([vec![4, 3, 0, 0, 0, 0, 0, 0], vec![4, 1, 0, 0, 0, 0, 0xff, 1]]);
    let (count, entries) = (entries.len().to_le_bytes(), entries.concat());
    let table = [
        &b"PCMP"[..],
        &(TABLE_HEADER_SIZE + entries.len()).to_le_bytes()[..2],
        &[VERSION_1_4, 0],
        b"RINGCOV PC          \0\0\0\0\0\0",
        &count[..2],
        &low_words(&[layout::LOCAL_APIC_ADDRESS.into(), 0]),
        &entries,
    ];
    let pointer = [&b"_MP_"[..], &low_words(&[MULTIPROCESSOR_TABLES + 16]), &[1, VERSION_1_4], &[0; 6]];
    [with_checksum(pointer.concat(), 10), with_checksum(table.concat(), 7)].concat()
}
