//! Paging, as in chapter 4 of volume 3 of Intel's manual, on a CPU whose TLB never shows.

use fastrand::Rng;
use tracer::Gpr::*;
use tracer::Ring::{self, Kernel, User};

use crate::seeds;
use crate::support::layout::pte::*;
use crate::support::layout::*;
use crate::support::{END, Guest, HOT, cause, each_way};

const LOW: u64 = 0x40_0000_0000;
const HIGH: u64 = 0xffff_9000_0000_0000;
const CR0_WP: u64 = 1 << 16;
const CR4_PCIDE: u64 = 1 << 17;
const CR4_SMEP: u64 = 1 << 20;

#[derive(Debug, Clone, Copy, PartialEq)]
enum Access {
    Read,
    Write,
    Fetch,
}

/// The error code of the page fault, if there is one. A page to fetch from must hold an [`END`].
fn access(guest: &mut Guest, ring: Ring, access: Access, address: u64) -> Option<u64> {
    let start = if ring == Kernel { KERNEL_CODE } else { USER_CODE };
    guest.set(Rbx, address);
    guest.enter(ring, start + 0x100 * access as u64);
    let exception = guest.run().err()?;
    assert_eq!((exception.vector, exception.cr2), (vector::PF, address));
    Some(exception.error)
}

fn install_accesses(guest: &mut Guest) {
    for start in [KERNEL_CODE, USER_CODE] {
        guest.write(start, &code!(; mov al, [rbx]));
        guest.write(start + 0x100, &code!(; mov BYTE [rbx], END[0] as i8));
        guest.write(start + 0x200, &code!(; jmp rbx));
    }
}

#[test]
fn where_there_is_neither_ram_nor_a_device_tables_and_code_are_all_ones() {
    const NOWHERE: u64 = 0x80_0000_0000;
    each_way(|guest| {
        install_accesses(guest);
        guest.map(LOW, NOWHERE | ALL);
        guest.set(Rbx, LOW);
        guest.enter(User, USER_CODE + 0x200);
        assert_eq!(cause(guest.run()), Some((vector::UD, 0)));
        guest.map_at_level(LOW, 2, NOWHERE | ALL);
        // Present, with a reserved bit.
        assert_eq!(access(guest, Kernel, Access::Read, LOW), Some(0b1001));
    });
}

#[test]
fn rights_are_those_that_all_levels_give() {
    each_way(|guest| {
        guest.write(KERNEL + FRAMES, &END);
        for seed in seeds(300) {
            let rng = &mut Rng::with_seed(seed);
            let smep = rng.bool();
            guest.write_cr(4, if smep { CR4 | CR4_SMEP } else { CR4 }).unwrap();
            let leaf = rng.u32(1..=3);
            let address = [LOW, HIGH][rng.usize(..2)] + (u64::from(leaf) << 39) + FRAMES;
            let slots: Vec<_> = (leaf..=4).map(|level| guest.entry(address, level)).collect();
            guest.write_word(slots[0], if leaf == 1 { FRAMES | ALL } else { LARGE | ALL });
            let originals: Vec<_> = slots.iter().map(|&slot| guest.word(slot)).collect();
            // Twice, so that the second rights meet what the first have left in the TLB.
            for _ in 0..2 {
                let (mut all, mut any) = (!0, 0);
                for (&slot, original) in slots.iter().zip(&originals) {
                    let flips = [PRESENT, WRITABLE, WRITABLE, USER, USER, NO_EXECUTE, NO_EXECUTE];
                    let entry = original ^ flips.get(rng.usize(..14)).unwrap_or(&0);
                    guest.write_word(slot, entry);
                    (all, any) = (all & entry, any | entry);
                }
                for _ in 0..16 {
                    let protect = rng.bool();
                    guest.write_cr(0, if protect { CR0 } else { CR0 & !CR0_WP }).unwrap();
                    install_accesses(guest);
                    let ring = [Kernel, User][rng.usize(..2)];
                    let kind = [Access::Read, Access::Write, Access::Fetch][rng.usize(..3)];
                    let denied = all & PRESENT == 0
                        || ring == User && all & USER == 0
                        || kind == Access::Write && all & WRITABLE == 0 && (ring == User || protect)
                        || kind == Access::Fetch && any & NO_EXECUTE != 0
                        || kind == Access::Fetch && ring == Kernel && smep && all & USER != 0;
                    let error = all & PRESENT | [0, 2, 16][kind as usize] | if ring == User { 4 } else { 0 };
                    let got = access(guest, ring, kind, address);
                    assert_eq!(
                        got,
                        denied.then_some(error),
                        "seed {seed}: {ring:?} {kind:?} {all:x} {any:x}"
                    );
                }
            }
            slots.iter().zip(originals).for_each(|(&slot, original)| guest.write_word(slot, original));
        }
    });
}

#[test]
fn reserved_bits_fault() {
    each_way(|guest| {
        install_accesses(guest);
        let cases = [(1, 1 << 40), (1, 1 << 51), (2, LARGE | 1 << 13), (3, LARGE | 1 << 29), (4, LARGE)];
        for (number, (level, bits)) in (1..).zip(cases) {
            guest.map_at_level(number << 39, level, ALL | bits);
            assert_eq!(access(guest, Kernel, Access::Read, number << 39), Some(0b1001), "{bits:x}");
            assert_eq!(access(guest, User, Access::Write, number << 39), Some(0b1111), "{bits:x}");
            guest.map_at_level(number << 39, level, bits);
            assert_eq!(access(guest, Kernel, Access::Read, number << 39), Some(0));
        }
        // PAT and the bits left to software.
        guest.map_at_level(HIGH, 2, ALL | LARGE | 1 << 12 | 0x7ff << 52 | 7 << 9);
        guest.write(KERNEL + 8, &[0x5a]);
        assert_eq!(access(guest, Kernel, Access::Read, HIGH + 8), None);
        assert_eq!(guest.get(Rax) as u8, 0x5a);

        guest.map(LOW, FRAMES | ALL | NO_EXECUTE);
        assert_eq!(access(guest, User, Access::Read, LOW), None);
        guest.write_msr(msr::EFER, EFER & !0x800).unwrap();
        install_accesses(guest);
        assert_eq!(access(guest, User, Access::Read, LOW), Some(0b1101));
        // Without NXE or SMEP, a fetch is reported as a read.
        assert_eq!(access(guest, User, Access::Fetch, LOW + PAGE), Some(0b100));
    });
}

#[test]
fn accessed_and_dirty_bits_are_set_again_without_a_flush() {
    each_way(|guest| {
        install_accesses(guest);
        guest.write(KERNEL + FRAMES, &END);
        for (address, ring) in [(LOW, User), (HIGH, Kernel)] {
            guest.map(address, FRAMES | ALL);
            let slots = [1, 2, 3, 4].map(|level| guest.entry(address, level));
            for kind in [Access::Read, Access::Write, Access::Fetch].repeat(HOT as usize) {
                assert_eq!(access(guest, ring, kind, address), None);
                let leaf = if kind == Access::Write { ACCESSED | DIRTY } else { ACCESSED };
                let marks = slots.map(|slot| guest.word(slot) & (ACCESSED | DIRTY));
                assert_eq!(marks, [leaf, ACCESSED, ACCESSED, ACCESSED], "{kind:?}");
                let cleared = slots[guest.machine.instructions() as usize % 4];
                for slot in [slots[0], cleared] {
                    guest.write_word(slot, guest.word(slot) & !(ACCESSED | DIRTY));
                }
            }
        }
    });
}

#[test]
fn an_access_that_does_not_happen_marks_nothing() {
    each_way(|guest| {
        guest.map(LOW, FRAMES | ALL);
        guest.map(LOW + PAGE, (FRAMES + PAGE) | ALL);
        let slot = guest.entry(LOW, 1);
        // The branch always leaves before the store, until the last round.
        let program = code!(
            ; again: ; mov rax, [rbx] ; dec ecx ; js >store ; add rax, [rbx + 8] ; jnz <again ; jmp <again
            ; store: ; .bytes crate::support::HOST_CALL ; mov [rbx + 16], rax
        );
        guest.set(Rbx, LOW + PAGE - 16);
        guest.set(Rcx, HOT as u64);
        guest.user(&program).unwrap();
        assert_eq!(guest.words::<2>(slot).map(|entry| entry & (ACCESSED | DIRTY)), [ACCESSED, 0]);
        guest.run().unwrap();
        assert_eq!(
            guest.words::<2>(slot).map(|entry| entry & (ACCESSED | DIRTY)),
            [ACCESSED, ACCESSED | DIRTY]
        );
    });
}

#[test]
fn a_store_across_pages_is_all_or_nothing() {
    each_way(|guest| {
        guest.map(LOW, FRAMES | ALL);
        guest.map(LOW + PAGE, (FRAMES + PAGE) | PRESENT | USER);
        guest.set(Rbx, LOW + PAGE - 3);
        let exception = guest.user(&code!(; mov QWORD [rbx], -1)).unwrap_err();
        assert_eq!((exception.vector, exception.error, exception.cr2), (vector::PF, 7, LOW + PAGE));
        assert_eq!(guest.word(LOW + PAGE - 3), 0);
    });
}

#[test]
fn hot_code_sees_its_own_edits_of_page_tables_at_once() {
    each_way(|guest| {
        guest.write_word(KERNEL + FRAMES, 1);
        guest.write_word(KERNEL + FRAMES + PAGE, 1 << 32);
        for address in [LOW, HIGH] {
            guest.map(address, FRAMES | ALL);
            guest.map(address + (2 << 20), (FRAMES + PAGE) | ALL);
            let (leaf, directory) = (guest.entry(address, 1), guest.entry(address, 2));
            let [first, second] = guest.words(directory);
            for (slot, change) in [(leaf, PAGE), (directory, (first ^ second) & FRAME)] {
                let program = code!(
                    ; xor eax, eax ; mov ecx, 2 * HOT
                    ; again: ; add rax, [rbx] ; xor [rsi], rdi ; add rax, [rbx] ; add rax, [rbx] ; xor [rsi], rdi
                    ; dec ecx ; jnz <again
                );
                for (register, value) in [(Rbx, address), (Rsi, slot), (Rdi, change)] {
                    guest.set(register, value);
                }
                guest.kernel(&program).unwrap();
                assert_eq!(guest.get(Rax), 2 * HOT as u64 * (1 + (2 << 32)));
            }
        }
    });
}

#[test]
fn a_store_that_becomes_an_edit_of_page_tables_only_when_hot_is_seen() {
    each_way(|guest| {
        guest.write_word(KERNEL + FRAMES, 1);
        guest.write_word(KERNEL + FRAMES + PAGE, 2);
        guest.map(HIGH, FRAMES | ALL);
        let slot = guest.entry(HIGH, 1);
        guest.set(Rbx, HIGH);
        let program = code!(
            ; mov ecx, 2 * HOT ; mov rsi, KERNEL_DATA as i32 ; mov rdi, slot as i32
            ; again: ; cmp ecx, 1 ; cmove rsi, rdi
            ; mov rax, [rbx] ; mov QWORD [rsi], ((FRAMES + PAGE) | ALL) as i32 ; mov rdx, [rbx]
            ; dec ecx ; jnz <again
        );
        guest.kernel(&program).unwrap();
        assert_eq!((guest.get(Rax), guest.get(Rdx)), (1, 2));
    });
}

#[test]
fn calls_and_returns_follow_a_change_of_mapping() {
    each_way(|guest| {
        let near = KERNEL + 0x2000_0000;
        for (frame, value) in [(FRAMES, 1), (FRAMES + PAGE, 1 << 16)] {
            guest.write(KERNEL + frame, &code!(; add rax, value ; ret));
            // Swaps the page under the running code, and under the return address.
            guest.write(KERNEL + frame + 0x100, &code!(; xor [rsi], rdi ; add rax, value ; ret));
            guest.write(KERNEL + frame + 0x200, &code!(; call rbp ; add rax, value ; ret));
        }
        guest.write(KERNEL_CODE + PAGE, &code!(; xor [rsi], rdi ; ret));
        guest.map(near, FRAMES | PRESENT);
        for (offset, swap) in [(0, PAGE), (0x100, 0), (0x200, 0)] {
            let slot = guest.entry(near, 1);
            for (register, value) in [(Rax, 0), (Rcx, 2 * HOT as u64), (Rsi, slot), (Rdi, PAGE), (Rdx, swap)]
            {
                guest.set(register, value);
            }
            guest.set(Rbp, KERNEL_CODE + PAGE);
            let distance = (near + offset - (KERNEL_CODE + 5)) as u32;
            let program = code!(
                ; again: ; .bytes [0xe8] ; .bytes distance.to_le_bytes() ; xor [rsi], rdx ; dec ecx ; jnz <again
            );
            guest.kernel(&program).unwrap();
            assert_eq!(guest.get(Rax), HOT as u64 * (1 + (1 << 16)), "{offset:x}");
        }
    });
}

#[test]
fn each_cr3_has_its_own_code_and_data() {
    each_way(|guest| {
        let roots = [guest.new_root(), guest.new_root()];
        for (root, frame, value) in [(roots[0], FRAMES, 1), (roots[1], FRAMES + 2 * PAGE, 1 << 16)] {
            guest.root = root;
            for address in [LOW, HIGH] {
                guest.map(address, frame | ALL);
                guest.map(address + PAGE, (frame + PAGE) | ALL);
            }
            guest.write(LOW, &code!(; add rax, value ; add rax, [rbx + PAGE as i32] ; ret));
            guest.write_word(LOW + PAGE, value as u64);
        }
        let program = code!(
            ; xor eax, eax ; mov ecx, HOT
            ; again: ; mov cr3, rsi ; call rbx ; mov cr3, rdi ; call rbx ; call rbx ; dec ecx ; jnz <again
        );
        const KEEP_ENTRIES: u64 = 1 << 63;
        for (cr4, tags) in [(CR4, [0, 0]), (CR4 | CR4_PCIDE, [1 | KEEP_ENTRIES, 2 | KEEP_ENTRIES])] {
            guest.write_cr(4, cr4).unwrap();
            for address in [LOW, HIGH] {
                for (register, value) in
                    [(Rbx, address), (Rsi, roots[0] | tags[0]), (Rdi, roots[1] | tags[1])]
                {
                    guest.set(register, value);
                }
                guest.kernel(&program).unwrap();
                assert_eq!(guest.get(Rax), HOT as u64 * (2 + (4 << 16)));
                assert_eq!(guest.machine.cr3(), roots[1] | tags[1] & !KEEP_ENTRIES);
            }
        }
    });
}

#[test]
fn an_address_space_that_is_not_running_sees_edits_too() {
    each_way(|guest| {
        let (home, other) = (guest.root, guest.new_root());
        let tables = [guest.machine.table(), guest.machine.new_table()];
        guest.root = other;
        for round in 0..6 {
            let frame = FRAMES + round * PAGE;
            guest.write_word(KERNEL + frame, round);
            guest.map(LOW, frame | ALL);
            guest.machine.select_table(tables[round as usize / 3]);
            guest.write_cr(3, other).unwrap();
            guest.set(Rbx, LOW);
            guest.user(&code!(; mov rdx, [rbx])).unwrap();
            assert_eq!(guest.get(Rdx), round);
            guest.machine.select_table(tables[0]);
            guest.write_cr(3, home).unwrap();
            assert_eq!(cause(guest.user(&code!(; mov rdx, [rbx]))), Some((vector::PF, 4)));
        }
    });
}

#[test]
fn tables_that_map_themselves_work() {
    each_way(|guest| {
        guest.map_at_level(HIGH, 4, guest.root | PRESENT | WRITABLE);
        guest.map(LOW, FRAMES | ALL);
        guest.write_word(KERNEL + FRAMES + PAGE, 77);
        guest.set(Rsi, HIGH + LOW / PAGE * 8);
        guest.set(Rbx, LOW);
        guest.kernel(&code!(; mov rax, [rbx] ; add QWORD [rsi], PAGE as i32 ; mov rdx, [rbx])).unwrap();
        assert_eq!((guest.get(Rax), guest.get(Rdx)), (0, 77));
    });
}

#[test]
fn an_instruction_across_pages_needs_both() {
    each_way(|guest| {
        guest.map(LOW, FRAMES | ALL);
        let bytes = code!(; nop ; mov eax, 0x1234_5678);
        guest.write(KERNEL + FRAMES + PAGE - 3, &bytes);
        guest.enter(User, LOW + PAGE - 3);
        let exception = guest.run().unwrap_err();
        assert_eq!((exception.ip, exception.cr2, exception.error), (LOW + PAGE - 2, LOW + PAGE, 0x14));
        guest.map(LOW + PAGE, (FRAMES + PAGE) | ALL);
        guest.run().unwrap();
        assert_eq!(guest.get(Rax), 0x1234_5678);

        guest.write(KERNEL + FRAMES + 2 * PAGE, &[&[0xcc; 3][..], &END].concat());
        for (second, expected) in [(PAGE, 0x1234_5678), (2 * PAGE, 0xcccc_cc78)] {
            guest.map(LOW + PAGE, (FRAMES + second) | ALL);
            for _ in 0..HOT {
                guest.jump(LOW + PAGE - 3);
                guest.run().unwrap();
                assert_eq!(guest.get(Rax), expected);
            }
        }
    });
}

#[test]
fn addresses_that_are_not_canonical_fault() {
    const HOLE: u64 = 1 << 47;
    each_way(|guest| {
        guest.map(HOLE - PAGE, FRAMES | ALL);
        guest.map(!(HOLE - 1), FRAMES | ALL);
        for address in [HOLE, HOLE - 4, 1 << 63 | USER_DATA, 1 << 48 | USER_DATA] {
            guest.set(Rbx, address);
            guest.set(Rbp, address);
            assert_eq!(cause(guest.user(&code!(; mov rax, [rbx]))), Some((vector::GP, 0)));
            assert_eq!(cause(guest.user(&code!(; mov rax, [rbp]))), Some((vector::SS, 0)));
            assert_eq!(cause(guest.user(&code!(; mov rsp, rbp ; pop rax))), Some((vector::SS, 0)));
        }
        guest.write(HOLE - 1, &[0x90]);
        guest.enter(User, HOLE - 1);
        assert_eq!(cause(guest.run()), Some((vector::GP, 0)));
    });
}
