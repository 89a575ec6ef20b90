//! The few host instructions that the translator adds to the guest's. None changes a flag but `adox`,
//! which changes only OF.
//!
//! It remembers which fixed location each scratch register was loaded from, and skips loading it again.

use super::arena::{Arena, CodeOffset, Section};

/// A host register, by its number in encodings.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) struct Reg(pub(crate) u8);

pub(super) const RAX: Reg = Reg(0);
pub(super) const RDX: Reg = Reg(2);
pub(super) const SHADOW: Reg = Reg(4);
pub(super) const RBP: Reg = Reg(5);
/// The scratch registers. Addresses go in the first, and values in the second.
pub(super) const A: Reg = Reg(9);
pub(super) const B: Reg = Reg(10);
pub(super) const STACK: Reg = Reg(11);
pub(super) const BUDGET: Reg = Reg(15);

/// Where the guest's register of that number lives, unless it is in memory.
pub(crate) fn host_register(number: usize) -> Option<Reg> {
    match Reg(number as u8) {
        SHADOW => Some(STACK),
        A | B | STACK | BUDGET => None,
        same => Some(same),
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) struct Mem {
    /// Relative to the selected table, by the GS prefix.
    pub(super) in_table: bool,
    pub(super) base: Option<Reg>,
    /// With its scale.
    pub(super) index: Option<(Reg, u8)>,
    pub(super) displacement: i32,
}

impl Mem {
    pub(super) fn low(displacement: i32) -> Self {
        Self { in_table: false, base: None, index: None, displacement }
    }

    pub(super) fn table(displacement: i32) -> Self {
        Self { in_table: true, ..Self::low(displacement) }
    }

    pub(super) fn at(base: Reg, displacement: i32) -> Self {
        Self { base: Some(base), ..Self::low(displacement) }
    }

    pub(super) fn sum(base: Reg, index: Reg) -> Self {
        Self::at(base, 0).indexed(index, 1)
    }

    pub(super) fn indexed(self, index: Reg, scale: u8) -> Self {
        Self { index: Some((index, scale)), ..self }
    }

    pub(super) fn uses(self, register: Reg) -> bool {
        self.base == Some(register) || self.index.is_some_and(|(index, _)| index == register)
    }

    fn is_fixed(self) -> bool {
        self.base.is_none() && self.index.is_none()
    }
}

/// A register or memory.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Operand {
    Reg(Reg),
    Mem(Mem),
}

impl From<Reg> for Operand {
    fn from(register: Reg) -> Self {
        Self::Reg(register)
    }
}

impl From<Mem> for Operand {
    fn from(memory: Mem) -> Self {
        Self::Mem(memory)
    }
}

/// The low four bits of a conditional jump's opcode.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) struct Condition(pub(super) u8);

impl Condition {
    pub(super) const OVERFLOW: Self = Self(0);
    pub(super) const NO_OVERFLOW: Self = Self(1);

    pub(super) fn negated(self) -> Self {
        Self(self.0 ^ 1)
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Width {
    /// 32 bits, or whatever the opcode implies.
    Default,
    Wide,
}

/// Where the assembler is writing, and what it knows there.
#[derive(Clone, Copy)]
pub(super) struct Position {
    section: Section,
    held: [Option<Mem>; 2],
    /// The pointer whose window's addend is in the first scratch register.
    addend_of: Option<Operand>,
}

pub(super) struct Assembler<'a> {
    arena: &'a mut Arena,
    position: Position,
}

impl<'a> Assembler<'a> {
    pub(super) fn new(arena: &'a mut Arena, section: Section) -> Self {
        Self { arena, position: Position { section, held: [None; 2], addend_of: None } }
    }

    pub(super) fn here(&self) -> CodeOffset {
        self.end_of(self.position.section)
    }

    /// Where the next code in that section will start.
    pub(super) fn end_of(&self, section: Section) -> CodeOffset {
        CodeOffset(self.arena.cursors[section as usize] as u32)
    }

    /// Goes on in another section, until [`Self::resume`].
    pub(super) fn divert(&mut self, section: Section) -> Position {
        std::mem::replace(&mut self.position, Position { section, held: [None; 2], addend_of: None })
    }

    pub(super) fn resume(&mut self, position: Position) {
        self.position = position;
    }

    #[inline]
    pub(super) fn bytes(&mut self, bytes: &[u8]) {
        let start = self.arena.cursors[self.position.section as usize];
        self.arena.bytes_mut()[start..start + bytes.len()].copy_from_slice(bytes);
        self.arena.cursors[self.position.section as usize] += bytes.len();
    }

    /// Skips to a multiple of `alignment`. Nothing may fall through the gap.
    pub(super) fn align(&mut self, alignment: usize) {
        let cursor = &mut self.arena.cursors[self.position.section as usize];
        *cursor = cursor.next_multiple_of(alignment);
    }

    fn held(&mut self, register: Reg) -> Option<&mut Option<Mem>> {
        self.position.held.get_mut(usize::from(register.0.wrapping_sub(A.0)))
    }

    /// Notes that something else has written the register.
    pub(super) fn forget(&mut self, register: Reg) {
        self.remember(register, None);
    }

    pub(super) fn has_addend_of(&self, pointer: Operand) -> bool {
        self.position.addend_of == Some(pointer)
    }

    pub(super) fn note_addend_of(&mut self, pointer: Operand) {
        self.position.addend_of = Some(pointer);
    }

    pub(super) fn forget_addend(&mut self) {
        self.position.addend_of = None;
    }

    fn remember(&mut self, register: Reg, memory: Option<Mem>) {
        if register == A {
            self.forget_addend();
        }
        if let Some(held) = self.held(register) {
            *held = memory.filter(|memory| memory.is_fixed());
        }
    }

    fn overwrite(&mut self, memory: Mem) {
        self.position.held = self.position.held.map(|held| held.filter(|&held| held != memory));
    }

    fn extension_bits(register: Reg, operand: Operand) -> u8 {
        let (base, index) = match operand {
            Operand::Reg(base) => (base.0, 0),
            Operand::Mem(memory) => (memory.base.map_or(0, |r| r.0), memory.index.map_or(0, |(r, _)| r.0)),
        };
        register.0 >> 3 << 2 | index >> 3 << 1 | base >> 3
    }

    fn modrm(&mut self, register: Reg, operand: Operand) {
        const NEEDS_SIB: u8 = 4;
        const NO_BASE: u8 = 5;
        let field = (register.0 & 7) << 3;
        let memory = match operand {
            Operand::Reg(other) => return self.bytes(&[0xc0 | field | other.0 & 7]),
            Operand::Mem(memory) => memory,
        };
        let base = memory.base.map_or(NO_BASE, |base| base.0 & 7);
        let (mode, displacement_bytes) = match memory.displacement {
            _ if memory.base.is_none() => (0, 4),
            0 if base != NO_BASE => (0, 0),
            -128..=127 => (0x40, 1),
            _ => (0x80, 4),
        };
        if memory.index.is_some() || memory.base.is_none() || base == NEEDS_SIB {
            let (index, scale) = memory.index.unwrap_or((SHADOW, 1));
            self.bytes(&[mode | field | NEEDS_SIB, (scale.ilog2() as u8) << 6 | (index.0 & 7) << 3 | base]);
        } else {
            self.bytes(&[mode | field | base]);
        }
        match displacement_bytes {
            0 => {}
            1 => self.bytes(&[memory.displacement as u8]),
            _ => self.bytes(&memory.displacement.to_le_bytes()),
        }
    }

    #[inline]
    fn encode(&mut self, prefix: &[u8], width: Width, opcode: &[u8], register: Reg, operand: Operand) {
        if matches!(operand, Operand::Mem(memory) if memory.in_table) {
            self.bytes(&[0x65]);
        }
        self.bytes(prefix);
        let rex = u8::from(width == Width::Wide) << 3 | Self::extension_bits(register, operand);
        if rex != 0 {
            self.bytes(&[0x40 | rex]);
        }
        self.bytes(opcode);
        self.modrm(register, operand);
    }

    /// An instruction that writes `to`.
    #[inline]
    pub(super) fn compute(&mut self, width: Width, opcode: &[u8], to: Reg, from: impl Into<Operand>) {
        self.encode(&[], width, opcode, to, from.into());
        self.forget(to);
    }

    pub(super) fn load(&mut self, to: Reg, from: impl Into<Operand>) {
        match from.into() {
            Operand::Reg(same) if same == to => {}
            Operand::Mem(memory) if self.held(to).is_some_and(|held| *held == Some(memory)) => {}
            Operand::Mem(memory) => {
                self.compute(Width::Wide, &[0x8b], to, memory);
                self.remember(to, Some(memory));
            }
            register => self.compute(Width::Wide, &[0x8b], to, register),
        }
    }

    /// Loads 1, 2, 4 or 8 bytes, and zeroes the rest.
    pub(super) fn load_unsigned(&mut self, to: Reg, from: impl Into<Operand>, size: usize) {
        match size {
            1 => self.compute(Width::Default, &[0x0f, 0xb6], to, from),
            2 => self.compute(Width::Default, &[0x0f, 0xb7], to, from),
            4 => self.compute(Width::Default, &[0x8b], to, from),
            _ => self.load(to, from),
        }
    }

    /// Loads 2, 4 or 8 bytes, and extends the sign.
    pub(super) fn load_signed(&mut self, to: Reg, from: Operand, size: usize) {
        match size {
            2 => self.compute(Width::Wide, &[0x0f, 0xbf], to, from),
            4 => self.compute(Width::Wide, &[0x63], to, from),
            _ => self.load(to, from),
        }
    }

    pub(super) fn store(&mut self, to: impl Into<Operand>, from: Reg) {
        match to.into() {
            Operand::Reg(register) => self.load(register, from),
            Operand::Mem(memory) => {
                self.encode(&[], Width::Wide, &[0x89], from, memory.into());
                self.overwrite(memory);
                if memory.is_fixed() {
                    self.remember(from, Some(memory));
                }
            }
        }
    }

    pub(super) fn load_constant(&mut self, to: Reg, value: u64) {
        if let Ok(value) = u32::try_from(value) {
            self.short_form(0xb8, to);
            self.bytes(&value.to_le_bytes());
        } else if let Ok(value) = i32::try_from(value.cast_signed()) {
            self.encode(&[], Width::Wide, &[0xc7], Reg(0), to.into());
            self.bytes(&value.to_le_bytes());
        } else {
            self.bytes(&[0x48 | to.0 >> 3, 0xb8 | to.0 & 7]);
            self.bytes(&value.to_le_bytes());
        }
        self.forget(to);
    }

    fn short_form(&mut self, opcode: u8, register: Reg) {
        if register.0 >= 8 {
            self.bytes(&[0x41]);
        }
        self.bytes(&[opcode | register.0 & 7]);
    }

    pub(super) fn store_constant(&mut self, width: Width, to: Mem, value: i32) {
        self.encode(&[], width, &[0xc7], Reg(0), to.into());
        self.bytes(&value.to_le_bytes());
        self.overwrite(to);
    }

    pub(super) fn store_word(&mut self, to: Mem, from: Reg) {
        self.encode(&[0x66], Width::Default, &[0x89], from, to.into());
    }

    pub(super) fn store_bool(&mut self, to: Mem, value: bool) {
        self.encode(&[], Width::Default, &[0xc6], Reg(0), to.into());
        self.bytes(&[value.into()]);
    }

    pub(super) fn store_overflow(&mut self, to: Mem) {
        self.encode(&[], Width::Default, &[0x0f, 0x90], Reg(0), to.into());
    }

    pub(super) fn lea(&mut self, to: Reg, address: Mem) {
        match (address.base, address.index, address.displacement) {
            (Some(base), None, 0) => self.load(to, base),
            (None, None, value) => self.load_constant(to, i64::from(value).cast_unsigned()),
            _ => self.compute(Width::Wide, &[0x8d], to, address),
        }
    }

    /// Loads the host address of other generated code.
    pub(super) fn lea_code(&mut self, to: Reg, target: CodeOffset) {
        self.relative(&[0x48 | to.0 >> 3 << 2, 0x8d, (to.0 & 7) << 3 | 5], target);
        self.forget(to);
    }

    pub(super) fn not(&mut self, register: Reg) {
        self.encode(&[], Width::Wide, &[0xf7], Reg(2), register.into());
        self.forget(register);
    }

    /// Adds, with OF as the carry in and out.
    pub(super) fn adox(&mut self, to: Reg, from: impl Into<Operand>) {
        self.encode(&[0xf3], Width::Wide, &[0x0f, 0x38, 0xf6], to, from.into());
        self.forget(to);
    }

    /// A 64-bit instruction with the F2 or F3 prefix in its VEX.
    fn vex(&mut self, map: u8, prefix: u8, opcode: u8, to: Reg, from: Reg, third: Reg) {
        let extensions = !Self::extension_bits(to, from.into()) << 5;
        self.bytes(&[0xc4, extensions | map, 0x80 | (!third.0 & 15) << 3 | prefix, opcode]);
        self.modrm(to, from.into());
        self.forget(to);
    }

    pub(super) fn rotate_right(&mut self, to: Reg, from: Reg, bits: u8) {
        self.vex(3, 3, 0xf0, to, from, Reg(0));
        self.bytes(&[bits]);
    }

    /// Looks up a pointer's top 32 bits in the table at the GS base, with a 32-bit address.
    pub(super) fn load_region_addend(&mut self, to: Reg, pointer: Reg) {
        self.rotate_right(to, pointer, 32);
        self.encode(&[0x67], Width::Wide, &[0x8b], to, Mem::table(0).indexed(to, 8).into());
    }

    /// Reads the byte at the GS base plus a pointer's bits 20 to 51, which gives each 4 GiB a page.
    pub(super) fn touch_guard(&mut self, scratch: Reg, pointer: Reg) {
        self.rotate_right(scratch, pointer, 20);
        let place = Mem { in_table: true, ..Mem::at(scratch, 0) };
        self.encode(&[0x67], Width::Default, &[0x0f, 0xb6], scratch, place.into());
    }

    pub(super) fn shift_right_signed(&mut self, to: Reg, from: Reg, bits: Reg) {
        self.vex(2, 2, 0xf7, to, from, bits);
    }

    /// Pushes on the shadow stack.
    pub(super) fn push(&mut self, register: Reg) {
        self.short_form(0x50, register);
    }

    pub(super) fn push_constant(&mut self, value: i32) {
        self.bytes(&[0x68]);
        self.bytes(&value.to_le_bytes());
    }

    #[inline]
    fn relative(&mut self, opcode: &[u8], target: CodeOffset) {
        self.bytes(opcode);
        self.bytes(&target.0.wrapping_sub(self.here().0 + 4).to_le_bytes());
    }

    pub(super) fn jump(&mut self, target: CodeOffset) {
        self.relative(&[0xe9], target);
    }

    pub(super) fn jump_if(&mut self, condition: Condition, target: CodeOffset) {
        self.relative(&[0x0f, 0x80 | condition.0], target);
    }

    pub(super) fn call(&mut self, target: CodeOffset) {
        self.relative(&[0xe8], target);
        self.forget(A);
        self.forget(B);
    }

    pub(super) fn jump_indirect(&mut self, target: impl Into<Operand>) {
        self.encode(&[], Width::Default, &[0xff], Reg(4), target.into());
    }

    pub(super) fn call_indirect(&mut self, target: impl Into<Operand>) {
        self.encode(&[], Width::Default, &[0xff], Reg(2), target.into());
        self.forget(A);
        self.forget(B);
    }

    /// Pops a whole entry of the shadow stack.
    pub(super) fn return_from_call(&mut self) {
        self.bytes(&[0xc2, 8, 0]);
    }
}
