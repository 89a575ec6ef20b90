//! The local APICs together, and how an interrupt finds its way to them.

use serde::{Deserialize, Serialize};

use super::LocalApic;
use crate::devices::UnsupportedAccess;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(in crate::devices) enum Delivery {
    Fixed,
    LowestPriority,
    Nmi,
    Init,
    Startup,
}

impl Delivery {
    /// From bits 8 to 10, where every source has its mode. Only a CPU sends a start-up signal.
    pub(in crate::devices) fn of_device(word: u32, source: &str) -> Result<Self, UnsupportedAccess> {
        let kind = match word >> 8 & 7 {
            0 => return Ok(Self::Fixed),
            1 => return Ok(Self::LowestPriority),
            4 => return Ok(Self::Nmi),
            5 => return Ok(Self::Init),
            2 => "an SMI",
            7 => "an 8259 interrupt",
            _ => "an interrupt with a reserved delivery mode",
        };
        Err(UnsupportedAccess(format!("{kind} from {source}")))
    }

    pub(in crate::devices) fn of_command(word: u32) -> Result<Self, UnsupportedAccess> {
        if word >> 8 & 7 == 6 { Ok(Self::Startup) } else { Self::of_device(word, "a CPU") }
    }

    pub(in crate::devices) fn has_vector(self) -> bool {
        matches!(self, Self::Fixed | Self::LowestPriority)
    }
}

#[derive(Debug, Clone, Copy)]
pub(in crate::devices) enum Destination {
    Physical(u32),
    Logical(u32),
    All,
    /// These two have a CPU's number.
    Only(u8),
    AllBut(u8),
}

impl Destination {
    /// As devices and an xAPIC give it.
    pub(in crate::devices) fn short(id: u8, logical: bool) -> Self {
        Self::long(if id == u8::MAX { u32::MAX } else { id.into() }, logical)
    }

    pub(in crate::devices) fn long(id: u32, logical: bool) -> Self {
        match id {
            u32::MAX => Self::All,
            _ if logical => Self::Logical(id),
            _ => Self::Physical(id),
        }
    }
}

/// An interrupt on its way from a device or a CPU.
#[derive(Debug, Clone, Copy)]
pub(in crate::devices) struct Message {
    pub(in crate::devices) destination: Destination,
    pub(in crate::devices) delivery: Delivery,
    pub(in crate::devices) vector: u8,
    pub(in crate::devices) level_triggered: bool,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub(in crate::devices) struct ApicBus {
    /// By CPU.
    pub(in crate::devices) all: Vec<LocalApic>,
    /// The CPU whose turn it is.
    pub(in crate::devices) running: usize,
}

impl ApicBus {
    pub(in crate::devices) fn new(cpus: u8) -> Self {
        Self { all: (0..cpus).map(LocalApic::new).collect(), running: 0 }
    }

    /// That of the running CPU.
    pub(in crate::devices) fn local(&self) -> &LocalApic {
        &self.all[self.running]
    }

    pub(in crate::devices) fn local_mut(&mut self) -> &mut LocalApic {
        &mut self.all[self.running]
    }

    /// Whether any APIC took it.
    pub(in crate::devices) fn receive(&mut self, message: Message) -> bool {
        let named = self.all.iter_mut().filter(|apic| apic.is_destination(message.destination));
        if message.delivery == Delivery::LowestPriority {
            // The manual leaves ties to the chipset. Here the first CPU wins them.
            let lowest = named.filter(|apic| apic.is_enabled()).min_by_key(|apic| apic.task_priority());
            return lowest.is_some_and(|apic| apic.receive(message));
        }
        named.fold(false, |taken, apic| apic.receive(message) | taken)
    }
}
