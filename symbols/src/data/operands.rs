//! What can be said of an instruction's operands before it runs, and what is left to each access.

use std::sync::Arc;

use iced_x86::{Instruction, InstructionInfo, OpAccess, OpKind, Register};

use super::groups::{GroupId, Groups, KeptRoot};
use super::locations::Place;
use super::machine::{FRAME_POINTER, Moment, STACK_POINTER, Sum, Unknown, slot, slot_of_dwarf};
use super::naming::{Anchor, Hiding, MAX_LOADS, View};
use super::types::Wanted;
use super::{Datum, Needs, SeenAccess};

#[derive(Default)]
pub struct Operands {
    pub(super) read: Vec<(Register, Datum)>,
    pub(super) written: Vec<(Register, Datum)>,
    pub(super) memory: Memory,
    /// It also pushes or pops.
    pub(super) uses_stack: bool,
}

#[derive(Default)]
pub(super) enum Memory {
    #[default]
    Nameless,
    Fixed {
        size: u64,
        datum: Box<Datum>,
        group: GroupId,
    },
    /// The first of these that has a part at the address.
    Within(Vec<(Arc<KeptRoot>, Offset)>),
    /// Whichever static variable is at the address.
    Static {
        is_in_segment: bool,
        is_biased: bool,
        hiding: Hiding,
    },
}

/// How to get the offset of an access in an object: the number is added last.
#[derive(Clone, Copy)]
pub(super) enum Offset {
    Known(i64),
    /// The base register is the index.
    IsBase(i64),
    FromBase(i64),
    FromStackPointer(i64),
    FromFramePointer(i64),
}

impl Offset {
    pub(super) fn of(self, seen: &SeenAccess) -> i64 {
        let (number, added) = match self {
            Self::Known(added) => (0, added),
            Self::IsBase(added) => (seen.base, added),
            Self::FromBase(added) => (seen.address.wrapping_sub(seen.base), added),
            Self::FromStackPointer(added) => (seen.address.wrapping_sub(seen.stack_pointer), added),
            Self::FromFramePointer(added) => (seen.address.wrapping_sub(seen.frame_pointer), added),
        };
        number.cast_signed().wrapping_add(added)
    }
}

impl Operands {
    /// The explicit register operands that hold a variable before the instruction.
    pub fn read_registers(&self) -> &[(Register, Datum)] {
        &self.read
    }

    /// Those that hold one after it.
    pub fn written_registers(&self) -> &[(Register, Datum)] {
        &self.written
    }

    pub fn may_name_memory(&self) -> bool {
        !matches!(self.memory, Memory::Nameless)
    }

    pub fn needs(&self) -> Needs {
        let mut needs = Needs::default();
        match &self.memory {
            Memory::Nameless | Memory::Fixed { .. } => {}
            Memory::Static { is_in_segment, .. } => needs.segment_base = *is_in_segment,
            Memory::Within(objects) => objects.iter().for_each(|(_, offset)| match offset {
                Offset::Known(_) => {}
                Offset::IsBase(_) | Offset::FromBase(_) => needs.base = true,
                Offset::FromStackPointer(_) => needs.stack_pointer = true,
                Offset::FromFramePointer(_) => needs.frame_pointer = true,
            }),
        }
        needs
    }

    /// The group of every access that the instruction makes, if there is one.
    pub fn fixed_group(&self) -> Option<GroupId> {
        let Memory::Fixed { group, .. } = self.memory else { return None };
        (!self.uses_stack).then_some(group)
    }
}

impl View<'_> {
    /// The register operands whose use `counts`.
    pub(super) fn registers(
        &self,
        instruction: &Instruction,
        info: &InstructionInfo,
        counts: fn(OpAccess) -> bool,
    ) -> Vec<(Register, Datum)> {
        let mut found: Vec<(Register, Datum)> = Vec::new();
        for operand in 0..instruction.op_count() {
            let register = instruction.op_register(operand);
            if instruction.op_kind(operand) == OpKind::Register
                && counts(info.op_access(operand))
                && found.iter().all(|(known, _)| *known != register)
            {
                found.extend(self.register(register).map(|datum| (register, datum)));
            }
        }
        found
    }

    fn register(&self, register: Register) -> Option<Datum> {
        let (types, width) = (&self.module.types, register.size() as u64);
        let is_ours = |number: u16| match slot(register) {
            Some(slot) => slot_of_dwarf(number) == Some(slot),
            None => register.is_vector_register() && usize::from(number) == register.number() + 51,
        };
        let here = self
            .pieces()
            .filter(|(_, piece)| matches!(piece.place, Place::Register(number) if is_ours(number)));
        let here = here
            .filter_map(|(index, piece)| self.name_piece(index, piece))
            .filter(|(_, size)| *size <= width);
        if let Some((named, _)) = here.min_by_key(|(_, size)| width - size) {
            return named.datum(types);
        }
        // That two things have the same constant value, or are both the stack pointer, is chance.
        let value = self.frame.state.register(register).filter(|_| register != Register::RSP)?;
        if value.as_number().is_some() || register == Register::RBP && self.is_in_frame(value) {
            return None;
        }
        let low = |value, size| self.extensions.low(value, size);
        let copies =
            self.holders(|held, size| size <= width && low(held, size) == low(value, size), false, MAX_LOADS);
        copies.iter().min_by_key(|(named, _)| std::cmp::Reverse(types.size(named.id)))?.0.datum(types)
    }

    pub(super) fn memory(&self, moment: &Moment, groups: &mut Groups) -> Option<Memory> {
        let (instruction, types) = (&moment.decoded.instruction, &self.module.types);
        let size = instruction.memory_size().size() as u64;
        let mut within = |anchors: Vec<(Anchor, Offset)>| {
            let kept: Vec<_> =
                anchors.into_iter().map(|(it, offset)| (groups.keep(types, it.root), offset)).collect();
            (!kept.is_empty()).then_some(Memory::Within(kept))
        };
        if instruction.is_string_instruction() {
            // Its registers move while it runs, and one access cannot be told from the other.
            let mut ends =
                [Register::RSI, Register::RDI].into_iter().filter_map(|it| moment.before.register(it));
            let objects = self
                .objects()
                .into_iter()
                .filter_map(|it| self.in_frame(it.start).map(|offset| (it, offset)));
            return ends.any(|end| self.is_in_frame(end)).then(|| within(objects.collect()))?;
        }
        let address = moment.address.filter(|_| size > 0)?;
        let has_segment = matches!(instruction.memory_segment(), Register::FS | Register::GS);
        let mut anchors = self.anchors(address, MAX_LOADS);
        let origin = self.static_origin(address);
        if let Some(origin) = origin {
            anchors.retain(|it| it.start.distance(origin).is_some() || !has_segment);
            let is_in_segment = [Unknown::FsBase, Unknown::GsBase].iter().any(|&it| origin == it.into());
            let is_typed = anchors.iter().any(|it| address.distance(it.start).is_some());
            // Each section of a kernel module has a bias of its own.
            if !is_typed && is_in_segment == has_segment && !self.module.image.layout.is_relocatable {
                let starts_at_zero = self.module.image.per_cpu.as_ref().is_none_or(|range| range.start == 0);
                let is_biased = !(is_in_segment && starts_at_zero);
                return Some(Memory::Static { is_in_segment, is_biased, hiding: self.hiding() });
            }
        } else if has_segment {
            return None;
        }

        let is_constant = |anchor: &Anchor| address.distance(anchor.start).is_some();
        let (constant, mut indexed): (Vec<_>, Vec<_>) = anchors.into_iter().partition(is_constant);
        let mut named = self.name_at(address, &constant, Wanted::Bytes(size), MAX_LOADS);
        if named.is_none() {
            let offset = |start| self.measure(moment, address, start);
            let by_index = self.name_at(address, &indexed, Wanted::Bytes(size), MAX_LOADS);
            if self.is_in_frame(address) {
                // How far rsp is from rbp is not always known.
                let objects = self.objects().into_iter();
                indexed
                    .extend(objects.filter(|it| !address.builds_on(it.start) && self.is_in_frame(it.start)));
            }
            let measurable: Vec<_> =
                indexed.into_iter().filter_map(|it| offset(it.start).map(|offset| (it, offset))).collect();
            if !measurable.is_empty() {
                return within(measurable);
            }
            named = by_index;
        }
        let named = named?;
        Some(Memory::Fixed { size, datum: Box::new(named.datum(types)?), group: groups.of(types, &named)? })
    }

    /// How to find the offset of the operand at `address` from `start`, with the registers that a run has.
    pub(super) fn measure(&self, moment: &Moment, address: Sum, start: Sum) -> Option<Offset> {
        let base = moment.before.register(moment.decoded.instruction.memory_base());
        let from_base = || Some(Offset::FromBase(base?.distance(start)?));
        let is_base = || Some(Offset::IsBase(address.minus(start)?.distance(base?)?));
        from_base().or_else(|| self.in_frame(start)).or_else(is_base)
    }

    /// The same, if `start` is in the frame.
    pub(super) fn in_frame(&self, start: Sum) -> Option<Offset> {
        let from = |slot: usize| {
            self.frame.state.registers[slot].distance(start).filter(|_| self.is_in_frame(start))
        };
        from(STACK_POINTER)
            .map(Offset::FromStackPointer)
            .or_else(|| from(FRAME_POINTER).map(Offset::FromFramePointer))
    }
}
