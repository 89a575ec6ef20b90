//! The pages that were encoded lately.
//!
//! Short processes mostly take the same paths the same number of times, through the kernel and the
//! loader. A page whose counters are those of an earlier one is neither expanded nor encoded again.
//! Whole signatures are compared, never their hashes, and two generations bound the memory.

use std::mem;

use coverage_db::Encoded;
use rustc_hash::FxHashMap;

const GENERATION_SIZE: usize = 6 << 20;
const ENTRY_OVERHEAD: usize = 96;

#[derive(Default)]
pub(super) struct RecentPages {
    young: FxHashMap<Box<[u64]>, Encoded>,
    old: FxHashMap<Box<[u64]>, Encoded>,
    young_size: usize,
}

impl RecentPages {
    /// Lends `visit` the page with this signature. Returns whether there is one.
    pub(super) fn find(&mut self, signature: &[u64], visit: impl FnOnce(&Encoded)) -> bool {
        if let Some(encoded) = self.young.get(signature) {
            visit(encoded);
        } else if let Some((signature, encoded)) = self.old.remove_entry(signature) {
            visit(&encoded);
            self.insert(signature, encoded);
        } else {
            return false;
        }
        true
    }

    pub(super) fn insert(&mut self, signature: Box<[u64]>, encoded: Encoded) {
        if self.young_size > GENERATION_SIZE {
            mem::swap(&mut self.young, &mut self.old);
            self.young.clear();
            self.young_size = 0;
        }
        self.young_size += size_of_val(&*signature) + encoded.size() + ENTRY_OVERHEAD;
        self.young.insert(signature, encoded);
    }
}
