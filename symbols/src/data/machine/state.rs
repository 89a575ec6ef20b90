//! What is known of the registers and of memory at one point, and how an instruction changes it.

use iced_x86::{FlowControl, InstructionInfo, Mnemonic, OpAccess, OpKind, Register};

use super::decoding::Decoded;
use super::sums::{Extensions, Sum, Unknown};

/// The general registers in the order of their encoding, then the low 16 bytes of the first vector registers.
pub(super) const SLOTS: u8 = 32;
pub(crate) const STACK_POINTER: usize = 4;
pub(crate) const FRAME_POINTER: usize = 5;
/// For unknowns that are in no register.
const LOADED: u8 = SLOTS;
const ADDRESS: u8 = SLOTS + 1;

const MAX_CONTENTS: usize = 16;

pub(crate) fn slot(register: Register) -> Option<usize> {
    match register {
        Register::AH | Register::BH | Register::CH | Register::DH => None,
        _ if register.is_gpr() => Some(register.full_register().number()),
        _ => (register.is_vector_register() && register.number() < 16).then(|| 16 + register.number()),
    }
}

pub(crate) fn slot_of_dwarf(number: u16) -> Option<usize> {
    match usize::from(number) {
        number @ 0..=7 => Some([0, 2, 1, 3, 6, 7, 5, 4][number]),
        number @ 8..=15 => Some(number),
        number @ 17..=32 => Some(number - 1),
        _ => None,
    }
}

pub(crate) fn writes(access: OpAccess) -> bool {
    matches!(access, OpAccess::Write | OpAccess::CondWrite | OpAccess::ReadWrite | OpAccess::ReadCondWrite)
}

/// The memory at `address` holds the low bytes of `value`.
#[derive(Clone, Copy, PartialEq)]
pub(crate) struct Content {
    pub(crate) address: Sum,
    pub(crate) size: u64,
    pub(crate) value: Sum,
}

#[derive(Clone)]
pub(crate) struct State {
    pub(crate) registers: [Sum; SLOTS as usize],
    pub(super) contents: Vec<Content>,
}

/// An instruction, with its number in the function.
pub(super) struct Step<'a> {
    pub(super) number: u32,
    pub(super) decoded: &'a Decoded,
    pub(super) extensions: &'a Extensions,
}

impl State {
    pub(super) fn unknown(unknown: impl Fn(u8) -> Unknown) -> Self {
        let mut state = Self { registers: Default::default(), contents: Vec::new() };
        (0..SLOTS).zip(&mut state.registers).for_each(|(slot, value)| *value = unknown(slot).into());
        state
    }

    /// The oldest first, since a value is best known by where it came from.
    pub(crate) fn contents(&self) -> impl Iterator<Item = &Content> {
        self.contents.iter()
    }

    pub(crate) fn register(&self, register: Register) -> Option<Sum> {
        Some(self.registers[slot(register)?])
    }

    /// That of the explicit memory operand.
    pub(super) fn address(&self, step: &Step) -> Option<Sum> {
        let instruction = &step.decoded.instruction;
        let part = |register: Register| match register {
            Register::None | Register::RIP => Some(Sum::default()),
            _ => self.register(register).filter(|_| register.is_gpr64()),
        };
        let index = part(instruction.memory_index())?.times(instruction.memory_index_scale().into())?;
        let sum = part(instruction.memory_base())?.plus(index)?.plus(step.decoded.displacement?)?;
        let sum = match instruction.memory_segment() {
            _ if instruction.mnemonic() == Mnemonic::Lea => sum,
            Register::FS => sum.plus(Unknown::FsBase.into())?,
            Register::GS => sum.plus(Unknown::GsBase.into())?,
            _ => sum,
        };
        match instruction.mnemonic() {
            // The number of the bit can lead anywhere.
            Mnemonic::Bt | Mnemonic::Bts | Mnemonic::Btr | Mnemonic::Btc
                if instruction.op1_kind() == OpKind::Register =>
            {
                let size = instruction.memory_size().size().try_into().ok()?;
                sum.plus(Sum::from(Unknown::After(step.number, ADDRESS)).times(size)?)
            }
            Mnemonic::Pop => None,
            _ => step.decoded.has_memory_operand().then_some(sum),
        }
    }

    pub(super) fn apply(&mut self, step: &Step, info: &InstructionInfo) {
        let instruction = &step.decoded.instruction;
        let fresh = |slot| Unknown::After(step.number, slot);
        let stack = self.registers[STACK_POINTER];
        let is_plain = matches!(
            instruction.flow_control(),
            FlowControl::Next | FlowControl::ConditionalBranch | FlowControl::UnconditionalBranch
        );
        if !is_plain || instruction.is_privileged() || instruction.is_save_restore_instruction() {
            // Calls from inline assembly and in other languages keep to no convention that is known.
            let frame = self.registers[FRAME_POINTER];
            *self = Self::unknown(fresh);
            if instruction.is_call_near() || instruction.is_call_near_indirect() {
                self.registers[STACK_POINTER] = stack;
                if frame.distance(stack).is_some() {
                    self.registers[FRAME_POINTER] = frame;
                }
            }
            return;
        }

        let (address, size) = (self.address(step), instruction.memory_size().size() as u64);
        let result = self.result(step, address, size);
        let is_push = instruction.mnemonic() == Mnemonic::Push && instruction.stack_pointer_increment() == -8;
        if is_push {
            self.overwrite(Some(stack.offset(-8)), 8);
        } else if info.used_memory().iter().any(|memory| writes(memory.access())) {
            self.overwrite(address.filter(|_| info.used_memory().len() == 1), size);
        }
        for used in info.used_registers().iter().filter(|used| writes(used.access())) {
            if let Some(slot) = slot(used.register().full_register()).and_then(|slot| u8::try_from(slot).ok())
            {
                self.registers[usize::from(slot)] = fresh(slot).into();
            }
        }
        if is_push || instruction.mnemonic() == Mnemonic::Pop && instruction.op0_register() != Register::RSP {
            self.registers[STACK_POINTER] = stack.offset(instruction.stack_pointer_increment().into());
        }
        let Some(value) = result else { return };
        let target =
            if instruction.mnemonic() == Mnemonic::Cdqe { Register::RAX } else { instruction.op0_register() };
        if instruction.op_count() > 0 && instruction.op0_kind() == OpKind::Memory {
            self.note(address, size, value);
        } else if let Some(slot) = slot(target) {
            let whole = match target.size() {
                4 => step.extensions.extend(value, 4, false),
                // The rest of the register stays, so only a new unknown can stand for all of it.
                1 | 2 => (value == fresh(LOADED).into()).then_some(value),
                _ => Some(value),
            };
            self.registers[slot] = whole.unwrap_or(self.registers[slot]);
        }
    }

    /// A sum whose low bytes the first operand gets.
    fn result(&mut self, step: &Step, address: Option<Sum>, size: u64) -> Option<Sum> {
        use Mnemonic::*;
        let instruction = &step.decoded.instruction;
        let mut operand = |number: u32| match instruction.op_kind(number) {
            OpKind::Register => self.register(instruction.op_register(number)),
            // The first word of a thread's block is its own address.
            OpKind::Memory if address == Some(Unknown::FsBase.into()) && size == 8 => address,
            // Even where the content is known: a value is named for the place that it was loaded from.
            OpKind::Memory => {
                let value = Unknown::After(step.number, LOADED).into();
                self.note(address, size, value);
                Some(value)
            }
            _ => step.decoded.immediate.map(Sum::number),
        };
        let is_from_memory = instruction.op1_kind() == OpKind::Memory;
        let source_size = if is_from_memory { size } else { instruction.op1_register().size() as u64 };
        let is_simple = instruction.op_count() == 2 && instruction.op_mask() == Register::None;
        match instruction.mnemonic() {
            Mov => operand(1),
            Movaps | Movups | Movapd | Movupd | Movdqa | Movdqu | Vmovaps | Vmovups | Vmovapd | Vmovupd
            | Vmovdqa | Vmovdqu
                if is_simple =>
            {
                operand(1)
            }
            Movss | Movsd | Movd | Movq | Vmovss | Vmovsd | Vmovd | Vmovq
                if is_simple && step.decoded.has_memory_operand() =>
            {
                operand(1)
            }
            Movzx => step.extensions.extend(operand(1)?, source_size, false),
            Movsx | Movsxd => step.extensions.extend(operand(1)?, source_size, true),
            Cdqe => step.extensions.extend(self.registers[0], 4, true),
            Lea => address,
            Add => operand(0)?.plus(operand(1)?),
            Sub => operand(0)?.minus(operand(1)?),
            Inc => Some(operand(0)?.offset(1)),
            Dec => Some(operand(0)?.offset(-1)),
            Shl if instruction.op1_kind() == OpKind::Immediate8 => {
                operand(0)?.shifted(step.decoded.immediate?)
            }
            Imul if instruction.op_count() == 3 => operand(1)?.times(step.decoded.immediate?),
            _ => None,
        }
    }

    fn note(&mut self, address: Option<Sum>, size: u64, value: Sum) {
        let Some(address) = address.filter(|_| (1..=16).contains(&size)) else { return };
        if self.contents.len() == MAX_CONTENTS {
            self.contents.remove(0);
        }
        self.contents.push(Content { address, size, value });
    }

    /// Forgets all that a store might reach. Only a known distance keeps two places apart.
    fn overwrite(&mut self, address: Option<Sum>, size: u64) {
        self.contents.retain(|content| {
            let distance = address.filter(|_| size > 0).and_then(|address| content.address.distance(address));
            distance.is_some_and(|it| it.unsigned_abs() >= if it < 0 { content.size } else { size })
        });
    }
}
