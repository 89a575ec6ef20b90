//! The first-level caches and the prediction of conditional jumps, which take most of the model's time. They
//! need nothing of the guest, so a thread runs a batch of uses through them while the machine goes on.

use std::ops::Range;
use std::sync::mpsc::{Receiver, Sender, channel};
use std::thread;

use super::Geometry;
use super::cache::Cache;
use super::predictor::Directions;

/// A fetch or an access.
#[derive(Clone, Copy, Default)]
pub(super) struct Use {
    pub(super) address: u64,
    /// That of the profile, which its misses go to.
    pub(super) row: u32,
    pub(super) shape: Shape,
}

#[derive(Clone, Copy, Default)]
#[repr(align(4))]
pub(super) struct Shape {
    /// How far the last byte is from the first.
    pub(super) span: u16,
    pub(super) kind: Kind,
    pub(super) is_taken: bool,
}

#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub(super) enum Kind {
    #[default]
    Fetch,
    /// The fetch of a conditional jump.
    Conditional,
    /// It misses only once, however many lines it is in.
    Element,
    Elements,
}

/// Room for a batch, and for what one record may add to it.
pub(super) struct Uses {
    pub(super) room: Vec<Use>,
    pub(super) len: usize,
}

impl Uses {
    /// Fewer are not worth waking the worker for.
    pub(super) const BATCH: usize = 1 << 14;

    pub(super) fn new() -> Self {
        Self { room: vec![Use::default(); Self::BATCH + (1 << 10)], len: 0 }
    }
}

/// A line that was missing.
pub(super) struct Miss {
    pub(super) address: u64,
    pub(super) row: u32,
    pub(super) is_data: bool,
    /// Whether its use has missed already.
    pub(super) is_repeat: bool,
}

/// Keeps the lower half of one address space apart from those of the others.
#[derive(Clone, Copy, Default)]
pub(super) struct Tag(u64);

impl Tag {
    pub(super) fn of(space: coverage_db::SpaceId) -> Self {
        Self(u64::from(space.0 & 0xffff) << 47)
    }

    #[inline(always)]
    pub(super) fn on(self, address: u64) -> u64 {
        // The upper half has all those bits anyway.
        address | self.0
    }
}

pub(super) struct Batch {
    /// For instructions, and for data.
    caches: [Cache; 2],
    /// Whichever thread has time to spare has it.
    pub(super) directions: Option<Directions>,
    pub(super) tag: Tag,
    pub(super) uses: Uses,
    pub(super) misses: Vec<Miss>,
}

impl Batch {
    pub(super) fn new(geometries: [Geometry; 2]) -> Self {
        let (tag, misses, directions) = Default::default();
        Self { caches: geometries.map(Cache::new), directions, tag, uses: Uses::new(), misses }
    }

    /// Turns the uses into misses.
    pub(super) fn run(&mut self) {
        let (uses, tag) = (&self.uses.room[..std::mem::take(&mut self.uses.len)], self.tag);
        for it in uses {
            let (cache, tagged) = (&mut self.caches[usize::from(it.is_data())], tag.on(it.address));
            let (first, last) =
                (tagged >> cache.line_bits, tagged.wrapping_add(it.shape.span.into()) >> cache.line_bits);
            let has_missed = cache.misses(first);
            if has_missed | (first != last) {
                it.go_on(cache, first..last, has_missed, &mut self.misses);
            }
        }

        self.directions.iter_mut().for_each(|directions| directions.predict(uses));
    }
}

impl Use {
    #[inline(always)]
    fn is_data(&self) -> bool {
        matches!(self.shape.kind, Kind::Element | Kind::Elements)
    }

    /// Notes a miss of its first line, and uses the lines after each of those.
    #[inline(never)]
    fn go_on(&self, cache: &mut Cache, lines: Range<u64>, mut has_missed: bool, misses: &mut Vec<Miss>) {
        let (Self { address, row, shape }, is_data) = (*self, self.is_data());
        misses.extend(has_missed.then_some(Miss { address, row, is_data, is_repeat: false }));
        for (line, distance) in lines.zip(1u64..) {
            if cache.misses(line + 1) {
                let is_repeat = std::mem::replace(&mut has_missed, true) && shape.kind != Kind::Elements;
                misses.push(Miss {
                    address: address.wrapping_add(distance << cache.line_bits),
                    row,
                    is_data,
                    is_repeat,
                });
            }
        }
    }
}

/// It ends when this is dropped.
pub(super) struct Worker {
    batches: Sender<Batch>,
    done: Receiver<Batch>,
}

impl Worker {
    /// `None` on a host with one core, or with no thread to spare.
    pub(super) fn start() -> Option<Self> {
        thread::available_parallelism().ok().filter(|cores| cores.get() > 1)?;
        let ((batches, to_run), (finished, done)) = (channel::<Batch>(), channel());
        let work = move || {
            to_run.into_iter().try_for_each(|mut batch| {
                batch.run();
                finished.send(batch).ok()
            })
        };
        thread::Builder::new().spawn(work).ok().map(|_| Self { batches, done })
    }

    pub(super) fn give(&self, batch: Batch) {
        assert!(self.batches.send(batch).is_ok(), "the thread lives as long as this");
    }

    /// Also returns whether it had to be waited for.
    pub(super) fn take(&self) -> (Batch, bool) {
        let wait = |_| (self.done.recv().expect("the thread lives as long as this"), true);
        self.done.try_recv().map_or_else(wait, |batch| (batch, false))
    }
}
