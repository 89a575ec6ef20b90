//! The state that a virtio reset clears, and the common configuration structure that shows it.

use serde::{Deserialize, Serialize};

use super::VirtioConfig;
use super::queue::{NO_VECTOR, Queue};

const INDIRECT_DESCRIPTORS: u64 = 1 << 28;
const VERSION_1: u64 = 1 << 32;

const DRIVER_OK: u8 = 4;
const FEATURES_OK: u8 = 8;
const NEEDS_RESET: u8 = 64;

const DEVICE_FEATURE_SELECT: usize = 0x00;
const DEVICE_FEATURES: usize = 0x04;
const DRIVER_FEATURE_SELECT: usize = 0x08;
const DRIVER_FEATURES: usize = 0x0c;
const CONFIG_VECTOR: usize = 0x10;
const QUEUE_COUNT: usize = 0x12;
const STATUS: usize = 0x14;
const QUEUE_SELECT: usize = 0x16;
const QUEUE_SIZE: usize = 0x18;
const QUEUE_VECTOR: usize = 0x1a;
const QUEUE_ENABLE: usize = 0x1c;
const QUEUE_NOTIFY_OFFSET: usize = 0x1e;
const QUEUE_AREAS: usize = 0x20;
pub(super) const COMMON_SIZE: usize = 0x38;

#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct Device {
    features: u64,
    device_feature_select: u32,
    driver_feature_select: u32,
    driver_features: u64,
    status: u8,
    queue_select: u16,
    queues: Vec<Queue>,
    pub(super) config_vector: u16,
    pub(super) interrupt_causes: u8,
}

impl Device {
    pub(super) fn new(config: &VirtioConfig) -> Self {
        Self {
            features: INDIRECT_DESCRIPTORS | VERSION_1 | config.features,
            queues: vec![Queue::new(); config.queues.into()],
            config_vector: NO_VECTOR,
            ..Self::default()
        }
    }

    /// The queue, if the device may use it.
    pub(super) fn live_queue(&mut self, index: u16) -> Option<&mut Queue> {
        let running = self.status & (DRIVER_OK | NEEDS_RESET) == DRIVER_OK;
        self.queues.get_mut(usize::from(index)).filter(|queue| running && queue.enabled)
    }

    pub(super) fn fail(&mut self) {
        self.status |= NEEDS_RESET;
    }

    pub(super) fn common(&self) -> [u8; COMMON_SIZE] {
        let mut bytes = [0; COMMON_SIZE];
        let mut put = |offset: usize, value: &[u8]| bytes[offset..][..value.len()].copy_from_slice(value);
        put(DEVICE_FEATURE_SELECT, &self.device_feature_select.to_le_bytes());
        put(DEVICE_FEATURES, &half(self.features, self.device_feature_select).to_le_bytes());
        put(DRIVER_FEATURE_SELECT, &self.driver_feature_select.to_le_bytes());
        put(DRIVER_FEATURES, &half(self.driver_features, self.driver_feature_select).to_le_bytes());
        put(CONFIG_VECTOR, &self.config_vector.to_le_bytes());
        put(QUEUE_COUNT, &(self.queues.len() as u16).to_le_bytes());
        put(STATUS, &[self.status]);
        put(QUEUE_SELECT, &self.queue_select.to_le_bytes());
        if let Some(queue) = self.queues.get(usize::from(self.queue_select)) {
            put(QUEUE_SIZE, &queue.size.to_le_bytes());
            put(QUEUE_VECTOR, &queue.vector.to_le_bytes());
            put(QUEUE_ENABLE, &[queue.enabled.into()]);
            put(QUEUE_NOTIFY_OFFSET, &self.queue_select.to_le_bytes());
            put(QUEUE_AREAS, queue.areas.map(u64::to_le_bytes).as_flattened());
        }
        bytes
    }

    /// Returns whether the write asks for a reset. A field takes only writes of its own width, or
    /// of half of it if it has 64 bits. `vectors` is the size of the MSI-X table.
    pub(super) fn write_common(&mut self, offset: usize, data: &[u8], vectors: u16) -> bool {
        let value = data.iter().rfold(0, |value, &byte| value << 8 | u64::from(byte));
        let vector = if value < vectors.into() { value as u16 } else { NO_VECTOR };
        match (offset, data.len(), self.queues.get_mut(usize::from(self.queue_select))) {
            (DEVICE_FEATURE_SELECT, 4, _) => self.device_feature_select = value as u32,
            (DRIVER_FEATURE_SELECT, 4, _) => self.driver_feature_select = value as u32,
            (DRIVER_FEATURES, 4, _) if self.driver_feature_select < 2 => {
                replace_bytes(&mut self.driver_features, 4 * self.driver_feature_select as usize, data);
            }
            (CONFIG_VECTOR, 2, _) => self.config_vector = vector,
            (STATUS, 1, _) if value == 0 => return true,
            (STATUS, 1, _) => self.set_status(value as u8),
            (QUEUE_SELECT, 2, _) => self.queue_select = value as u16,
            (QUEUE_VECTOR, 2, Some(queue)) => queue.vector = vector,
            // A queue stays where it is while it may have requests in flight.
            (_, _, Some(queue)) if queue.enabled => {}
            (QUEUE_SIZE, 2, Some(queue)) => queue.size = value as u16,
            (QUEUE_ENABLE, 2, Some(queue)) => queue.enabled = value == 1,
            (QUEUE_AREAS..COMMON_SIZE, size @ (4 | 8), Some(queue)) if offset.is_multiple_of(size) => {
                replace_bytes(&mut queue.areas[(offset - QUEUE_AREAS) / 8], offset % 8, data);
            }
            _ => {}
        }
        false
    }

    fn set_status(&mut self, value: u8) {
        let acceptable = self.driver_features & !self.features == 0 && self.driver_features & VERSION_1 != 0;
        let refused = if acceptable { 0 } else { FEATURES_OK };
        self.status = value & !refused | self.status & NEEDS_RESET;
    }
}

fn half(features: u64, select: u32) -> u32 {
    if select < 2 { (features >> (32 * select)) as u32 } else { 0 }
}

fn replace_bytes(value: &mut u64, offset: usize, data: &[u8]) {
    let mut bytes = value.to_le_bytes();
    bytes[offset..][..data.len()].copy_from_slice(data);
    *value = u64::from_le_bytes(bytes);
}
