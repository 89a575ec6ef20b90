//! The bytes of one host instruction, put together in a register.

use super::operand::{Mem, Operand, Reg, Width};

const GS_PREFIX: u8 = 0x65;
// Register numbers that mean something else in a ModRM or SIB byte.
const NEEDS_SIB: u8 = 4;
const NO_INDEX: Reg = Reg(4);
const NO_BASE: u8 = 5;

#[derive(Clone, Copy, Default)]
pub(super) struct Encoding {
    bytes: u128,
    len: usize,
}

impl Encoding {
    #[inline(always)]
    pub(super) fn legacy(
        prefix: &[u8],
        width: Width,
        opcode: &[u8],
        register: Reg,
        operand: Operand,
    ) -> Self {
        let mut encoding = Self::default();
        if matches!(operand, Operand::Mem(memory) if memory.in_table) {
            encoding.push(&[GS_PREFIX]);
        }
        encoding.push(prefix);
        let rex = u8::from(width == Width::Wide) << 3 | extension_bits(register, operand);
        if rex != 0 {
            encoding.push(&[0x40 | rex]);
        }
        encoding.push(opcode);
        match operand {
            Operand::Reg(other) => encoding.push(&[modrm(3, register, other.0)]),
            Operand::Mem(memory) => encoding.push_memory(register, memory),
        }
        encoding
    }

    /// A 64-bit instruction on three registers. `prefix` is 2 for F3, and 3 for F2.
    #[inline(always)]
    pub(super) fn vex(map: u8, prefix: u8, opcode: u8, to: Reg, from: Reg, third: Reg) -> Self {
        let (mut encoding, extensions) = (Self::default(), !extension_bits(to, from.into()) << 5);
        encoding.push(&[
            0xc4,
            extensions | map,
            0x80 | (!third.0 & 15) << 3 | prefix,
            opcode,
            modrm(3, to, from.0),
        ]);
        encoding
    }

    /// `vmovups` of 256 bits.
    pub(super) fn vector_store(to: Mem, from: Reg) -> Self {
        let mut encoding = Self::default();
        encoding.push(&[0xc4, !extension_bits(from, to.into()) << 5 | 1, 0x7c, 0x11]);
        encoding.push_memory(from, to);
        encoding
    }

    pub(super) fn bytes(self) -> [u8; 16] {
        self.bytes.to_le_bytes()
    }

    pub(super) fn len(self) -> usize {
        self.len
    }

    #[inline(always)]
    fn push(&mut self, bytes: &[u8]) {
        let value = bytes.iter().rev().fold(0, |value, &byte| value << 8 | u64::from(byte));
        self.bytes |= u128::from(value) << (8 * self.len);
        self.len += bytes.len();
    }

    #[inline(always)]
    fn push_memory(&mut self, register: Reg, memory: Mem) {
        let base = memory.base.map_or(NO_BASE, |base| base.0 & 7);
        let (mode, displacement_bytes) = match memory.displacement {
            _ if memory.base.is_none() => (0, 4),
            0 if base != NO_BASE => (0, 0),
            -128..=127 => (1, 1),
            _ => (2, 4),
        };
        if memory.index.is_some() || memory.base.is_none() || base == NEEDS_SIB {
            let (index, scale) = memory.index.unwrap_or((NO_INDEX, 1));
            self.push(&[modrm(mode, register, NEEDS_SIB), modrm(scale.trailing_zeros() as u8, index, base)]);
        } else {
            self.push(&[modrm(mode, register, base)]);
        }
        // The sign's bytes are left beyond the end, where nothing else is pushed.
        self.push(&memory.displacement.to_le_bytes());
        self.len -= 4 - displacement_bytes;
    }
}

/// A SIB byte has the same three fields.
fn modrm(mode: u8, register: Reg, other: u8) -> u8 {
    mode << 6 | (register.0 & 7) << 3 | other & 7
}

/// The R, X and B bits of a REX prefix.
fn extension_bits(register: Reg, operand: Operand) -> u8 {
    let (base, index) = match operand {
        Operand::Reg(base) => (base.0, 0),
        Operand::Mem(memory) => (memory.base.map_or(0, |r| r.0), memory.index.map_or(0, |(r, _)| r.0)),
    };
    register.0 >> 3 << 2 | index >> 3 << 1 | base >> 3
}
