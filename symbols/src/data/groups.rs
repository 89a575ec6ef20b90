//! Numbers the names that differ only in their indices, and finds an access's number without writing its name.

use std::sync::Arc;

use rustc_hash::FxHashMap;

use super::roots::{Named, Root};
use super::types::{Folding, Kind, Types, Wanted};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct GroupId(u32);

impl GroupId {
    /// Dense, among those of one [`DataNames`](super::DataNames).
    pub fn index(self) -> usize {
        self.0 as usize
    }
}

/// An expression with its indices left out, such as `table[].key`.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Group {
    pub expression: String,
    pub type_name: Option<String>,
    pub function: Option<String>,
}

/// A root, with what is needed to look up many offsets in it.
pub(super) struct KeptRoot {
    pub(super) root: Root,
    number: usize,
    stride: Option<i64>,
    /// Offsets from here on are in no part of it.
    limit: u64,
    folding: Arc<Folding>,
}

#[derive(Default)]
pub(super) struct Groups {
    all: Vec<Group>,
    ids: FxHashMap<Group, GroupId>,
    roots: FxHashMap<Root, Arc<KeptRoot>>,
    /// By the root's number and the folded offset.
    known: FxHashMap<(usize, u64, Wanted), Option<GroupId>>,
}

impl Groups {
    pub(super) fn get(&self, id: GroupId) -> &Group {
        &self.all[id.index()]
    }

    pub(super) fn add(&mut self, group: Group) -> Option<GroupId> {
        let next = GroupId(self.all.len().try_into().ok()?);
        Some(*self.ids.entry(group).or_insert_with_key(|group| {
            self.all.push(group.clone());
            next
        }))
    }

    pub(super) fn of(&mut self, types: &Types, named: &Named) -> Option<GroupId> {
        if matches!(types.plain(named.id).kind, Kind::Reference(_)) {
            return None;
        }
        let (mut expression, mut depth) = (String::new(), 0usize);
        for letter in named.text.trim_start_matches("::").chars().take_while(|&letter| letter != '@') {
            depth = depth.saturating_sub(usize::from(letter == ']'));
            expression.extend((depth == 0).then_some(letter));
            depth += usize::from(letter == '[');
        }
        let function = named.function.as_deref().map(str::to_owned);
        self.add(Group { expression, type_name: types.spell(named.id, None), function })
    }

    pub(super) fn keep(&mut self, types: &Types, root: Root) -> Arc<KeptRoot> {
        let number = self.roots.len();
        let prepare = |root: &Root| {
            let limit = types.size(root.id).filter(|_| !types.is_open(root.id)).unwrap_or(u64::MAX);
            let (stride, folding) = (root.stride(types), types.folding(root.id));
            Arc::new(KeptRoot { root: root.clone(), number, stride, limit, folding })
        };
        self.roots.entry(root).or_insert_with_key(prepare).clone()
    }

    pub(super) fn at(
        &mut self,
        types: &Types,
        kept: &KeptRoot,
        offset: i64,
        wanted: Wanted,
    ) -> Option<GroupId> {
        let offset = kept.root.admit(offset)?;
        let offset = kept.stride.map_or(offset, |stride| offset.rem_euclid(stride)).cast_unsigned();
        if offset >= kept.limit {
            return None;
        }
        let key = (kept.number, kept.folding.fold(offset, wanted.size()), wanted);
        if let Some(&known) = self.known.get(&key) {
            return known;
        }
        let found =
            kept.root.name(types, key.1.cast_signed(), None, wanted).and_then(|it| self.of(types, &it));
        self.known.insert(key, found);
        found
    }
}
