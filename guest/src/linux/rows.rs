//! Turns the labelled pages of a harvested table into rows of modules.
//!
//! A row keeps its executed bytes unless they are those of its file, which is how patched code shows.

use std::collections::BTreeMap;
use std::sync::Arc;

use coverage_db::{Encoded, ExecutedBytes, Instruction, ModuleId, Ring, TableWriter};
use rustc_hash::FxHashMap;
use serde::{Deserialize, Serialize};
use symbols::{ElfLayout, FileBytes};
use tracer::{CodeLabel, Harvest, InstructionCount};

use super::bare::BareCode;
use super::label::{Place, SourceId};
use super::recent_pages::RecentPages;
use super::slide::is_relocated;

pub(super) const ANON: ModuleId = ModuleId(0);
pub(super) const KERNEL_ANON: ModuleId = ModuleId(1);
pub(super) const KERNEL: ModuleId = ModuleId(2);
const DECOMPRESSOR: ModuleId = ModuleId(3);

/// How often the fetch faulted, by page and offset. The machine cannot count these, since it has no
/// label for a page that is not mapped.
pub(super) type FetchFaults = BTreeMap<(CodeLabel, u16), u64>;

/// What each source stands for.
pub(super) struct Code {
    kernel: FileBytes,
    kernel_layout: ElfLayout,
    pub(super) kernel_slide: u64,
    pub(super) bare: Option<BareCode>,
    pub(super) files: FxHashMap<SourceId, FileCode>,
    pub(super) kernel_modules: FxHashMap<SourceId, ModuleCode>,
}

pub(super) struct FileCode {
    pub(super) module: ModuleId,
    pub(super) content: Option<FileBytes>,
    /// Without one, an address is an offset in the file.
    pub(super) layout: Option<Arc<ElfLayout>>,
}

#[derive(Clone, Serialize, Deserialize)]
pub(super) struct ModuleCode {
    pub(super) module: ModuleId,
    pub(super) sections: Vec<PlacedSection>,
}

#[derive(Clone, Serialize, Deserialize)]
pub(super) struct PlacedSection {
    /// Among the module's executable sections.
    pub(super) number: u16,
    pub(super) start: u64,
    /// After relocation, so that a relocated instruction does not pass for a patched one.
    pub(super) bytes: Vec<u8>,
}

/// Where a stretch of one page belongs.
struct Target<'a> {
    module: ModuleId,
    ring: Ring,
    section: u16,
    /// What a row's offset is added to for its address.
    base: u64,
    /// Likewise for its index in `original`.
    original_base: u64,
    original: &'a [u8],
    /// What has been added to the addresses in those instructions.
    slide: u64,
    /// The offset at which the stretch ends.
    end: u64,
}

impl<'a> Target<'a> {
    fn in_bare_kernel(code: &'a BareCode, page: Place, offset: u64) -> Self {
        let (anonymous, ring) =
            if page.is_in_ring_3() { (ANON, Ring::User) } else { (KERNEL_ANON, Ring::Kernel) };
        let stretches = || code.stretches(page.in_ring_3(false));
        match stretches().find(|it| it.offsets.contains(&offset)) {
            Some(it) => Self {
                original_base: it.offsets.start.wrapping_neg(),
                original: it.bytes,
                ..Self::without_file(KERNEL, ring, it.base, it.offsets.end)
            },
            None => {
                let next = stretches().map(|it| it.offsets.start).filter(|&start| start > offset).min();
                Self::without_file(anonymous, ring, page.position, next.unwrap_or(u64::MAX))
            }
        }
    }

    fn without_file(module: ModuleId, ring: Ring, page: u64, end: u64) -> Self {
        Self { module, ring, section: 0, base: page, original_base: 0, original: &[], slide: 0, end }
    }

    #[inline]
    fn row(&self, row: &InstructionCount) -> Instruction {
        let executed = row.bytes.as_slice();
        let start = usize::try_from(self.original_base.wrapping_add(row.offset.into())).unwrap_or(usize::MAX);
        // Byte by byte, since a call of `memcmp` costs more than the four that are usual.
        let is_original = (self.original.get(start..).and_then(|rest| rest.get(..executed.len())))
            .is_some_and(|original| {
                original.iter().zip(executed).all(|(a, b)| a == b)
                    || self.slide != 0 && is_relocated(original, row.bytes, self.slide)
            });
        Instruction {
            length: executed.len().to_le_bytes()[0],
            bitness: row.bytes.bitness(),
            count: row.count,
            taken: row.taken,
            bytes: (!is_original).then(|| ExecutedBytes::new(executed)),
            ..self.faults(row.offset, row.faults)
        }
    }

    #[inline]
    fn faults(&self, offset: u16, faults: u64) -> Instruction {
        let address = self.base.wrapping_add(offset.into());
        Instruction {
            section: self.section,
            address,
            length: 0,
            bitness: 64,
            count: 0,
            taken: None,
            faults,
            bytes: None,
        }
    }
}

impl Code {
    pub(super) fn new(kernel: FileBytes, kernel_layout: ElfLayout) -> Self {
        Self {
            kernel,
            kernel_layout,
            kernel_slide: 0,
            bare: None,
            files: FxHashMap::default(),
            kernel_modules: FxHashMap::default(),
        }
    }

    /// The kernel's image from a link-time address on.
    pub(super) fn kernel_bytes(&self, address: u64) -> &[u8] {
        self.kernel_layout.bytes_at(&self.kernel, address).unwrap_or_default()
    }

    pub(super) fn write(
        &self,
        table: &mut TableWriter,
        counts: &Harvest,
        mut faults: FetchFaults,
        recent: &mut RecentPages,
    ) {
        let (mut signature, mut page_faults) = (Vec::new(), Vec::new());
        counts.for_each_page(|page| {
            let label = page.label();
            page_faults.clear();
            page_faults.extend(faults.extract_if((label, 0)..=(label, u16::MAX), |_, _| true));
            signature.clear();
            page.append_signature(&mut signature);
            signature.extend(page_faults.iter().flat_map(|&((_, offset), count)| [offset.into(), count]));
            if !recent.find(&signature, |encoded| table.repeat(encoded)) {
                recent.insert(signature[..].into(), self.write_page(table, label, page.rows(), &page_faults));
            }
        });
        for ((label, offset), count) in faults {
            let target = self.target(Place::of(label), offset);
            table.add(target.module, target.ring, [target.faults(offset, count)]);
        }
    }

    fn write_page(
        &self,
        table: &mut TableWriter,
        label: CodeLabel,
        rows: &mut [InstructionCount],
        faults: &[((CodeLabel, u16), u64)],
    ) -> Encoded {
        let (page, mut encoded) = (Place::of(label), Encoded::default());
        for &((_, offset), count) in faults {
            match rows.binary_search_by_key(&offset, |row| row.offset) {
                Ok(found) => rows[found].faults += count,
                Err(_) => {
                    let target = self.target(page, offset);
                    table.add_and_note(
                        target.module,
                        target.ring,
                        [target.faults(offset, count)],
                        &mut encoded,
                    );
                }
            }
        }
        let mut rest = &*rows;
        while let Some(first) = rest.first() {
            let target = self.target(page, first.offset);
            let stretch;
            (stretch, rest) = rest.split_at(rest.partition_point(|row| u64::from(row.offset) < target.end));
            let rows = stretch.iter().map(|row| target.row(row));
            table.add_and_note(target.module, target.ring, rows, &mut encoded);
        }
        encoded
    }

    /// The module, section and address of a byte, and the offset at which its stretch ends.
    pub(super) fn locate(&self, page: Place, offset: u16) -> (ModuleId, u16, u64, u64) {
        let Target { module, section, base, end, .. } = self.target(page, offset);
        (module, section, base.wrapping_add(offset.into()), end)
    }

    /// The stretch always includes `offset`.
    fn target(&self, page: Place, offset: u16) -> Target<'_> {
        if let Some(bare) = &self.bare {
            return Target::in_bare_kernel(bare, page, offset.into());
        }
        let Place { source, position } = page;
        let whole_page = |module, ring| Target::without_file(module, ring, position, u64::MAX);
        if source == SourceId::KERNEL {
            Target {
                original: self.kernel_bytes(position),
                slide: self.kernel_slide,
                ..whole_page(KERNEL, Ring::Kernel)
            }
        } else if let Some(file) = self.files.get(&source) {
            Target {
                base: file
                    .layout
                    .as_ref()
                    .and_then(|elf| elf.address_of_offset(position))
                    .unwrap_or(position),
                original_base: position,
                original: file.content.as_deref().unwrap_or_default(),
                ..whole_page(file.module, Ring::User)
            }
        } else if let Some(code) = self.kernel_modules.get(&source) {
            let offset = u64::from(offset);
            let found = code.sections.iter().find_map(|section| {
                let base = position.wrapping_sub(section.start);
                let rest = (section.bytes.len() as u64).checked_sub(base.wrapping_add(offset))?;
                (rest > 0).then(|| Target {
                    section: section.number,
                    base,
                    original_base: base,
                    original: &section.bytes,
                    end: offset + rest,
                    ..whole_page(code.module, Ring::Kernel)
                })
            });
            found.unwrap_or(Target::without_file(KERNEL_ANON, Ring::Kernel, position, offset + 1))
        } else if source == SourceId::DECOMPRESSOR {
            whole_page(DECOMPRESSOR, Ring::Kernel)
        } else if source == SourceId::KERNEL_ANON {
            whole_page(KERNEL_ANON, Ring::Kernel)
        } else {
            whole_page(ANON, Ring::User)
        }
    }
}
