//! The x87, SSE and AVX registers, and the guest's view of them in memory.
//!
//! The host's own save instructions would show the host: its instruction and data pointers, its MXCSR
//! mask, its layout, and when it happens to consider a component unused. So the guest's are functions
//! on bytes here, in Intel's layout, whose results depend on the guest's state alone.

mod environment;
#[cfg(test)]
mod tests;

use std::ops::Range;

/// A value that the CPU refuses to load, with #GP. No register has changed.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) struct BadState;

// Components of XCR0.
const X87: u64 = 1 << 0;
const SSE: u64 = 1 << 1;
const AVX: u64 = 1 << 2;

// Offsets in an FXSAVE or XSAVE area.
const CONTROL: usize = 0;
const STATUS: usize = 2;
const TAGS: usize = 4;
const OPCODE: usize = 6;
const INSTRUCTION_POINTER: usize = 8;
const DATA_POINTER: usize = 16;
const MXCSR: usize = 24;
const MXCSR_MASK: usize = 28;
const STACK: Range<usize> = 32..160;
const XMM: Range<usize> = 160..416;
const XSTATE_BV: usize = 512;
const HEADER_MUST_BE_ZERO: Range<usize> = 520..536;
const YMM_HIGH: Range<usize> = 576..832;

const SLOT_BYTES: usize = 16;
const X87_REGISTER_BYTES: usize = 10;
const LOW_HALF: Range<usize> = 0..16;
const HIGH_HALF: Range<usize> = 16..32;

const INITIAL_CONTROL: u16 = 0x037f;
const INITIAL_MXCSR: u32 = 0x1f80;
const VALID_MXCSR: u32 = 0xffff;
/// The flags in the status word, and their masks in the control word.
const EXCEPTIONS: u16 = 0x3f;
const OPCODE_BITS: u16 = 0x7ff;

#[repr(C, align(64))]
#[derive(Clone, serde::Serialize, serde::Deserialize)]
pub(crate) struct Fpu {
    pub(crate) ymm: [[u8; 32]; 16],
    /// An image for the host's `fxsave64` and `fxrstor64`. Only the x87 control, status and tag words
    /// and the register stack are guest state.
    #[serde(with = "crate::machine::state::long_array")]
    pub(crate) legacy: [u8; 512],
    pub(crate) mxcsr: u32,
    /// The guest's address of the last x87 instruction other than a control instruction.
    pub(crate) last_ip: u64,
    /// These two hold what was last loaded. A real CPU also sets them at an unmasked exception.
    last_opcode: u16,
    last_data: u64,
}

impl Fpu {
    pub(crate) fn new() -> Self {
        let mut legacy = [0; 512];
        put(&mut legacy, CONTROL, INITIAL_CONTROL.to_le_bytes());
        put(&mut legacy, MXCSR, INITIAL_MXCSR.to_le_bytes());
        Self { ymm: [[0; 32]; 16], legacy, mxcsr: INITIAL_MXCSR, last_ip: 0, last_opcode: 0, last_data: 0 }
    }

    /// Whether the next waiting x87 instruction raises #MF.
    pub(crate) fn has_pending_exception(&self) -> bool {
        self.status() & !self.control() & EXCEPTIONS != 0
    }

    pub(crate) fn set_mxcsr(&mut self, value: u32) -> Result<(), BadState> {
        if value & !VALID_MXCSR != 0 {
            return Err(BadState);
        }
        self.mxcsr = value;
        Ok(())
    }

    /// `wide` is REX.W, which selects 64-bit pointers. The last 96 of the 512 bytes are left alone.
    pub(crate) fn fxsave(&self, area: &mut [u8], wide: bool) {
        self.save(area, X87 | SSE, wide);
    }

    pub(crate) fn fxrstor(&mut self, area: &[u8], wide: bool) -> Result<(), BadState> {
        self.restore(area, X87 | SSE, X87 | SSE, wide)
    }

    /// The bytes of an XSAVE area that has the components in `mask`.
    pub(crate) fn xsave_size(mask: u64) -> usize {
        if mask & AVX != 0 { YMM_HIGH.end } else { YMM_HIGH.start }
    }

    /// `mask` is EDX:EAX and XCR0. `area` holds the guest's memory, since parts of it stay.
    pub(crate) fn xsave(&self, area: &mut [u8], mask: u64, wide: bool) {
        self.save(area, mask, wide);
        let others = u64::from_le_bytes(get(area, XSTATE_BV)) & !mask;
        put(area, XSTATE_BV, (others | self.components_in_use() & mask).to_le_bytes());
    }

    pub(crate) fn xrstor(&mut self, area: &[u8], mask: u64, xcr0: u64, wide: bool) -> Result<(), BadState> {
        let present = u64::from_le_bytes(get(area, XSTATE_BV));
        if present & !xcr0 != 0 || !is_zero(&area[HEADER_MUST_BE_ZERO]) {
            return Err(BadState);
        }
        self.restore(area, mask & xcr0, present, wide)
    }

    fn save(&self, area: &mut [u8], components: u64, wide: bool) {
        if components & X87 != 0 {
            self.save_x87(area, wide);
        }
        if components & (SSE | AVX) != 0 {
            put(area, MXCSR, self.mxcsr.to_le_bytes());
            put(area, MXCSR_MASK, VALID_MXCSR.to_le_bytes());
        }
        for (component, place, half) in [(SSE, XMM, LOW_HALF), (AVX, YMM_HIGH, HIGH_HALF)] {
            if components & component != 0 {
                for (slot, register) in area[place].chunks_exact_mut(SLOT_BYTES).zip(&self.ymm) {
                    slot.copy_from_slice(&register[half.clone()]);
                }
            }
        }
    }

    /// Components that are not `present` take their initial values.
    fn restore(&mut self, area: &[u8], components: u64, present: u64, wide: bool) -> Result<(), BadState> {
        const INITIAL: [u8; YMM_HIGH.end] = {
            let mut area = [0; YMM_HIGH.end];
            [area[CONTROL], area[CONTROL + 1]] = INITIAL_CONTROL.to_le_bytes();
            area
        };
        let source = |component| if present & component != 0 { area } else { &INITIAL };
        if components & (SSE | AVX) != 0 {
            self.set_mxcsr(u32::from_le_bytes(get(area, MXCSR)))?;
        }
        if components & X87 != 0 {
            self.restore_x87(source(X87), wide);
        }
        for (component, place, half) in [(SSE, XMM, LOW_HALF), (AVX, YMM_HIGH, HIGH_HALF)] {
            if components & component != 0 {
                for (slot, register) in source(component)[place].chunks_exact(SLOT_BYTES).zip(&mut self.ymm) {
                    register[half.clone()].copy_from_slice(slot);
                }
            }
        }
        Ok(())
    }

    fn save_x87(&self, area: &mut [u8], wide: bool) {
        area[..=TAGS].copy_from_slice(&self.legacy[..=TAGS]);
        area[TAGS + 1] = 0;
        put(area, OPCODE, self.last_opcode.to_le_bytes());
        put(area, INSTRUCTION_POINTER, pointer(self.last_ip, wide).to_le_bytes());
        put(area, DATA_POINTER, pointer(self.last_data, wide).to_le_bytes());
        copy_stack(&mut area[STACK], &self.legacy[STACK]);
    }

    fn restore_x87(&mut self, area: &[u8], wide: bool) {
        self.set_words(u16::from_le_bytes(get(area, CONTROL)), u16::from_le_bytes(get(area, STATUS)));
        self.legacy[TAGS] = area[TAGS];
        self.last_opcode = u16::from_le_bytes(get(area, OPCODE)) & OPCODE_BITS;
        self.last_ip = pointer(u64::from_le_bytes(get(area, INSTRUCTION_POINTER)), wide);
        self.last_data = pointer(u64::from_le_bytes(get(area, DATA_POINTER)), wide);
        copy_stack(&mut self.legacy[STACK], &area[STACK]);
    }

    /// The components that differ from their initial values. MXCSR counts for SSE, since Linux shows
    /// a debugger the default one otherwise.
    fn components_in_use(&self) -> u64 {
        let x87_is_initial = (self.control(), self.status(), self.legacy[TAGS]) == (INITIAL_CONTROL, 0, 0)
            && (self.last_ip, self.last_opcode, self.last_data) == (0, 0, 0)
            && self.legacy[STACK].chunks_exact(SLOT_BYTES).all(|slot| is_zero(&slot[..X87_REGISTER_BYTES]));
        let any: [u8; 32] =
            self.ymm.iter().fold([0; 32], |any, one| std::array::from_fn(|byte| any[byte] | one[byte]));
        let is_clear = |half: Range<usize>| is_zero(&any[half]);
        let sse_is_initial = self.mxcsr == INITIAL_MXCSR && is_clear(LOW_HALF);
        [(X87, x87_is_initial), (SSE, sse_is_initial), (AVX, is_clear(HIGH_HALF))]
            .into_iter()
            .filter_map(|(component, is_initial)| (!is_initial).then_some(component))
            .sum()
    }

    fn control(&self) -> u16 {
        u16::from_le_bytes(get(&self.legacy, CONTROL))
    }

    fn status(&self) -> u16 {
        u16::from_le_bytes(get(&self.legacy, STATUS))
    }

    /// Fixes the reserved and derived bits as the host would, so that it never shows whether the image
    /// has been through the host since.
    fn set_words(&mut self, control: u16, status: u16) {
        const CONTROL_WRITABLE: u16 = 0x1f3f;
        const CONTROL_ALWAYS_SET: u16 = 0x0040;
        const SUMMARY_AND_BUSY: u16 = 0x8080;
        let summary = if status & !control & EXCEPTIONS != 0 { SUMMARY_AND_BUSY } else { 0 };
        put(&mut self.legacy, CONTROL, (control & CONTROL_WRITABLE | CONTROL_ALWAYS_SET).to_le_bytes());
        put(&mut self.legacy, STATUS, (status & !SUMMARY_AND_BUSY | summary).to_le_bytes());
    }
}

/// A narrow pointer is followed by a segment selector, which this CPU ignores and saves as 0.
fn pointer(value: u64, wide: bool) -> u64 {
    if wide { value } else { u64::from(value as u32) }
}

fn copy_stack(to: &mut [u8], from: &[u8]) {
    for (to, from) in to.chunks_exact_mut(SLOT_BYTES).zip(from.chunks_exact(SLOT_BYTES)) {
        to[..X87_REGISTER_BYTES].copy_from_slice(&from[..X87_REGISTER_BYTES]);
        to[X87_REGISTER_BYTES..].fill(0);
    }
}

fn is_zero(bytes: &[u8]) -> bool {
    bytes.iter().fold(0, |all, byte| all | byte) == 0
}

fn get<const N: usize>(area: &[u8], offset: usize) -> [u8; N] {
    std::array::from_fn(|index| area[offset + index])
}

fn put<const N: usize>(area: &mut [u8], offset: usize, bytes: [u8; N]) {
    area[offset..offset + N].copy_from_slice(&bytes);
}
