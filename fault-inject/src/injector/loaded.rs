//! Where the running process has a module, and so its variables.
//!
//! At a moment in the module itself, the instruction pointer tells. At any other, the process's page tables
//! are searched for a page that is known to hold the module's code.

use coverage_db::Module;
use guest::linux::{Location, ObserverError};
use guest::session::Scene;
use rustc_hash::FxHashMap;
use tracer::{Machine, PhysicalAddress, VirtualAddress};

use crate::cell::{Cell, Storage};

// A page-table entry.
const PRESENT: u64 = 1;
const HUGE: u64 = 1 << 7;
const NO_EXECUTE: u64 = 1 << 63;
const FRAME: u64 = 0x000f_ffff_ffff_f000;
/// Page tables that a fault has tangled must not keep the search going.
const MAX_TABLES: u32 = 1 << 16;

pub(super) struct LoadedModules<'a> {
    /// Those whose variables are targets.
    wanted: Vec<&'a Module>,
    /// Their pages of code, each with its link-time address.
    pages: FxHashMap<PhysicalAddress, (&'a Module, u64)>,
}

impl<'a> LoadedModules<'a> {
    pub(super) fn new(targets: impl IntoIterator<Item = &'a Cell>) -> Self {
        let mut wanted: Vec<&Module> = Vec::new();
        for cell in targets {
            if let Storage::InModule(module, _) = &cell.storage
                && !wanted.contains(&&**module)
            {
                wanted.push(module);
            }
        }
        Self { wanted, pages: FxHashMap::default() }
    }

    pub(super) fn note_page(
        &mut self,
        ip: VirtualAddress,
        physical: PhysicalAddress,
        scene: &mut Scene,
    ) -> Result<(), ObserverError> {
        self.pages.remove(&physical.page());
        if !self.wanted.is_empty()
            && let Some((_, start)) = scene.locate_page(ip, physical)?.first()
            && let Some(module) = self.wanted.iter().find(|module| module.is_same_code(&start.module))
        {
            self.pages.insert(physical.page(), (module, start.address));
        }
        Ok(())
    }

    /// The same cell, at the address that it has now.
    pub(super) fn place(
        &self,
        cell: &Cell,
        at: Option<&Location>,
        scene: &Scene,
    ) -> Result<Cell, &'static str> {
        let Storage::InModule(module, address) = &cell.storage else { return Ok(cell.clone()) };
        let machine = &*scene.machine;
        let bias = match at.filter(|at| at.module.is_same_code(module)) {
            Some(at) => Some(machine.ip().0.wrapping_sub(at.address)),
            None => self.search(module, machine),
        };
        let bias = bias.ok_or("the variable's module was not mapped in the running process")?;
        Ok(Cell { storage: Storage::Virtual(VirtualAddress(bias) + *address), ..cell.clone() })
    }

    /// What the process adds to the module's addresses.
    fn search(&self, module: &Module, machine: &Machine) -> Option<u64> {
        // Each table with the first address that it maps, and the shift of what one entry maps.
        let mut tables = vec![(machine.cr3() & FRAME, 0, 39)];
        for _ in 0..MAX_TABLES {
            let (table, start, shift) = tables.pop()?;
            // The upper half of the root is the kernel's.
            let length = if shift == 39 { 2048 } else { 4096 };
            let entries =
                machine.ram().slice(PhysicalAddress(table), length).unwrap_or_default().as_chunks().0;
            for (index, entry) in (0u64..).zip(entries.iter().map(|&bytes| u64::from_le_bytes(bytes))) {
                let address = start + (index << shift);
                if entry & PRESENT != 0 && shift > 12 && entry & HUGE == 0 {
                    tables.push((entry & FRAME, address, shift - 9));
                } else if entry & (PRESENT | NO_EXECUTE) == PRESENT
                    && let Some(&(owner, linked)) = self.pages.get(&PhysicalAddress(entry & FRAME))
                    && owner.is_same_code(module)
                {
                    return Some(address.wrapping_sub(linked));
                }
            }
        }
        None
    }
}
