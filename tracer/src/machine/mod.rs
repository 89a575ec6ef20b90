//! The one interface through which everything drives the machine.
#![expect(unused_variables, reason = "interface only")]

use crate::devices::{DeviceConfig, Devices};
use crate::{CodeLabel, CpuModel, Gpr, Harvest, PhysicalAddress, Ram, Ring, Stop, TableId, VirtualAddress};

#[derive(Debug, Clone)]
pub struct MachineConfig {
    /// Bytes of RAM.
    pub memory: u64,
    pub model: CpuModel,
    /// Seeds RDRAND and RDSEED.
    pub seed: u64,
    pub devices: DeviceConfig,
    /// Bytes of translated code that are kept before the cache is recycled.
    pub code_cache: usize,
    /// Flushes every cache at random moments drawn from this seed. No count may change.
    pub flush_seed: Option<u64>,
}

impl MachineConfig {
    pub fn new(memory: u64, model: CpuModel) -> Self {
        Self {
            memory,
            model,
            seed: 0,
            devices: DeviceConfig::default(),
            code_cache: 512 << 20,
            flush_seed: None,
        }
    }
}

#[derive(Debug, thiserror::Error)]
pub enum SetupError {
    #[error(
        "this host's CPU lacks {0}; ringcov needs an Intel Broadwell, an AMD Zen or a later CPU (in a virtual machine, pass the host's CPU model through)"
    )]
    HostCpu(String),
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

/// How far one call of [`Machine::run`] may go.
#[derive(Debug, Clone, Copy)]
pub struct Budget {
    /// Stop when exactly this many instructions have completed since power-on.
    pub limit: u64,
    /// Pause once about this many have, at no cost.
    pub pause_after: u64,
}

pub struct Machine {}

impl Machine {
    pub fn new(config: &MachineConfig) -> Result<Self, SetupError> {
        unimplemented!()
    }
    pub fn enter_long_mode(&mut self, entry: LongModeEntry) {
        unimplemented!()
    }
    pub fn run(&mut self, budget: Budget) -> Stop {
        unimplemented!()
    }
    /// Instructions completed since power-on.
    pub fn instructions(&self) -> u64 {
        unimplemented!()
    }
    /// Guest nanoseconds since power-on: one for each instruction, plus the time spent idle.
    pub fn time(&self) -> u64 {
        unimplemented!()
    }
    /// Moves the time of a halted CPU forward.
    pub fn idle_until(&mut self, time: u64) {
        unimplemented!()
    }
    pub fn ram(&self) -> &Ram {
        unimplemented!()
    }
    pub fn ram_mut(&mut self) -> &mut Ram {
        unimplemented!()
    }
    /// The devices, with the RAM that they reach by DMA.
    pub fn devices(&mut self) -> (&mut Devices, &mut Ram) {
        unimplemented!()
    }
    pub fn gpr(&self, register: Gpr) -> u64 {
        unimplemented!()
    }
    pub fn set_gpr(&mut self, register: Gpr, value: u64) {
        unimplemented!()
    }
    pub fn ip(&self) -> VirtualAddress {
        unimplemented!()
    }
    pub fn set_ip(&mut self, ip: VirtualAddress) {
        unimplemented!()
    }
    pub fn rflags(&self) -> u64 {
        unimplemented!()
    }
    pub fn set_rflags(&mut self, value: u64) {
        unimplemented!()
    }
    pub fn ring(&self) -> Ring {
        unimplemented!()
    }
    pub fn cr3(&self) -> u64 {
        unimplemented!()
    }
    pub fn gs_base(&self) -> u64 {
        unimplemented!()
    }
    /// The GS base that `swapgs` would bring in.
    pub fn kernel_gs_base(&self) -> u64 {
        unimplemented!()
    }
    /// Walks the page tables under `cr3`, ignoring permissions and leaving no trace.
    pub fn translate(&self, cr3: u64, address: VirtualAddress) -> Option<PhysicalAddress> {
        unimplemented!()
    }
    /// Reads through the page tables under `cr3`. `None` if a byte is not mapped to RAM.
    pub fn read_virtual(&self, cr3: u64, address: VirtualAddress, bytes: &mut [u8]) -> Option<()> {
        unimplemented!()
    }
    /// Writes through the page tables under `cr3`, ignoring permissions. All or nothing.
    pub fn write_virtual(&mut self, cr3: u64, address: VirtualAddress, bytes: &[u8]) -> Option<()> {
        unimplemented!()
    }
    /// Stops before each attempt at the instruction there. Setting one drops the page's translations.
    pub fn stop_at(&mut self, address: PhysicalAddress) {
        unimplemented!()
    }
    pub fn remove_stop(&mut self, address: PhysicalAddress) {
        unimplemented!()
    }
    pub fn stop_on_cr3_writes(&mut self, on: bool) {
        unimplemented!()
    }
    /// Answers the [`Stop::NewCode`] that `run` just returned.
    pub fn label_code(&mut self, label: CodeLabel) {
        unimplemented!()
    }
    /// The table that is selected. One is, from power-on.
    pub fn table(&self) -> TableId {
        unimplemented!()
    }
    /// An empty table. It costs next to nothing until it is selected.
    pub fn new_table(&mut self) -> TableId {
        unimplemented!()
    }
    /// User-mode TLBs live with tables, so a table for each address space is also the fastest way.
    pub fn select_table(&mut self, table: TableId) {
        unimplemented!()
    }
    /// Takes a table's counts, and leaves it empty.
    pub fn harvest(&mut self, table: TableId) -> Harvest {
        unimplemented!()
    }
    /// Takes the counts of a table that is not selected, and ends it.
    pub fn finish_table(&mut self, table: TableId) -> Harvest {
        unimplemented!()
    }
}
