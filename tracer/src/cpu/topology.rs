//! What CPUID says of a CPU's place: one package, with a core for each CPU and one thread in each.

const HAS_APIC: u32 = 1 << 9;
const HAS_SEVERAL_CPUS: u32 = 1 << 28;
const SHARED_CACHE_LEVEL: u32 = 3;

#[derive(Debug, Clone, Copy)]
pub(crate) struct Topology {
    /// Also its APIC's first ID.
    pub(crate) cpu: u32,
    pub(crate) cpus: u32,
    pub(crate) has_apic: bool,
}

impl Topology {
    /// Completes an answer that is the same for all CPUs.
    pub(crate) fn describe(self, leaf: u32, subleaf: u32, [eax, ebx, ecx, edx]: [u32; 4]) -> [u32; 4] {
        let ids = self.cpus.next_power_of_two();
        match (leaf, subleaf) {
            (1, _) => {
                let several = if self.cpus > 1 { HAS_SEVERAL_CPUS } else { 0 };
                let missing = if self.has_apic { 0 } else { HAS_APIC };
                [eax, self.cpu << 24 | ids << 16 | ebx, ecx, edx & !missing | several]
            }
            (4, _) if eax != 0 => {
                let sharers = if eax >> 5 & 7 == SHARED_CACHE_LEVEL { ids } else { 1 };
                [(ids - 1) << 26 | (sharers - 1) << 14 | eax, ebx, ecx, edx]
            }
            (0xb, 0) => [0, 1, 1 << 8, self.cpu],
            (0xb, 1) => [ids.ilog2(), self.cpus, 2 << 8 | 1, self.cpu],
            (0xb, _) => [0, 0, subleaf & 0xff, self.cpu],
            _ => [eax, ebx, ecx, edx],
        }
    }
}
