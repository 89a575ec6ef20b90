//! Leading exits straight to their targets, and undoing that.

use super::{CodeCache, PageId, views_in};
use crate::mmu::ViewId;
use crate::translate::Origin;
use crate::translate::arena::CodeOffset;
use crate::translate::sites::{Exit, ExitId, Link, LinkSite, UnitId};

fn distance(link: &Link, target: CodeOffset) -> u64 {
    u64::from(target.0).wrapping_sub(link.stub.0.into())
}

impl CodeCache {
    fn link_mut(&mut self, exit: ExitId) -> &mut Link {
        match &mut self.translator.sites.exits[exit.0 as usize] {
            Exit::Link(link) => link,
            _ => unreachable!("only links are linked"),
        }
    }

    /// The host address of the unit at a guest address, if the jump cache has it.
    #[inline]
    pub(crate) fn jump_target(&self, view: ViewId, address: u64) -> Option<u64> {
        self.views[view.index()].jump_target(address)
    }

    pub(crate) fn remember_jump(&mut self, view: ViewId, address: u64, unit: UnitId) {
        let entry = self.translator.arena.address(self.unit(unit).entry);
        self.views[view.index()].set_jump(address, entry);
    }

    pub(crate) fn link(&mut self, view: ViewId, exit: ExitId, target: UnitId) {
        let link = *self.link_mut(exit);
        let (entry, is_cold) = (self.unit(target).entry, self.unit(target).hot.is_none());
        match link.site {
            LinkSite::None => return,
            LinkSite::Slot(slot) => {
                let pages = [link.unit, target].map(|unit| self.unit(unit).page);
                self.views[view.index()].set_slot(slot, distance(&link, entry), pages);
            }
            _ if link.is_listed => return,
            site => self.patch(site, entry),
        }
        // A slot is listed only so that it can follow its target when that becomes hot.
        if !link.is_listed && (is_cold || !matches!(link.site, LinkSite::Slot(_))) {
            let next = self.units[target.0 as usize].first_incoming.replace(exit);
            let link = self.link_mut(exit);
            (link.is_listed, link.next_incoming) = (true, next);
        }
    }

    fn patch(&mut self, site: LinkSite, target: CodeOffset) {
        match site {
            LinkSite::Jump(end) => self.translator.arena.replace_with_jump(end, target),
            LinkSite::Displacement(end) => self.translator.arena.retarget(end, target),
            LinkSite::Slot(_) | LinkSite::None => {}
        }
    }

    fn take_incoming(&mut self, unit: UnitId) -> Option<(ExitId, Link)> {
        let exit = self.unit(unit).first_incoming?;
        let link = self.link_mut(exit);
        link.is_listed = false;
        let link = *link;
        self.units[unit.0 as usize].first_incoming = link.next_incoming;
        Some((exit, link))
    }

    /// Makes what led to a cold unit lead to its replacement.
    pub(super) fn redirect(&mut self, cold: UnitId, hot: UnitId) {
        let (old, new, page) = (self.unit(cold).entry, self.unit(hot).entry, self.unit(cold).page);
        let views = self.pages[page.0 as usize].views;
        // For slots that were not listed.
        self.translator.arena.replace_with_jump(CodeOffset(old.0 + 5), new);
        while let Some((exit, link)) = self.take_incoming(cold) {
            let LinkSite::Slot(slot) = link.site else {
                self.link(ViewId::KERNEL, exit, hot);
                continue;
            };
            for view in views_in(views) {
                if self.views[view.index()].slot(slot) == distance(&link, old) {
                    self.link(view, exit, hot);
                }
            }
        }
        for view in views_in(views) {
            let address = self.page_address(view, page) + u64::from(self.unit(cold).offset);
            if self.jump_target(view, address) == Some(self.translator.arena.address(old)) {
                self.remember_jump(view, address, hot);
            }
        }
    }

    /// Leaves no way into a page at a fixed address but through the dispatcher.
    pub(super) fn unlink_page(&mut self, id: PageId, address: u64) {
        let page = &self.pages[id.0 as usize];
        debug_assert_eq!(page.origin, Origin::Fixed(address));
        for cold in page.units.values().copied().collect::<Vec<_>>() {
            let offset = self.unit(cold).offset;
            self.views[ViewId::KERNEL.index()].remove_jump(address + u64::from(offset));
            while let Some((_, link)) = self.take_incoming(self.unit(cold).hot.unwrap_or(cold)) {
                self.patch(link.site, link.stub);
            }
        }
    }
}
