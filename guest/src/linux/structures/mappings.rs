//! What a process has mapped at an address.

use std::ops::Range;

use tracer::{PAGE_SIZE, VirtualAddress};

use super::Reader;
use super::layout::{Areas, MapleNode};

const VM_EXEC: u64 = 4;
/// Set only where the mapping can write to its file.
const VM_SHARED: u64 = 8;
const MAX_LISTED_AREAS: usize = 1 << 20;
const MAX_MAPLE_HEIGHT: usize = 31;

// A pointer to a maple node has the node's type in bits 3 to 6.
const MAPLE_NODE_MASK: u64 = 0xff;
const MAPLE_LEAF: u64 = 1;
const MAPLE_RANGE: u64 = 2;
const MAPLE_ALLOCATION_RANGE: u64 = 3;

#[derive(Debug, PartialEq, Eq)]
pub(in crate::linux) enum Backing {
    Unmapped,
    /// Anonymous memory, or a shared mapping through which code can be written.
    Memory,
    File {
        /// The `struct file`.
        file: u64,
        offset: u64,
        is_executable: bool,
    },
    Vdso {
        image: Vdso,
        offset: u64,
    },
}

/// A vDSO's ELF file, where it lies in the kernel's image.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub(in crate::linux) struct Vdso {
    pub(in crate::linux) address: u64,
    pub(in crate::linux) size: u64,
}

/// Both maple trees and xarrays mark pointers to their own nodes like this.
pub(super) fn is_node(entry: u64) -> bool {
    entry & 3 == 2 && entry > 4096
}

impl Reader<'_> {
    pub(in crate::linux) fn backing(self, task: u64, address: VirtualAddress) -> Option<Backing> {
        let fields = &self.layout.memory;
        let mm = self.u64(task, self.layout.task.mm)?;
        let area = self.area_near(mm, address.0)?;
        // Null, or one of the tree's own markers.
        if area <= 4096 {
            return Some(Backing::Unmapped);
        }
        let start = self.u64(area, fields.vm_start)?;
        if !(start..self.u64(area, fields.vm_end)?).contains(&address.0) {
            return Some(Backing::Unmapped);
        }
        let flags = self.u64(area, fields.vm_flags)?;
        let offset = self.u64(area, fields.vm_pgoff)?.wrapping_mul(PAGE_SIZE).wrapping_add(address.0 - start);
        Some(match self.u64(area, fields.vm_file)? {
            0 if self.u64(mm, fields.vdso)? == address.0.wrapping_sub(offset) && offset != address.0 => {
                let image = self.u64(mm, fields.vdso_image)?;
                let (address, size) = (
                    self.u64(image, fields.vdso_data)?.wrapping_sub(self.layout.slide),
                    self.u64(image, fields.vdso_size)?,
                );
                if offset < size {
                    Backing::Vdso { image: Vdso { address, size }, offset }
                } else {
                    Backing::Memory
                }
            }
            file if file == 0 || flags & VM_SHARED != 0 => Backing::Memory,
            file => Backing::File { file, offset, is_executable: flags & VM_EXEC != 0 },
        })
    }

    /// Whether the address is in private memory without a file, which reads as zeros until it is touched.
    pub(in crate::linux) fn is_anonymous(self, task: u64, address: VirtualAddress) -> bool {
        let area = self.u64(task, self.layout.task.mm).and_then(|mm| self.area_near(mm, address.0));
        let has_no_file = |area| self.u64(area, self.layout.memory.vm_file) == Some(0);
        self.backing(task, address) == Some(Backing::Memory) && area.is_some_and(has_no_file)
    }

    /// What `/proc/PID/maps` would call the mapping, or `[anon]` where that has no name.
    pub(in crate::linux) fn mapping_name(self, task: u64, address: VirtualAddress) -> Option<String> {
        let (fields, mm) = (&self.layout.memory, self.u64(task, self.layout.task.mm)?);
        let area = self.area_near(mm, address.0)?;
        let (start, end) = (self.u64(area, fields.vm_start)?, self.u64(area, fields.vm_end)?);
        let name = match (self.backing(task, address)?, self.u64(area, fields.vm_file)?) {
            (Backing::Unmapped, _) => return None,
            (Backing::Vdso { .. }, _) => "[vdso]",
            (_, file @ 1..) => return Some(self.path(file)?.to_string_lossy().into_owned()),
            _ if start < self.u64(mm, fields.brk)? && end > self.u64(mm, fields.start_brk)? => "[heap]",
            _ if (start..=end).contains(&self.u64(mm, fields.start_stack)?) => "[stack]",
            _ => "[anon]",
        };
        Some(name.to_owned())
    }

    /// In ascending order, and as far as the kernel's structures make sense.
    pub(in crate::linux) fn executable_areas(self, task: u64) -> Vec<Range<u64>> {
        let (fields, mut areas) = (&self.layout.memory, Vec::new());
        self.u64(task, self.layout.task.mm).and_then(|mm| self.list_areas(mm, &mut areas));
        let describe = |area| {
            let addresses = self.u64(area, fields.vm_start)?..self.u64(area, fields.vm_end)?;
            (self.u64(area, fields.vm_flags)? & VM_EXEC != 0).then_some(addresses)
        };
        let mut ranges: Vec<_> = areas.into_iter().filter_map(describe).collect();
        ranges.sort_by_key(|range| range.start);
        ranges.dedup();
        ranges
    }

    fn list_areas(self, mm: u64, areas: &mut Vec<u64>) -> Option<()> {
        match self.layout.memory.areas {
            Areas::List { first, next } => {
                let all = std::iter::successors(self.u64(mm, first), |&area| self.u64(area, next));
                areas.extend(all.take(MAX_LISTED_AREAS).take_while(|&area| area != 0));
            }
            Areas::MapleTree { root, range, allocation_range } => {
                let mut nodes = vec![self.u64(mm, root).filter(|&entry| is_node(entry))?];
                for _ in 0..MAX_LISTED_AREAS / 16 {
                    let entry = nodes.pop()?;
                    let (kind, node) = (entry >> 3 & 0xf, entry & !MAPLE_NODE_MASK);
                    let fields = if kind == MAPLE_ALLOCATION_RANGE { allocation_range } else { range };
                    let pivots = fields.slots.checked_sub(fields.pivots)? / 8;
                    let is_last = |slot: u64| {
                        self.u64(node, fields.pivots + 8 * slot)
                            .is_none_or(|pivot| pivot == u64::MAX || pivot == 0 && slot != 0)
                    };
                    let last = (0..pivots).find(|&slot| is_last(slot)).unwrap_or(pivots);
                    let entries = (0..=last)
                        .filter_map(|slot| self.u64(node, fields.slots + 8 * slot))
                        .filter(|&it| it > 4096);
                    if kind == MAPLE_LEAF { &mut *areas } else { &mut nodes }.extend(entries);
                }
            }
        }
        Some(())
    }

    /// The only `vm_area_struct` that can hold `address`, or 0.
    fn area_near(self, mm: u64, address: u64) -> Option<u64> {
        match self.layout.memory.areas {
            Areas::List { first, next } => {
                let mut area = self.u64(mm, first)?;
                for _ in 0..MAX_LISTED_AREAS {
                    if area == 0 || address < self.u64(area, self.layout.memory.vm_end)? {
                        return Some(area);
                    }
                    area = self.u64(area, next)?;
                }
            }
            Areas::MapleTree { root, range, allocation_range } => {
                let mut entry = self.u64(mm, root)?;
                if !is_node(entry) {
                    return Some(entry);
                }
                for _ in 0..MAX_MAPLE_HEIGHT {
                    let node = entry & !MAPLE_NODE_MASK;
                    entry = match entry >> 3 & 0xf {
                        MAPLE_LEAF => return self.maple_slot(node, range, address),
                        MAPLE_RANGE => self.maple_slot(node, range, address)?,
                        MAPLE_ALLOCATION_RANGE => self.maple_slot(node, allocation_range, address)?,
                        _ => return None,
                    };
                }
            }
        }
        None
    }

    /// A pivot is the last address of its slot. The last slot in use has no pivot, or 0.
    fn maple_slot(self, node: u64, fields: MapleNode, address: u64) -> Option<u64> {
        let bytes = self.array::<256>(node, 0)?;
        let words = |offset: u64| Some(bytes.get(usize::try_from(offset).ok()?..)?.as_chunks().0.iter());
        let count = usize::try_from(fields.slots.checked_sub(fields.pivots)? / 8).ok()?;
        let pivots = words(fields.pivots)?.take(count).map(|&pivot| u64::from_le_bytes(pivot));
        let passed =
            pivots.enumerate().take_while(|&(index, pivot)| pivot < address && (pivot != 0 || index == 0));
        words(fields.slots)?.nth(passed.count()).map(|&slot| u64::from_le_bytes(slot))
    }
}
