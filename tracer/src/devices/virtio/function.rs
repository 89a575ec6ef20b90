//! A virtio device as a PCI function: its configuration space, the one BAR that holds all of its
//! structures, and its interrupts, by MSI-X or else by INTA#.

use serde::{Deserialize, Serialize};

use super::device::{COMMON_SIZE, Device};
use super::{VirtioConfig, VirtioError, VirtioRequest};
use crate::devices::apic::ApicBus;
use crate::devices::msix::Msix;
use crate::devices::{UnsupportedAccess, VirtioQueue, layout, read_from};
use crate::{PhysicalAddress, Ram};

const VENDOR: u32 = 0x1af4;
const FIRST_DEVICE_ID: u32 = 0x1040;
const REVISION: u32 = 1;

const IDENTITY: u8 = 0x00;
const COMMAND_AND_STATUS: u8 = 0x04;
const CLASS: u8 = 0x08;
const BAR_0: u8 = 0x10;
const SUBSYSTEM: u8 = 0x2c;
const CAPABILITY_POINTER: u8 = 0x34;
const INTERRUPT: u8 = 0x3c;
const MSIX_CAPABILITY: u8 = 0x40;
const MSIX_TABLE_PLACE: u8 = 0x44;
const MSIX_PENDING_PLACE: u8 = 0x48;
/// Four capabilities, each in 32 bytes, say where the virtio structures are.
const VIRTIO_CAPABILITIES: u8 = 0x60;
const VIRTIO_CAPABILITIES_END: u8 = 0xe0;

const MEMORY_ENABLED: u16 = 1 << 1;
const BUS_MASTER: u16 = 1 << 2;
const LINE_DISABLED: u16 = 1 << 10;
const STATUS_INTERRUPT: u32 = 1 << 19;
const STATUS_CAPABILITIES: u32 = 1 << 20;

/// The BAR has a page for each structure.
const BAR_SIZE: u32 = 0x8000;
const COMMON: usize = 0x0000;
const NOTIFY: usize = 0x1000;
const CAUSES: usize = 0x2000;
const SETTINGS: usize = 0x3000;
const MSIX_TABLE: usize = 0x4000;
const MSIX_PENDING: usize = 0x5000;
const NOTIFY_STRIDE: usize = 4;

const CAUSE_QUEUE: u8 = 1;
const CAUSE_CONFIG: u8 = 2;

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub(in crate::devices) struct VirtioFunction {
    config: VirtioConfig,
    command: u16,
    bar: u32,
    interrupt_line: u8,
    msix: Msix,
    device: Device,
    resets: u64,
}

impl VirtioFunction {
    /// As firmware would leave it, with an address and an interrupt line.
    pub(in crate::devices) fn new(config: &VirtioConfig, slot: u8) -> Self {
        Self {
            config: config.clone(),
            command: MEMORY_ENABLED,
            bar: layout::PCI_MEMORY.start + u32::from(slot) * BAR_SIZE,
            interrupt_line: layout::pci_interrupt(slot),
            msix: Msix::new(usize::from(config.queues) + 1),
            device: Device::new(config),
            resets: 0,
        }
    }

    pub(in crate::devices) fn read_config(&self, register: u8) -> u32 {
        const MSIX_ID: u32 = 0x11;
        const INTA: u32 = 1;
        match register {
            IDENTITY | SUBSYSTEM => (FIRST_DEVICE_ID + u32::from(self.config.device_type)) << 16 | VENDOR,
            COMMAND_AND_STATUS => {
                let interrupt = if self.wants_line() { STATUS_INTERRUPT } else { 0 };
                STATUS_CAPABILITIES | interrupt | u32::from(self.command)
            }
            CLASS => self.config.class << 8 | REVISION,
            BAR_0 => self.bar,
            CAPABILITY_POINTER => MSIX_CAPABILITY.into(),
            INTERRUPT => INTA << 8 | u32::from(self.interrupt_line),
            MSIX_CAPABILITY => {
                u32::from(self.msix.control()) << 16 | u32::from(VIRTIO_CAPABILITIES) << 8 | MSIX_ID
            }
            MSIX_TABLE_PLACE => MSIX_TABLE as u32,
            MSIX_PENDING_PLACE => MSIX_PENDING as u32,
            VIRTIO_CAPABILITIES..VIRTIO_CAPABILITIES_END => self.read_capability(register),
            _ => 0,
        }
    }

    pub(in crate::devices) fn write_config(&mut self, register: u8, value: u32) {
        match register {
            COMMAND_AND_STATUS => self.command = value as u16 & (MEMORY_ENABLED | BUS_MASTER | LINE_DISABLED),
            BAR_0 => self.bar = value & !(BAR_SIZE - 1),
            INTERRUPT => self.interrupt_line = value as u8,
            MSIX_CAPABILITY => self.msix.set_control((value >> 16) as u16),
            _ => {}
        }
    }

    pub(in crate::devices) fn offset_of(&self, address: PhysicalAddress) -> Option<usize> {
        let offset = address.0.wrapping_sub(self.bar.into());
        (self.command & MEMORY_ENABLED != 0 && offset < BAR_SIZE.into()).then_some(offset as usize)
    }

    pub(in crate::devices) fn read(&mut self, offset: usize, data: &mut [u8]) {
        match (offset & !0xfff, offset & 0xfff) {
            (COMMON, offset) => read_from(&self.device.common(), offset, data),
            (CAUSES, 0) => read_from(&[std::mem::take(&mut self.device.interrupt_causes)], 0, data),
            (SETTINGS, offset) => read_from(&self.config.settings, offset, data),
            (MSIX_TABLE, offset) => self.msix.read_table(offset, data),
            (MSIX_PENDING, offset) => self.msix.read_pending(offset, data),
            _ => data.fill(0),
        }
    }

    /// Returns the queue that the write notifies.
    pub(in crate::devices) fn write(
        &mut self,
        offset: usize,
        data: &[u8],
    ) -> Result<Option<u16>, UnsupportedAccess> {
        match (offset & !0xfff, offset & 0xfff) {
            (COMMON, offset) => {
                let asks_for_reset = self.device.write_common(offset, data, self.msix.vectors());
                if asks_for_reset {
                    self.device = Device::new(&self.config);
                    self.msix.withdraw_all();
                    self.resets += 1;
                }
            }
            (NOTIFY, offset) => {
                let index = (offset / NOTIFY_STRIDE) as u16;
                return Ok(self.device.live_queue(index).map(|_| index));
            }
            (MSIX_TABLE, offset) => self.msix.write_table(offset, data)?,
            _ => {}
        }
        Ok(None)
    }

    pub(in crate::devices) fn pop_request(
        &mut self,
        queue: VirtioQueue,
        ram: &Ram,
    ) -> Result<Option<VirtioRequest>, VirtioError> {
        let may_access_ram = self.command & BUS_MASTER != 0;
        let Some(ring) = self.device.live_queue(queue.index).filter(|_| may_access_ram) else {
            return Ok(None);
        };
        let chain = ring.pop(ram).inspect_err(|_| self.fail())?;
        Ok(chain.map(|chain| VirtioRequest { queue, resets: self.resets, chain }))
    }

    pub(in crate::devices) fn complete_request(
        &mut self,
        request: &VirtioRequest,
        reply: &[&[u8]],
        ram: &mut Ram,
    ) {
        let is_wanted = request.resets == self.resets && self.command & BUS_MASTER != 0;
        let Some(ring) = self.device.live_queue(request.queue.index).filter(|_| is_wanted) else { return };
        let vector = ring.vector;
        match ring.complete(&request.chain, reply, ram) {
            Ok(true) if self.msix.is_enabled() => self.msix.raise(vector),
            Ok(true) => self.device.interrupt_causes |= CAUSE_QUEUE,
            Ok(false) => {}
            Err(_) => self.fail(),
        }
    }

    pub(in crate::devices) fn send_messages(&mut self, apic: &mut ApicBus) {
        if self.command & BUS_MASTER != 0 {
            self.msix.send(apic);
        }
    }

    pub(in crate::devices) fn asserts_line(&self) -> bool {
        self.wants_line() && self.command & LINE_DISABLED == 0
    }

    fn wants_line(&self) -> bool {
        self.device.interrupt_causes != 0 && !self.msix.is_enabled()
    }

    fn fail(&mut self) {
        self.device.fail();
        self.device.interrupt_causes |= CAUSE_CONFIG;
        if self.msix.is_enabled() {
            self.msix.raise(self.device.config_vector);
        }
    }

    fn read_capability(&self, register: u8) -> u32 {
        const VENDOR_SPECIFIC: u8 = 0x09;
        // In the order of their type numbers, from 1.
        let structures = [
            (COMMON, COMMON_SIZE),
            (NOTIFY, NOTIFY_STRIDE * usize::from(self.config.queues)),
            (CAUSES, 1),
            (SETTINGS, self.config.settings.len()),
        ];
        let index = (register - VIRTIO_CAPABILITIES) / 32;
        let (offset, size) = structures[usize::from(index)];
        match register % 32 {
            0 => {
                let next = Some(register + 32).filter(|&next| next < VIRTIO_CAPABILITIES_END).unwrap_or(0);
                u32::from_le_bytes([VENDOR_SPECIFIC, next, if offset == NOTIFY { 20 } else { 16 }, index + 1])
            }
            8 => offset as u32,
            12 => size as u32,
            16 if offset == NOTIFY => NOTIFY_STRIDE as u32,
            _ => 0,
        }
    }
}
