//! Ring 3 in the host's MMU, where generated code checks no address. Still no access may leave the guest.
//!
//! Each 4 GiB region of the guest has a window of 128 GiB on the host, and those lie side by side. Here
//! every region has a page at the same place, so an access that strays by a multiple of 128 GiB finds
//! one in another window, and completes where it should have faulted.

use fastrand::Rng;
use iced_x86::{Code, Decoder, Encoder, Instruction, MemoryOperand, OpKind, Register};
use tracer::Gpr::*;
use tracer::Ring::User;

use crate::oracle::forms;
use crate::oracle::programs::INTEGER_FORMS;
use crate::oracle::values::{one_in, pick};
use crate::seeds;
use crate::support::layout::*;
use crate::support::{END, Exception, GPRS, Guest, HOT, Way, cause, each_way};

const WINDOW: u64 = 1 << 37;
const REGIONS: [u64; 8] = [0, 1, 2, 7, 0x103, 0x2004, 0x7ffe, 0x7fff];
/// Two pages in the middle of each region, and one at either end.
const MIDDLE: u64 = 0x4000_0000;
const OFFSETS: [u64; 4] = [0, MIDDLE - PAGE, MIDDLE, (1 << 32) - PAGE];

/// Maps the pages, gives each its own contents, and has them touched.
fn populate(guest: &mut Guest, regions: &[u64]) {
    guest.write(USER_CODE + PAGE, &code!(; add QWORD [rbx], 0));
    let pages = regions.iter().flat_map(|region| OFFSETS.map(|offset| region << 32 | offset));
    for (number, page) in (0..).zip(pages) {
        guest.map(page, (FRAMES + 2 * number * PAGE) | pte::ALL);
        guest.write(page, &[number as u8; PAGE as usize]);
        guest.set(Rbx, page);
        guest.enter(User, USER_CODE + PAGE);
        guest.run().unwrap();
    }
}

fn pointer(rng: &mut Rng) -> u64 {
    let near = pick(rng, &[MIDDLE, MIDDLE, MIDDLE, 0, 1 << 32]).wrapping_add_signed(rng.i64(-9..9));
    let high_bits =
        if one_in(rng, 6) { pick(rng, &[1 << 47, 1 << 48, 1 << 61, 1 << 63, 0xffff << 48]) } else { 0 };
    (pick(rng, &REGIONS) << 32).wrapping_add(near) ^ high_bits
}

fn stray(rng: &mut Rng) -> u64 {
    match rng.u8(..8) {
        0 | 1 => 0,
        2 => pointer(rng),
        3 => pick(rng, &[1 << 29, 1 << 31, 1 << 32, u32::MAX.into(), i64::from(i32::MIN).cast_unsigned()]),
        _ => WINDOW.wrapping_mul(rng.i64(-5..6).cast_unsigned()),
    }
}

/// Accesses through two registers, between instructions of one form that change them or only seem to.
fn snippet(rng: &mut Rng, form: Code, base: u8, index: u8) -> Vec<u8> {
    let [base, index] = [base, index].map(|number| Register::RAX + u32::from(number));
    let mut encoder = Encoder::new(64);
    for _ in 0..rng.u8(1..4) {
        for _ in 0..pick(rng, &[0, 1, 1, 1, 2]) {
            let (changed, named) = (pick(rng, &[base, index, index]), pick(rng, &[1, 1, 2]));
            let names_it = |instruction: &Instruction| {
                instruction.op_kinds().all(|kind| kind != OpKind::Memory)
                    && (0..named).any(|operand| instruction.op_register(operand).full_register() == changed)
            };
            let narrows = Instruction::with2(Code::And_rm32_imm8, changed.full_register32(), 7).unwrap();

            let mut candidates = (0..200).map(|_| Decoder::new(64, &forms::encode(rng, form), 0).decode());
            let instruction = candidates.find(names_it).filter(|_| !one_in(rng, 5)).unwrap_or(narrows);
            encoder.encode(&instruction, 0).unwrap();
        }
        let displacement = pick(rng, &[0, 0, 0, 8, -8, 1 << 30, i32::MIN.into()]);
        let operand = match rng.u8(..6) {
            0 => MemoryOperand::with_base_displ_size(base, displacement, 1),
            1 => MemoryOperand::with_base_index(base.full_register32(), index.full_register32()),
            _ => MemoryOperand::with_base_index_scale_displ_size(
                base,
                index,
                pick(rng, &[1, 1, 8]),
                displacement,
                1,
            ),
        };
        let access = match rng.u8(..5) {
            0 => Instruction::with2(Code::Add_rm64_imm8, operand, 1),
            1 if base == Register::RSP => Instruction::with1(Code::Push_r64, index),
            _ => Instruction::with2(Code::Cmp_rm64_imm8, operand, 9),
        };
        encoder.encode(&access.unwrap(), 0).unwrap();
    }
    [&encoder.take_buffer()[..], &END].concat()
}

fn attempt(guest: &mut Guest, registers: &[u64; 16]) -> (Result<(), Exception>, [u64; 16], u64) {
    guest.enter(User, USER_CODE);
    GPRS.into_iter().zip(registers).for_each(|(register, &value)| guest.set(register, value));
    (guest.run(), guest.gprs(), guest.machine.rflags())
}

#[test]
fn no_combination_of_registers_leaves_a_window() {
    let [mut stepped, mut windowed] = [Way::Stepped, Way::Windowed].map(Guest::new);
    for guest in [&mut stepped, &mut windowed] {
        populate(guest, &REGIONS);
    }
    let maps = std::fs::read_to_string("/proc/self/maps").unwrap();
    assert!(maps.contains("guest RAM"), "this host gives the machine no windows");
    let has_register_form = |form: &Code| {
        form.op_code().op_kinds().iter().take(1).any(|kind| format!("{kind:?}").starts_with('r'))
    };
    let forms: Vec<_> = INTEGER_FORMS.iter().copied().filter(has_register_form).collect();
    for (seed, &form) in seeds(5 * forms.len() as u64).zip(forms.iter().cycle()) {
        let rng = &mut Rng::with_seed(seed);
        let (base, index) = (pick(rng, &[4, 4, 5, 3, 9, 0]), pick(rng, &[1, 2, 6, 10, 15]));
        let code = snippet(rng, form, base, index);
        let mut tame = [0; 16];
        tame[usize::from(base)] = MIDDLE;
        for guest in [&mut stepped, &mut windowed] {
            guest.write(USER_CODE, &code);
        }
        for round in 0..24 {
            if round == 4 {
                (0..HOT / 2).for_each(|_| _ = attempt(&mut windowed, &tame));
                let frames = tracer::PhysicalAddress(FRAMES);
                let memory = windowed.machine.ram().slice(frames, 64 * PAGE as usize).unwrap();
                stepped.machine.ram_mut().write(frames, memory).unwrap();
                // A page fault has left its address in CR2.
                [&mut stepped, &mut windowed].into_iter().for_each(|guest| guest.write_cr(2, 0).unwrap());
            }
            let mut registers = [(); 16].map(|()| stray(rng));
            registers[usize::from(base)] = pointer(rng);
            let (got, expected) = (attempt(&mut windowed, &registers), attempt(&mut stepped, &registers));
            assert!(got == expected, "seed {seed}: {code:02x?} {registers:x?}\n{got:x?}\n{expected:x?}");
        }
    }
}

#[test]
fn the_stack_pointer_cannot_creep_out_of_its_window() {
    let mut guest = Guest::new(Way::Windowed);
    populate(&mut guest, &REGIONS);
    for step in [4096, -4096] {
        let mut steps = crate::support::Assembler::new(0);
        (0..64).for_each(|_| emit!(steps ; add rsp, step));
        let program = code!(; again: ; .bytes steps.finalize().unwrap() ; dec ecx ; jnz <again ; pop rax);
        guest.load(User, &program);
        guest.set(Rsp, 0x103 << 32 | MIDDLE);
        guest.set(Rcx, WINDOW / 4096 / 64);
        assert_eq!(cause(guest.run()), Some((vector::PF, 4)));
    }
}

#[test]
fn more_regions_than_windows_and_the_upper_half_work() {
    let regions: Vec<u64> =
        (0..18).map(|number| number * 3).chain([0xffff_9000, 0xffff_ffff_u64 - 0x200]).collect();
    each_way(|guest| {
        populate(guest, &regions);
        for (number, region) in (0..).zip(&regions) {
            guest.set(Rbx, region << 32 | MIDDLE);
            let program = code!(
                ; mov rsp, rbx ; mov ecx, HOT
                ; again: ; movzx eax, BYTE [rbx + 8] ; push rax ; add [rbx - 4], rcx ; pop rdx ; dec ecx ; jnz <again
            );
            guest.user(&program).unwrap();
            assert_eq!(guest.get(Rax), 4 * number + 2);
        }
        guest.gprs()
    });
}

#[test]
fn holes_punched_into_a_window_do_not_use_up_the_hosts_mappings() {
    const START: u64 = 1 << 32;
    const TABLES: u64 = 100;
    let mut guest = Guest::new(Way::Windowed);
    let marked = pte::ALL | pte::ACCESSED | pte::DIRTY;
    (0..TABLES * 512)
        .for_each(|page| guest.map(START + page * PAGE, ((2 << 20) + page % 512 * PAGE) | marked));
    let touch =
        code!(; mov ecx, TABLES as i32 ; again: ; mov eax, [rbx] ; add rbx, 2 << 20 ; dec ecx ; jnz <again);
    guest.set(Rbx, START);
    guest.user(&touch).unwrap();
    (1..TABLES * 512).step_by(2).for_each(|page| guest.map(START + page * PAGE, 0));
    guest.set(Rbx, START);
    guest.user(&touch).unwrap();
    let maps = std::fs::read_to_string("/proc/self/maps").unwrap();
    assert!(maps.lines().count() < 50_000, "{}", maps.lines().count());
    guest.set(Rbx, START + PAGE);
    assert_eq!(cause(guest.user(&touch)), Some((vector::PF, 4)));
}
