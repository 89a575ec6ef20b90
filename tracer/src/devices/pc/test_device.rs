//! QEMU's `pc-testdev`, with which test suites try out I/O: a port and device memory that keep what is
//! written, and a port for each interrupt line.

use std::ops::Range;

use serde::{Deserialize, Serialize};

use crate::address::PhysicalAddress;
use crate::devices::read_from;

const MEMORY: Range<u64> = 0xff00_0000..0xff01_0000;

#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct TestDevice {
    pub(super) scratch: [u8; 4],
    /// A bit for each line that it holds high.
    pub(super) lines: u32,
    /// As far as it has been written, since every checkpoint copies it.
    memory: Vec<u8>,
}

impl TestDevice {
    pub(super) fn set_line(&mut self, line: u16, high: bool) {
        self.lines = self.lines & !(1 << line) | u32::from(high) << line;
    }

    pub(super) fn read_memory(&self, address: PhysicalAddress, data: &mut [u8]) -> bool {
        offset_of(address).map(|offset| read_from(&self.memory, offset, data)).is_some()
    }

    pub(super) fn write_memory(&mut self, address: PhysicalAddress, data: &[u8]) -> bool {
        let Some(offset) = offset_of(address) else { return false };
        self.memory.resize(self.memory.len().max(offset + data.len()), 0);
        self.memory[offset..][..data.len()].copy_from_slice(data);
        true
    }
}

fn offset_of(address: PhysicalAddress) -> Option<usize> {
    MEMORY.contains(&address.0).then(|| (address.0 - MEMORY.start) as usize)
}
