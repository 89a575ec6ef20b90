//! Telling perf where each module is loaded, before the first sample that needs it, and in which file it finds
//! the symbols.

use std::ops::Range;
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;

use coverage_db::{ContentHash, ModuleKind, SpaceId};
use rustc_hash::FxHashMap;
use tracer::{PAGE_SIZE, Ring};

use super::{MISC_KERNEL, MISC_USER, ids, put_record, words};
use crate::follow::stacks::Spot;
use crate::follow::{Code, Module, ModuleIndex, Running};

const RECORD_MMAP2: u32 = 10;
const MISC_MMAP_DATA: u16 = 1 << 13;
const MISC_MMAP_BUILD_ID: u16 = 1 << 14;
const MAX_BUILD_ID: usize = 20;
/// perf itself writes -1, which `llvm-profgen` cannot read in such a record.
const KERNEL_IDS: u64 = 0;

#[derive(Default)]
pub(super) struct Maps {
    /// As with `perf record`, mappings of data come only with accesses. `llvm-profgen` fails on them.
    has_data: bool,
    /// By module: its ring, and what its last sample in the running process had added to its addresses.
    last: Vec<Option<(Ring, u64)>>,
    /// By address space, or for the kernel.
    told: FxHashMap<(Option<SpaceId>, ModuleIndex), u64>,
    files: FxHashMap<ModuleIndex, PathBuf>,
}

impl Maps {
    pub(super) fn new(has_data: bool) -> Self {
        Self { has_data, ..Self::default() }
    }

    pub(super) fn forget_process(&mut self) {
        self.last.clear();
    }

    #[inline(always)]
    pub(super) fn ensure(
        &mut self,
        code: &Code,
        running: &Running,
        (site, ip): Spot,
        out: &mut Vec<u8>,
    ) -> Ring {
        let bias = ip.wrapping_sub(code[site].symbol_address);
        match self.last.get(code[site].module) {
            Some(&Some((ring, last))) if last == bias && ring == code[site].ring => ring,
            _ => self.tell(code, running, (site, ip), out),
        }
    }

    #[cold]
    fn tell(&mut self, code: &Code, running: &Running, (site, ip): Spot, out: &mut Vec<u8>) -> Ring {
        let (index, bias, module) =
            (code[site].module, ip.wrapping_sub(code[site].symbol_address), code.module_of(site));
        let ring = code[site].ring;
        self.last.resize(self.last.len().max(index + 1), None);
        self.last[index] = Some((ring, bias));
        if self.told.insert(((ring == Ring::User).then_some(running.table.space), index), bias) == Some(bias)
        {
            return ring;
        }
        // Another module may have been where this one now is.
        if ring == Ring::User {
            self.told.retain(|&(space, other), &mut at| {
                space != Some(running.table.space) || other == index || at != bias
            });
            self.last
                .iter_mut()
                .enumerate()
                .filter(|&(other, _)| other != index)
                .for_each(|(_, last)| *last = None);
        }

        let file = self.files.entry(index).or_insert_with(|| file_of(code, index)).as_os_str().as_bytes();
        let (layout, name) = (&module.layout, Some(file).filter(|file| file.starts_with(b"/")));
        let moved =
            |addresses: Range<u64>| addresses.start.wrapping_add(bias)..addresses.end.wrapping_add(bias);
        match (ring, layout.section_named(".text")) {
            // Even the kernel goes for a module of itself, since perf looks for a vmlinux only in its own places.
            (Ring::Kernel, Some(text)) if code.section_of(site).is_none_or(|section| section == ".text") => {
                name.into_iter()
                    .for_each(|name| put_map(out, module, None, moved(text.addresses()), (0, true), name));
            }
            (Ring::Kernel, _) => {}
            (Ring::User, _) => {
                let segments = layout.segments.iter().enumerate();
                for (number, segment) in segments.filter(|(_, it)| it.is_executable || self.has_data) {
                    // The last one has the variables that start as zero.
                    let least_end = if number + 1 == layout.segments.len() { end_of(module) } else { 0 };
                    let end = segment.address.saturating_add(segment.file_size).max(least_end);
                    let (slack, end) =
                        (segment.address % PAGE_SIZE, end.checked_next_multiple_of(PAGE_SIZE).unwrap_or(end));
                    let source = (segment.file_offset.saturating_sub(slack), segment.is_executable);
                    put_map(
                        out,
                        module,
                        Some(ids(running)),
                        moved(segment.address - slack..end),
                        source,
                        file,
                    );
                }
            }
        }
        ring
    }
}

/// The rest of the kernel, which perf names only with `--vmlinux`. Its build id keeps the host's symbols out.
pub(super) fn put_kernel(code: &Code, out: &mut Vec<u8>) {
    let kernel = code.stage.modules.iter().find(|module| module.module.kind == ModuleKind::Kernel);
    if let Some((kernel, text)) =
        kernel.and_then(|kernel| Some((kernel, kernel.layout.section_named(".text")?)))
    {
        let slid = |address: u64| address.wrapping_add(code.stage.recording.run.info.kernel_slide);
        put_map(
            out,
            kernel,
            None,
            slid(text.addresses().end)..slid(end_of(kernel)),
            (slid(text.address), true),
            b"[kernel.kallsyms]_text",
        );
    }
}

fn end_of(module: &Module) -> u64 {
    module.layout.sections.iter().map(|section| section.addresses().end).max().unwrap_or(0)
}

/// The kernel's have no `ids`.
fn put_map(
    out: &mut Vec<u8>,
    module: &Module,
    ids: Option<u64>,
    addresses: Range<u64>,
    (offset, is_code): (u64, bool),
    name: &[u8],
) {
    const PRIVATE: u64 = 2 << 32;
    let mut fields = words([
        ids.unwrap_or(KERNEL_IDS),
        addresses.start,
        addresses.end.wrapping_sub(addresses.start),
        offset,
        0,
        0,
        0,
        PRIVATE | if is_code { 5 } else { 3 },
    ]);
    let mut misc =
        if ids.is_some() { MISC_USER } else { MISC_KERNEL } | if is_code { 0 } else { MISC_MMAP_DATA };
    if let Some(id) = module.file.build_id.as_ref().filter(|id| id.len() <= MAX_BUILD_ID) {
        fields[32] = id.len().try_into().expect("it is short");
        fields[36..][..id.len()].copy_from_slice(id);
        misc |= MISC_MMAP_BUILD_ID;
    }
    put_record(out, RECORD_MMAP2, misc, &fields, name);
}

/// The host's file if it still is the one that ran, or else the database's copy.
fn file_of(code: &Code, index: ModuleIndex) -> PathBuf {
    let module = code.module(index);
    let (own, content) = (PathBuf::from(&module.module.name), module.module.content);
    let kept = || std::path::absolute(code.stage.recording.database.kept_path(content?)).ok();
    let found = match module.module.kind {
        ModuleKind::File if content.is_none() => symbols::find_program(&module.file, &module.search).0,
        ModuleKind::File if ContentHash::of_file(&own).ok() == content => None,
        ModuleKind::Kernel | ModuleKind::KernelModule => {
            symbols::separate_debug_file(&module.file, &module.search).or_else(kept)
        }
        _ => kept(),
    };
    found.unwrap_or(own)
}
