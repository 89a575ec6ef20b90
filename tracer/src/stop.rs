//! Why the machine stopped.

use crate::address::{PhysicalAddress, VirtualAddress};
use crate::cpu::Ring;
use crate::devices::{DeviceEvent, UnsupportedAccess};

/// The machine always stops between two instructions. Stopping and going on is invisible to the guest.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Stop {
    /// Exactly [`Budget::limit`](crate::Budget::limit) instructions have completed.
    Limit,
    /// About [`Budget::pause_after`](crate::Budget::pause_after) instructions have run. Where this
    /// falls depends on the state of caches, so nothing that the guest sees may hang on it.
    Paused,
    /// It is another [CPU](crate::Machine::cpu)'s turn, and all registers are now that one's.
    Turn,
    /// Every CPU is halted. `until` is the guest time of the next timer, if one is set. Skip time with
    /// [`Machine::idle_until`](crate::Machine::idle_until), or have a device interrupt.
    Idle {
        until: Option<u64>,
    },
    /// Code is about to run from a physical page that has no label: it has not run since its code
    /// was last overwritten, or since caches were flushed. Answer with
    /// [`Machine::label_code`](crate::Machine::label_code); without an answer the label is 0.
    NewCode {
        ip: VirtualAddress,
        physical: PhysicalAddress,
    },
    /// The fetch of the instruction at `ip` faulted, and no table holds that fault. The CPU is still
    /// at `ip`, and takes the exception when it goes on.
    FetchFault {
        ip: VirtualAddress,
    },
    /// The next instruction is at an address given to [`Machine::stop_at`](crate::Machine::stop_at).
    /// An attempt that faults and is tried again stops again.
    Address(PhysicalAddress),
    /// The attempt at `by` has accessed a byte of a [`Watchpoint`](crate::Watchpoint). It need not have completed.
    Watchpoint {
        address: VirtualAddress,
        is_write: bool,
        by: crate::Position,
    },
    /// An interrupt or an NMI was delivered. The next instruction is its handler's first.
    Interrupt {
        vector: u8,
    },
    /// An `iret` completed. `frame` is where the stack pointer was before it.
    InterruptReturn {
        frame: VirtualAddress,
    },
    /// A write to CR3 completed, and [`Machine::stop_on_cr3_writes`](crate::Machine::stop_on_cr3_writes) is on.
    Cr3Written,
    /// Only while [`Machine::stop_on_events`](crate::Machine::stop_on_events) is on.
    Event(CpuEvent),
    /// The guest completed the bytes `0f 1f 84 00 52 43 4f 56`, a `nop` anywhere else.
    HostCall,
    Device(DeviceEvent),
    /// An exception could not be delivered, and a real CPU would reset.
    TripleFault {
        ip: VirtualAddress,
    },
    /// The first instruction of an exception's handler faults, and a real CPU would go round for ever.
    Livelock {
        ip: VirtualAddress,
    },
    /// The guest did something that a real machine does and this one cannot. It cannot go on.
    Unsupported(Unsupported),
}

/// What the CPU has just done. Each `ip` is that of the instruction which did it.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum CpuEvent {
    SystemCall {
        ip: VirtualAddress,
    },
    /// A `sysenter`, with the stack pointer that it has replaced.
    SystemEntry {
        ip: VirtualAddress,
        stack: u64,
    },
    /// Its turn is over, and a [`Stop::Turn`] comes next.
    TurnEnds,
    /// A `sysret`.
    SystemReturn,
    SoftwareInterrupt {
        ip: VirtualAddress,
        vector: u8,
    },
    /// The next instruction is its handler's first.
    Exception {
        vector: u8,
        error_code: Option<u16>,
    },
    /// `address` is that of an operand in memory.
    Ptwrite {
        ip: VirtualAddress,
        value: u64,
        address: Option<VirtualAddress>,
    },
}

/// Where the CPU would have gone on.
#[derive(Debug, Clone, Copy)]
pub struct Interrupted {
    pub ip: VirtualAddress,
    pub stack: u64,
    pub ring: Ring,
}

#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub enum Unsupported {
    #[error("the instruction `{text}` at {ip} is not supported")]
    Instruction { ip: VirtualAddress, text: String },
    #[error("{what} is not supported (instruction at {ip})")]
    Feature { ip: VirtualAddress, what: &'static str },
    #[error("{access} is not supported (instruction at {ip})")]
    Device { ip: VirtualAddress, access: UnsupportedAccess },
}
