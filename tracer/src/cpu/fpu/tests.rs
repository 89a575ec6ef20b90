//! Each operation is compared with the host's instruction, from seeded random states.

use std::arch::asm;

use fastrand::Rng;

use super::*;

const ALL: u64 = X87 | SSE | AVX;

#[repr(C, align(64))]
#[derive(Clone)]
struct Area([u8; YMM_HIGH.end]);

/// Runs one instruction on `$operand` from the state `$before`, and yields the state after it.
macro_rules! on_host {
    ($instruction:literal, $before:expr, $operand:expr, $mask:expr) => {{
        let (mut own, mut after) = (Area([0; _]), Area([0; _]));
        // SAFETY: the areas are aligned, large enough and valid to load, and our state is put back.
        unsafe {
            asm!(
                "mov eax, 7", "xsave64 [{own}]", "xrstor64 [{before}]",
                "mov eax, {mask:e}", $instruction,
                "mov eax, 7", "xsave64 [{after}]", "xrstor64 [{own}]",
                own = in(reg) &raw mut own, before = in(reg) &raw const $before,
                after = in(reg) &raw mut after, mask = in(reg) $mask,
                in("rdi") &raw mut $operand, in("edx") 0, out("eax") _,
            );
        }
        after
    }};
}

fn random_state(rng: &mut Rng) -> Area {
    let mut area = Area([0; _]);
    rng.fill(&mut area.0);
    for slot in area.0[STACK].chunks_exact_mut(SLOT_BYTES) {
        match rng.u8(..6) {
            0 => slot.fill(0),
            1 => slot[8..].fill(0),
            2 => slot[8..].fill(0xff),
            _ => {}
        }
    }
    put(&mut area.0, MXCSR, rng.u32(..=VALID_MXCSR).to_le_bytes());
    area.0[XSTATE_BV..YMM_HIGH.start].fill(0);
    put(&mut area.0, XSTATE_BV, ALL.to_le_bytes());
    area
}

fn loaded(state: &Area) -> Fpu {
    let mut fpu = Fpu::new();
    fpu.xrstor(&state.0, ALL, ALL, true).unwrap();
    fpu
}

/// An area without what differs between hosts.
fn portable(mut area: Area) -> Vec<u8> {
    area.0[OPCODE..MXCSR].fill(0);
    area.0[MXCSR_MASK..STACK.start].fill(0);
    area.0[XMM.end..XSTATE_BV].fill(0);
    area.0[XSTATE_BV] &= !(ALL as u8);
    area.0.to_vec()
}

fn saved(fpu: &Fpu) -> Area {
    let mut area = Area([0; _]);
    fpu.xsave(&mut area.0, ALL, true);
    area
}

#[test]
fn saving_writes_the_bytes_that_the_host_does() {
    let mut rng = Rng::with_seed(1);
    for _ in 0..500 {
        let (state, memory, mask) = (random_state(&mut rng), random_state(&mut rng), rng.u64(..=ALL));
        let (mut ours, mut hosts) = (memory.clone(), memory.clone());
        loaded(&state).xsave(&mut ours.0[..Fpu::xsave_size(mask)], mask, true);
        on_host!("xsave64 [rdi]", state, hosts, mask);
        assert_eq!(portable(ours), portable(hosts));

        let (mut ours, mut hosts) = (memory.clone(), memory);
        loaded(&state).fxsave(&mut ours.0[..512], false);
        on_host!("fxsave [rdi]", state, hosts, 0);
        assert_eq!(portable(ours), portable(hosts));
    }
}

#[test]
fn restoring_loads_or_initializes_what_the_host_does() {
    let mut rng = Rng::with_seed(2);
    for _ in 0..500 {
        let (state, mut memory, mask) = (random_state(&mut rng), random_state(&mut rng), rng.u64(..=ALL));
        memory.0[XSTATE_BV] = rng.u8(..8);
        let mut fpu = loaded(&state);
        fpu.xrstor(&memory.0[..Fpu::xsave_size(mask)], mask, ALL, true).unwrap();
        assert_eq!(portable(saved(&fpu)), portable(on_host!("xrstor64 [rdi]", state, memory, mask)));

        let mut fpu = loaded(&state);
        fpu.fxrstor(&memory.0[..512], true).unwrap();
        assert_eq!(portable(saved(&fpu)), portable(on_host!("fxrstor64 [rdi]", state, memory, 0)));
    }
}

#[test]
fn storing_an_environment_matches_the_host() {
    let mut rng = Rng::with_seed(3);
    for len in [14, 28, 94, 108].repeat(200) {
        let (state, mut ours) = (random_state(&mut rng), random_state(&mut rng));
        let (mut fpu, mut hosts) = (loaded(&state), ours.clone());
        fpu.store_environment(&mut ours.0[..len]);
        let after = match len {
            14 => on_host!(".byte 0x66; fnstenv [rdi]", state, hosts, 0),
            28 => on_host!("fnstenv [rdi]", state, hosts, 0),
            94 => on_host!(".byte 0x66; fnsave [rdi]", state, hosts, 0),
            _ => on_host!("fnsave [rdi]", state, hosts, 0),
        };
        let pointers = if len % 80 == 14 { 6..14 } else { 12..26 };
        ours.0[pointers.clone()].fill(0);
        hosts.0[pointers].fill(0);
        assert_eq!(ours.0, hosts.0, "{len} bytes");
        assert_eq!(portable(saved(&fpu)), portable(after), "{len} bytes");
    }
}

#[test]
fn loading_an_environment_matches_the_host() {
    let mut rng = Rng::with_seed(4);
    for len in [14, 28, 94, 108].repeat(200) {
        let (mut state, mut memory) = (random_state(&mut rng), random_state(&mut rng));
        // These instructions wait, so nothing may be pending.
        state.0[CONTROL] |= EXCEPTIONS as u8;
        let mut fpu = loaded(&state);
        assert!(!fpu.has_pending_exception());
        fpu.load_environment(&memory.0[..len]);
        let after = match len {
            14 => on_host!(".byte 0x66; fldenv [rdi]", state, memory, 0),
            28 => on_host!("fldenv [rdi]", state, memory, 0),
            94 => on_host!(".byte 0x66; frstor [rdi]", state, memory, 0),
            _ => on_host!("frstor [rdi]", state, memory, 0),
        };
        assert_eq!(fpu.has_pending_exception(), after.0[STATUS] & 0x80 != 0);
        assert_eq!(portable(saved(&fpu)), portable(after), "{len} bytes");
    }
}

#[test]
fn a_bad_area_changes_nothing() {
    let mut rng = Rng::with_seed(5);
    for (offset, byte) in [(MXCSR + 2, 2), (XSTATE_BV, 8), (XSTATE_BV + 15, 0x80), (XSTATE_BV + 23, 1)] {
        let mut fpu = loaded(&random_state(&mut rng));
        let (before, mut memory) = (saved(&fpu), random_state(&mut rng));
        memory.0[offset] = byte;
        assert_eq!(fpu.xrstor(&memory.0, ALL, ALL, true), Err(BadState));
        assert_eq!(saved(&fpu).0, before.0);
    }
}

#[test]
fn nothing_of_the_host_shows() {
    let mut fpu = Fpu::new();
    fpu.legacy[TAGS + 1..STACK.start].fill(0xee);
    fpu.legacy[XMM.start..].fill(0xee);
    assert_eq!(saved(&fpu).0, saved(&Fpu::new()).0);
    assert_eq!(saved(&fpu).0[XSTATE_BV], 0);
    assert_eq!(get(&saved(&fpu).0, MXCSR_MASK), [0xff, 0xff, 0, 0]);

    fpu.last_ip = 0x1234_5678_9abc;
    fpu.ymm[15][31] = 1;
    assert_eq!(get(&saved(&fpu).0, INSTRUCTION_POINTER), 0x1234_5678_9abc_u64.to_le_bytes());
    assert_eq!(u64::from(saved(&fpu).0[XSTATE_BV]), X87 | AVX);
}
