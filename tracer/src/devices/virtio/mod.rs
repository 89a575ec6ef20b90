//! Virtio 1.x over PCI. The transport and the rings are here; what a request means is up to the
//! client, which takes requests when the guest notifies and completes them when it likes.

mod device;
mod function;
mod queue;

use serde::{Deserialize, Serialize};

pub(super) use self::function::VirtioFunction;
use super::VirtioQueue;
use crate::{OutsideRam, PhysicalAddress, Ram};

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct VirtioConfig {
    device_type: u16,
    /// PCI's class, subclass and interface.
    class: u32,
    queues: u16,
    /// Those of this type of device.
    features: u64,
    /// The configuration structure of this type of device.
    settings: Vec<u8>,
}

impl VirtioConfig {
    /// A virtio-fs device. Queue 0 carries FORGET and INTERRUPT, queue 1 all other requests.
    pub fn file_system(tag: &str) -> Self {
        const TAG_SIZE: usize = 36;
        const REQUEST_QUEUES: u32 = 1;
        const OTHER_STORAGE: u32 = 0x01_8000;
        let mut settings = tag.as_bytes().to_vec();
        settings.resize(TAG_SIZE, 0);
        settings.extend(REQUEST_QUEUES.to_le_bytes());
        Self { device_type: 26, class: OTHER_STORAGE, queues: 2, features: 0, settings }
    }

    /// A transport for the 9P protocol, with one queue.
    pub fn ninep(tag: &str) -> Self {
        const HAS_MOUNT_TAG: u64 = 1;
        const OTHER_NETWORK: u32 = 0x02_8000;
        let settings = [&(tag.len() as u16).to_le_bytes(), tag.as_bytes()].concat();
        Self { device_type: 9, class: OTHER_NETWORK, queues: 1, features: HAS_MOUNT_TAG, settings }
    }

    /// A virtio-blk device with that many sectors of 512 bytes, and one queue.
    pub fn block(sectors: u64) -> Self {
        const SCSI_STORAGE: u32 = 0x01_0000;
        const SIZE_MAX: u64 = 1 << 1;
        const SEG_MAX: u64 = 1 << 2;
        const FLUSH: u64 = 1 << 9;
        // Together they keep a request within what a queue takes.
        const LONGEST_SEGMENT: u32 = 128 << 10;
        const MOST_SEGMENTS: u32 = 254;
        /// With the fields of the features that are not offered.
        const SETTINGS_SIZE: usize = 60;
        let mut settings = sectors.to_le_bytes().to_vec();
        settings.extend([LONGEST_SEGMENT, MOST_SEGMENTS].map(u32::to_le_bytes).as_flattened());
        settings.resize(SETTINGS_SIZE, 0);
        Self {
            device_type: 2,
            class: SCSI_STORAGE,
            queues: 1,
            features: SIZE_MAX | SEG_MAX | FLUSH,
            settings,
        }
    }
}

#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub enum VirtioError {
    #[error("the guest's virtio driver broke the protocol: {0}")]
    Protocol(&'static str),
    #[error("the guest's virtio driver broke the protocol: {0}")]
    Address(#[from] OutsideRam),
}

/// A buffer that is known to lie in RAM.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
struct Buffer {
    address: u64,
    len: usize,
}

#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
struct Chain {
    head: u16,
    readable: Vec<Buffer>,
    writable: Vec<Buffer>,
}

/// A request that has been taken from its queue. It may be kept, and completed later.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct VirtioRequest {
    queue: VirtioQueue,
    /// How often the device had been reset when this was taken.
    resets: u64,
    chain: Chain,
}

impl VirtioRequest {
    /// The most that a queue holds. A client that takes no more for one notification cannot be kept busy for ever by a
    /// guest that has replies land in the queue itself.
    pub const MOST_AT_ONCE: u16 = queue::MAX_SIZE;

    /// Replaces `bytes` with what the guest sent.
    pub fn read(&self, ram: &Ram, bytes: &mut Vec<u8>) {
        bytes.clear();
        for buffer in &self.chain.readable {
            bytes.extend_from_slice(
                ram.slice(PhysicalAddress(buffer.address), buffer.len).unwrap_or_default(),
            );
        }
    }

    /// The room that the guest left for the reply.
    pub fn reply_capacity(&self) -> usize {
        self.chain.writable.iter().map(|buffer| buffer.len).sum()
    }

    pub(super) fn queue(&self) -> VirtioQueue {
        self.queue
    }
}
