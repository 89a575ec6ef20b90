//! The few host instructions that the translator adds to the guest's. None changes a flag but `adox`,
//! which changes only OF.
//!
//! It remembers which fixed location each scratch register was loaded from, and skips loading it again.

use super::arena::{Arena, CodeOffset, Section};
use super::encoding::Encoding;
use super::operand::{A, B, Condition, Mem, Operand, Reg, Width};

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

    #[inline(always)]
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

    #[inline(always)]
    fn emit(&mut self, encoding: Encoding) {
        let start = self.arena.cursors[self.position.section as usize];
        // What lies beyond the instruction is not code yet.
        self.arena.bytes_mut()[start..start + size_of::<u128>()].copy_from_slice(&encoding.bytes());
        self.arena.cursors[self.position.section as usize] += encoding.len();
    }

    #[inline(always)]
    fn encode(&mut self, prefix: &[u8], width: Width, opcode: &[u8], register: Reg, operand: Operand) {
        self.emit(Encoding::legacy(prefix, width, opcode, register, operand));
    }

    /// An instruction that writes `to`.
    #[inline(always)]
    fn compute(&mut self, width: Width, opcode: &[u8], to: Reg, from: impl Into<Operand>) {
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

    /// Changes only the low 16 bits of a guest's register or memory.
    pub(super) fn store_word(&mut self, to: Operand, from: Reg) {
        self.encode(&[0x66], Width::Default, &[0x89], from, to);
        if let Operand::Mem(memory) = to {
            self.overwrite(memory);
        }
    }

    /// Stores all of a YMM register.
    pub(super) fn store_vector(&mut self, to: Mem, from: u8) {
        self.emit(Encoding::vector_store(to, Reg(from)));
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

    /// Cuts the address to 32 bits.
    pub(super) fn lea_short(&mut self, to: Reg, address: Mem) {
        match (address.base, address.index, address.displacement) {
            (Some(base), None, 0) => self.load_unsigned(to, base, 4),
            _ => self.compute(Width::Default, &[0x8d], to, address),
        }
    }

    /// Stores 4 or 8 bytes of a guest's memory.
    pub(super) fn store_pointer(&mut self, to: Mem, from: Reg, size: i32) {
        self.encode(&[], Width::of(size), &[0x89], from, to.into());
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
        self.emit(Encoding::vex(map, prefix, opcode, to, from, third));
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
