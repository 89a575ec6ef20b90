//! Sets and maps of address ranges, as sorted vectors.

use std::cmp::Reverse;
use std::ops::Range;

#[derive(Debug, Default)]
pub(crate) struct RangeSet(Vec<Range<u64>>);

impl RangeSet {
    pub(crate) fn contains(&self, address: u64) -> bool {
        let index = self.0.partition_point(|range| range.end <= address);
        self.0.get(index).is_some_and(|range| range.start <= address)
    }

    pub(crate) fn into_vec(self) -> Vec<Range<u64>> {
        self.0
    }
}

impl FromIterator<Range<u64>> for RangeSet {
    fn from_iter<Ranges: IntoIterator<Item = Range<u64>>>(ranges: Ranges) -> Self {
        let mut ranges: Vec<_> = ranges.into_iter().filter(|range| !range.is_empty()).collect();
        ranges.sort_by_key(|range| range.start);
        ranges.dedup_by(|next, kept| {
            let touches = next.start <= kept.end;
            if touches {
                kept.end = kept.end.max(next.end);
            }
            touches
        });
        Self(ranges)
    }
}

/// Gives each address to one of the numbered things that cover it: the one that starts last, then
/// the shortest, then the one with the lowest number.
#[derive(Debug, Default)]
pub(crate) struct Owners(Vec<(Range<u64>, usize)>);

impl Owners {
    pub(crate) fn at(&self, address: u64) -> Option<usize> {
        let index = self.0.partition_point(|(range, _)| range.end <= address);
        self.0.get(index).filter(|(range, _)| range.start <= address).map(|&(_, owner)| owner)
    }
}

impl FromIterator<(Range<u64>, usize)> for Owners {
    fn from_iter<Claims: IntoIterator<Item = (Range<u64>, usize)>>(claims: Claims) -> Self {
        let mut claims: Vec<_> = claims.into_iter().collect();
        claims.sort_by_key(|(range, owner)| (range.start, Reverse(range.end), Reverse(*owner)));
        let mut pieces = Vec::with_capacity(claims.len());
        let mut open: Vec<(u64, usize)> = Vec::new();
        let mut done = 0;
        // The last claim only closes those that are still open.
        for (range, owner) in claims.into_iter().chain([(u64::MAX..u64::MAX, 0)]) {
            while let Some(&(end, open_owner)) = open.last() {
                let piece = done..end.min(range.start);
                if !piece.is_empty() {
                    done = piece.end;
                    pieces.push((piece, open_owner));
                }
                if end > range.start {
                    break;
                }
                open.pop();
            }
            done = range.start;
            open.push((range.end, owner));
        }
        Self(pieces)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn sets_and_owners_agree_with_a_plain_search() {
        let mut random = fastrand::Rng::with_seed(1);
        for _ in 0..500 {
            let claims: Vec<_> =
                (0..random.usize(..8)).map(|owner| (random.u64(..30)..random.u64(..30), owner)).collect();
            let owners: Owners = claims.iter().cloned().collect();
            let set: RangeSet = claims.iter().map(|(range, _)| range.clone()).collect();
            for address in 0..31 {
                let covering = claims.iter().filter(|(range, _)| range.contains(&address));
                let best = covering.min_by_key(|(range, owner)| (Reverse(range.start), range.end, *owner));
                assert_eq!(owners.at(address), best.map(|&(_, owner)| owner), "{address} in {claims:?}");
                assert_eq!(set.contains(address), best.is_some(), "{address} in {claims:?}");
            }
        }
    }
}
