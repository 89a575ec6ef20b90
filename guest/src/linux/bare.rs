//! Names the code of a kernel that is not Linux, from its file alone.
//!
//! Such a kernel maps itself as it likes, so a page is known by where it was loaded. A page that the kernel has
//! copied is known by the address that it runs at, if that is the linker's and the bytes are the file's. Either may
//! run in any ring.

use std::ops::Range;
use std::sync::Arc;

use symbols::FileBytes;
use tracer::{Machine, PAGE_SIZE, PhysicalAddress, VirtualAddress};

use super::label::{Place, SourceId};
use crate::boot::{KernelImage, Piece};

#[derive(Clone)]
pub(super) struct BareCode {
    file: FileBytes,
    pieces: Arc<[Piece]>,
}

/// The part of a page that one piece fills.
pub(super) struct Stretch<'a> {
    pub(super) offsets: Range<u64>,
    /// The link-time address that the page's first byte would have.
    pub(super) base: u64,
    pub(super) bytes: &'a [u8],
}

impl Stretch<'_> {
    /// Most of its bytes are there, not counting zeros. Data changes, and code may be patched.
    fn is_found_in(&self, page: &[u8]) -> bool {
        let there = page.iter().skip(self.offsets.start.try_into().expect("it is in a page"));
        let pairs = self.bytes.iter().zip(there).filter(|(own, _)| **own != 0);
        pairs.map(|(own, there)| if own == there { 1 } else { -1 }).sum::<i32>() > 0
    }
}

impl BareCode {
    pub(super) fn of(image: &KernelImage) -> Option<Self> {
        Some(Self { file: image.elf_bytes(), pieces: image.multiboot()?.pieces.as_slice().into() })
    }

    /// There is no `physical` address if the fetch faulted.
    pub(super) fn place(
        &self,
        machine: &Machine,
        ip: VirtualAddress,
        physical: Option<PhysicalAddress>,
    ) -> Place {
        let linked = Place { source: SourceId::AS_LINKED, position: ip.0 };
        let found = match physical {
            None => self.address_of(linked).map(|_| linked),
            Some(physical) => {
                let loaded = Place { source: SourceId::AS_LOADED, position: physical.0 };
                let page = machine.ram().slice(physical.page(), 4096).unwrap_or_default();
                let is_in_place = |it: &Stretch| ip.0 == physical.0 || ip.page().0 == it.base;
                if self.stretches(loaded).any(|it| is_in_place(&it) || it.is_found_in(page)) {
                    Some(loaded)
                } else {
                    self.stretches(linked).any(|it| it.is_found_in(page)).then_some(linked)
                }
            }
        };
        found.unwrap_or(Place { source: SourceId::KERNEL_ANON, position: ip.0 })
    }

    /// The link-time address.
    pub(super) fn address_of(&self, place: Place) -> Option<u64> {
        let offset = place.position % PAGE_SIZE;
        self.stretches(place).find(|it| it.offsets.contains(&offset)).map(|it| it.base.wrapping_add(offset))
    }

    /// Those in the page of a place.
    pub(super) fn stretches(&self, place: Place) -> impl Iterator<Item = Stretch<'_>> {
        let page = place.position / PAGE_SIZE * PAGE_SIZE;
        self.pieces.iter().filter_map(move |piece| {
            let start = match place.source {
                SourceId::AS_LOADED => piece.physical,
                SourceId::AS_LINKED => piece.linked,
                _ => return None,
            };
            let (skipped, offset) = (page.saturating_sub(start), start.saturating_sub(page));
            let rest = self.file[piece.file.clone()].get(usize::try_from(skipped).ok()?..)?;
            let bytes = &rest[..rest.len().min(usize::try_from(PAGE_SIZE.checked_sub(offset)?).ok()?)];
            let base = piece.linked.wrapping_add(page.wrapping_sub(start));
            (!bytes.is_empty()).then(|| Stretch { offsets: offset..offset + bytes.len() as u64, base, bytes })
        })
    }
}
