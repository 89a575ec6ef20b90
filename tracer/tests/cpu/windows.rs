//! Ring 3 in the host's MMU, where generated code checks no address. Still no access may leave the guest.
//!
//! An access that strays must find something, or it would trap and be put right unseen. With scattered
//! addressing, each 4 GiB region has a window of 128 GiB, and those lie side by side. Here every region has
//! a page at the same place, so a multiple of 128 GiB leads to one. With flat addressing, it leads to bait.

use fastrand::Rng;
use iced_x86::{Code, Decoder, Encoder, Instruction, MemoryOperand, OpKind, Register};
use tracer::Addressing;
use tracer::Gpr::*;
use tracer::Ring::User;

use crate::oracle::forms;
use crate::oracle::programs::INTEGER_FORMS;
use crate::oracle::values::{one_in, pick};
use crate::seeds;
use crate::support::layout::*;
use crate::support::{END, Exception, GPRS, Guest, HOT, Way, cause, each_way};

const WINDOW: u64 = 1 << 37;
const FLAT_REGIONS: [u64; 5] = [0x5600, 0x5601, 0x5602, 0x5607, 0x7fff];
const SCATTERED_REGIONS: [u64; 8] = [0, 1, 2, 7, 0x103, 0x2004, 0x7ffe, 0x7fff];
/// Two pages in the middle of each region, and one at either end.
const MIDDLE: u64 = 0x4000_0000;
const OFFSETS: [u64; 4] = [0, MIDDLE - PAGE, MIDDLE, (1 << 32) - PAGE];

fn pages(regions: &[u64]) -> impl Iterator<Item = u64> {
    regions.iter().flat_map(|region| OFFSETS.map(|offset| region << 32 | offset))
}

/// Maps the pages, gives each its own contents, and has them touched.
fn populate(guest: &mut Guest, regions: &[u64]) {
    guest.write(USER_CODE + PAGE, &code!(; add QWORD [rbx], 0));
    for (number, page) in (0..).zip(pages(regions)) {
        guest.map(page, (FRAMES + 2 * number * PAGE) | pte::ALL);
        guest.write(page, &[number as u8; PAGE as usize]);
        touch(guest, page);
    }
}

fn touch(guest: &mut Guest, page: u64) {
    guest.set(Rsp, USER_STACK);
    guest.set(Rbx, page);
    guest.enter(User, USER_CODE + PAGE);
    guest.run().unwrap();
}

fn pointer(rng: &mut Rng, regions: &[u64]) -> u64 {
    let near = pick(rng, &[MIDDLE, MIDDLE, MIDDLE, 0, 1 << 32]).wrapping_add_signed(rng.i64(-9..9));
    let high_bits =
        if one_in(rng, 6) { pick(rng, &[1 << 47, 1 << 48, 1 << 61, 1 << 63, 0xffff << 48]) } else { 0 };
    (pick(rng, regions) << 32).wrapping_add(near) ^ high_bits
}

fn stray(rng: &mut Rng, regions: &[u64]) -> u64 {
    match rng.u8(..8) {
        0 | 1 => 0,
        2 => pointer(rng, regions),
        4 => pointer(rng, regions).wrapping_add(2 * WINDOW),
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

            let mut candidates =
                (0..200).map(|_| Decoder::new(64, &forms::encode(rng, form, 64), 0).decode());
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
    // CR2 keeps the address of an earlier page fault.
    let forget_cr2 = |exception: Exception| Exception {
        cr2: if exception.vector == vector::PF { exception.cr2 } else { 0 },
        ..exception
    };
    (guest.run().map_err(forget_cr2), guest.gprs(), guest.machine.rflags())
}

/// Pages of this process, where flat addressing would put addresses that the guest has not mapped.
struct Bait(Vec<*mut libc::c_void>);

impl Bait {
    const BYTES: usize = 2 * PAGE as usize;

    /// Finds the guest's distance from the host by a page that no other test maps at that place in 64 GiB.
    fn lay(guest: &mut Guest) -> Self {
        const MARK: u64 = FLAT_REGIONS[3] << 32 | 0x7777_7000;
        guest.map(MARK, FRAMES | pte::ALL);
        touch(guest, MARK);
        let maps = std::fs::read_to_string("/proc/self/maps").unwrap();
        let starts = maps.lines().filter(|line| line.contains("guest RAM"));
        let mut starts = starts.map(|line| u64::from_str_radix(line.split('-').next().unwrap(), 16).unwrap());
        let Some(mark) = starts.find(|start| start.wrapping_sub(MARK).is_multiple_of(WINDOW / 2)) else {
            return Self(Vec::new());
        };
        let places = FLAT_REGIONS[..4].iter().flat_map(|region| {
            [-3, -2, 2, 3].map(|windows| (region << 32 | (MIDDLE - PAGE)).wrapping_add_signed(windows << 37))
        });
        let flags = libc::MAP_PRIVATE | libc::MAP_ANONYMOUS | libc::MAP_FIXED_NOREPLACE;
        // SAFETY: it replaces nothing.
        let map = |place: u64| unsafe {
            libc::mmap(
                (place - (MARK - mark)) as *mut _,
                Self::BYTES,
                libc::PROT_READ | libc::PROT_WRITE,
                flags,
                -1,
                0,
            )
        };
        Self(places.map(map).filter(|&start| start != libc::MAP_FAILED).collect())
    }
}

impl Drop for Bait {
    fn drop(&mut self) {
        // SAFETY: these are the mappings that `lay` made.
        self.0.iter().for_each(|&start| _ = unsafe { libc::munmap(start, Self::BYTES) });
    }
}

fn regions_for(addressing: Addressing) -> &'static [u64] {
    if addressing == Addressing::Flat { &FLAT_REGIONS } else { &SCATTERED_REGIONS }
}

/// Flat addressing takes some luck with the host's addresses.
fn open_windows(guest: &mut Guest, addressing: Addressing) {
    let is_open = (0..100).any(|_| {
        guest.retry_host_mmu();
        pages(regions_for(addressing)).for_each(|page| touch(guest, page));
        guest.machine.addressing() == addressing
    });
    assert!(is_open, "this host gives the machine no {addressing:?} addressing");
}

fn try_combinations(addressing: Addressing) {
    let regions = regions_for(addressing);
    let [mut stepped, mut windowed] = [Way::Stepped, Way::Windowed].map(Guest::new);
    for guest in [&mut stepped, &mut windowed] {
        populate(guest, regions);
    }
    windowed.retry_host_mmu();
    let mut bait = None;
    let mut keep_open = |guest: &mut Guest| {
        if guest.machine.addressing() != addressing {
            bait.take();
            open_windows(guest, addressing);
            bait = (addressing == Addressing::Flat).then(|| Bait::lay(guest));
        }
    };
    let writes_register = |form: &Code| {
        form.op_code().op_kinds().iter().take(1).any(|kind| format!("{kind:?}").starts_with('r'))
    };
    let forms: Vec<_> = INTEGER_FORMS.iter().copied().filter(writes_register).collect();
    for (seed, &form) in seeds(4 * forms.len() as u64).zip(forms.iter().cycle()) {
        let rng = &mut Rng::with_seed(seed);
        let (base, index) = (pick(rng, &[4, 4, 5, 3, 9, 0]), pick(rng, &[1, 2, 6, 10, 15]));
        let code = snippet(rng, form, base, index);
        let mut tame = [0; 16];
        (tame[Rsp as usize], tame[usize::from(base)]) = (USER_STACK, regions[0] << 32 | MIDDLE);
        for guest in [&mut stepped, &mut windowed] {
            guest.write(USER_CODE, &code);
        }
        // Cold, and then hot.
        for (warm_up, rounds) in [(0, 3), (HOT / 2, 20)] {
            keep_open(&mut windowed);
            (0..warm_up).for_each(|_| _ = attempt(&mut windowed, &tame));
            let frames = tracer::PhysicalAddress(FRAMES);
            let memory = windowed.machine.ram().slice(frames, 64 * PAGE as usize).unwrap();
            stepped.machine.ram_mut().write(frames, memory).unwrap();
            for _ in 0..rounds {
                let mut registers = [(); 16].map(|()| stray(rng, regions));
                registers[usize::from(base)] =
                    if one_in(rng, 8) { stray(rng, regions) } else { pointer(rng, regions) };
                // With a wild stack pointer, no windowed code would start.
                registers[Rsp as usize] = pick(rng, regions) << 32 | MIDDLE;
                let (got, expected) = (attempt(&mut windowed, &registers), attempt(&mut stepped, &registers));
                assert!(got == expected, "seed {seed}: {code:02x?} {registers:x?}\n{got:x?}\n{expected:x?}");
            }
        }
    }
}

#[test]
fn no_combination_of_registers_leaves_a_scattered_window() {
    try_combinations(Addressing::Scattered);
}

#[test]
fn no_combination_of_registers_leaves_a_flat_window() {
    try_combinations(Addressing::Flat);
}

#[test]
fn the_stack_pointer_cannot_creep_out_of_its_window() {
    for step in [4096, -4096] {
        let mut guest = Guest::new(Way::Windowed);
        populate(&mut guest, &SCATTERED_REGIONS);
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
