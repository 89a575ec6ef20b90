//! Finding a unit, or making it.

use super::{CodeCache, PageId, Unit};
use crate::counts::CodeLabel;
use crate::log::LoggedPath;
use crate::mmu::ViewId;
use crate::ram::Ram;
use crate::translate::class::{Class, Decoded, Mode};
use crate::translate::sites::UnitId;
use crate::translate::{Addressing, Origin, Request, Tier};

impl CodeCache {
    /// `None` if the instruction there goes on in the next page. There must be room.
    pub(crate) fn unit_at(
        &mut self,
        ram: &Ram,
        page: PageId,
        offset: u16,
        plain: bool,
        mode: Mode,
    ) -> Option<UnitId> {
        if let Some(&cold) = self.pages[page.0 as usize].units.get(&(offset, plain)) {
            return Some(self.unit(cold).hot.unwrap_or(cold));
        }
        let mut path = Vec::with_capacity(16);
        self.append_block(&mut path, ram, page, offset, mode);
        let end = path.last()?.successor(false) as usize;
        let (frame, next_frame) = (self.pages[page.0 as usize].frame, self.pages[page.0 as usize].next_frame);
        self.note_code(frame, next_frame, offset.into()..end);
        let (id, _) = self.add_unit(page, &path, Tier::Cold, plain, false);
        self.pages[page.0 as usize].units.insert((offset, plain), id);
        Some(id)
    }

    /// Also returns the length of its main code.
    fn add_unit(
        &mut self,
        page: PageId,
        path: &[Decoded],
        tier: Tier,
        plain: bool,
        follows_call: bool,
    ) -> (UnitId, u32) {
        let (id, offset) = (UnitId(self.units.len() as u32), path[0].offset());
        let &super::Page { frame, next_frame, ring, bits, origin, addressing, label, .. } =
            &self.pages[page.0 as usize];
        // A plain unit is entered only from the middle of an attempt.
        let (straddles, is_stop) = (next_frame.is_some(), !plain && self.is_stop(frame, offset));
        let request = Request {
            path,
            unit: id,
            tier,
            ring,
            bits,
            has_segments: false,
            origin,
            label,
            addressing,
            plain,
            straddles,
            is_stop,
            follows_call,
        };
        let logged = self.pages[page.0 as usize].logged.as_ref();
        let logged = logged.filter(|offsets| path.iter().any(|decoded| offsets.has(decoded.offset())));
        let empty_path = logged.map(|_| LoggedPath::new(self.logged.next_number(), label, ring));
        let translation = self.translator.translate(&request, empty_path.zip(Some(self.logged.detail)));
        self.units.push(Unit {
            page,
            entry: translation.entry,
            path: translation.path,
            logged_path: translation.logged_path.map(|path| self.logged.add(path)),
            offset,
            len: path.len() as u8,
            plain,
            is_stop,
            hot: (tier == Tier::Hot).then_some(id),
            first_incoming: None,
        });
        (id, translation.end.0 - translation.entry.0)
    }

    /// Replaces a cold unit. Where it ends with a call, what follows is put right behind it, so that the
    /// return needs no jump. There must be room.
    pub(crate) fn promote(&mut self, ram: &Ram, view: ViewId, mut cold: UnitId, mode: Mode) {
        let (page, mut follows_call) = (self.unit(cold).page, false);
        loop {
            let path = self.hot_path(ram, cold, mode);
            let (hot, bytes) = self.add_unit(page, &path, Tier::Hot, self.unit(cold).plain, follows_call);
            self.units[cold.0 as usize].hot = Some(hot);
            self.redirect(cold, hot);
            let start = self.translator.arena.address(self.unit(hot).entry);
            let address = self.page_address(view, page) + u64::from(path[0].offset());
            if let Some(new_code) = &mut self.new_hot_code {
                new_code.push((start..start + u64::from(bytes), address));
            }

            let last = path[path.len() - 1];
            follows_call = matches!(last.class, Class::Call | Class::IndirectCall);
            let is_warm =
                |id: &UnitId| self.unit(*id).hot.is_none() && self.heat[id.0 as usize] > u64::MAX / 4;
            let next = self.pages[page.0 as usize].units.get(&(last.successor(false) as u16, false));
            match next.copied().filter(is_warm) {
                Some(next) if follows_call && self.has_room() => cold = next,
                _ => return,
            }
        }
    }

    /// The host address of the code that runs one instruction at any address. There must be room.
    pub(crate) fn step_for(&mut self, decoded: &Decoded, mode: Mode) -> u64 {
        let entry = *self.steps.entry((decoded.bytes, mode.execution)).or_insert_with(|| {
            let at_zero =
                Decoded::new(decoded.bytes.as_slice(), 0, mode).expect("it has been decoded before");
            let request = Request {
                path: &[at_zero],
                unit: UnitId(u32::MAX),
                tier: Tier::Step,
                ring: mode.ring,
                bits: mode.execution.bits,
                has_segments: !mode.execution.is_plain,
                origin: Origin::Ip,
                label: CodeLabel::default(),
                addressing: Addressing::Tlb,
                plain: true,
                straddles: false,
                is_stop: false,
                follows_call: false,
            };
            self.translator.translate(&request, None).entry
        });
        self.translator.arena.address(entry)
    }
}
