//! Maps an offset in a type to the same place in the first element of each array around it. A loop over an
//! array then has one offset, whose name can be remembered.

use std::sync::Arc;

use super::{Kind, MAX_DEPTH, TypeId, Types};

/// The parts of a type that are arrays or hold some, by offset.
#[derive(Default)]
pub(crate) struct Folding(Vec<Stretch>);

struct Stretch {
    start: u64,
    end: u64,
    /// That of a part that is no array is more than its size.
    stride: u64,
    inner: Arc<Folding>,
}

impl Folding {
    pub(crate) fn fold(&self, mut offset: u64, size: u64) -> u64 {
        let (mut folding, mut start) = (self, 0);
        while let Some(stretch) =
            folding.0.iter().find(|it| it.start <= offset && offset.saturating_add(size) <= it.end)
        {
            start += stretch.start;
            offset = (offset - stretch.start) % stretch.stride;
            folding = &stretch.inner;
        }
        start + offset
    }
}

impl Types {
    pub(crate) fn folding(&self, id: TypeId) -> Arc<Folding> {
        self.kept_folding(id, 0)
    }

    fn kept_folding(&self, id: TypeId, depth: usize) -> Arc<Folding> {
        if let Some(known) = self.foldings.borrow().get(&id) {
            return known.clone();
        }
        let mut stretches = Vec::new();
        match &self.plain(id).kind {
            _ if depth > MAX_DEPTH => {}
            Kind::Array { element, .. } => {
                let end = self.size(id).filter(|&size| size > 0).unwrap_or(u64::MAX);
                let stride = self.size(*element).filter(|&size| size > 0);
                let inner = self.kept_folding(*element, depth + 1);
                stretches.extend(stride.map(|stride| Stretch { start: 0, end, stride, inner }));
            }
            Kind::Record { keyword, members } if *keyword != "union" => {
                let is_open = self.open_end(members).is_some();
                for (index, member) in members.iter().enumerate() {
                    let size = if is_open && index + 1 == members.len() {
                        Some(u64::MAX)
                    } else {
                        self.size(member.id)
                    };
                    let (start, inner) = (member.first_bit / 8, self.kept_folding(member.id, depth + 1));
                    if let Some(size) = size.filter(|_| !inner.0.is_empty()) {
                        stretches.push(Stretch {
                            start,
                            end: start.saturating_add(size),
                            stride: u64::MAX,
                            inner,
                        });
                    }
                }
            }
            _ => {}
        }
        let folding = Arc::new(Folding(stretches));
        self.foldings.borrow_mut().insert(id, folding.clone());
        folding
    }
}
