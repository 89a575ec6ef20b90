//! The devices, as plain data. They do no host I/O, and `now` is guest time in nanoseconds.
//!
//! Nothing runs by itself. Each access first brings the timers up to `now`, so it makes no
//! difference to the guest how often the CPU looks in between. Each change ends by caching the two
//! answers that the CPU asks for all the time: whether it has an interrupt, and when it may have one.
//! A port or address where nothing is reads as ones and ignores writes, as on a PC.

mod apic;
mod apic_timer;
mod clock;
mod io_apic;
pub mod layout;
mod msix;
mod pci;
mod power;
mod serial;
#[cfg(test)]
mod tests;
mod virtio;

use serde::{Deserialize, Serialize};

use self::apic::LocalApic;
use self::clock::Clock;
use self::io_apic::IoApic;
use self::pci::PciBus;
use self::serial::Serial;
pub use self::virtio::{VirtioConfig, VirtioError, VirtioRequest};
use crate::Ram;
use crate::address::PhysicalAddress;

/// What the client has to attend to after a write to a device.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum DeviceEvent {
    PowerOff,
    Reset,
    /// The guest has put requests in this queue: take them with [`Devices::pop_request`].
    VirtioNotify(VirtioQueue),
    /// The console's buffer is large: drain it with [`Devices::take_console`].
    ConsoleFull,
}

/// One queue of one device.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct VirtioQueue {
    /// The device's place in [`DeviceConfig::virtio`].
    pub device: usize,
    pub index: u16,
}

/// Something that real hardware does and ours does not, as a noun phrase.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub struct UnsupportedAccess(String);

#[derive(Debug, Clone, Default)]
pub struct DeviceConfig {
    /// At most one for each of [`layout::PCI_SLOTS`].
    pub virtio: Vec<VirtioConfig>,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Devices {
    apic: LocalApic,
    io_apic: IoApic,
    serial: Serial,
    clock: Clock,
    pci: PciBus,
    interrupt_waits: bool,
    deadline: Option<u64>,
}

type Written = Result<Option<DeviceEvent>, UnsupportedAccess>;

/// What clients do with the devices.
impl Devices {
    /// What the guest has written to its serial console since the last call.
    pub fn take_console(&mut self) -> Vec<u8> {
        self.serial.take_output()
    }

    /// Sends bytes to the guest's serial console. Those that its FIFO has no room for wait their turn.
    pub fn queue_console_input(&mut self, bytes: &[u8]) {
        self.serial.queue_input(bytes);
        self.settle();
    }

    /// The oldest request in a queue. After an error the device is stopped until the guest resets it.
    pub fn pop_request(
        &mut self,
        queue: VirtioQueue,
        ram: &mut Ram,
    ) -> Result<Option<VirtioRequest>, VirtioError> {
        let Some(device) = self.pci.device(queue.device) else { return Ok(None) };
        let request = device.pop_request(queue, ram);
        self.settle();
        request
    }

    /// Writes the parts of `reply` one after another, as far as they fit, and interrupts the guest.
    /// Does nothing if the guest has reset the device since the request was taken.
    pub fn complete_request(&mut self, request: VirtioRequest, reply: &[&[u8]], ram: &mut Ram) {
        if let Some(device) = self.pci.device(request.queue().device) {
            device.complete_request(&request, reply, ram);
            self.settle();
        }
    }
}

/// What the CPU does with the devices.
impl Devices {
    pub(crate) fn new(config: &DeviceConfig) -> Self {
        Self {
            apic: LocalApic::new(),
            io_apic: IoApic::new(),
            serial: Serial::default(),
            clock: Clock::new(),
            pci: PciBus::new(&config.virtio),
            interrupt_waits: false,
            deadline: None,
        }
    }

    /// `size` is 1, 2 or 4.
    pub(crate) fn port_read(&mut self, port: u16, size: usize, now: u64) -> Result<u32, UnsupportedAccess> {
        self.access(now, |devices| {
            if let Some(value) = devices.pci.port_read(port, size) {
                return Ok(value);
            }
            let mut bytes = [0; 4];
            for (index, byte) in (0..).zip(&mut bytes[..size]) {
                *byte = devices.read_port_byte(port.wrapping_add(index), now);
            }
            Ok(u32::from_le_bytes(bytes))
        })
    }

    pub(crate) fn port_write(&mut self, port: u16, size: usize, value: u32, now: u64) -> Written {
        self.access(now, |devices| {
            if devices.pci.port_write(port, size, value) {
                return Ok(None);
            }
            let mut event = None;
            for (index, &byte) in (0..).zip(&value.to_le_bytes()[..size]) {
                event = event.or(devices.write_port_byte(port.wrapping_add(index), byte, now)?);
            }
            Ok(event)
        })
    }

    /// Any physical address that is not RAM, with any length.
    pub(crate) fn mmio_read(
        &mut self,
        address: PhysicalAddress,
        data: &mut [u8],
        now: u64,
    ) -> Result<(), UnsupportedAccess> {
        self.access(now, |devices| {
            if let Some(offset) = devices.apic.offset_of(address) {
                read_register("local APIC", offset, data, |offset| devices.apic.read(offset, now))
            } else if let Some(offset) = IoApic::offset_of(address) {
                read_register("I/O APIC", offset, data, |offset| devices.io_apic.read(offset))
            } else {
                devices.pci.memory_read(address, data);
                Ok(())
            }
        })
    }

    pub(crate) fn mmio_write(&mut self, address: PhysicalAddress, data: &[u8], now: u64) -> Written {
        self.access(now, |devices| {
            if let Some(offset) = devices.apic.offset_of(address) {
                let value = register_value("local APIC", offset, data)?;
                if let Some(vector) = devices.apic.write(offset, value, now)? {
                    devices.io_apic.end_of_interrupt(vector, &mut devices.apic);
                }
                Ok(None)
            } else if let Some(offset) = IoApic::offset_of(address) {
                let value = register_value("I/O APIC", offset, data)?;
                devices.io_apic.write(offset, value, &mut devices.apic).map(|()| None)
            } else {
                devices.pci.memory_write(address, data)
            }
        })
    }

    /// IA32_APIC_BASE.
    pub(crate) fn apic_base(&self) -> u64 {
        self.apic.base()
    }

    /// False if the value is one for which the CPU raises #GP.
    pub(crate) fn set_apic_base(&mut self, value: u64) -> bool {
        let accepted = self.apic.set_base(value);
        self.settle();
        accepted
    }

    /// The TSC deadline as guest time, while it is armed. The CPU converts from and to TSC values.
    pub(crate) fn tsc_deadline(&mut self, now: u64) -> Option<u64> {
        self.access(now, |devices| devices.apic.tsc_deadline())
    }

    pub(crate) fn set_tsc_deadline(&mut self, deadline: Option<u64>, now: u64) {
        self.access(now, |devices| devices.apic.set_tsc_deadline(deadline, now));
    }

    pub(crate) fn cr8(&self) -> u8 {
        self.apic.task_priority() >> 4
    }

    pub(crate) fn set_cr8(&mut self, priority: u8) {
        self.apic.set_task_priority(priority << 4);
        self.settle();
    }

    /// The earliest time at which `has_interrupt` may become true by itself. Called very often.
    #[inline]
    pub(crate) fn next_deadline(&self) -> Option<u64> {
        self.deadline
    }

    /// Fires the timers that are due, and says if the CPU would get a vector. How often this is
    /// called changes nothing that the guest can see. Called very often.
    #[inline]
    pub(crate) fn has_interrupt(&mut self, now: u64) -> bool {
        if self.deadline.is_some_and(|deadline| deadline <= now) {
            self.access(now, |_| ());
        }
        self.interrupt_waits
    }

    /// The vector that the CPU takes now, which becomes in-service.
    pub(crate) fn acknowledge_interrupt(&mut self, now: u64) -> Option<u8> {
        self.access(now, |devices| devices.apic.acknowledge())
    }
}

impl Devices {
    fn access<T>(&mut self, now: u64, action: impl FnOnce(&mut Self) -> T) -> T {
        self.apic.advance(now);
        if self.clock.deadline().is_some_and(|deadline| deadline <= now) {
            self.clock.advance(now);
            self.settle();
        }
        let result = action(self);
        self.settle();
        result
    }

    /// Carries the devices' signals to the local APIC, and caches what that means for the CPU.
    fn settle(&mut self) {
        let Self { apic, io_apic, .. } = self;
        if self.serial.take_interrupt() {
            io_apic.set_input(layout::SERIAL_INTERRUPT, true, apic);
            io_apic.set_input(layout::SERIAL_INTERRUPT, false, apic);
        }
        io_apic.set_input(layout::CLOCK_INTERRUPT, self.clock.interrupts(), apic);
        self.pci.signal(io_apic, apic);
        self.interrupt_waits = apic.deliverable().is_some();
        self.deadline = apic.deadline().into_iter().chain(self.clock.deadline()).min();
    }

    fn read_port_byte(&mut self, port: u16, now: u64) -> u8 {
        if layout::SERIAL_PORTS.contains(&port) {
            self.serial.read((port - layout::SERIAL_PORTS.start) as u8)
        } else if layout::CLOCK_PORTS.contains(&port) {
            self.clock.read(port - layout::CLOCK_PORTS.start, now)
        } else {
            power::read(port).unwrap_or(u8::MAX)
        }
    }

    fn write_port_byte(&mut self, port: u16, value: u8, now: u64) -> Written {
        if layout::SERIAL_PORTS.contains(&port) {
            Ok(self.serial.write((port - layout::SERIAL_PORTS.start) as u8, value))
        } else if layout::CLOCK_PORTS.contains(&port) {
            self.clock.write(port - layout::CLOCK_PORTS.start, value, now);
            Ok(None)
        } else {
            power::write(port, value)
        }
    }
}

/// Both APICs have a 32-bit register every 16 bytes, of which any part may be read.
fn read_register(
    device: &str,
    offset: u64,
    data: &mut [u8],
    read: impl FnOnce(u64) -> u32,
) -> Result<(), UnsupportedAccess> {
    let start = (offset % 16) as usize;
    if start + data.len() > 4 {
        let size = data.len();
        return Err(UnsupportedAccess(format!(
            "a read of size {size} at offset {offset:#x} of the {device}"
        )));
    }
    data.copy_from_slice(&read(offset & !15).to_le_bytes()[start..][..data.len()]);
    Ok(())
}

/// What a write to less or more than one whole register does is undefined.
fn register_value(device: &str, offset: u64, data: &[u8]) -> Result<u32, UnsupportedAccess> {
    match data.try_into() {
        Ok(bytes) if offset.is_multiple_of(16) => Ok(u32::from_le_bytes(bytes)),
        _ => Err(UnsupportedAccess(format!(
            "a write of size {} at offset {offset:#x} of the {device}",
            data.len()
        ))),
    }
}

/// Reads `data` from `offset` on, out of registers laid out as `bytes` and followed by zeros.
fn read_from(bytes: &[u8], offset: usize, data: &mut [u8]) {
    for (index, byte) in data.iter_mut().enumerate() {
        *byte = bytes.get(offset + index).copied().unwrap_or(0);
    }
}
