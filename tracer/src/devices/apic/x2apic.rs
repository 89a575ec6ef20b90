//! The same registers as MSRs. In this mode, what an xAPIC would ignore raises #GP, which is `None` here.

use super::{
    COMMAND_LOW, CURRENT_COUNT, DIVIDE, Delivery, Destination, END_OF_INTERRUPT, ERROR_STATUS, Effect, ID,
    IN_SERVICE, INITIAL_COUNT, LOGICAL_DESTINATION, LVT, LVT_WRITABLE, LocalApic, PROCESSOR_PRIORITY,
    SPURIOUS, TASK_PRIORITY, VERSION, WRITABLE_COMMAND, WRITABLE_SPURIOUS,
};
use crate::devices::UnsupportedAccess;

const SELF_INTERRUPT: u64 = 0x3f0;
/// The delivery status and the remote IRR, which software may write back as it read them.
const LVT_READ_ONLY: u32 = 1 << 12 | 1 << 14;

impl LocalApic {
    /// `index` counts from the first of the MSRs.
    pub(in crate::devices) fn read_msr(&self, index: u8, now: u64) -> Option<u64> {
        let offset = self.is_extended().then_some(16 * u64::from(index))?;
        Some(match offset {
            ID => self.cpu.into(),
            LOGICAL_DESTINATION => self.extended_logical_id().into(),
            COMMAND_LOW => u64::from(self.command_destination) << 32 | u64::from(self.command),
            VERSION | TASK_PRIORITY | PROCESSOR_PRIORITY | SPURIOUS | DIVIDE => self.read(offset, now).into(),
            IN_SERVICE..=ERROR_STATUS | LVT..=CURRENT_COUNT => self.read(offset, now).into(),
            _ => return None,
        })
    }

    pub(in crate::devices) fn write_msr(
        &mut self,
        index: u8,
        value: u64,
        now: u64,
    ) -> Option<Result<Option<Effect>, UnsupportedAccess>> {
        let offset = self.is_extended().then_some(16 * u64::from(index))?;
        let allowed = match offset {
            COMMAND_LOW => u64::MAX << 32 | u64::from(WRITABLE_COMMAND),
            TASK_PRIORITY | SELF_INTERRUPT => 0xff,
            END_OF_INTERRUPT | ERROR_STATUS => 0,
            SPURIOUS => WRITABLE_SPURIOUS.into(),
            LVT..INITIAL_COUNT => (LVT_WRITABLE[((offset - LVT) / 16) as usize] | LVT_READ_ONLY).into(),
            INITIAL_COUNT => u32::MAX.into(),
            DIVIDE => 0b1011,
            _ => return None,
        };
        if value & !allowed != 0 {
            return None;
        }
        if offset == SELF_INTERRUPT {
            return Some(Ok(Some(self.message(Destination::Only(self.cpu), Delivery::Fixed, value as u8))));
        }
        if offset == COMMAND_LOW {
            self.command_destination = (value >> 32) as u32;
        }
        Some(self.write(offset, value as u32, now))
    }

    /// A cluster of 16 CPUs in the upper half, and a bit for this one in the lower.
    pub(super) fn extended_logical_id(&self) -> u32 {
        u32::from(self.cpu / 16) << 16 | 1 << (self.cpu % 16)
    }
}
