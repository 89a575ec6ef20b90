//! The first-level caches and the prediction of conditional jumps, which take most of the model's time. They
//! need nothing of the guest, so a thread runs a batch of uses through them while the machine goes on.

use std::ops::Range;
use std::sync::mpsc::{Receiver, Sender, channel};
use std::thread;

use super::Geometry;
use super::cache::Cache;
use super::predictor::Directions;

/// A fetch or an access, in one word since it goes from core to core. From the top: the 48 bits of its
/// address, how far its last byte is from its first, and flags.
#[derive(Clone, Copy, Default)]
pub(super) struct Use(u64);

impl Use {
    pub(super) const DATA: u8 = 1;
    /// It is the fetch of a conditional jump.
    pub(super) const CONDITIONAL: u8 = 2;
    pub(super) const TAKEN: u8 = 4;

    pub(super) fn new(address: u64, span: u8, flags: u8) -> Self {
        Self(address << 16 | u64::from(span) << 8 | u64::from(flags))
    }

    #[inline(always)]
    pub(super) fn moved_by(self, distance: u64) -> Self {
        Self(self.0.wrapping_add(distance << 16))
    }

    #[inline(always)]
    pub(super) fn turn_if(&mut self, turns: bool) {
        self.0 ^= u64::from(u8::from(turns) * Self::TAKEN);
    }

    #[inline(always)]
    pub(super) fn address(self) -> u64 {
        (self.0.cast_signed() >> 16).cast_unsigned()
    }

    #[inline(always)]
    pub(super) fn has(self, flag: u8) -> bool {
        self.0 & u64::from(flag) != 0
    }
}

/// Fewer uses are not worth waking the worker for.
pub(super) const BATCH: usize = 1 << 15;
/// For a batch, and for what one record may add to it.
pub(super) const ROOM: usize = BATCH + (1 << 10);

/// A line that was missing.
pub(super) struct Miss {
    pub(super) address: u64,
    /// That of its use.
    pub(super) index: usize,
    pub(super) is_data: bool,
    /// Whether that has missed already. It counts only once.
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
    pub(super) tag: Tag,
    pub(super) uses: Vec<Use>,
    pub(super) len: usize,
    pub(super) misses: Vec<Miss>,
    /// Whichever thread has time to spare has it.
    pub(super) directions: Option<Directions>,
}

impl Batch {
    pub(super) fn new(geometries: [Geometry; 2]) -> Self {
        let (tag, misses, directions) = Default::default();
        Self {
            caches: geometries.map(Cache::new),
            tag,
            uses: vec![Use::default(); ROOM],
            len: 0,
            misses,
            directions,
        }
    }

    /// Turns the uses into misses.
    pub(super) fn run(&mut self) {
        let (uses, tag) = (&self.uses[..std::mem::take(&mut self.len)], self.tag);
        for (index, &it) in uses.iter().enumerate() {
            let (cache, tagged) = (&mut self.caches[usize::from(it.has(Use::DATA))], tag.on(it.address()));
            let (first, last) =
                (tagged >> cache.line_bits, tagged.wrapping_add(it.0 >> 8 & 0xff) >> cache.line_bits);
            let has_missed = cache.misses(first);
            if has_missed | (first != last) {
                go_on((index, it), cache, first..last, has_missed, &mut self.misses);
            }
        }
        self.directions.iter_mut().for_each(|directions| directions.predict(uses));
    }
}

/// Notes a miss of a use's first line, and uses the lines after each of those.
#[inline(never)]
fn go_on(
    (index, it): (usize, Use),
    cache: &mut Cache,
    lines: Range<u64>,
    mut has_missed: bool,
    misses: &mut Vec<Miss>,
) {
    let (address, is_data) = (it.address(), it.has(Use::DATA));
    misses.extend(has_missed.then_some(Miss { address, index, is_data, is_repeat: false }));
    for (line, distance) in lines.zip(1u64..) {
        if cache.misses(line + 1) {
            let (address, is_repeat) =
                (address.wrapping_add(distance << cache.line_bits), std::mem::replace(&mut has_missed, true));
            misses.push(Miss { address, index, is_data, is_repeat });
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
