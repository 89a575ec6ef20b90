//! A function's variables, in its blocks and its inlined calls, and which of them a name reaches at an address.

use std::ops::Range;
use std::sync::Arc;

use super::entries::Entry;
use super::locations::Locations;
use super::statics::{Storage, storage};
use super::types::TypeId;

/// Bad data can nest without end.
const MAX_DEPTH: usize = 128;
const MAX_BLOCKS: usize = 1 << 16;

pub(super) struct Local {
    pub(super) name: Arc<str>,
    pub(super) id: Option<TypeId>,
    pub(super) locations: Locations,
    /// If it is static.
    pub(super) storage: Option<Storage>,
}

struct Scope {
    parent: Option<usize>,
    ranges: Vec<Range<u64>>,
    /// The function whose source it is in, which may be an inlined one.
    function: Option<Arc<str>>,
    locals: Vec<Local>,
}

#[derive(Default)]
pub(super) struct Scopes {
    all: Vec<Scope>,
    blocks: usize,
}

#[derive(Clone, Copy)]
pub(super) struct Visible<'a> {
    pub(super) local: &'a Local,
    pub(super) function: &'a Option<Arc<str>>,
    /// Tells scopes apart.
    pub(super) scope: usize,
}

impl Scopes {
    pub(super) fn read(function: &Entry) -> Self {
        let mut scopes = Self::default();
        scopes.add(function, None, 0);
        // With some left out, a name could be hidden without its being known.
        if scopes.blocks > MAX_BLOCKS { Self::default() } else { scopes }
    }

    fn add(&mut self, entry: &Entry, parent: Option<usize>, depth: usize) {
        let function = match parent {
            Some(parent) if entry.tag() == gimli::DW_TAG_lexical_block => self.all[parent].function.clone(),
            _ => entry.name().map(Arc::from),
        };
        self.all.push(Scope { parent, ranges: entry.ranges(), function, locals: Vec::new() });
        self.fill(entry, self.all.len() - 1, depth);
    }

    fn fill(&mut self, entry: &Entry, scope: usize, depth: usize) {
        self.blocks += if depth > MAX_DEPTH { MAX_BLOCKS } else { 1 };
        if self.blocks > MAX_BLOCKS {
            return;
        }
        for child in entry.children() {
            let has_code = child.has(gimli::DW_AT_low_pc) || child.has(gimli::DW_AT_ranges);
            match child.tag() {
                gimli::DW_TAG_lexical_block if !has_code => self.fill(&child, scope, depth + 1),
                gimli::DW_TAG_lexical_block | gimli::DW_TAG_inlined_subroutine => {
                    self.add(&child, Some(scope), depth + 1)
                }
                _ => self.all[scope].locals.extend(local(&child)),
            }
        }
        // A copy leaves out its statics and what was optimised away, whose names still hide others.
        for declared in entry.origin().iter().flat_map(Entry::children) {
            let locals = &mut self.all[scope].locals;
            if let Some(left_out) =
                local(&declared).filter(|it| locals.iter().all(|known| known.name != it.name))
            {
                locals.push(Local { locations: Locations::default(), ..left_out });
            }
        }
    }

    /// From the innermost scope out, with those that are hidden.
    pub(super) fn around(&self, address: u64) -> Vec<Visible<'_>> {
        let innermost =
            self.all.iter().rposition(|scope| scope.ranges.iter().any(|range| range.contains(&address)));
        let chain = std::iter::successors(innermost, |&scope| self.all[scope].parent);
        let of_scope = |scope: usize| {
            let Scope { function, locals, .. } = &self.all[scope];
            locals.iter().map(move |local| Visible { local, function, scope })
        };
        chain.flat_map(of_scope).collect()
    }
}

/// Whether the name of `all[index]` means that variable, in the function that it is of.
pub(super) fn is_reached(all: &[Visible], index: usize) -> bool {
    let ours = all[index];
    let hides = |(position, other): (usize, &Visible)| {
        position != index
            && (position < index || other.scope == ours.scope)
            && other.local.name == ours.local.name
            && other.function == ours.function
    };
    !all.iter().enumerate().any(hides)
}

fn local(entry: &Entry) -> Option<Local> {
    let is_variable = matches!(entry.tag(), gimli::DW_TAG_variable | gimli::DW_TAG_formal_parameter);
    if !is_variable || entry.has(gimli::DW_AT_declaration) {
        return None;
    }
    Some(Local {
        name: entry.name()?.into(),
        id: entry.type_id(),
        locations: Locations::read(entry, gimli::DW_AT_location),
        storage: storage(entry),
    })
}
