//! A kernel's types and symbols. An input is one section, which is put in an ELF file.

#[path = "../../symbols/src/kallsyms/samples.rs"]
mod samples;

use std::path::Path;

use symbols::{FileBytes, Kallsyms, KernelTypes};

use self::samples::{DATA, LAYOUTS, TEXT};

/// With `content` at [`DATA`] under both names.
fn elf_file(content: &[u8]) -> Vec<u8> {
    const NAMES: &[u8; 24] = b"\0.text\0.rodata\0.BTF\0\0\0\0\0";
    const NAMES_AT: u64 = 64 + 56 + 5 * 64;
    let (start, size) = (NAMES_AT + NAMES.len() as u64, content.len() as u64);
    let identity = u64::from_le_bytes(*b"\x7fELF\x02\x01\x01\0");
    let header = [identity, 0, 0x1_003e_0002, TEXT, 64, 64 + 56, 0x38_0040 << 32, 0x4_0005_0040_0001];
    let segment = [4 << 32 | 1, start, DATA, DATA, size, size, 1];
    let loaded = |name: u64, address, size| [1 << 32 | name, 2, address, start, size, 0, 1, 0];
    let names = [3 << 32, 0, 0, NAMES_AT, NAMES.len() as u64, 0, 1, 0];
    let sections = [[0; 8], loaded(1, TEXT, 0), loaded(7, DATA, size), loaded(15, DATA, size), names];
    let words = header.iter().chain(&segment).chain(sections.as_flattened());
    words.flat_map(|word| word.to_le_bytes()).chain(*NAMES).chain(content.iter().copied()).collect()
}

pub(crate) fn btf_seeds() -> Vec<Vec<u8>> {
    let names = b"\0int\0task\0pid\0usage\0count\0flags\0READY\0";
    let kind = |kind: u32, members: u32| kind << 24 | members;
    // Each is a name, a kind, a size or type, and what that kind adds.
    let types: [&[u32]; 7] = [
        &[1, kind(1, 0), 4, 32],
        &[5, kind(4, 3), 24, 10, 1, 0, 14, 4, 64, 0, 6, 128],
        &[0, kind(4, 1), 4, 20, 1, 0],
        &[0, kind(10, 0), 5],
        &[20, kind(8, 0), 3],
        &[0, kind(5, 1), 4, 20, 1, 0],
        &[26, kind(6, 1), 4, 32, 7],
    ];
    let types = types.concat();
    let [type_bytes, name_bytes] = [4 * types.len(), names.len()].map(|size| u32::try_from(size).unwrap());
    let header = [0x1_eb9f, 24, 0, type_bytes, type_bytes, name_bytes];
    vec![header.iter().chain(&types).flat_map(|word| word.to_le_bytes()).chain(*names).collect()]
}

pub(crate) fn accepts_btf(input: &[u8], _: &Path) -> bool {
    let Some(types) = KernelTypes::read(FileBytes::new(elf_file(input))) else { return false };
    let offsets = ["pid", "count", "usage.count"].map(|field| types.offset_of("task", field));
    let others = [types.size_of("task"), types.enumerator("flags", "READY").map(u64::from)];
    offsets.iter().chain(&others).all(Option::is_some)
}

pub(crate) fn kallsyms_seeds() -> Vec<Vec<u8>> {
    LAYOUTS.map(samples::build).into()
}

pub(crate) fn accepts_kallsyms(input: &[u8], _: &Path) -> bool {
    let Some(symbols) = Kallsyms::read(&elf_file(input)) else { return false };
    assert!(symbols.iter().is_sorted_by_key(|symbol| symbol.address));
    symbols.address_of("function_7").is_some()
}
