//! What the running CPU does about an NMI, INIT or start-up signal, and when the machine is suspended.

use super::Machine;
use super::dispatch::Flow;
use crate::PhysicalAddress;
use crate::devices::layout::pc::FACS_ADDRESS;
use crate::devices::{DeviceEvent, Signal};
use crate::stop::{Stop, Unsupported};

const NMI_VECTOR: u8 = 2;

impl Machine {
    /// Returns whether anything has changed.
    #[cold]
    pub(super) fn obey(&mut self, signal: Signal) -> Flow<bool> {
        match signal {
            Signal::Nmi if !self.core.at_interrupt_point || self.core.in_interrupt_shadow() => Ok(false),
            Signal::Nmi => {
                self.pending_link = None;
                self.step_if_noting();
                self.core.devices.acknowledge_signal();
                let is_delivered = self.core.deliver_interrupt(NMI_VECTOR)?;
                if is_delivered { Err(Stop::Interrupt { vector: NMI_VECTOR }) } else { Ok(true) }
            }
            // The first CPU would go to the firmware.
            Signal::Init | Signal::Startup(_) if self.cpu() == 0 => Err(Stop::Device(DeviceEvent::Reset)),
            Signal::Init => Ok(!std::mem::replace(&mut self.core.halted, true)),
            Signal::Startup(vector) => {
                self.core.devices.acknowledge_signal();
                self.restart_at(u16::from(vector) << 8, 0);
                Ok(true)
            }
        }
    }

    /// Sleeps until the clock's alarm, and goes on where the firmware would. With no alarm, it is as good as off.
    #[cold]
    pub(super) fn suspend(&mut self) -> Flow {
        const WAKING_VECTOR: PhysicalAddress = PhysicalAddress(FACS_ADDRESS as u64 + 12);
        if self.cpu() != 0 {
            let what = "suspending the machine from another CPU than the first";
            return Err(Stop::Unsupported(Unsupported::Feature { ip: self.ip(), what }));
        }
        let now = self.time();
        self.core.idle_time +=
            self.core.devices.suspend(now).ok_or(Stop::Device(DeviceEvent::PowerOff))? - now;
        let bytes = self.ram().slice(WAKING_VECTOR, 4).ok().and_then(|bytes| bytes.try_into().ok());
        match bytes.map_or(0, u32::from_le_bytes) {
            0 => return Err(Stop::Device(DeviceEvent::Reset)),
            address => self.restart_at((address >> 4) as u16, address as u16 & 15),
        }
        Ok(())
    }

    fn restart_at(&mut self, segment: u16, offset: u16) {
        self.core.reset();
        self.core.start_at(segment, offset);
        (self.core.halted, self.core.at_interrupt_point, self.pending_link) = (false, false, None);
        self.core.pending_stop = self.core.stops_on_cr3_writes.then_some(Stop::Cr3Written);
    }
}
