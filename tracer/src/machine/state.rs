//! Saving a machine, and going on from there in another.
//!
//! Only what the guest can see is saved. Translations and TLBs fill again as after a flush, and stops and
//! counter tables are the client's to set up.

use std::fs::File;
use std::io;
use std::ops::Range;

use serde::{Deserialize, Serialize};

use super::Machine;
use super::turns::Turns;
use crate::address::PhysicalAddress;
use crate::cpu::registers::Registers;
use crate::cpu::system::System;
use crate::devices::Devices;
use crate::emulate::early_read::EarlyRead;
use crate::emulate::{Core, NEVER};

/// All of a machine but its RAM. Its encoding is good for one build only.
#[derive(Clone, Serialize, Deserialize)]
pub struct MachineState {
    running: CpuState,
    turns: Option<Box<Turns>>,
    has_paused: bool,
    devices: Devices,
    random: u64,
    instructions: u64,
    idle_time: u64,
}

/// All that each CPU has of its own, but for its APIC.
#[derive(Clone, Serialize, Deserialize)]
pub(super) struct CpuState {
    pub(super) registers: Registers,
    pub(super) system: System,
    pub(super) halted: bool,
    pub(super) at_interrupt_point: bool,
    pub(super) in_interrupt_shadow: bool,
    pub(super) resume_flag: bool,
    pub(super) early_read: Option<EarlyRead>,
}

impl CpuState {
    pub(super) fn of(core: &Core) -> Self {
        Self {
            registers: core.registers.clone(),
            system: core.system.clone(),
            halted: core.halted,
            at_interrupt_point: core.at_interrupt_point,
            in_interrupt_shadow: core.in_interrupt_shadow(),
            resume_flag: core.resume_at == core.instructions,
            early_read: core.early_read().copied(),
        }
    }

    pub(super) fn load_into(&self, core: &mut Core) {
        let now_if = |holds| if holds { core.instructions } else { NEVER };
        (core.shadow_at, core.resume_at) = (now_if(self.in_interrupt_shadow), now_if(self.resume_flag));
        (*core.registers, core.system) = (self.registers.clone(), self.system.clone());
        (core.halted, core.at_interrupt_point) = (self.halted, self.at_interrupt_point);
        core.early_read = self.early_read.map(|read| (core.instructions, read));
        core.controls_changed = true;
    }
}

impl Machine {
    /// `None` while an exception or a stop has yet to be delivered.
    pub fn save(&self) -> Option<MachineState> {
        let core = &self.core;
        (core.pending_exception.is_none() && core.pending_stop.is_none()).then(|| MachineState {
            running: CpuState::of(core),
            turns: self.turns.clone(),
            has_paused: core.has_paused,
            devices: core.devices.clone(),
            random: core.random.get_seed(),
            instructions: core.instructions,
            idle_time: core.idle_time,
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
        core.has_paused = state.has_paused;
        core.devices = state.devices;
        core.random.seed(state.random);
        core.instructions = state.instructions;
        core.idle_time = state.idle_time;
        state.running.load_into(core);
        self.turns = state.turns;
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
