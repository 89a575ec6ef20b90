//! Branch prediction: gshare for conditional jumps, a table of targets for indirect ones, and a stack for returns.

const COUNTERS: usize = 1 << 16;
const HISTORY_BITS: u32 = 14;
const TARGETS: usize = 1 << 12;
const RETURNS: usize = 32;

pub(super) struct Predictor {
    /// From 0 to 3. The upper two mean "taken".
    counters: Box<[u8; COUNTERS]>,
    history: u64,
    targets: Box<[u64; TARGETS]>,
    /// A hash of the last two indirect targets.
    path: u64,
    returns: [u64; RETURNS],
    depth: usize,
}

#[expect(clippy::cast_possible_truncation, reason = "hashes are cut to an index")]
impl Predictor {
    pub(super) fn new() -> Self {
        Self {
            counters: Box::new([1; _]),
            history: 0,
            targets: Box::new([0; _]),
            path: 0,
            returns: [0; _],
            depth: 0,
        }
    }

    /// Like the others, it returns whether the prediction was wrong.
    #[inline(always)]
    pub(super) fn conditional(&mut self, ip: u64, is_taken: bool) -> bool {
        const NEXT: [[u8; 4]; 2] = [[0, 0, 1, 2], [1, 2, 3, 3]];
        let counter =
            &mut self.counters[(ip ^ self.history << (COUNTERS.ilog2() - HISTORY_BITS)) as usize % COUNTERS];
        self.history = self.history << 1 | u64::from(is_taken);
        (std::mem::replace(counter, NEXT[usize::from(is_taken)][usize::from(*counter & 3)]) >= 2) != is_taken
    }

    #[inline]
    pub(super) fn indirect(&mut self, ip: u64, target: u64) -> bool {
        let entry = &mut self.targets[(ip ^ self.path) as usize % TARGETS];
        self.path = (self.path << (TARGETS.ilog2() / 2) ^ target >> 2 ^ target >> 8) % TARGETS as u64;
        std::mem::replace(entry, target) != target
    }

    #[inline]
    pub(super) fn call(&mut self, return_address: u64) {
        self.depth = (self.depth + 1) % RETURNS;
        self.returns[self.depth] = return_address;
    }

    #[inline]
    pub(super) fn return_to(&mut self, target: u64) -> bool {
        let predicted = self.returns[self.depth];
        self.depth = (self.depth + RETURNS - 1) % RETURNS;
        predicted != target
    }
}
