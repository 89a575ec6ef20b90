//! What CPUID tells the guest. Nothing here comes from the host. [`super::topology`] adds the CPU's place.
//!
//! The CPU is an Intel with a 1 GHz clock that it reports, so a kernel calibrates
//! nothing. It does not speculate, and says so in the one way that Linux believes in full: by the
//! model number of an in-order Atom. No feature bit clears Spectre v2, whose mitigations would send
//! every indirect call and return through a thunk.

use super::CpuModel;

/// Family 6, model 0x36, stepping 1. Of the models that Linux lists as not speculating, this one
/// has no errata and no platform code there.
pub(crate) const SIGNATURE: u32 = 0x0003_0661;

/// IA32_ARCH_CAPABILITIES: every immunity and no controls, for kernels that go by this alone.
pub(crate) const ARCH_CAPABILITIES: u64 = {
    const RDCL_NO: u64 = 1 << 0;
    const SKIP_L1DFL_VMENTRY: u64 = 1 << 3;
    const SSB_NO: u64 = 1 << 4;
    const MDS_NO: u64 = 1 << 5;
    const IF_PSCHANGE_MC_NO: u64 = 1 << 6;
    const TAA_NO: u64 = 1 << 8;
    const MMIO_STALE_DATA_NO: u64 = 0b111 << 13;
    const BHI_NO: u64 = 1 << 20;
    const PBRSB_NO: u64 = 1 << 24;
    const GDS_NO: u64 = 1 << 26;
    const RFDS_NO: u64 = 1 << 27;
    const ITS_NO: u64 = 1 << 62;
    RDCL_NO
        | SKIP_L1DFL_VMENTRY
        | SSB_NO
        | MDS_NO
        | IF_PSCHANGE_MC_NO
        | TAA_NO
        | MMIO_STALE_DATA_NO
        | BHI_NO
        | PBRSB_NO
        | GDS_NO
        | RFDS_NO
        | ITS_NO
};

const LAST_BASIC_LEAF: u32 = 0x16;
const HYPERVISOR_LEAF: u32 = 0x4000_0000;
const LAST_EXTENDED_LEAF: u32 = 0x8000_0008;

const CLOCK_MHZ: u32 = 1000;
const PHYSICAL_BITS: u32 = 40;
const VIRTUAL_BITS: u32 = 48;
const CACHE_LINE: u32 = 64;
const CR4_OSXSAVE: u64 = 1 << 18;

/// A feature's name in Intel's manual, and its bit.
type Features = &'static [(&'static str, u32)];

const LEAF_1_EDX: Features = &[
    ("FPU", 0),
    ("DE", 2),
    ("PSE", 3),
    ("TSC", 4),
    ("MSR", 5),
    ("PAE", 6),
    ("MCE", 7),
    ("CX8", 8),
    ("APIC", 9),
    ("SEP", 11),
    ("PGE", 13),
    ("MCA", 14),
    ("CMOV", 15),
    ("PAT", 16),
    ("CLFSH", 19),
    ("MMX", 23),
    ("FXSR", 24),
    ("SSE", 25),
    ("SSE2", 26),
];
const LEAF_1_ECX: Features = &[
    ("SSE3", 0),
    ("SSSE3", 9),
    ("CMPXCHG16B", 13),
    ("PCID", 17),
    ("SSE4.1", 19),
    ("SSE4.2", 20),
    ("x2APIC", 21),
    ("POPCNT", 23),
    ("TSC-Deadline", 24),
    ("RDRAND", 30),
    ("hypervisor", 31),
];
const LEAF_1_ECX_V3: Features = &[("FMA", 12), ("MOVBE", 22), ("XSAVE", 26), ("AVX", 28), ("F16C", 29)];
const LEAF_1_ECX_OSXSAVE: Features = &[("OSXSAVE", 27)];
const LEAF_6_EAX: Features = &[("ARAT", 2)];
const LEAF_7_EBX: Features = &[
    ("FSGSBASE", 0),
    ("TSC_ADJUST", 1),
    ("FDP_EXCPTN_ONLY", 6),
    ("SMEP", 7),
    ("ERMS", 9),
    ("INVPCID", 10),
    ("no FPU CS and DS", 13),
    ("RDSEED", 18),
];
const LEAF_7_EBX_V3: Features = &[("BMI1", 3), ("AVX2", 5), ("BMI2", 8)];
const LEAF_7_EDX: Features = &[("ARCH_CAPABILITIES", 29)];
const EXTENDED_1_ECX: Features = &[("LAHF", 0), ("PREFETCHW", 8)];
const EXTENDED_1_ECX_V3: Features = &[("LZCNT", 5)];
const EXTENDED_1_EDX: Features =
    &[("SYSCALL", 11), ("NX", 20), ("1 GiB pages", 26), ("RDTSCP", 27), ("LM", 29)];
const EXTENDED_7_EDX: Features = &[("invariant TSC", 8)];

struct Cache {
    /// 1 for data, 2 for instructions, 3 for both.
    kind: u32,
    level: u32,
    ways: u32,
    kib: u32,
}

const L2_KIB: u32 = 512;
const CACHES: [Cache; 4] = [
    Cache { kind: 1, level: 1, ways: 8, kib: 32 },
    Cache { kind: 2, level: 1, ways: 8, kib: 32 },
    Cache { kind: 3, level: 2, ways: 8, kib: L2_KIB },
    Cache { kind: 3, level: 3, ways: 16, kib: 16 << 10 },
];

impl CpuModel {
    /// EAX, EBX, ECX and EDX.
    pub(crate) fn cpuid(self, leaf: u32, subleaf: u32, cr4: u64, xcr0: u64) -> [u32; 4] {
        let v3 = |features| if self >= Self::V3 { bits(features) } else { 0 };
        match (leaf, subleaf) {
            (0, _) => {
                let [ebx, edx, ecx] = words("GenuineIntel", 0);
                [LAST_BASIC_LEAF, ebx, ecx, edx]
            }
            (1, _) => {
                let enabled = if cr4 & CR4_OSXSAVE != 0 { v3(LEAF_1_ECX_OSXSAVE) } else { 0 };
                let ecx = bits(LEAF_1_ECX) | v3(LEAF_1_ECX_V3) | enabled;
                [SIGNATURE, (CACHE_LINE / 8) << 8, ecx, bits(LEAF_1_EDX)]
            }
            // The only descriptor, 0xff, refers to leaf 4.
            (2, _) => [0xff01, 0, 0, 0],
            (4, _) => CACHES.get(subleaf as usize).map_or([0; 4], Cache::parameters),
            (6, _) => [bits(LEAF_6_EAX), 0, 0, 0],
            (7, 0) => [0, bits(LEAF_7_EBX) | v3(LEAF_7_EBX_V3), 0, bits(LEAF_7_EDX)],
            (0xd, _) if self >= Self::V3 => self.xsave_layout(subleaf, xcr0),
            // The TSC runs at the crystal's rate, which is also the APIC timer's input.
            // Of processor tracing, there is only `ptwrite`.
            (0x14, 0) => [0, 1 << 4, 0, 0],
            (0x15, _) => [1, 1, CLOCK_MHZ * 1_000_000, 0],
            (0x16, _) => [CLOCK_MHZ, CLOCK_MHZ, CLOCK_MHZ, 0],
            (..=LAST_BASIC_LEAF, _) => [0; 4],
            (HYPERVISOR_LEAF, _) => {
                let [ebx, ecx, edx] = words("ringcov", 0);
                [HYPERVISOR_LEAF, ebx, ecx, edx]
            }
            (0x8000_0000, _) => [LAST_EXTENDED_LEAF, 0, 0, 0],
            (0x8000_0001, _) => [0, 0, bits(EXTENDED_1_ECX) | v3(EXTENDED_1_ECX_V3), bits(EXTENDED_1_EDX)],
            (0x8000_0002..=0x8000_0004, _) => {
                words(&format!("ringcov {self} CPU @ 1.00GHz"), 16 * (leaf - 0x8000_0002) as usize)
            }
            (0x8000_0005, _) => [0; 4],
            // Associativity 6 stands for eight ways.
            (0x8000_0006, _) => [0, 0, L2_KIB << 16 | 6 << 12 | CACHE_LINE, 0],
            (0x8000_0007, _) => [0, 0, 0, bits(EXTENDED_7_EDX)],
            (LAST_EXTENDED_LEAF, _) => [VIRTUAL_BITS << 8 | PHYSICAL_BITS, 0, 0, 0],
            // Intel's CPUs answer a leaf that is out of range with their last basic one.
            _ => self.cpuid(LAST_BASIC_LEAF, subleaf, cr4, xcr0),
        }
    }

    fn xsave_layout(self, subleaf: u32, xcr0: u64) -> [u32; 4] {
        let size = |mask| super::fpu::Fpu::xsave_size(mask) as u32;
        let supported = self.supported_xcr0();
        match subleaf {
            0 => [supported as u32, size(xcr0), size(supported), 0],
            2 => [size(0b111) - size(0b011), size(0b011), 0, 0],
            _ => [0; 4],
        }
    }
}

impl Cache {
    fn parameters(&self) -> [u32; 4] {
        const SELF_INITIALIZING: u32 = 1 << 8;
        let sets = self.kib * 1024 / CACHE_LINE / self.ways;
        [
            SELF_INITIALIZING | self.level << 5 | self.kind,
            (self.ways - 1) << 22 | (CACHE_LINE - 1),
            sets - 1,
            0,
        ]
    }
}

fn bits(features: Features) -> u32 {
    features.iter().fold(0, |word, (_, bit)| word | 1 << bit)
}

/// The text from `start` on, padded with zeros.
fn words<const N: usize>(text: &str, start: usize) -> [u32; N] {
    let byte = |index: usize| text.as_bytes().get(start + index).copied().unwrap_or(0);
    std::array::from_fn(|word| u32::from_le_bytes(std::array::from_fn(|index| byte(4 * word + index))))
}

#[cfg(test)]
mod tests {
    use iced_x86::{Code, Instruction};

    use super::*;

    #[test]
    fn a_feature_is_reported_exactly_if_its_instructions_run() {
        let (ebx, ecx, edx) = (1, 2, 3);
        let features = [
            (1, edx, 11, Code::Sysenter),
            (1, edx, 19, Code::Clflush_m8),
            (1, ecx, 1, Code::Pclmulqdq_xmm_xmmm128_imm8),
            (1, ecx, 3, Code::Mwait),
            (1, ecx, 5, Code::Vmcall),
            (1, ecx, 12, Code::VEX_Vfmadd132ps_xmm_xmm_xmmm128),
            (1, ecx, 13, Code::Cmpxchg16b_m128),
            (1, ecx, 20, Code::Crc32_r32_rm8),
            (1, ecx, 22, Code::Movbe_r32_m32),
            (1, ecx, 23, Code::Popcnt_r32_rm32),
            (1, ecx, 25, Code::Aesenc_xmm_xmmm128),
            (1, ecx, 26, Code::Xsave_mem),
            (1, ecx, 28, Code::VEX_Vzeroall),
            (1, ecx, 29, Code::VEX_Vcvtph2ps_xmm_xmmm64),
            (1, ecx, 30, Code::Rdrand_r64),
            (7, ebx, 0, Code::Wrgsbase_r64),
            (7, ebx, 3, Code::VEX_Andn_r32_r32_rm32),
            (7, ebx, 5, Code::VEX_Vpaddb_ymm_ymm_ymmm256),
            (7, ebx, 8, Code::VEX_Shlx_r32_rm32_r32),
            (7, ebx, 10, Code::Invpcid_r64_m128),
            (7, ebx, 18, Code::Rdseed_r64),
            (7, ebx, 19, Code::Adcx_r32_rm32),
            (7, ebx, 20, Code::Stac),
            (7, ebx, 23, Code::Clflushopt_m8),
            (7, ecx, 22, Code::Rdpid_r64),
            (0x14, ebx, 4, Code::Ptwrite_rm64),
            (0x8000_0001, edx, 27, Code::Rdtscp),
        ];
        for model in [CpuModel::V2, CpuModel::V3] {
            for (leaf, register, bit, code) in features {
                let mut instruction = Instruction::new();
                instruction.set_code(code);
                let reported = model.cpuid(leaf, 0, 0, 1)[register] >> bit & 1 != 0;
                assert_eq!(reported, model.has(&instruction), "{model} {code:?}");
            }
        }
    }

    #[test]
    fn xsave_is_described_as_by_intels_manual() {
        let cpuid = |leaf, subleaf, cr4, xcr0| CpuModel::V3.cpuid(leaf, subleaf, cr4, xcr0);
        assert_eq!(cpuid(0xd, 0, 0, 3), [7, 576, 832, 0]);
        assert_eq!(cpuid(0xd, 0, 0, 7), [7, 832, 832, 0]);
        assert_eq!(cpuid(0xd, 2, 0, 7), [256, 576, 0, 0]);
        assert_eq!(cpuid(1, 0, 1 << 18, 1)[2] ^ cpuid(1, 0, 0, 1)[2], 1 << 27);
    }

    #[test]
    fn the_vendor_is_spelled_in_ebx_edx_ecx() {
        assert_eq!(CpuModel::V2.cpuid(0, 0, 0, 1)[1..], [0x756e_6547, 0x6c65_746e, 0x4965_6e69]);
    }
}
