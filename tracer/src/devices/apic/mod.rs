//! A CPU's local APIC (Intel's manual, volume 3, "Advanced Programmable Interrupt Controller").

mod bus;
mod signals;
mod timer;
mod x2apic;

use serde::{Deserialize, Serialize};

pub(super) use self::bus::{ApicBus, Delivery, Destination, Message};
pub(crate) use self::signals::Signal;
use self::signals::Signals;
use self::timer::{Timer, TimerMode};
use super::{UnsupportedAccess, layout};
use crate::address::PhysicalAddress;

const ID: u64 = 0x20;
const VERSION: u64 = 0x30;
const TASK_PRIORITY: u64 = 0x80;
const PROCESSOR_PRIORITY: u64 = 0xa0;
const END_OF_INTERRUPT: u64 = 0xb0;
const LOGICAL_DESTINATION: u64 = 0xd0;
const DESTINATION_FORMAT: u64 = 0xe0;
const SPURIOUS: u64 = 0xf0;
const IN_SERVICE: u64 = 0x100;
const TRIGGER_MODE: u64 = 0x180;
const REQUESTED: u64 = 0x200;
const ERROR_STATUS: u64 = 0x280;
const COMMAND_LOW: u64 = 0x300;
const COMMAND_HIGH: u64 = 0x310;
const LVT: u64 = 0x320;
const INITIAL_COUNT: u64 = 0x380;
const CURRENT_COUNT: u64 = 0x390;
const DIVIDE: u64 = 0x3e0;

/// The bits that can be set in the entries for the timer, heat, counters, LINT0, LINT1 and errors.
const LVT_WRITABLE: [u32; 6] = [0x7_00ff, 0x1_07ff, 0x1_07ff, 0x1_a7ff, 0x1_a7ff, 0x1_00ff];
const LVT_TIMER: usize = 0;
const LVT_ERROR: usize = 5;
const MASKED: u32 = 1 << 16;
const INTEGRATED_VERSION: u32 = 0x14;
const SOFTWARE_ENABLED: u32 = 1 << 8;
const WRITABLE_SPURIOUS: u32 = 0x3ff;
const WRITABLE_COMMAND: u32 = 0xc_cfff;

const BASE_BOOT_CPU: u64 = 1 << 8;
const BASE_EXTENDED: u64 = 1 << 10;
const BASE_ENABLED: u64 = 1 << 11;
/// With 40 bits of physical address.
const BASE_ADDRESS: u64 = 0xff_ffff_f000;

const FIRST_LEGAL_VECTOR: u8 = 16;
const SENT_ILLEGAL_VECTOR: u8 = 1 << 5;
const RECEIVED_ILLEGAL_VECTOR: u8 = 1 << 6;

/// What a write to a register means for others.
pub(super) enum Effect {
    /// A level-triggered interrupt with this vector has ended.
    Ended(u8),
    Sent(Message),
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
struct Vectors([u32; 8]);

impl Vectors {
    fn contains(&self, vector: u8) -> bool {
        self.0[usize::from(vector / 32)] >> (vector % 32) & 1 != 0
    }

    fn set(&mut self, vector: u8, present: bool) {
        let word = &mut self.0[usize::from(vector / 32)];
        *word = *word & !(1 << (vector % 32)) | u32::from(present) << (vector % 32);
    }

    fn highest(&self) -> Option<u8> {
        let index = self.0.iter().rposition(|&word| word != 0)?;
        Some(index as u8 * 32 + self.0[index].ilog2() as u8)
    }
}

#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct LocalApic {
    /// The CPU's number, which is also its first ID.
    cpu: u8,
    base: u64,
    id: u8,
    logical_id: u8,
    cluster_model: bool,
    task_priority: u8,
    spurious: u32,
    requested: Vectors,
    in_service: Vectors,
    level_triggered: Vectors,
    /// The error register shows these only after a write to it.
    new_errors: u8,
    shown_errors: u8,
    command: u32,
    command_destination: u32,
    lvt: [u32; 6],
    timer: Timer,
    pub(super) signals: Signals,
}

impl LocalApic {
    /// All CPUs but the first wait to be started.
    fn new(cpu: u8) -> Self {
        let (role, signals) =
            if cpu == 0 { (BASE_BOOT_CPU, Signals::default()) } else { (0, Signals::after_init()) };
        let base = u64::from(layout::LOCAL_APIC_ADDRESS) | BASE_ENABLED | role;
        Self { cpu, id: cpu, base, signals, spurious: 0xff, lvt: [MASKED; 6], ..Self::default() }
    }

    pub(super) fn base(&self) -> u64 {
        self.base
    }

    /// The way into x2APIC mode leads through xAPIC mode, and the way out through being disabled.
    pub(super) fn set_base(&mut self, value: u64) -> bool {
        let is_allowed = match (value & BASE_ENABLED != 0, value & BASE_EXTENDED != 0) {
            (true, true) => self.is_present(),
            (true, false) => !self.is_extended(),
            (false, extended) => !extended,
        };
        if !is_allowed || value & !(BASE_ADDRESS | BASE_ENABLED | BASE_EXTENDED | BASE_BOOT_CPU) != 0 {
            return false;
        }
        if value & BASE_ENABLED == 0 {
            *self = Self { signals: self.signals.clone(), ..Self::new(self.cpu) };
        }
        self.base = value;
        true
    }

    /// Without it, the CPU is as one that has no APIC.
    pub(super) fn is_present(&self) -> bool {
        self.base & BASE_ENABLED != 0
    }

    fn is_extended(&self) -> bool {
        self.base & BASE_EXTENDED != 0
    }

    pub(super) fn offset_of(&self, address: PhysicalAddress) -> Option<u64> {
        let mapped = self.is_present() && !self.is_extended() && address.page().0 == self.base & BASE_ADDRESS;
        mapped.then(|| address.page_offset())
    }

    pub(super) fn read(&self, offset: u64, now: u64) -> u32 {
        let index = |first: u64| ((offset - first) / 16) as usize;
        match offset {
            ID => u32::from(self.id) << 24,
            VERSION => (self.lvt.len() as u32 - 1) << 16 | INTEGRATED_VERSION,
            TASK_PRIORITY => self.task_priority.into(),
            PROCESSOR_PRIORITY => self.processor_priority().into(),
            LOGICAL_DESTINATION => u32::from(self.logical_id) << 24,
            DESTINATION_FORMAT if self.cluster_model => u32::MAX >> 4,
            DESTINATION_FORMAT => u32::MAX,
            SPURIOUS => self.spurious,
            IN_SERVICE..TRIGGER_MODE => self.in_service.0[index(IN_SERVICE)],
            TRIGGER_MODE..REQUESTED => self.level_triggered.0[index(TRIGGER_MODE)],
            REQUESTED..ERROR_STATUS => self.requested.0[index(REQUESTED)],
            ERROR_STATUS => self.shown_errors.into(),
            COMMAND_LOW => self.command,
            COMMAND_HIGH => self.command_destination << 24,
            LVT..INITIAL_COUNT => self.lvt[index(LVT)],
            INITIAL_COUNT => self.timer.initial_count(),
            CURRENT_COUNT => self.timer.current_count(now),
            DIVIDE => self.timer.divide(),
            _ => 0,
        }
    }

    pub(super) fn write(
        &mut self,
        offset: u64,
        value: u32,
        now: u64,
    ) -> Result<Option<Effect>, UnsupportedAccess> {
        let top_byte = (value >> 24) as u8;
        match offset {
            ID => self.id = top_byte,
            TASK_PRIORITY => self.task_priority = value as u8,
            END_OF_INTERRUPT => return Ok(self.end_interrupt().map(Effect::Ended)),
            LOGICAL_DESTINATION => self.logical_id = top_byte,
            DESTINATION_FORMAT => self.cluster_model = value >> 28 == 0,
            SPURIOUS => {
                self.spurious = value & WRITABLE_SPURIOUS;
                if !self.is_enabled() {
                    self.lvt.iter_mut().for_each(|entry| *entry |= MASKED);
                }
            }
            ERROR_STATUS => self.shown_errors = std::mem::take(&mut self.new_errors),
            COMMAND_LOW => return self.send(value),
            COMMAND_HIGH => self.command_destination = top_byte.into(),
            LVT..INITIAL_COUNT => self.write_lvt(((offset - LVT) / 16) as usize, value),
            INITIAL_COUNT => self.timer.start(value, now),
            DIVIDE => self.timer.set_divide(value, now),
            _ => {}
        }
        Ok(None)
    }

    pub(super) fn task_priority(&self) -> u8 {
        self.task_priority
    }

    pub(super) fn set_task_priority(&mut self, priority: u8) {
        self.task_priority = priority;
    }

    pub(super) fn tsc_deadline(&self) -> Option<u64> {
        self.timer.tsc_deadline()
    }

    pub(super) fn set_tsc_deadline(&mut self, deadline: Option<u64>, now: u64) {
        self.timer.set_tsc_deadline(deadline);
        self.advance(now);
    }

    pub(super) fn advance(&mut self, now: u64) {
        if self.timer.expire(now) {
            self.raise_local(LVT_TIMER);
        }
    }

    /// When the timer next requests a vector that is not requested already.
    pub(super) fn deadline(&self) -> Option<u64> {
        let entry = self.lvt[LVT_TIMER];
        self.timer.due().filter(|_| entry & MASKED == 0 && !self.requested.contains(entry as u8))
    }

    /// Whether it took a vector.
    fn receive(&mut self, message: Message) -> bool {
        match message.delivery {
            Delivery::Fixed | Delivery::LowestPriority => {
                if self.is_enabled() && self.request(message.vector) {
                    self.level_triggered.set(message.vector, message.level_triggered);
                    return true;
                }
            }
            Delivery::Nmi => self.signals.raise_nmi(),
            Delivery::Init => {
                *self = Self {
                    base: self.base,
                    id: self.id,
                    signals: Signals::after_init(),
                    ..Self::new(self.cpu)
                }
            }
            Delivery::Startup => self.signals.start(message.vector),
        }
        false
    }

    pub(super) fn deliverable(&self) -> Option<u8> {
        self.requested.highest().filter(|vector| vector >> 4 > self.processor_priority() >> 4)
    }

    pub(super) fn acknowledge(&mut self) -> Option<u8> {
        let vector = self.deliverable()?;
        self.requested.set(vector, false);
        self.in_service.set(vector, true);
        Some(vector)
    }

    fn is_enabled(&self) -> bool {
        self.spurious & SOFTWARE_ENABLED != 0
    }

    fn processor_priority(&self) -> u8 {
        self.task_priority.max(self.in_service.highest().unwrap_or(0) & 0xf0)
    }

    pub(super) fn is_destination(&self, destination: Destination) -> bool {
        let in_cluster = |wanted: u32, own: u32, bits: u32| {
            wanted >> bits == own >> bits && wanted & own & ((1 << bits) - 1) != 0
        };
        self.is_present()
            && match destination {
                Destination::All => true,
                Destination::Only(cpu) => cpu == self.cpu,
                Destination::AllBut(cpu) => cpu != self.cpu,
                Destination::Physical(id) => id == if self.is_extended() { self.cpu } else { self.id }.into(),
                Destination::Logical(id) if self.is_extended() => {
                    in_cluster(id, self.extended_logical_id(), 16)
                }
                Destination::Logical(id) if self.cluster_model => in_cluster(id, self.logical_id.into(), 4),
                Destination::Logical(id) => id & u32::from(self.logical_id) != 0,
            }
    }

    fn end_interrupt(&mut self) -> Option<u8> {
        let vector = self.in_service.highest()?;
        self.in_service.set(vector, false);
        self.level_triggered.contains(vector).then_some(vector)
    }

    fn write_lvt(&mut self, index: usize, value: u32) {
        self.lvt[index] = value & LVT_WRITABLE[index] | if self.is_enabled() { 0 } else { MASKED };
        if index == LVT_TIMER {
            self.timer.set_mode(match value >> 17 & 3 {
                0 => TimerMode::OneShot,
                1 => TimerMode::Periodic,
                _ => TimerMode::TscDeadline,
            });
        }
    }

    fn send(&mut self, command: u32) -> Result<Option<Effect>, UnsupportedAccess> {
        const INIT_DEASSERT: (u32, u32) = (0xc700, 0x8500);
        self.command = command & WRITABLE_COMMAND;
        if command & INIT_DEASSERT.0 == INIT_DEASSERT.1 {
            return Ok(None);
        }
        let logical = command & 1 << 11 != 0;
        let destination = match command >> 18 & 3 {
            0 if self.is_extended() => Destination::long(self.command_destination, logical),
            0 => Destination::short(self.command_destination as u8, logical),
            1 => Destination::Only(self.cpu),
            2 => Destination::All,
            _ => Destination::AllBut(self.cpu),
        };
        Ok(Some(self.message(destination, Delivery::of_command(command)?, command as u8)))
    }

    fn message(&mut self, destination: Destination, delivery: Delivery, vector: u8) -> Effect {
        if delivery.has_vector() && vector < FIRST_LEGAL_VECTOR {
            self.report_error(SENT_ILLEGAL_VECTOR);
        }
        Effect::Sent(Message { destination, delivery, vector, level_triggered: false })
    }

    fn raise_local(&mut self, index: usize) {
        if self.lvt[index] & MASKED == 0 {
            self.request(self.lvt[index] as u8);
        }
    }

    fn request(&mut self, vector: u8) -> bool {
        let legal = vector >= FIRST_LEGAL_VECTOR;
        if legal {
            self.requested.set(vector, true);
        } else {
            self.report_error(RECEIVED_ILLEGAL_VECTOR);
        }
        legal
    }

    /// Only the first error interrupts, until a write to the error register rearms it.
    fn report_error(&mut self, error: u8) {
        let first = self.new_errors == 0;
        self.new_errors |= error;
        if first {
            self.raise_local(LVT_ERROR);
        }
    }
}
