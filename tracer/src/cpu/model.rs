//! The CPU that the guest sees: which instructions it has, whatever the host has.
//!
//! A model is a set of iced's CPUID features. An instruction outside the set raises #UD, unless an
//! older CPU runs the same bytes as something else; [`CpuModel::adapt`] rewrites those.

use std::arch::is_x86_feature_detected;
use std::arch::x86_64::__cpuid;
use std::fmt;
use std::str::FromStr;
use std::sync::LazyLock;

use iced_x86::{Code, CodeSize, CpuidFeature, DecoderOptions, Instruction, Mnemonic, Register};

/// A level of the x86-64 psABI. Later levels include earlier ones.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum CpuModel {
    /// Up to SSE4.2 and POPCNT.
    V2,
    /// Also AVX2, BMI, FMA and XSAVE.
    V3,
}

/// For each [`Code`], the first model that has it.
static FIRST_MODEL: LazyLock<Vec<Option<CpuModel>>> =
    LazyLock::new(|| Code::values().map(first_model_with_form).collect());

impl CpuModel {
    /// The latest model that this host can run.
    pub fn best_for_host() -> Self {
        if Self::V3.missing_host_features().is_empty() { Self::V3 } else { Self::V2 }
    }

    /// What the host lacks, of the features that the translator emits or this model passes through.
    pub(crate) fn missing_host_features(self) -> Vec<&'static str> {
        let translator = [
            ("AVX2", is_x86_feature_detected!("avx2")),
            ("BMI2", is_x86_feature_detected!("bmi2")),
            ("ADX", is_x86_feature_detected!("adx")),
            ("LAHF", __cpuid(0x8000_0001).ecx & 1 != 0),
        ];
        let v2 = [
            ("SSE3", is_x86_feature_detected!("sse3")),
            ("SSSE3", is_x86_feature_detected!("ssse3")),
            ("SSE4.1", is_x86_feature_detected!("sse4.1")),
            ("SSE4.2", is_x86_feature_detected!("sse4.2")),
            ("POPCNT", is_x86_feature_detected!("popcnt")),
            ("CMPXCHG16B", is_x86_feature_detected!("cmpxchg16b")),
        ];
        let v3 = [
            ("BMI1", is_x86_feature_detected!("bmi1")),
            ("FMA", is_x86_feature_detected!("fma")),
            ("F16C", is_x86_feature_detected!("f16c")),
            ("LZCNT", is_x86_feature_detected!("lzcnt")),
            ("MOVBE", is_x86_feature_detected!("movbe")),
        ];
        let needed = translator.into_iter().chain(v2).chain(v3.into_iter().filter(|_| self >= Self::V3));
        needed.filter(|&(_, present)| !present).map(|(name, _)| name).collect()
    }

    /// False if the instruction raises #UD. The answer is the same before and after [`Self::adapt`].
    pub(crate) fn has(self, instruction: &Instruction) -> bool {
        FIRST_MODEL[instruction.code() as usize].is_some_and(|first| first <= self)
    }

    pub(crate) fn decoder_options(self) -> u32 {
        DecoderOptions::NO_WBNOINVD
    }

    /// Rewrites an instruction into one that means, on any host, what its bytes mean to this model.
    /// Its address and length stay.
    pub(crate) fn adapt(self, instruction: &mut Instruction) {
        let code = instruction.code();
        instruction.set_code(match (code, self) {
            (Code::Tzcnt_r16_rm16, Self::V2) => Code::Bsf_r16_rm16,
            (Code::Tzcnt_r32_rm32, Self::V2) => Code::Bsf_r32_rm32,
            (Code::Tzcnt_r64_rm64, Self::V2) => Code::Bsf_r64_rm64,
            (Code::Lzcnt_r16_rm16, Self::V2) => Code::Bsr_r16_rm16,
            (Code::Lzcnt_r32_rm32, Self::V2) => Code::Bsr_r32_rm32,
            (Code::Lzcnt_r64_rm64, Self::V2) => Code::Bsr_r64_rm64,
            // Vendors differ on how many bytes this form reads.
            (Code::Movsxd_r16_rm16, _) => Code::Mov_r16_rm16,
            _ if is_unimplemented_hint(code) => Code::Nopd,
            _ => in_every_mode(code),
        });
        // The model ignores these prefixes elsewhere, but a host may give them a meaning, as HLE does.
        if !instruction.is_string_instruction() {
            instruction.set_has_rep_prefix(false);
            instruction.set_has_repne_prefix(false);
        }
        // There, the other segments' prefixes do not even decide between #SS and #GP.
        let is_64 = instruction.code_size() == CodeSize::Code64;
        if is_64 && !matches!(instruction.segment_prefix(), Register::FS | Register::GS) {
            instruction.set_segment_prefix(Register::None);
        }
    }

    /// The bits of XCR0 that may be set: x87, SSE and AVX state.
    pub(crate) fn supported_xcr0(self) -> u64 {
        match self {
            Self::V2 => 0,
            Self::V3 => 0b111,
        }
    }
}

impl fmt::Display for CpuModel {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::V2 => "x86-64-v2",
            Self::V3 => "x86-64-v3",
        })
    }
}

impl FromStr for CpuModel {
    type Err = String;

    fn from_str(name: &str) -> Result<Self, String> {
        [Self::V2, Self::V3]
            .into_iter()
            .find(|model| model.to_string() == name)
            .ok_or_else(|| format!("{name:?} is not a CPU model; choose {} or {}", Self::V2, Self::V3))
    }
}

/// The equal of a form whose opcode 64-bit mode has given up.
fn in_every_mode(code: Code) -> Code {
    use Code::*;
    match code {
        Inc_r16 => Inc_rm16,
        Inc_r32 => Inc_rm32,
        Dec_r16 => Dec_rm16,
        Dec_r32 => Dec_rm32,
        Add_rm8_imm8_82 => Add_rm8_imm8,
        Or_rm8_imm8_82 => Or_rm8_imm8,
        Adc_rm8_imm8_82 => Adc_rm8_imm8,
        Sbb_rm8_imm8_82 => Sbb_rm8_imm8,
        And_rm8_imm8_82 => And_rm8_imm8,
        Sub_rm8_imm8_82 => Sub_rm8_imm8,
        Xor_rm8_imm8_82 => Xor_rm8_imm8,
        Cmp_rm8_imm8_82 => Cmp_rm8_imm8,
        other => other,
    }
}

/// Encodings in the space reserved for NOPs, which do nothing on a CPU without their feature.
fn is_unimplemented_hint(code: Code) -> bool {
    use Mnemonic::*;
    matches!(
        code.mnemonic(),
        Endbr32
            | Endbr64
            | Rdsspd
            | Rdsspq
            | Cldemote
            | Prefetchit0
            | Prefetchit1
            | Prefetchwt1
            | Reservednop
    )
}

fn first_model_with_form(code: Code) -> Option<CpuModel> {
    use Mnemonic::*;
    match code.mnemonic() {
        INVALID | Ud0 | Ud1 | Ud2 | Db | Dw | Dd | Dq | Zero_bytes => None,
        Tzcnt | Lzcnt => Some(CpuModel::V2),
        _ if is_unimplemented_hint(code) => Some(CpuModel::V2),
        _ => code
            .cpuid_features()
            .iter()
            .try_fold(CpuModel::V2, |model, &feature| Some(model.max(first_model_with_feature(feature)?))),
    }
}

fn first_model_with_feature(feature: CpuidFeature) -> Option<CpuModel> {
    use CpuidFeature::*;
    match feature {
        INTEL8086 | INTEL186 | INTEL286 | INTEL386 | INTEL486 | X64 | CMOV | CPUID | CX8 | CMPXCHG16B
        | MULTIBYTENOP | PAUSE | POPCNT | PREFETCHW | CLFSH | FPU | FPU287 | FPU387 | FXSR | MMX | SSE
        | SSE2 | SSE3 | SSSE3 | SSE4_1 | SSE4_2 | FSGSBASE | INVPCID | MSR | RDPMC | RDRAND | RDSEED
        | RDTSCP | SEP | SYSCALL | TSC | PTWRITE => Some(CpuModel::V2),
        AVX | AVX2 | BMI1 | BMI2 | F16C | FMA | LZCNT | MOVBE | XSAVE => Some(CpuModel::V3),
        _ => None,
    }
}

#[cfg(test)]
mod tests {
    use iced_x86::Decoder;

    use super::CpuModel::{V2, V3};
    use super::*;

    /// What the model runs for these bytes, or `None` for #UD.
    fn runs_as(model: CpuModel, bytes: &[u8]) -> Option<Mnemonic> {
        let mut instruction = Decoder::new(64, bytes, model.decoder_options()).decode();
        let has = model.has(&instruction);
        model.adapt(&mut instruction);
        assert_eq!(model.has(&instruction), has);
        assert!(!has || instruction.len() == bytes.len());
        assert!(instruction.is_string_instruction() || !instruction.has_rep_prefix());
        has.then(|| instruction.mnemonic())
    }

    #[test]
    fn bytes_mean_what_they_do_on_a_cpu_of_that_level() {
        use Mnemonic::*;
        let cases: &[(&[u8], _, _)] = &[
            (&[0xf3, 0x0f, 0xbc, 0xc1], Some(Bsf), Some(Tzcnt)),
            (&[0xf3, 0x0f, 0xbd, 0xc1], Some(Bsr), Some(Lzcnt)),
            (&[0xf3, 0x0f, 0x1e, 0xfa], Some(Nop), Some(Nop)), // endbr64
            (&[0xf3, 0x48, 0x0f, 0x1e, 0xc8], Some(Nop), Some(Nop)), // rdsspq
            (&[0x0f, 0x1a, 0x00], Some(Nop), Some(Nop)),       // bndldx
            (&[0xf3, 0x0f, 0x09], Some(Wbinvd), Some(Wbinvd)),
            (&[0xf3, 0xf0, 0x01, 0x00], Some(Add), Some(Add)), // xacquire
            (&[0x0f, 0x0d, 0x08], Some(Prefetchw), Some(Prefetchw)),
            (&[0x0f, 0x01, 0xf8], Some(Swapgs), Some(Swapgs)),
            (&[0x0f, 0x01, 0xd0], None, Some(Xgetbv)),
            (&[0xc5, 0xf8, 0x77], None, Some(Vzeroupper)),
            (&[0x0f, 0x0b], None, None),                         // ud2
            (&[0x0f, 0x37], None, None),                         // getsec
            (&[0x0f, 0xaa], None, None),                         // rsm
            (&[0x0f, 0x01, 0xca], None, None),                   // clac
            (&[0x0f, 0x01, 0xef], None, None),                   // wrpkru
            (&[0x0f, 0xae, 0x30], None, None),                   // xsaveopt
            (&[0xf3, 0x0f, 0xc7, 0xf8], None, None),             // rdpid
            (&[0x66, 0x0f, 0x38, 0xf6, 0xc1], None, None),       // adcx
            (&[0x62, 0xf1, 0x7c, 0x48, 0x58, 0xc0], None, None), // vaddps zmm
        ];
        for &(bytes, on_v2, on_v3) in cases {
            assert_eq!((runs_as(V2, bytes), runs_as(V3, bytes)), (on_v2, on_v3), "{bytes:02x?}");
        }
    }

    #[test]
    fn names_are_those_of_the_psabi() {
        assert_eq!("x86-64-v2".parse(), Ok(V2));
        assert_eq!("x86-64-v3".parse(), Ok(V3));
        assert!("x86-64-v4".parse::<CpuModel>().unwrap_err().contains("x86-64-v2 or x86-64-v3"));
    }
}
