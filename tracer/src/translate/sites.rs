//! What the translator records about generated code, for the moments when Rust takes over.
//!
//! Generated code keeps no guest instruction pointer and counts only at its exits. Each way out of the
//! middle of a unit has a [`Place`] instead, from which both follow.

use iced_x86::{Instruction, Register};

use super::arena::CodeOffset;
use crate::counts::catalog::Counter;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) struct UnitId(pub(crate) u32);

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) struct ExitId(pub(crate) u32);

/// Where the guest's OF is.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum OverflowIn {
    Memory,
    Host,
    /// It is known to be clear.
    Neither,
}

/// The moment just before one instruction of a unit.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Place {
    pub(crate) unit: UnitId,
    /// How many of the unit's instructions have completed.
    pub(crate) completed: u8,
    pub(crate) overflow: OverflowIn,
    /// What has yet to be added to the stack pointer.
    pub(crate) stack_lag: i16,
    /// The instruction's offset in its page.
    pub(crate) offset: u16,
}

#[derive(Debug, Clone, Copy, Default)]
pub(crate) struct Access {
    pub(crate) size: u16,
    pub(crate) reads: bool,
    pub(crate) writes: bool,
    /// Raises #GP unless it is aligned to its size.
    pub(crate) aligned: bool,
    pub(crate) segment: Register,
}

#[derive(Debug, Clone, Copy)]
pub(crate) struct AccessSite {
    pub(crate) place: Place,
    pub(crate) access: Access,
    /// It probes for several accesses, which may never happen, so it must have no effect.
    pub(crate) is_shared: bool,
    /// An earlier shared probe's answer is still to be used.
    pub(crate) within_share: bool,
}

/// How a link is made to lead to its target. Each offset is that of the instruction's end.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum LinkSite {
    Jump(CodeOffset),
    /// A call or a conditional jump.
    Displacement(CodeOffset),
    /// A slot in each table, with the distance from the stub to the target.
    Slot(u32),
    /// It always goes through the dispatcher.
    None,
}

/// An exit to an address that is known.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Link {
    pub(crate) unit: UnitId,
    /// From the start of the unit's page.
    pub(crate) target: i64,
    pub(crate) is_interrupt_point: bool,
    /// The target must not share probes.
    pub(crate) plain: bool,
    /// The last instruction jumped.
    pub(crate) taken: bool,
    pub(crate) site: LinkSite,
    /// Where it leads while it is not linked.
    pub(crate) stub: CodeOffset,
    /// Whether it is in some unit's list of incoming links, and what follows it there.
    pub(crate) is_listed: bool,
    pub(crate) next_incoming: Option<ExitId>,
}

pub(crate) enum Exit {
    Link(Link),
    /// It has been counted, and the stack pointer has changed. A target that turns out not to be
    /// canonical undoes both.
    Indirect {
        place: Place,
        counter: Option<Counter>,
        stack_change: i32,
    },
    /// The counter covers the instruction too, and is for Rust to add to.
    Emulate {
        place: Place,
        counter: Counter,
        instruction: Box<Instruction>,
    },
    /// The instruction is to be run as a single step.
    Step(Place),
    /// The unit starts at one of the client's stops.
    Stop(UnitId),
}

#[derive(Default)]
pub(crate) struct Sites {
    pub(crate) accesses: Vec<AccessSite>,
    pub(crate) exits: Vec<Exit>,
    /// Where each stretch of code that can trap on the host starts: in hot units, and then in all others.
    pub(super) traps: [Vec<(CodeOffset, Place)>; 2],
    slots: u32,
}

impl Sites {
    pub(crate) fn place_of_trap(&self, instruction: CodeOffset) -> Place {
        let last_before = |traps: &Vec<(CodeOffset, Place)>| {
            traps[..traps.partition_point(|&(start, _)| start <= instruction)].last().copied()
        };
        let found = self.traps.iter().filter_map(last_before).max_by_key(|&(start, _)| start);
        found.expect("only code that is known to trap does").1
    }

    pub(crate) fn new_slot(&mut self) -> u32 {
        self.slots += 1;
        self.slots - 1
    }

    pub(crate) fn slots_used(&self) -> usize {
        self.slots as usize
    }
}
