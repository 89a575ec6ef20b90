//! Decoding, and the choice of how each instruction is run.

use iced_x86::{Code, Decoder, DecoderError, Instruction, Mnemonic, OpKind, Register};

use crate::counts::{Executed, InstructionBytes};
use crate::cpu::allow_list::{CopyRule, ExecutionUnit, copy_rule};
use crate::cpu::exception::Exception;
use crate::cpu::gates::Gates;
use crate::cpu::segments::Execution;
use crate::cpu::{CpuModel, Ring};

pub(crate) const MAX_INSTRUCTION: usize = 15;

/// All that a translation depends on, besides the code.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Mode {
    pub(crate) model: CpuModel,
    pub(crate) gates: Gates,
    pub(crate) ring: Ring,
    pub(crate) has_other_cpus: bool,
    pub(crate) execution: Execution,
}

impl Mode {
    pub(crate) fn for_step(self) -> Self {
        Self { execution: self.execution.for_step(), ..self }
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Class {
    Copy(CopyRule),
    Nop,
    /// `bt` and kin, with memory and a register.
    BitString,
    Push,
    PushFlags,
    Pop,
    Leave,
    /// `cld`, `std`, `cli` or `sti`.
    SetFlag,
    SwapGs,
    ReadTsc,
    /// A selector, or the FS or GS base.
    ReadSegment,
    WriteSegmentBase,
    /// `rep movs` or `rep stos`.
    Repeat,
    Jump,
    Conditional,
    /// `loop` and `jrcxz`, which have no opposite.
    Counted,
    Call,
    IndirectJump,
    IndirectCall,
    Return,
    /// Run by Rust, as is everything that can only fault.
    Emulated,
    /// A unit leaves it to a step.
    Stepped,
}

impl Class {
    fn is_conditional(self) -> bool {
        matches!(self, Self::Conditional | Self::Counted)
    }

    /// Whether a unit can go on after it.
    pub(super) fn continues(self) -> bool {
        !matches!(
            self,
            Self::Call
                | Self::IndirectJump
                | Self::IndirectCall
                | Self::Return
                | Self::Emulated
                | Self::Stepped
        )
    }

    pub(crate) fn ends_block(self) -> bool {
        !self.continues() || self.is_conditional() || self == Self::Jump
    }
}

/// An instruction whose addresses count from the start of its page.
#[derive(Clone, Copy)]
pub(crate) struct Decoded {
    pub(crate) instruction: Instruction,
    pub(crate) class: Class,
    pub(crate) bytes: InstructionBytes,
    /// Whether its unit goes on at its target.
    pub(crate) taken: bool,
}

impl Decoded {
    /// `None` if the instruction is longer than `code`.
    pub(crate) fn new(code: &[u8], offset: u16, mode: Mode) -> Option<Self> {
        let mut decoder =
            Decoder::with_ip(mode.execution.bits.into(), code, offset.into(), mode.model.decoder_options());
        let mut instruction = decoder.decode();
        if decoder.last_error() == DecoderError::NoMoreBytes && code.len() < MAX_INSTRUCTION {
            return None;
        }
        mode.model.adapt(&mut instruction);
        let class = classify(&instruction, mode);
        let bytes = InstructionBytes::new(&code[..instruction.len()], decoder.bitness());
        Some(Self { instruction, class, bytes, taken: class == Class::Jump })
    }

    pub(crate) fn offset(&self) -> u16 {
        self.instruction.ip() as u16
    }

    pub(crate) fn executed(&self) -> Executed {
        Executed {
            offset: self.offset(),
            bytes: self.bytes,
            is_conditional: is_conditional(self.instruction.code()),
        }
    }

    /// Whether a pending x87 exception is raised before this copied instruction, if it has a memory operand.
    pub(crate) fn waits_for_x87(&self) -> bool {
        matches!(self.class, Class::Copy(CopyRule { unit: ExecutionUnit::X87 | ExecutionUnit::Mmx, .. }))
            && !matches!(self.instruction.mnemonic(), Mnemonic::Fnstcw | Mnemonic::Fnstsw)
    }

    /// Whether it needs the stack pointer's value, other than to push or pop.
    pub(super) fn names_stack(&self) -> bool {
        self.may_set_stack() || self.instruction.memory_base().full_register() == Register::RSP
    }

    pub(super) fn may_set_stack(&self) -> bool {
        let instruction = &self.instruction;
        let mut registers = (0..instruction.op_count()).map(|operand| instruction.op_register(operand));
        self.class == Class::Leave || registers.any(|register| register.full_register() == Register::RSP)
    }

    /// Whether Rust runs it when it is a step. Generated code has only the easy cases of some.
    pub(crate) fn is_emulated_in_step(&self) -> bool {
        matches!(self.class, Class::Emulated | Class::Repeat | Class::WriteSegmentBase)
            || self.instruction.code() == Code::Sti
    }

    /// Where it goes on, from the start of its page.
    pub(crate) fn successor(&self, taken: bool) -> i64 {
        match (taken, self.instruction.op0_kind()) {
            (false, _) => i64::from(self.offset()) + self.instruction.len() as i64,
            (true, OpKind::NearBranch32) => self.instruction.near_branch32().cast_signed().into(),
            (true, _) => self.instruction.near_branch64().cast_signed(),
        }
    }
}

/// The `nop` with which a guest calls the machine's client.
pub(crate) fn is_host_call(instruction: &Instruction) -> bool {
    instruction.code() == Code::Nop_rm32
        && instruction.len() == 8
        && instruction.memory_displacement64() == u32::from_le_bytes(*b"RCOV").into()
        && [instruction.memory_base(), instruction.memory_index()].map(Register::full_register)
            == [Register::RAX; 2]
        && instruction.memory_index_scale() == 1
}

/// The exception, if any, that the control registers have for a form on the allow list.
pub(crate) fn check_gates(code: Code, unit: ExecutionUnit, gates: Gates) -> Result<(), Exception> {
    if code == Code::Wait { gates.check_wait() } else { gates.check(unit) }
}

pub(crate) fn is_conditional(code: Code) -> bool {
    code.is_jcc_short_or_near() || code.is_loop() || code.is_loopcc() || code.is_jcx_short()
}

/// False if it raises #UD for want of protected mode.
pub(crate) fn exists_in(code: Code, execution: Execution) -> bool {
    !execution.is_real || code.op_code().real_mode() || matches!(code, Code::Sysenter | Code::Sysexitd)
}

fn classify(instruction: &Instruction, mode: Mode) -> Class {
    let class = class_in_unit(instruction, mode);
    let has_code_operand = || {
        instruction.memory_segment() == Register::CS
            && instruction.mnemonic() != Mnemonic::Lea
            && instruction.op_kinds().any(|kind| kind == OpKind::Memory)
    };
    match class {
        _ if mode.execution.is_64() && mode.execution.is_plain => class,
        // These would reach registers that only 64-bit code has.
        _ if matches!(instruction.mnemonic(), Mnemonic::Vzeroupper | Mnemonic::Vzeroall)
            && !mode.execution.is_64() =>
        {
            Class::Emulated
        }
        Class::Nop | Class::Emulated => class,
        Class::Copy(_) | Class::BitString if !mode.execution.is_plain => class,
        _ if !mode.execution.is_plain => Class::Emulated,
        _ if has_code_operand() => Class::Stepped,
        Class::Conditional | Class::Counted
            if instruction.op0_kind() != OpKind::NearBranch32
                || instruction.op_code().address_size() == 16 =>
        {
            Class::Stepped
        }
        _ => class,
    }
}

fn class_in_unit(instruction: &Instruction, mode: Mode) -> Class {
    use Code::*;
    let code = instruction.code();
    if !mode.model.has(instruction) || !exists_in(code, mode.execution) || code == Fninit {
        return Class::Emulated;
    }
    if let Some(rule) = copy_rule(code) {
        let tests_bit =
            matches!(code.mnemonic(), Mnemonic::Bt | Mnemonic::Bts | Mnemonic::Btr | Mnemonic::Btc);
        return match check_gates(code, rule.unit, mode.gates) {
            Err(_) => Class::Emulated,
            _ if tests_bit && instruction.op_kinds().eq([OpKind::Memory, OpKind::Register]) => {
                Class::BitString
            }
            _ => Class::Copy(rule),
        };
    }
    let in_kernel = mode.execution.level == 0;
    let at_pointer = if mode.execution.is_64() { OpKind::MemoryESRDI } else { OpKind::MemoryESEDI };
    let to_register = instruction.op0_kind() == OpKind::Register;
    match code {
        Push_r64 | Push_rm64 | Pushq_imm8 | Pushq_imm32 => Class::Push,
        Push_r32 | Push_rm32 | Pushd_imm8 | Pushd_imm32 => Class::Push,
        Pushfq | Pushfd => Class::PushFlags,
        Pop_r64 | Pop_rm64 | Pop_r32 | Pop_rm32 if to_register => Class::Pop,
        Leaveq | Leaved => Class::Leave,
        Cld | Std => Class::SetFlag,
        Cli | Sti if in_kernel => Class::SetFlag,
        Swapgs if in_kernel => Class::SwapGs,
        Rdtsc | Rdtscp if in_kernel || !mode.gates.hides_tsc() => Class::ReadTsc,
        Mov_rm16_Sreg | Mov_r32m16_Sreg | Mov_r64m16_Sreg => Class::ReadSegment,
        Wrfsbase_r64 | Wrgsbase_r64 if mode.gates.has_fsgsbase() => Class::WriteSegmentBase,
        Movsb_m8_m8 | Movsw_m16_m16 | Movsd_m32_m32 | Movsq_m64_m64 | Stosb_m8_AL | Stosw_m16_AX
        | Stosd_m32_EAX | Stosq_m64_RAX
            if instruction.has_rep_prefix()
                && instruction.op0_kind() == at_pointer
                && instruction.segment_prefix() == Register::None =>
        {
            Class::Repeat
        }
        Rdfsbase_r64 | Rdgsbase_r64 if mode.gates.has_fsgsbase() => Class::ReadSegment,
        Jmp_rel8_64 | Jmp_rel32_64 | Jmp_rel8_32 | Jmp_rel32_32 => Class::Jump,
        Call_rel32_64 | Call_rel32_32 => Class::Call,
        Jmp_rm64 | Jmp_rm32 => Class::IndirectJump,
        Call_rm64 | Call_rm32 => Class::IndirectCall,
        Retnq | Retnq_imm16 | Retnd | Retnd_imm16 => Class::Return,
        Invlpg_m | Wbinvd | Invd if in_kernel => Class::Nop,
        Pause if mode.has_other_cpus => Class::Emulated,
        _ if code.is_jcc_short_or_near() => Class::Conditional,
        _ if is_conditional(code) => Class::Counted,
        _ if is_hint(code.mnemonic()) && !is_host_call(instruction) => Class::Nop,
        _ => Class::Emulated,
    }
}

/// With no caches, and one CPU at a time, these do nothing.
fn is_hint(mnemonic: Mnemonic) -> bool {
    use Mnemonic::*;
    matches!(
        mnemonic,
        Nop | Pause
            | Lfence
            | Sfence
            | Mfence
            | Prefetch
            | Prefetchw
            | Prefetchnta
            | Prefetcht0
            | Prefetcht1
            | Prefetcht2
    )
}
