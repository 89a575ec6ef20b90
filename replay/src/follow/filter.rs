//! Choosing accesses by their address or their variable.

use std::ops::Range;

use rustc_hash::FxHashMap;
use tracer::{Access, Ran};

use super::{SiteId, VariableId, View};

/// An access passes if it has a byte in one of the ranges or is to one of the variables, or if there are neither.
#[derive(Clone, Default)]
pub struct AccessFilter {
    pub addresses: Vec<Range<u64>>,
    /// As traces name them: `count`, `table[3].key`, `xy->max_y`. `[]` stands for any index.
    pub variables: Vec<String>,
}

impl AccessFilter {
    pub fn is_empty(&self) -> bool {
        self.addresses.is_empty() && self.variables.is_empty()
    }
}

pub(crate) struct Sieve {
    pub(crate) filter: AccessFilter,
    /// Whether some element of each may be wanted.
    verdicts: FxHashMap<VariableId, bool>,
}

impl Sieve {
    /// `None` if everything would pass.
    pub(crate) fn new(filter: &AccessFilter) -> Option<Self> {
        (!filter.is_empty()).then(|| Self { filter: filter.clone(), verdicts: FxHashMap::default() })
    }

    /// For an access of one element.
    pub(crate) fn passes(&mut self, view: &mut View, ran: &Ran, site: SiteId, access: &Access) -> bool {
        let end = access.address.saturating_add(access.size.into());
        if self.filter.addresses.iter().any(|range| range.start < end && access.address < range.end) {
            return true;
        }
        if self.filter.variables.is_empty() {
            return false;
        }
        let (global, own) = (view.global_variable(access.address), view.operand_variable(ran, site, access));
        let is_wanted = |name: &str| self.filter.variables.iter().any(|wanted| overlap(wanted, name));
        let mut may_be = |variable: Option<VariableId>, view: &View| {
            variable.is_some_and(|it| {
                *self.verdicts.entry(it).or_insert_with(|| is_wanted(&view.data.group(it).expression))
            })
        };
        may_be(global, view) && view.global(access).is_none_or(|datum| is_wanted(&datum.expression))
            || may_be(own, view)
                && view.datum(ran, site, access).is_some_and(|datum| is_wanted(&datum.expression))
    }
}

/// Whether one expression is the other, or a member or an element of it.
fn overlap(first: &str, second: &str) -> bool {
    let steps =
        |expression: &'_ str| expression.replace('[', ".[").split('.').map(str::to_owned).collect::<Vec<_>>();
    let is_any_index = |step: &str, other: &str| {
        step.strip_prefix("[]").is_some_and(|rest| other.split_once(']').is_some_and(|it| it.1 == rest))
    };
    steps(first).iter().zip(&steps(second)).all(|(a, b)| a == b || is_any_index(a, b) || is_any_index(b, a))
}

#[cfg(test)]
mod tests {
    use super::overlap;

    #[test]
    fn a_variable_overlaps_its_parts_but_not_what_it_points_to() {
        for (a, b) in [
            ("t", "t[3].key"),
            ("t[].key", "t[3].key"),
            ("t[3].key", "t[]"),
            ("p->a", "p->a.b"),
            ("t[]->a", "t[1]->a"),
        ] {
            assert!(overlap(a, b) && overlap(b, a), "{a} {b}");
        }
        for (a, b) in [
            ("t", "table"),
            ("t[2]", "t[3].key"),
            ("t[].key", "t[3].value"),
            ("p", "p->a"),
            ("p", "*p"),
            ("t[]", "t[1]->a"),
        ] {
            assert!(!overlap(a, b) && !overlap(b, a), "{a} {b}");
        }
    }
}
