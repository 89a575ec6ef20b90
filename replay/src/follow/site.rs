//! A place in a module's code, and what its instruction does to the flow of control.

use std::cell::OnceCell;

use iced_x86::{Decoder, DecoderOptions, FlowControl, Instruction, Mnemonic, OpKind};
use symbols::SourceLine;
use tracer::{InstructionBytes, Ring};

use super::{FunctionId, ModuleIndex};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Flow {
    Next,
    Conditional,
    Jump,
    IndirectJump,
    Call,
    IndirectCall,
    Return,
    SystemCall,
    /// `int` and its kin.
    Interrupt,
    /// `sysret`, `sysexit` or `iret`.
    SystemReturn,
}

impl Flow {
    pub(crate) fn of(instruction: &Instruction) -> Self {
        use Mnemonic::*;
        match (instruction.mnemonic(), instruction.flow_control()) {
            (Syscall | Sysenter, _) => Self::SystemCall,
            (Sysret | Sysretq | Sysexit | Sysexitq | Iret | Iretd | Iretq, _) => Self::SystemReturn,
            // Where a far branch leads depends on a descriptor.
            _ if instruction.is_jmp_far() => Self::IndirectJump,
            _ if instruction.is_call_far() => Self::IndirectCall,
            (_, FlowControl::ConditionalBranch) => Self::Conditional,
            (_, FlowControl::UnconditionalBranch) => Self::Jump,
            (_, FlowControl::IndirectBranch) => Self::IndirectJump,
            (Call, FlowControl::Call) => Self::Call,
            (_, FlowControl::IndirectCall) => Self::IndirectCall,
            (_, FlowControl::Return) => Self::Return,
            (_, FlowControl::Interrupt) => Self::Interrupt,
            _ => Self::Next,
        }
    }

    /// Whether its target is in its bytes.
    pub(crate) fn is_direct(self) -> bool {
        matches!(self, Self::Conditional | Self::Jump | Self::Call)
    }
}

pub(crate) struct Site {
    pub(crate) module: ModuleIndex,
    /// For a `.ko`: an index into its module's sections.
    pub(crate) section: Option<usize>,
    pub(crate) address: u64,
    pub(crate) symbol_address: u64,
    pub(crate) ring: Ring,
    pub(crate) is_selected: bool,
    /// `None` for a place that is known only as a target.
    pub(crate) bytes: Option<InstructionBytes>,
    /// At its `address`.
    pub(crate) instruction: Instruction,
    pub(crate) flow: Flow,
    /// What a return takes from the stack.
    pub(super) popped: u32,
    /// The size of a return address here.
    pub(super) word: u8,
    pub(super) source: OnceCell<Source>,
}

#[derive(Clone, Copy)]
pub(crate) struct Source {
    pub(crate) function: FunctionId,
    pub(crate) is_entry: bool,
    pub(crate) line: Option<SourceLine>,
}

impl Site {
    pub(super) fn decode(bytes: Option<InstructionBytes>, address: u64) -> Instruction {
        let decode = |bytes: InstructionBytes| {
            Decoder::with_ip(bytes.bitness().into(), bytes.as_slice(), address, DecoderOptions::NONE).decode()
        };
        bytes.map(decode).unwrap_or_default()
    }

    /// Of a direct branch that runs at `ip`.
    #[inline]
    pub(crate) fn target_from(&self, ip: u64) -> u64 {
        let distance = self.instruction.near_branch64().wrapping_sub(self.address);
        let unused = match self.instruction.op0_kind() {
            OpKind::NearBranch16 => 48,
            OpKind::NearBranch32 => 32,
            _ => 0,
        };
        let target = ip.wrapping_add_signed((distance << unused).cast_signed() >> unused);
        target & u64::MAX >> unused.min(32)
    }

    #[inline]
    pub(crate) fn length(&self) -> u64 {
        self.instruction.len() as u64
    }
}
