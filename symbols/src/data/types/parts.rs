//! Finds the member or element of a type that an access means: the smallest that starts where the access
//! does and holds all of it.

use super::{Kind, Member, TypeId, Types};

/// Ends the search through the unions of bad data.
pub(super) const MAX_VISITS: usize = 512;

#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Step {
    Member(String),
    /// With the text of its index.
    Element(String),
}

pub(crate) struct Part {
    /// From the inside out.
    pub(crate) steps: Vec<Step>,
    pub(crate) id: TypeId,
    /// If the access covers this element and more after it.
    pub(crate) count: Option<u64>,
    /// The access covers all of it.
    pub(crate) is_exact: bool,
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) enum Wanted {
    Bytes(u64),
    /// What is known to be used as an address, which tells some members of a union apart.
    Pointer,
    /// Whatever holds that many bytes, wherever it starts.
    Holder(u64),
}

/// A part of an offset that is not known as a number.
pub(crate) struct Index {
    pub(crate) text: String,
    pub(crate) stride: u64,
}

impl Wanted {
    pub(crate) fn size(self) -> u64 {
        match self {
            Self::Bytes(size) | Self::Holder(size) => size,
            Self::Pointer => 8,
        }
    }
}

impl Part {
    pub(crate) fn within(mut self, step: Step) -> Self {
        self.steps.push(step);
        self
    }
}

impl Types {
    pub(crate) fn part(
        &self,
        id: TypeId,
        offset: u64,
        index: Option<&Index>,
        wanted: Wanted,
    ) -> Option<Part> {
        Search { types: self, wanted, visits: 0 }.part(id, offset, index)
    }

    /// The same for an access that starts in one of a row of `element`s, and may cover several.
    pub(crate) fn part_of_element(&self, element: TypeId, offset: u64, wanted: Wanted) -> Option<Part> {
        Search { types: self, wanted, visits: 0 }.part_of_element(element, offset, None)
    }

    /// Whether it has parts past its size.
    pub(crate) fn is_open(&self, id: TypeId) -> bool {
        match &self.plain(id).kind {
            Kind::Array { length, .. } => length.unwrap_or(0) == 0,
            Kind::Record { members, .. } => self.open_end(members).is_some(),
            _ => false,
        }
    }

    /// The offset of the array without a length that ends a structure.
    pub(super) fn open_end(&self, members: &[Member]) -> Option<u64> {
        let last = members.last()?;
        matches!(self.plain(last.id).kind, Kind::Array { length: None | Some(0), .. })
            .then_some(last.first_bit / 8)
    }
}

struct Search<'a> {
    types: &'a Types,
    wanted: Wanted,
    visits: usize,
}

impl Search<'_> {
    fn part(&mut self, id: TypeId, offset: u64, index: Option<&Index>) -> Option<Part> {
        self.visits += 1;
        if self.visits > MAX_VISITS {
            return None;
        }
        let (found, size) = (self.types.plain(id), self.types.size(id));
        let end = offset.checked_add(self.wanted.size())?;
        let fits = size.is_some_and(|size| end <= size);
        let is_exact = offset == 0 && size == Some(end);
        let inner = match &found.kind {
            // A vector is better known by its own type.
            Kind::Array { length: Some(2..), .. } if is_exact && index.is_none() => None,
            Kind::Array { element, length } if fits || length.unwrap_or(0) == 0 => {
                self.element(*element, offset, index)
            }
            Kind::Record { keyword: "union", members } if fits => self.alternative(members, offset, index),
            Kind::Record { members, .. } => {
                let touches = |member: &Member| {
                    let last = member.first_bit.saturating_add(member.bits.unwrap_or(0));
                    member.bits.is_some() && member.first_bit / 8 < end && offset < last.div_ceil(8)
                };
                if members.iter().any(touches) && !is_exact && !matches!(self.wanted, Wanted::Holder(_)) {
                    return None;
                }
                self.member(members, offset, index)
            }
            _ => None,
        };
        let serves = match self.wanted {
            Wanted::Bytes(_) => offset == 0,
            Wanted::Pointer => is_exact && matches!(found.kind, Kind::Pointer(_) | Kind::Reference(_)),
            Wanted::Holder(_) => true,
        };
        let whole = || Part { steps: Vec::new(), id, count: None, is_exact };
        inner.or_else(|| (fits && serves && index.is_none()).then(whole))
    }

    fn element(&mut self, element: TypeId, offset: u64, index: Option<&Index>) -> Option<Part> {
        let stride = self.types.size(element).filter(|&size| size > 0)?;
        let (number, within) = (offset / stride, offset % stride);
        let (text, index) = match index {
            // With a constant beside it, the index could as well be that of a neighbouring array.
            Some(index) if index.stride == stride => ((number == 0).then(|| index.text.clone())?, None),
            index => (number.to_string(), index),
        };
        Some(self.part_of_element(element, within, index)?.within(Step::Element(text)))
    }

    fn part_of_element(&mut self, element: TypeId, offset: u64, index: Option<&Index>) -> Option<Part> {
        let stride = self.types.size(element).filter(|&size| size > 0)?;
        match self.wanted {
            Wanted::Bytes(size) if size > stride => {
                let is_run =
                    offset == 0 && size % stride == 0 && index.is_none() && self.types.is_scalar(element);
                is_run.then(|| Part {
                    steps: Vec::new(),
                    id: element,
                    count: Some(size / stride),
                    is_exact: true,
                })
            }
            _ => self.part(element, offset, index),
        }
    }

    fn member(&mut self, members: &[Member], offset: u64, index: Option<&Index>) -> Option<Part> {
        let types = self.types;
        let holds = |member: &&Member| {
            let within = offset.checked_sub(member.first_bit / 8);
            member.bits.is_none()
                && within.zip(types.size(member.id)).is_some_and(|(within, size)| within < size)
        };
        let is_past = types.open_end(members).is_some_and(|start| start <= offset);
        // An empty base class lies over the member after it.
        let member = if is_past { members.last() } else { members.iter().rfind(holds) }?;
        let part = self.enter(member, offset, index)?;
        let hides = |other: &Member| matches!(part.steps.last(), Some(Step::Member(name)) if other.name.as_ref() == Some(name));
        (member.name.is_some() || !members.iter().any(hides)).then_some(part)
    }

    fn enter(&mut self, member: &Member, offset: u64, index: Option<&Index>) -> Option<Part> {
        let part = self.part(member.id, offset.checked_sub(member.first_bit / 8)?, index)?;
        match &member.name {
            Some(name) => Some(part.within(Step::Member(name.clone()))),
            None => (!part.steps.is_empty()).then_some(part),
        }
    }

    /// DWARF does not say which member of a union is in use. One is named if no other fits the access, but for
    /// those that declare the same thing again.
    fn alternative(&mut self, members: &[Member], offset: u64, index: Option<&Index>) -> Option<Part> {
        if matches!(self.wanted, Wanted::Holder(_)) || members.iter().any(|member| member.bits.is_some()) {
            return None;
        }
        let mut fitting: Vec<_> =
            members.iter().filter_map(|member| self.enter(member, offset, index)).collect();
        fitting.retain(|part| part.is_exact);
        if fitting.iter().any(|part| part.count.is_none()) {
            fitting.retain(|part| part.count.is_none());
        }
        let first = fitting.first()?;
        let is_same = |part: &Part| part.id == first.id && part.steps.first() == first.steps.first();
        (self.visits <= MAX_VISITS && fitting.iter().all(is_same)).then(|| fitting.swap_remove(0))
    }
}
