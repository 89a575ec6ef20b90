//! Which page a view has at each address.

use std::ops::RangeInclusive;

use rustc_hash::FxHashMap;

use super::{CodeCache, CodeMapping, Page, PageId, view};
use crate::address::PAGE_SIZE;
use crate::cpu::Ring;
use crate::log::Offsets;
use crate::mmu::ViewId;
use crate::translate::Origin;

impl CodeCache {
    /// The page that the view has at that address, if it has run it since the mapping last changed.
    pub(crate) fn mapped_page(&self, view: ViewId, page: u64, straddles: bool) -> Option<PageId> {
        self.views[view.index()].pages.get(&view::key(page, straddles)).copied()
    }

    /// The frame must have a label.
    pub(crate) fn map_page(&mut self, view: ViewId, mapping: CodeMapping) -> PageId {
        let ring = if view == ViewId::KERNEL { Ring::Kernel } else { Ring::User };
        let logged =
            self.frames[&mapping.frame].logged.as_ref().filter(|_| self.logged.has_view(view)).cloned();
        let bits = self.views[view.index()].bits;
        let matches = |page: &Page| {
            (page.frame, page.next_frame, page.ring, page.bits)
                == (mapping.frame, mapping.next_frame, ring, bits)
                && (page.addressing, page.logged.is_some()) == (mapping.addressing, logged.is_some())
                && (ring == Ring::User || page.origin == Origin::Fixed(mapping.page))
        };
        let known =
            self.frames[&mapping.frame].pages.iter().copied().find(|id| matches(&self.pages[id.0 as usize]));
        let id = known.unwrap_or_else(|| self.new_page(ring, bits, mapping, logged));
        if let Origin::Slot(slot) = self.pages[id.0 as usize].origin {
            // A view has room for one address of each page.
            self.unmap_page(view, id);
            self.views[view.index()].set_slot(slot, mapping.page, [id; 2]);
            if let Some(addend) = mapping.window_addend {
                self.views[view.index()].set_slot(slot + 1, mapping.page.wrapping_add(addend), [id; 2]);
            }
        }
        self.pages[id.0 as usize].views |= 1 << view.0;
        self.views[view.index()].pages.insert(view::key(mapping.page, mapping.next_frame.is_some()), id);
        id
    }

    fn new_page(&mut self, ring: Ring, bits: u8, mapping: CodeMapping, logged: Option<Offsets>) -> PageId {
        let CodeMapping { page, frame, next_frame, addressing, .. } = mapping;
        let origin = match ring {
            Ring::Kernel => Origin::Fixed(page),
            Ring::User => Origin::Slot(self.translator.sites.new_slot()),
        };
        if addressing.is_windowed() {
            self.translator.sites.new_slot();
        }
        let (id, label) =
            (PageId(self.pages.len() as u32), self.label(frame).unwrap_or_default().in_ring(ring));
        self.pages.push(Page {
            frame,
            next_frame,
            ring,
            bits,
            origin,
            addressing,
            label,
            logged,
            units: FxHashMap::default(),
            views: 0,
        });
        std::iter::once(frame).chain(next_frame).for_each(|frame| self.code_frame(frame).pages.push(id));
        id
    }

    fn unmap_page(&mut self, view: ViewId, id: PageId) {
        let page = &self.pages[id.0 as usize];
        match page.origin {
            Origin::Fixed(address) => {
                let key = view::key(address, page.next_frame.is_some());
                if self.views[view.index()].pages.get(&key) == Some(&id) {
                    self.views[view.index()].pages.remove(&key);
                    self.unlink_page(id, address);
                    self.has_stale_returns[Ring::Kernel as usize] = true;
                }
            }
            // Mappings go in bulk, as a process exits, and then starting afresh is cheapest.
            _ if self.page_address(view, id) != 0 => {
                self.views[view.index()].clear();
                self.has_stale_returns[Ring::User as usize] |= view == self.user_view;
            }
            _ => {}
        }
    }

    /// Like `unmap_page`, but spares the view's other pages, since a JIT compiler rewrites one at a time.
    pub(super) fn remove_page(&mut self, view: ViewId, id: PageId) {
        let (address, page) = (self.page_address(view, id), &self.pages[id.0 as usize]);
        if view == ViewId::KERNEL || address == 0 {
            return self.unmap_page(view, id);
        }
        let known = &mut self.views[view.index()];
        known.pages.remove(&view::key(address, page.next_frame.is_some()));
        known.clear_slots_of(id);
        page.units.keys().for_each(|&(offset, _)| known.remove_jump(address + u64::from(offset)));
        self.has_stale_returns[Ring::User as usize] |= view == self.user_view;
    }

    /// Takes note of changed page tables. Returns whether the view had code there.
    pub(crate) fn unmap(&mut self, view: ViewId, addresses: RangeInclusive<u64>) -> bool {
        let keys = view::key(addresses.start().saturating_sub(PAGE_SIZE), true)..=*addresses.end();
        let mut had_code = false;
        while let Some((_, &id)) = self.views[view.index()].pages.range(keys.clone()).next() {
            self.unmap_page(view, id);
            had_code = true;
        }
        had_code
    }

    /// 0 for a position-independent page that the view has not mapped.
    #[inline]
    pub(super) fn page_address(&self, view: ViewId, id: PageId) -> u64 {
        match self.pages[id.0 as usize].origin {
            Origin::Fixed(address) => address,
            Origin::Slot(slot) => self.views[view.index()].slot(slot),
            Origin::Ip => unreachable!("steps have no page"),
        }
    }
}
