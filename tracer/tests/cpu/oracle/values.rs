//! Random states, rich in the values at which instructions change their behaviour.

use std::sync::LazyLock;

use fastrand::Rng;

use super::*;

pub(crate) fn one_in(rng: &mut Rng, n: u32) -> bool {
    rng.u32(..n) == 0
}

pub(crate) fn pick<T: Copy>(rng: &mut Rng, choices: &[T]) -> T {
    choices[rng.usize(..choices.len())]
}

pub(crate) fn word(rng: &mut Rng) -> u64 {
    let float = |rng: &mut Rng| match rng.u8(..8) {
        0 => pick(rng, &[0.0, -0.0, f64::INFINITY, f64::NAN, f64::MAX, 1e-310, 1e-40]),
        _ => f64::from(rng.i16(..)) / f64::from(rng.u8(1..)),
    };
    match rng.u8(..10) {
        0 => rng.i64(-2..3).cast_unsigned(),
        1 => rng.u64(..70),
        2 => (1_u64 << pick(rng, &[7, 8, 15, 16, 31, 32, 63])).wrapping_sub(rng.u64(..2)),
        3 => float(rng).to_bits(),
        4 => u64::from((float(rng) as f32).to_bits()) << 32 | u64::from((float(rng) as f32).to_bits()),
        _ => rng.u64(..),
    }
}

pub(crate) fn fill(rng: &mut Rng, bytes: &mut [u8]) {
    for chunk in bytes.chunks_mut(8) {
        chunk.copy_from_slice(&word(rng).to_le_bytes()[..chunk.len()]);
    }
}

pub(crate) fn memory(rng: &mut Rng) -> Vec<u8> {
    static POOL: LazyLock<Vec<u8>> = LazyLock::new(|| {
        let mut pool = vec![0; 16 * MEMORY_BYTES];
        fill(&mut Rng::with_seed(0), &mut pool);
        pool
    });
    POOL[rng.usize(..POOL.len() - MEMORY_BYTES) & !7..][..MEMORY_BYTES].to_vec()
}

/// Mostly with every exception masked.
pub(crate) fn mxcsr(rng: &mut Rng) -> u32 {
    rng.u32(..0x1_0000) | if one_in(rng, 4) { 0 } else { 0x1f80 }
}

/// Mostly with every exception masked. Otherwise one may be pending.
pub(crate) fn xsave_area(rng: &mut Rng) -> [u8; XSAVE_BYTES] {
    let mut area = [0; XSAVE_BYTES];
    let control = rng.u16(..) & 0x0f3f | 0x40 | if one_in(rng, 4) { 0 } else { 0x3f };
    let status = rng.u16(..) & 0x7f7f & if one_in(rng, 3) { !0 } else { control | !0x3f };
    let summary = if status & !control & 0x3f != 0 { 0x8080 } else { 0 };
    area[0..2].copy_from_slice(&control.to_le_bytes());
    area[2..4].copy_from_slice(&(status | summary).to_le_bytes());
    area[4] = rng.u8(..) | rng.u8(..);
    area[24..28].copy_from_slice(&mxcsr(rng).to_le_bytes());
    for register in area[32..160].chunks_mut(16) {
        fill(rng, &mut register[..10]);
        if !one_in(rng, 4) {
            register[7] |= 0x80;
            register[8..10].copy_from_slice(&(rng.u16(0x3ff0..0x4020) | rng.u16(..2) << 15).to_le_bytes());
        }
    }
    fill(rng, &mut area[160..416]);
    area[512] = 7;
    fill(rng, &mut area[576..]);
    area
}

pub(crate) fn registers(rng: &mut Rng, ip: u64) -> Registers {
    let direction = if one_in(rng, 3) { flag::DIRECTION } else { 0 };
    Registers {
        xsave: xsave_area(rng),
        gprs: std::array::from_fn(|_| word(rng)),
        flags: rng.u64(..) & flag::ARITHMETIC | direction | flag::INTERRUPT | 2,
        ip,
        fs: rng.u64(..0x1000_0000),
        gs: rng.u64(..0x1000_0000),
    }
}

/// An address in or beside the data of an arena, often near the end of a page.
pub(crate) fn address(rng: &mut Rng, arena: u64, size: u64) -> u64 {
    let near = |rng: &mut Rng, boundary: u64| boundary - rng.u64(..=size + 1);
    let offset = match rng.u8(..16) {
        0..4 => near(rng, DATA.start + PAGE),
        4 => near(rng, DATA.start),
        5 => near(rng, CONSTANTS.start),
        6 => near(rng, CONSTANTS.end),
        7 if one_in(rng, 3) => return rng.u64(..) & !(1 << 63 | 63) | 1 << 62,
        _ => rng.u64(DATA.start..DATA.end - size),
    };
    let alignment = if rng.bool() { size.next_power_of_two().min(64) } else { 1 };
    (arena + offset) & !(alignment - 1)
}
