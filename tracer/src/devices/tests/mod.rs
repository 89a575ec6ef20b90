//! The devices as a driver sees them. Numbers are written out as the data sheets give them, so that
//! a wrong constant in a device cannot hide.

mod apic;
mod clock;
mod cpus;
mod pc;
mod ports;
mod random;
mod virtio;

use super::{DeviceConfig, DeviceEvent, Devices, VirtioConfig};
use crate::PhysicalAddress;

const APIC: u64 = 0xfee0_0000;
const IO_APIC: u64 = 0xfec0_0000;

#[derive(Clone)]
struct Board {
    devices: Devices,
    now: u64,
}

impl Board {
    fn new() -> Self {
        Self::with_cpus(1)
    }

    /// With the first CPU's APIC enabled.
    fn with_cpus(cpus: u8) -> Self {
        let config =
            DeviceConfig { virtio: vec![VirtioConfig::file_system("host")], ..DeviceConfig::default() };
        let mut board = Self { devices: Devices::new(&config, cpus), now: 0 };
        board.store(APIC + 0xf0, 4, 0x1ff);
        board
    }

    fn input(&mut self, port: u16, size: usize) -> u32 {
        self.devices.port_read(port, size, self.now).unwrap()
    }

    fn output(&mut self, port: u16, size: usize, value: u32) -> Option<DeviceEvent> {
        self.devices.port_write(port, size, value, self.now).unwrap()
    }

    fn load(&mut self, address: u64, size: usize) -> u64 {
        let mut bytes = [0; 8];
        self.devices.mmio_read(PhysicalAddress(address), &mut bytes[..size], self.now).unwrap();
        u64::from_le_bytes(bytes)
    }

    fn store(&mut self, address: u64, size: usize, value: u64) -> Option<DeviceEvent> {
        self.devices.mmio_write(PhysicalAddress(address), &value.to_le_bytes()[..size], self.now).unwrap()
    }

    /// Sets the low half of a redirection entry.
    fn route(&mut self, input: u64, entry: u64) {
        self.store(IO_APIC, 4, 0x10 + 2 * input);
        self.store(IO_APIC + 0x10, 4, entry);
    }

    fn accept(&mut self) -> Option<u8> {
        let waits = self.devices.has_interrupt(self.now);
        let vector = self.devices.acknowledge_interrupt(self.now);
        assert_eq!(waits, vector.is_some());
        vector
    }

    fn end_interrupt(&mut self) {
        self.store(APIC + 0xb0, 4, 0);
    }

    /// Takes an interrupt and ends it.
    fn service(&mut self) -> Option<u8> {
        self.accept().inspect(|_| self.end_interrupt())
    }

    fn select_config(&mut self, slot: u32, register: u32) -> u16 {
        self.output(0xcf8, 4, 1 << 31 | slot << 11 | register & !3);
        0xcfc + (register & 3) as u16
    }

    fn config(&mut self, slot: u32, register: u32, size: usize) -> u32 {
        let port = self.select_config(slot, register);
        self.input(port, size)
    }

    fn set_config(&mut self, slot: u32, register: u32, size: usize, value: u32) {
        let port = self.select_config(slot, register);
        self.output(port, size, value);
    }
}
