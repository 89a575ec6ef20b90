//! An event, as the formats get it.

use std::fmt;

use iced_x86::Register;
use symbols::Datum;
use tracer::Access;

use crate::follow::stacks::Spot;
use crate::follow::{Cause, FunctionId, Running};

/// What `-e` chooses.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum EventKind {
    Instruction,
    Branch,
    Call,
    Memory,
    SystemCall,
    Interrupt,
    Process,
    Ptwrite,
}

impl EventKind {
    pub const ALL: [Self; 8] = [
        Self::Instruction,
        Self::Branch,
        Self::Call,
        Self::Memory,
        Self::SystemCall,
        Self::Interrupt,
        Self::Process,
        Self::Ptwrite,
    ];

    pub fn name(self) -> &'static str {
        ["insn", "branch", "call", "mem", "syscall", "interrupt", "process", "ptwrite"][self as usize]
    }
}

impl fmt::Display for EventKind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.name())
    }
}

pub(super) struct Event<'e> {
    /// The machine's count of instructions before it.
    pub(super) count: u64,
    pub(super) time: u64,
    pub(super) at: Spot,
    pub(super) running: &'e Running,
    pub(super) what: What<'e>,
}

/// A register or memory that an instruction names, and that is a variable.
pub(super) struct Operand {
    /// `None` for memory.
    pub(super) register: Option<Register>,
    pub(super) is_write: bool,
    pub(super) datum: Datum,
    pub(super) value: Option<String>,
}

#[derive(Clone, Copy)]
pub(super) struct Jump {
    pub(super) from: Spot,
    pub(super) to: Spot,
}

pub(super) enum What<'e> {
    /// A sample has the last branches that were taken, the newest first.
    Instruction {
        operands: &'e [Operand],
        branches: &'e [Jump],
    },
    Branch {
        kind: &'static str,
        target: Spot,
        is_taken: bool,
    },
    Call {
        kind: &'static str,
        callee: FunctionId,
        target: Spot,
        depth: usize,
    },
    /// With the thread's instructions since the call.
    Return {
        callee: FunctionId,
        depth: usize,
        instructions: u64,
    },
    Memory {
        access: &'e Access<'e>,
        datum: Option<&'e Datum>,
    },
    SystemCall {
        number: u64,
        name: Option<&'static str>,
        arguments: [u64; 6],
        path: Option<&'e str>,
    },
    SystemReturn {
        number: u64,
        name: Option<&'static str>,
        result: Option<i64>,
    },
    /// With the address of a page fault.
    Interrupt {
        vector: u8,
        cause: Cause,
        address: Option<u64>,
    },
    /// The other process and thread are the new ones, or those on the other side of a switch.
    Process {
        action: &'static str,
        other: [Option<u32>; 2],
        arguments: &'e [String],
        status: Option<i32>,
    },
    Ptwrite {
        value: &'e [u8],
        datum: Option<&'e Datum>,
    },
}

impl What<'_> {
    pub(super) fn name(&self) -> &'static str {
        match self {
            Self::Return { .. } => "return",
            Self::SystemReturn { .. } => "syscall-return",
            other => other.kind().name(),
        }
    }

    pub(super) fn kind(&self) -> EventKind {
        match self {
            Self::Instruction { .. } => EventKind::Instruction,
            Self::Branch { .. } => EventKind::Branch,
            Self::Call { .. } | Self::Return { .. } => EventKind::Call,
            Self::Memory { .. } => EventKind::Memory,
            Self::SystemCall { .. } | Self::SystemReturn { .. } => EventKind::SystemCall,
            Self::Interrupt { .. } => EventKind::Interrupt,
            Self::Process { .. } => EventKind::Process,
            Self::Ptwrite { .. } => EventKind::Ptwrite,
        }
    }

    /// What `name` holds: that of a system call or an exception.
    pub(super) fn title(&self) -> Option<&'static str> {
        const EXCEPTIONS: [&str; 20] = [
            "divide-error",
            "debug",
            "nmi",
            "breakpoint",
            "overflow",
            "bound-range",
            "invalid-opcode",
            "no-fpu",
            "double-fault",
            "",
            "invalid-tss",
            "not-present",
            "stack-fault",
            "general-protection",
            "page-fault",
            "",
            "x87-error",
            "alignment-check",
            "machine-check",
            "simd-error",
        ];
        match *self {
            Self::SystemCall { name, .. } | Self::SystemReturn { name, .. } => name,
            Self::Interrupt { vector, cause, .. } if cause != Cause::Device => {
                EXCEPTIONS.get(usize::from(vector)).copied().filter(|name| !name.is_empty())
            }
            _ => None,
        }
    }
}
