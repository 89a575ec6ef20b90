//! Tells whether an access has a byte of some variables, whatever name the access itself gets.
//!
//! A static variable is watched at its address. Any other is watched by the instructions for which its distance
//! from the access is known: those of its function if it is in the frame, or those that go through its pointer.

use std::ops::Range;

use iced_x86::Register;

use super::expression::{ALL, Expression, Hop};
use super::globals::Global;
use super::machine::{Moment, Sum, Unknown};
use super::naming::{Anchor, MAX_LOADS, View};
use super::operands::Offset;
use super::roots::{NEAR, Reach, Root};
use super::types::{TypeId, Types, Wanted};
use super::{DataNames, SeenAccess};

/// The wanted variables in one module. Its methods take the names that it was made with.
pub struct Watcher {
    wanted: Vec<Expression>,
    /// Each with its address.
    statics: Vec<(u64, Watched)>,
}

/// Those of them that one instruction may access, beside the static ones at their own address.
#[derive(Default)]
pub struct Watch(Vec<(Start, Watched)>);

/// How to get the offset of an access.
#[derive(Clone, Copy)]
enum Start {
    Measured(Offset),
    /// That of the whole operand, which has that size. An element of a masked move may be anywhere in it.
    OfOperand(Offset, u64),
    /// A per-CPU or thread-local variable's.
    InSegment {
        address: u64,
        is_biased: bool,
    },
}

/// A part of an object.
#[derive(Clone)]
struct Watched {
    shape: Shape,
    hops: Vec<Hop>,
    /// Where the object ends, if its type does not tell.
    end: i64,
}

#[derive(Clone, Copy)]
enum Shape {
    Typeless,
    Object(TypeId),
    /// What a pointer points into.
    Row(TypeId),
}

impl Watched {
    fn has_any(&self, types: &Types, offset: i64, size: u64) -> bool {
        let bytes: Range<i64> = offset..offset.saturating_add_unsigned(size).min(self.end);
        match self.shape {
            _ if bytes.is_empty() => false,
            Shape::Row(element) => types.overlaps_in_row(element, &self.hops, bytes),
            _ if bytes.end <= 0 => false,
            Shape::Object(id) => types.overlaps(id, &self.hops, bytes),
            Shape::Typeless => self.hops.is_empty(),
        }
    }

    /// `None` unless `wanted` goes through the root.
    fn within(root: &Root, wanted: &Expression, types: &Types) -> Option<Self> {
        let rest = wanted.after(&Expression::new(&root.text))?;
        let (shape, hops) = match (root.reach, rest) {
            (Reach::Itself, _) => (Shape::Object(root.id), rest.to_vec()),
            (_, []) => return None,
            (_, [Hop::Target | Hop::Elements(Range { start: 0, end: 1 }), rest @ ..])
            | (Reach::Target, [Hop::Elements(ALL), rest @ ..]) => (Shape::Object(root.id), rest.to_vec()),
            (Reach::NearElements, [Hop::Elements(ALL), rest @ ..]) => {
                let near = Hop::Elements(0..NEAR / root.stride(types)?);
                (Shape::Row(root.id), [&[near], rest].concat())
            }
            _ => (Shape::Row(root.id), rest.to_vec()),
        };
        Some(Self { shape, hops, end: i64::MAX })
    }
}

impl Watcher {
    /// `variables` are written as traces name them, with `[]` for any index.
    pub fn new(names: &DataNames, variables: &[String]) -> Self {
        let (module, mut statics) = (&names.module, Vec::new());
        let wanted: Vec<_> = variables.iter().map(|text| Expression::new(text)).collect();
        let is_mentioned = |global: &&Global| variables.iter().any(|text| text.contains(&global.name));
        for global in module.globals.all(&module.types, &module.image).iter().filter(is_mentioned) {
            let root = global.root();
            let shape = root.as_ref().map_or(Shape::Typeless, |root| Shape::Object(root.id));
            let scoped = root.and_then(|root| Some(format!("{}::{}", root.function?, global.name)));
            let size = global.size(&module.types).or_else(|| Some(module.global(global.address)?.1));
            let end = size.unwrap_or(0).cast_signed();
            for name in scoped.iter().chain([&global.name]).map(|name| Expression::new(name)) {
                let parts = wanted.iter().filter_map(|it| it.after(&name));
                statics
                    .extend(parts.map(|hops| (global.address, Watched { shape, hops: hops.to_vec(), end })));
            }
        }
        Self { wanted, statics }
    }

    /// For an access at that link-time address.
    #[inline]
    pub fn has_static(&self, names: &DataNames, address: u64, size: u64) -> bool {
        self.statics.iter().any(|(start, watched)| {
            watched.has_any(&names.module.types, address.wrapping_sub(*start).cast_signed(), size)
        })
    }

    /// Takes what [`DataNames::operands`] does.
    pub fn watch(&self, names: &mut DataNames, address: u64, executed_bytes: &[u8]) -> Watch {
        let found = names.at_instruction(address, executed_bytes, |view, moment, _| {
            let mut found = self.in_frame(&view);
            found.extend(self.by_operand(&view, moment).into_iter().flatten());
            found
        });
        Watch(found.unwrap_or_default())
    }

    fn parts_of(&self, root: &Root, types: &Types) -> Vec<Watched> {
        self.wanted.iter().filter_map(|wanted| Watched::within(root, wanted, types)).collect()
    }

    fn in_frame(&self, view: &View) -> Vec<(Start, Watched)> {
        let (types, mut found) = (&view.module.types, Vec::new());
        for Anchor { root, start } in view.objects().into_iter().filter(|it| !types.is_open(it.root.id)) {
            let Some(offset) = view.in_frame(start) else { continue };
            found.extend(self.parts_of(&root, types).into_iter().map(|part| (Start::Measured(offset), part)));
        }
        found
    }

    fn by_operand(&self, view: &View, moment: &Moment) -> Option<Vec<(Start, Watched)>> {
        let (instruction, image, mut found) = (&moment.decoded.instruction, &view.module.image, Vec::new());
        let address = moment.address.filter(|_| !instruction.is_string_instruction())?;
        let mut anchors = view.anchors(address, MAX_LOADS);
        if matches!(instruction.memory_segment(), Register::FS | Register::GS) {
            let is_segment =
                |it: &Sum| [Unknown::FsBase, Unknown::GsBase].iter().any(|&base| *it == base.into());
            let origin = view.static_origin(address).filter(is_segment)?;
            anchors.retain(|it| it.start.distance(origin).is_some());
            let is_biased = image.per_cpu.as_ref().is_some_and(|range| range.start != 0);
            let own =
                self.statics.iter().filter(|it| image.is_in_segment(it.0) && !image.layout.is_relocatable);
            found.extend(own.cloned().map(|(address, part)| (Start::InSegment { address, is_biased }, part)));
        }
        let size = instruction.memory_size().size() as u64;
        for anchor in anchors {
            let known = || address.distance(anchor.start).map(Offset::Known);
            let start = match view.measure(moment, address, anchor.start) {
                Some(offset @ Offset::IsBase(_)) => Some(Start::OfOperand(offset, size)),
                Some(offset) => Some(Start::Measured(offset)),
                None => known().map(|offset| Start::OfOperand(offset, size)),
            };
            match start {
                Some(start) => found.extend(
                    self.parts_of(&anchor.root, &view.module.types).into_iter().map(|it| (start, it)),
                ),
                None => found.extend(self.by_index(view, address, anchor, size).into_iter().flatten()),
            }
        }
        Some(found)
    }

    /// Where an index is known only as a variable, as in `entries[i].weight`, the name has to do.
    fn by_index(
        &self,
        view: &View,
        address: Sum,
        anchor: Anchor,
        size: u64,
    ) -> Option<Vec<(Start, Watched)>> {
        let (types, root) = (&view.module.types, anchor.root.clone());
        let named = view.name_at(address, &[anchor], Wanted::Bytes(size), MAX_LOADS)?;
        let name = Expression::new(&named.text);
        let part = |wanted: &Expression| {
            Watched::within(&root, wanted, types)?;
            let hops = wanted.after(&name).or_else(|| name.after(wanted).map(|_| &[][..]))?.to_vec();
            let watched = Watched { shape: Shape::Object(named.id), hops, end: i64::MAX };
            Some((Start::OfOperand(Offset::Known(0), size), watched))
        };
        Some(self.wanted.iter().filter_map(part).collect())
    }
}

impl Watch {
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Whether an access of its instruction has a byte of one.
    pub fn has(&self, names: &DataNames, seen: &SeenAccess) -> bool {
        self.0.iter().any(|(start, watched)| {
            let offset = match *start {
                Start::OfOperand(_, size) if size != seen.size => return false,
                Start::Measured(offset) | Start::OfOperand(offset, _) => offset.of(seen),
                Start::InSegment { address, is_biased } => {
                    let Some(own) = names.link_address(seen, true, is_biased) else { return false };
                    own.wrapping_sub(address).cast_signed()
                }
            };
            watched.has_any(&names.module.types, offset, seen.size)
        })
    }
}
