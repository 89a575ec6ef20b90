//! How a memory access is emitted for an address space in the host's MMU.
//!
//! ```text
//! flat                                 scattered
//! rorx  B, base, 20                    rorx A, base, 32
//! movzx B, byte gs:[Bd]   ; guard      mov  A, gs:[Ad*8]
//! mov   A, [addend]                    op   [base + A + displacement]
//! op    [base + A + displacement]
//! ```
//!
//! Nothing is compared and no flag changes: a miss is a host trap. The stack's addend is kept in the
//! context, and the unit's own page's address in a slot. `mmu::placement` says why no access can escape.

use std::mem::offset_of;

use super::access::Spare;
use super::address::Address;
use super::operand::{A, B, Mem, Operand, STACK};
use super::{Addressing, Emitter, Origin};
use crate::runtime::layout::{Context, Places};

/// The part of an address whose region the whole is near.
enum Anchor {
    Pointer(Operand),
    /// The address is low, since it has only small parts.
    Zero,
    /// It takes the whole sum.
    Sum,
}

impl Emitter<'_> {
    /// In a flat address space, that of every pointer.
    fn stack_addend(&self) -> Mem {
        Mem::low(self.places.context(offset_of!(Context, stack_addend)))
    }

    /// The slot with the host address of the unit's page, if `address` counts from that page.
    fn near_code(&self, address: Address) -> Option<Mem> {
        let Origin::Slot(slot) = self.request.origin else { return None };
        let is_near =
            address.segment.is_none() && address.base == Some(Mem::table(Places::slot(slot)).into());
        is_near.then(|| Mem::table(Places::slot(slot + 1)))
    }

    fn anchor(&self, address: Address) -> Anchor {
        let has_narrow_index = address.index.is_none_or(|(index, _)| self.pointers.is_narrow(index));
        match (address.segment, address.base, address.index) {
            _ if address.is_short => Anchor::Zero,
            (None, None, _) if has_narrow_index => Anchor::Zero,
            (None, Some(base), _) if has_narrow_index => Anchor::Pointer(base),
            (None, Some(base), Some((index, 1))) if self.pointers.is_narrow(base) => Anchor::Pointer(index),
            (Some(segment), None, _) if has_narrow_index => Anchor::Pointer(segment.into()),
            _ => Anchor::Sum,
        }
    }

    pub(super) fn window_access(&mut self, address: Address, spare: Spare) -> Mem {
        self.may_trap_from_here();
        if let Some(page) = self.near_code(address) {
            let register = if spare == Spare::Needed { A } else { B };
            self.asm.load(register, page);
            return Mem::at(register, address.displacement);
        }
        let is_flat = self.request.addressing == Addressing::Flat;
        match self.anchor(address) {
            Anchor::Pointer(Operand::Reg(STACK)) => self.asm.load(A, self.stack_addend()),
            Anchor::Pointer(pointer) if is_flat => {
                self.guard(pointer);
                self.asm.load(A, self.stack_addend());
            }
            Anchor::Pointer(pointer) => self.look_up_window(pointer),
            Anchor::Zero if is_flat => self.asm.load(A, self.stack_addend()),
            Anchor::Zero => self.asm.load(A, Mem::table(Places::REGION_ADDENDS)),
            Anchor::Sum => {
                self.load_address(B, Address { displacement: 0, ..address });
                if is_flat {
                    self.asm.touch_guard(A, B);
                    self.asm.load(A, self.stack_addend());
                } else {
                    self.asm.load_region_addend(A, B);
                }
                return self.add_address(Address::at(B, address.displacement), spare);
            }
        }
        match (address.base, address.index) {
            // The index is often what the access waits for, so nothing goes between them.
            (Some(base), Some((Operand::Reg(index), scale)))
                if spare == Spare::Unneeded && !address.is_short =>
            {
                let base = self.in_register(base);
                self.asm.lea(B, Mem::sum(A, base));
                Mem::at(B, address.displacement).indexed(index, scale)
            }
            _ => self.add_address(address, spare),
        }
    }

    /// An address that has been set aside is another one each time.
    fn is_stable(&self, pointer: Operand) -> bool {
        pointer != Mem::low(self.places.address()).into()
    }

    fn guard(&mut self, pointer: Operand) {
        if !self.pointers.is_guarded(pointer) {
            let register = self.in_register(pointer);
            // Loading the addend again costs no latency, unlike loading the pointer again.
            self.asm.touch_guard(if register == B { A } else { B }, register);
            if self.is_stable(pointer) {
                self.pointers.note_guarded(pointer);
            }
        }
    }

    fn look_up_window(&mut self, pointer: Operand) {
        if !self.asm.has_addend_of(pointer) {
            let register = self.in_register(pointer);
            self.asm.load_region_addend(A, register);
            if self.is_stable(pointer) {
                self.asm.note_addend_of(pointer);
            }
        }
    }

    /// Call after an instruction that may have put the stack pointer anywhere. That has completed, so
    /// nothing may trap before the next begins.
    pub(super) fn note_new_stack(&mut self) {
        if self.request.addressing == Addressing::Flat {
            self.has_unguarded_stack = true;
            return;
        }
        self.asm.rotate_right(A, STACK, 32);
        self.asm.load_unsigned(A, A, 2);
        self.asm.load(A, Mem::table(Places::REGION_ADDENDS).indexed(A, 8));
        self.asm.store(self.stack_addend(), A);
    }

    /// Call before each instruction.
    pub(super) fn guard_new_stack(&mut self) {
        if std::mem::take(&mut self.has_unguarded_stack) {
            self.may_trap_from_here();
            self.asm.touch_guard(B, STACK);
        }
    }
}
