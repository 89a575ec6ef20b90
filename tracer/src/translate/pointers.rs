//! What windowed code knows of the guest's registers, so that it can check fewer of them.
//!
//! The host's safety rests on these facts. Whatever is not listed here makes a register unknown.

use iced_x86::{
    Code, Instruction, InstructionInfoFactory, InstructionInfoOptions, Mnemonic, OpAccess, OpKind, Register,
};

use super::address::gpr_number;
use super::class::{Class, Decoded};
use super::operand::{Operand, STACK};
use super::{Emitter, Tier};

/// A pointer that changes by no more than this stays near its region.
const SMALL_CHANGE: u64 = 4096;

#[derive(Default)]
pub(super) struct Pointers {
    narrow: Vec<Operand>,
    guarded: Vec<Operand>,
}

impl Pointers {
    /// Whether it fits 32 bits, signed or not.
    pub(super) fn is_narrow(&self, register: Operand) -> bool {
        self.narrow.contains(&register)
    }

    /// Whether it is near an address that has passed the guard.
    pub(super) fn is_guarded(&self, register: Operand) -> bool {
        register == STACK.into() || self.guarded.contains(&register)
    }

    pub(super) fn note_guarded(&mut self, register: Operand) {
        self.guarded.push(register);
    }
}

/// The register whose old value the first operand is near afterwards.
fn near_source(instruction: &Instruction) -> Option<Register> {
    use Code::*;
    let to = instruction.op0_register();
    let (from, change) = match instruction.code() {
        _ if instruction.op0_kind() != OpKind::Register => return None,
        Add_rm64_imm8 | Add_rm64_imm32 | Sub_rm64_imm8 | Sub_rm64_imm32 => (to, instruction.immediate(1)),
        Inc_rm64 | Dec_rm64 => (to, 1),
        Mov_r64_rm64 | Mov_rm64_r64 => (instruction.op1_register(), 0),
        Lea_r64_m if instruction.memory_index() == Register::None => {
            (instruction.memory_base(), instruction.memory_displacement64())
        }
        _ => return None,
    };
    (from.is_gpr64() && change.cast_signed().unsigned_abs() <= SMALL_CHANGE).then_some(from)
}

/// The register that is sure to be narrow afterwards. This leaves out whatever can keep its operand as it
/// was, such as `bsf` or a shift by zero.
fn narrow_result(instruction: &Instruction) -> Option<Register> {
    use Mnemonic::*;
    let register = instruction.op0_register();
    let is_narrow = match instruction.mnemonic() {
        Cdqe => return Some(Register::RAX),
        Movzx | Movsx | Movsxd => register.size() >= 4,
        Mov | Lea | Add | Sub | And | Or | Xor | Inc | Dec | Neg | Not | Tzcnt => register.is_gpr32(),
        Imul => register.is_gpr32() && instruction.op_count() > 1,
        Shl | Shr | Sar => {
            register.is_gpr32()
                && instruction.op1_kind() == OpKind::Immediate8
                && !instruction.immediate8().is_multiple_of(32)
        }
        _ => false,
    };
    is_narrow.then_some(register)
}

/// A bit for each general register that the instruction may change.
pub(super) fn written_registers(info: &mut InstructionInfoFactory, instruction: &Instruction) -> u32 {
    let used =
        info.info_options(instruction, InstructionInfoOptions::NO_MEMORY_USAGE).used_registers().iter();
    used.filter(|used| {
        used.register().is_gpr() && !matches!(used.access(), OpAccess::Read | OpAccess::CondRead)
    })
    .fold(0, |written, used| written | 1 << gpr_number(used.register()))
}

impl Emitter<'_> {
    /// Call after each instruction that a unit goes on from.
    pub(super) fn follow_registers(&mut self, decoded: &Decoded) {
        let instruction = &decoded.instruction;
        let (first, source) = (instruction.op0_register(), near_source(instruction));
        let changes_little = source == Some(first);
        let may_move_stack = decoded.may_set_stack() && !changes_little;

        let is_hot = self.request.tier == Tier::Hot;
        let stays_guarded = source.is_some_and(|source| self.pointers.is_guarded(self.guest(source)));
        let mut moves_stack = false;
        let written = if is_hot || may_move_stack { written_registers(self.info, instruction) } else { 0 };
        for number in (0..16u32).filter(|number| written >> number & 1 != 0) {
            let place = self.guest(Register::RAX + number);
            self.pointers.narrow.retain(|&other| other != place);
            self.pointers.guarded.retain(|&other| other != place);
            if self.asm.has_addend_of(place) && !changes_little {
                self.asm.forget_addend();
            }
            moves_stack |= may_move_stack && place == STACK.into();
        }

        if is_hot && decoded.class != Class::WriteSegmentBase {
            let narrow = narrow_result(instruction).map(|register| self.guest(register));
            let guarded = stays_guarded.then(|| self.guest(first));
            self.pointers.narrow.extend(narrow);
            self.pointers.guarded.extend(guarded);
        } else {
            self.pointers.narrow.clear();
            self.pointers.guarded.clear();
            self.asm.forget_addend();
        }
        if moves_stack {
            self.note_new_stack();
        }
    }
}
