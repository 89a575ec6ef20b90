//! The system instructions that are common and simple enough to need no exit.

use std::mem::offset_of;

use iced_x86::{Code, Instruction, OpKind, Register};

use super::Emitter;
use super::access::Spare;
use super::class::Decoded;
use super::operand::{A, B, BUDGET, Condition, Mem, RAX, RDI, RDX, RSI, Width};
use super::share::Role;
use super::sites::{Access, Exit};
use crate::cpu::allow_list::ExecutionUnit;
use crate::cpu::registers::Registers;
use crate::runtime::layout::Context;

impl Emitter<'_> {
    fn register_field(&self, offset: usize) -> Mem {
        Mem::low(self.places.register(offset))
    }

    /// Has the state that an instruction works on brought into the host's registers.
    pub(super) fn need_unit(&mut self, unit: ExecutionUnit) {
        let thunk = match unit {
            ExecutionUnit::Sse | ExecutionUnit::Avx if !self.has_vectors => self.thunks.need_vectors,
            ExecutionUnit::X87 | ExecutionUnit::Mmx if !self.has_x87 => self.thunks.need_x87,
            _ => return,
        };
        self.borrow_overflow();
        self.asm.call(thunk);
        self.has_vectors = true;
        self.has_x87 |= thunk == self.thunks.need_x87;
    }

    pub(super) fn note_x87_instruction(&mut self, instruction: &Instruction) {
        self.load_code_address(instruction.ip().cast_signed());
        self.asm.store(self.register_field(offset_of!(Registers, fpu.last_ip)), B);
    }

    pub(super) fn set_flag(&mut self, instruction: &Instruction) {
        let (flag, value) = match instruction.code() {
            Code::Cld => (offset_of!(Registers, direction), false),
            Code::Std => (offset_of!(Registers, direction), true),
            Code::Cli => (offset_of!(Registers, interrupts), false),
            _ => {
                self.step_if_interrupt_is_near();
                (offset_of!(Registers, interrupts), true)
            }
        };
        self.asm.store_bool(self.register_field(flag), value);
    }

    /// An `sti` can stay inline unless an interrupt is due after the instruction that follows it.
    fn step_if_interrupt_is_near(&mut self) {
        self.borrow_overflow();
        self.asm.load(B, Mem::low(self.places.context(offset_of!(Context, sti_bias))));
        self.asm.lea(B, Mem::at(B, -(self.index as i32 + 2)).indexed(BUDGET, 1));
        self.asm.adox(B, B);
        self.leave_if(Condition::OVERFLOW, Exit::Step(self.place()));
    }

    /// Call before the first instruction of a unit that starts at a stop.
    pub(super) fn stop_unless_reported(&mut self) {
        let passes = Mem::low(self.places.context(offset_of!(Context, passes_stop)));
        self.asm.load(B, passes);
        self.asm.adox(B, B);
        self.leave_if(Condition::NO_OVERFLOW, Exit::Stop(self.request.unit));
        self.asm.store_constant(Width::Wide, passes, 0);
    }

    /// 32-bit code can use FS or GS in a unit if the segment has no rule to check.
    pub(super) fn check_whole_segment(&mut self, decoded: &Decoded) {
        let segment = decoded.instruction.segment_prefix();
        if !self.is_64() && self.segment_base(segment).is_some() {
            let field =
                offset_of!(Registers, whole_segments) + 8 * (segment.number() - Register::FS.number());
            self.borrow_overflow();
            self.asm.load(B, self.register_field(field));
            self.asm.adox(B, B);
            self.leave_if(Condition::NO_OVERFLOW, Exit::Step(self.place()));
        }
    }

    pub(super) fn repeat(&mut self, instruction: &Instruction) {
        let moves = instruction.op1_kind() != OpKind::Register;
        self.borrow_overflow();
        self.asm.call(self.thunks.repeat(self.request.ring, moves, instruction.memory_size().size()));
        let exit = self.emulation(instruction);
        self.leave_if(Condition::OVERFLOW, exit);
        if !self.is_64() {
            // They may have reached the very end.
            [RSI, RDI].into_iter().for_each(|pointer| self.asm.load_unsigned(pointer, pointer, 4));
        }
    }

    pub(super) fn write_segment_base(&mut self, instruction: &Instruction) {
        const HALF: u64 = 1 << 47;
        let segment = if instruction.code() == Code::Wrfsbase_r64 { Register::FS } else { Register::GS };
        self.borrow_overflow();
        let value = self.guest(instruction.op0_register());
        // Canonical addresses are those within that much of zero.
        self.asm.load(B, value);
        self.asm.load_constant(A, HALF);
        self.asm.lea(B, Mem::sum(A, B));
        self.asm.load_constant(A, (2 * HALF).wrapping_neg());
        self.asm.adox(B, A);
        self.leave_if(Condition::OVERFLOW, Exit::Step(self.place()));
        self.asm.load(B, value);
        self.asm.store(self.segment_base(segment).expect("FS and GS have one"), B);
    }

    pub(super) fn swap_gs(&mut self) {
        let [current, other] = [offset_of!(Registers, gs_base), offset_of!(Registers, kernel_gs_base)]
            .map(|offset| self.register_field(offset));
        self.asm.load(A, current);
        self.asm.load(B, other);
        self.asm.store(current, B);
        self.asm.store(other, A);
    }

    pub(super) fn read_tsc(&mut self, instruction: &Instruction) {
        self.asm.load(RAX, BUDGET);
        self.asm.not(RAX);
        self.asm.load(B, Mem::low(self.places.context(offset_of!(Context, final_tsc))));
        self.asm.lea(RAX, Mem::at(RAX, self.index as i32).indexed(B, 1));
        self.asm.rotate_right(RDX, RAX, 32);
        self.asm.load_unsigned(RDX, RDX, 4);
        self.asm.load_unsigned(RAX, RAX, 4);
        if instruction.code() == Code::Rdtscp {
            self.asm.load_unsigned(B, self.register_field(offset_of!(Registers, tsc_aux)), 4);
            self.asm.store(self.guest(Register::RCX), B);
        }
    }

    pub(super) fn read_segment(&mut self, instruction: &Instruction) {
        let (field, size) = match instruction.code() {
            Code::Rdfsbase_r64 => (offset_of!(Registers, fs_base), 8),
            Code::Rdgsbase_r64 => (offset_of!(Registers, gs_base), 8),
            _ => (offset_of!(Registers, selectors) + 2 * instruction.op1_register().number(), 2),
        };
        let to = match instruction.op0_kind() {
            OpKind::Register => self.guest(instruction.op0_register()),
            _ => {
                let access = Access { reads: false, writes: true, ..Access::to_operand(instruction) };
                let address = self.linear_address(instruction);
                self.access(Role::Operand, address, access, Spare::Needed).into()
            }
        };
        self.asm.load_unsigned(B, self.register_field(field), size);
        if instruction.op0_register().size() >= 4 {
            self.asm.store(to, B);
        } else {
            self.asm.store_word(to, B);
        }
    }
}
