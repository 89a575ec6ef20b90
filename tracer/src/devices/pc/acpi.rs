//! ACPI's fixed registers: events, sleep control and the power management timer.

use serde::{Deserialize, Serialize};

use super::Crystal;
use crate::devices::layout::pc::{SLEEP_TYPE_OFF, SLEEP_TYPE_SUSPEND};
use crate::devices::{DeviceEvent, UnsupportedAccess, Written, read_from};

const CLOCK: Crystal = Crystal { hertz: 3_579_545 };
const TIMER_BITS: u32 = 24;

/// Events have the same bit in the status register as in the one that enables them.
const TIMER_CARRY: u16 = 1 << 0;
const GLOBAL_LOCK: u16 = 1 << 5;
const POWER_BUTTON: u16 = 1 << 8;
const CLOCK_ALARM: u16 = 1 << 10;
const HAS_WOKEN: u16 = 1 << 15;

/// There is no other mode than ACPI's.
const SCI_ENABLED: u16 = 1;
const SLEEP_ENABLE: u8 = 1 << 5;

#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct Registers {
    status: u16,
    enabled: u16,
    sleep_type: u8,
    ticks: u64,
}

impl Registers {
    pub(super) fn advance(&mut self, now: u64) {
        let ticks = CLOCK.ticks_at(now);
        if ticks >= self.next_carry() {
            self.status |= TIMER_CARRY;
        }
        self.ticks = ticks;
    }

    pub(super) fn interrupts(&self) -> bool {
        self.status & self.enabled != 0
    }

    pub(super) fn deadline(&self) -> Option<u64> {
        (self.enabled & !self.status & TIMER_CARRY != 0).then(|| CLOCK.time_of(self.next_carry()))?
    }

    /// What they are after the clock's alarm has ended a suspension, if it may.
    pub(super) fn woken_by_alarm(&self) -> Option<Self> {
        let status = HAS_WOKEN | CLOCK_ALARM;
        (self.enabled & CLOCK_ALARM != 0).then(|| Self { status, ticks: self.ticks, ..Self::default() })
    }

    pub(super) fn read(&self, offset: u16) -> u8 {
        let control = SCI_ENABLED | u16::from(self.sleep_type) << 10;
        let timer = (self.ticks % (1 << TIMER_BITS)) as u32;
        let words = [self.status, self.enabled, control, 0, timer as u16, (timer >> 16) as u16];
        let mut byte = [0];
        read_from(words.map(u16::to_le_bytes).as_flattened(), offset.into(), &mut byte);
        byte[0]
    }

    pub(super) fn write(&mut self, offset: u16, value: u8) -> Written {
        let [bits, half] = [value, u8::MAX].map(|byte| u16::from(byte) << (offset % 2 * 8));
        match offset {
            0 | 1 => self.status &= !bits,
            2 | 3 => {
                self.enabled =
                    self.enabled & !half | bits & (TIMER_CARRY | GLOBAL_LOCK | POWER_BUTTON | CLOCK_ALARM)
            }
            5 => {
                self.sleep_type = value >> 2 & 7;
                if value & SLEEP_ENABLE != 0 {
                    return self.sleep().map(Some);
                }
            }
            _ => {}
        }
        Ok(None)
    }

    fn sleep(&self) -> Result<DeviceEvent, UnsupportedAccess> {
        match self.sleep_type {
            SLEEP_TYPE_OFF => Ok(DeviceEvent::PowerOff),
            SLEEP_TYPE_SUSPEND => Ok(DeviceEvent::Suspend),
            other => Err(UnsupportedAccess(format!("ACPI sleep type {other}"))),
        }
    }

    /// When the timer's top bit changes next.
    fn next_carry(&self) -> u64 {
        (self.ticks + 1).next_multiple_of(1 << (TIMER_BITS - 1))
    }
}
