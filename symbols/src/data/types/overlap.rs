//! Tells whether some bytes of an object overlap one of its parts.

use std::ops::Range;

use super::parts::MAX_VISITS;
use super::{Kind, Member, TypeId, Types};
use crate::data::expression::Hop;

impl Types {
    /// Whether the part that `hops` lead to has one of the `bytes`, which count from the object's start.
    pub(crate) fn overlaps(&self, id: TypeId, hops: &[Hop], bytes: Range<i64>) -> bool {
        Search { types: self, visits: 0 }.object(id, hops, bytes)
    }

    /// The same for a row of `element`s without ends, in which the first hop is an index.
    pub(crate) fn overlaps_in_row(&self, element: TypeId, hops: &[Hop], bytes: Range<i64>) -> bool {
        Search { types: self, visits: 0 }.row(element, hops, bytes)
    }
}

struct Search<'a> {
    types: &'a Types,
    visits: usize,
}

fn signed(number: u64) -> i64 {
    number.try_into().unwrap_or(i64::MAX)
}

fn counted_from(bytes: &Range<i64>, start: i64) -> Range<i64> {
    bytes.start.saturating_sub(start)..bytes.end.saturating_sub(start)
}

impl Search<'_> {
    fn size(&self, id: TypeId) -> i64 {
        self.types.size(id).map_or(0, signed)
    }

    fn object(&mut self, id: TypeId, hops: &[Hop], bytes: Range<i64>) -> bool {
        let size = if self.types.is_open(id) { i64::MAX } else { self.size(id) };
        let bytes = bytes.start.max(0)..bytes.end.min(size);
        if bytes.is_empty() || self.visits >= MAX_VISITS {
            return false;
        }
        self.visits += 1;
        match (&self.types.plain(id).kind, hops) {
            (_, []) => true,
            (Kind::Array { element, .. }, _) => self.row(*element, hops, bytes),
            (Kind::Record { members, .. }, _) => members
                .iter()
                .enumerate()
                .any(|(index, member)| self.member(member, index + 1 == members.len(), hops, &bytes)),
            _ => false,
        }
    }

    fn member(&mut self, member: &Member, is_last: bool, hops: &[Hop], bytes: &Range<i64>) -> bool {
        let rest = match (&member.name, hops) {
            (Some(own), [Hop::Name(name), rest @ ..]) if own == name => rest,
            (None, _) => hops,
            _ => return false,
        };
        let bytes = counted_from(bytes, signed(member.first_bit / 8));
        if let Some(bits) = member.bits {
            let size = signed(bits.saturating_add(member.first_bit % 8).div_ceil(8));
            return rest.is_empty() && bytes.start < size && bytes.end > 0;
        }
        // An empty array before other members only marks a place.
        let end = if is_last { bytes.end } else { bytes.end.min(self.size(member.id)) };
        self.object(member.id, rest, bytes.start..end)
    }

    fn row(&mut self, element: TypeId, hops: &[Hop], bytes: Range<i64>) -> bool {
        let (wanted, rest) = match hops {
            [Hop::Elements(wanted), rest @ ..] => (wanted.clone(), rest),
            [Hop::Target, rest @ ..] => (0..1, rest),
            _ => return false,
        };
        let stride = self.size(element).max(1);
        let first = bytes.start.div_euclid(stride).max(wanted.start);
        let end = (bytes.end.saturating_sub(1).div_euclid(stride) + 1).min(wanted.end);
        // If there are more than two, the second is covered whole.
        (first..end)
            .take(2)
            .any(|index| self.object(element, rest, counted_from(&bytes, index.saturating_mul(stride))))
    }
}
