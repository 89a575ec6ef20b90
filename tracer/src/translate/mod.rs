//! From a path of guest instructions to host code.
//!
//! Most instructions are copied, with their registers renamed and their memory operand sent through
//! the TLB. A unit has one entry, lies in one page, and is made in one of three tiers:
//!
//! - A **step** is one instruction, and leaves every access to Rust. It is the reference.
//! - A **cold** unit is one block, small and quick to make: it calls thunks to probe and to count.
//! - A **hot** unit follows the likely branches, does all inline, and shares probes.
//!
//! Flat 32-bit code becomes units too, with its addresses cut. Code that segments matter to runs as steps.
//!
//! Whatever is hard (a fault, a device, a write to code) makes a unit give up before the instruction,
//! which then runs as a step.

mod access;
mod address;
pub(crate) mod arena;
mod asm;
mod branch;
pub(crate) mod class;
mod copy;
mod encoding;
mod exit;
mod logging;
pub(crate) mod operand;
mod overflow;
mod pointers;
mod rename;
mod share;
pub(crate) mod sites;
mod stack;
mod system;
mod window;

use iced_x86::{Encoder, InstructionInfoFactory};

pub(crate) use self::address::address_size;
use self::arena::{Arena, CodeOffset, Section};
use self::asm::Assembler;
pub(crate) use self::branch::jump_index;
use self::class::{Class, Decoded};
use self::logging::Logging;
use self::operand::B;
use self::overflow::Overflow;
use self::pointers::Pointers;
use self::share::Shares;
use self::sites::{Place, Sites, UnitId};
use crate::address::PAGE_SIZE;
use crate::counts::CodeLabel;
use crate::counts::catalog::{CatalogWriter, PathStep};
use crate::cpu::Ring;
use crate::log::{Detail, LoggedPath};
use crate::runtime::layout::Places;
use crate::runtime::thunks::Thunks;

/// The most instructions in a unit.
pub(crate) const MAX_UNIT: usize = 96;
/// Generated code checks its budget at least this often, so it can overrun it by no more.
pub(crate) const MAX_OVERRUN: u64 = PAGE_SIZE + MAX_UNIT as u64;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Tier {
    Step,
    Cold,
    Hot,
}

/// How a unit reaches guest memory.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Addressing {
    Tlb,
    /// These two use the host's MMU. The slot after the origin's then has the page's host address.
    Flat,
    Scattered,
}

impl Addressing {
    pub(crate) fn is_windowed(self) -> bool {
        self != Self::Tlb
    }
}

/// How a unit finds the guest address of its page.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Origin {
    Fixed(u64),
    /// In this slot of the selected table, so that all address spaces can share the unit.
    Slot(u32),
    /// A step's offsets count from the guest's instruction pointer.
    Ip,
}

/// Whether the CPU takes interrupts on the way from one instruction to the next, given where both are
/// in the first one's page. A run of code with no such point is therefore shorter than a page.
pub(crate) fn is_interrupt_point(from: u16, to: i64) -> bool {
    to <= i64::from(from) || to >= PAGE_SIZE.cast_signed()
}

pub(crate) struct Request<'a> {
    pub(crate) path: &'a [Decoded],
    pub(crate) unit: UnitId,
    pub(crate) tier: Tier,
    pub(crate) ring: Ring,
    pub(crate) bits: u8,
    /// For a step: it computes only an operand's offset, and Rust applies the segment.
    pub(crate) has_segments: bool,
    pub(crate) origin: Origin,
    pub(crate) label: CodeLabel,
    pub(crate) addressing: Addressing,
    /// It must not share probes.
    pub(crate) plain: bool,
    /// Its one instruction goes on in the next page.
    pub(crate) straddles: bool,
    /// It starts at one of the client's stops.
    pub(crate) is_stop: bool,
    /// A call's return lands just before it.
    pub(crate) follows_call: bool,
}

pub(crate) struct Translation {
    pub(crate) entry: CodeOffset,
    pub(crate) end: CodeOffset,
    /// Its path in the catalog.
    pub(crate) path: u32,
    pub(crate) logged_path: Option<LoggedPath>,
}

pub(crate) struct Translator {
    pub(crate) arena: Arena,
    pub(crate) sites: Sites,
    pub(crate) catalog: CatalogWriter,
    places: Places,
    thunks: Thunks,
    encoder: Encoder,
    info: InstructionInfoFactory,
}

impl Translator {
    pub(crate) fn new(arena: Arena, catalog: CatalogWriter, places: Places, thunks: Thunks) -> Self {
        let (encoder, info) = (Encoder::new(64), InstructionInfoFactory::new());
        Self { arena, sites: Sites::default(), catalog, places, thunks, encoder, info }
    }

    pub(crate) fn thunks(&self) -> &Thunks {
        &self.thunks
    }

    /// A unit that is to be logged comes with an empty path.
    pub(crate) fn translate(&mut self, request: &Request, log: Option<(LoggedPath, Detail)>) -> Translation {
        let step = |decoded: &Decoded| PathStep { instruction: decoded.executed(), taken: decoded.taken };
        let path = self.catalog.add_path(request.path.iter().map(step));
        let is_hot = request.tier == Tier::Hot;
        let may_share =
            !request.plain && request.bits == 64 && log.as_ref().is_none_or(|(_, detail)| !detail.physical);
        let shares = if is_hot && may_share && !request.addressing.is_windowed() {
            Shares::plan(request, &mut self.info)
        } else {
            Shares::none()
        };
        let mut emitter = Emitter {
            asm: Assembler::new(&mut self.arena, if is_hot { Section::Hot } else { Section::Cold }),
            sites: &mut self.sites,
            catalog: &mut self.catalog,
            places: self.places,
            thunks: &self.thunks,
            encoder: &mut self.encoder,
            info: &mut self.info,
            request,
            path,
            shares,
            index: 0,
            overflow: Overflow::AT_ENTRY,
            has_vectors: request.ring == Ring::User,
            has_x87: false,
            logging: log.map(|(path, detail)| Logging::new(path, detail)),
            pointers: Pointers::default(),
            has_unguarded_stack: false,
            stack_lag: 0,
        };
        if is_hot && !request.follows_call {
            emitter.asm.align(16);
        }
        let entry = emitter.asm.here();
        emitter.unit();
        Translation { entry, end: emitter.asm.here(), path, logged_path: emitter.logging.map(|it| it.path) }
    }
}

/// The state of one translation. Each family of instructions adds its methods in its own file.
struct Emitter<'a> {
    asm: Assembler<'a>,
    sites: &'a mut Sites,
    catalog: &'a mut CatalogWriter,
    places: Places,
    thunks: &'a Thunks,
    encoder: &'a mut Encoder,
    info: &'a mut InstructionInfoFactory,
    request: &'a Request<'a>,
    path: u32,
    shares: Shares,
    /// The instruction being translated.
    index: usize,
    overflow: Overflow,
    /// Whether that state is known to be in the host's registers.
    has_vectors: bool,
    has_x87: bool,
    logging: Option<Logging>,
    pointers: Pointers,
    /// The stack pointer has been set, and flat code may not rely on it yet.
    has_unguarded_stack: bool,
    /// What has yet to be added to the host's copy of the stack pointer.
    stack_lag: i32,
}

impl Emitter<'_> {
    fn unit(&mut self) {
        if self.request.is_stop {
            self.stop_unless_reported();
        }
        if self.request.tier == Tier::Cold {
            self.asm.load_constant(B, self.request.unit.0.into());
            self.asm.call(self.thunks.warm);
        }
        self.log_page();
        for (index, decoded) in self.request.path.iter().enumerate() {
            self.index = index;
            self.guard_new_stack();
            if self.stack_lag != 0 && decoded.names_stack() {
                self.catch_up_stack();
            }
            self.check_whole_segment(decoded);
            self.log_before(decoded);
            self.instruction(decoded);
            if decoded.class.continues() {
                self.log_after();
                if self.request.addressing.is_windowed() && self.is_64() {
                    self.follow_registers(decoded);
                }
                self.go_on(decoded);
            }
            self.end_logged_instruction(decoded);
        }
    }

    fn instruction(&mut self, decoded: &Decoded) {
        let instruction = &decoded.instruction;
        match decoded.class {
            Class::Copy(rule) => self.copy(instruction, rule),
            Class::Nop | Class::Jump => {}
            Class::BitString => self.bit_string(instruction),
            Class::Push => self.push(instruction),
            Class::PushFlags => self.push_flags(),
            Class::Pop => self.pop(instruction),
            Class::Leave => self.leave(),
            Class::SetFlag => self.set_flag(instruction),
            Class::SwapGs => self.swap_gs(),
            Class::ReadTsc => self.read_tsc(instruction),
            Class::ReadSegment => self.read_segment(instruction),
            Class::WriteSegmentBase => self.write_segment_base(instruction),
            Class::Repeat if self.logs_accesses() => self.emulate(instruction),
            Class::Repeat => self.repeat(instruction),
            Class::Conditional => self.conditional(decoded),
            Class::Counted => self.counted(decoded),
            Class::Call => self.call(decoded),
            Class::IndirectJump => self.indirect_jump(instruction),
            Class::IndirectCall => self.indirect_call(decoded),
            Class::Return => self.return_(instruction),
            Class::Emulated => self.emulate(instruction),
            Class::Stepped => self.leave_for_step(),
        }
    }

    fn is_64(&self) -> bool {
        self.request.bits == 64
    }

    /// The bytes in a pointer.
    fn word(&self) -> i32 {
        i32::from(self.request.bits / 8)
    }

    /// Until the instruction's first effect, the guest's state must stay as it is now.
    fn may_trap_from_here(&mut self) {
        let trap = (self.asm.here(), self.place());
        self.sites.traps[usize::from(self.request.tier != Tier::Hot)].push(trap);
    }

    fn place(&self) -> Place {
        Place {
            unit: self.request.unit,
            completed: self.index as u8,
            overflow: self.overflow.location(),
            stack_lag: self.stack_lag as i16,
            offset: self.request.path[self.index].offset(),
        }
    }
}
