//! Any number of earlier states of RAM. They share the pages that they have in common.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use rustc_hash::FxHashMap;

use super::{Frame, Ram};

/// An entry of a map, with the room that the map keeps free.
const ENTRY_BYTES: usize = 24;

struct Page {
    bytes: Box<[u8]>,
    total: Arc<AtomicUsize>,
}

impl Drop for Page {
    fn drop(&mut self) {
        self.total.fetch_sub(self.bytes.len(), Ordering::Relaxed);
    }
}

/// `None` is a page of zeros.
type Pages = FxHashMap<Frame, Option<Arc<Page>>>;

/// The pages that have changed since the journal began.
#[derive(Clone, Default)]
pub(crate) struct Image(Arc<Pages>);

impl Image {
    /// What it takes beside its pages.
    pub(crate) fn own_bytes(&self) -> usize {
        self.0.len() * ENTRY_BYTES
    }
}

#[derive(Default)]
pub(super) struct Images {
    /// What those pages held at first.
    originals: Pages,
    /// That of the journal's checkpoint.
    latest: Image,
    /// The bytes of all pages that any image holds.
    total: Arc<AtomicUsize>,
}

fn page(bytes: &[u8], total: &Arc<AtomicUsize>) -> Option<Arc<Page>> {
    (*bytes != [0; 4096]).then(|| {
        total.fetch_add(bytes.len(), Ordering::Relaxed);
        Arc::new(Page { bytes: bytes.into(), total: total.clone() })
    })
}

impl Ram {
    /// Takes the place of [`commit`](Self::commit), which must not be used beside it.
    pub(crate) fn keep_image(&mut self) -> Image {
        let mut images = std::mem::take(&mut self.images);
        self.commit(|frame, before, now| {
            images.originals.entry(frame).or_insert_with(|| page(before, &images.total));
            Arc::make_mut(&mut images.latest.0).insert(frame, page(now, &images.total));
        });
        self.images = images;
        self.images.latest.clone()
    }

    /// Call it after [`undo`](Self::undo).
    pub(crate) fn restore_image(&mut self, image: &Image) {
        let mut images = std::mem::take(&mut self.images);
        if !Arc::ptr_eq(&images.latest.0, &image.0) {
            for (frame, original) in &images.originals {
                let [now, wanted] =
                    [&images.latest, image].map(|it| it.0.get(frame).unwrap_or(original).as_ref());
                if now.map(Arc::as_ptr) != wanted.map(Arc::as_ptr) {
                    self.overwrite(*frame, wanted.map_or(&[0; 4096], |page| &page.bytes));
                }
            }
            self.commit(|_, _, _| {});
            images.latest = image.clone();
        }
        self.images = images;
    }

    /// The bytes of the pages that bookmarks hold.
    pub fn bookmarked_bytes(&self) -> usize {
        self.images.total.load(Ordering::Relaxed)
    }
}
