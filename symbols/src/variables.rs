//! Variables at fixed addresses, and the members and elements within them.
//!
//! DWARF gives globals and the statics of files and functions, with their types. Where it does not know a
//! name, the symbol table still gives the whole variable.

use gimli::{AttributeValue, Operation, UnitOffset};
use object::{Object, ObjectSymbol, SymbolKind};
use rayon::prelude::*;

use crate::elf_file::{ElfFile, Reader};
use crate::search::Search;
use crate::{ModuleFile, SearchOptions, demangle};

type UnitRef<'a, 'file> = gimli::UnitRef<'a, Reader<'file>>;
type Entry<'file> = gimli::DebuggingInformationEntry<Reader<'file>>;

/// Bad data can refer to itself.
const MAX_DEPTH: usize = 32;

/// One step into a variable.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Access {
    Member(String),
    Element(u64),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Variable {
    pub address: u64,
    /// Below 8, and 0 unless it is a bit field.
    pub first_bit: u64,
    pub bits: u64,
    pub is_float: bool,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum VariableError {
    /// With the names that the module has.
    Unknown(Vec<String>),
    /// With those that it has.
    NoMember {
        name: String,
        members: Vec<String>,
    },
    NoElement {
        index: u64,
        length: u64,
    },
    NoArray,
    NoType,
    /// With where each is declared.
    Several(Vec<String>),
}

impl Variable {
    /// `name` may start with its function or namespace, as in `main::calls`.
    pub fn find(
        module: &ModuleFile,
        options: &SearchOptions,
        name: &str,
        path: &[Access],
    ) -> Result<Self, VariableError> {
        let image = module.image.clone().and_then(|bytes| ElfFile::new((&module.name).into(), bytes).ok());
        let debug_file =
            Search::new(&module.name, options).debug_file(image.as_ref(), module.build_id.as_deref());
        let mut candidates =
            debug_file.as_ref().and_then(|file| from_dwarf(file, name, path)).unwrap_or_default();
        if candidates.iter().all(|candidate| candidate.found.is_none()) {
            candidates.extend(debug_file.iter().chain(&image).flat_map(|file| from_table(file, name, path)));
        }
        let mut found: Vec<_> = candidates.extract_if(.., |candidate| candidate.found.is_some()).collect();
        found.sort_by_key(|candidate| candidate.address);
        found.dedup_by_key(|candidate| candidate.address);
        if found.len() > 1 {
            // A global goes before the statics of functions, which have longer names to go by.
            let exact: Vec<_> = found.extract_if(.., |candidate| candidate.name == name).collect();
            if exact.len() != 1 {
                let all = exact.iter().chain(&found);
                return Err(VariableError::Several(
                    all.map(|it| format!("{} at {:#x}", it.name, it.address)).collect(),
                ));
            }
            found = exact;
        }
        let known =
            || VariableError::Unknown(candidates.into_iter().map(|candidate| candidate.name).collect());
        found.pop().and_then(|candidate| candidate.found).ok_or_else(known)?
    }
}

struct Candidate {
    name: String,
    address: u64,
    /// Only if it has the wanted name.
    found: Option<Result<Variable, VariableError>>,
}

fn goes_by(full_name: &str, wanted: &str) -> bool {
    full_name.strip_suffix(wanted).is_some_and(|scope| scope.is_empty() || scope.ends_with("::"))
}

fn from_table(file: &ElfFile, wanted: &str, path: &[Access]) -> Vec<Candidate> {
    let Ok(object) = file.object() else { return Vec::new() };
    let symbols = object.symbols().chain(object.dynamic_symbols());
    let data = symbols.filter(|it| it.kind() == SymbolKind::Data && it.is_definition() && it.size() > 0);
    let candidate = |symbol: object::Symbol| {
        let name = demangle(symbol.name().ok()?.split('@').next()?).into_owned();
        let (address, bits) = (symbol.address(), symbol.size().checked_mul(8)?);
        let whole = path.is_empty().then_some(Variable { address, first_bit: 0, bits, is_float: false });
        Some(Candidate {
            found: goes_by(&name, wanted).then_some(whole.ok_or(VariableError::NoType)),
            name,
            address,
        })
    };
    data.filter_map(candidate).collect()
}

fn from_dwarf(file: &ElfFile, wanted: &str, path: &[Access]) -> Option<Vec<Candidate>> {
    let sections = file.dwarf_sections(&file.layout).ok()?;
    let dwarf = sections.dwarf();
    let mut units = dwarf.units();
    let headers: Vec<_> = std::iter::from_fn(|| units.next().ok()?).collect();
    let of_unit = |header| {
        let mut candidates = Vec::new();
        // A damaged unit still gives what comes before the damage.
        let _ =
            dwarf.unit(header).and_then(|unit| list(unit.unit_ref(&dwarf), wanted, path, &mut candidates));
        candidates
    };
    Some(headers.into_par_iter().flat_map_iter(of_unit).collect())
}

fn list(unit: UnitRef, wanted: &str, path: &[Access], candidates: &mut Vec<Candidate>) -> gimli::Result<()> {
    let mut scopes: Vec<(isize, UnitOffset)> = Vec::new();
    let mut entries = unit.entries();
    while let Some(entry) = entries.next_dfs()? {
        scopes.truncate(scopes.partition_point(|&(depth, _)| depth < entry.depth()));
        if matches!(entry.tag(), gimli::DW_TAG_subprogram | gimli::DW_TAG_namespace) {
            scopes.push((entry.depth(), entry.offset()));
        } else if entry.tag() == gimli::DW_TAG_variable
            && let Some(address) = fixed_address(unit, entry)
            && let Some(own_name) = name_of(unit, entry)
        {
            let scopes = scopes.iter().filter_map(|&(_, offset)| name_of(unit, &unit.entry(offset).ok()?));
            let linked = inherited(unit, entry, gimli::DW_AT_linkage_name).and_then(|it| text(unit, it));
            let name =
                match linked.filter(|name| name.starts_with('_')).map(|name| demangle(&name).into_owned()) {
                    Some(name) if goes_by(&name, &own_name) => name,
                    _ => scopes.chain([own_name]).collect::<Vec<_>>().join("::"),
                };
            let found = goes_by(&name, wanted).then(|| follow(unit, entry, address, path));
            candidates.push(Candidate { name, address, found });
        }
    }
    Ok(())
}

/// The linker gives 0 to what it discards.
fn fixed_address<'file>(unit: UnitRef<'_, 'file>, entry: &Entry<'file>) -> Option<u64> {
    let mut operations =
        entry.attr_value(gimli::DW_AT_location)?.exprloc_value()?.operations(unit.encoding());
    let address = match operations.next().ok()?? {
        Operation::Address { address } => address,
        Operation::AddressIndex { index } => unit.address(index).ok()?,
        _ => return None,
    };
    (operations.next().ok()?.is_none() && address != 0).then_some(address)
}

fn referred<'file>(unit: UnitRef<'_, 'file>, value: AttributeValue<Reader<'file>>) -> Option<Entry<'file>> {
    let AttributeValue::UnitRef(offset) = value else { return None };
    unit.entry(offset).ok()
}

/// An attribute of the entry, or of the declaration that it completes.
fn inherited<'file>(
    unit: UnitRef<'_, 'file>,
    entry: &Entry<'file>,
    attribute: gimli::DwAt,
) -> Option<AttributeValue<Reader<'file>>> {
    let origin = |entry: &Entry<'file>| {
        let links = [gimli::DW_AT_specification, gimli::DW_AT_abstract_origin];
        referred(unit, links.into_iter().find_map(|link| entry.attr_value(link))?)
    };
    let origins = || std::iter::successors(origin(entry), origin).take(MAX_DEPTH);
    entry.attr_value(attribute).or_else(|| origins().find_map(|origin| origin.attr_value(attribute)))
}

fn text<'file>(unit: UnitRef<'_, 'file>, value: AttributeValue<Reader<'file>>) -> Option<String> {
    Some(unit.attr_string(value).ok()?.to_string_lossy().into_owned())
}

fn name_of<'file>(unit: UnitRef<'_, 'file>, entry: &Entry<'file>) -> Option<String> {
    text(unit, inherited(unit, entry, gimli::DW_AT_name)?)
}

fn number(entry: &Entry, attribute: gimli::DwAt) -> Option<u64> {
    entry.attr_value(attribute)?.udata_value()
}

fn children<'file>(unit: UnitRef<'_, 'file>, entry: &Entry<'file>) -> Vec<Entry<'file>> {
    let mut found = Vec::new();
    if let Ok(mut tree) = unit.entries_tree(Some(entry.offset()))
        && let Ok(root) = tree.root()
    {
        let mut children = root.children();
        while let Ok(Some(child)) = children.next() {
            found.push(child.entry().clone());
        }
    }
    found
}

/// A type without its aliases and qualifiers.
struct Shape<'file> {
    element: Entry<'file>,
    /// The length of each dimension, if it is an array of those.
    lengths: Vec<u64>,
}

impl<'file> Shape<'file> {
    fn of(unit: UnitRef<'_, 'file>, owner: &Entry<'file>) -> Option<Self> {
        let type_of = |entry: &Entry<'file>| referred(unit, inherited(unit, entry, gimli::DW_AT_type)?);
        let mut lengths = Vec::new();
        for entry in std::iter::successors(type_of(owner), type_of).take(MAX_DEPTH) {
            match entry.tag() {
                gimli::DW_TAG_typedef
                | gimli::DW_TAG_const_type
                | gimli::DW_TAG_volatile_type
                | gimli::DW_TAG_restrict_type
                | gimli::DW_TAG_atomic_type => {}
                gimli::DW_TAG_array_type => lengths.extend(children(unit, &entry).iter().map(|range| {
                    let by_bound = || number(range, gimli::DW_AT_upper_bound)?.checked_add(1);
                    number(range, gimli::DW_AT_count).or_else(by_bound).unwrap_or(0)
                })),
                _ => return Some(Self { element: entry, lengths }),
            }
        }
        None
    }

    fn bits(&self) -> Option<u64> {
        let is_pointer = self.element.tag() == gimli::DW_TAG_pointer_type;
        let bytes = number(&self.element, gimli::DW_AT_byte_size).or(is_pointer.then_some(8))?;
        self.lengths.iter().chain([&8]).try_fold(bytes, |size, &factor| size.checked_mul(factor))
    }
}

/// Each has its offset in bits. Those of base classes and of nameless members are among them.
fn members<'file>(
    unit: UnitRef<'_, 'file>,
    of: &Entry<'file>,
    depth: usize,
) -> Vec<(String, u64, Entry<'file>)> {
    let offset_of = |member: &Entry| {
        if let Some(offset) = number(member, gimli::DW_AT_data_bit_offset) {
            return Some(offset);
        }
        // The members of a union have no location.
        let location = member.attr_value(gimli::DW_AT_data_member_location);
        let start = location.map_or(Some(0), |location| location.udata_value())?.wrapping_mul(8);
        // Before DWARF 5, a bit field is counted from the top of its word.
        let Some(from_top) = number(member, gimli::DW_AT_bit_offset) else { return Some(start) };
        let top = start.wrapping_add(number(member, gimli::DW_AT_byte_size)?.wrapping_mul(8));
        top.checked_sub(from_top)?.checked_sub(number(member, gimli::DW_AT_bit_size)?)
    };
    let mut found = Vec::new();
    for member in children(unit, of) {
        let is_part = matches!(member.tag(), gimli::DW_TAG_member | gimli::DW_TAG_inheritance)
            && member.attr_value(gimli::DW_AT_declaration).is_none();
        let Some(offset) = offset_of(&member).filter(|_| is_part) else { continue };
        if let Some(name) = name_of(unit, &member) {
            found.push((name, offset, member));
        } else if let Some(shape) = Shape::of(unit, &member).filter(|_| depth < MAX_DEPTH / 4) {
            let inner = members(unit, &shape.element, depth + 1).into_iter();
            found.extend(inner.map(|(name, within, entry)| (name, offset.wrapping_add(within), entry)));
        }
    }
    found
}

fn follow<'file>(
    unit: UnitRef<'_, 'file>,
    variable: &Entry<'file>,
    address: u64,
    path: &[Access],
) -> Result<Variable, VariableError> {
    let mut shape = Shape::of(unit, variable).ok_or(VariableError::NoType)?;
    let (mut offset, mut field_bits) = (0u64, None);
    for access in path {
        match *access {
            Access::Element(_) if shape.lengths.is_empty() => return Err(VariableError::NoArray),
            Access::Element(index) => {
                let length = shape.lengths.remove(0);
                if index >= length {
                    return Err(VariableError::NoElement { index, length });
                }
                offset = offset.wrapping_add(shape.bits().ok_or(VariableError::NoType)?.wrapping_mul(index));
            }
            Access::Member(ref name) => {
                let all =
                    if shape.lengths.is_empty() { members(unit, &shape.element, 0) } else { Vec::new() };
                // A class's own members follow those of its bases, and hide them.
                let Some((_, within, member)) = all.iter().rfind(|member| member.0 == *name) else {
                    let members = all.into_iter().map(|member| member.0).collect();
                    return Err(VariableError::NoMember { name: name.clone(), members });
                };
                shape = Shape::of(unit, member).ok_or(VariableError::NoType)?;
                (offset, field_bits) = (offset.wrapping_add(*within), number(member, gimli::DW_AT_bit_size));
            }
        }
    }
    let encoding = shape.element.attr_value(gimli::DW_AT_encoding);
    Ok(Variable {
        address: address.wrapping_add(offset / 8),
        first_bit: offset % 8,
        bits: field_bits.or_else(|| shape.bits()).filter(|&bits| bits > 0).ok_or(VariableError::NoType)?,
        is_float: shape.lengths.is_empty() && encoding == Some(AttributeValue::Encoding(gimli::DW_ATE_float)),
    })
}
