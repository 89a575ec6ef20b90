//! An ELF file that lets gdb's backtraces go on from the kernel into the code that entered it.
//!
//! The kernel's entry code has no DWARF for unwinding. But where it calls its handler in C, the stack pointer
//! points to a `struct pt_regs`, which one rule describes. gdb gets this file as the program, since it reads
//! the libraries by itself only if there is one.

use std::ops::Range;

use symbols::{ElfLayout, Kallsyms};

const CALL: u8 = 0xe8;
/// The call is well within this many bytes of the entry.
const LONGEST_ENTRY: usize = 512;
/// DWARF's numbers of the registers, each with its place in `struct pt_regs`. 16 is the instruction pointer.
#[rustfmt::skip]
const SAVED: [(u8, u8); 17] = [
    (15, 0), (14, 1), (13, 2), (12, 3), (6, 4), (3, 5), (11, 6), (10, 7), (9, 8), (8, 9),
    (0, 10), (2, 11), (1, 12), (4, 13), (5, 14), (16, 16), (7, 19),
];
const STACK_POINTER: u8 = 7;
const DW_CFA_DEF_CFA: u8 = 0x0c;
const DW_CFA_OFFSET: u8 = 0x80;

pub(super) fn build(kernel: &[u8], slide: u64) -> Vec<u8> {
    let entry = |body: Vec<u8>| {
        let length = (body.len() + 4).next_multiple_of(8) - 4;
        let padding = vec![0; length - body.len()];
        [&u32::try_from(length).expect("entries are short").to_le_bytes(), &body[..], &padding].concat()
    };
    // Version 1, a signal frame, code and data factors of 1 and 8, and the column of the return address.
    let mut common =
        [&u32::MAX.to_le_bytes()[..], b"\x01S\0\x01\x08\x10", &[DW_CFA_DEF_CFA, STACK_POINTER, 0]].concat();
    common.extend(SAVED.into_iter().flat_map(|(register, place)| [DW_CFA_OFFSET | register, place]));
    let own = |call: Range<u64>| {
        entry(
            [
                &[0; 4][..],
                &call.start.wrapping_add(slide).to_le_bytes(),
                &(call.end - call.start).to_le_bytes(),
            ]
            .concat(),
        )
    };
    let frames =
        [entry(common)].into_iter().chain(calls_of_handlers(kernel).unwrap_or_default().into_iter().map(own));
    elf_with(&frames.flatten().collect::<Vec<_>>())
}

/// For each call, its return address and the bytes just before, at which gdb looks too.
fn calls_of_handlers(kernel: &[u8]) -> Option<Vec<Range<u64>>> {
    let (layout, symbols) = (ElfLayout::parse(kernel).ok()?, Kallsyms::read(kernel)?);
    let handlers = symbols.iter().filter_map(|entry| match entry.name {
        "entry_SYSCALL_64" => Some((entry.address, symbols.address_of("do_syscall_64")?)),
        name => Some((entry.address, symbols.address_of(name.strip_prefix("asm_")?)?)),
    });
    let call_in = |(entry, handler): (u64, u64)| {
        let code = layout.bytes_at(kernel, entry)?.array_windows().take(LONGEST_ENTRY);
        let calls_it = |&(next, &[opcode, a, b, c, d]): &(u64, &[u8; 5])| {
            opcode == CALL && next.wrapping_add_signed(i32::from_le_bytes([a, b, c, d]).into()) == handler
        };
        (entry.checked_add(5)?..u64::MAX)
            .zip(code)
            .find(calls_it)
            .map(|(next, _)| next - 4..next.saturating_add(1))
    };
    Some(handlers.filter_map(call_in).collect())
}

fn elf_with(frames: &[u8]) -> Vec<u8> {
    const NAMES: &[u8] = b"\0.text\0.debug_frame\0.shstrtab\0\0\0";
    const HEADER_BYTES: u64 = 64;
    let (names_at, frames_at) = (HEADER_BYTES, HEADER_BYTES + NAMES.len() as u64);
    // Name, type, flags, offset and size. gdb needs a `.text`, even an empty one.
    let sections: [(u32, u32, u64, u64, u64); 4] = [
        (0, 0, 0, 0, 0),
        (1, 1, 6, names_at, 0),
        (7, 1, 0, frames_at, frames.len() as u64),
        (20, 3, 0, names_at, NAMES.len() as u64),
    ];
    // 64 bits and little-endian; an executable for x86-64.
    let mut file = b"\x7fELF\x02\x01\x01\0\0\0\0\0\0\0\0\0\x02\0\x3e\0\x01\0\0\0".to_vec();
    file.extend([0, 0, frames_at + frames.len() as u64].map(u64::to_le_bytes).as_flattened());
    file.extend([0, 0, 64, 0, 0, 64, 4, 3].map(u16::to_le_bytes).as_flattened());
    file.extend([NAMES, frames].concat());
    for (name, kind, flags, offset, size) in sections {
        file.extend([name, kind].map(u32::to_le_bytes).as_flattened());
        file.extend([flags, 0, offset, size, 0, 1, 0].map(u64::to_le_bytes).as_flattened());
    }
    file
}

/// The program for a session in 32-bit code, which has no such frames.
pub(super) fn empty_32_bit_program() -> Vec<u8> {
    const NAMES: &[u8; 20] = b"\0.text\0.shstrtab\0\0\0\0";
    const HEADER_BYTES: u32 = 52;
    // 32 bits and little-endian; an executable for the 386.
    let mut file = b"\x7fELF\x01\x01\x01\0\0\0\0\0\0\0\0\0\x02\0\x03\0\x01\0\0\0".to_vec();
    file.extend([0, 0, HEADER_BYTES + 20, 0].map(u32::to_le_bytes).as_flattened());
    file.extend([52, 0, 0, 40, 3, 2].map(u16::to_le_bytes).as_flattened());
    file.extend(NAMES);
    for [name, kind, flags, size] in [[0; 4], [1, 1, 6, 0], [7, 3, 0, 20]] {
        file.extend(
            [name, kind, flags, 0, HEADER_BYTES, size, 0, 0, 1, 0].map(u32::to_le_bytes).as_flattened(),
        );
    }
    file
}
