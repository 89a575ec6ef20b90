//! The x87's own formats: `fnstenv` and `fldenv`, and with the registers `fnsave` and `frstor`.
//!
//! An environment is seven fields of two or four bytes. Unlike in an FXSAVE area, each register's tag
//! takes two bits and tells what kind of value it holds.

use super::{
    EXCEPTIONS, Fpu, INITIAL_CONTROL, OPCODE_BITS, SLOT_BYTES, STACK, TAGS, X87_REGISTER_BYTES, get,
};

const FIELDS: usize = 7;
const STACK_BYTES: usize = 8 * X87_REGISTER_BYTES;
/// The unused half of a four-byte field.
const PADDING: u32 = 0xffff_0000;

const TAG_VALID: u32 = 0;
const TAG_ZERO: u32 = 1;
const TAG_SPECIAL: u32 = 2;
const TAG_EMPTY: u32 = 3;

impl Fpu {
    /// `fnstenv` for an area of 14 or 28 bytes, `fnsave` for one of 94 or 108.
    pub(crate) fn store_environment(&mut self, area: &mut [u8]) {
        let (environment, stack) = area.split_at_mut(area.len() % STACK_BYTES);
        let fields: [u32; FIELDS] = [
            PADDING | u32::from(self.control()),
            PADDING | u32::from(self.status()),
            PADDING | self.full_tags(),
            self.last_ip as u32,
            u32::from(self.last_opcode) << 16,
            self.last_data as u32,
            PADDING,
        ];
        let width = environment.len() / FIELDS;
        for (place, field) in environment.chunks_exact_mut(width).zip(fields) {
            place.copy_from_slice(&field.to_le_bytes()[..width]);
        }
        for (index, place) in stack.chunks_exact_mut(X87_REGISTER_BYTES).enumerate() {
            place.copy_from_slice(self.stack_register(index));
        }
        if stack.is_empty() {
            self.set_words(self.control() | EXCEPTIONS, self.status());
        } else {
            self.initialize_x87();
        }
    }

    /// `fldenv` for an area of 14 or 28 bytes, `frstor` for one of 94 or 108.
    pub(crate) fn load_environment(&mut self, area: &[u8]) {
        let (environment, stack) = area.split_at(area.len() % STACK_BYTES);
        let width = environment.len() / FIELDS;
        let [control, status, tags, ip, selector_and_opcode, data, _] =
            std::array::from_fn::<_, FIELDS, _>(|index| {
                let mut field = [0; 4];
                field[..width].copy_from_slice(&environment[index * width..][..width]);
                u32::from_le_bytes(field)
            });
        self.set_words_keeping_registers(control as u16, status as u16);
        self.legacy[TAGS] =
            (0..8).filter(|number| tags >> (2 * number) & 3 != TAG_EMPTY).map(|number| 1 << number).sum();
        self.last_ip = ip.into();
        self.last_opcode = (selector_and_opcode >> 16) as u16 & OPCODE_BITS;
        self.last_data = data.into();
        let slots = self.legacy[STACK].chunks_exact_mut(SLOT_BYTES);
        for (slot, register) in slots.zip(stack.chunks_exact(X87_REGISTER_BYTES)) {
            slot[..X87_REGISTER_BYTES].copy_from_slice(register);
        }
    }

    /// `fninit`.
    pub(crate) fn initialize_x87(&mut self) {
        self.set_words_keeping_registers(INITIAL_CONTROL, 0);
        self.legacy[TAGS] = 0;
        (self.last_ip, self.last_opcode, self.last_data) = (0, 0, 0);
    }

    /// Makes the x87's registers the MMX registers, as every MMX instruction does, and returns those.
    pub(crate) fn enter_mmx(&mut self) -> [[u8; 8]; 8] {
        self.set_words_keeping_registers(self.control(), self.status() & !(7 << 11));
        self.legacy[TAGS] = 0xff;
        std::array::from_fn(|number| get(self.stack_register(number), 0))
    }

    /// The image lists registers from the top of the stack, so they shift when the top moves.
    fn set_words_keeping_registers(&mut self, control: u16, status: u16) {
        let old_top = self.top();
        self.set_words(control, status);
        let shift = (self.top() + 8 - old_top) % 8;
        self.legacy[STACK].rotate_left(shift * SLOT_BYTES);
    }

    fn top(&self) -> usize {
        usize::from(self.status() >> 11 & 7)
    }

    fn stack_register(&self, index: usize) -> &[u8] {
        &self.legacy[STACK][index * SLOT_BYTES..][..X87_REGISTER_BYTES]
    }

    fn full_tags(&self) -> u32 {
        let tag = |number: usize| match self.legacy[TAGS] >> number & 1 {
            0 => TAG_EMPTY,
            _ => classify(self.stack_register((number + 8 - self.top()) % 8)),
        };
        (0..8).map(|number| tag(number) << (2 * number)).sum()
    }
}

fn classify(register: &[u8]) -> u32 {
    let significand = u64::from_le_bytes(get(register, 0));
    let exponent = u16::from_le_bytes(get(register, 8)) & 0x7fff;
    match (exponent, significand) {
        (0, 0) => TAG_ZERO,
        (1..0x7fff, _) if significand >> 63 != 0 => TAG_VALID,
        _ => TAG_SPECIAL,
    }
}
