//! What each counter counts. It only grows, so harvests can read it on other threads meanwhile.

use std::io;
use std::marker::PhantomData;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering};

use super::{CodeLabel, Executed};
use crate::mapping::Mapping;
use crate::runtime::layout::{COUNTERS, HOT_COUNTERS};

const PATH_STEPS: usize = 1 << 23;

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Counter(pub(crate) u32);

#[derive(Clone, Copy)]
pub(crate) struct PathStep {
    pub(crate) instruction: Executed,
    /// Whether the path goes on at this jump's target.
    pub(crate) taken: bool,
}

/// The first instructions of a path.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) struct Prefix {
    pub(crate) label: CodeLabel,
    pub(crate) path: u32,
    pub(crate) len: u16,
    /// Whether the last one jumped the other way than the path does.
    pub(crate) turns_off: bool,
}

/// A list with one writer, whose items never move.
struct Log<T> {
    memory: Mapping,
    capacity: usize,
    len: AtomicUsize,
    items: PhantomData<T>,
}

impl<T: Copy> Log<T> {
    fn new(capacity: usize) -> io::Result<Self> {
        let memory = Mapping::data(capacity * size_of::<T>())?;
        Ok(Self { memory, capacity, len: AtomicUsize::new(0), items: PhantomData })
    }

    /// # Safety
    ///
    /// No other thread may push.
    unsafe fn push(&self, item: T) -> usize {
        let index = self.len.load(Ordering::Relaxed);
        assert!(index < self.capacity, "room is checked before each translation");
        // SAFETY: the place is in the mapping, and no reader looks at it before `len` grows.
        unsafe { self.memory.start().cast::<T>().add(index).write(item) };
        self.len.store(index + 1, Ordering::Release);
        index
    }

    fn items(&self) -> &[T] {
        // SAFETY: the first `len` items have been written, and never change.
        unsafe { std::slice::from_raw_parts(self.memory.start().cast(), self.len.load(Ordering::Acquire)) }
    }

    fn room(&self) -> usize {
        self.capacity - self.items().len()
    }
}

pub(crate) struct Catalog {
    /// Tells it from every other catalog of this process.
    pub(super) serial: u64,
    steps: Log<PathStep>,
    hot: Log<Prefix>,
    cold: Log<Prefix>,
}

impl Catalog {
    #[inline]
    pub(crate) fn prefix(&self, Counter(number): Counter) -> Prefix {
        match (number as usize).checked_sub(HOT_COUNTERS) {
            Some(cold) => self.cold.items()[cold],
            None => self.hot.items()[number as usize],
        }
    }

    pub(crate) fn step(&self, index: u32) -> PathStep {
        self.steps.items()[index as usize]
    }

    /// The path that starts at `index`, and whatever follows it.
    pub(super) fn path(&self, index: u32) -> &[PathStep] {
        &self.steps.items()[index as usize..]
    }

    /// Each instruction, and whether it jumped.
    pub(super) fn instructions(&self, prefix: Prefix) -> impl Iterator<Item = (&Executed, bool)> {
        let steps = &self.steps.items()[prefix.path as usize..][..prefix.len.into()];
        let turn = if prefix.turns_off { steps.len() - 1 } else { usize::MAX };
        steps.iter().enumerate().map(move |(index, step)| (&step.instruction, step.taken != (index == turn)))
    }

    pub(crate) fn hot_counters(&self) -> usize {
        self.hot.items().len()
    }

    pub(crate) fn cold_counters(&self) -> usize {
        self.cold.items().len()
    }
}

/// The one handle that can add to a catalog.
pub(crate) struct CatalogWriter(Arc<Catalog>);

impl CatalogWriter {
    pub(crate) fn new() -> io::Result<Self> {
        static CREATED: AtomicU64 = AtomicU64::new(0);
        let serial = CREATED.fetch_add(1, Ordering::Relaxed);
        let (steps, hot) = (Log::new(PATH_STEPS)?, Log::new(HOT_COUNTERS)?);
        Ok(Self(Arc::new(Catalog { serial, steps, hot, cold: Log::new(COUNTERS - HOT_COUNTERS)? })))
    }

    pub(crate) fn catalog(&self) -> &Arc<Catalog> {
        &self.0
    }

    pub(crate) fn has_room(&self, items: usize) -> bool {
        self.0.steps.room().min(self.0.hot.room()).min(self.0.cold.room()) >= items
    }

    pub(crate) fn add_path(&mut self, steps: impl Iterator<Item = PathStep>) -> u32 {
        let start = self.0.steps.items().len() as u32;
        // SAFETY: there is one writer, and it is borrowed exclusively.
        steps.for_each(|step| _ = unsafe { self.0.steps.push(step) });
        start
    }

    pub(crate) fn add_hot_counter(&mut self, prefix: Prefix) -> Counter {
        // SAFETY: as above.
        Counter(unsafe { self.0.hot.push(prefix) } as u32)
    }

    pub(crate) fn add_cold_counter(&mut self, prefix: Prefix) -> Counter {
        // SAFETY: as above.
        Counter((HOT_COUNTERS + unsafe { self.0.cold.push(prefix) }) as u32)
    }
}
