//! The kernel modules that are loaded, and where their code lies.
//!
//! A module's file is copied as the kernel receives it, so it may come from anywhere. Each loading is a
//! source of its own, since the same addresses hold other code once they are freed.

use std::collections::BTreeMap;
use std::ops::Range;

use rustc_hash::FxHashMap;
use serde::{Deserialize, Serialize};
use symbols::ElfLayout;
use tracer::{PAGE_SIZE, VirtualAddress};

use super::label::{Place, SourceId, Sources};
use super::recorder::Recorder;
use super::rows::PlacedSection;
use super::structures::Reader;

// An ELF section header. The kernel writes each section's load address into its copy.
const SECTION_HEADER_SIZE: u64 = 64;
const SH_FLAGS: u64 = 8;
const SH_ADDR: u64 = 16;
const SHF_ALLOC: u64 = 2;

#[derive(Clone, Default, Serialize, Deserialize)]
pub(super) struct KernelModules {
    /// The file that each task is loading.
    arriving: FxHashMap<u64, Vec<u8>>,
    sections: Vec<LiveSection>,
    /// By `struct module`: the addresses of all allocated sections, code or not.
    layouts: BTreeMap<u64, Vec<u64>>,
    loadings: u64,
}

#[derive(Clone, Serialize, Deserialize)]
struct LiveSection {
    /// The `struct module`.
    module: u64,
    source: SourceId,
    addresses: Range<u64>,
    is_init: bool,
}

impl KernelModules {
    pub(super) fn receive(&mut self, task: u64, file: Option<Vec<u8>>) {
        self.abandon(task);
        self.arriving.extend(file.map(|file| (task, file)));
    }

    /// Drops the file of a load that failed early.
    pub(super) fn abandon(&mut self, task: u64) {
        self.arriving.remove(&task);
    }

    /// `headers` is the kernel's copy of the section table. `None` if the module cannot be named.
    pub(super) fn place(
        &mut self,
        reader: Reader,
        sources: &mut Sources,
        recorder: &mut Recorder,
        task: u64,
        (headers, module): (u64, u64),
    ) -> Option<()> {
        let Some(file) = self.arriving.remove(&task) else {
            // An interrupt at the hook makes it stop twice.
            return self.sections.iter().any(|section| section.module == module).then_some(());
        };
        let layout = ElfLayout::parse(&file).ok()?;
        let (name, source) = (reader.module_name(module)?, sources.fresh()?);
        let (mut placed, mut live) = (Vec::new(), Vec::new());
        let mut unclaimed = file.len() as u64;
        for (number, section) in layout.sections.iter().filter(|section| section.is_executable).enumerate() {
            let header = headers.wrapping_add(section.index as u64 * SECTION_HEADER_SIZE);
            if section.size != 0 && reader.u64(header, SH_FLAGS)? & SHF_ALLOC != 0 {
                unclaimed = unclaimed.checked_sub(section.size)?;
                let start = reader.u64(header, SH_ADDR)?;
                let bytes = reader.bytes(start, section.size)?;
                placed.push(PlacedSection { number: number.try_into().ok()?, start, bytes });
                let addresses = start..start.checked_add(section.size)?;
                live.push(LiveSection {
                    module,
                    source,
                    addresses,
                    is_init: section.name.starts_with(".init"),
                });
            }
        }
        self.free(module);
        self.sections.append(&mut live);
        let address_of =
            |index: usize| reader.u64(headers.wrapping_add(index as u64 * SECTION_HEADER_SIZE), SH_ADDR);
        self.layouts
            .insert(module, layout.sections.iter().map(|it| address_of(it.index).unwrap_or(0)).collect());
        self.loadings += 1;
        recorder.send(move |store| store.add_kernel_module(source, &name, file, &layout, placed));
        Some(())
    }

    pub(super) fn free_init(&mut self, module: u64) {
        self.sections.retain(|section| section.module != module || !section.is_init);
    }

    pub(super) fn free(&mut self, module: u64) {
        self.sections.retain(|section| section.module != module);
        self.layouts.remove(&module);
    }

    pub(super) fn loadings(&self) -> u64 {
        self.loadings
    }

    /// For each: a byte of its code, and its layout.
    pub(super) fn loaded(&self) -> Vec<(Place, Vec<u64>)> {
        let describe = |(&module, layout): (&u64, &Vec<u64>)| {
            let code = self.sections.iter().find(|section| section.module == module)?;
            Some((Place { source: code.source, position: code.addresses.start }, layout.clone()))
        };
        self.layouts.iter().filter_map(describe).collect()
    }

    /// Modules share no pages.
    pub(super) fn source_at(&self, address: VirtualAddress) -> Option<SourceId> {
        let first = address.page().0;
        let last = first + (PAGE_SIZE - 1);
        let touches_page = |live: &&LiveSection| live.addresses.start <= last && first < live.addresses.end;
        self.sections.iter().find(touches_page).map(|section| section.source)
    }
}
