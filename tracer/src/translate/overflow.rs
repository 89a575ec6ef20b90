//! The guest's overflow flag.
//!
//! The other arithmetic flags stay in the host's at all times, because every check that the translator
//! adds is an `adox`, which changes only OF. The guest's OF is saved before such a check if it has
//! changed, and brought back only for the few instructions that depend on it. Between units it is in
//! memory.

use std::mem::offset_of;

use iced_x86::{Instruction, Mnemonic, OpKind, Register, RflagsBits};

use super::Emitter;
use super::operand::{B, Mem};
use super::sites::OverflowIn;
use crate::cpu::registers::Registers;

/// Where it is up to date. At least one field is true.
#[derive(Clone, Copy)]
pub(super) struct Overflow {
    in_host: bool,
    in_memory: bool,
    is_clear: bool,
}

impl Overflow {
    pub(super) const AT_ENTRY: Self = Self { in_host: false, in_memory: true, is_clear: false };

    pub(super) fn location(self) -> OverflowIn {
        match self {
            Self { in_memory: true, .. } => OverflowIn::Memory,
            Self { is_clear: true, .. } => OverflowIn::Neither,
            _ => OverflowIn::Host,
        }
    }
}

/// Whether the instruction reads OF, or may leave it as it was when it seems to write it.
pub(super) fn depends_on_overflow(instruction: &Instruction) -> bool {
    use Mnemonic::*;
    if instruction.rflags_read() & RflagsBits::OF != 0 {
        return true;
    }
    match instruction.mnemonic() {
        // Every CPU computes it from the operands, though it is undefined for most counts.
        Shl | Sal | Shr | Sar if instruction.op1_kind() != OpKind::Register => false,
        Shl | Sal | Shr | Sar | Rol | Ror if instruction.op1_register() == Register::CL => true,
        Rcl | Rcr | Shld | Shrd => true,
        _ => instruction.rflags_undefined() & RflagsBits::OF != 0,
    }
}

impl Emitter<'_> {
    fn overflow_in_memory(&self) -> Mem {
        Mem::low(self.places.register(offset_of!(Registers, overflow)))
    }

    /// Call before code that changes the host's OF.
    pub(super) fn borrow_overflow(&mut self) {
        if !self.overflow.is_clear {
            self.save_overflow();
        }
        self.overflow.in_host = false;
    }

    pub(super) fn save_overflow(&mut self) {
        match self.overflow.location() {
            OverflowIn::Memory => {}
            OverflowIn::Neither => self.asm.store_bool(self.overflow_in_memory(), false),
            OverflowIn::Host => self.asm.store_overflow(self.overflow_in_memory()),
        }
        self.overflow.in_memory = true;
    }

    /// Call before a guest instruction. It may use the second scratch register.
    pub(super) fn restore_overflow_for(&mut self, instruction: &Instruction) {
        if self.overflow.in_host || !depends_on_overflow(instruction) {
            return;
        }
        // Either sum carries or not, whatever the carry in.
        if self.overflow.is_clear {
            self.asm.load_constant(B, 0);
            self.asm.adox(B, B);
        } else {
            self.asm.load_unsigned(B, self.overflow_in_memory(), 1);
            self.asm.lea(B, Mem::sum(B, B));
            self.asm.adox(B, Mem::low(self.places.minus_two()));
        }
        self.overflow.in_host = true;
    }

    /// Call after a guest instruction.
    pub(super) fn note_flags_of(&mut self, instruction: &Instruction) {
        // iced takes a full turn through the carry for no change, but it leaves OF undefined.
        let turns = matches!(instruction.mnemonic(), Mnemonic::Rcl | Mnemonic::Rcr);
        if turns || instruction.rflags_modified() & RflagsBits::OF != 0 {
            let is_clear =
                instruction.rflags_cleared() & RflagsBits::OF != 0 && !depends_on_overflow(instruction);
            let in_memory = is_clear && self.overflow.is_clear && self.overflow.in_memory;
            self.overflow = Overflow { in_host: true, in_memory, is_clear };
        }
    }
}
