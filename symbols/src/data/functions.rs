//! Finds the function at an address, and the rule for its frame there.

use std::ops::Range;

use gimli::{BaseAddresses, CfaRule, CieOrFde, SectionId, UnwindSection};
use rayon::prelude::*;
use rustc_hash::{FxHashMap, FxHashSet};

use super::entries::{DebugInfo, EntryId, Header, scan};
use super::image::Image;
use crate::elf_file::Reader;
use crate::ranges::Owners;

/// From an address on, the canonical frame address is a register, by its DWARF number, plus an offset.
pub(super) type FrameRule = (Range<u64>, u16, i64);

#[derive(Default)]
pub(super) struct Functions {
    /// The offset of each address's unit.
    units: Option<Owners>,
    /// By that offset.
    of_units: FxHashMap<usize, (Owners, Vec<EntryId>)>,
    /// The offset of each address's entry in `.eh_frame` and in `.debug_frame`.
    frames: [Option<Owners>; 2],
}

impl Functions {
    pub(super) fn at(&mut self, info: &DebugInfo, image: &Image, address: u64) -> Option<EntryId> {
        let offset = self.units.get_or_insert_with(|| units(info, image)).at(address)?;
        let (owners, ids) = self.of_units.entry(offset).or_insert_with(|| {
            let (mut claims, mut ids) = (Vec::new(), Vec::new());
            if let Some(unit) = info.unit(offset) {
                scan(unit, |tag, _, offset| {
                    let Some(entry) =
                        (tag == gimli::DW_TAG_subprogram).then(|| info.entry_in(unit, offset)).flatten()
                    else {
                        return;
                    };
                    for range in entry.ranges().into_iter().filter(|range| image.code.contains(range.start)) {
                        claims.push((range, ids.len()));
                        ids.push(entry.id());
                    }
                });
            }
            (claims.into_iter().collect(), ids)
        });
        Some(ids[owners.at(address)?])
    }

    /// Those of the function, or part of one, that starts at `address`.
    pub(super) fn frame_rules(&mut self, info: &DebugInfo, image: &Image, address: u64) -> Vec<FrameRule> {
        let [in_eh_frame, in_debug_frame] = &mut self.frames;
        let loaded = image.layout.section_named(".eh_frame").filter(|_| !image.layout.is_relocatable);
        let mut found = loaded.and_then(|section| {
            let frames = gimli::EhFrame::new(image.bytes(&section.addresses())?, gimli::LittleEndian);
            rules(
                &frames,
                &BaseAddresses::default().set_eh_frame(section.address),
                in_eh_frame,
                image,
                address,
            )
        });
        if found.is_none() {
            let frames = gimli::DebugFrame::from(info.section(SectionId::DebugFrame));
            found = rules(&frames, &BaseAddresses::default(), in_debug_frame, image, address);
        }
        found.unwrap_or_default()
    }
}

fn units(info: &DebugInfo, image: &Image) -> Owners {
    let (mut claims, mut listed) = (Vec::new(), FxHashSet::default());
    for header in info.dwarf().debug_aranges.headers().map_while(Result::ok) {
        let offset = header.debug_info_offset().0;
        listed.insert(offset);
        claims.extend(
            header.entries().map_while(Result::ok).map(|it| (it.range().begin..it.range().end, offset)),
        );
    }
    // clang lists none.
    let of_unit = |header: Header| {
        let unit = info.dwarf().unit(header).ok()?;
        let ranges = info.entry_in(unit.unit_ref(info.dwarf()), header.root_offset())?.ranges();
        Some(ranges.into_iter().map(|range| (range, header.offset().0)).collect::<Vec<_>>())
    };
    let others = info.headers().into_par_iter().filter(|header| !listed.contains(&header.offset().0));
    claims.par_extend(others.filter_map(of_unit).flatten_iter());
    claims.into_iter().filter(|(range, _)| image.code.contains(range.start)).collect()
}

fn rules<'a, Frames: UnwindSection<Reader<'a>>>(
    frames: &Frames,
    bases: &BaseAddresses,
    index: &mut Option<Owners>,
    image: &Image,
    address: u64,
) -> Option<Vec<FrameRule>> {
    let index = index.get_or_insert_with(|| {
        let (mut entries, mut claims) = (frames.entries(bases), Vec::new());
        while let Ok(Some(entry)) = entries.next() {
            if let CieOrFde::Fde(partial) = entry
                && let Ok(entry) = partial.parse(Frames::cie_from_offset)
                && image.code.contains(entry.initial_address())
            {
                claims.push((entry.initial_address()..entry.end_address(), entry.offset()));
            }
        }
        claims.into_iter().collect()
    });
    let entry = frames.fde_from_offset(bases, index.at(address)?.into(), Frames::cie_from_offset).ok()?;
    let (mut context, mut found) = (gimli::UnwindContext::new(), Vec::new());
    let mut rows = entry.rows(frames, bases, &mut context).ok()?;
    while let Some(row) = rows.next_row().ok()? {
        if let CfaRule::RegisterAndOffset { register, offset } = row.cfa() {
            found.push((row.start_address()..row.end_address(), register.0, *offset));
        }
    }
    Some(found)
}
