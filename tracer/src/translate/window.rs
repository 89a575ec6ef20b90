//! How a memory access is emitted for an address space in the host's MMU.
//!
//! ```text
//! rorx A, base, 32
//! mov  A, gs:[Ad*8]         ; the distance to the window of the base's region
//! op   [base + A + displacement]
//! ```
//!
//! Nothing is checked and no flag changes: a miss is a host trap. The stack's distance is kept in the
//! context, and that of the unit's own page in a slot. `mmu::window` says why no access can escape.

use std::mem::offset_of;

use iced_x86::{Code, Instruction, Mnemonic, OpAccess, OpKind, Register};

use super::access::Spare;
use super::address::Address;
use super::asm::{A, B, Mem, Operand, STACK};
use super::class::{Class, Decoded};
use super::{Emitter, Origin, Tier};
use crate::runtime::layout::{Context, Places};

/// A register that changes by no more than this keeps its window.
const SMALL_CHANGE: u64 = 4096;

fn changes_little(instruction: &Instruction) -> bool {
    use Code::*;
    let change = match instruction.code() {
        Add_rm64_imm8 | Add_rm64_imm32 | Sub_rm64_imm8 | Sub_rm64_imm32 => instruction.immediate(1),
        Inc_rm64 | Dec_rm64 => 1,
        Lea_r64_m
            if (instruction.memory_base(), instruction.memory_index())
                == (instruction.op0_register(), Register::None) =>
        {
            instruction.memory_displacement64()
        }
        _ => return false,
    };
    change.cast_signed().unsigned_abs() <= SMALL_CHANGE
}

/// The register that is sure to fit 32 bits afterwards, signed or not. The host's safety rests on this, so
/// it leaves out whatever can keep its operand as it was, such as `bsf` or a shift by zero.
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
                && instruction.immediate8() % 32 != 0
        }
        _ => false,
    };
    is_narrow.then_some(register)
}

impl Emitter<'_> {
    fn stack_addend(&self) -> Mem {
        Mem::low(self.places.context(offset_of!(Context, stack_addend)))
    }

    /// The slot with the guest address of the unit's page, and the one with its address in a window.
    fn page_slots(&self) -> Option<(Mem, Mem)> {
        let Origin::Slot(slot) = self.request.origin else { return None };
        Some((Mem::table(Places::slot(slot)), Mem::table(Places::slot(slot + 1))))
    }

    pub(super) fn window_access(&mut self, address: Address, spare: Spare) -> Mem {
        self.may_trap_from_here();
        let is_narrow = |part: Operand| self.narrow.contains(&part);
        let has_narrow_index = address.index.is_none_or(|(index, _)| is_narrow(index));
        match (address.segment, address.base, address.index) {
            (None, Some(Operand::Mem(base)), None)
                if let Some((page, in_window)) = self.page_slots()
                    && page == base =>
            {
                self.asm.load(A, in_window);
                return Mem::at(A, address.displacement);
            }
            (None, Some(Operand::Reg(STACK)), _) if has_narrow_index => self.asm.load(A, self.stack_addend()),
            (None, None, _) if has_narrow_index => self.asm.load(A, Mem::table(Places::REGION_ADDENDS)),
            (None, Some(base), _) if has_narrow_index => self.look_up_window(base),
            (None, Some(base), Some((index, 1))) if is_narrow(base) => self.look_up_window(index),
            (Some(segment), None, _) if has_narrow_index => self.look_up_window(segment.into()),
            _ => {
                self.load_address(B, Address { displacement: 0, ..address });
                self.asm.load_region_addend(A, B);
                return self.add_address(Address::at(B, address.displacement), spare);
            }
        }
        match (address.base, address.index) {
            // The index is often what the access waits for, so nothing goes between them.
            (Some(Operand::Reg(base)), Some((Operand::Reg(index), scale))) if spare == Spare::Unneeded => {
                self.asm.lea(B, Mem::sum(A, base));
                Mem::at(B, address.displacement).indexed(index, scale)
            }
            _ => self.add_address(address, spare),
        }
    }

    fn look_up_window(&mut self, pointer: Operand) {
        if self.asm.has_addend_of(pointer) {
            return;
        }
        let register = self.in_register(pointer);
        self.asm.load_region_addend(A, register);
        if pointer != Mem::low(self.places.address()).into() {
            self.asm.note_addend_of(pointer);
        }
    }

    /// Call after each instruction that a unit goes on from.
    pub(super) fn follow_registers(&mut self, decoded: &Decoded) {
        let instruction = &decoded.instruction;
        let names_stack =
            (0..instruction.op_count()).any(|n| instruction.op_register(n).full_register() == Register::RSP);
        let may_move_stack = (names_stack || decoded.class == Class::Leave) && !changes_little(instruction);
        if self.request.tier != Tier::Hot && !may_move_stack {
            return self.asm.forget_addend();
        }
        let written = self.info.info(instruction).used_registers().iter().filter(|used| {
            used.register().is_gpr() && !matches!(used.access(), OpAccess::Read | OpAccess::CondRead)
        });
        let written: Vec<_> = written.map(|used| used.register()).collect();
        for &register in &written {
            let place = self.guest(register);
            self.narrow.retain(|&other| other != place);
            if self.asm.has_addend_of(place) && !changes_little(instruction) {
                self.asm.forget_addend();
            }
        }
        if let Some(register) = narrow_result(instruction).filter(|_| self.request.tier == Tier::Hot) {
            self.narrow.push(self.guest(register));
        }
        if may_move_stack && written.iter().any(|register| register.full_register() == Register::RSP) {
            // The instruction has completed, so this lookup must not trap.
            self.asm.rotate_right(A, STACK, 32);
            self.asm.load_unsigned(A, A, 2);
            self.asm.load(A, Mem::table(Places::REGION_ADDENDS).indexed(A, 8));
            self.asm.store(self.stack_addend(), A);
        }
    }
}
