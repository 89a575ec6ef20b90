//! What a recording consists of. These types are stored: add to their ends, with a new version.

use serde::{Deserialize, Serialize};
use tracer::{Gpr, Machine, PhysicalAddress, VirtualAddress};

/// A hash of the machine's counts and registers, and of what the guest has just put out.
///
/// The flags are left out, since CPUs differ in those that are undefined and nothing should depend on them.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Check([u8; 4]);

impl Check {
    pub(crate) fn of(machine: &Machine, put_out: &[u8]) -> Self {
        let (registers, mut hasher) = (machine.registers(), crc32fast::Hasher::new());
        let words = registers.general.into_iter().chain([
            registers.ip,
            machine.cr3(),
            machine.instructions(),
            machine.time(),
        ]);
        words.for_each(|word| hasher.update(&word.to_le_bytes()));
        hasher.update(registers.vectors.as_flattened());
        hasher.update(put_out);
        Self(hasher.finalize().to_le_bytes())
    }
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) enum Payload {
    Inline(Vec<u8>),
    /// By the hash that names it in the database.
    Kept([u8; 32]),
}

/// Counts are of instructions since power-on. An event without one happens at a stop that the guest causes.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) enum Event {
    /// The CPU took an interrupt. That is no input, but a point at which to check.
    Interrupt(Check),
    /// To the next request to the file system or a disk. FUSE's header is apart, since it differs for the same content.
    Reply {
        check: Check,
        header: Vec<u8>,
        body: Payload,
    },
    /// To init's next call, with what was written to its buffer.
    Answer {
        check: Check,
        value: u64,
        written: Payload,
    },
    /// The host has input for init.
    Doorbell {
        at: u64,
    },
    /// The CPU halted at the time `from`, and the doorbell rang at the time `until`.
    Wake {
        at: u64,
        from: u64,
        until: u64,
    },
    /// Before the attempt that has this state.
    Change {
        at: u64,
        before: Check,
        change: Change,
    },
    End {
        at: u64,
    },
    /// What the [`Doorbell`](Self::Doorbell) or [`Wake`](Self::Wake) before it sent to the serial console.
    Typed(Vec<u8>),
}

impl Event {
    /// The count at which the machine must be stopped for it.
    pub(crate) fn instructions(&self) -> Option<u64> {
        match *self {
            Self::Doorbell { at } | Self::Change { at, .. } | Self::End { at } => Some(at),
            Self::Interrupt(_)
            | Self::Reply { .. }
            | Self::Answer { .. }
            | Self::Wake { .. }
            | Self::Typed(_) => None,
        }
    }
}

/// What a probe does to a guest.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub enum Change {
    General(Gpr, u64),
    Ip(u64),
    Flags(u64),
    Cr3(u64),
    Vector(u8, [u8; 32]),
    Virtual { root: u64, address: u64, bytes: Vec<u8> },
    Physical { address: u64, bytes: Vec<u8> },
}

impl Change {
    /// `None` if the machine has no such place.
    pub(crate) fn apply(&self, machine: &mut Machine) -> Option<()> {
        match *self {
            Self::General(register, value) => machine.set_gpr(register, value),
            Self::Ip(ip) => machine.set_ip(VirtualAddress(ip)),
            Self::Flags(flags) => machine.set_rflags(flags),
            Self::Cr3(root) => machine.set_cr3(root),
            Self::Vector(number @ ..16, bytes) => *machine.vector_mut(number.into()) = bytes,
            Self::Vector(..) => return None,
            Self::Virtual { root, address, ref bytes } => {
                machine.write_virtual(root, VirtualAddress(address), bytes)?
            }
            Self::Physical { address, ref bytes } => {
                machine.write_physical(PhysicalAddress(address), bytes)?
            }
        }
        Some(())
    }
}

impl std::fmt::Display for Change {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self {
            Self::General(register, value) => {
                write!(f, "{} became {value:#x}", format!("{register:?}").to_lowercase())
            }
            Self::Ip(value) => write!(f, "rip became {value:#x}"),
            Self::Flags(value) => write!(f, "rflags became {value:#x}"),
            Self::Cr3(value) => write!(f, "cr3 became {value:#x}"),
            Self::Vector(number, bytes) => write!(f, "ymm{number} became the bytes {bytes:02x?}"),
            Self::Virtual { address, bytes, .. } => {
                write!(f, "mem:{address:#x} became the bytes {bytes:02x?}")
            }
            Self::Physical { address, bytes } => write!(f, "phys:{address:#x} became the bytes {bytes:02x?}"),
        }
    }
}
