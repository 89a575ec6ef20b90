//! What a client decides about a machine and its runs.

use crate::devices::DeviceConfig;
use crate::{CpuModel, HostMmu, PhysicalAddress, VirtualAddress};

/// As many as an xAPIC's logical destination has bits.
pub const MAX_CPUS: u8 = 8;

#[derive(Debug, Clone)]
pub struct MachineConfig {
    /// Bytes of RAM.
    pub memory: u64,
    pub model: CpuModel,
    /// From 1 to [`MAX_CPUS`].
    pub cpus: u8,
    /// Seeds RDRAND, RDSEED and the turns of the CPUs.
    pub seed: u64,
    pub devices: DeviceConfig,
    /// Bytes of translated code that are kept before the cache is recycled.
    pub code_cache: usize,
    /// Flushes every cache at random moments drawn from this seed. No count may change.
    pub flush_seed: Option<u64>,
    /// Collects the names of generated code, for [`Machine::take_perf_map`](super::Machine::take_perf_map).
    pub perf_map: bool,
    pub host_mmu: HostMmu,
}

impl MachineConfig {
    pub fn new(memory: u64, model: CpuModel) -> Self {
        Self {
            memory,
            model,
            cpus: 1,
            seed: 0,
            devices: DeviceConfig::default(),
            code_cache: 512 << 20,
            flush_seed: None,
            perf_map: false,
            host_mmu: HostMmu::Auto,
        }
    }
}

#[derive(Debug, thiserror::Error)]
pub enum SetupError {
    #[error(
        "this host's CPU lacks {0}; ringcov needs an Intel Broadwell, an AMD Zen or a later CPU (in a virtual machine, pass the host's CPU model through)"
    )]
    HostCpu(String),
    #[error("a machine cannot have {0} CPUs; ask for 1 to {MAX_CPUS}")]
    Cpus(u8),
    #[error(
        "cannot reserve memory for {what}: {source}; ask for less guest memory, or raise the limit on address space (ulimit -v)"
    )]
    Memory { what: &'static str, source: std::io::Error },
}

/// Ring 0 in 64-bit mode with interrupts off, CS 0x10 and the data segments 0x18.
#[derive(Debug, Clone, Copy)]
pub struct LongModeEntry {
    pub ip: VirtualAddress,
    pub page_table: PhysicalAddress,
    pub gdt: VirtualAddress,
    pub gdt_limit: u16,
}

/// How far one call of [`Machine::run`](super::Machine::run) may go.
#[derive(Debug, Clone, Copy)]
pub struct Budget {
    /// Stop when exactly this many instructions have completed since power-on.
    pub limit: u64,
    /// Pause once about this many have, at no cost.
    pub pause_after: u64,
}

impl Budget {
    pub const UNBOUNDED: Self = Self { limit: u64::MAX, pause_after: u64::MAX };

    pub fn exactly_to(limit: u64) -> Self {
        Self { limit, ..Self::UNBOUNDED }
    }

    pub fn at_least_to(pause_after: u64) -> Self {
        Self { pause_after, ..Self::UNBOUNDED }
    }
}
