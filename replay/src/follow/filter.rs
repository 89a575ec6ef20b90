//! Choosing accesses by their address or their variable.

use std::ops::Range;

use symbols::{DataNames, Watch, Watcher};
use tracer::{Access, Ran};

use super::data::{seen_in, slot};
use super::{ModuleIndex, SiteId, View};

/// An access passes if it has a byte in one of the ranges or of one of the variables, or if there are neither.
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
    addresses: Vec<Range<u64>>,
    watchers: Watchers,
    /// By site.
    watches: Vec<Option<Watch>>,
}

struct Watchers {
    variables: Vec<String>,
    by_module: Vec<Option<Watcher>>,
}

impl Watchers {
    #[inline]
    fn of(&mut self, module: ModuleIndex, names: &DataNames) -> &Watcher {
        slot(&mut self.by_module, module).get_or_insert_with(|| Watcher::new(names, &self.variables))
    }
}

impl Sieve {
    /// `None` if everything would pass.
    pub(crate) fn new(filter: &AccessFilter) -> Option<Self> {
        (!filter.is_empty()).then(|| Self {
            addresses: filter.addresses.clone(),
            watchers: Watchers { variables: filter.variables.clone(), by_module: Vec::new() },
            watches: Vec::new(),
        })
    }

    pub(crate) fn has_variables(&self) -> bool {
        !self.watchers.variables.is_empty()
    }

    /// For an access of one element.
    pub(crate) fn passes(&mut self, view: &mut View, ran: &Ran, site: SiteId, access: &Access) -> bool {
        let end = access.address.saturating_add(access.size.into());
        self.addresses.iter().any(|range| range.start < end && access.address < range.end)
            || self.has_variables()
                && (self.has_static(view, access) || self.is_watched(view, ran, site, access))
    }

    fn has_static(&mut self, view: &mut View, access: &Access) -> bool {
        let Some((module, address)) = view.in_module(access.address) else { return false };
        let names = view.known.data.names(&view.known.code, module);
        self.watchers.of(module, names).has_static(names, address, access.size.into())
    }

    fn is_watched(&mut self, view: &mut View, ran: &Ran, id: SiteId, access: &Access) -> bool {
        let site = &view.known.code[id];
        let names = view.known.data.names(&view.known.code, site.module);
        let watch = slot(&mut self.watches, id.index()).get_or_insert_with(|| {
            let bytes = site.bytes.as_ref().map_or(&[][..], |bytes| bytes.as_slice());
            self.watchers.of(site.module, names).watch(names, site.symbol_address, bytes)
        });
        !watch.is_empty() && seen_in(ran, site, access).is_some_and(|seen| watch.has(names, &seen))
    }
}
