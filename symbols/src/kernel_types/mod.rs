//! The layouts of a kernel's structures, from its BTF or its DWARF.

mod btf;
mod dwarf;
#[cfg(test)]
mod tests;

use self::btf::Btf;
use self::dwarf::DwarfTypes;
use crate::bytes::FileBytes;

pub struct KernelTypes(Source);

enum Source {
    Btf(Btf),
    Dwarf(DwarfTypes),
}

impl KernelTypes {
    /// `None` if the ELF file has neither. BTF takes a millisecond, and DWARF seconds.
    pub fn read(elf: FileBytes) -> Option<Self> {
        let btf = Btf::read(elf.clone()).map(Source::Btf);
        btf.or_else(|| DwarfTypes::read(elf).map(Source::Dwarf)).map(Self)
    }

    /// The size of `struct STRUCTURE`.
    pub fn size_of(&self, structure: &str) -> Option<u64> {
        match &self.0 {
            Source::Btf(types) => types.size_of(structure),
            Source::Dwarf(types) => types.size_of(structure),
        }
    }

    /// Where a field such as `f_path.dentry` lies in `struct STRUCTURE`. As in C, members without a
    /// name are looked into. `None` for a bit field.
    pub fn offset_of(&self, structure: &str, field: &str) -> Option<u64> {
        match &self.0 {
            Source::Btf(types) => types.offset_of(structure, field),
            Source::Dwarf(types) => types.offset_of(structure, field),
        }
    }

    /// The value of a constant of `enum ENUMERATION`.
    pub fn enumerator(&self, enumeration: &str, name: &str) -> Option<u32> {
        match &self.0 {
            Source::Btf(types) => types.enumerator(enumeration, name),
            Source::Dwarf(types) => types.enumerator(enumeration, name),
        }
    }
}
