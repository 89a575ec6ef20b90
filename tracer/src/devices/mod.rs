//! The devices, as plain data. They do no host I/O, and `now` is guest time in nanoseconds.
#![expect(unused_variables, reason = "interface only")]

use crate::address::PhysicalAddress;

/// What the client has to attend to after a write to a device.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum DeviceEvent {
    PowerOff,
    Reset,
}

#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[error("a device access")]
pub struct UnsupportedAccess {}

#[derive(Debug, Clone, Default)]
pub struct DeviceConfig {}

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
