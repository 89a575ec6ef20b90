//! QEMU's firmware configuration device, without DMA: a port selects an item, and the next reads it out.

use serde::{Deserialize, Serialize};

const SIGNATURE: u16 = 0x00;
const FEATURES: u16 = 0x01;
const RAM_SIZE: u16 = 0x03;
const NO_GRAPHICS: u16 = 0x04;
const CPUS: u16 = 0x05;
const MOST_CPUS: u16 = 0x0f;
const TIMER_IS_OVERRIDDEN: u16 = 0x8002;
/// Once asked for writing, and names the same item.
const WRITE_CHANNEL: u16 = 0x4000;

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct FirmwareConfig {
    memory: u64,
    cpus: u8,
    selected: u16,
    offset: u8,
}

impl FirmwareConfig {
    pub(super) fn new(memory: u64, cpus: u8) -> Self {
        Self { memory, cpus, selected: SIGNATURE, offset: 0 }
    }

    pub(super) fn select(&mut self, item: u16) {
        (self.selected, self.offset) = (item & !WRITE_CHANNEL, 0);
    }

    /// Zeros follow an item's end, and stand for an item that there is not. So the directory lists no files.
    pub(super) fn read(&mut self) -> u8 {
        let item = match self.selected {
            SIGNATURE => u32::from_le_bytes(*b"QEMU").into(),
            FEATURES | NO_GRAPHICS | TIMER_IS_OVERRIDDEN => 1,
            RAM_SIZE => self.memory,
            CPUS | MOST_CPUS => self.cpus.into(),
            _ => 0,
        };
        let byte = item.to_le_bytes().get(usize::from(self.offset)).copied();
        self.offset = self.offset.saturating_add(1);
        byte.unwrap_or(0)
    }
}
