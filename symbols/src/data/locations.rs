//! Where DWARF says that a variable is, as far as sums of registers can express it.

use std::ops::Range;

use gimli::{DwAt, Operation};

use super::entries::Entry;
use super::machine::{State, Sum, slot_of_dwarf};
use crate::elf_file::Reader;

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Operator {
    /// By its DWARF number.
    Register(u16),
    FrameBase,
    FrameAddress,
    Number(i64),
    Add,
    Subtract,
    Multiply,
    ShiftLeft,
    Load,
}

#[derive(PartialEq)]
pub(super) enum Place {
    Register(u16),
    /// With its address.
    Memory(Vec<Operator>),
    /// It is nowhere, but has this value.
    Computed(Vec<Operator>),
}

#[derive(PartialEq)]
pub(super) struct Piece {
    /// Its bytes in the variable, unless it is all of it.
    pub(super) bytes: Option<Range<u64>>,
    pub(super) place: Place,
}

#[derive(Default)]
pub(super) struct Locations {
    list: Vec<(Range<u64>, Vec<Piece>)>,
    /// There is one for all of its scope, whether or not it is alive.
    pub(super) is_single: bool,
}

impl Locations {
    pub(super) fn read(entry: &Entry, attribute: DwAt) -> Self {
        let Some(value) = entry.value(attribute) else { return Self::default() };
        if let Some(expression) = value.exprloc_value() {
            return Self {
                list: vec![(0..u64::MAX, pieces(entry, expression).unwrap_or_default())],
                is_single: true,
            };
        }
        let mut list = Vec::new();
        if let Ok(Some(mut locations)) = entry.unit.attr_locations(value) {
            while let Ok(Some(location)) = locations.next() {
                let range = location.range.begin..location.range.end;
                if !range.is_empty() {
                    list.push((range, pieces(entry, location.data).unwrap_or_default()));
                }
            }
        }
        Self { list, is_single: false }
    }

    pub(super) fn at(&self, address: u64) -> &[Piece] {
        self.list.iter().find(|(range, _)| range.contains(&address)).map_or(&[], |(_, pieces)| pieces)
    }
}

/// Those that cannot be expressed are left out.
fn pieces(entry: &Entry, expression: gimli::Expression<Reader>) -> Option<Vec<Piece>> {
    let mut operations = expression.operations(entry.unit.encoding());
    let (mut found, mut current, mut start) = (Vec::new(), Vec::new(), 0u64);
    while let Some(operation) = operations.next().ok()? {
        match operation {
            Operation::Piece { size_in_bits, bit_offset: None | Some(0) } if size_in_bits % 8 == 0 => {
                let bytes = start..start.checked_add(size_in_bits / 8)?;
                start = bytes.end;
                found.extend(place(&current).map(|place| Piece { bytes: Some(bytes), place }));
                current.clear();
            }
            Operation::Piece { .. } | Operation::Bra { .. } | Operation::Skip { .. } => return None,
            other => current.push(other),
        }
    }
    found.extend(place(&current).filter(|_| start == 0).map(|place| Piece { bytes: None, place }));
    Some(found)
}

fn place(operations: &[Operation<Reader>]) -> Option<Place> {
    match operations {
        [] => None,
        [Operation::Register { register }] => Some(Place::Register(register.0)),
        [value @ .., Operation::StackValue] => operators(value).map(Place::Computed),
        address => operators(address).map(Place::Memory),
    }
}

fn operators(operations: &[Operation<Reader>]) -> Option<Vec<Operator>> {
    use Operator::{Add, Number};
    let mut found = Vec::new();
    for operation in operations {
        match *operation {
            Operation::RegisterOffset { register, offset, base_type: gimli::UnitOffset(0) }
                if register.0 < 16 =>
            {
                found.extend([Operator::Register(register.0), Number(offset), Add]);
            }
            Operation::FrameOffset { offset } => found.extend([Operator::FrameBase, Number(offset), Add]),
            Operation::CallFrameCFA => found.push(Operator::FrameAddress),
            Operation::UnsignedConstant { value } => found.push(Number(value.cast_signed())),
            Operation::SignedConstant { value } => found.push(Number(value)),
            Operation::PlusConstant { value } => found.extend([Number(value.cast_signed()), Add]),
            Operation::Plus => found.push(Add),
            Operation::Minus => found.push(Operator::Subtract),
            Operation::Mul => found.push(Operator::Multiply),
            Operation::Shl => found.push(Operator::ShiftLeft),
            Operation::Deref { base_type: gimli::UnitOffset(0), size: 8, space: false } => {
                found.push(Operator::Load)
            }
            _ => return None,
        }
    }
    Some(found)
}

/// What locations are relative to, at one instruction.
pub(super) struct Frame<'a> {
    pub(super) state: &'a State,
    address: Option<Sum>,
    pub(super) base: Option<Sum>,
}

impl<'a> Frame<'a> {
    /// `rule` is the register and offset that give the canonical frame address.
    pub(super) fn new(state: &'a State, rule: Option<(u16, i64)>, base: &[Piece]) -> Self {
        let mut frame = Self { state, address: None, base: None };
        frame.address = rule.and_then(|(register, offset)| Some(frame.register(register)?.offset(offset)));
        frame.base = base.first().and_then(|piece| match &piece.place {
            Place::Register(register) => frame.register(*register),
            Place::Memory(operators) | Place::Computed(operators) => frame.evaluate(operators),
        });
        frame
    }

    pub(super) fn register(&self, number: u16) -> Option<Sum> {
        Some(self.state.registers[slot_of_dwarf(number)?])
    }

    pub(super) fn evaluate(&self, operators: &[Operator]) -> Option<Sum> {
        let mut stack: Vec<Sum> = Vec::new();
        for operator in operators {
            let value = match *operator {
                Operator::Register(number) => self.register(number)?,
                Operator::FrameBase => self.base?,
                Operator::FrameAddress => self.address?,
                Operator::Number(number) => Sum::number(number),
                Operator::Add => stack.pop()?.plus(stack.pop()?)?,
                Operator::Subtract => stack.pop()?.times(-1)?.plus(stack.pop()?)?,
                Operator::Multiply => {
                    let factor = stack.pop()?.as_number()?;
                    stack.pop()?.times(factor)?
                }
                Operator::ShiftLeft => {
                    let count = stack.pop()?.as_number()?;
                    stack.pop()?.shifted(count)?
                }
                Operator::Load => {
                    let address = stack.pop()?;
                    self.state.contents().find(|it| it.address == address && it.size == 8)?.value
                }
            };
            stack.push(value);
        }
        stack.pop()
    }
}
