//! Telling perf where each module is loaded, before the first sample that needs it, and in which file it finds
//! the symbols.

use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;

use coverage_db::{ContentHash, ModuleKind, SpaceId};
use rustc_hash::FxHashMap;
use tracer::{PAGE_SIZE, Ring};

use super::{MISC_KERNEL, MISC_USER, ids, put_record, words};
use crate::follow::stacks::Spot;
use crate::follow::{Code, ModuleIndex, Running};

const RECORD_MMAP2: u32 = 10;
const MISC_MMAP_DATA: u16 = 1 << 13;
const MISC_BUILD_ID_SIZE: u16 = 1 << 15;
const MAX_BUILD_ID: usize = 20;
const KERNEL_IDS: u64 = u32::MAX as u64;

#[derive(Default)]
pub(super) struct Maps {
    /// By module: its ring, and what its last sample in the running process had added to its addresses.
    last: Vec<Option<(Ring, u64)>>,
    /// By address space, or for the kernel.
    told: FxHashMap<(Option<SpaceId>, ModuleIndex), u64>,
    files: FxHashMap<ModuleIndex, PathBuf>,
}

impl Maps {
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
            Some(&Some((ring, last))) if last == bias => ring,
            _ => self.tell(code, running, (site, ip), out),
        }
    }

    #[cold]
    fn tell(&mut self, code: &Code, running: &Running, (site, ip): Spot, out: &mut Vec<u8>) -> Ring {
        let (index, bias, module) =
            (code[site].module, ip.wrapping_sub(code[site].symbol_address), code.module_of(site));
        let ring = module.ring();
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
        let mut put = |misc, ids, addresses: std::ops::Range<u64>, offset, is_code: bool, name: &[u8]| {
            const PRIVATE: u64 = 2 << 32;
            let (start, bytes) = (addresses.start.wrapping_add(bias), addresses.end - addresses.start);
            let fields = words([ids, start, bytes, offset, 0, 0, 0, PRIVATE | if is_code { 5 } else { 3 }]);
            put_record(out, RECORD_MMAP2, misc | if is_code { 0 } else { MISC_MMAP_DATA }, &fields, name);
        };
        let layout = &module.layout;
        let end = layout.sections.iter().map(|section| section.addresses().end).max().unwrap_or(0);
        match (module.module.kind, layout.section_named(".text")) {
            (ModuleKind::Kernel, Some(text)) => put(
                MISC_KERNEL,
                KERNEL_IDS,
                text.address..end,
                text.address.wrapping_add(bias),
                true,
                b"[kernel.kallsyms]_text",
            ),
            (ModuleKind::KernelModule, Some(text)) if code.section_of(site) == Some(".text") => {
                put(MISC_KERNEL, KERNEL_IDS, text.addresses(), 0, true, file)
            }
            _ if ring == Ring::Kernel => {}
            _ => {
                for (number, segment) in layout.segments.iter().enumerate() {
                    // The last one has the variables that start as zero.
                    let is_last = number + 1 == layout.segments.len();
                    let end =
                        segment.address.saturating_add(segment.file_size).max(if is_last { end } else { 0 });
                    let (slack, end) =
                        (segment.address % PAGE_SIZE, end.checked_next_multiple_of(PAGE_SIZE).unwrap_or(end));
                    put(
                        MISC_USER,
                        ids(running),
                        segment.address - slack..end,
                        segment.file_offset.saturating_sub(slack),
                        segment.is_executable,
                        file,
                    );
                }
            }
        }
        ring
    }

    /// With these, perf takes no other file's symbols for a module's, such as those of the host's kernel.
    pub(super) fn build_ids(&self, code: &Code) -> Vec<u8> {
        let mut out = Vec::new();
        for (&index, file) in &self.files {
            let module = code.module(index);
            let Some(id) = module.file.build_id.as_ref().filter(|id| id.len() <= MAX_BUILD_ID) else {
                continue;
            };
            let mut fields = [0; 28];
            fields[..4].fill(0xff);
            fields[4..][..id.len()].copy_from_slice(id);
            fields[4 + MAX_BUILD_ID] = id.len().try_into().expect("it is short");
            let misc = MISC_BUILD_ID_SIZE | if module.ring() == Ring::User { MISC_USER } else { MISC_KERNEL };
            put_record(&mut out, 0, misc, &fields, file.as_os_str().as_bytes());
        }
        out
    }
}

/// The host's file if it still is the one that ran, or else the database's copy.
fn file_of(code: &Code, index: ModuleIndex) -> PathBuf {
    let module = code.module(index);
    let (own, content) = (PathBuf::from(&module.module.name), module.module.content);
    let kept = || std::path::absolute(code.stage.recording.database.kept_path(content?)).ok();
    let found = match module.module.kind {
        ModuleKind::File if ContentHash::of_file(&own).ok() == content => None,
        ModuleKind::Kernel | ModuleKind::KernelModule => {
            symbols::separate_debug_file(&module.file, &module.search).or_else(kept)
        }
        _ => kept(),
    };
    found.unwrap_or(own)
}
