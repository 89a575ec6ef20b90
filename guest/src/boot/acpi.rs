//! The ACPI tables. They describe a hardware-reduced platform, so the kernel looks for no 8259, PIT
//! or power-management timer, and uses only the devices that the DSDT names.

use std::ops::Range;

use acpi_tables::Aml;
use acpi_tables::aml::{
    AddressSpace, AddressSpaceCacheable, Device, EISAName, IO, Interrupt, Memory32Fixed, Name, Package,
    PackageBuilder, ResourceTemplate, Scope,
};
use acpi_tables::fadt::{FADTBuilder, Flags};
use acpi_tables::gas::{self, AccessSize, GAS};
use acpi_tables::madt::{EnabledStatus, IoApic, LocalInterruptController, MADT, ProcessorLocalApic};
use acpi_tables::mcfg::MCFG;
use acpi_tables::rsdp::Rsdp;
use acpi_tables::sdt::Sdt;
use acpi_tables::xsdt::XSDT;
use tracer::PhysicalAddress;
use tracer::devices::layout;

pub(super) const OEM: [u8; 6] = *b"RNGCOV";
pub(super) const TABLE_ID: [u8; 8] = *b"RINGCOV ";
pub(super) const REVISION: u32 = 1;

/// The tables as they lie at `base`, starting with the RSDP.
pub(super) fn tables(base: PhysicalAddress, cpus: u8) -> Vec<u8> {
    let mut bytes = vec![0; Rsdp::len()];
    let mut append = |table: &dyn Aml| {
        bytes.resize(bytes.len().next_multiple_of(16), 0);
        let address = base.0 + bytes.len() as u64;
        table.to_aml_bytes(&mut bytes);
        address
    };
    let dsdt = append(&dsdt(cpus, &[("_S5_", layout::SLEEP_TYPE_OFF)]));
    let mut xsdt = XSDT::new(OEM, TABLE_ID, REVISION);
    xsdt.add_entry(append(&fadt(dsdt)));
    xsdt.add_entry(append(&madt(cpus)));
    xsdt.add_entry(append(&mcfg()));
    let rsdp = Rsdp::new(OEM, append(&xsdt));
    bytes[..Rsdp::len()].copy_from_slice(&encode(&rsdp));
    bytes
}

fn fadt(dsdt: u64) -> impl Aml {
    // The flag for an 8042 stays clear.
    const NO_VGA: u16 = 1 << 2;
    let port = |port: u16| GAS::new(gas::AddressSpace::SystemIo, 8, 0, AccessSize::ByteAccess, port.into());
    let mut fadt = FADTBuilder::new(OEM, TABLE_ID, REVISION)
        .dsdt_64(dsdt)
        .flag(Flags::HwReducedAcpi)
        .flag(Flags::ResetRegSup)
        // These two say that there is no such fixed button.
        .flag(Flags::PwrButton)
        .flag(Flags::SlpButton);
    fadt.iapc_boot_arch = NO_VGA.into();
    fadt.century = layout::CLOCK_CENTURY;
    fadt.reset_reg = port(layout::RESET_PORT);
    fadt.reset_value = layout::RESET_VALUE;
    fadt.sleep_control_reg = port(layout::SLEEP_CONTROL_PORT);
    fadt.sleep_status_reg = port(layout::SLEEP_STATUS_PORT);
    fadt.finalize()
}

fn madt(cpus: u8) -> MADT {
    let local_apic = LocalInterruptController::Address(layout::LOCAL_APIC_ADDRESS);
    let mut madt = MADT::new(OEM, TABLE_ID, REVISION, local_apic);
    (0..cpus).for_each(|cpu| madt.add_structure(ProcessorLocalApic::new(cpu, cpu, EnabledStatus::Enabled)));
    madt.add_structure(IoApic::new(0, layout::IO_APIC_ADDRESS, 0));
    madt
}

fn mcfg() -> MCFG {
    let mut mcfg = MCFG::new(OEM, TABLE_ID, REVISION);
    mcfg.add_ecam(layout::PCI_CONFIG_MEMORY.start.into(), 0, 0, 0);
    mcfg
}

/// Each sleep state comes with the type that selects it.
pub(super) fn dsdt(cpus: u8, sleep_states: &[(&str, u8)]) -> Sdt {
    const HEADER_SIZE: u32 = 36;
    const WITH_64_BIT_INTEGERS: u8 = 2;
    let devices = [
        (0..cpus).flat_map(processor).collect(),
        pci_root(),
        motherboard(),
        isa_device("COM1", "PNP0501", layout::SERIAL_PORTS, layout::SERIAL_INTERRUPT),
        isa_device("RTC_", "PNP0B00", layout::CLOCK_PORTS, layout::CLOCK_INTERRUPT),
    ];
    let mut dsdt = Sdt::new(*b"DSDT", HEADER_SIZE, WITH_64_BIT_INTEGERS, OEM, TABLE_ID, REVISION);
    dsdt.append_slice(&Scope::raw("\\_SB_".into(), devices.concat()));
    for (state, sleep_type) in sleep_states {
        dsdt.append_slice(&encode(&name(state, &Package::new(vec![sleep_type, &0_u8]))));
    }
    dsdt
}

fn processor(cpu: u8) -> Vec<u8> {
    let path = format!("CPU{cpu}");
    encode(&Device::new(path.as_str().into(), vec![&name("_HID", &"ACPI0007"), &name("_UID", &cpu)]))
}

fn pci_root() -> Vec<u8> {
    const ALL_FUNCTIONS: u32 = 0xffff;
    const INTA: u8 = 0;
    const NO_LINK_DEVICE: u8 = 0;
    let (ports, memory) = (layout::PCI_CONFIG_PORTS, layout::PCI_MEMORY);
    let resources = name(
        "_CRS",
        &ResourceTemplate::new(vec![
            &AddressSpace::new_bus_number(0_u16, 0),
            &port_resource(&ports),
            &AddressSpace::new_io(0, ports.start - 1, None),
            &AddressSpace::new_io(ports.end, u16::MAX, None),
            &AddressSpace::new_memory(
                AddressSpaceCacheable::NotCacheable,
                true,
                memory.start,
                memory.end - 1,
                None,
            ),
        ]),
    );
    let mut routes = PackageBuilder::new();
    for slot in layout::PCI_SLOTS {
        let address = u32::from(slot) << 16 | ALL_FUNCTIONS;
        routes.add_element(&Package::new(vec![
            &address,
            &INTA,
            &NO_LINK_DEVICE,
            &layout::pci_interrupt(slot),
        ]));
    }
    let identity = name("_HID", &EISAName::new("PNP0A03"));
    encode(&Device::new(
        "PCI0".into(),
        vec![&identity, &name("_UID", &0_u8), &resources, &name("_PRT", &routes)],
    ))
}

/// Linux trusts the MCFG only if the motherboard claims its memory.
fn motherboard() -> Vec<u8> {
    let memory = layout::PCI_CONFIG_MEMORY;
    let resource = Memory32Fixed::new(true, memory.start, memory.end - memory.start);
    let resources = name("_CRS", &ResourceTemplate::new(vec![&resource]));
    encode(&Device::new("MBRD".into(), vec![&name("_HID", &EISAName::new("PNP0C02")), &resources]))
}

fn isa_device(path: &str, identity: &str, ports: Range<u16>, interrupt: u8) -> Vec<u8> {
    let (consumes, edge_triggered, active_low, shared) = (true, true, false, false);
    let interrupt = Interrupt::new(consumes, edge_triggered, active_low, shared, interrupt.into());
    let resources = name("_CRS", &ResourceTemplate::new(vec![&port_resource(&ports), &interrupt]));
    encode(&Device::new(path.into(), vec![&name("_HID", &EISAName::new(identity)), &resources]))
}

fn port_resource(ports: &Range<u16>) -> IO {
    IO::new(
        ports.start,
        ports.start,
        1,
        u8::try_from(ports.len()).expect("the devices have a few ports each"),
    )
}

fn name(path: &str, value: &dyn Aml) -> Name {
    Name::new(path.into(), value)
}

fn encode(object: &dyn Aml) -> Vec<u8> {
    let mut bytes = Vec::new();
    object.to_aml_bytes(&mut bytes);
    bytes
}
