//! Writes expressions: from a variable or a pointer to the part of it at some offset.

use std::sync::Arc;

use super::Datum;
use super::types::{Index, Kind, Part, Step, TypeId, Types, Wanted};

/// An unscaled index that leads further is more likely the distance to another object, which compilers use
/// to walk two arrays with one register.
pub(super) const NEAR: i64 = 1 << 16;

/// An object from which names start.
#[derive(Clone, PartialEq, Eq, Hash)]
pub(super) struct Root {
    /// The object, or the pointer to it.
    pub(super) text: String,
    pub(super) function: Option<Arc<str>>,
    pub(super) id: TypeId,
    pub(super) reach: Reach,
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) enum Reach {
    /// `text` is the object.
    Itself,
    /// `text` points to it. What lies beside it may be anything, as after a cast.
    Target,
    /// `text` points into an array.
    Elements,
    /// The same, as far as [`NEAR`].
    NearElements,
}

/// An expression and its type.
#[derive(Clone)]
pub(super) struct Named {
    pub(super) text: String,
    pub(super) function: Option<Arc<str>>,
    pub(super) id: TypeId,
    pub(super) count: Option<u64>,
    pub(super) is_exact: bool,
}

impl Root {
    pub(super) fn name(
        &self,
        types: &Types,
        offset: i64,
        index: Option<&Index>,
        wanted: Wanted,
    ) -> Option<Named> {
        let part = match self.reach {
            Reach::Itself | Reach::Target => types.part(self.id, offset.try_into().ok()?, index, wanted)?,
            Reach::Elements | Reach::NearElements => {
                let stride = self.stride(types)?;
                let (number, within) = (self.admit(offset)?.div_euclid(stride), offset.rem_euclid(stride));
                let text = match index {
                    Some(index) if index.stride == stride.cast_unsigned() => plus(&index.text, number),
                    Some(_) => return None,
                    None => number.to_string(),
                };
                types.part_of_element(self.id, within.cast_unsigned(), wanted)?.within(Step::Element(text))
            }
        };
        let Part { id, count, is_exact, .. } = part;
        Some(Named { text: self.write(&part), function: self.function.clone(), id, count, is_exact })
    }

    /// The size of an element, if it points into an array.
    pub(super) fn stride(&self, types: &Types) -> Option<i64> {
        let size =
            types.size(self.id).filter(|_| matches!(self.reach, Reach::Elements | Reach::NearElements))?;
        size.try_into().ok().filter(|&size| size > 0)
    }

    pub(super) fn admit(&self, offset: i64) -> Option<i64> {
        match self.reach {
            Reach::Itself | Reach::Target => offset >= 0,
            Reach::Elements => true,
            Reach::NearElements => (0..NEAR).contains(&offset),
        }
        .then_some(offset)
    }

    fn write(&self, part: &Part) -> String {
        let mut steps = part.steps.iter().rev().peekable();
        let bound = if self.text.starts_with('*') { format!("({})", self.text) } else { self.text.clone() };
        let mut text = match (self.reach, steps.peek()) {
            (Reach::Target, None) => format!("*{}", self.text),
            (Reach::Target, Some(Step::Element(_))) => format!("(*{})", self.text),
            (Reach::Target, Some(Step::Member(name))) => {
                steps.next();
                format!("{bound}->{name}")
            }
            _ => bound,
        };
        for step in steps {
            text += &match step {
                Step::Member(name) => format!(".{name}"),
                Step::Element(index) => format!("[{index}]"),
            };
        }
        text + &part.count.map_or(String::new(), |count| format!("@{count}"))
    }
}

impl Named {
    /// What it points or refers to.
    pub(super) fn target(self, types: &Types) -> Option<Root> {
        let (id, reach) = match types.plain(self.id).kind {
            Kind::Pointer(id) => (id?, Reach::Target),
            Kind::Reference(id) => (id?, Reach::Itself),
            _ => return None,
        };
        Some(Root { text: self.text, function: self.function, id, reach })
    }

    /// The name of a reference stands for its target, so the reference itself has none.
    pub(super) fn datum(&self, types: &Types) -> Option<Datum> {
        (!matches!(types.plain(self.id).kind, Kind::Reference(_))).then(|| Datum {
            expression: self.text.clone(),
            type_name: types.spell(self.id, self.count),
            function: self.function.as_deref().map(str::to_owned),
            format: types.format(self.id, self.count),
        })
    }
}

pub(super) fn plus(text: &str, number: i64) -> String {
    match number {
        0 => text.to_owned(),
        ..0 => format!("{text} - {}", number.unsigned_abs()),
        _ => format!("{text} + {number}"),
    }
}
