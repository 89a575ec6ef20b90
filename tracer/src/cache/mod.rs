//! The translations, and when they stop being valid.
//!
//! Units belong to a *page*: a frame of RAM as one ring runs it, as 64-bit or as 32-bit code. Ring 3's pages are position
//! independent, so that a library is translated once for all processes. Ring 0's are made for the
//! address that they run at. A write over any byte that has been translated drops the frame's pages.

mod links;
mod logged;
mod pages;
mod trace;
mod units;
mod view;

use std::io;
use std::ops::Range;

use rustc_hash::FxHashMap;

use self::logged::LoggedCode;
pub(crate) use self::trace::decode;
use self::view::CodeView;
use crate::address::PAGE_SIZE;
use crate::counts::catalog::CatalogWriter;
use crate::counts::{CodeLabel, InstructionBytes};
use crate::cpu::Ring;
use crate::cpu::segments::Execution;
use crate::log::Offsets;
use crate::mapping::Region;
use crate::mmu::ViewId;
use crate::ram::Frame;
use crate::runtime::layout::{Heat, JumpCache, SLOTS, UNITS};
use crate::translate::arena::CodeOffset;
use crate::translate::sites::{ExitId, Sites, UnitId};
use crate::translate::{Addressing, MAX_UNIT, Origin, Translator};

/// More counters or slots than one unit ever needs.
const UNIT_RESERVE: usize = 8 * MAX_UNIT;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) struct PageId(u32);

/// Code at a guest address, as the page tables have it.
#[derive(Debug, Clone, Copy)]
pub(crate) struct CodeMapping {
    pub(crate) page: u64,
    pub(crate) frame: Frame,
    /// Set for the one instruction that goes on in the next page, which is a page of its own.
    pub(crate) next_frame: Option<Frame>,
    pub(crate) addressing: Addressing,
    /// Set if that is windowed.
    pub(crate) window_addend: Option<u64>,
}

struct CodeFrame {
    /// A frame has none if only the end of an instruction has run from it.
    label: Option<CodeLabel>,
    /// A bit for each byte that has been decoded.
    code: Box<[u64; PAGE_SIZE as usize / 64]>,
    pages: Vec<PageId>,
    logged: Option<Offsets>,
}

struct Page {
    frame: Frame,
    next_frame: Option<Frame>,
    ring: Ring,
    bits: u8,
    origin: Origin,
    addressing: Addressing,
    label: CodeLabel,
    /// Set if it is for views that are logged.
    logged: Option<Offsets>,
    /// The cold units, by offset and by whether they are plain.
    units: FxHashMap<(u16, bool), UnitId>,
    /// A bit for each view that may have it mapped.
    views: u32,
}

pub(crate) struct Unit {
    page: PageId,
    pub(crate) entry: CodeOffset,
    pub(crate) path: u32,
    logged_path: Option<u32>,
    offset: u16,
    len: u8,
    plain: bool,
    /// The client wants to stop here, so no other unit may run through it.
    is_stop: bool,
    /// What replaces a cold unit. A hot one names itself.
    hot: Option<UnitId>,
    first_incoming: Option<ExitId>,
}

pub(crate) struct CodeCache {
    pub(crate) translator: Translator,
    heat: Region<Heat>,
    frames: FxHashMap<Frame, CodeFrame>,
    pages: Vec<Page>,
    units: Vec<Unit>,
    steps: FxHashMap<(InstructionBytes, Execution), CodeOffset>,
    views: Vec<CodeView>,
    stops: FxHashMap<Frame, Vec<u16>>,
    pub(crate) logged: LoggedCode,
    /// By ring: whether a predicted return could lead to code that is no longer valid.
    pub(crate) has_stale_returns: [bool; 2],
    /// The view that ring 3 last ran in.
    user_view: ViewId,
    /// Collects each hot unit's host code and guest address, for profilers.
    pub(crate) new_hot_code: Option<Vec<(Range<u64>, u64)>>,
}

impl CodeCache {
    pub(crate) fn new(
        translator: Translator,
        heat: Region<Heat>,
        jumps: Vec<Region<JumpCache>>,
        slots: Vec<Region<[u64; SLOTS]>>,
    ) -> Self {
        let leave = translator.arena.address(translator.thunks().leave_numbered);
        let slots = std::iter::once(None).chain(slots.into_iter().map(Some));
        Self {
            translator,
            heat,
            frames: FxHashMap::default(),
            pages: Vec::new(),
            units: Vec::new(),
            steps: FxHashMap::default(),
            views: jumps
                .into_iter()
                .zip(slots)
                .map(|(jumps, slots)| CodeView::new(jumps, slots, leave))
                .collect(),
            stops: FxHashMap::default(),
            logged: LoggedCode::default(),
            has_stale_returns: [false; 2],
            user_view: ViewId::KERNEL,
            new_hot_code: None,
        }
    }

    /// Whether one more unit is sure to fit.
    pub(crate) fn has_room(&self) -> bool {
        self.translator.arena.has_room()
            && self.translator.catalog.has_room(UNIT_RESERVE)
            && self.translator.sites.slots_used() + UNIT_RESERVE <= SLOTS
            && self.units.len() < UNITS
            && (self.logged.next_number() as usize) < 2 * UNITS
    }

    /// Drops everything but the stops, and returns the frames that no longer hold code.
    pub(crate) fn clear(&mut self) -> io::Result<impl Iterator<Item = Frame> + use<>> {
        self.translator.catalog = CatalogWriter::new()?;
        self.heat[..self.units.len()].fill(0);
        self.translator.arena.clear();
        self.translator.sites = Sites::default();
        self.pages.clear();
        self.units.clear();
        self.steps.clear();
        self.logged.clear();
        self.views.iter_mut().for_each(CodeView::clear);
        self.has_stale_returns = [true; 2];
        Ok(std::mem::take(&mut self.frames).into_keys())
    }

    /// Call before code runs in a view. Returns that were predicted in one mean nothing in another.
    #[inline]
    pub(crate) fn switch_to(&mut self, view: ViewId) {
        if view != ViewId::KERNEL && std::mem::replace(&mut self.user_view, view) != view {
            self.has_stale_returns[Ring::User as usize] = true;
        }
    }

    /// A view has code of one bitness at a time. Returns whether that has changed.
    #[inline]
    pub(crate) fn set_bitness(&mut self, view: ViewId, bits: u8) -> bool {
        let is_new = std::mem::replace(&mut self.views[view.index()].bits, bits) != bits;
        if is_new {
            self.unmap(view, 0..=u64::MAX);
        }
        is_new
    }

    pub(crate) fn label(&self, frame: Frame) -> Option<CodeLabel> {
        self.frames.get(&frame)?.label
    }

    pub(crate) fn set_label(&mut self, frame: Frame, label: CodeLabel) {
        self.code_frame(frame).label = Some(label);
    }

    fn code_frame(&mut self, frame: Frame) -> &mut CodeFrame {
        let empty = || CodeFrame { label: None, code: Box::new([0; _]), pages: Vec::new(), logged: None };
        self.frames.entry(frame).or_insert_with(empty)
    }

    /// Notes that these bytes have been decoded. The caller watches the frames.
    pub(crate) fn note_code(&mut self, frame: Frame, next_frame: Option<Frame>, bytes: Range<usize>) {
        let page_size = PAGE_SIZE as usize;
        let rest = next_frame.map(|next| (next, 0..bytes.end.saturating_sub(page_size)));
        for (frame, bytes) in std::iter::once((frame, bytes.start..bytes.end.min(page_size))).chain(rest) {
            let code = &mut self.code_frame(frame).code;
            words_of(bytes).for_each(|(word, bits)| code[word] |= bits);
        }
    }

    pub(crate) fn holds_code(&self, frame: Frame, bytes: Range<usize>) -> bool {
        self.frames
            .get(&frame)
            .is_some_and(|known| words_of(bytes).any(|(word, bits)| known.code[word] & bits != 0))
    }

    /// Forgets a frame whose code has been overwritten.
    pub(crate) fn drop_frame(&mut self, frame: Frame) {
        self.drop_pages(frame);
        self.frames.remove(&frame);
    }

    fn drop_pages(&mut self, frame: Frame) {
        let pages = self.frames.get_mut(&frame).map(|known| std::mem::take(&mut known.pages));
        for id in pages.into_iter().flatten() {
            let Page { frame, next_frame, views, .. } = self.pages[id.0 as usize];
            for frame in std::iter::once(frame).chain(next_frame) {
                self.frames.entry(frame).and_modify(|known| known.pages.retain(|&other| other != id));
            }
            views_in(views).for_each(|view| self.remove_page(view, id));
            self.pages[id.0 as usize].units = FxHashMap::default();
        }
    }

    pub(crate) fn is_stop(&self, frame: Frame, offset: u16) -> bool {
        self.stops.get(&frame).is_some_and(|offsets| offsets.contains(&offset))
    }

    pub(crate) fn set_stop(&mut self, frame: Frame, offset: u16, wanted: bool) {
        if self.is_stop(frame, offset) != wanted {
            let offsets = self.stops.entry(frame).or_default();
            offsets.retain(|&other| other != offset);
            offsets.extend(wanted.then_some(offset));
            self.drop_pages(frame);
        }
    }

    pub(crate) fn unit(&self, id: UnitId) -> &Unit {
        &self.units[id.0 as usize]
    }

    /// The guest address of a unit's page.
    pub(crate) fn origin_of(&self, view: ViewId, id: UnitId) -> u64 {
        self.page_address(view, self.unit(id).page)
    }

    pub(crate) fn address_of(&self, view: ViewId, id: UnitId) -> u64 {
        self.origin_of(view, id) + u64::from(self.unit(id).offset)
    }

    pub(crate) fn frame_of(&self, id: UnitId) -> Frame {
        self.pages[self.unit(id).page.0 as usize].frame
    }

    pub(crate) fn label_of(&self, id: UnitId) -> CodeLabel {
        self.pages[self.unit(id).page.0 as usize].label
    }
}

fn views_in(mask: u32) -> impl Iterator<Item = ViewId> {
    (0..u32::BITS as u8).filter(move |view| mask >> view & 1 != 0).map(ViewId)
}

/// The words of a bitmap that a range of bits touches, each with its part of the range.
fn words_of(bits: Range<usize>) -> impl Iterator<Item = (usize, u64)> {
    let below = |bit: usize, word: usize| !u64::MAX.unbounded_shl(bit.saturating_sub(64 * word) as u32);
    (bits.start / 64..bits.end.div_ceil(64))
        .map(move |word| (word, below(bits.end, word) & !below(bits.start, word)))
}
