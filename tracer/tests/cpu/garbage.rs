//! Random bytes as code, in both rings. They may do anything to the guest, but the same in every way,
//! and nothing to the host.

use std::hash::{Hash, Hasher};

use fastrand::Rng;
use iced_x86::{Code, Decoder};
use rustc_hash::FxHasher;
use tracer::{Budget, CodeLabel, CpuModel, Gpr, PhysicalAddress, Ring, Stop};

use crate::oracle::forms;
use crate::oracle::values::{self, one_in, pick};
use crate::seeds;
use crate::support::layout::*;
use crate::support::{GPRS, Guest, Way};

const CODE_BYTES: usize = 0x2000;
/// Ring 3's pages are there too, where an address that has been cut to 32 bits leads.
const LOW_PAGES: u64 = 0;
/// A conforming code segment of 16 bits, and a small data segment.
const SHORT_SEGMENTS: [(u64, u64); 2] = [(0x53, 0x0000_9e00_0000_ffff), (0x5b, 0x0000_f200_8000_10ff)];

/// Bytes as they come, or valid instructions with a leaning to the privileged ones.
fn garbage(rng: &mut Rng, rare_forms: &[Code], bits: u32) -> Vec<u8> {
    let mut code = Vec::new();
    let share_of_noise = pick(rng, &[1, 3, 30]);
    while code.len() < CODE_BYTES {
        let mut bytes = [0; 15];
        rng.fill(&mut bytes);
        if one_in(rng, share_of_noise) {
            code.extend(&bytes[..rng.usize(1..4)]);
        } else if one_in(rng, 4) {
            let form = pick(rng, rare_forms);
            code.extend(forms::encode(rng, form, bits.max(32)));
        } else {
            // Small displacements, mostly.
            bytes[3..].iter_mut().for_each(|byte| *byte &= if rng.bool() { 0 } else { 0x1f });
            let instruction = Decoder::new(bits, &bytes, 0).decode();
            code.extend(&bytes[..if instruction.is_invalid() { 0 } else { instruction.len() }]);
        }
    }
    code
}

fn register(rng: &mut Rng) -> u64 {
    let near = rng.u64(..0x200) & !pick(rng, &[0, 7, 63]);
    let places =
        [USER_CODE, USER_DATA, USER_DATA + PAGE - 0x100, USER_STACK - 0x100, KERNEL_CODE, KERNEL_DATA];
    match rng.u8(..16) {
        0..4 => values::word(rng),
        4 if one_in(rng, 4) => pick(rng, &[APIC + 0x280, KERNEL + PAGE_TABLES, GDT, IDT, TSS]) + near,
        4 => pick(rng, &[0, KERNEL_CS, KERNEL_SS, USER_CS, USER_SS, 0x6e0, 0xc000_0100, 0x3f8]),
        5 => pick(rng, &[KERNEL_CS_32, USER_CS_32, USER_SS, SHORT_SEGMENTS[0].0, SHORT_SEGMENTS[1].0]),
        _ => pick(rng, &places) + near,
    }
}

/// A guest with garbage loaded, which starts afresh somewhere in it again and again.
struct Range {
    guest: Guest,
    rng: Rng,
    mode: (Ring, u32),
    start: u64,
}

impl Range {
    fn new(way: Way, seed: u64, (ring, bits): (Ring, u32), code: &[u8]) -> Self {
        let mut rng = Rng::with_seed(seed);
        let mut guest = Guest::with(way, pick(&mut rng, &[CpuModel::V2, CpuModel::V3, CpuModel::V3]), seed);
        guest.start_timer(rng.i32(200..5000));
        (0..32).for_each(|vector| guest.set_gate(vector, crate::support::INTERRUPT_GATE, 1));
        SHORT_SEGMENTS
            .iter()
            .for_each(|&(selector, descriptor)| guest.write_word(GDT + (selector & !7), descriptor));
        let mut start = guest.load(ring, code);
        if bits != 64 {
            for offset in (0..USER_STACK - USER_CODE).step_by(PAGE as usize) {
                guest.map(LOW_PAGES + offset, (USER_FRAMES + offset) | pte::ALL);
            }
            start = LOW_PAGES + PAGE;
            guest.write(start, code);
            const MOVE_AX_TO_DATA_SEGMENTS: [u8; 6] = [0x8e, 0xc0, 0x8e, 0xd8, 0x8e, 0xe8];
            guest.kernel(&code!(; mov eax, USER_SS as i32 ; .bytes MOVE_AX_TO_DATA_SEGMENTS)).unwrap();
        }
        Self { guest, rng, mode: (ring, bits), start }
    }

    /// Sets up a sequence, and returns where it starts.
    fn aim(&mut self) -> u64 {
        let Self { guest, rng, mode: (ring, bits), start } = self;
        let (ring, bits) = (*ring, *bits);
        let (code_selector, stack_selector) = match (bits, ring) {
            (64, Ring::Kernel) => (KERNEL_CS, KERNEL_SS),
            (32, Ring::Kernel) => (KERNEL_CS_32, KERNEL_SS),
            (_, Ring::Kernel) => (SHORT_SEGMENTS[0].0 & !3, KERNEL_SS),
            (64, Ring::User) => (USER_CS, USER_SS),
            (32, Ring::User) => (USER_CS_32, USER_SS),
            (_, Ring::User) => (SHORT_SEGMENTS[0].0, USER_SS),
        };
        let entry = *start + rng.u64(..CODE_BYTES as u64);
        GPRS.into_iter().for_each(|gpr| guest.set(gpr, register(rng)));
        if !one_in(rng, 8) {
            guest.set(Gpr::Rsp, USER_STACK - 0x100);
        }
        guest.machine.set_rflags(rng.u64(..) & (flag::ARITHMETIC | flag::DIRECTION | flag::INTERRUPT) | 2);
        guest.jump(entry);
        if (guest.machine.ring(), guest.machine.bitness()) == (Ring::Kernel, 64)
            && (ring, bits) != (Ring::Kernel, 64)
        {
            let stack = guest.get(Gpr::Rsp);
            let frame = [entry, code_selector, guest.machine.rflags(), stack, stack_selector];
            guest.write(ENTRY_FRAME, frame.map(u64::to_le_bytes).as_flattened());
            guest.set(Gpr::Rsp, ENTRY_FRAME);
            guest.machine.set_rflags(2);
            guest.jump(IRET);
        }
        entry
    }
}

fn is_final(stop: &Stop) -> bool {
    matches!(
        stop,
        Stop::TripleFault { .. } | Stop::Livelock { .. } | Stop::Unsupported(_) | Stop::Idle { .. }
    )
}

/// Everything that was seen of a run.
fn history(way: Way, seed: u64, mode: (Ring, u32), code: &[u8]) -> Vec<String> {
    let (mut range, mut history) = (Range::new(way, seed, mode, code), Vec::new());
    for _ in 0..150 {
        if one_in(&mut range.rng, 8) && mode.0 == Ring::User {
            history.extend(range.guest.harvest().iter().map(|row| format!("{row:x?}")));
            range.guest.retry_host_mmu();
        }
        let (entry, guest) = (range.aim(), &mut range.guest);
        let stop = guest.run_until(guest.machine.instructions() + 6000);
        let machine = &guest.machine;
        let state = (machine.instructions(), machine.ip(), machine.rflags(), guest.gprs());
        history.push(format!("from {entry:x}: {stop:?} {state:x?}"));
        if is_final(&stop) {
            break;
        }
    }
    let mut hasher = FxHasher::default();
    range.guest.machine.ram().slice(PhysicalAddress(0), FRAMES as usize).unwrap().hash(&mut hasher);
    history.push(format!("memory {:x}", hasher.finish()));
    history.extend(range.guest.harvest().iter().map(|row| format!("{row:x?}")));
    history
}

fn rare_forms(bits: u32) -> Vec<Code> {
    let is_rare = |code: &Code| {
        let form = code.op_code();
        let is_legacy = form.is_instruction() && code.encoding() == iced_x86::EncodingKind::Legacy;
        let is_special =
            code.is_privileged() || code.is_stack_instruction() || code.is_save_restore_instruction();
        let is_decodable = forms::exists(*code, bits.max(32)) && form.decoder_option() == 0 && !form.fwait();
        is_legacy && is_special && is_decodable && !matches!(*code, Code::Hlt | Code::Popw_CS)
    };
    Code::values().filter(is_rare).collect()
}

fn compare_ways(ring: Ring, bits: u32, count: u64) {
    let rare_forms = rare_forms(bits);
    for seed in seeds(count) {
        let code = garbage(&mut Rng::with_seed(!seed), &rare_forms, bits);
        let stepped = history(Way::Stepped, seed, (ring, bits), &code);
        for way in
            [Way::Translated, [Way::Windowed, Way::Flushed, Way::Windowed, Way::Cramped][seed as usize % 4]]
        {
            let other = history(way, seed, (ring, bits), &code);
            for (got, expected) in other.iter().zip(&stepped) {
                assert_eq!(got, expected, "seed {seed}, {way:?}");
            }
            assert_eq!(other.len(), stepped.len(), "seed {seed}, {way:?}");
        }
    }
}

#[test]
fn garbage_in_ring_3_runs_the_same_in_every_way() {
    compare_ways(Ring::User, 64, 100);
}

#[test]
fn garbage_in_ring_0_runs_the_same_in_every_way() {
    compare_ways(Ring::Kernel, 64, 100);
}

#[test]
fn garbage_of_16_and_32_bits_runs_the_same_in_every_way() {
    for ring in [Ring::User, Ring::Kernel] {
        compare_ways(ring, 32, 25);
        compare_ways(ring, 16, 5);
    }
}

/// A long `rep` or a halt ends it too, since neither comes nearer to a limit of instructions.
fn run_briefly(guest: &mut Guest) -> Stop {
    // A limit that is any nearer makes the machine step.
    let budget = Budget { limit: guest.machine.instructions() + 6000, pause_after: u64::MAX };
    loop {
        match guest.machine.run(budget) {
            Stop::NewCode { physical, .. } => guest.machine.label_code(CodeLabel(physical.page().0)),
            Stop::FetchFault { .. } | Stop::Interrupt { .. } | Stop::InterruptReturn { .. } => {}
            stop => return stop,
        }
    }
}

/// Registers point at memory of the host, which must be neither changed nor read.
#[test]
fn garbage_never_reaches_the_host() {
    const SECRET: u64 = 0x5ec2_e75e_c2e7_5ec2;
    const SEQUENCES_OF_A_SEED: u64 = 4000;
    let bait = std::hint::black_box(vec![SECRET; 1 << 13]);
    let middle = bait[bait.len() / 2..].as_ptr() as u64;
    let forms = [64, 64, 64, 64, 64, 64, 32, 16].map(|bits| (bits, rare_forms(bits)));
    let (mut sequences, mut instructions) = (0_u64, 0);
    for seed in seeds(50) {
        let rng = &mut Rng::with_seed(!seed);
        let ((bits, forms), ring) =
            (&forms[rng.usize(..forms.len())], pick(rng, &[Ring::User, Ring::Kernel]));
        let way = if ring == Ring::User && rng.bool() { Way::Windowed } else { Way::Translated };
        let mut left = SEQUENCES_OF_A_SEED;
        while left > 0 {
            let mut range = Range::new(way, rng.u64(..), (ring, *bits), &garbage(rng, forms, *bits));
            while left > 0 {
                range.aim();
                let guest = &mut range.guest;
                if guest.machine.ip().0 != IRET {
                    (0..3).for_each(|_| guest.set(pick(rng, &GPRS), middle + rng.u64(..64) * 8));
                }
                // Else much of the time goes to `rep` over memory that is not there.
                if !one_in(rng, 8) {
                    guest.set(Gpr::Rcx, rng.u64(..0x200));
                }
                let stop = run_briefly(guest);
                assert!(!guest.gprs().contains(&SECRET), "seed {seed}");
                (left, sequences) = (left - 1, sequences + 1);
                if is_final(&stop) || matches!(stop, Stop::Paused | Stop::Limit) {
                    break;
                }
            }
            instructions += range.guest.machine.instructions();
        }
        assert!(std::hint::black_box(&bait).iter().all(|&word| word == SECRET), "seed {seed}");
    }
    println!("{sequences} sequences, {instructions} instructions");
}
