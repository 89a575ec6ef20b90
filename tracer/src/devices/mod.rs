//! The devices, as plain data. They do no host I/O, and `now` is guest time in nanoseconds.
//!
//! Nothing runs by itself. Each access first brings the timers up to `now`, so it makes no
//! difference to the guest how often the CPU looks in between. Each change ends by caching the
//! answers that the running CPU asks for all the time: whether it has an interrupt, and when it may have one.
//! A port or address where nothing is reads as ones and ignores writes, as on a PC.

mod apic;
mod clock;
mod cpus;
mod io_apic;
pub mod layout;
mod msix;
mod pc;
mod pci;
mod power;
mod serial;
#[cfg(test)]
mod tests;
mod virtio;

use serde::{Deserialize, Serialize};

use self::apic::ApicBus;
pub(crate) use self::apic::Signal;
use self::clock::Clock;
use self::io_apic::IoApic;
use self::pc::Pc;
pub use self::pc::PcConfig;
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
    /// To RAM. The machine attends to this one itself.
    Suspend,
    /// A write to the debug-exit port, with the status that QEMU would exit with.
    Exit(u8),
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
    /// Adds the 8259s, the PIT and the other devices that a PC has always had.
    pub pc: Option<PcConfig>,
    /// What the CMOS clock shows at power-on, in seconds since 1970. By default, the start of 2025.
    pub date: Option<u64>,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Devices {
    apics: ApicBus,
    io_apic: IoApic,
    serial: Serial,
    clock: Clock,
    pci: PciBus,
    pc: Option<Box<Pc>>,
    interrupt_waits: bool,
    signal: Option<Signal>,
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

    pub(crate) fn has_console_input(&self) -> bool {
        self.serial.has_input()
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
    pub(crate) fn new(config: &DeviceConfig, cpus: u8) -> Self {
        let mut devices = Self {
            apics: ApicBus::new(cpus),
            io_apic: IoApic::new(),
            serial: Serial::default(),
            clock: Clock::new(config.date),
            pci: PciBus::new(&config.virtio),
            pc: config.pc.map(|config| Box::new(Pc::new(&config, cpus))),
            interrupt_waits: false,
            signal: None,
            deadline: None,
        };
        if let Some(config) = config.pc {
            pc::set_virtual_wire(&mut devices.apics);
            devices.clock.note_memory(config.memory);
            devices.settle();
        }
        devices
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
            if let Some(event) = devices.pc.as_mut().and_then(|pc| pc.write_word(port, value)) {
                return Ok(event);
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
            if let Some(offset) = devices.apics.local().offset_of(address) {
                read_register("local APIC", offset, data, |offset| devices.apics.local().read(offset, now))
            } else if let Some(offset) = IoApic::offset_of(address) {
                read_register("I/O APIC", offset, data, |offset| devices.io_apic.read(offset))
            } else if devices.pc.as_ref().is_some_and(|pc| pc.read_memory(address, data)) {
                Ok(())
            } else {
                devices.pci.memory_read(address, data);
                Ok(())
            }
        })
    }

    pub(crate) fn mmio_write(&mut self, address: PhysicalAddress, data: &[u8], now: u64) -> Written {
        self.access(now, |devices| {
            if let Some(offset) = devices.apics.local().offset_of(address) {
                let value = register_value("local APIC", offset, data)?;
                let effect = devices.apics.local_mut().write(offset, value, now)?;
                devices.pass_on(effect);
                Ok(None)
            } else if let Some(offset) = IoApic::offset_of(address) {
                let value = register_value("I/O APIC", offset, data)?;
                devices.io_apic.write(offset, value, &mut devices.apics).map(|()| None)
            } else if devices.pc.as_mut().is_some_and(|pc| pc.write_memory(address, data)) {
                Ok(None)
            } else {
                devices.pci.memory_write(address, data)
            }
        })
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
        self.access(now, |devices| {
            devices.acknowledge_pic().or_else(|| devices.apics.local_mut().acknowledge())
        })
    }
}

impl Devices {
    fn access<T>(&mut self, now: u64, action: impl FnOnce(&mut Self) -> T) -> T {
        self.apics.local_mut().advance(now);
        if self.clock.deadline().is_some_and(|deadline| deadline <= now) {
            self.clock.advance(now);
            self.settle();
        }
        if self.pc.as_mut().is_some_and(|pc| pc.advance(now)) {
            self.settle();
        }
        let result = action(self);
        self.settle();
        result
    }

    /// Carries the devices' signals to the local APICs, and caches what that means for the running CPU.
    fn settle(&mut self) {
        let Self { apics: apic, io_apic, .. } = self;
        let (serial_rose, clock_is_high) = (self.serial.take_interrupt(), self.clock.interrupts());
        if let Some(pc) = &mut self.pc {
            pc.carry_lines((serial_rose, clock_is_high), io_apic, apic);
        } else {
            io_apic.set_input(layout::SERIAL_INTERRUPT, serial_rose, apic);
            io_apic.set_input(layout::SERIAL_INTERRUPT, false, apic);
            io_apic.set_input(layout::CLOCK_INTERRUPT, clock_is_high, apic);
        }
        self.pci.signal(io_apic, apic);
        self.interrupt_waits = self.has_vector_for(self.apics.running);
        self.signal = self.apics.local().signals.next();
        self.deadline = self.deadline_for(self.apics.running);
    }

    fn has_vector_for(&self, cpu: usize) -> bool {
        self.apics.all[cpu].deliverable().is_some() || self.has_pic_vector_for(cpu)
    }

    /// The earliest time at which a CPU may get an interrupt from a timer.
    pub(crate) fn deadline_for(&self, cpu: usize) -> Option<u64> {
        let pc = self.pc.as_ref().and_then(|pc| pc.deadline(&self.io_apic));
        self.apics.all[cpu].deadline().into_iter().chain(self.clock.deadline()).chain(pc).min()
    }

    pub(crate) fn is_pc(&self) -> bool {
        self.pc.is_some()
    }

    fn read_port_byte(&mut self, port: u16, now: u64) -> u8 {
        if layout::SERIAL_PORTS.contains(&port) {
            self.serial.read((port - layout::SERIAL_PORTS.start) as u8)
        } else if layout::CLOCK_PORTS.contains(&port) {
            self.clock.read(port - layout::CLOCK_PORTS.start, now)
        } else {
            self.pc.as_mut().and_then(|pc| pc.read(port, now)).or(power::read(port)).unwrap_or(u8::MAX)
        }
    }

    fn write_port_byte(&mut self, port: u16, value: u8, now: u64) -> Written {
        if layout::SERIAL_PORTS.contains(&port) {
            Ok(self.serial.write((port - layout::SERIAL_PORTS.start) as u8, value))
        } else if layout::CLOCK_PORTS.contains(&port) {
            self.clock.write(port - layout::CLOCK_PORTS.start, value, now);
            Ok(None)
        } else if port == pc::DEBUG_CONSOLE_PORT && self.pc.is_some() {
            Ok(self.serial.print(value))
        } else {
            self.pc.as_mut().and_then(|pc| pc.write(port, value)).unwrap_or_else(|| power::write(port, value))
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
