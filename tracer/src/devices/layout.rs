//! Where the devices are, for those who write the firmware's tables.

use std::ops::Range;

pub const LOCAL_APIC_ADDRESS: u32 = 0xfee0_0000;
pub const IO_APIC_ADDRESS: u32 = 0xfec0_0000;

pub const SERIAL_PORTS: Range<u16> = 0x3f8..0x400;
pub const SERIAL_INTERRUPT: u8 = 4;

pub const CLOCK_PORTS: Range<u16> = 0x70..0x72;
pub const CLOCK_INTERRUPT: u8 = 8;
/// The CMOS byte that holds the century.
pub const CLOCK_CENTURY: u8 = 0x32;

pub const SLEEP_CONTROL_PORT: u16 = 0x600;
pub const SLEEP_STATUS_PORT: u16 = 0x601;
/// The sleep type that turns the machine off.
pub const SLEEP_TYPE_OFF: u8 = 5;
pub const RESET_PORT: u16 = 0xcf9;
pub const RESET_VALUE: u8 = 0x06;

pub const PCI_CONFIG_PORTS: Range<u16> = 0xcf8..0xd00;
/// Bus 0's configuration space again, with 4 KiB for each function.
pub const PCI_CONFIG_MEMORY: Range<u32> = 0xfe00_0000..0xfe10_0000;
/// The addresses that the host bridge passes on to its bus.
pub const PCI_MEMORY: Range<u32> = 0xc000_0000..PCI_CONFIG_MEMORY.start;
/// The slots that can hold a device, in the order in which they are filled.
pub const PCI_SLOTS: Range<u8> = 1..9;

/// The I/O APIC's input for a slot's INTA#. No two slots share one.
pub const fn pci_interrupt(slot: u8) -> u8 {
    16 + slot - PCI_SLOTS.start
}

/// What a machine with a [`PcConfig`](super::PcConfig) has besides.
pub mod pc {
    use std::ops::Range;

    pub const TIMER_INTERRUPT: u8 = 0;
    /// The timer's line goes to this input of the I/O APIC, since the 8259's output has the first.
    pub const TIMER_INPUT: u8 = 2;

    /// They take the place of the sleep registers.
    pub const ACPI_PORTS: Range<u16> = 0x600..0x60c;
    pub const ACPI_CONTROL_PORT: u16 = 0x604;
    pub const ACPI_TIMER_PORT: u16 = 0x608;
    pub const ACPI_INTERRUPT: u8 = 9;
    pub const SLEEP_TYPE_OFF: u8 = 0;
    /// To RAM: ACPI's S3.
    pub const SLEEP_TYPE_SUSPEND: u8 = 1;
    /// ACPI's table with the address at which a machine wakes up.
    pub const FACS_ADDRESS: u32 = 0xf_d000;
}
