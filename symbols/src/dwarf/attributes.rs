//! The attributes of a function's or an inlined call's entry, and the addresses that they mean.

use std::ops::Range;

use gimli::{Abbreviation, AttributeValue, EntriesRaw, RawRngListEntry};

use super::UnitRef;
use crate::elf_file::Reader;

pub(super) type Value<'a> = AttributeValue<Reader<'a>>;

#[derive(Default)]
pub(super) struct Attributes<'a> {
    pub(super) name: Option<Value<'a>>,
    pub(super) linkage_name: Option<Value<'a>>,
    /// The entry that says the rest: the abstract instance, or the declaration.
    pub(super) origin: Option<Value<'a>>,
    pub(super) declared: Place,
    pub(super) called: Place,
    pub(super) entry_view: u32,
    pub(super) sibling: Option<gimli::UnitOffset>,
    low_pc: Option<Value<'a>>,
    high_pc: Option<Value<'a>>,
    entry_pc: Option<Value<'a>>,
    ranges: Option<Value<'a>>,
}

#[derive(Clone, Copy, Default)]
pub(super) struct Place {
    pub(super) file: Option<u64>,
    pub(super) line: Option<u64>,
    pub(super) column: Option<u64>,
}

impl<'a> Attributes<'a> {
    pub(super) fn read(
        entries: &mut EntriesRaw<Reader<'a>>,
        abbreviation: &Abbreviation,
    ) -> gimli::Result<Self> {
        let mut all = Self::default();
        for &specification in abbreviation.attributes() {
            let attribute = entries.read_attribute_inline(specification)?;
            match specification.name() {
                gimli::DW_AT_name => all.name = Some(attribute.raw_value()),
                gimli::DW_AT_linkage_name | gimli::DW_AT_MIPS_linkage_name => {
                    all.linkage_name = Some(attribute.raw_value());
                }
                gimli::DW_AT_abstract_origin | gimli::DW_AT_specification => {
                    all.origin = Some(attribute.raw_value())
                }
                gimli::DW_AT_decl_file => all.declared.file = attribute.udata_value(),
                gimli::DW_AT_decl_line => all.declared.line = attribute.udata_value(),
                gimli::DW_AT_decl_column => all.declared.column = attribute.udata_value(),
                gimli::DW_AT_call_file => all.called.file = attribute.udata_value(),
                gimli::DW_AT_call_line => all.called.line = attribute.udata_value(),
                gimli::DW_AT_call_column => all.called.column = attribute.udata_value(),
                gimli::DW_AT_GNU_entry_view => {
                    all.entry_view =
                        attribute.udata_value().and_then(|view| view.try_into().ok()).unwrap_or(0);
                }
                gimli::DW_AT_sibling => {
                    if let AttributeValue::UnitRef(offset) = attribute.raw_value() {
                        all.sibling = Some(offset);
                    }
                }
                gimli::DW_AT_low_pc => all.low_pc = Some(attribute.raw_value()),
                gimli::DW_AT_high_pc => all.high_pc = Some(attribute.raw_value()),
                gimli::DW_AT_entry_pc => all.entry_pc = Some(attribute.raw_value()),
                gimli::DW_AT_ranges => all.ranges = Some(attribute.value()),
                _ => {}
            }
        }
        Ok(all)
    }

    /// Replaces `ranges` by the entry's, in their written order and with the empty ones, which gimli's
    /// own iterator leaves out.
    pub(super) fn read_ranges(
        &self,
        unit: UnitRef<'_, 'a>,
        ranges: &mut Vec<Range<u64>>,
    ) -> gimli::Result<()> {
        ranges.clear();
        if let Some(list) = self.ranges.map(|list| unit.attr_ranges_offset(list)).transpose()?.flatten() {
            let mut base = unit.low_pc;
            let mut entries = unit.raw_ranges(list)?;
            while let Some(entry) = entries.next()? {
                let with_length = |start: u64, length| start..start.wrapping_add(length);
                match entry {
                    RawRngListEntry::BaseAddress { addr } => base = addr,
                    RawRngListEntry::BaseAddressx { addr } => base = unit.address(addr)?,
                    RawRngListEntry::AddressOrOffsetPair { begin, end }
                    | RawRngListEntry::OffsetPair { begin, end } => {
                        ranges.push(base.saturating_add(begin)..base.saturating_add(end));
                    }
                    RawRngListEntry::StartEnd { begin, end } => ranges.push(begin..end),
                    RawRngListEntry::StartLength { begin, length } => ranges.push(with_length(begin, length)),
                    RawRngListEntry::StartxEndx { begin, end } => {
                        ranges.push(unit.address(begin)?..unit.address(end)?)
                    }
                    RawRngListEntry::StartxLength { begin, length } => {
                        ranges.push(with_length(unit.address(begin)?, length));
                    }
                }
            }
        } else if let Some(start) = address(unit, self.low_pc, None)? {
            ranges.push(start..address(unit, self.high_pc, Some(start))?.unwrap_or(start));
        }
        ranges.retain(|range| range.start <= range.end);
        Ok(())
    }

    /// `first` is where its first range starts.
    pub(super) fn entry(&self, unit: UnitRef<'_, 'a>, first: Option<u64>) -> gimli::Result<Option<u64>> {
        Ok(address(unit, self.entry_pc, first)?.or(first))
    }
}

/// An address, which may be written as an offset from `base`.
fn address<'a>(
    unit: UnitRef<'_, 'a>,
    value: Option<Value<'a>>,
    base: Option<u64>,
) -> gimli::Result<Option<u64>> {
    let Some(value) = value else { return Ok(None) };
    Ok(unit.attr_address(value)?.or_else(|| base?.checked_add(value.udata_value()?)))
}
