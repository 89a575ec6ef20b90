//! A PCI function's MSI-X table. A raised vector stays pending until it is unmasked and sent.

use serde::{Deserialize, Serialize};

use super::apic::{ApicBus, Delivery, Destination, Message};
use super::{UnsupportedAccess, layout, read_from};

const ENABLED: u16 = 1 << 15;
const ALL_MASKED: u16 = 1 << 14;

// Bits of an address.
const LOGICAL: u32 = 1 << 2;
const REDIRECTABLE: u32 = 1 << 3;

const ENTRY_SIZE: usize = 16;
const ADDRESS_LOW: usize = 0;
const ADDRESS_HIGH: usize = 4;
const DATA: usize = 8;
const VECTOR_CONTROL: usize = 12;

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct Msix {
    control: u16,
    table: Vec<u8>,
    pending: u64,
}

impl Msix {
    /// With 1 to 64 vectors.
    pub(super) fn new(vectors: usize) -> Self {
        let mut masked = [0; ENTRY_SIZE];
        masked[VECTOR_CONTROL] = 1;
        Self { control: 0, table: masked.repeat(vectors), pending: 0 }
    }

    pub(super) fn vectors(&self) -> u16 {
        (self.table.len() / ENTRY_SIZE) as u16
    }

    pub(super) fn control(&self) -> u16 {
        self.control | (self.vectors() - 1)
    }

    pub(super) fn set_control(&mut self, value: u16) {
        self.control = value & (ENABLED | ALL_MASKED);
    }

    pub(super) fn is_enabled(&self) -> bool {
        self.control & ENABLED != 0
    }

    pub(super) fn read_table(&self, offset: usize, data: &mut [u8]) {
        read_from(&self.table, offset, data);
    }

    pub(super) fn write_table(&mut self, offset: usize, data: &[u8]) -> Result<(), UnsupportedAccess> {
        if let Some(bytes) = self.table.get_mut(offset..offset + data.len()) {
            bytes.copy_from_slice(data);
        }
        (0..self.vectors())
            .filter(|&vector| !self.is_masked(vector))
            .try_for_each(|vector| self.delivery(vector).map(drop))
    }

    pub(super) fn read_pending(&self, offset: usize, data: &mut [u8]) {
        read_from(&self.pending.to_le_bytes(), offset, data);
    }

    /// A vector that the table does not have is no interrupt.
    pub(super) fn raise(&mut self, vector: u16) {
        if vector < self.vectors() {
            self.pending |= 1 << vector;
        }
    }

    pub(super) fn withdraw_all(&mut self) {
        self.pending = 0;
    }

    pub(super) fn send(&mut self, apic: &mut ApicBus) {
        if self.pending == 0 || self.control != ENABLED {
            return;
        }
        for vector in 0..self.vectors() {
            if self.pending & 1 << vector != 0 && !self.is_masked(vector) {
                self.pending &= !(1 << vector);
                if let Some(message) = self.message(vector) {
                    apic.receive(message);
                }
            }
        }
    }

    /// `None` if the address is not an APIC's.
    fn message(&self, vector: u16) -> Option<Message> {
        let address = self.field(vector, ADDRESS_LOW);
        let is_interrupt =
            address >> 20 == layout::LOCAL_APIC_ADDRESS >> 20 && self.field(vector, ADDRESS_HIGH) == 0;
        is_interrupt.then_some(Message {
            destination: Destination::short((address >> 12) as u8, address & LOGICAL != 0),
            delivery: match self.delivery(vector).ok()? {
                Delivery::Fixed if address & REDIRECTABLE != 0 => Delivery::LowestPriority,
                delivery => delivery,
            },
            vector: self.field(vector, DATA) as u8,
            level_triggered: false,
        })
    }

    fn delivery(&self, vector: u16) -> Result<Delivery, UnsupportedAccess> {
        Delivery::of_device(self.field(vector, DATA), "a PCI device")
    }

    fn is_masked(&self, vector: u16) -> bool {
        self.field(vector, VECTOR_CONTROL) & 1 != 0
    }

    fn field(&self, vector: u16, offset: usize) -> u32 {
        let mut bytes = [0; 4];
        read_from(&self.table, usize::from(vector) * ENTRY_SIZE + offset, &mut bytes);
        u32::from_le_bytes(bytes)
    }
}
