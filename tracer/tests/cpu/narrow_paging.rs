//! 32-bit and PAE page tables that keep changing. A step walks them afresh, so no other way may differ.

use std::hash::{Hash, Hasher};

use dynasmrt::x86::X86Relocation;
use dynasmrt::{DynasmApi, DynasmLabelApi, VecAssembler, dynasm};
use fastrand::Rng;
use rustc_hash::FxHasher;
use tracer::{Gpr, PhysicalAddress, Stop};

use crate::oracle::values::{one_in, pick};
use crate::seeds;
use crate::support::layout::*;
use crate::support::{Guest, HOST_CALL, each_way};

// Physical addresses, which the first large page maps as they are.
const PROGRAM: u64 = 0x2_0000;
const FAULT_HANDLER: u64 = PROGRAM + 0x800;
const POINTERS: u64 = 0x2_1000;
const SHORT_IDT: u64 = 0x2_2000;
const STACK: u64 = 0x2_4000;
/// PAE's two roots share a frame.
const PAE_ROOTS: [u64; 2] = [0x6_0020, 0x6_0fe0];
const DIRECTORIES: [u64; 2] = [0x6_1000, 0x6_2000];
const TABLES: [u64; 3] = [0x6_3000, 0x6_4000, 0x6_5000];
const SCRIPT: u64 = 0x8_0000;
/// Each starts with a function, and has data after that.
const PAGES: [u64; 4] = [FRAMES, FRAMES + PAGE, FRAMES + 2 * PAGE, 4 << 20];
const STEPS: usize = 12_000;

const WRITE: u32 = 0;
const READ: u32 = 1;
const CALL: u32 = 2;
const SWITCH: u32 = 3;
const FINISH: u32 = 4;

/// Obeys the script at ESI, and hashes all that it sees into EBX.
fn program(root: u64, features: i32) -> Vec<u8> {
    let mut code = VecAssembler::<X86Relocation>::new(0);
    dynasm!(code ; .arch x86
        ; lgdt [POINTERS as i32] ; lidt [POINTERS as i32 + 8]
        ; mov eax, root as i32 ; mov cr3, eax ; mov eax, features ; mov cr4, eax
        ; mov eax, CR0 as i32 ; mov cr0, eax
        ; mov esi, SCRIPT as i32 - 12
        ; next:
        ; mov esp, STACK as i32 ; imul ebx, ebx, 0x0100_0193 ; add esi, 12
        ; mov ecx, [esi + 4] ; mov edx, [esi + 8]
        ; cmp DWORD [esi], READ as i32 ; jb >write ; je >read
        ; cmp DWORD [esi], SWITCH as i32 ; jb >invoke ; je >switch
        ; .bytes HOST_CALL
        ; write: ; mov [ecx], edx ; jmp <next
        ; read: ; add ebx, [ecx] ; jmp <next
        ; invoke: ; call ecx ; jmp <next
        ; switch: ; mov cr3, ecx ; jmp <next
        ; .align (FAULT_HANDLER - PROGRAM) as usize
        ; mov eax, cr2 ; add ebx, eax ; add ebx, [esp] ; inc edi ; jmp <next
    );
    code.finalize().unwrap()
}

fn script(rng: &mut Rng, is_pae: bool) -> Vec<[u32; 3]> {
    let (entry_size, table_span) = if is_pae { (8, 2 << 20) } else { (4, 4 << 20) };
    let mut step = || {
        let (table, page) = (rng.u64(1..4), rng.u64(..4));
        // PAE's last gigabyte has a directory of its own, or none.
        let high = if is_pae && one_in(rng, 3) { 3 << 30 } else { 0 };
        let address = high + table * table_span + page * PAGE;
        let rights = pick(rng, &[0, 1, 3, 3, 3, 3]) | rng.u64(..) & (pte::ACCESSED | pte::DIRTY);
        let directory_entry = pick(rng, &DIRECTORIES) + table * entry_size;
        let (action, address, value) = match rng.u8(..64) {
            0..6 => (WRITE, pick(rng, &TABLES) + page * entry_size, pick(rng, &PAGES) | rights),
            6..8 => (WRITE, directory_entry, pick(rng, &TABLES) | rights),
            8 => (WRITE, directory_entry, PAGES[3] | pte::LARGE | rights),
            9 if is_pae => (WRITE, pick(rng, &PAE_ROOTS) + 24, pick(rng, &DIRECTORIES) | rights & 1),
            10 => (SWITCH, pick(rng, if is_pae { &PAE_ROOTS } else { &DIRECTORIES }), 0),
            11..16 => (READ, pick(rng, &[directory_entry, TABLES[0] + page * entry_size]), 0),
            16..28 => (CALL, address, 0),
            28..44 => (WRITE, address + rng.u64(64..PAGE - 4), rng.u64(..)),
            _ => (READ, address + rng.u64(PAGE - 16..PAGE), 0),
        };
        [action, address as u32, value as u32]
    };
    (0..STEPS).map(|_| step()).chain([[FINISH, 0, 0]]).collect()
}

fn churn(guest: &mut Guest, seed: u64, is_pae: bool) -> [u64; 3] {
    let ram = guest.machine.ram_mut();
    let mut write = |address, bytes: &[u8]| ram.write(PhysicalAddress(address), bytes).unwrap();
    let pointer = |base: u64| (base << 16 | 0x7f).to_le_bytes();
    write(POINTERS, &[pointer(GDT - KERNEL), pointer(SHORT_IDT)].concat());
    let gate = FAULT_HANDLER & 0xffff | KERNEL_CS_32 << 16 | 0x8e << 40 | FAULT_HANDLER >> 16 << 48;
    write(SHORT_IDT + 8 * vector::PF, &gate.to_le_bytes());
    for (root, directory) in PAE_ROOTS.into_iter().zip(DIRECTORIES) {
        write(root, &(directory | pte::PRESENT).to_le_bytes());
        write(directory, &(pte::ALL | pte::LARGE).to_le_bytes());
    }
    for (number, page) in (1..).zip(PAGES.into_iter().chain((1..4).map(|page| PAGES[3] + page * PAGE))) {
        // add ebx, number; ret
        write(page, &[0x83, 0xc3, number, 0xc3]);
    }
    let (root, cr4) = if is_pae { (PAE_ROOTS[0], 0x20) } else { (DIRECTORIES[0], 0x10) };
    write(PROGRAM, &program(root, cr4));
    let words = script(&mut Rng::with_seed(seed), is_pae).into_iter().flatten();
    write(SCRIPT, &words.flat_map(u32::to_le_bytes).collect::<Vec<_>>());

    guest.machine.enter_protected_mode(PROGRAM as u32);
    assert_eq!(guest.run_to_stop(), Stop::HostCall);
    let faults = guest.get(Gpr::Rdi);
    assert!((STEPS as u64 / 20..STEPS as u64 * 2 / 3).contains(&faults), "{faults} faults");
    let mut hasher = FxHasher::default();
    guest.machine.ram().slice(PhysicalAddress(0), MEMORY as usize).unwrap().hash(&mut hasher);
    [guest.get(Gpr::Rbx), faults, hasher.finish()]
}

#[test]
fn no_cache_outlives_an_entry_of_four_bytes() {
    seeds(6).for_each(|seed| each_way(|guest| churn(guest, seed, false)));
}

#[test]
fn no_cache_outlives_an_entry_of_pae() {
    seeds(6).for_each(|seed| each_way(|guest| churn(guest, seed, true)));
}
