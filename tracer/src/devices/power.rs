//! The sleep and reset registers of hardware-reduced ACPI. The reset register is the one that PC
//! chipsets have, so a guest that does not ask ACPI finds it too.

use super::layout::{RESET_PORT, SLEEP_CONTROL_PORT, SLEEP_STATUS_PORT, SLEEP_TYPE_OFF};
use super::{DeviceEvent, UnsupportedAccess, Written};

const SLEEP_ENABLE: u8 = 1 << 5;
const RESET_CPU: u8 = 1 << 2;

pub(super) fn read(port: u16) -> Option<u8> {
    matches!(port, SLEEP_CONTROL_PORT | SLEEP_STATUS_PORT | RESET_PORT).then_some(0)
}

pub(super) fn write(port: u16, value: u8) -> Written {
    match port {
        SLEEP_CONTROL_PORT if value & SLEEP_ENABLE != 0 => match value >> 2 & 7 {
            SLEEP_TYPE_OFF => Ok(Some(DeviceEvent::PowerOff)),
            other => Err(UnsupportedAccess(format!("ACPI sleep type {other}"))),
        },
        RESET_PORT if value & RESET_CPU != 0 => Ok(Some(DeviceEvent::Reset)),
        _ => Ok(None),
    }
}
