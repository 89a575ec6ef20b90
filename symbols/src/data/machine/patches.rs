//! The ways through the kernel's code that its instructions do not show: jump labels, the fix-ups of faults,
//! and alternatives.

use std::ops::Range;

use super::decoding::decode;
use crate::data::image::Image;

/// The size of an entry of `.altinstructions`, and where it has the length of the patched code: from Linux 5.13,
/// from 6.3, and before 5.13.
const ALTERNATIVE_LAYOUTS: [(u64, u64); 3] = [(12, 10), (14, 12), (13, 10)];

#[derive(Default)]
pub(crate) struct Patches {
    /// Each site that is a jump or a `nop` as the kernel sees fit, and its target. Sorted.
    jumps: Vec<(u64, u64)>,
    /// Where nothing is known of what came before. Sorted.
    entries: Vec<u64>,
    /// There are alternatives in a form that is not known.
    pub(super) are_unknown: bool,
}

impl Patches {
    pub(crate) fn read(image: &Image) -> Self {
        let section = |name| {
            let range = image.layout.section_named(name)?.addresses();
            image.bytes(&range).map(|_| range)
        };
        let code_at =
            |address: u64| image.relative_at(address, address).filter(|&it| image.code.contains(it));
        let mut patches = Self::default();
        let jump_table = || image.jump_table.clone().filter(|range| image.bytes(range).is_some());
        for entry in section("__jump_table").or_else(jump_table).unwrap_or_default().step_by(16) {
            patches.jumps.extend(code_at(entry).zip(code_at(entry.wrapping_add(4))));
        }
        let fix_ups = section("__ex_table").unwrap_or_default().step_by(12);
        patches.entries.extend(fix_ups.filter_map(|entry| code_at(entry.wrapping_add(4))));

        if let Some(table) = section(".altinstructions") {
            let read = |&(size, length_at): &(u64, u64)| {
                let site = |entry: u64| {
                    let (start, [length]) = (code_at(entry)?, image.array_at(entry.wrapping_add(length_at))?);
                    Some(start..=start.saturating_add(length.into()))
                };
                let entries = (0..(table.end - table.start) / size).map(|index| table.start + index * size);
                entries
                    .map(site)
                    .collect::<Option<Vec<_>>>()
                    .filter(|_| (table.end - table.start) % size == 0)
            };
            let sites = ALTERNATIVE_LAYOUTS.iter().find_map(read);
            patches.are_unknown = sites.is_none();
            patches.entries.extend(sites.into_iter().flatten().flatten());
        }
        for range in [".altinstr_replacement", ".altinstr_aux", ".fixup"].into_iter().filter_map(section) {
            patches
                .entries
                .extend(decode(image, &range).into_iter().flatten().filter_map(|it| it.branch_target));
        }
        patches.jumps.sort_unstable();
        patches.entries.sort_unstable();
        patches
    }

    pub(super) fn jump_at(&self, address: u64) -> Option<u64> {
        self.jumps.binary_search_by_key(&address, |jump| jump.0).ok().map(|index| self.jumps[index].1)
    }

    pub(super) fn entries_in(&self, range: &Range<u64>) -> impl Iterator<Item = u64> {
        let first = self.entries.partition_point(|&entry| entry < range.start);
        self.entries[first..].iter().copied().take_while(|&entry| entry < range.end)
    }
}
