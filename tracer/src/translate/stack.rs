//! `push`, `pop` and `leave`. Each makes its accesses before it changes a register.
//!
//! Pushes and pops come in runs, so the host's copy of the stack pointer lags behind until something
//! else needs it or the unit ends.

use iced_x86::{Instruction, OpKind};

use super::Emitter;
use super::access::Spare;
use super::address::Address;
use super::operand::{B, Mem, Operand, RBP, Reg, STACK, Width};
use super::share::Role;
use super::sites::Access;

impl Emitter<'_> {
    pub(super) fn move_stack(&mut self, bytes: i32) {
        self.stack_lag += bytes;
    }

    pub(super) fn catch_up_stack(&mut self) {
        self.asm.lea(STACK, Mem::at(STACK, std::mem::take(&mut self.stack_lag)));
    }

    /// Where a push goes. The second scratch register stays free.
    pub(super) fn below_stack(&mut self) -> Mem {
        self.access(
            Role::Stack,
            Address::at(STACK, self.stack_lag - 8),
            Access::to_stack(true),
            Spare::Needed,
        )
    }

    pub(super) fn top_of_stack(&mut self) -> Mem {
        self.access(Role::Stack, Address::at(STACK, self.stack_lag), Access::to_stack(false), Spare::Needed)
    }

    /// The first operand, a register or eight bytes of memory.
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
                self.asm.load(B, source);
                self.asm.store(kept, B);
                kept.into()
            }
            _ => {
                let place = self.below_stack();
                self.asm.store_constant(Width::Wide, place, instruction.immediate(0) as i32);
                return self.move_stack(-8);
            }
        };
        let place = self.below_stack();
        let register = self.in_register(value);
        self.asm.store(place, register);
        self.move_stack(-8);
    }

    pub(super) fn push_flags(&mut self) {
        self.save_overflow();
        let place = self.below_stack();
        self.asm.call(self.thunks.read_flags);
        self.asm.store(place, B);
        self.move_stack(-8);
    }

    pub(super) fn pop(&mut self, instruction: &Instruction) {
        let (top, to) = (self.top_of_stack(), self.guest(instruction.op0_register()));
        match to {
            Operand::Reg(STACK) => return self.asm.load(STACK, top),
            Operand::Reg(register) => self.asm.load(register, top),
            Operand::Mem(home) => {
                self.asm.load(B, top);
                self.asm.store(home, B);
            }
        }
        self.move_stack(8);
    }

    pub(super) fn leave(&mut self) {
        let frame = self.access(Role::Stack, Address::at(RBP, 0), Access::to_stack(false), Spare::Needed);
        self.asm.load(B, frame);
        self.asm.lea(STACK, Mem::at(RBP, 8));
        self.asm.load(RBP, B);
    }
}
