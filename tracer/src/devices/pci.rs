//! PCI bus 0: a host bridge in slot 0, then the devices. They are configured through ports 0xcf8
//! and 0xcfc, or through memory (ECAM).

use serde::{Deserialize, Serialize};

use super::apic::ApicBus;
use super::io_apic::IoApic;
use super::layout::{PCI_CONFIG_MEMORY, PCI_CONFIG_PORTS, PCI_SLOTS, pci_interrupt};
use super::virtio::{VirtioConfig, VirtioFunction};
use super::{DeviceEvent, VirtioQueue, Written, read_from};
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
        Some(self.read_config(self.field_at_port(port, size)?))
    }

    /// False if the access is not the bridge's.
    pub(super) fn port_write(&mut self, port: u16, size: usize, value: u32) -> bool {
        if (port, size) == (ADDRESS_PORT, 4) {
            self.address = value & ADDRESS_BITS;
            return true;
        }
        self.field_at_port(port, size).map(|field| self.write_config(field, value)).is_some()
    }

    pub(super) fn memory_read(&mut self, address: PhysicalAddress, data: &mut [u8]) {
        if let Some(field) = field_in_memory(address, data.len()) {
            read_from(&self.read_config(field).to_le_bytes(), 0, data);
        } else if let Some((device, offset)) = self.decode(address) {
            self.devices[device].read(offset, data);
        } else {
            data.fill(u8::MAX);
        }
    }

    pub(super) fn memory_write(&mut self, address: PhysicalAddress, data: &[u8]) -> Written {
        if let Some(field) = field_in_memory(address, data.len()) {
            self.write_config(field, data.iter().rfold(0, |value, &byte| value << 8 | u32::from(byte)));
            return Ok(None);
        }
        let Some((device, offset)) = self.decode(address) else { return Ok(None) };
        let notified = self.devices[device].write(offset, data)?;
        Ok(notified.map(|index| DeviceEvent::VirtioNotify(VirtioQueue { device, index })))
    }

    pub(super) fn signal(&mut self, io_apic: &mut IoApic, apic: &mut ApicBus) {
        for (slot, device) in PCI_SLOTS.zip(&mut self.devices) {
            device.send_messages(apic);
            io_apic.set_input(pci_interrupt(slot), device.asserts_line(), apic);
        }
    }

    fn decode(&self, address: PhysicalAddress) -> Option<(usize, usize)> {
        self.devices.iter().enumerate().find_map(|(index, device)| Some((index, device.offset_of(address)?)))
    }

    fn field_at_port(&self, port: u16, size: usize) -> Option<Field> {
        let byte = port.checked_sub(DATA_PORT).filter(|&byte| byte < 4 && self.address & ENABLED != 0)?;
        Field::new((self.address >> 8) as u16, self.address as u16 & 0xff | byte, size)
    }

    fn read_config(&mut self, field: Field) -> u32 {
        let word = match (field.function, field.register) {
            (0, Some(0x00)) => BRIDGE_IDENTITY,
            (0, Some(0x08)) => BRIDGE_CLASS,
            (0, _) => 0,
            (function, register) => match self.device_at(function) {
                Some(device) => register.map_or(0, |register| device.read_config(register)),
                None => u32::MAX,
            },
        };
        (word & field.mask) >> field.shift
    }

    fn write_config(&mut self, Field { function, register, shift, mask }: Field, value: u32) {
        if let Some((device, register)) = self.device_at(function).zip(register) {
            device.write_config(register, device.read_config(register) & !mask | value << shift & mask);
        }
    }

    fn device_at(&mut self, function: u16) -> Option<&mut VirtioFunction> {
        let slot = function.is_multiple_of(8).then_some(function / 8)?;
        self.device(slot.checked_sub(PCI_SLOTS.start.into())?.into())
    }
}

/// Some bits of one 32-bit configuration register.
#[derive(Clone, Copy)]
struct Field {
    /// The bus, slot and function, in 8, 5 and 3 bits.
    function: u16,
    /// `None` in the extended space, where no function here has anything.
    register: Option<u8>,
    shift: usize,
    mask: u32,
}

impl Field {
    fn new(function: u16, offset: u16, size: usize) -> Option<Self> {
        let shift = 8 * usize::from(offset % 4);
        let register = u8::try_from(offset & !3).ok();
        (size != 0 && shift + 8 * size <= 32).then(|| Self {
            function,
            register,
            shift,
            mask: u32::MAX >> (32 - 8 * size) << shift,
        })
    }
}

fn field_in_memory(address: PhysicalAddress, size: usize) -> Option<Field> {
    let address = u32::try_from(address.0).ok().filter(|address| PCI_CONFIG_MEMORY.contains(address))?;
    let offset = address - PCI_CONFIG_MEMORY.start;
    Field::new((offset >> 12) as u16, offset as u16 & 0xfff, size)
}
