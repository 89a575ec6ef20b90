//! Saving a machine, and going on from there in another.
//!
//! Only what the guest can see is saved. Translations and TLBs fill again as after a flush, and stops and
//! counter tables are the client's to set up.

use std::fs::File;
use std::io;
use std::ops::Range;

use serde::{Deserialize, Serialize};

use super::Machine;
use crate::address::PhysicalAddress;
use crate::cpu::registers::Registers;
use crate::cpu::system::System;
use crate::devices::Devices;

/// All of a machine but its RAM. Its encoding is good for one build only.
#[derive(Clone, Serialize, Deserialize)]
pub struct MachineState {
    registers: Registers,
    system: System,
    devices: Devices,
    random: u64,
    instructions: u64,
    idle_time: u64,
    halted: bool,
    at_interrupt_point: bool,
    shadow_at: u64,
    resume_at: u64,
}

impl Machine {
    /// `None` while an exception or a stop has yet to be delivered.
    pub fn save(&self) -> Option<MachineState> {
        let core = &self.core;
        (core.pending_exception.is_none() && core.pending_stop.is_none()).then(|| MachineState {
            registers: core.registers.clone(),
            system: core.system.clone(),
            devices: core.devices.clone(),
            random: core.random.get_seed(),
            instructions: core.instructions,
            idle_time: core.idle_time,
            halted: core.halted,
            at_interrupt_point: core.at_interrupt_point,
            shadow_at: core.shadow_at,
            resume_at: core.resume_at,
        })
    }

    /// Turns a machine that has never run into one that was saved with the same configuration.
    ///
    /// `file` has the page-aligned physical ranges in `extents` one after another from `offset`, and all
    /// other RAM is zero. They are mapped, so the file must not change while the machine lives.
    pub fn restore(
        mut self,
        state: MachineState,
        file: &File,
        mut offset: u64,
        extents: &[Range<u64>],
    ) -> io::Result<Self> {
        assert_eq!(self.core.instructions, 0, "the caches would be stale");
        let core = &mut self.core;
        for extent in extents {
            let length = extent.end.saturating_sub(extent.start);
            core.ram.map_file(PhysicalAddress(extent.start), length as usize, file, offset)?;
            offset += length;
        }
        self.load(state);
        Ok(self)
    }

    pub(super) fn load(&mut self, state: MachineState) {
        let core = &mut self.core;
        *core.registers = state.registers;
        core.system = state.system;
        core.devices = state.devices;
        core.random.seed(state.random);
        core.instructions = state.instructions;
        core.idle_time = state.idle_time;
        core.halted = state.halted;
        core.at_interrupt_point = state.at_interrupt_point;
        core.shadow_at = state.shadow_at;
        core.resume_at = state.resume_at;
        core.controls_changed = true;
    }
}

/// Serde derives nothing for arrays of more than 32 elements.
pub(crate) mod long_array {
    use serde::de::Error;
    use serde::{Deserialize, Deserializer, Serialize, Serializer};

    pub(crate) fn serialize<S: Serializer>(bytes: &[u8], serializer: S) -> Result<S::Ok, S::Error> {
        bytes.serialize(serializer)
    }

    pub(crate) fn deserialize<'de, D: Deserializer<'de>, const N: usize>(
        deserializer: D,
    ) -> Result<[u8; N], D::Error> {
        Vec::deserialize(deserializer)?.try_into().map_err(|_| D::Error::custom("wrong length"))
    }
}
