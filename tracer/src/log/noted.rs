//! The accesses that Rust makes for the guest: those of steps, emulated instructions and interrupts.

use std::ops::Range;

use super::Access;

#[derive(Default)]
pub(crate) struct Notes {
    /// Each with where its value is.
    list: Vec<(Access<'static>, Range<usize>)>,
    values: Vec<u8>,
    /// How many of them stand even if the attempt faults.
    settled: usize,
}

impl Notes {
    pub(crate) fn bytes(&self) -> usize {
        size_of_val(&self.list[..]) + self.values.len()
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.list.is_empty()
    }

    pub(crate) fn add(&mut self, access: Access<'static>, value: &[u8]) {
        let is_read_of_it = |(read, _): &(Access, _)| {
            !read.is_write
                && (read.address, read.size, read.count) == (access.address, access.size, access.count)
        };
        let rewrites = access.is_write && self.list[self.settled..].last().is_some_and(is_read_of_it);
        self.list.push((Access { rewrites, ..access }, self.values.len()..self.values.len() + value.len()));
        self.values.extend_from_slice(value);
    }

    /// Call when an element of a string or a gather is done.
    pub(crate) fn settle(&mut self) {
        self.settled = self.list.len();
    }

    /// Call when the CPU has entered a handler.
    pub(crate) fn settle_as_automatic(&mut self) {
        self.list[self.settled..].iter_mut().for_each(|(access, _)| access.is_automatic = true);
        self.settle();
    }

    /// Call when the attempt has faulted.
    pub(crate) fn drop_unsettled(&mut self) {
        self.list.truncate(self.settled);
    }

    pub(crate) fn clear(&mut self) {
        self.list.clear();
        self.values.clear();
        self.settled = 0;
    }

    /// Empties `other`, and returns where its accesses now are.
    pub(super) fn append(&mut self, other: &mut Self) -> Range<usize> {
        let (first, start) = (self.list.len(), self.values.len());
        self.list.extend(
            other.list.drain(..).map(|(access, value)| (access, start + value.start..start + value.end)),
        );
        self.values.append(&mut other.values);
        other.clear();
        first..self.list.len()
    }

    pub(super) fn get(&self, index: usize) -> Access<'_> {
        let (access, value) = &self.list[index];
        Access { value: &self.values[value.clone()], ..*access }
    }
}
