//! Random bytes as code, in both rings. They may do anything to the guest, but the same in every way,
//! and nothing to the host.

use std::hash::{Hash, Hasher};

use fastrand::Rng;
use iced_x86::{Code, Decoder};
use rustc_hash::FxHasher;
use tracer::{CpuModel, Gpr, PhysicalAddress, Ring, Stop};

use crate::oracle::forms;
use crate::oracle::values::{self, one_in, pick};
use crate::seeds;
use crate::support::layout::*;
use crate::support::{GPRS, Guest, Way};

const CODE_BYTES: usize = 0x2000;

/// Bytes as they come, or valid instructions with a leaning to the privileged ones.
fn garbage(rng: &mut Rng, rare_forms: &[Code]) -> Vec<u8> {
    let mut code = Vec::new();
    let share_of_noise = pick(rng, &[1, 3, 30]);
    while code.len() < CODE_BYTES {
        let mut bytes = [0; 15];
        rng.fill(&mut bytes);
        if one_in(rng, share_of_noise) {
            code.extend(&bytes[..rng.usize(1..4)]);
        } else if one_in(rng, 4) {
            let form = pick(rng, rare_forms);
            code.extend(forms::encode(rng, form));
        } else {
            // Small displacements, mostly.
            bytes[3..].iter_mut().for_each(|byte| *byte &= if rng.bool() { 0 } else { 0x1f });
            let instruction = Decoder::new(64, &bytes, 0).decode();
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
        _ => pick(rng, &places) + near,
    }
}

/// Everything that was seen of a run. After each stop, the code starts afresh somewhere else.
fn history(way: Way, seed: u64, ring: Ring, code: &[u8]) -> Vec<String> {
    let rng = &mut Rng::with_seed(seed);
    let mut guest = Guest::with(way, pick(rng, &[CpuModel::V2, CpuModel::V3, CpuModel::V3]), seed);
    guest.start_timer(rng.i32(200..5000));
    (0..32).for_each(|vector| guest.set_gate(vector, crate::support::INTERRUPT_GATE, 1));
    let start = guest.load(ring, code);
    let mut history = Vec::new();
    for _ in 0..150 {
        let entry = start + rng.u64(..CODE_BYTES as u64);
        GPRS.into_iter().for_each(|gpr| guest.set(gpr, register(rng)));
        if !one_in(rng, 8) {
            guest.set(Gpr::Rsp, USER_STACK - 0x100);
        }
        if one_in(rng, 8) && ring == Ring::User {
            history.extend(guest.harvest().iter().map(|row| format!("{row:x?}")));
            guest.retry_host_mmu();
        }
        guest.machine.set_rflags(rng.u64(..) & (flag::ARITHMETIC | flag::DIRECTION | flag::INTERRUPT) | 2);
        guest.jump(entry);
        if guest.machine.ring() != ring {
            let stack = guest.get(Gpr::Rsp);
            let frame = [entry, USER_CS, guest.machine.rflags(), stack, USER_SS];
            guest.write(ENTRY_FRAME, frame.map(u64::to_le_bytes).as_flattened());
            guest.set(Gpr::Rsp, ENTRY_FRAME);
            guest.machine.set_rflags(2);
            guest.jump(IRET);
        }
        let stop = guest.run_until(guest.machine.instructions() + 6000);
        let machine = &guest.machine;
        let state = (machine.instructions(), machine.ip(), machine.rflags(), guest.gprs());
        history.push(format!("from {entry:x}: {stop:?} {state:x?}"));
        if matches!(
            stop,
            Stop::TripleFault { .. } | Stop::Livelock { .. } | Stop::Unsupported(_) | Stop::Idle { .. }
        ) {
            break;
        }
    }
    let mut hasher = FxHasher::default();
    guest.machine.ram().slice(PhysicalAddress(0), FRAMES as usize).unwrap().hash(&mut hasher);
    history.push(format!("memory {:x}", hasher.finish()));
    history.extend(guest.harvest().iter().map(|row| format!("{row:x?}")));
    history
}

fn compare_ways(ring: Ring) {
    let is_rare = |code: &Code| {
        let form = code.op_code();
        let is_legacy = form.is_instruction() && code.encoding() == iced_x86::EncodingKind::Legacy;
        let is_special =
            code.is_privileged() || code.is_stack_instruction() || code.is_save_restore_instruction();
        let is_decodable = form.intel_decoder64() && form.decoder_option() == 0 && !form.fwait();
        is_legacy && is_special && form.mode64() && is_decodable && *code != Code::Hlt
    };
    let rare_forms: Vec<_> = Code::values().filter(is_rare).collect();
    for seed in seeds(100) {
        let code = garbage(&mut Rng::with_seed(!seed), &rare_forms);
        let stepped = history(Way::Stepped, seed, ring, &code);
        for way in
            [Way::Translated, [Way::Windowed, Way::Flushed, Way::Windowed, Way::Cramped][seed as usize % 4]]
        {
            let other = history(way, seed, ring, &code);
            for (got, expected) in other.iter().zip(&stepped) {
                assert_eq!(got, expected, "seed {seed}, {way:?}");
            }
            assert_eq!(other.len(), stepped.len(), "seed {seed}, {way:?}");
        }
    }
}

#[test]
fn garbage_in_ring_3_runs_the_same_in_every_way() {
    compare_ways(Ring::User);
}

#[test]
fn garbage_in_ring_0_runs_the_same_in_every_way() {
    compare_ways(Ring::Kernel);
}
