//! Lists the variables that are in no frame: from every unit of the DWARF, and from the symbol table.

use gimli::{Operation, UnitOffset};
use object::{Object, ObjectSymbol, SymbolKind};
use rayon::prelude::*;

use super::entries::{DebugInfo, Entry, scan};
use crate::elf_file::ElfFile;
use crate::{ElfLayout, demangle};

#[derive(Clone, Copy)]
pub(crate) enum Storage {
    Address(u64),
    /// With its offset in the module's block.
    ThreadLocal(u64),
}

pub(crate) struct Static<'a> {
    pub(crate) entry: Entry<'a>,
    pub(crate) storage: Storage,
    /// The namespaces and functions around it, from the outside in.
    scopes: Vec<Entry<'a>>,
}

impl<'a> Static<'a> {
    /// Such as `main::calls`.
    pub(crate) fn full_name(&self) -> Option<String> {
        let own_name = self.entry.name()?;
        let linked = self.entry.text(gimli::DW_AT_linkage_name).filter(|name| name.starts_with('_'));
        let is_scoped = |name: &String| {
            name.strip_suffix(&own_name).is_some_and(|it| it.is_empty() || it.ends_with("::"))
        };
        let demangled = linked.map(|name| demangle(&name).into_owned()).filter(is_scoped);
        demangled.or_else(|| {
            Some(self.scopes.iter().filter_map(Entry::name).chain([own_name]).collect::<Vec<_>>().join("::"))
        })
    }

    pub(super) fn function(&self) -> Option<&Entry<'a>> {
        self.scopes.last().filter(|scope| scope.tag() != gimli::DW_TAG_namespace)
    }
}

/// The units are not kept, since a kernel has thousands.
pub(crate) fn statics<T: Send>(info: &DebugInfo, keep: impl Fn(&Static) -> Option<T> + Sync) -> Vec<T> {
    use gimli::{DW_TAG_namespace, DW_TAG_subprogram, DW_TAG_variable};
    let of_unit = |header| {
        let mut found = Vec::new();
        let Ok(unit) = info.dwarf().unit(header) else { return found };
        let unit = unit.unit_ref(info.dwarf());
        let mut scopes: Vec<(isize, UnitOffset)> = Vec::new();
        scan(unit, |tag, depth, offset| {
            scopes.truncate(scopes.partition_point(|&(outer, _)| outer < depth));
            if tag == DW_TAG_subprogram || tag == DW_TAG_namespace {
                scopes.push((depth, offset));
            } else if tag == DW_TAG_variable
                && let Some(entry) = info.entry_in(unit, offset)
                && let Some(storage) = storage(&entry)
            {
                let scopes = scopes.iter().filter_map(|&(_, offset)| info.entry_in(unit, offset)).collect();
                found.extend(keep(&Static { entry, storage, scopes }));
            }
        });
        found
    };
    info.headers().into_par_iter().flat_map_iter(of_unit).collect()
}

pub(super) fn storage(entry: &Entry) -> Option<Storage> {
    let mut operations =
        entry.value(gimli::DW_AT_location)?.exprloc_value()?.operations(entry.unit.encoding());
    let (number, is_address) = match operations.next().ok()?? {
        Operation::Address { address } => (address, true),
        Operation::AddressIndex { index } => (entry.unit.address(index).ok()?, true),
        Operation::UnsignedConstant { value } => (value, false),
        _ => return None,
    };
    match (operations.next().ok()?, operations.next().ok()?) {
        (None, _) if is_address => Some(Storage::Address(number)),
        (Some(Operation::TLS), None) => Some(Storage::ThreadLocal(number)),
        _ => None,
    }
}

/// The name, address and size of each. `code` is the layout of the file that ran.
pub(crate) fn data_symbols(file: &ElfFile, code: &ElfLayout) -> Vec<(String, u64, u64)> {
    let Ok(object) = file.object() else { return Vec::new() };
    let sections = if file.layout.is_relocatable { file.section_addresses(code) } else { Vec::new() };
    let symbols = object.symbols().chain(object.dynamic_symbols());
    let data = symbols.filter(|it| it.kind() == SymbolKind::Data && it.is_definition() && it.size() > 0);
    let describe = |symbol: object::Symbol| {
        let name = demangle(symbol.name().ok()?.split('@').next()?).into_owned();
        let section = symbol.section_index().and_then(|index| sections.get(index.0)).unwrap_or(&0);
        Some((name, section.wrapping_add(symbol.address()), symbol.size()))
    };
    data.filter_map(describe).collect()
}
