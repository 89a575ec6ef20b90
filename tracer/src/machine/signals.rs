//! What the running CPU does about an NMI, INIT or start-up signal.

use super::Machine;
use super::dispatch::Flow;
use crate::devices::{DeviceEvent, Signal};
use crate::stop::Stop;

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
                self.core.reset();
                self.core.start_at(vector);
                (self.core.halted, self.core.at_interrupt_point, self.pending_link) = (false, false, None);
                Ok(true)
            }
        }
    }
}
