//! The devices, as plain data. They do no host I/O, and `now` is guest time in nanoseconds.
#![expect(unused_variables, reason = "interface only")]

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
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct VirtioQueue {
    /// The device's place in [`DeviceConfig::virtio`].
    pub device: usize,
    pub index: u16,
}

#[derive(Debug, Clone)]
pub struct VirtioConfig {}

impl VirtioConfig {
    /// A virtio-fs device. Queue 0 carries FORGET and INTERRUPT, queue 1 all other requests.
    pub fn file_system(tag: &str) -> Self {
        Self {}
    }
}

/// A request that has been taken from its queue. It may be kept, and completed later.
#[derive(Debug, Clone)]
pub struct VirtioRequest {}

impl VirtioRequest {
    /// Replaces `bytes` with what the guest sent.
    pub fn read(&self, ram: &crate::Ram, bytes: &mut Vec<u8>) {
        unimplemented!()
    }
    /// The room that the guest left for the reply.
    pub fn reply_capacity(&self) -> usize {
        unimplemented!()
    }
}

#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[error("the guest's virtio driver broke the protocol")]
pub struct VirtioError {}

impl Devices {
    /// What the guest has written to its serial console since the last call.
    pub fn take_console(&mut self) -> Vec<u8> {
        unimplemented!()
    }
    /// The oldest request in a queue. After an error the device is stopped until the guest resets it.
    pub fn pop_request(
        &mut self,
        queue: VirtioQueue,
        ram: &mut crate::Ram,
    ) -> Result<Option<VirtioRequest>, VirtioError> {
        unimplemented!()
    }
    /// Writes the parts of `reply` one after another, as far as they fit, and interrupts the guest.
    /// Does nothing if the guest has reset the device since the request was taken.
    pub fn complete_request(&mut self, request: VirtioRequest, reply: &[&[u8]], ram: &mut crate::Ram) {
        unimplemented!()
    }
}

#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[error("a device access")]
pub struct UnsupportedAccess {}

#[derive(Debug, Clone, Default)]
pub struct DeviceConfig {
    pub virtio: Vec<VirtioConfig>,
}

#[derive(Clone)]
pub struct Devices {}

type Written = Result<Option<DeviceEvent>, UnsupportedAccess>;

impl Devices {
    pub(crate) fn new(config: &DeviceConfig) -> Self {
        Self {}
    }
    /// `size` is 1, 2 or 4.
    pub(crate) fn port_read(&mut self, port: u16, size: usize, now: u64) -> Result<u32, UnsupportedAccess> {
        unimplemented!()
    }
    pub(crate) fn port_write(&mut self, port: u16, size: usize, value: u32, now: u64) -> Written {
        unimplemented!()
    }
    /// Any physical address that is not RAM, with any length.
    pub(crate) fn mmio_read(
        &mut self,
        address: PhysicalAddress,
        data: &mut [u8],
        now: u64,
    ) -> Result<(), UnsupportedAccess> {
        unimplemented!()
    }
    pub(crate) fn mmio_write(&mut self, address: PhysicalAddress, data: &[u8], now: u64) -> Written {
        unimplemented!()
    }
    /// IA32_APIC_BASE.
    pub(crate) fn apic_base(&self) -> u64 {
        unimplemented!()
    }
    /// False if the value is one for which the CPU raises #GP.
    pub(crate) fn set_apic_base(&mut self, value: u64) -> bool {
        unimplemented!()
    }
    /// The TSC deadline as guest time, while it is armed. The CPU converts from and to TSC values.
    pub(crate) fn tsc_deadline(&mut self, now: u64) -> Option<u64> {
        unimplemented!()
    }
    pub(crate) fn set_tsc_deadline(&mut self, deadline: Option<u64>, now: u64) {
        unimplemented!()
    }
    pub(crate) fn cr8(&self) -> u8 {
        unimplemented!()
    }
    pub(crate) fn set_cr8(&mut self, priority: u8) {
        unimplemented!()
    }
    /// The earliest time at which `has_interrupt` may become true by itself. Called very often.
    pub(crate) fn next_deadline(&self) -> Option<u64> {
        None
    }
    /// Fires the timers that are due, and says if the CPU would get a vector. How often this is
    /// called changes nothing that the guest can see. Called very often.
    pub(crate) fn has_interrupt(&mut self, now: u64) -> bool {
        false
    }
    /// The vector that the CPU takes now, which becomes in-service.
    pub(crate) fn acknowledge_interrupt(&mut self, now: u64) -> Option<u8> {
        None
    }
}
