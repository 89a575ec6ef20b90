//! `push`, `pop` and `leave`. Each makes its accesses before it changes a register.
//!
//! Pushes and pops come in runs, so the host's copy of the stack pointer lags behind until something
//! else needs it or the unit ends.

use iced_x86::{Instruction, OpKind};

use super::Emitter;
use super::access::Spare;
use super::operand::{B, Mem, Operand, RBP, Reg, STACK, Width};
use super::share::Role;
use super::sites::Access;

impl Emitter<'_> {
    pub(super) fn move_stack(&mut self, bytes: i32) {
        self.stack_lag += bytes;
    }

    pub(super) fn catch_up_stack(&mut self) {
        let lag = std::mem::take(&mut self.stack_lag);
        if lag != 0 {
            self.load_address(STACK, self.on_stack(STACK, lag));
        }
    }

    /// Where a push goes. The second scratch register stays free.
    pub(super) fn below_stack(&mut self) -> Mem {
        self.stack_access(STACK, self.stack_lag - self.word(), true)
    }

    pub(super) fn top_of_stack(&mut self) -> Mem {
        self.stack_access(STACK, self.stack_lag, false)
    }

    fn stack_access(&mut self, pointer: Reg, displacement: i32, writes: bool) -> Mem {
        let access = Access::to_stack(self.word(), writes);
        self.access(Role::Stack, self.on_stack(pointer, displacement), access, Spare::Needed)
    }

    /// From a guest's register or memory.
    pub(super) fn load_word(&mut self, to: Reg, from: impl Into<Operand>) {
        self.asm.load_unsigned(to, from, self.word() as usize);
    }

    /// The first operand, a register or a word of memory.
    pub(super) fn source(&mut self, instruction: &Instruction) -> Operand {
        if instruction.op0_kind() == OpKind::Register {
            return self.guest(instruction.op0_register());
        }
        let address = self.linear_address(instruction);
        self.access(Role::Operand, address, Access::to_operand(instruction), Spare::Unneeded).into()
    }

    pub(super) fn in_register(&mut self, value: Operand) -> Reg {
        match value {
            Operand::Reg(register) => register,
            memory => {
                self.asm.load(B, memory);
                B
            }
        }
    }

    pub(super) fn push(&mut self, instruction: &Instruction) {
        let value = match instruction.op0_kind() {
            OpKind::Register => self.source(instruction),
            OpKind::Memory => {
                let (source, kept) = (self.source(instruction), Mem::low(self.places.value()));
                self.load_word(B, source);
                self.asm.store(kept, B);
                kept.into()
            }
            _ => {
                let place = self.below_stack();
                self.asm.store_constant(Width::of(self.word()), place, instruction.immediate(0) as i32);
                return self.move_stack(-self.word());
            }
        };
        let place = self.below_stack();
        let register = self.in_register(value);
        self.asm.store_pointer(place, register, self.word());
        self.move_stack(-self.word());
    }

    pub(super) fn push_flags(&mut self) {
        self.save_overflow();
        let place = self.below_stack();
        self.asm.call(self.thunks.read_flags);
        self.asm.store_pointer(place, B, self.word());
        self.move_stack(-self.word());
    }

    pub(super) fn pop(&mut self, instruction: &Instruction) {
        let (top, to) = (self.top_of_stack(), self.guest(instruction.op0_register()));
        match to {
            Operand::Reg(STACK) => return self.load_word(STACK, top),
            Operand::Reg(register) => self.load_word(register, top),
            Operand::Mem(home) => {
                self.asm.load(B, top);
                self.asm.store(home, B);
            }
        }
        self.move_stack(self.word());
    }

    pub(super) fn leave(&mut self) {
        let frame = self.stack_access(RBP, 0, false);
        self.load_word(B, frame);
        self.load_address(STACK, self.on_stack(RBP, self.word()));
        self.asm.load(RBP, B);
    }
}
