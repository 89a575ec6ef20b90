//! The way of a use through the model. Uses are gathered, and their misses are counted a batch later.

use tracer::{Machine, PAGE_SIZE, VirtualAddress};

use super::Model;
use super::batch::{BATCH, Batch, Miss, ROOM, Tag, Use, Worker};
use super::cache::Cache;
use super::predictor::Directions;
use crate::profile::costs::{Cost, Costs};

const TRANSLATIONS: usize = 1 << 13;
const HUGE_PAGE_BITS: u32 = 21;
/// Keeps the number of a huge page from those of the small ones.
const HUGE: u64 = 1 << 60;

#[derive(Clone, Copy, Default)]
struct Translation {
    page: u64,
    /// The [epoch](Pipeline::epoch) that it holds in.
    epoch: u64,
    frame: u64,
    is_huge: bool,
}

pub(super) struct Pipeline {
    /// Each with the row that its misses go to.
    pub(super) uses: Vec<Use>,
    pub(super) payers: Vec<u32>,
    pub(super) len: usize,
    /// Those of the batch.
    last_payers: Vec<u32>,
    /// `None` while the worker has it.
    batch: Option<Batch>,
    worker: Option<Worker>,
    /// It is here rather than with the worker for as long as that has to be waited for.
    directions: Option<Directions>,
    has_waited: bool,
    misses: Vec<Miss>,
    pub(super) tag: Tag,
    ll: Cache,
    /// For instructions, and for data.
    tlbs: [Cache; 2],
    translations: Box<[Translation]>,
    /// It changes whenever the page tables may have.
    epoch: u64,
}

impl Pipeline {
    pub(super) fn new(model: &Model) -> Self {
        Self {
            uses: vec![Use::default(); ROOM],
            payers: vec![0; ROOM],
            len: 0,
            last_payers: vec![0; ROOM],
            batch: Some(Batch::new([model.i1, model.d1])),
            worker: Worker::start(),
            directions: Some(Directions::new()),
            has_waited: false,
            misses: Vec::new(),
            tag: Tag::default(),
            ll: Cache::new(model.ll),
            tlbs: [model.itlb, model.dtlb].map(Cache::new),
            translations: vec![Translation::default(); TRANSLATIONS].into(),
            epoch: 1,
        }
    }

    #[inline(always)]
    pub(super) fn go_on(&mut self, machine: &Machine, rows: &mut [Costs]) {
        if self.len >= BATCH {
            self.pass_on(machine, rows, false);
        }
    }

    /// Call before the page tables or the tag change.
    pub(super) fn settle(&mut self, machine: &Machine, rows: &mut [Costs]) {
        self.pass_on(machine, rows, true);
        // The misses of that batch.
        self.pass_on(machine, rows, true);
        self.epoch += 1;
    }

    /// Takes the last batch back, starts the next, and counts the misses of the last.
    #[inline(never)]
    fn pass_on(&mut self, machine: &Machine, rows: &mut [Costs], is_urgent: bool) {
        let uses = &self.uses[..self.len];
        let is_predicted =
            self.directions.as_mut().filter(|_| self.has_waited).map(|it| it.predict(uses)).is_some();
        let at_hand = self.batch.take().map(|batch| (batch, false));
        let (mut batch, has_waited) =
            at_hand.or_else(|| Some(self.worker.as_ref()?.take())).expect("one of them has it");
        let mut directions = self.directions.take().or(batch.directions.take()).expect("one of them has it");
        let worker = self.worker.as_ref().filter(|_| !is_urgent);
        let stays = is_predicted || has_waited || worker.is_none();
        if !is_predicted {
            directions.charge(&self.last_payers, rows);
        }
        if stays {
            directions.predict(if is_predicted { &[] } else { uses });
            directions.charge(&self.payers, rows);
        }
        *if stays { &mut self.directions } else { &mut batch.directions } = Some(directions);

        (batch.tag, batch.len, self.has_waited) = (self.tag, std::mem::take(&mut self.len), has_waited);
        std::mem::swap(&mut batch.uses, &mut self.uses);
        let mut misses = std::mem::replace(&mut batch.misses, std::mem::take(&mut self.misses));
        match worker {
            Some(worker) => worker.give(batch),
            None => self.batch.insert(batch).run(),
        }
        misses.drain(..).for_each(|miss| self.fill(machine, &miss, rows));
        self.misses = misses;
        std::mem::swap(&mut self.payers, &mut self.last_payers);
    }

    #[inline(always)]
    fn fill(
        &mut self,
        machine: &Machine,
        &Miss { address, index, is_data, is_repeat }: &Miss,
        rows: &mut [Costs],
    ) {
        let (Translation { frame, is_huge, .. }, tagged) =
            (self.translate(machine, address), self.tag.on(address));
        let page = if is_huge { HUGE | tagged >> HUGE_PAGE_BITS } else { tagged / PAGE_SIZE };
        let misses_tlb = self.tlbs[usize::from(is_data)].misses(page);
        let misses_last = self.ll.misses((frame + address % PAGE_SIZE) >> self.ll.line_bits);
        if let Some(costs) = rows.get_mut(self.last_payers[index] as usize) {
            let [first_level, tlb] =
                if is_data { [Cost::D1Misses, Cost::DtlbMisses] } else { [Cost::I1Misses, Cost::ItlbMisses] };
            costs[first_level] += u64::from(!is_repeat);
            costs[Cost::LlMisses] += u64::from(misses_last && !is_repeat);
            costs[tlb] += u64::from(misses_tlb);
        }
    }

    /// The page tables are those of a little later. What they no longer map stays where it is.
    #[inline(always)]
    fn translate(&mut self, machine: &Machine, address: u64) -> Translation {
        let page = VirtualAddress(address).page();
        let known = &mut self.translations
            [usize::try_from(page.0 / PAGE_SIZE % TRANSLATIONS as u64).expect("it is small")];
        if (known.page, known.epoch) != (page.0, self.epoch) {
            let frame = machine.translate(machine.cr3(), page).map_or(page.0, |frame| frame.0);
            let is_huge = machine.page_size(page).is_some_and(|size| size > PAGE_SIZE);
            *known = Translation { page: page.0, epoch: self.epoch, frame, is_huge };
        }
        *known
    }
}
