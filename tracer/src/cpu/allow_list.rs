//! The instruction forms that may be copied to the host.
//!
//! A guest can execute any bytes, so this list is what keeps it inside the machine. A form on it
//! - has no control flow;
//! - accesses no memory but one explicit operand, of exactly `memory_size()` bytes;
//! - uses rsp and r8 to r15 only as explicit operands;
//! - touches no flags but the six arithmetic ones;
//! - shows nothing of the host.
//!
//! There is one exception, since a [`Code`] covers register and memory operands alike. `bt`, `bts`,
//! `btr` and `btc` with a register offset reach beyond a memory operand: copy them only without one.

use std::sync::LazyLock;

use iced_x86::{Code, CpuidFeature, DecoderOptions, EncodingKind, Mnemonic, OpCodeOperandKind};

/// Decides which checks of CR0, CR4 and XCR0 come before an instruction.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum ExecutionUnit {
    Integer,
    X87,
    /// Anything that can name an mm register, even beside an xmm register.
    Mmx,
    Sse,
    Avx,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) struct CopyRule {
    pub(crate) unit: ExecutionUnit,
    /// An x87 control instruction, which does not become the "last instruction".
    pub(crate) x87_control: bool,
}

static RULES: LazyLock<Vec<Option<CopyRule>>> = LazyLock::new(|| Code::values().map(derive_rule).collect());

/// `None` unless the form may be copied. Whether the guest's CPU has it is a separate question.
pub(crate) fn copy_rule(code: Code) -> Option<CopyRule> {
    RULES[code as usize]
}

fn derive_rule(code: Code) -> Option<CopyRule> {
    let form = code.op_code();
    // Forms with a built-in `fwait` exist only for assemblers: the decoder yields two instructions.
    if !form.mode64() || form.fwait() || !matches!(code.encoding(), EncodingKind::Legacy | EncodingKind::VEX)
    {
        return None;
    }
    if form.decoder_option() != DecoderOptions::NONE {
        return None;
    }
    let operands: Vec<Operand> = form.op_kinds().iter().map(|&kind| operand(kind)).collect::<Option<_>>()?;
    let mnemonic = code.mnemonic();
    let unit = if is_x87_control(mnemonic) || is_x87_computation(mnemonic) {
        ExecutionUnit::X87
    } else if operands.contains(&Operand::Mm) || mnemonic == Mnemonic::Emms {
        is_plain_vector(code).then_some(ExecutionUnit::Mmx)?
    } else if operands.contains(&Operand::Vector)
        || matches!(mnemonic, Mnemonic::Vzeroupper | Mnemonic::Vzeroall)
    {
        let unit = if code.encoding() == EncodingKind::VEX { ExecutionUnit::Avx } else { ExecutionUnit::Sse };
        is_plain_vector(code).then_some(unit)?
    } else {
        is_plain_integer(mnemonic).then_some(ExecutionUnit::Integer)?
    };
    Some(CopyRule { unit, x87_control: is_x87_control(mnemonic) })
}

#[derive(PartialEq)]
enum Operand {
    Scalar,
    Mm,
    Vector,
}

/// `None` for system registers, branch targets, and memory that is implicit or indexed by a vector.
fn operand(kind: OpCodeOperandKind) -> Option<Operand> {
    use OpCodeOperandKind as Kind;
    match kind {
        Kind::mem | Kind::mem_offs => Some(Operand::Scalar),
        Kind::r8_or_mem | Kind::r16_or_mem | Kind::r32_or_mem | Kind::r64_or_mem => Some(Operand::Scalar),
        Kind::r8_reg | Kind::r16_reg | Kind::r32_reg | Kind::r64_reg => Some(Operand::Scalar),
        Kind::r8_opcode | Kind::r16_opcode | Kind::r32_opcode | Kind::r64_opcode => Some(Operand::Scalar),
        Kind::r16_rm | Kind::r32_rm | Kind::r64_rm | Kind::r32_vvvv | Kind::r64_vvvv => Some(Operand::Scalar),
        Kind::al | Kind::cl | Kind::ax | Kind::eax | Kind::rax => Some(Operand::Scalar),
        Kind::imm8 | Kind::imm8_const_1 | Kind::imm16 | Kind::imm32 | Kind::imm64 => Some(Operand::Scalar),
        Kind::imm8sex16 | Kind::imm8sex32 | Kind::imm8sex64 | Kind::imm32sex64 => Some(Operand::Scalar),
        Kind::st0 | Kind::sti_opcode => Some(Operand::Scalar),
        Kind::mm_or_mem | Kind::mm_reg | Kind::mm_rm => Some(Operand::Mm),
        Kind::xmm_or_mem | Kind::xmm_reg | Kind::xmm_rm | Kind::xmm_vvvv | Kind::xmm_is4 => {
            Some(Operand::Vector)
        }
        Kind::ymm_or_mem | Kind::ymm_reg | Kind::ymm_rm | Kind::ymm_vvvv | Kind::ymm_is4 => {
            Some(Operand::Vector)
        }
        _ => None,
    }
}

/// These extensions are closed sets. All their forms with a vector operand only compute, load or
/// store, but masked moves touch just a part of their operand.
fn is_plain_vector(code: Code) -> bool {
    use CpuidFeature::*;
    use Mnemonic::{Vmaskmovpd, Vmaskmovps, Vpmaskmovd, Vpmaskmovq};
    let known = |feature: &CpuidFeature| {
        matches!(feature, MMX | SSE | SSE2 | SSE3 | SSSE3 | SSE4_1 | SSE4_2 | AVX | AVX2 | FMA | F16C)
    };
    code.cpuid_features().iter().all(known)
        && !matches!(code.mnemonic(), Vmaskmovps | Vmaskmovpd | Vpmaskmovd | Vpmaskmovq)
}

#[rustfmt::skip]
fn is_plain_integer(mnemonic: Mnemonic) -> bool {
    use Mnemonic::*;
    matches!(
        mnemonic,
        Mov | Movsx | Movsxd | Movzx | Movbe | Movnti | Lea | Bswap
        | Xchg | Xadd | Cmpxchg | Cmpxchg8b | Cmpxchg16b
        | Cbw | Cwde | Cdqe | Cwd | Cdq | Cqo
        | Add | Adc | Sub | Sbb | Cmp | Inc | Dec | Neg | Mul | Imul | Div | Idiv | Mulx
        | And | Or | Xor | Not | Test | Andn
        | Shl | Sal | Shr | Sar | Rol | Ror | Rcl | Rcr | Shld | Shrd | Shlx | Shrx | Sarx | Rorx
        | Bt | Bts | Btr | Btc | Bsf | Bsr | Tzcnt | Lzcnt | Popcnt | Crc32
        | Bextr | Blsi | Blsmsk | Blsr | Bzhi | Pdep | Pext
        | Clc | Stc | Cmc | Lahf | Sahf
        | Cmovo | Cmovno | Cmovb | Cmovae | Cmove | Cmovne | Cmovbe | Cmova
        | Cmovs | Cmovns | Cmovp | Cmovnp | Cmovl | Cmovge | Cmovle | Cmovg
        | Seto | Setno | Setb | Setae | Sete | Setne | Setbe | Seta
        | Sets | Setns | Setp | Setnp | Setl | Setge | Setle | Setg
    )
}

fn is_x87_control(mnemonic: Mnemonic) -> bool {
    use Mnemonic::*;
    matches!(mnemonic, Wait | Fninit | Fnclex | Fldcw | Fnstcw | Fnstsw | Fneni | Fndisi | Fnsetpm)
}

#[rustfmt::skip]
fn is_x87_computation(mnemonic: Mnemonic) -> bool {
    use Mnemonic::*;
    matches!(
        mnemonic,
        Fld | Fild | Fbld | Fst | Fstp | Fstpnce | Fist | Fistp | Fisttp | Fbstp
        | Fld1 | Fldl2e | Fldl2t | Fldlg2 | Fldln2 | Fldpi | Fldz
        | Fxch | Ffree | Ffreep | Fdecstp | Fincstp | Fnop
        | Fadd | Faddp | Fiadd | Fsub | Fsubp | Fisub | Fsubr | Fsubrp | Fisubr
        | Fmul | Fmulp | Fimul | Fdiv | Fdivp | Fidiv | Fdivr | Fdivrp | Fidivr
        | Fabs | Fchs | Fsqrt | Fprem | Fprem1 | Frndint | Fscale | Fxtract
        | F2xm1 | Fyl2x | Fyl2xp1 | Fsin | Fcos | Fsincos | Fptan | Fpatan
        | Fcom | Fcomp | Fcompp | Ficom | Ficomp | Fucom | Fucomp | Fucompp
        | Fcomi | Fcomip | Fucomi | Fucomip | Ftst | Fxam
        | Fcmovb | Fcmovnb | Fcmove | Fcmovne | Fcmovbe | Fcmovnbe | Fcmovu | Fcmovnu
    )
}

#[cfg(test)]
mod tests {
    use iced_x86::{Decoder, FlowControl, Instruction, InstructionInfoFactory, OpKind, Register, RflagsBits};

    use super::*;
    use crate::CpuModel;

    /// One instruction of each opcode, with a register operand and with `[rbx]`.
    fn every_opcode() -> impl Iterator<Item = Instruction> {
        let mut leads = Vec::new();
        for prefix in [&[][..], &[0x66], &[0xf2], &[0xf3], &[0x66, 0xf2], &[0x66, 0xf3]] {
            for rex in [&[][..], &[0x48]] {
                for escape in [&[][..], &[0x0f], &[0x0f, 0x38], &[0x0f, 0x3a]] {
                    leads.push([prefix, rex, escape].concat());
                }
            }
        }
        for map in 1..=3 {
            leads.extend((0..16).map(|bits| vec![0xc4, 0xe0 | map, bits << 4 & 0x80 | 0x78 | bits & 7]));
        }
        leads.into_iter().flat_map(|lead| {
            let modrms = (0..8).map(|reg| reg << 3 | 3).chain(0xc0..=0xff);
            let tails = modrms.flat_map(|modrm| (0..=0xff).map(move |opcode| [opcode, modrm]));
            tails.map(move |tail| Decoder::new(64, &[&lead[..], &tail, &[0x11; 8]].concat(), 0).decode())
        })
    }

    fn check_contract(instruction: &Instruction, factory: &mut InstructionInfoFactory) {
        let code = instruction.code();
        assert!(CpuModel::V3.has(instruction) && !instruction.is_privileged(), "{code:?}");
        assert_eq!(instruction.flow_control(), FlowControl::Next, "{code:?}");
        let system_flags = RflagsBits::DF | RflagsBits::IF | RflagsBits::AC | RflagsBits::UIF;
        assert_eq!((instruction.rflags_read() | instruction.rflags_modified()) & system_flags, 0, "{code:?}");

        let info = factory.info(instruction);
        let has_operand = instruction.op_kinds().any(|kind| kind == OpKind::Memory);
        let accesses = usize::from(has_operand && code.mnemonic() != Mnemonic::Lea);
        assert_eq!(info.used_memory().len(), accesses, "{code:?}");
        for access in info.used_memory() {
            assert_eq!(access.memory_size(), instruction.memory_size(), "{code:?}");
            assert!((1..=32).contains(&access.memory_size().size()), "{code:?}");
        }

        let explicit: Vec<_> = (0..instruction.op_count())
            .map(|operand| instruction.op_register(operand))
            .chain([instruction.memory_base(), instruction.memory_index()])
            .map(Register::full_register)
            .collect();
        for register in info.used_registers().iter().map(|used| used.register().full_register()) {
            let reserved = register == Register::RSP || (Register::R8..=Register::R15).contains(&register);
            assert!(!reserved || explicit.contains(&register), "{code:?} uses {register:?}");
        }
    }

    #[test]
    fn every_listed_form_keeps_the_contract_by_iceds_account() {
        let mut factory = InstructionInfoFactory::new();
        let mut unchecked: std::collections::HashSet<_> =
            Code::values().filter(|&code| copy_rule(code).is_some()).collect();
        for instruction in every_opcode().filter(|instruction| copy_rule(instruction.code()).is_some()) {
            check_contract(&instruction, &mut factory);
            unchecked.remove(&instruction.code());
        }
        assert!(unchecked.is_empty(), "{unchecked:?}");
    }

    #[test]
    fn the_unit_follows_the_registers_and_not_the_extension() {
        for (code, unit) in [
            (Code::Crc32_r32_rm8, ExecutionUnit::Integer),
            (Code::Movnti_m32_r32, ExecutionUnit::Integer),
            (Code::VEX_Andn_r32_r32_rm32, ExecutionUnit::Integer),
            (Code::Fisttp_m16int, ExecutionUnit::X87),
            (Code::Wait, ExecutionUnit::X87),
            (Code::Emms, ExecutionUnit::Mmx),
            (Code::Movq2dq_xmm_mm, ExecutionUnit::Mmx),
            (Code::Cvtsd2si_r32_xmmm64, ExecutionUnit::Sse),
            (Code::VEX_Vzeroupper, ExecutionUnit::Avx),
        ] {
            assert_eq!(copy_rule(code).map(|rule| rule.unit), Some(unit), "{code:?}");
        }
    }
}
