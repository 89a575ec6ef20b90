//! The rest of a PC, at the ports where QEMU has it, for kernels that take it for granted.
//!
//! Linux is told by ACPI what there is, and boots faster without these, so a machine has them only on request.

mod acpi;
mod fw_cfg;
mod keyboard;
mod pic;
mod pit;
mod test_device;
mod vga;
mod wiring;

use serde::{Deserialize, Serialize};

use self::fw_cfg::FirmwareConfig;
use self::keyboard::{Controller, Port};
use self::pic::Pics;
use self::pit::Pit;
use self::test_device::TestDevice;
use self::vga::Vga;
pub(super) use self::wiring::set_virtual_wire;
use super::layout::pc::{ACPI_PORTS, TIMER_INTERRUPT};
use super::{DeviceEvent, Written};
use crate::address::PhysicalAddress;

/// What is written here goes to the console.
pub(super) const DEBUG_CONSOLE_PORT: u16 = 0xe9;

const PIC_LINES: u8 = 16;
const A20_OPEN: u8 = 2;

/// What the firmware tells a kernel that asks.
#[derive(Debug, Clone, Copy)]
pub struct PcConfig {
    /// In bytes.
    pub memory: u64,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct Pc {
    pics: Pics,
    pit: Pit,
    keyboard: Controller,
    acpi: acpi::Registers,
    firmware: FirmwareConfig,
    vga: Vga,
    test: TestDevice,
    /// Whether the timer's line has risen since it was last looked at, whatever it has done since.
    has_ticked: bool,
    /// A bit for each, as they were then.
    high_lines: u32,
}

impl Pc {
    pub(super) fn new(config: &PcConfig, cpus: u8) -> Self {
        let (pics, pit, keyboard) = (Pics::new(), Pit::new(), Controller::new());
        let (acpi, vga, test) = Default::default();
        let firmware = FirmwareConfig::new(config.memory, cpus);
        Self {
            pics,
            pit,
            keyboard,
            acpi,
            firmware,
            vga,
            test,
            has_ticked: false,
            high_lines: 1 << TIMER_INTERRUPT,
        }
    }

    /// Returns whether a line may have changed.
    pub(super) fn advance(&mut self, now: u64) -> bool {
        let before = (self.pit.output(), self.acpi.interrupts());
        self.has_ticked = self.pit.advance(now);
        self.acpi.advance(now);
        self.has_ticked || before != (self.pit.output(), self.acpi.interrupts())
    }

    pub(super) fn read(&mut self, port: u16, now: u64) -> Option<u8> {
        Some(match port {
            0x20 | 0x21 | 0xa0 | 0xa1 => self.pics.read(usize::from(port >> 7), port & 1 != 0),
            0x40..=0x43 => self.pit.read(usize::from(port & 3)),
            0x60 => self.keyboard.read(),
            0x61 => self.pit.system_control(),
            0x64 => self.keyboard.status(),
            0x92 => A20_OPEN,
            0xe0..=0xe3 => self.test.scratch[usize::from(port & 3)],
            // That is how a kernel finds out that it is there.
            DEBUG_CONSOLE_PORT => DEBUG_CONSOLE_PORT as u8,
            0x4d0 | 0x4d1 => self.pics.level_triggered(usize::from(port & 1)),
            0x511 => self.firmware.read(),
            _ if ACPI_PORTS.contains(&port) => self.acpi.read(port - ACPI_PORTS.start),
            _ => return self.vga.read(port, now),
        })
    }

    /// For the registers that take a whole word.
    pub(super) fn write_word(&mut self, port: u16, value: u32) -> Option<Option<DeviceEvent>> {
        match port {
            // Where test suites put QEMU's `isa-debug-exit`, and where it is by default.
            0xf4..=0xf7 | 0x501 | 0x502 => return Some(Some(DeviceEvent::Exit((value << 1 | 1) as u8))),
            0x510 => self.firmware.select(value as u16),
            _ => return None,
        }
        Some(None)
    }

    /// `None` if the port is none of these devices'.
    pub(super) fn write(&mut self, port: u16, value: u8) -> Option<Written> {
        let mut event = None;
        match port {
            0x20 | 0x21 | 0xa0 | 0xa1 => self.pics.write(usize::from(port >> 7), port & 1 != 0, value),
            0x40..=0x43 => self.pit.write(usize::from(port & 3), value),
            0x60 => event = self.keyboard.write_data(value),
            0x61 => self.pit.set_system_control(value),
            0x64 => event = self.keyboard.write_command(value),
            0x92 => event = (value & 1 != 0).then_some(DeviceEvent::Reset),
            0xe0..=0xe3 => self.test.scratch[usize::from(port & 3)] = value,
            0x3c0..0x3e0 => self.vga.write(port, value),
            0x4d0 | 0x4d1 => self.pics.set_level_triggered(usize::from(port & 1), value),
            0x2000..0x2018 => self.test.set_line(port & 0x1f, value != 0),
            _ if ACPI_PORTS.contains(&port) => return Some(self.acpi.write(port - ACPI_PORTS.start, value)),
            _ => return None,
        }
        Some(Ok(event))
    }

    /// Both return whether the address is one of these devices'.
    pub(super) fn read_memory(&self, address: PhysicalAddress, data: &mut [u8]) -> bool {
        self.test.read_memory(address, data)
    }

    pub(super) fn write_memory(&mut self, address: PhysicalAddress, data: &[u8]) -> bool {
        self.test.write_memory(address, data)
    }
}

/// Converts between a device's clock and guest time.
struct Crystal {
    hertz: u64,
}

impl Crystal {
    const SECOND: u64 = 1_000_000_000;

    fn ticks_at(&self, time: u64) -> u64 {
        time / Self::SECOND * self.hertz + time % Self::SECOND * self.hertz / Self::SECOND
    }

    /// The first time at which there have been that many.
    fn time_of(&self, ticks: u64) -> Option<u64> {
        let within_second = (ticks % self.hertz * Self::SECOND).div_ceil(self.hertz);
        (ticks / self.hertz).checked_mul(Self::SECOND)?.checked_add(within_second)
    }
}
