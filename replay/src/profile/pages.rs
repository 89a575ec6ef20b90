//! The pages that are accessed: whose they are, which of their bytes, and when.

use std::rc::Rc;

use coverage_db::SpaceId;
use rustc_hash::{FxHashMap, FxHashSet};
use tracer::{PAGE_SIZE, VirtualAddress};

use crate::follow::View;

const RECENT: usize = 1 << 10;

/// `None` for the kernel's half, which all address spaces share.
pub(super) type Owner = Option<SpaceId>;

pub(super) struct Page {
    pub(super) owner: Owner,
    pub(super) address: u64,
    pub(super) mapping: Option<Rc<str>>,
    /// A bit for each byte.
    touched: [u64; 64],
    /// The intervals in which it was accessed, each with how often. Without [`Pages::keeps_times`], only the last.
    pub(super) times: Vec<(usize, u64)>,
}

impl Page {
    pub(super) fn bytes(&self) -> u64 {
        self.touched.iter().map(|word| u64::from(word.count_ones())).sum()
    }
}

#[derive(Clone, Copy, Default)]
pub(super) struct Interval {
    pub(super) pages: u64,
    /// Those that no earlier one has.
    pub(super) new_pages: u64,
}

pub(super) struct Pages {
    pub(super) all: Vec<Page>,
    by_place: FxHashMap<(Owner, u64, Option<Rc<str>>), usize>,
    names: FxHashSet<Rc<str>>,
    /// Each has an address, the state of the mappings that it holds for, and an index.
    recent: Box<[(u64, u64, usize); RECENT]>,
    pub(super) intervals: Vec<Interval>,
    pub(super) keeps_times: bool,
}

#[expect(clippy::cast_possible_truncation, reason = "offsets and indices are small")]
impl Pages {
    pub(super) fn new(keeps_times: bool) -> Self {
        let (all, by_place, names, intervals) = Default::default();
        Self { all, by_place, names, recent: Box::new([Default::default(); _]), intervals, keeps_times }
    }

    /// Counts accesses to those bytes, and returns the index of the first one's page.
    #[inline]
    pub(super) fn touch(
        &mut self,
        view: &mut View,
        address: u64,
        bytes: u64,
        interval: usize,
        accesses: u64,
    ) -> usize {
        let (start, index) = (address % PAGE_SIZE, self.index_of(view, address - address % PAGE_SIZE));
        let (page, end) = (&mut self.all[index], PAGE_SIZE.min(start + bytes));
        for word in start / 64..end.div_ceil(64) {
            let below = |bit: u64| !u64::MAX.unbounded_shl(bit.saturating_sub(64 * word) as u32);
            page.touched[word as usize] |= below(end) & !below(start);
        }
        match page.times.last_mut() {
            Some((last, count)) if *last == interval => *count += accesses,
            last => {
                self.intervals.resize(self.intervals.len().max(interval + 1), Interval::default());
                self.intervals[interval].pages += 1;
                self.intervals[interval].new_pages += u64::from(last.is_none());
                page.times.truncate(if self.keeps_times { usize::MAX } else { 0 });
                page.times.push((interval, accesses));
            }
        }
        if start + bytes > PAGE_SIZE {
            self.touch(view, address.wrapping_add(end - start), start + bytes - end, interval, 0);
        }
        index
    }

    #[inline]
    fn index_of(&mut self, view: &mut View, address: u64) -> usize {
        let slot = (address / PAGE_SIZE) as usize % RECENT;
        if (self.recent[slot].0, self.recent[slot].1) != (address, view.mappings) {
            self.recent[slot] = (address, view.mappings, self.find(view, address));
        }
        self.recent[slot].2
    }

    #[inline(never)]
    fn find(&mut self, view: &mut View, address: u64) -> usize {
        let owner = (address.cast_signed() >= 0).then_some(view.running.table.space);
        let own = owner.and_then(|_| {
            view.scene.observer.mapping_name(view.scene.machine, view.running.thread, VirtualAddress(address))
        });
        // A file's variables that start as zero are in memory without a name.
        let module = own
            .as_ref()
            .is_none_or(|name| name == "[anon]")
            .then(|| view.in_module(address).or(view.in_module(address + PAGE_SIZE - 1)));
        let of_module = module.flatten().map(|(module, _)| &*view.code.module(module).module.name);
        let mapping = of_module
            .or(own.as_deref())
            .or(owner.is_none().then_some("[kernel-memory]"))
            .map(|name| self.names.get(name).cloned().unwrap_or_else(|| Rc::<str>::from(name)));
        self.names.extend(mapping.clone());
        *self.by_place.entry((owner, address, mapping.clone())).or_insert_with(|| {
            self.all.push(Page { owner, address, mapping, touched: [0; _], times: Vec::new() });
            self.all.len() - 1
        })
    }
}
