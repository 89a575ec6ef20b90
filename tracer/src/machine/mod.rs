//! The one interface through which everything drives the machine.

mod coherence;
mod config;
mod debugging;
mod dispatch;
mod logging;
mod lookup;
mod miss;
mod probing;
mod rewind;
mod signals;
pub(crate) mod state;
mod step;
mod translated;
mod turns;

use std::fmt::Write;

use self::coherence::RandomFlushes;
pub use self::config::{Budget, LongModeEntry, MAX_CPUS, MachineConfig, SetupError};
pub use self::debugging::{AllRegisters, Position, Watchpoint};
use self::dispatch::ExceptionChain;
use self::logging::Logger;
use self::miss::MissState;
pub use self::probing::Approached;
pub use self::rewind::{Bookmark, Checkpoint};
use self::translated::PendingLink;
use self::turns::Turns;
use crate::address::PAGE_SIZE;
use crate::cache::CodeCache;
use crate::counts::catalog::CatalogWriter;
use crate::counts::tables::Tables;
use crate::cpu::gates::Gates;
use crate::cpu::segments::Descriptor;
use crate::cpu::system::{SystemTable, cr0, cr4};
use crate::devices::Devices;
use crate::emulate::Core;
use crate::mmu::format::Format;
use crate::mmu::walk::{Intent, Protection, Walk};
use crate::mmu::{Mmu, ViewId};
use crate::ram::Frame;
use crate::runtime::Runtime;
use crate::runtime::layout::SharedMemory;
use crate::translate::Translator;
use crate::translate::arena::Arena;
use crate::{CodeLabel, Gpr, Harvest, PhysicalAddress, Ram, Ring, TableId, VirtualAddress};

pub struct Machine {
    core: Core,
    /// `None` with one CPU.
    turns: Option<Box<Turns>>,
    runtime: Runtime,
    mmu: Mmu,
    cache: CodeCache,
    tables: Tables,
    /// What the code cache and the TLBs were filled under.
    gates: Gates,
    protection: Protection,
    /// How many of the next instructions must be steps.
    steps_due: u64,
    /// Steps taken in ring 0 under a root that the kernel's view has not followed.
    foreign_steps: u32,
    pending_link: Option<PendingLink>,
    miss: MissState,
    /// The frame that `label_code` is about.
    new_code: Option<Frame>,
    /// The instruction count and the address of the last `Stop::Address`.
    reported_stop: Option<(u64, u64)>,
    /// Exceptions and unfinished instructions since the last pause. They use none of the budget.
    setbacks: u32,
    exception_chain: ExceptionChain,
    breakpoints: Vec<VirtualAddress>,
    /// The stops that only they need.
    breakpoint_stops: Vec<(Frame, u16)>,
    random_flushes: Option<RandomFlushes>,
    has_named_sections: bool,
    logger: Option<Box<Logger>>,
}

impl Machine {
    pub fn new(config: &MachineConfig) -> Result<Self, SetupError> {
        let missing = config.model.missing_host_features();
        if !missing.is_empty() {
            return Err(SetupError::HostCpu(missing.join(", ")));
        }
        if !(1..=MAX_CPUS).contains(&config.cpus) {
            return Err(SetupError::Cpus(config.cpus));
        }
        let failed = |what| move |source| SetupError::Memory { what, source };
        let ram = Ram::new(config.memory).map_err(failed("the guest"))?;
        let shared = SharedMemory::new().map_err(failed("TLBs and counters"))?;
        let catalog = CatalogWriter::new().map_err(failed("TLBs and counters"))?;
        let mut arena = Arena::new(config.code_cache).map_err(failed("translated code"))?;
        let (runtime, thunks) = Runtime::new(shared.context, shared.places, shared.table_bases, &mut arena)
            .map_err(failed("translated code"))?;
        let translator = Translator::new(arena, catalog, shared.places, thunks);
        let mut cache = CodeCache::new(translator, shared.heat, shared.jumps, shared.slots);
        cache.new_hot_code = config.perf_map.then(Vec::new);
        let mmu = Mmu::new(&ram, shared.tlbs, shared.window_tables, config.host_mmu);
        let devices = Devices::new(&config.devices, config.cpus);
        let core = Core::new(shared.registers, ram, devices, config.model, config.seed);
        Ok(Self {
            gates: Gates::of(&core.system),
            protection: Protection::of(&core.system),
            turns: (config.cpus > 1).then(|| Box::new(Turns::new(&core, config))),
            core,
            runtime,
            mmu,
            cache,
            tables: Tables::new(shared.counters),
            steps_due: 0,
            foreign_steps: 0,
            pending_link: None,
            miss: MissState::new(),
            new_code: None,
            reported_stop: None,
            setbacks: 0,
            exception_chain: ExceptionChain::default(),
            breakpoints: Vec::new(),
            breakpoint_stops: Vec::new(),
            random_flushes: config.flush_seed.map(RandomFlushes::new),
            has_named_sections: false,
            logger: None,
        })
    }

    pub fn enter_long_mode(&mut self, entry: LongModeEntry) {
        self.core.system.cr3 = entry.page_table.0;
        self.core.system.gdt = SystemTable::at(entry.gdt.0, entry.gdt_limit.into());
        self.core.start_with((0x10, Descriptor::CODE_64), (0x18, Descriptor::DATA_32), entry.ip.0);
    }

    /// Ring 0 with flat 32-bit segments, CS 0x08 and the others 0x10, and with paging and interrupts off.
    pub fn enter_protected_mode(&mut self, ip: u32) {
        self.core.reset();
        self.core.system.cr0 |= cr0::PROTECTION;
        self.core.start_with((0x08, Descriptor::CODE_32), (0x10, Descriptor::DATA_32), ip.into());
    }

    pub fn set_gdt(&mut self, base: VirtualAddress, limit: u16) {
        self.core.system.gdt = SystemTable::at(base.0, limit.into());
    }

    /// After a [`Stop::TripleFault`](crate::Stop::TripleFault): what led to it, as a clause.
    pub fn cause_of_shutdown(&self) -> &str {
        &self.core.cause_of_shutdown
    }

    /// Of the code that is running: 16, 32 or 64.
    pub fn bitness(&self) -> u32 {
        self.core.system.execution.bits.into()
    }

    /// Whether the running code's offsets and its stack pointer are linear addresses.
    pub fn is_flat(&self) -> bool {
        self.core.system.execution.is_64() || self.core.system.execution.is_plain
    }

    /// Instructions completed since power-on.
    pub fn instructions(&self) -> u64 {
        self.core.instructions
    }

    /// Guest nanoseconds since power-on: one for each instruction, plus the time spent idle.
    pub fn time(&self) -> u64 {
        self.core.time()
    }

    /// Moves the time forward after a [`Stop::Idle`](crate::Stop::Idle).
    pub fn idle_until(&mut self, time: u64) {
        if self.core.halted {
            self.core.idle_time += time.saturating_sub(self.time());
        }
    }

    pub fn ram(&self) -> &Ram {
        &self.core.ram
    }

    pub fn ram_mut(&mut self) -> &mut Ram {
        &mut self.core.ram
    }

    /// The devices, with the RAM that they reach by DMA.
    pub fn devices(&mut self) -> (&mut Devices, &mut Ram) {
        (&mut self.core.devices, &mut self.core.ram)
    }

    /// Whether the guest has yet to read some of what was [sent](Devices::queue_console_input) to it.
    pub fn has_unread_console_input(&self) -> bool {
        self.core.devices.has_console_input()
    }

    pub fn gpr(&self, register: Gpr) -> u64 {
        self.core.registers[register]
    }

    pub fn set_gpr(&mut self, register: Gpr, value: u64) {
        self.core.registers[register] = value;
        self.core.update_execution();
    }

    /// A linear address, so with the base of CS.
    pub fn ip(&self) -> VirtualAddress {
        self.core.ip()
    }

    pub fn set_ip(&mut self, ip: VirtualAddress) {
        self.core.registers.ip = self.core.system.execution.wrap(ip.0);
    }

    pub fn rflags(&self) -> u64 {
        self.core.rflags()
    }

    pub fn set_rflags(&mut self, value: u64) {
        self.core.set_rflags(value);
    }

    pub fn ring(&self) -> Ring {
        self.core.system.ring
    }

    pub fn cr3(&self) -> u64 {
        self.core.system.cr3
    }

    /// The physical address in CR3.
    pub fn page_table_root(&self) -> u64 {
        let is_pae = !self.core.system.is_long() && self.core.system.cr4 & cr4::PAE != 0;
        self.cr3() & if is_pae { 0xffff_ffe0 } else { 0x000f_ffff_ffff_f000 }
    }

    /// Walks the page tables under `cr3`, ignoring permissions and leaving no trace. They have the format that the
    /// CPU is using, or long mode's for an address that only this has.
    pub fn translate(&self, cr3: u64, address: VirtualAddress) -> Option<PhysicalAddress> {
        self.look_through(cr3, address).map(|(walk, _)| walk.physical)
    }

    fn look_through(&self, cr3: u64, address: VirtualAddress) -> Option<(Walk, Format)> {
        let format = if address.0 >> 32 == 0 { Format::of(&self.core.system) } else { Format::Long };
        let walk = Walk::new(self.ram(), cr3, Protection::none(format), address, Intent::Read, Ring::Kernel);
        walk.ok().filter(|_| address.is_canonical()).zip(Some(format))
    }

    /// The size of the page that the address is mapped with just now.
    pub fn page_size(&self, address: VirtualAddress) -> Option<u64> {
        self.look_through(self.cr3(), address).map(|(walk, format)| walk.page_size(format))
    }

    /// Reads through the page tables under `cr3`. `None` if a byte is not mapped to RAM.
    pub fn read_virtual(&self, cr3: u64, address: VirtualAddress, bytes: &mut [u8]) -> Option<()> {
        split_at_pages(address, bytes.len()).try_for_each(|(address, part)| {
            let source = self.ram().slice(self.translate(cr3, address)?, part.len()).ok()?;
            bytes[part].copy_from_slice(source);
            Some(())
        })
    }

    /// Writes through the page tables under `cr3`, ignoring permissions. All or nothing.
    pub fn write_virtual(&mut self, cr3: u64, address: VirtualAddress, bytes: &[u8]) -> Option<()> {
        let in_ram =
            |address| self.translate(cr3, address).filter(|&found| self.ram().frame_at(found).is_some());
        let parts =
            split_at_pages(address, bytes.len()).map(|(address, part)| Some((in_ram(address)?, part)));
        let parts: Vec<_> = parts.collect::<Option<_>>()?;
        self.core.match_client_watchpoints(address, bytes.len() as u64, true);
        parts.into_iter().try_for_each(|(address, part)| self.write_physical(address, &bytes[part]))
    }

    /// `None` if a byte is not in RAM.
    pub fn write_physical(&mut self, address: PhysicalAddress, bytes: &[u8]) -> Option<()> {
        self.core
            .ram
            .write(address, bytes)
            .ok()
            .map(|()| self.core.forget_early_read_of(address, bytes.len()))
    }

    /// Stops before each attempt at the instruction there. Setting one drops the page's translations.
    pub fn stop_at(&mut self, address: PhysicalAddress) {
        self.set_stop(address, true);
    }

    pub fn remove_stop(&mut self, address: PhysicalAddress) {
        if self.translate(self.cr3(), self.ip()) == Some(address) {
            self.reported_stop = None;
        }
        self.set_stop(address, false);
    }

    fn set_stop(&mut self, address: PhysicalAddress, wanted: bool) {
        if let Some(frame) = self.ram().frame_at(address) {
            let offset = address.page_offset() as u16;
            self.breakpoint_stops.retain(|&stop| stop != (frame, offset));
            self.cache.set_stop(frame, offset, wanted);
        }
    }

    pub fn stop_on_cr3_writes(&mut self, on: bool) {
        self.core.stops_on_cr3_writes = on;
    }

    /// Whether each [`CpuEvent`](crate::CpuEvent) is a stop.
    pub fn stop_on_events(&mut self, on: bool) {
        self.core.stops_on_events = on;
    }

    /// What the last interrupt or exception came between.
    pub fn interrupted(&self) -> crate::Interrupted {
        self.core.interrupted
    }

    /// Answers the [`Stop::NewCode`](crate::Stop::NewCode) that `run` just returned.
    pub fn label_code(&mut self, label: CodeLabel) {
        if let Some(frame) = self.new_code {
            self.cache.set_label(frame, label);
        }
    }

    /// The table that is selected. One is, from power-on.
    pub fn table(&self) -> TableId {
        self.tables.selected()
    }

    /// An empty table. It costs next to nothing until it is selected.
    pub fn new_table(&mut self) -> TableId {
        self.tables.create()
    }

    /// User-mode TLBs live with tables, so a table for each address space is also the fastest way.
    pub fn select_table(&mut self, table: TableId) {
        self.tables.select(table, self.cache.translator.catalog.catalog());
    }

    /// How ring 3 reaches memory under the selected table just now. The guest cannot tell.
    pub fn addressing(&self) -> crate::Addressing {
        self.mmu.addressing(ViewId::of_resident(self.tables.selected_resident()))
    }

    /// How many rows the tables hold for code that is no longer translated. Only a harvest frees them.
    pub fn held_instructions(&self) -> usize {
        self.tables.held_instructions()
    }

    /// Takes a table's counts, and leaves it empty.
    pub fn harvest(&mut self, table: TableId) -> Harvest {
        self.tables.harvest(table, self.cache.translator.catalog.catalog())
    }

    /// Takes the counts of a table that is not selected, and ends it.
    pub fn finish_table(&mut self, table: TableId) -> Harvest {
        let harvest = self.harvest(table);
        if let Some(resident) = self.tables.remove(table) {
            self.mmu.reset(ViewId::of_resident(resident), None);
        }
        harvest
    }

    /// New lines for `perf`'s map of generated code, if [`MachineConfig::perf_map`] is set.
    pub fn take_perf_map(&mut self) -> String {
        let Some(hot_code) = self.cache.new_hot_code.as_mut().map(std::mem::take) else {
            return String::new();
        };
        let mut names: Vec<_> =
            hot_code.into_iter().map(|(code, guest)| (code, format!("hot {guest:#x}"))).collect();
        if !std::mem::replace(&mut self.has_named_sections, true) {
            names.extend(
                self.cache.translator.arena.unnamed_parts().map(|(code, name)| (code, name.to_owned())),
            );
        }
        names.into_iter().fold(String::new(), |mut map, (code, name)| {
            let _ = writeln!(map, "{:x} {:x} {name}", code.start, code.end - code.start);
            map
        })
    }
}

/// Each page's part of `len` bytes: its address, and its place among them.
fn split_at_pages(
    address: VirtualAddress,
    len: usize,
) -> impl Iterator<Item = (VirtualAddress, std::ops::Range<usize>)> {
    let mut done = 0;
    std::iter::from_fn(move || {
        let (start, here) = (done, address + done as u64);
        done = len.min(done + (PAGE_SIZE - here.page_offset()) as usize);
        (start < len).then_some((here, start..done))
    })
}
