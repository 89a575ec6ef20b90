//! Recognises the kernel's own code, under whichever address it runs.

use std::ops::Range;

use symbols::ElfLayout;
use tracer::{PAGE_SIZE, PhysicalAddress, VirtualAddress};

use super::Slide;

/// What the linker adds to the physical addresses of the image.
pub(crate) const KERNEL_MAP: u64 = 0xffff_ffff_8000_0000;

/// Link-time addresses, in whole pages.
pub(super) struct KernelText {
    all: Vec<Range<u64>>,
    /// What is not freed after the boot.
    permanent: Range<u64>,
}

impl KernelText {
    pub(super) fn new(image: &ElfLayout) -> Self {
        let pages = |start: u64, size: u64| start / PAGE_SIZE * PAGE_SIZE..start.saturating_add(size);
        let segments = image.segments.iter().filter(|segment| segment.is_executable);
        Self {
            all: segments.map(|segment| pages(segment.address, segment.file_size)).collect(),
            permanent: image.section_named(".text").map_or(0..0, |text| pages(text.address, text.size)),
        }
    }

    fn contains(&self, address: VirtualAddress) -> bool {
        self.all.iter().any(|range| range.contains(&address.page().0))
    }

    /// The link-time address of code that runs at `ip`, if it is the kernel's.
    pub(super) fn address_of(
        &self,
        slide: Slide,
        ip: VirtualAddress,
        physical: Option<PhysicalAddress>,
    ) -> Option<u64> {
        let unslid = VirtualAddress(ip.0.wrapping_sub(slide.virtual_offset));
        let Some(physical) = physical else { return self.contains(unslid).then_some(unslid.0) };
        let linked = VirtualAddress(KERNEL_MAP) + physical.0.wrapping_sub(slide.physical_offset);
        // The pages of `.init.text` are used again, for modules too, but under other addresses.
        let is_in_place = (unslid == linked || ip.0 == physical.0) && self.contains(linked);
        (is_in_place || self.permanent.contains(&linked.page().0)).then_some(linked.0)
    }
}
