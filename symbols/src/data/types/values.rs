//! Prints the bytes of a small object by its type.

use std::sync::Arc;

use super::{Kind, MAX_DEPTH, Member, TypeId, Types};

/// That of the widest register.
const MAX_SIZE: usize = 64;

#[derive(Debug, PartialEq)]
pub(crate) struct Format {
    size: usize,
    /// How many scalars it prints. Bad data can lay any number over each other.
    leaves: usize,
    style: Style,
}

#[derive(Debug, PartialEq)]
enum Style {
    Integer {
        is_signed: bool,
        names: Vec<(String, i128)>,
    },
    Boolean,
    Float,
    Address,
    Elements(Arc<Format>),
    /// With the offset of each.
    Members(Vec<(String, usize, Arc<Format>)>),
}

impl Types {
    /// With `count`, that of an array of so many.
    pub(crate) fn format(&self, id: TypeId, count: Option<u64>) -> Option<Arc<Format>> {
        let format = self.kept_format(id, 0)?;
        count.map_or(Some(format.clone()), |count| Format::elements(format, count).map(Arc::new))
    }

    fn kept_format(&self, id: TypeId, depth: usize) -> Option<Arc<Format>> {
        if let Some(known) = self.formats.borrow().get(&id) {
            return known.clone();
        }
        let format = (depth < MAX_DEPTH).then(|| self.new_format(id, depth + 1)).flatten().map(Arc::new);
        self.formats.borrow_mut().insert(id, format.clone());
        format
    }

    fn new_format(&self, id: TypeId, depth: usize) -> Option<Format> {
        let size = usize::try_from(self.size(id)?).ok().filter(|size| (1..=MAX_SIZE).contains(size))?;
        let mut leaves = 1;
        let style = match &self.plain(id).kind {
            Kind::Number(gimli::DW_ATE_boolean) => Style::Boolean,
            Kind::Number(gimli::DW_ATE_float) if size == 4 || size == 8 => Style::Float,
            Kind::Number(_) => Style::Integer { is_signed: self.is_signed(id)?, names: Vec::new() },
            Kind::Enum { values, is_signed } => {
                Style::Integer { is_signed: *is_signed, names: values.clone() }
            }
            Kind::Pointer(_) => Style::Address,
            Kind::Array { element, length } => {
                return Format::elements(self.kept_format(*element, depth)?, (*length)?);
            }
            Kind::Record { members, .. } if !members.is_empty() => {
                let describe = |member: &Member| {
                    let offset =
                        usize::try_from(member.first_bit / 8).ok().filter(|_| member.bits.is_none())?;
                    Some((member.name.clone()?, offset, self.kept_format(member.id, depth)?))
                };
                let members: Vec<_> = members.iter().map(describe).collect::<Option<_>>()?;
                leaves = members.iter().map(|member| member.2.leaves).sum();
                Style::Members(members)
            }
            _ => return None,
        };
        (leaves <= MAX_SIZE).then_some(Format { size, leaves, style })
    }
}

impl Format {
    fn elements(element: Arc<Self>, count: u64) -> Option<Self> {
        let count = usize::try_from(count).ok().filter(|count| (1..=MAX_SIZE).contains(count))?;
        let (size, leaves) = (element.size * count, element.leaves * count);
        (size.max(leaves) <= MAX_SIZE).then_some(Self { size, leaves, style: Style::Elements(element) })
    }

    /// Bytes past the object's end are ignored.
    pub(crate) fn print(&self, bytes: &[u8]) -> Option<String> {
        let bytes = bytes.get(..self.size)?;
        let unsigned = || {
            let mut wide = [0; 16];
            wide.get_mut(..bytes.len())?.copy_from_slice(bytes);
            Some(u128::from_le_bytes(wide))
        };
        let braced = |parts: Option<Vec<String>>| Some(format!("{{{}}}", parts?.join(", ")));
        match &self.style {
            Style::Integer { is_signed, names } => {
                let (value, unused) = (unsigned()?, 128 - 8 * bytes.len());
                let named =
                    names.iter().find(|(_, named)| named.cast_unsigned() << unused == value << unused);
                Some(match named {
                    Some((name, _)) => name.clone(),
                    None if *is_signed => ((value << unused).cast_signed() >> unused).to_string(),
                    None => value.to_string(),
                })
            }
            Style::Boolean => Some(match unsigned()? {
                value @ (0 | 1) => (value == 1).to_string(),
                value => value.to_string(),
            }),
            Style::Float => {
                let text = match bytes.try_into() {
                    Ok(single) => format!("{:?}", f32::from_le_bytes(single)),
                    Err(_) => format!("{:?}", f64::from_le_bytes(bytes.try_into().ok()?)),
                };
                Some(text.trim_end_matches(".0").to_lowercase())
            }
            Style::Address => Some(format!("{:#x}", unsigned()?)),
            Style::Elements(element) => {
                braced(bytes.chunks(element.size).map(|it| element.print(it)).collect())
            }
            Style::Members(members) => {
                let each = members.iter().map(|(name, offset, format)| {
                    Some(format!("{name} = {}", format.print(bytes.get(*offset..)?)?))
                });
                braced(each.collect())
            }
        }
    }
}
