//! The I/O APIC: an 82093AA with 24 inputs, plus the EOI register of its successors.
//!
//! An input is asserted or it is not. The polarity that the guest sets is kept and has no effect.

use serde::{Deserialize, Serialize};

use super::apic::{ApicBus, Delivery, Destination, LocalApic, Message};
use super::{UnsupportedAccess, layout};
use crate::address::PhysicalAddress;

const SELECT: u64 = 0x00;
const WINDOW: u64 = 0x10;
const END_OF_INTERRUPT: u64 = 0x40;

const ID: u8 = 0;
const VERSION: u8 = 1;
const ARBITRATION: u8 = 2;
const TABLE: u8 = 0x10;
const TABLE_END: u8 = TABLE + 2 * INPUTS as u8;

const NAME: &str = "the I/O APIC";
const INPUTS: usize = 24;
const VERSION_WITH_EOI: u32 = 0x20;

const LOGICAL: u32 = 1 << 11;
const AWAITS_EOI: u32 = 1 << 14;
const LEVEL_TRIGGERED: u32 = 1 << 15;
const MASKED: u32 = 1 << 16;
/// The delivery mode in which the CPU asks the 8259 for the vector.
const EXTERNAL: u32 = 7 << 8;
const WRITABLE: u32 = 0x1_afff;

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
struct Input {
    settings: u32,
    destination: u8,
    asserted: bool,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct IoApic {
    id: u8,
    selected: u8,
    inputs: [Input; INPUTS],
}

impl IoApic {
    pub(super) fn new() -> Self {
        Self {
            id: 0,
            selected: 0,
            inputs: [Input { settings: MASKED, destination: 0, asserted: false }; INPUTS],
        }
    }

    pub(super) fn offset_of(address: PhysicalAddress) -> Option<u64> {
        (address.page().0 == layout::IO_APIC_ADDRESS.into()).then(|| address.page_offset())
    }

    pub(super) fn read(&self, offset: u64) -> u32 {
        match (offset, self.selected) {
            (SELECT, _) => self.selected.into(),
            (WINDOW, ID | ARBITRATION) => u32::from(self.id) << 24,
            (WINDOW, VERSION) => (INPUTS as u32 - 1) << 16 | VERSION_WITH_EOI,
            (WINDOW, TABLE..TABLE_END) => {
                let input = &self.inputs[usize::from((self.selected - TABLE) / 2)];
                if self.selected.is_multiple_of(2) {
                    input.settings
                } else {
                    u32::from(input.destination) << 24
                }
            }
            _ => 0,
        }
    }

    pub(super) fn write(
        &mut self,
        offset: u64,
        value: u32,
        apic: &mut ApicBus,
    ) -> Result<(), UnsupportedAccess> {
        match (offset, self.selected) {
            (SELECT, _) => self.selected = value as u8,
            (END_OF_INTERRUPT, _) => self.end_of_interrupt(value as u8, apic),
            (WINDOW, ID) => self.id = (value >> 24) as u8 & 0xf,
            (WINDOW, TABLE..TABLE_END) => {
                let input = &mut self.inputs[usize::from((self.selected - TABLE) / 2)];
                if self.selected.is_multiple_of(2) {
                    if value & MASKED == 0 && (self.selected != TABLE || value & EXTERNAL != EXTERNAL) {
                        Delivery::of_device(value, NAME)?;
                    }
                    input.configure(value);
                } else {
                    input.destination = (value >> 24) as u8;
                }
                input.send_level(apic);
            }
            _ => {}
        }
        Ok(())
    }

    pub(super) fn set_input(&mut self, number: u8, asserted: bool, apic: &mut ApicBus) {
        let input = &mut self.inputs[usize::from(number)];
        let was_asserted = std::mem::replace(&mut input.asserted, asserted);
        if asserted && !was_asserted {
            input.send(apic);
        }
    }

    /// Whether a rising edge there would be sent on.
    pub(super) fn is_open(&self, number: u8) -> bool {
        self.inputs[usize::from(number)].settings & (MASKED | AWAITS_EOI) == 0
    }

    /// Whether the first input passes the 8259's output on to that APIC.
    pub(super) fn sends_pic_to(&self, apic: &LocalApic) -> bool {
        let input = &self.inputs[0];
        input.settings & (MASKED | EXTERNAL) == EXTERNAL && apic.is_destination(input.destination())
    }

    pub(super) fn end_of_interrupt(&mut self, vector: u8, apic: &mut ApicBus) {
        for input in self.inputs.iter_mut().filter(|input| input.settings as u8 == vector) {
            input.settings &= !AWAITS_EOI;
            input.send_level(apic);
        }
    }
}

impl Input {
    fn destination(&self) -> Destination {
        Destination::short(self.destination, self.settings & LOGICAL != 0)
    }

    fn configure(&mut self, value: u32) {
        // Going through edge mode is how drivers for the 82093AA clear a stuck interrupt.
        let kept = if value & LEVEL_TRIGGERED != 0 { self.settings & AWAITS_EOI } else { 0 };
        self.settings = value & WRITABLE | kept;
    }

    /// A level is remembered while it cannot be sent. An edge is lost.
    fn send_level(&mut self, apic: &mut ApicBus) {
        if self.asserted && self.settings & LEVEL_TRIGGERED != 0 {
            self.send(apic);
        }
    }

    fn send(&mut self, apic: &mut ApicBus) {
        if self.settings & (MASKED | AWAITS_EOI) != 0 {
            return;
        }
        let message = Message {
            destination: self.destination(),
            delivery: Delivery::of_device(self.settings, NAME).expect("it was checked on unmasking"),
            vector: self.settings as u8,
            level_triggered: self.settings & LEVEL_TRIGGERED != 0,
        };
        if apic.receive(message) && message.level_triggered {
            self.settings |= AWAITS_EOI;
        }
    }
}
