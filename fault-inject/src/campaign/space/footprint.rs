//! The bytes that the selected instructions read and write, or consist of.

use std::collections::BTreeMap;

use coverage_db::{SpaceId, TableKey};
use guest::linux::ObserverError;
use guest::session::{Probe, Scene};
use rustc_hash::{FxHashMap, FxHashSet};
use tracer::{Approached, Budget, PAGE_SIZE, Stop, VirtualAddress};

use super::scope::{Filter, Scope};
use super::survey::{Slice, survey};
use crate::Error;
use crate::campaign::stage::{Queue, Stage};

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Kind {
    Data,
    Code,
}

/// `None` for the kernel's half, which all address spaces share.
type Owner = Option<SpaceId>;
/// A bit for each byte.
type Pages = FxHashMap<(Owner, u64), [u64; 64]>;

pub(super) struct Footprint(BTreeMap<Owner, Bytes>);

#[derive(Default)]
struct Bytes {
    /// For each run of them: how many come before it, and its address.
    runs: Vec<(u64, u64)>,
    count: u64,
}

impl Bytes {
    /// In ascending order.
    fn push(&mut self, address: u64) {
        if self.runs.last().is_none_or(|&(before, start)| start + (self.count - before) != address) {
            self.runs.push((self.count, address));
        }
        self.count += 1;
    }

    fn address(&self, index: u64) -> u64 {
        let (before, start) = self.runs[self.runs.partition_point(|&(before, _)| before <= index) - 1];
        start + (index - before)
    }
}

impl Footprint {
    /// Steps through every selected instruction for data, and through the first executions for code.
    pub(super) fn find(stage: &Stage, scope: &Scope, kind: Kind, jobs: usize) -> Result<Self, Error> {
        let mut seen = FxHashSet::default();
        let weigh = |table: TableKey, it: &Approached| {
            u64::from(kind == Kind::Data || seen.insert((table.space, it.label, it.offset, it.bytes)))
        };
        let (slices, _) = survey(stage, scope, weigh)?;
        let parts: Vec<_> = slices.chunks(slices.len().div_ceil(jobs).max(1)).collect();
        let found = Queue::share(&parts, jobs, |queue| {
            let mut pages = Pages::default();
            while let Some(&slices) = queue.take() {
                let (mut rehearsal, end) =
                    (stage.rehearsal(stage.command_start())?, slices[slices.len() - 1].moments.end);
                let mut tracker =
                    Tracker { kind, slices, filter: Filter::new(scope), pages: &mut pages, current: None };
                let ending = rehearsal.run(&mut tracker, Budget::at_least_to(end));
                stage.has_ended(&rehearsal, ending)?;
            }
            Ok(pages)
        })?;

        let mut pages = BTreeMap::new();
        for (key, words) in found.into_iter().flatten() {
            pages.entry(key).or_insert([0; 64]).iter_mut().zip(words).for_each(|(all, word)| *all |= word);
        }
        let mut owners = BTreeMap::<_, Bytes>::new();
        for ((owner, page), words) in pages {
            let (bytes, bits) = (owners.entry(owner).or_default(), words.into_iter().flat_map(bits_of));
            (0..).zip(bits).filter(|&(_, is_set)| is_set).for_each(|(offset, _)| bytes.push(page + offset));
        }
        Ok(Self(owners))
    }

    fn visible_in(&self, space: SpaceId) -> impl Iterator<Item = &Bytes> {
        [Some(space), None].into_iter().filter_map(|owner| self.0.get(&owner))
    }

    pub(super) fn bytes_in(&self, space: SpaceId) -> u64 {
        self.visible_in(space).map(|bytes| bytes.count).sum()
    }

    pub(super) fn address_in(&self, space: SpaceId, mut index: u64) -> u64 {
        let holds_it =
            |bytes: &&Bytes| index.checked_sub(bytes.count).inspect(|&rest| index = rest).is_none();
        self.visible_in(space).find(holds_it).expect("the index is below their number").address(index)
    }
}

fn bits_of(word: u64) -> impl Iterator<Item = bool> {
    (0..64).map(move |bit| word >> bit & 1 != 0)
}

struct Tracker<'a> {
    kind: Kind,
    /// Those that are still to be stepped through.
    slices: &'a [Slice],
    filter: Filter<'a>,
    pages: &'a mut Pages,
    /// If the attempt is selected: its address space, address and length.
    current: Option<(SpaceId, VirtualAddress, u64)>,
}

impl Tracker<'_> {
    fn add(&mut self, space: SpaceId, start: VirtualAddress, length: u64) {
        let owner = (start.0.cast_signed() >= 0).then_some(space);
        let mut done = 0;
        while done < length {
            let here = start + done;
            let offsets = here.page_offset()..PAGE_SIZE.min(here.page_offset() + length - done);
            let words = self.pages.entry((owner, here.page().0)).or_insert([0; 64]);
            done += offsets.end - offsets.start;
            offsets.for_each(|offset| {
                words[usize::try_from(offset / 64).expect("it is in a page")] |= 1 << (offset % 64)
            });
        }
    }
}

impl Probe for Tracker<'_> {
    fn see(&mut self, _: &Stop, _: &mut Scene) -> Result<(), ObserverError> {
        Ok(())
    }

    fn wanted_from(&mut self, scene: &mut Scene) -> u64 {
        while self.slices.first().is_some_and(|slice| slice.moments.end <= scene.machine.instructions()) {
            self.slices = &self.slices[1..];
        }
        self.slices.first().map_or(u64::MAX, |slice| slice.moments.start)
    }

    fn before_attempt(&mut self, next: &Approached, scene: &mut Scene) -> Result<bool, ObserverError> {
        let table = scene.observer.table();
        if self.filter.page(table, next.label, scene.observer)?.is_some_and(|selects| selects(next.offset)) {
            self.current = Some((table.space, scene.machine.ip(), next.bytes.as_slice().len() as u64));
            scene.machine.note_accesses();
        }
        Ok(false)
    }

    fn after_attempt(&mut self, has_completed: bool, scene: &mut Scene) {
        let Some((space, ip, length)) = self.current.take() else { return };
        let accesses = scene.machine.take_accesses();
        match self.kind {
            Kind::Data => accesses.into_iter().for_each(|(address, size)| self.add(space, address, size)),
            Kind::Code if has_completed => self.add(space, ip, length),
            Kind::Code => {}
        }
    }
}
