//! The CMOS clock, an MC146818 with 128 bytes.
//!
//! The calendar is brought forward when the guest looks. An update is announced, but takes no time.

use serde::{Deserialize, Serialize};

use super::layout::CLOCK_CENTURY;

const SECONDS: u8 = 0;
const SECONDS_ALARM: u8 = 1;
const MINUTES: u8 = 2;
const MINUTES_ALARM: u8 = 3;
const HOURS: u8 = 4;
const HOURS_ALARM: u8 = 5;
const WEEKDAY: u8 = 6;
const DAY: u8 = 7;
const MONTH: u8 = 8;
const YEAR: u8 = 9;
const RATES: u8 = 10;
const CONTROL: u8 = 11;
const FLAGS: u8 = 12;
const BATTERY: u8 = 13;

const HELD: u8 = 1 << 7;
const BINARY: u8 = 1 << 2;
const HOURS_24: u8 = 1 << 1;
const AFTERNOON: u8 = 1 << 7;
/// An alarm byte from this value up matches every time.
const ANY: u8 = 0xc0;

/// The three events have the same bits in the control register, which enables them, and in the flags.
const PERIODIC: u8 = 1 << 6;
const ALARM: u8 = 1 << 5;
const UPDATE: u8 = 1 << 4;

const UPDATE_IS_NEAR: u8 = 1 << 7;
const UPDATE_WARNING: u64 = 244_000;

const SECOND: u64 = 1_000_000_000;
const DAY_SECONDS: u64 = 24 * 3600;

/// 1 January 2025.
const DEFAULT_DATE: u64 = 1_735_689_600;
/// Thursday, 1 January 1970, with a 1,024 Hz rate selected and a good battery.
const AT_POWER_ON: [(u8, u8); 8] = [
    (WEEKDAY, 5),
    (DAY, 1),
    (MONTH, 1),
    (YEAR, 0x70),
    (CLOCK_CENTURY, 0x19),
    (RATES, 0x26),
    (CONTROL, HOURS_24),
    (BATTERY, 0x80),
];

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct Clock {
    selected: u8,
    /// As they were at `time`.
    bytes: Vec<u8>,
    time: u64,
    /// When the divider left reset. Seconds and periods count from here.
    origin: u64,
    deadline: Option<u64>,
}

impl Clock {
    pub(super) fn new(date: Option<u64>) -> Self {
        let mut clock = Self { selected: 0, bytes: vec![0; 128], time: 0, origin: 0, deadline: None };
        for (register, value) in AT_POWER_ON {
            clock.set(register, value);
        }
        clock.add_seconds(date.unwrap_or(DEFAULT_DATE));
        clock
    }

    /// Puts the sizes where a BIOS does: KiB below and above 1 MiB, and 64 KiB units from 16 MiB to 3 GiB.
    pub(super) fn note_memory(&mut self, bytes: u64) {
        let kib = bytes.min(3 << 30) >> 10;
        let (extended, high) = (kib.saturating_sub(1 << 10), kib.saturating_sub(16 << 10) >> 6);
        for (register, size) in [(0x15, 640), (0x17, extended), (0x30, extended), (0x34, high)] {
            self.bytes[register..][..2].copy_from_slice(&(size.min(0xffff) as u16).to_le_bytes());
        }
    }

    /// Port 0 selects a byte and cannot be read; port 1 is that byte.
    pub(super) fn read(&mut self, port: u16, now: u64) -> u8 {
        if port == 0 {
            return u8::MAX;
        }
        self.advance(now);
        if self.selected == RATES && self.next(UPDATE).is_some_and(|update| update - now <= UPDATE_WARNING) {
            return self.get(RATES) | UPDATE_IS_NEAR;
        }
        if self.selected != FLAGS {
            return self.get(self.selected);
        }
        let flags = self.get(FLAGS) | u8::from(self.interrupts()) << 7;
        self.set(FLAGS, 0);
        self.plan();
        flags
    }

    pub(super) fn write(&mut self, port: u16, value: u8, now: u64) {
        if port == 0 {
            // The top bit masks the chipset's NMIs, of which there are none.
            self.selected = value & 0x7f;
            return;
        }
        self.advance(now);
        match self.selected {
            FLAGS | BATTERY => {}
            RATES => {
                if !self.divider_runs() {
                    // The first update comes half a second after the divider starts.
                    self.origin = now.wrapping_sub(SECOND / 2);
                }
                self.set(RATES, value & 0x7f);
            }
            CONTROL if value & HELD != 0 => self.set(CONTROL, value & !UPDATE),
            register => self.set(register, value),
        }
        self.plan();
    }

    pub(super) fn interrupts(&self) -> bool {
        self.get(FLAGS) & self.get(CONTROL) != 0
    }

    /// When the interrupt line rises next.
    pub(super) fn deadline(&self) -> Option<u64> {
        self.deadline
    }

    pub(super) fn next_alarm(&mut self, now: u64) -> Option<u64> {
        self.advance(now);
        self.next(ALARM).filter(|_| self.get(CONTROL) & ALARM != 0)
    }

    pub(super) fn advance(&mut self, now: u64) {
        for event in [PERIODIC, ALARM, UPDATE] {
            if self.next(event).is_some_and(|time| time <= now) {
                self.set(FLAGS, self.get(FLAGS) | event);
            }
        }
        if let Some(update) = self.next(UPDATE).filter(|&update| update <= now) {
            self.add_seconds(1 + (now - update) / SECOND);
        }
        self.time = now;
        self.plan();
    }

    fn plan(&mut self) {
        let enabled = [PERIODIC, ALARM, UPDATE].into_iter().filter(|event| self.get(CONTROL) & event != 0);
        self.deadline = enabled.filter_map(|event| self.next(event)).min().filter(|_| !self.interrupts());
    }

    /// The first time after `self.time` at which the event happens.
    fn next(&self, event: u8) -> Option<u64> {
        let into_second = self.time.wrapping_sub(self.origin) % SECOND;
        let offset = match event {
            _ if !self.divider_runs() => return None,
            PERIODIC => {
                let hertz = match self.get(RATES) & 0xf {
                    0 => return None,
                    rate @ (1 | 2) => 512 >> rate,
                    rate => 65536 >> rate,
                };
                ((into_second * hertz / SECOND + 1) * SECOND).div_ceil(hertz)
            }
            _ if self.get(CONTROL) & HELD != 0 => return None,
            ALARM => self.seconds_to_alarm()? * SECOND,
            _ => SECOND,
        };
        self.time.checked_add(offset - into_second)
    }

    fn seconds_to_alarm(&self) -> Option<u64> {
        let matches = |register, value| self.get(register) >= ANY || self.get(register) == value;
        let start = self.second_of_day();
        let mut time = start + 1;
        while time <= start + DAY_SECONDS {
            let step = if !matches(HOURS_ALARM, self.encode_hour(time / 3600 % 24)) {
                3600
            } else if !matches(MINUTES_ALARM, self.encode(time / 60 % 60)) {
                60
            } else if !matches(SECONDS_ALARM, self.encode(time % 60)) {
                1
            } else {
                return Some(time - start);
            };
            time += step - time % step;
        }
        None
    }

    fn add_seconds(&mut self, seconds: u64) {
        let time = self.second_of_day() + seconds;
        self.set_number(SECONDS, time % 60);
        self.set_number(MINUTES, time / 60 % 60);
        self.set(HOURS, self.encode_hour(time / 3600 % 24));
        for _ in 0..time / DAY_SECONDS {
            self.add_day();
        }
    }

    fn add_day(&mut self) {
        let year = self.number(CLOCK_CENTURY) * 100 + self.number(YEAR);
        let is_leap = year.is_multiple_of(4) && (!year.is_multiple_of(100) || year.is_multiple_of(400));
        let days = match self.number(MONTH) {
            2 => 28 + u64::from(is_leap),
            4 | 6 | 9 | 11 => 30,
            _ => 31,
        };
        self.set_number(WEEKDAY, self.number(WEEKDAY) % 7 + 1);
        for (register, first, last) in [(DAY, 1, days), (MONTH, 1, 12), (YEAR, 0, 99), (CLOCK_CENTURY, 0, 99)]
        {
            if self.number(register) < last {
                return self.set_number(register, self.number(register) + 1);
            }
            self.set_number(register, first);
        }
    }

    fn second_of_day(&self) -> u64 {
        let hour = if self.get(CONTROL) & HOURS_24 != 0 {
            self.number(HOURS)
        } else {
            self.decode(self.get(HOURS) & !AFTERNOON) % 12 + 12 * u64::from(self.get(HOURS) & AFTERNOON != 0)
        };
        hour * 3600 + self.number(MINUTES) * 60 + self.number(SECONDS)
    }

    /// Only the setting for a 32,768 Hz crystal keeps time.
    fn divider_runs(&self) -> bool {
        self.get(RATES) >> 4 == 2
    }

    fn encode_hour(&self, hour: u64) -> u8 {
        if self.get(CONTROL) & HOURS_24 != 0 {
            return self.encode(hour);
        }
        self.encode((hour + 11) % 12 + 1) | if hour >= 12 { AFTERNOON } else { 0 }
    }

    fn encode(&self, number: u64) -> u8 {
        (if self.get(CONTROL) & BINARY != 0 { number } else { number / 10 * 16 + number % 10 }) as u8
    }

    fn decode(&self, byte: u8) -> u64 {
        (if self.get(CONTROL) & BINARY != 0 { byte } else { byte / 16 * 10 + byte % 16 }).into()
    }

    fn number(&self, register: u8) -> u64 {
        self.decode(self.get(register))
    }

    fn set_number(&mut self, register: u8, number: u64) {
        self.set(register, self.encode(number));
    }

    fn get(&self, register: u8) -> u8 {
        self.bytes[usize::from(register)]
    }

    fn set(&mut self, register: u8, value: u8) {
        self.bytes[usize::from(register)] = value;
    }
}
