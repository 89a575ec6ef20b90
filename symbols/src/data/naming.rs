//! Names values and addresses at one instruction, by matching their sums with those of the variables.

use std::sync::Arc;

use super::Module;
use super::globals::Global;
use super::locations::{Frame, Piece, Place};
use super::machine::{Extensions, STACK_POINTER, Sum, Unknown};
use super::roots::{Named, Reach, Root, plus};
use super::scopes::{Visible, is_reached};
use super::statics::Storage;
use super::types::{Index, Wanted};

/// How many loads a name may stand for, as `a->b->c` does for two.
pub(super) const MAX_LOADS: usize = 4;

pub(super) struct View<'a> {
    pub(super) module: &'a Module,
    pub(super) extensions: &'a Extensions,
    pub(super) frame: Frame<'a>,
    pub(super) address: u64,
    pub(super) variables: Vec<Visible<'a>>,
    /// For an instruction that writes to memory, the address after it.
    pub(super) after_store: Option<u64>,
}

/// An object that an address may lie in, and where it starts.
pub(super) struct Anchor {
    pub(super) root: Root,
    pub(super) start: Sum,
}

/// The names of the variables in scope, with the address of those that are static.
pub(super) struct Hiding(Vec<(Arc<str>, Option<u64>)>);

impl Hiding {
    /// How to write `global`, if there is a way.
    pub(super) fn root(&self, global: &Global) -> Option<Root> {
        let root = global.root()?;
        match self.0.iter().find(|(name, _)| **name == global.name) {
            Some((_, address)) if *address != Some(global.address) => {
                root.function.is_none().then(|| Root { text: format!("::{}", root.text), ..root })
            }
            _ => Some(root),
        }
    }
}

impl<'a> View<'a> {
    pub(super) fn hiding(&self) -> Hiding {
        let address = |storage| match storage {
            Storage::Address(address) => Some(address),
            Storage::ThreadLocal(offset) => Some(offset.wrapping_sub(self.module.image.thread_block?)),
        };
        Hiding(
            self.variables
                .iter()
                .map(|it| (it.local.name.clone(), it.local.storage.and_then(address)))
                .collect(),
        )
    }

    /// The pieces of all variables, each with its variable's index.
    pub(super) fn pieces(&self) -> impl Iterator<Item = (usize, &'a Piece)> {
        let of_variable = |(index, it): (usize, &Visible<'a>)| {
            it.local.locations.at(self.address).iter().map(move |piece| (index, piece))
        };
        self.variables.iter().enumerate().flat_map(of_variable)
    }

    fn root(&self, index: usize) -> Option<Root> {
        let Visible { local, function, .. } = self.variables[index];
        let id = local.id.filter(|_| is_reached(&self.variables, index))?;
        Some(Root { text: local.name.to_string(), function: function.clone(), id, reach: Reach::Itself })
    }

    /// The variable, or the member of it, that is exactly this piece; and its size.
    pub(super) fn name_piece(&self, index: usize, piece: &Piece) -> Option<(Named, u64)> {
        let (root, types) = (self.root(index)?, &self.module.types);
        let bytes = piece.bytes.clone().or_else(|| Some(0..types.size(root.id)?))?;
        let size = bytes.end - bytes.start;
        let named = root.name(types, bytes.start.try_into().ok()?, None, Wanted::Bytes(size))?;
        // An array that is not in memory has no runs.
        (size > 0 && named.is_exact && named.count.is_none()).then_some((named, size))
    }

    /// The value of a piece that is not in memory.
    fn value(&self, piece: &Piece) -> Option<Sum> {
        match &piece.place {
            Place::Register(number) => self.frame.register(*number),
            Place::Computed(operators) => self.frame.evaluate(operators),
            Place::Memory(_) => None,
        }
    }

    /// Whatever has a value and size that `suits`, and a name: first variables, then what was loaded or stored.
    pub(super) fn holders(
        &self,
        suits: impl Fn(Sum, u64) -> bool,
        is_pointer: bool,
        loads: usize,
    ) -> Vec<(Named, Sum)> {
        let mut found = Vec::new();
        for (index, piece) in self.pieces() {
            let whole = || self.module.types.size(self.variables[index].local.id?);
            if let Some(value) = self.value(piece)
                && let Some(size) = piece.bytes.as_ref().map(|bytes| bytes.end - bytes.start).or_else(whole)
                && size <= 16
                && suits(value, size)
            {
                found.extend(self.name_piece(index, piece).map(|(named, _)| (named, value)));
            }
        }
        let contents = self.frame.state.contents().filter(|it| loads > 0 && suits(it.value, it.size));
        for content in contents.take(3) {
            let wanted = if is_pointer { Wanted::Pointer } else { Wanted::Bytes(content.size) };
            let named =
                self.name_at(content.address, &self.anchors(content.address, loads - 1), wanted, loads - 1);
            found.extend(named.filter(|named| named.is_exact).map(|named| (named, content.value)));
        }
        found
    }

    /// The variables that are in memory, from the innermost scope out.
    pub(super) fn objects(&self) -> Vec<Anchor> {
        let in_memory = |(index, piece): (usize, &Piece)| {
            let Place::Memory(operators) = &piece.place else { return None };
            let local = self.variables[index].local;
            // A store that ends a variable's stay in a slot is that of the slot's next user.
            let stays = self.after_store.is_none_or(|next| local.locations.at(next).contains(piece));
            let start = self.frame.evaluate(operators).filter(|_| piece.bytes.is_none() && stays)?;
            Some((index, start, self.module.types.size(local.id?).unwrap_or(0)))
        };
        let all: Vec<_> = self.pieces().filter_map(in_memory).collect();
        // Variables of one scope that share a slot take turns, and DWARF does not say when.
        let is_shared = |&(index, start, size): &(usize, Sum, u64)| {
            all.iter().any(|&(other, other_start, other_size)| {
                let (ours, theirs) = (self.variables[index], self.variables[other]);
                let overlaps = |it: i64| it.unsigned_abs() < if it < 0 { other_size } else { size };
                other != index
                    && ours.scope == theirs.scope
                    && ours.local.locations.is_single
                    && theirs.local.locations.is_single
                    && other_start.distance(start).is_some_and(overlaps)
            })
        };
        let alone = all.iter().filter(|object| !is_shared(object));
        alone.filter_map(|&(index, start, _)| Some(Anchor { root: self.root(index)?, start })).collect()
    }

    /// What static addresses are relative to, if `address` is one or is indexed from one.
    pub(super) fn static_origin(&self, address: Sum) -> Option<Sum> {
        let (image, number) = (&self.module.image, address.constant.cast_unsigned());
        let from = |unknown: Unknown| address.builds_on(unknown.into()).then_some(unknown.into());
        if let Some(origin) = from(Unknown::GsBase) {
            image.per_cpu.as_ref()?.contains(&number).then_some(origin)
        } else if let Some(origin) = from(Unknown::FsBase) {
            (number.wrapping_neg() <= image.thread_block?).then_some(origin)
        } else if image.is_position_independent {
            from(Unknown::Bias).filter(|_| image.holds_data(number))
        } else {
            image.holds_data(number).then_some(Sum::default())
        }
    }

    pub(super) fn anchors(&self, address: Sum, loads: usize) -> Vec<Anchor> {
        let types = &self.module.types;
        let (own, copies): (Vec<_>, Vec<_>) = self
            .objects()
            .into_iter()
            .filter(|it| address.builds_on(it.start))
            .partition(|it| self.is_in_frame(it.start));
        let mut found = own;
        if let Some(origin) = self.static_origin(address)
            && let Some((global, _)) = self.module.global(address.constant.cast_unsigned())
        {
            let start = origin.offset(global.address.cast_signed());
            found.extend(self.hiding().root(global).map(|root| Anchor { root, start }));
        }
        for (named, start) in self.holders(|value, size| size == 8 && address.builds_on(value), true, loads) {
            let Some(root) = named.target(types) else { continue };
            let reach = address.minus(start).and_then(|offset| self.reach(&root, start, offset));
            let wider = reach.map(|reach| Anchor { root: Root { reach, ..root.clone() }, start });
            // With an index, even the first element is written as one.
            if wider.is_none() || address.distance(start).is_some() {
                found.push(Anchor { root, start });
            }
            found.extend(wider);
        }
        // gcc also places a variable wherever its value happens to be, which has a better name.
        found.extend(copies);
        found
    }

    pub(super) fn is_in_frame(&self, address: Sum) -> bool {
        [Some(self.frame.state.registers[STACK_POINTER]), self.frame.base]
            .iter()
            .flatten()
            .any(|&it| address.builds_on(it))
    }

    /// Whether an access at `offset` from a pointer, whose value is `start`, shows that it points into an array.
    fn reach(&self, root: &Root, start: Sum, offset: Sum) -> Option<Reach> {
        let types = &self.module.types;
        let size = i64::try_from(types.size(root.id)?).ok().filter(|&size| size > 0)?;
        // All of a frame, and all static data, lie at known distances from any pointer into them.
        let has_neighbours = self.is_in_frame(start) || self.static_origin(start).is_some();
        if root.reach != Reach::Target || has_neighbours || types.is_open(root.id) {
            return None;
        }
        let is_scalar = types.is_scalar(root.id);
        match offset.as_number() {
            // A pointer that was made by adding to another may be to a member, unless it has just been stepped on.
            Some(offset) => (is_scalar && (start.constant == 0 || offset == -size || offset == 0))
                .then_some(Reach::Elements),
            None if size > 1 && offset.terms().all(|(_, factor)| i64::from(factor) % size == 0) => {
                Some(Reach::Elements)
            }
            // A difference may be that of two pointers, which leads to another array.
            None => {
                (is_scalar && offset.terms().all(|(_, factor)| factor > 0)).then_some(Reach::NearElements)
            }
        }
    }

    /// The best name that needs nothing from the run.
    pub(super) fn name_at(
        &self,
        address: Sum,
        anchors: &[Anchor],
        wanted: Wanted,
        loads: usize,
    ) -> Option<Named> {
        let name = |Anchor { root, start }: &Anchor| {
            let offset = address.minus(*start)?;
            let named = match offset.as_number() {
                Some(offset) => root.name(&self.module.types, offset, None, wanted),
                None => self.name_indexed(root, offset, wanted, loads),
            }?;
            let is_element = matches!(root.reach, Reach::Elements | Reach::NearElements);
            Some(((!named.is_exact, named.count.is_some(), is_element), named))
        };
        anchors.iter().filter_map(name).min_by_key(|(rank, _)| *rank).map(|(_, named)| named)
    }

    /// With the index written as the variable that it comes from.
    fn name_indexed(&self, root: &Root, offset: Sum, wanted: Wanted, loads: usize) -> Option<Named> {
        let types = &self.module.types;
        let [(unknown, stride)] = offset.terms().collect::<Vec<_>>()[..] else { return None };
        let extension = self.extensions.get(unknown);
        let (value, bytes) = extension.map_or((unknown.into(), 8), |it| (it.of, it.bytes));
        // C does no arithmetic that wraps at fewer than 4 bytes.
        let added = |held| {
            value
                .distance(self.extensions.low(held, bytes))
                .filter(|&it| it == 0 || bytes >= 4 && it.unsigned_abs() < 1 << 16)
        };
        let holders = self.holders(|held, size| size == bytes && added(held).is_some(), false, loads.min(2));
        holders.into_iter().find_map(|(holder, held)| {
            let is_signed = types.is_signed(holder.id).filter(|_| holder.count.is_none())?;
            let is_of_one_frame =
                root.function.is_none() || holder.function.is_none() || root.function == holder.function;
            let may_wrap = !is_signed && bytes == 4 && offset.constant < 0;
            if extension.is_some_and(|it| it.is_signed != is_signed) || !is_of_one_frame || may_wrap {
                return None;
            }
            let index = Index { text: plus(&holder.text, added(held)?), stride: stride.try_into().ok()? };
            let named = root.name(types, offset.constant, Some(&index), wanted)?;
            Some(Named { function: named.function.or(holder.function), ..named })
        })
    }
}
