//! Jumps, calls and returns.
//!
//! A guest call is a host call, so that the host predicts its return. An indirect branch looks its
//! target up in the view's jump cache, inline, so that each has a prediction of its own.

use std::mem::offset_of;

use iced_x86::Instruction;

use super::arena::Section;
use super::class::Decoded;
use super::exit::{Edge, Transfer};
use super::operand::{A, B, Condition, Mem, Operand, SHADOW, STACK, Width};
use super::sites::{Exit, ExitId};
use super::{Emitter, Origin, Tier};
use crate::runtime::layout::{Context, JUMP_ENTRIES};

/// Functions are aligned, so the page's number is mixed into the low bits.
pub(crate) fn jump_index(address: u64) -> usize {
    address.wrapping_add(address >> 12) as usize % JUMP_ENTRIES
}

impl Emitter<'_> {
    pub(super) fn conditional(&mut self, decoded: &Decoded) {
        // iced numbers conditions as the CPU does, after one for "none".
        let condition = Condition(decoded.instruction.condition_code() as u8 - 1);
        self.restore_overflow_for(&decoded.instruction);
        let exit = self.turn_off(decoded);
        self.asm.jump_if(if decoded.taken { condition.negated() } else { condition }, exit);
    }

    /// These only have short forms, and the path always goes on after them.
    pub(super) fn counted(&mut self, decoded: &Decoded) {
        const ADDRESS_SIZE_PREFIX: u8 = 0x67;
        const SKIP_LONG_JUMP: [u8; 2] = [0xeb, 5];
        let form = decoded.instruction.op_code();
        let exit = self.turn_off(decoded);
        if form.address_size() == 32 {
            self.asm.bytes(&[ADDRESS_SIZE_PREFIX]);
        }
        self.asm.bytes(&[form.op_code() as u8, SKIP_LONG_JUMP.len() as u8]);
        self.asm.bytes(&SKIP_LONG_JUMP);
        self.asm.jump(exit);
    }

    /// The current instruction's return address, if it fits an immediate.
    fn constant_return_address(&self) -> Option<i32> {
        let Origin::Fixed(page) = self.request.origin else { return None };
        i32::try_from(page.wrapping_add(self.request.path[self.index].instruction.next_ip()).cast_signed())
            .ok()
    }

    /// Leaves the address in the first scratch register, unless it is constant.
    fn push_return_address(&mut self, decoded: &Decoded) {
        let place = self.below_stack();
        if let Some(address) = self.constant_return_address() {
            self.asm.store_constant(Width::of(self.word()), place, address);
            self.log_after();
        } else {
            self.load_code_address(decoded.successor(false));
            self.asm.store_pointer(place, B, self.word());
            if self.log_after() {
                self.load_code_address(decoded.successor(false));
            }
            self.asm.load(A, B);
        }
        self.move_stack(-self.word());
    }

    /// Loads the second scratch register with an address in or just after the unit's page.
    pub(super) fn load_code_address(&mut self, offset: i64) {
        if let Origin::Fixed(page) = self.request.origin {
            self.asm.load_constant(B, page.wrapping_add_signed(offset));
        } else {
            let address = self.code_address(offset);
            self.load_address(B, address);
        }
    }

    /// The first half of a shadow stack entry. The host's call pushes the second.
    pub(super) fn push_shadow(&mut self) {
        if let Some(address) = self.constant_return_address() {
            self.asm.push_constant(!address);
        } else {
            self.asm.not(A);
            self.asm.push(A);
        }
    }

    fn after_call(&mut self, decoded: &Decoded) {
        if self.request.tier != Tier::Step {
            self.link(Edge { is_interrupt_point: true, ..Edge::after(decoded, false) }, Transfer::Unchecked);
        }
    }

    pub(super) fn call(&mut self, decoded: &Decoded) {
        self.push_return_address(decoded);
        self.count(false);
        self.link(Edge::after(decoded, true), Transfer::Call);
        self.after_call(decoded);
    }

    fn target_place(&self) -> Mem {
        Mem::low(self.places.context(offset_of!(Context, target)))
    }

    fn set_exit(&mut self, exit: ExitId) {
        let place = Mem::low(self.places.context(offset_of!(Context, exit)));
        self.asm.store_constant(Width::Default, place, exit.0.cast_signed());
    }

    fn count_indirect(&mut self, stack_change: i32) -> ExitId {
        let counter = self.count(false);
        self.add_exit(Exit::Indirect { place: self.place(), counter, stack_change })
    }

    /// Leaves the target in the first scratch register, and in the context.
    fn load_target(&mut self, instruction: &Instruction) -> Operand {
        let source = self.source(instruction);
        self.load_word(A, source);
        self.asm.store(self.target_place(), A);
        source
    }

    pub(super) fn indirect_jump(&mut self, instruction: &Instruction) {
        self.load_target(instruction);
        let exit = self.count_indirect(0);
        if let Some(target) = self.look_up(exit) {
            self.asm.jump_indirect(target);
        }
    }

    pub(super) fn indirect_call(&mut self, decoded: &Decoded) {
        let source = self.load_target(&decoded.instruction);
        self.push_return_address(decoded);
        if self.request.tier != Tier::Step {
            self.push_shadow();
        }
        let is_unchanged = matches!(source, Operand::Reg(register) if register != STACK);
        self.asm.load(A, if is_unchanged { source } else { self.target_place().into() });
        let exit = self.count_indirect(-self.word());
        if let Some(target) = self.look_up(exit) {
            self.asm.call_indirect(target);
            self.after_call(decoded);
        }
    }

    /// Where the host address for the target is. If that is unknown, or the budget has run out, it is
    /// the address that leaves. A step leaves at once.
    fn look_up(&mut self, exit: ExitId) -> Option<Mem> {
        if self.request.tier == Tier::Step {
            self.set_exit(exit);
            self.asm.jump(self.thunks.leave_numbered);
            return None;
        }
        let (view, stub) = (self.places.view(self.request.ring), self.asm.end_of(Section::Stubs));
        let entry = |array| Mem { in_table: view.in_table, ..Mem::low(array).indexed(B, 8) };
        self.check_budget(0);
        self.asm.jump_if(Condition::OVERFLOW, stub);
        self.asm.rotate_right(B, A, 12);
        self.asm.lea(B, Mem::sum(A, B));
        // An entry is two words.
        self.asm.lea(B, Mem::sum(B, B));
        self.asm.load_unsigned(B, B, 2);
        self.asm.adox(A, entry(view.jump_tags));
        self.asm.adox(A, Mem::low(self.places.one()));
        self.asm.jump_if(Condition::NO_OVERFLOW, stub);

        let back = self.asm.here();
        let position = self.asm.divert(Section::Stubs);
        self.set_exit(exit);
        self.asm.load_constant(B, 2 * JUMP_ENTRIES as u64);
        self.asm.jump(back);
        self.asm.resume(position);
        Some(entry(view.jump_targets))
    }

    pub(super) fn return_(&mut self, instruction: &Instruction) {
        let extra = if instruction.op_count() == 1 { instruction.immediate16() } else { 0 };
        let (top, popped) = (self.top_of_stack(), self.word() + i32::from(extra));
        self.load_word(A, top);
        self.move_stack(popped);
        let exit = self.count_indirect(popped);
        if self.request.tier == Tier::Step {
            self.asm.store(self.target_place(), A);
            self.look_up(exit);
            return;
        }
        let stub = self.asm.end_of(Section::Stubs);
        self.check_budget(0);
        self.asm.jump_if(Condition::OVERFLOW, stub);
        self.asm.load(B, Mem::at(SHADOW, 8));
        self.asm.lea(B, Mem::sum(A, B));
        self.asm.adox(B, Mem::low(self.places.one()));
        self.asm.jump_if(Condition::NO_OVERFLOW, stub);
        self.asm.return_from_call();

        let position = self.asm.divert(Section::Stubs);
        self.set_exit(exit);
        self.asm.jump(self.thunks.unpredicted_return[self.request.ring as usize]);
        self.asm.resume(position);
    }
}
