//! Leaving a unit: one counter, one change of the budget, and a link to the next.
//!
//! The budget is checked at the guest's interrupt points and nowhere else that matters. A link is a
//! direct jump if its target's mapping cannot change unseen: within the page, or anywhere for code at a
//! fixed address, whose links are undone when a mapping goes. Other links go through the table.

use iced_x86::Instruction;

use super::arena::{CodeOffset, Section};
use super::class::{Decoded, MAX_INSTRUCTION};
use super::operand::{A, B, BUDGET, Condition, Mem};
use super::sites::{Exit, ExitId, Link, LinkSite};
use super::{Emitter, Origin, Tier, is_interrupt_point};
use crate::address::PAGE_SIZE;
use crate::counts::catalog::{Counter, Prefix};
use crate::runtime::layout::{HEAT_OF_JUMP, Places};

/// An instruction that starts before this offset ends in its page.
const SAFELY_IN_PAGE: i64 = PAGE_SIZE as i64 - MAX_INSTRUCTION as i64 + 1;

/// A way out of a unit to a known address.
#[derive(Clone, Copy)]
pub(super) struct Edge {
    pub(super) target: i64,
    pub(super) is_interrupt_point: bool,
    pub(super) taken: bool,
    pub(super) plain: bool,
}

impl Edge {
    pub(super) fn after(decoded: &Decoded, taken: bool) -> Self {
        let target = decoded.successor(taken);
        Self { target, is_interrupt_point: is_interrupt_point(decoded.offset(), target), taken, plain: false }
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Transfer {
    Jump,
    /// The return address is in the first scratch register.
    Call,
    /// From a return that has already checked the budget.
    Unchecked,
}

impl Emitter<'_> {
    pub(super) fn add_exit(&mut self, exit: Exit) -> ExitId {
        self.sites.exits.push(exit);
        ExitId(self.sites.exits.len() as u32 - 1)
    }

    fn leave_by(&mut self, exit: ExitId) {
        self.asm.load_constant(B, exit.0.into());
        self.asm.jump(self.thunks.leave);
    }

    pub(super) fn leave_if(&mut self, condition: Condition, exit: Exit) {
        self.asm.jump_if(condition, self.asm.end_of(Section::Stubs));
        let exit = self.add_exit(exit);
        self.exit_stub(exit);
    }

    fn exit_stub(&mut self, exit: ExitId) {
        let position = self.asm.divert(Section::Stubs);
        self.leave_by(exit);
        self.asm.resume(position);
    }

    fn prefix(&self, len: usize, turns_off: bool) -> Prefix {
        Prefix { label: self.request.label, path: self.path, len: len as u16, turns_off }
    }

    /// Counts the path up to and including the current instruction. Keeps the first scratch register.
    pub(super) fn count(&mut self, turns_off: bool) -> Option<Counter> {
        self.count_prefix(self.prefix(self.index + 1, turns_off), self.request.tier)
    }

    fn count_prefix(&mut self, prefix: Prefix, tier: Tier) -> Option<Counter> {
        self.catch_up_stack();
        self.save_overflow();
        self.borrow_overflow();
        let counter = match tier {
            _ if prefix.len == 0 => return None,
            Tier::Step => return None,
            Tier::Cold => {
                let counter = self.catalog.add_cold_counter(prefix);
                self.asm.load_constant(B, counter.0.into());
                self.asm.call(self.thunks.count);
                counter
            }
            Tier::Hot => {
                let counter = self.catalog.add_hot_counter(prefix);
                self.increase(Mem::table(Places::COUNTERS + 8 * counter.0.cast_signed()), 1);
                counter
            }
        };
        self.log_exit(prefix);
        self.asm.lea(BUDGET, Mem::at(BUDGET, -i32::from(prefix.len)));
        Some(counter)
    }

    fn increase(&mut self, place: Mem, amount: i32) {
        self.asm.load(B, place);
        self.asm.lea(B, Mem::at(B, amount));
        self.asm.store(place, B);
    }

    /// Sets OF if the budget runs out within that many more instructions.
    pub(super) fn check_budget(&mut self, instructions: usize) {
        self.borrow_overflow();
        self.asm.lea(B, Mem::at(BUDGET, -(instructions as i32)));
        self.asm.adox(B, B);
    }

    /// Follows the path after an instruction that a unit can go on from.
    pub(super) fn go_on(&mut self, decoded: &Decoded) {
        let edge = Edge::after(decoded, decoded.taken);
        if self.index + 1 == self.request.path.len() {
            self.count(false);
            self.link(edge, Transfer::Jump);
        } else if edge.is_interrupt_point {
            self.check_budget(self.index + 1);
            let exit = self.side_exit(edge, self.prefix(self.index + 1, false), Tier::Cold);
            self.asm.jump_if(Condition::OVERFLOW, exit);
        }
    }

    /// For the way that a conditional jump goes when it leaves the path.
    pub(super) fn turn_off(&mut self, decoded: &Decoded) -> CodeOffset {
        self.side_exit(
            Edge::after(decoded, !decoded.taken),
            self.prefix(self.index + 1, true),
            self.request.tier,
        )
    }

    /// Leaves before the current instruction, for a unit that shares no probes.
    pub(super) fn plain_exit(&mut self) -> CodeOffset {
        let target = self.request.path[self.index].offset().into();
        let edge = Edge { target, is_interrupt_point: false, taken: false, plain: true };
        self.side_exit(edge, self.prefix(self.index, false), Tier::Cold)
    }

    fn side_exit(&mut self, edge: Edge, prefix: Prefix, tier: Tier) -> CodeOffset {
        let position =
            self.asm.divert(if tier == Tier::Hot { Section::HotExits } else { Section::ColdExits });
        let (start, overflow, stack_lag) = (self.asm.here(), self.overflow, self.stack_lag);
        if self.request.tier == Tier::Cold {
            // A cold unit's only side exit is its jump.
            self.increase(Mem::low(self.places.heat(self.request.unit.0)), HEAT_OF_JUMP as i32);
        }
        self.count_prefix(prefix, tier);
        self.link(edge, Transfer::Jump);
        self.asm.resume(position);
        (self.overflow, self.stack_lag) = (overflow, stack_lag);
        start
    }

    pub(super) fn link(&mut self, edge: Edge, transfer: Transfer) {
        let (exit, stub) = (ExitId(self.sites.exits.len() as u32), self.asm.end_of(Section::Stubs));
        self.exit_stub(exit);
        let is_checked = edge.is_interrupt_point && transfer != Transfer::Unchecked;
        let is_direct = matches!(self.request.origin, Origin::Fixed(_))
            || (!self.request.straddles && (0..SAFELY_IN_PAGE).contains(&edge.target));
        let site = match self.request.tier {
            // The dispatcher checks a new stack pointer, where no next instruction can.
            tier if tier == Tier::Step || self.has_unguarded_stack => {
                self.asm.jump(stub);
                LinkSite::None
            }
            _ if is_direct => self.direct_link(stub, is_checked, transfer),
            _ => self.table_link(stub, is_checked, transfer),
        };
        let Edge { target, is_interrupt_point, taken, plain } = edge;
        self.add_exit(Exit::Link(Link {
            unit: self.request.unit,
            target,
            is_interrupt_point,
            plain,
            taken,
            site,
            stub,
            is_listed: false,
            next_incoming: None,
        }));
    }

    fn before_transfer(&mut self, stub: CodeOffset, is_checked: bool, transfer: Transfer) {
        if is_checked {
            self.check_budget(0);
            self.asm.jump_if(Condition::OVERFLOW, stub);
        }
        if transfer == Transfer::Call {
            self.push_shadow();
        }
    }

    fn direct_link(&mut self, stub: CodeOffset, is_checked: bool, transfer: Transfer) -> LinkSite {
        if transfer == Transfer::Call {
            self.before_transfer(stub, is_checked, transfer);
            self.asm.call(stub);
            LinkSite::Displacement(self.asm.here())
        } else if is_checked {
            self.check_budget(0);
            self.asm.jump_if(Condition::NO_OVERFLOW, stub);
            let site = LinkSite::Displacement(self.asm.here());
            self.asm.jump(stub);
            site
        } else {
            self.asm.jump(stub);
            LinkSite::Jump(self.asm.here())
        }
    }

    fn table_link(&mut self, stub: CodeOffset, is_checked: bool, transfer: Transfer) -> LinkSite {
        self.before_transfer(stub, is_checked, transfer);
        let slot = self.sites.new_slot();
        let distance = Mem::table(Places::slot(slot));
        self.asm.lea_code(A, stub);
        if is_checked {
            // The check has left no carry.
            self.asm.adox(A, distance);
        } else {
            self.asm.load(B, distance);
            self.asm.lea(A, Mem::sum(A, B));
        }
        if transfer == Transfer::Call {
            self.asm.call_indirect(A);
        } else {
            self.asm.jump_indirect(A);
        }
        LinkSite::Slot(slot)
    }

    pub(super) fn emulation(&mut self, instruction: &Instruction) -> Exit {
        let counter = self.catalog.add_cold_counter(self.prefix(self.index + 1, false));
        Exit::Emulate { place: self.place(), counter, instruction: Box::new(*instruction) }
    }

    pub(super) fn leave_for_step(&mut self) {
        let exit = self.add_exit(Exit::Step(self.place()));
        self.leave_by(exit);
    }

    pub(super) fn emulate(&mut self, instruction: &Instruction) {
        let exit = self.emulation(instruction);
        let exit = self.add_exit(exit);
        self.leave_by(exit);
    }
}
