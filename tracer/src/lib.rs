//! A deterministic x86-64 machine that counts every instruction it runs.
//!
//! It knows nothing of operating systems or host files. Clients drive a [`Machine`]: run it until
//! it returns a [`Stop`], look at it or change it, and run it again.

#![expect(unsafe_code, reason = "this crate generates machine code and runs it")]
#![expect(clippy::cast_possible_truncation, reason = "narrowing to an operand's width is the domain")]

mod address;
mod cache;
mod counts;
mod cpu;
pub mod devices;
mod emulate;
mod log;
mod machine;
mod mapping;
mod mmu;
mod ram;
mod runtime;
mod stop;
mod translate;

pub use address::{PAGE_SIZE, PhysicalAddress, VirtualAddress};
pub use counts::{CodeLabel, CountedPage, Harvest, InstructionBytes, InstructionCount, TableId};
pub use cpu::{CpuModel, Gpr, Ring};
pub use log::{Access, AccessSlot, Detail, Log, LoggedInstruction, LoggedPath, Offsets, Ran};
pub use machine::state::MachineState;
pub use machine::{
    AllRegisters, Approached, Bookmark, Budget, Checkpoint, LongModeEntry, MAX_CPUS, Machine, MachineConfig,
    Position, SetupError, Watchpoint,
};
pub use mmu::HostMmu;
pub use ram::{OutsideRam, Ram};
pub use stop::{CpuEvent, Interrupted, Stop, Unsupported};
pub use translate::Addressing;
