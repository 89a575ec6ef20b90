//! A split virtqueue. All of it is in the guest's memory, so every index and address is checked.
//!
//! The virtio-queue crate wants memory that it can write unseen. Here every write has to go through
//! [`Ram`], which keeps translations and TLBs coherent.

use serde::{Deserialize, Serialize};

use super::{Buffer, Chain, VirtioError};
use crate::{OutsideRam, PhysicalAddress, Ram};

/// Linux limits a FUSE request to a few pages less than this, and never uses more than 256.
pub(super) const MAX_SIZE: u16 = 512;
pub(super) const NO_VECTOR: u16 = 0xffff;
/// Far above any real request. Buffers may overlap, so RAM's size does not bound their sum.
const MAX_REQUEST_BYTES: usize = 64 << 20;

const DESCRIPTOR_SIZE: u64 = 16;
const HAS_NEXT: u16 = 1;
const WRITABLE: u16 = 2;
const INDIRECT: u16 = 4;
const NO_INTERRUPT: u16 = 1;

/// Both rings start with flags and an index.
const RING_INDEX: u64 = 2;
const RING_ENTRIES: u64 = 4;

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct Queue {
    pub(super) size: u16,
    pub(super) vector: u16,
    pub(super) enabled: bool,
    /// The descriptor table, the available ring and the used ring.
    pub(super) areas: [u64; 3],
    taken: u16,
    used: u16,
}

impl Queue {
    pub(super) fn new() -> Self {
        Self { size: MAX_SIZE, vector: NO_VECTOR, enabled: false, areas: [0; 3], taken: 0, used: 0 }
    }

    pub(super) fn pop(&mut self, ram: &Ram) -> Result<Option<Chain>, VirtioError> {
        if !self.size.is_power_of_two() || self.size > MAX_SIZE {
            return Err(VirtioError::Protocol("a queue has an impossible size"));
        }
        let [_, available, used] = self.areas.map(PhysicalAddress);
        ram.slice(used, RING_ENTRIES as usize + 8 * usize::from(self.size))?;
        let offered = u16::from_le_bytes(read(ram, available + RING_INDEX)?);
        if offered == self.taken {
            return Ok(None);
        }
        // This also bounds the requests that a client can be made to hold.
        if offered.wrapping_sub(self.taken) > self.size || self.taken.wrapping_sub(self.used) >= self.size {
            return Err(VirtioError::Protocol("a queue has more requests than entries"));
        }
        let entry = available + (RING_ENTRIES + 2 * u64::from(self.taken % self.size));
        let chain = self.follow(u16::from_le_bytes(read(ram, entry)?), ram)?;
        self.taken = self.taken.wrapping_add(1);
        Ok(Some(chain))
    }

    /// Returns whether the driver wants an interrupt.
    pub(super) fn complete(
        &mut self,
        chain: &Chain,
        reply: &[&[u8]],
        ram: &mut Ram,
    ) -> Result<bool, OutsideRam> {
        let [_, available, used] = self.areas.map(PhysicalAddress);
        let written = scatter(reply, &chain.writable, ram)?;
        let entry = used + (RING_ENTRIES + 8 * u64::from(self.used % self.size));
        ram.write(entry, &((written as u64) << 32 | u64::from(chain.head)).to_le_bytes())?;
        self.used = self.used.wrapping_add(1);
        ram.write(used + RING_INDEX, &self.used.to_le_bytes())?;
        Ok(u16::from_le_bytes(read(ram, available)?) & NO_INTERRUPT == 0)
    }

    fn follow(&self, head: u16, ram: &Ram) -> Result<Chain, VirtioError> {
        let mut chain = Chain { head, ..Chain::default() };
        let (mut table, mut entries) = (PhysicalAddress(self.areas[0]), u64::from(self.size));
        let (mut index, mut visited, mut bytes, mut is_indirect) = (head, 0, 0, false);
        loop {
            if u64::from(index) >= entries {
                return Err(VirtioError::Protocol("a descriptor lies outside its table"));
            }
            visited += 1;
            if visited > entries.min(1 << 16) {
                return Err(VirtioError::Protocol("a chain of descriptors is a loop"));
            }
            let descriptor = u128::from_le_bytes(read(ram, table + DESCRIPTOR_SIZE * u64::from(index))?);
            let (address, len) = (PhysicalAddress(descriptor as u64), (descriptor >> 64) as u32 as usize);
            let (flags, next) = ((descriptor >> 96) as u16, (descriptor >> 112) as u16);
            if flags & INDIRECT != 0 {
                if is_indirect {
                    return Err(VirtioError::Protocol("an indirect table refers to another"));
                }
                (table, entries) = (address, len as u64 / DESCRIPTOR_SIZE);
                (index, visited, is_indirect) = (0, 0, true);
                continue;
            }
            ram.slice(address, len)?;
            bytes += len;
            if bytes > MAX_REQUEST_BYTES {
                return Err(VirtioError::Protocol("a request is larger than 64 MiB"));
            }
            if flags & WRITABLE != 0 {
                chain.writable.push(Buffer { address: address.0, len });
            } else if chain.writable.is_empty() {
                chain.readable.push(Buffer { address: address.0, len });
            } else {
                return Err(VirtioError::Protocol("a buffer to read follows one to write"));
            }
            if flags & HAS_NEXT == 0 {
                return Ok(chain);
            }
            index = next;
        }
    }
}

fn read<const N: usize>(ram: &Ram, address: PhysicalAddress) -> Result<[u8; N], OutsideRam> {
    let mut bytes = [0; N];
    bytes.copy_from_slice(ram.slice(address, N)?);
    Ok(bytes)
}

/// Returns how many bytes fitted.
fn scatter(parts: &[&[u8]], buffers: &[Buffer], ram: &mut Ram) -> Result<usize, OutsideRam> {
    let mut parts = parts.iter();
    let mut part: &[u8] = &[];
    let mut written = 0;
    for buffer in buffers {
        let mut filled = 0;
        while filled < buffer.len {
            if part.is_empty() {
                let Some(next) = parts.next() else { return Ok(written) };
                part = next;
            }
            let (piece, rest) = part.split_at(part.len().min(buffer.len - filled));
            ram.write(PhysicalAddress(buffer.address) + filled as u64, piece)?;
            filled += piece.len();
            written += piece.len();
            part = rest;
        }
    }
    Ok(written)
}
