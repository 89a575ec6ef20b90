//! The content of a file that only the guest has, from the page cache.

use tracer::{PAGE_SIZE, PhysicalAddress};

use super::mappings::is_node;
use super::{FileSystem, Inode, Reader};

/// Where the array of `struct page` starts with four levels of page tables and no randomisation.
const DEFAULT_VMEMMAP: u64 = 0xffff_ea00_0000_0000;
const XARRAY_SLOTS: u64 = 64;
/// Enough for 64 bits of index.
const MAX_XARRAY_HEIGHT: usize = 11;
static HOLE: [u8; 4096] = [0; 4096];

impl<'a> Reader<'a> {
    /// A page of the file, cut at the file's end. `None` if the guest does not have it in memory.
    pub(in crate::linux) fn file_page(self, inode: &Inode, index: u64) -> Option<&'a [u8]> {
        let rest = inode.size.checked_sub(index.checked_mul(PAGE_SIZE)?)?;
        let length = usize::try_from(rest.min(PAGE_SIZE)).ok()?;
        let fields = &self.layout.cache;
        let folio = self.xarray_entry(self.u64(inode.mapping, fields.head)?, index)?;
        // An entry with low bits set stands for a page that was evicted or swapped out.
        if folio & 3 != 0 {
            return None;
        }
        if folio == 0 || self.u64(folio, fields.page_flags)?.checked_shr(fields.up_to_date_bit)? & 1 == 0 {
            return (inode.file_system == FileSystem::InMemory).then_some(&HOLE[..length]);
        }
        let vmemmap =
            fields.vmemmap_base.map_or(Some(DEFAULT_VMEMMAP), |at| self.u64(at, self.layout.slide))?;
        let first_frame = folio.checked_sub(vmemmap)?.checked_div(fields.page_struct_size)?;
        let frame = first_frame.checked_add(index.checked_sub(self.u64(folio, fields.page_index)?)?)?;
        self.machine.ram().slice(PhysicalAddress(frame.checked_mul(PAGE_SIZE)?), length).ok()
    }

    fn xarray_entry(self, head: u64, index: u64) -> Option<u64> {
        let fields = &self.layout.cache;
        if !is_node(head) {
            return Some(if index == 0 { head } else { 0 });
        }
        let mut entry = head;
        for depth in 0..MAX_XARRAY_HEIGHT {
            let node = entry - 2;
            let [shift] = self.array(node, fields.node_shift)?;
            let position = index.checked_shr(shift.into())?;
            if depth == 0 && position >= XARRAY_SLOTS {
                return Some(0);
            }
            let slot = |number: u64| self.u64(node, fields.node_slots + 8 * number);
            entry = slot(position % XARRAY_SLOTS)?;
            // A large folio fills several slots, and all but the first hold the first one's number.
            if entry & 3 == 2 && entry >> 2 < XARRAY_SLOTS {
                entry = slot(entry >> 2)?;
            }
            if !is_node(entry) {
                return Some(entry);
            }
        }
        None
    }
}
