//! Variables at fixed addresses, and the members and elements within them.
//!
//! DWARF gives globals and the statics of files and functions, with their types. Where it does not know a
//! name, the symbol table still gives the whole variable.

use crate::data::{DebugInfo, Kind, Member, Storage, TypeId, Types, data_symbols, statics};
use crate::elf_file::ElfFile;
use crate::search::Search;
use crate::{ModuleFile, SearchOptions};

/// Bad data can refer to itself.
const MAX_DEPTH: usize = 8;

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
        let mut search = Search::new(&module.name, options);
        let debug_file = search.debug_file(image.as_ref(), module.build_id.as_deref());
        let mut candidates = debug_file.as_ref().map_or(Vec::new(), |file| {
            let info = DebugInfo::new(Some(file.clone()), search.supplement(file), &file.layout);
            from_dwarf(&Types::new(info), name, path)
        });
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
    let candidate = |(name, address, size): (String, u64, u64)| {
        let bits = size.checked_mul(8)?;
        let whole = path.is_empty().then_some(Variable { address, first_bit: 0, bits, is_float: false });
        Some(Candidate {
            found: goes_by(&name, wanted).then_some(whole.ok_or(VariableError::NoType)),
            name,
            address,
        })
    };
    data_symbols(file, &file.layout).into_iter().filter_map(candidate).collect()
}

fn from_dwarf(types: &Types, wanted: &str, path: &[Access]) -> Vec<Candidate> {
    let all = statics(&types.info, |found| match found.storage {
        // The linker gives 0 to what it discards.
        Storage::Address(0) | Storage::ThreadLocal(_) => None,
        Storage::Address(address) => Some((found.full_name()?, address, found.entry.type_id())),
    });
    let candidate = |(name, address, id): (String, u64, Option<TypeId>)| {
        let found = goes_by(&name, wanted).then(|| follow(types, id, address, path));
        Candidate { name, address, found }
    };
    all.into_iter().map(candidate).collect()
}

/// Those of base classes and of nameless members are among them.
fn members(types: &Types, of: TypeId, depth: usize) -> Vec<Member> {
    let mut found = Vec::new();
    if let Kind::Record { members: own, .. } = &types.plain(of).kind {
        for member in own {
            if member.name.is_some() {
                found.push(member.clone());
            } else if depth < MAX_DEPTH {
                let moved =
                    |it: Member| Member { first_bit: member.first_bit.wrapping_add(it.first_bit), ..it };
                found.extend(members(types, member.id, depth + 1).into_iter().map(moved));
            }
        }
    }
    found
}

fn follow(
    types: &Types,
    id: Option<TypeId>,
    address: u64,
    path: &[Access],
) -> Result<Variable, VariableError> {
    let bits_of = |id| types.size(id).and_then(|size| size.checked_mul(8)).ok_or(VariableError::NoType);
    let mut id = id.ok_or(VariableError::NoType)?;
    let (mut offset, mut field_bits) = (0u64, None);
    for access in path {
        match *access {
            Access::Element(index) => {
                let Kind::Array { element, length } = types.plain(id).kind else {
                    return Err(VariableError::NoArray);
                };
                let length = length.unwrap_or(0);
                if index >= length {
                    return Err(VariableError::NoElement { index, length });
                }
                (id, offset) = (element, offset.wrapping_add(bits_of(element)?.wrapping_mul(index)));
            }
            Access::Member(ref name) => {
                let all = members(types, id, 0);
                // A class's own members follow those of its bases, and hide them.
                let Some(member) = all.iter().rfind(|member| member.name.as_ref() == Some(name)) else {
                    let members = all.into_iter().filter_map(|member| member.name).collect();
                    return Err(VariableError::NoMember { name: name.clone(), members });
                };
                (id, offset, field_bits) = (member.id, offset.wrapping_add(member.first_bit), member.bits);
            }
        }
    }
    Ok(Variable {
        address: address.wrapping_add(offset / 8),
        first_bit: offset % 8,
        bits: field_bits.or(bits_of(id).ok()).filter(|&bits| bits > 0).ok_or(VariableError::NoType)?,
        is_float: matches!(types.plain(id).kind, Kind::Number(gimli::DW_ATE_float)),
    })
}
