//! The instruction forms that can be compared with the host, and random encodings of them.

use fastrand::Rng;
use iced_x86::{
    Code, CpuidFeature, Decoder, DecoderOptions, EncodingKind, FlowControl, MandatoryPrefix, Mnemonic,
    OpCodeOperandKind, OpCodeTableKind,
};

use super::values::{fill, one_in, pick};

/// Every form of x86-64-v3, privileged ones too, but those whose result tells which machine ran them.
pub(crate) fn comparable_forms(bits: u32) -> Vec<Code> {
    Code::values().filter(|&code| is_in_v3(code) && exists(code, bits) && !shows_the_machine(code)).collect()
}

pub(crate) fn exists(code: Code, bits: u32) -> bool {
    let form = code.op_code();
    if bits == 64 { form.mode64() && form.intel_decoder64() } else { form.mode32() && form.intel_decoder32() }
}

#[rustfmt::skip]
fn is_in_v3(code: Code) -> bool {
    use CpuidFeature::*;
    let form = code.op_code();
    let known = |feature: &CpuidFeature| matches!(
        feature,
        INTEL8086 | INTEL186 | INTEL286 | INTEL386 | INTEL486 | X64 | CMOV | CX8 | CMPXCHG16B | MULTIBYTENOP
        | PAUSE | POPCNT | PREFETCHW | CLFSH | FPU | FPU287 | FPU387 | FXSR | MMX | SSE | SSE2 | SSE3 | SSSE3
        | SSE4_1 | SSE4_2 | FSGSBASE | MSR | AVX | AVX2 | BMI1 | BMI2 | F16C | FMA | LZCNT | MOVBE | XSAVE
    );
    form.is_instruction() && !form.fwait()
        && form.decoder_option() == DecoderOptions::NONE
        && matches!(code.encoding(), EncodingKind::Legacy | EncodingKind::VEX)
        && code.cpuid_features().iter().all(known)
}

/// These depend on descriptor tables or the vendor, and are checked against the manual instead.
#[rustfmt::skip]
fn shows_the_machine(code: Code) -> bool {
    use Mnemonic::*;
    code.is_call_far() || code.is_jmp_far() || code.is_call_far_indirect() || code.is_jmp_far_indirect()
        || matches!(
            code.mnemonic(),
            Int | Int1 | Int3 | Iret | Iretd | Iretq | Retf | Lar | Lsl | Verr | Verw | Lfs | Lgs | Lss
            | Lds | Les | Into
            | Sgdt | Sidt | Sldt | Str | Smsw | Xgetbv | Rsm | Reservednop
        )
        || matches!(
            code,
            Code::Mov_Sreg_rm16 | Code::Mov_Sreg_r32m16 | Code::Mov_Sreg_r64m16 | Code::Movsxd_r16_rm16
            | Code::Popw_FS | Code::Popq_FS | Code::Popw_GS | Code::Popq_GS
            | Code::Popd_FS | Code::Popd_GS | Code::Popw_DS | Code::Popd_DS | Code::Popw_ES | Code::Popd_ES
            | Code::Popw_SS | Code::Popd_SS
        )
}

/// The form with random operands and prefixes.
pub(crate) fn encode(rng: &mut Rng, code: Code, bits: u32) -> Vec<u8> {
    for _ in 0..100_000 {
        let mut bytes = candidate(rng, code, bits);
        let instruction = Decoder::new(bits, &bytes, 0).decode();
        if instruction.code() == code {
            bytes.truncate(instruction.len());
            return bytes;
        }
    }
    panic!("found no encoding of {code:?}");
}

fn candidate(rng: &mut Rng, code: Code, bits: u32) -> Vec<u8> {
    let form = code.op_code();
    let mut bytes = Vec::with_capacity(32);
    if one_in(rng, 4) {
        bytes.push(pick(rng, &[0x64, 0x65, 0x64, 0x65, 0x26, 0x2e, 0x36, 0x3e]));
    }
    if form.address_size() == bits / 2 || one_in(rng, if bits == 64 { 6 } else { 16 }) {
        bytes.push(0x67);
    }
    if form.can_use_lock_prefix() && one_in(rng, 4) {
        bytes.push(0xf0);
    }
    // On AMD's CPUs, these prefixes change the condition of `loope` and `loopne`.
    let is_branch =
        !matches!(code.flow_control(), FlowControl::Next | FlowControl::Exception) && !code.is_loopcc();
    if code.is_string_instruction() && !one_in(rng, 3) || is_branch && one_in(rng, 8) {
        bytes.push(pick(rng, &[0xf2, 0xf3]));
    }
    let (prefix, prefix_number): (&[u8], u8) = match form.mandatory_prefix() {
        MandatoryPrefix::P66 => (&[0x66], 1),
        MandatoryPrefix::PF3 => (&[0xf3], 2),
        MandatoryPrefix::PF2 => (&[0xf2], 3),
        _ => (&[], 0),
    };
    let (escape, map): (&[u8], u8) = match form.table() {
        OpCodeTableKind::T0F => (&[0x0f], 1),
        OpCodeTableKind::T0F38 => (&[0x0f, 0x38], 2),
        OpCodeTableKind::T0F3A => (&[0x0f, 0x3a], 3),
        _ => (&[], 0),
    };
    if code.encoding() == EncodingKind::VEX {
        let last = rng.u8(..) & 0xfc | prefix_number | if one_in(rng, 3) { 0x78 } else { 0 };
        // Outside 64-bit mode, Intel's CPUs ignore the W of these, and AMD's refuse it.
        let is_narrow = matches!(code.mnemonic(), Mnemonic::Vpextrd | Mnemonic::Vpinsrd);
        let last = if is_narrow { last & 0x7f } else { last };
        if map == 1 && rng.bool() {
            bytes.extend([0xc5, last]);
        } else {
            bytes.extend([0xc4, rng.u8(..) & 0xe0 | map, last]);
        }
    } else {
        bytes.extend((form.operand_size() == 16).then_some(0x66));
        bytes.extend(prefix);
        // Vendors disagree on `pause` with REX.B.
        if bits == 64 && code != Code::Pause && !one_in(rng, 3) {
            let wide = if form.operand_size() == 64 { !one_in(rng, 4) } else { one_in(rng, 8) };
            bytes.push(0x40 | u8::from(wide) << 3 | rng.u8(..8));
        }
        bytes.extend(escape);
    }
    let opcode = form.op_code() + if has_register_in_opcode(code) { rng.u32(..8) } else { 0 };
    bytes.extend(&opcode.to_be_bytes()[4 - form.op_code_len() as usize..]);
    let mut modrm = rng.u8(..);
    if let Ok(group) = u8::try_from(form.group_index()) {
        modrm = modrm & 0xc7 | group << 3;
    }
    // Far more often than by chance: a register, a SIB byte, or an address relative to rip.
    bytes.push(pick(rng, &[modrm, modrm, modrm, modrm | 0xc0, modrm & 0xf8 | 4, modrm & 0x38 | 5]));
    let mut tail = [0; 12];
    if rng.bool() {
        rng.fill(&mut tail)
    } else {
        fill(rng, &mut tail)
    }
    bytes.extend(tail);
    bytes
}

fn has_register_in_opcode(code: Code) -> bool {
    use OpCodeOperandKind::*;
    let kinds = code.op_code().op_kinds();
    kinds.iter().any(|kind| matches!(kind, r8_opcode | r16_opcode | r32_opcode | r64_opcode | sti_opcode))
}
