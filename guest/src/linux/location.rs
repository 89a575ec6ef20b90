//! Where the guest is right now: in which code, thread and address space.

use coverage_db::{AddressSpace, Context, Module, SpaceId, TableKey};
use tracer::{CodeLabel, Machine, PAGE_SIZE, PhysicalAddress, Ring, VirtualAddress};

use super::{FileContents, Observer, ObserverError};

/// A byte of code.
#[derive(Debug, Clone)]
pub struct Location {
    pub module: Module,
    /// For a `.ko`.
    pub section: Option<String>,
    /// As `objdump -d` shows it.
    pub address: u64,
}

/// The instructions of one thread in one ring, apart from the interrupts that it takes, or else those alone.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Strand {
    task: u64,
    ring: Ring,
    context: Context,
}

impl Strand {
    pub fn is_in_interrupt(self) -> bool {
        self.context == Context::Interrupt
    }

    pub fn is_same_thread(self, other: Self) -> bool {
        self.task == other.task
    }
}

impl Observer {
    /// What the page at `ip` holds, from its first byte. Only a `.ko` has several parts in one page. Each
    /// comes with the offset that it starts at.
    pub(crate) fn locate_page(
        &mut self,
        machine: &Machine,
        files: &dyn FileContents,
        ip: VirtualAddress,
        physical: PhysicalAddress,
    ) -> Result<Vec<(u64, Location)>, ObserverError> {
        let label = self.place(machine, files, ip, Some(physical)).label();
        self.locate_label(label)
    }

    /// Likewise for a page that has been labelled.
    pub fn locate_label(&mut self, label: CodeLabel) -> Result<Vec<(u64, Location)>, ObserverError> {
        let page = super::label::Place::of(label);
        self.recorder.ask(move |store| {
            let mut parts: Vec<(u64, Location)> = Vec::new();
            let mut offset = 0;
            while offset < PAGE_SIZE {
                let (location, end) = store.locate(page, offset);
                parts.push((offset, location));
                offset = end;
            }
            Ok(parts)
        })
    }

    /// The link-time address of the next instruction, if it is in the file of a bare kernel.
    pub(crate) fn address_in_bare_kernel(&self, machine: &Machine) -> Option<u64> {
        let (code, ip) = (self.bare.as_ref()?, machine.ip());
        code.address_of(code.place(machine, ip, machine.translate(machine.cr3(), ip)))
    }

    pub fn strand(&self, machine: &Machine) -> Strand {
        let spaces = &self.state.spaces;
        let context = if spaces.is_in_interrupt() { Context::Interrupt } else { Context::Task };
        Strand { task: spaces.current_task(), ring: machine.ring(), context }
    }

    /// Whether its thread still exists. Another may take its identity from the next stop on.
    pub fn is_alive(&self, strand: Strand) -> bool {
        self.state.spaces.current_task() == strand.task || self.state.spaces.knows(strand.task)
    }

    pub fn space(&self) -> (SpaceId, &AddressSpace) {
        self.state.spaces.current_space()
    }

    /// Whose the next instruction is.
    /// Whether the kernel is not Linux, so that nothing is known of its conventions.
    pub fn is_bare(&self) -> bool {
        self.bare.is_some()
    }

    pub fn table(&self) -> TableKey {
        self.state.spaces.current_table()
    }

    /// The page tables that map the kernel whatever runs, once they are known.
    pub fn kernel_root(&self) -> Option<u64> {
        self.state.root
    }

    pub(crate) fn needs_stop(&self, address: PhysicalAddress) -> bool {
        self.state.hooks.at(address).is_some()
    }
}
