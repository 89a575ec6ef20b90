//! PCI bus 0, configured through ports 0xcf8 and 0xcfc: a host bridge in slot 0, then the devices.

use serde::{Deserialize, Serialize};

use super::apic::LocalApic;
use super::io_apic::IoApic;
use super::layout::{PCI_CONFIG_PORTS, PCI_SLOTS, pci_interrupt};
use super::virtio::{VirtioConfig, VirtioFunction};
use super::{DeviceEvent, VirtioQueue, Written};
use crate::address::PhysicalAddress;

const ADDRESS_PORT: u16 = PCI_CONFIG_PORTS.start;
const DATA_PORT: u16 = ADDRESS_PORT + 4;
const ENABLED: u32 = 1 << 31;
const ADDRESS_BITS: u32 = ENABLED | 0xff_fffc;

/// The number that Intel has set aside for a virtual host bridge, which no driver claims.
const BRIDGE_IDENTITY: u32 = 0x0d57_8086;
const BRIDGE_CLASS: u32 = 0x0600_0000;

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct PciBus {
    address: u32,
    devices: Vec<VirtioFunction>,
}

impl PciBus {
    pub(super) fn new(virtio: &[VirtioConfig]) -> Self {
        assert!(virtio.len() <= PCI_SLOTS.len(), "more devices than PCI slots");
        let devices = PCI_SLOTS.zip(virtio).map(|(slot, config)| VirtioFunction::new(config, slot)).collect();
        Self { address: 0, devices }
    }

    pub(super) fn device(&mut self, index: usize) -> Option<&mut VirtioFunction> {
        self.devices.get_mut(index)
    }

    /// `None` if the access is not the bridge's.
    pub(super) fn port_read(&mut self, port: u16, size: usize) -> Option<u32> {
        if (port, size) == (ADDRESS_PORT, 4) {
            return Some(self.address);
        }
        let (shift, mask) = self.data_bits(port, size)?;
        let register = self.address as u8;
        let word = match (self.selected_slot(), register) {
            (Some(0), 0x00) => BRIDGE_IDENTITY,
            (Some(0), 0x08) => BRIDGE_CLASS,
            (Some(0), _) => 0,
            _ => self.selected_device().map_or(u32::MAX, |device| device.read_config(register)),
        };
        Some((word & mask) >> shift)
    }

    /// False if the access is not the bridge's.
    pub(super) fn port_write(&mut self, port: u16, size: usize, value: u32) -> bool {
        if (port, size) == (ADDRESS_PORT, 4) {
            self.address = value & ADDRESS_BITS;
            return true;
        }
        let Some((shift, mask)) = self.data_bits(port, size) else { return false };
        let register = self.address as u8;
        if let Some(device) = self.selected_device() {
            device.write_config(register, device.read_config(register) & !mask | value << shift & mask);
        }
        true
    }

    pub(super) fn memory_read(&mut self, address: PhysicalAddress, data: &mut [u8]) {
        match self.decode(address) {
            Some((device, offset)) => self.devices[device].read(offset, data),
            None => data.fill(u8::MAX),
        }
    }

    pub(super) fn memory_write(&mut self, address: PhysicalAddress, data: &[u8]) -> Written {
        let Some((device, offset)) = self.decode(address) else { return Ok(None) };
        let notified = self.devices[device].write(offset, data)?;
        Ok(notified.map(|index| DeviceEvent::VirtioNotify(VirtioQueue { device, index })))
    }

    pub(super) fn signal(&mut self, io_apic: &mut IoApic, apic: &mut LocalApic) {
        for (slot, device) in PCI_SLOTS.zip(&mut self.devices) {
            device.send_messages(apic);
            io_apic.set_input(pci_interrupt(slot), device.asserts_line(), apic);
        }
    }

    fn decode(&self, address: PhysicalAddress) -> Option<(usize, usize)> {
        self.devices.iter().enumerate().find_map(|(index, device)| Some((index, device.offset_of(address)?)))
    }

    /// The position and the mask of the register's bits that an access to the data port reaches.
    fn data_bits(&self, port: u16, size: usize) -> Option<(usize, u32)> {
        let start = usize::from(port.checked_sub(DATA_PORT)?);
        let reaches = self.address & ENABLED != 0 && start + size <= 4;
        reaches.then(|| (8 * start, u32::MAX >> (32 - 8 * size) << (8 * start)))
    }

    fn selected_slot(&self) -> Option<u8> {
        const BUS_AND_FUNCTION: u32 = 0xff_0700;
        (self.address & BUS_AND_FUNCTION == 0).then_some((self.address >> 11) as u8 & 0x1f)
    }

    fn selected_device(&mut self) -> Option<&mut VirtioFunction> {
        self.device(self.selected_slot()?.checked_sub(PCI_SLOTS.start)?.into())
    }
}
