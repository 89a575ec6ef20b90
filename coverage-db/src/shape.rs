//! The encoding of a piece: the instructions of about one page that one table executed.
//!
//! Processes mostly run the same paths through the same code, and differ only in how often. So a piece
//! is split into its *shape* (which instructions: addresses, lengths, bytes), which a file holds once,
//! and its *counts*, as stretches of equal count. Both describe single instructions, so neither
//! shows where the translator cut its blocks.

use crate::error::Malformed;
use crate::instruction::{ExecutedBytes, Instruction, MAX_LENGTH};
use crate::model::ModuleId;
use crate::varint::{self, Cursor};

// An instruction's tag byte: its length, and these.
const CONDITIONAL: u8 = 0x10;
/// A distance from the previous instruction's end follows.
const GAP: u8 = 0x20;
/// The executed bytes follow.
const BYTES: u8 = 0x40;
/// A byte with the bitness from here on follows. A shape starts with 64.
const BITNESS: u8 = 0x80;

/// A piece's instructions start within this many bytes from its first.
const MAX_SPAN: u64 = 1 << 16;

/// Encodes one piece after another into buffers that it reuses.
#[derive(Default)]
pub(crate) struct PieceEncoder {
    pub(crate) shape: Vec<u8>,
    pub(crate) counts: Vec<u8>,
    taken: Vec<u8>,
    faults: Vec<u8>,
}

impl PieceEncoder {
    /// Encodes `first` and as many of `rest` as can share a piece with it. Returns the sum of their
    /// counts, and the instruction that must start the next piece.
    #[inline]
    pub(crate) fn encode(
        &mut self,
        module: ModuleId,
        first: Instruction,
        rest: &mut impl Iterator<Item = Instruction>,
    ) -> (u64, Option<Instruction>) {
        let PieceEncoder { shape, counts, taken, faults } = self;
        for buffer in [&mut *shape, counts, taken, faults] {
            buffer.clear();
        }
        for field in [module.0.into(), first.section.into(), first.address] {
            varint::put(shape, field);
        }

        let (mut total, mut index, mut end) = (0, 0, first.address);
        let (mut stretch_start, mut stretch_count) = (0, first.count);
        let (mut instruction, mut bitness) = (first, 64);
        let left_over = loop {
            assert!(instruction.length <= MAX_LENGTH, "no x86 instruction is that long");
            let mut tag = instruction.length;
            if let Some(times) = instruction.taken {
                tag |= CONDITIONAL;
                varint::put(taken, times);
            }
            if instruction.address == end && instruction.bytes.is_none() && instruction.bitness == bitness {
                shape.push(tag);
            } else {
                let changed = Some(instruction.bitness).filter(|&own| own != bitness);
                put_irregular(shape, tag, instruction.address.wrapping_sub(end), instruction.bytes, changed);
                bitness = instruction.bitness;
            }
            if instruction.count != stretch_count {
                varint::put(counts, index - stretch_start);
                varint::put(counts, stretch_count);
                (stretch_start, stretch_count) = (index, instruction.count);
            }
            if instruction.faults != 0 {
                varint::put(faults, index);
                varint::put(faults, instruction.faults);
            }
            total += instruction.count;
            index += 1;
            end = instruction.address.wrapping_add(instruction.length.into());

            match rest.next() {
                Some(next)
                    if next.section == first.section
                        && next.address.wrapping_sub(first.address) < MAX_SPAN =>
                {
                    instruction = next;
                }
                other => break other,
            }
        };
        varint::put(counts, index - stretch_start);
        varint::put(counts, stretch_count);
        counts.extend_from_slice(taken);
        counts.extend_from_slice(faults);
        (total, left_over)
    }
}

fn put_irregular(shape: &mut Vec<u8>, tag: u8, gap: u64, bytes: Option<ExecutedBytes>, bitness: Option<u8>) {
    let mark = |is_set: bool, mark| if is_set { mark } else { 0 };
    shape.push(tag | mark(gap != 0, GAP) | mark(bytes.is_some(), BYTES) | mark(bitness.is_some(), BITNESS));
    if gap != 0 {
        varint::put(shape, varint::zigzag(gap));
    }
    if let Some(bytes) = bytes {
        varint::put_bytes(shape, bytes.as_slice());
    }
    shape.extend(bitness);
}

/// A stored shape, with the counts of its first use. Later pieces leave their counts out if equal.
pub(crate) struct Shape<'a> {
    pub(crate) module: ModuleId,
    pub(crate) section: u16,
    pub(crate) start: u64,
    tags: &'a [u8],
    pub(crate) usual_counts: &'a [u8],
}

impl<'a> Shape<'a> {
    /// Splits the content of a file's shape frames. A shape's number is its position.
    pub(crate) fn parse_all(content: &'a [u8]) -> Result<Vec<Shape<'a>>, Malformed> {
        let mut entries = Cursor(content);
        let mut shapes = Vec::new();
        while !entries.is_empty() {
            let mut shape = Cursor(entries.bytes()?);
            shapes.push(Shape {
                module: ModuleId(shape.narrow()?),
                section: shape.narrow()?,
                start: shape.number()?,
                tags: shape.0,
                usual_counts: entries.bytes()?,
            });
        }
        Ok(shapes)
    }

    /// Visits the instructions, with all counts 0.
    pub(crate) fn for_each(&self, mut visit: impl FnMut(Instruction)) -> Result<(), Malformed> {
        let mut tags = Cursor(self.tags);
        let (mut address, mut bitness) = (self.start, 64);
        while !tags.is_empty() {
            let tag = tags.byte()?;
            if tag & GAP != 0 {
                address = address.wrapping_add(varint::unzigzag(tags.number()?));
            }
            let bytes = if tag & BYTES == 0 { None } else { Some(tags.bytes()?) };
            if tag & BITNESS != 0 {
                bitness = tags.byte()?;
                if !matches!(bitness, 16 | 32 | 64) {
                    return Err(Malformed("an instruction has no valid bitness"));
                }
            }
            if address.wrapping_sub(self.start) >= MAX_SPAN
                || bytes.is_some_and(|bytes| bytes.len() > MAX_LENGTH.into())
            {
                return Err(Malformed("an instruction does not fit its piece"));
            }
            let length = tag & MAX_LENGTH;
            visit(Instruction {
                section: self.section,
                address,
                length,
                bitness,
                count: 0,
                taken: (tag & CONDITIONAL != 0).then_some(0),
                faults: 0,
                bytes: bytes.map(ExecutedBytes::new),
            });
            address = address.wrapping_add(length.into());
        }
        Ok(())
    }
}

/// The sum of many pieces of one shape. Adding one costs a step per stretch and conditional jump.
pub(crate) struct ShapeSum {
    /// By how much each instruction's count exceeds the previous one's, wrapping.
    steps: Vec<u64>,
    taken: Vec<u64>,
    /// Empty until there is a fault.
    faults: Vec<u64>,
}

impl ShapeSum {
    pub(crate) fn new(shape: &Shape) -> Result<ShapeSum, Malformed> {
        let (mut instructions, mut jumps) = (0, 0);
        shape.for_each(|instruction| {
            instructions += 1;
            jumps += usize::from(instruction.taken.is_some());
        })?;
        Ok(ShapeSum { steps: vec![0; instructions], taken: vec![0; jumps], faults: Vec::new() })
    }

    pub(crate) fn add(&mut self, counts: &[u8], times: u64) -> Result<(), Malformed> {
        const MISFIT: Malformed = Malformed("counts do not fit their instructions");
        let add = |sum: &mut u64, value: u64| *sum = sum.wrapping_add(value.wrapping_mul(times));
        let mut counts = Cursor(counts);
        let (mut index, mut previous) = (0, 0);
        while index != self.steps.len() {
            let (stretch, count) = (counts.narrow::<u32>()?, counts.number()?);
            add(self.steps.get_mut(index).ok_or(MISFIT)?, count.wrapping_sub(previous));
            (index, previous) = (index + stretch as usize, count);
        }
        for taken in &mut self.taken {
            add(taken, counts.number()?);
        }
        while !counts.is_empty() {
            self.faults.resize(self.steps.len(), 0);
            add(self.faults.get_mut(counts.narrow::<usize>()?).ok_or(MISFIT)?, counts.number()?);
        }
        Ok(())
    }

    /// Visits the shape's instructions with their sums.
    pub(crate) fn for_each(
        &self,
        shape: &Shape,
        mut visit: impl FnMut(Instruction),
    ) -> Result<(), Malformed> {
        let (mut index, mut count) = (0, 0u64);
        let mut taken = self.taken.iter().copied();
        shape.for_each(|instruction| {
            count = count.wrapping_add(self.steps[index]);
            let faults = self.faults.get(index).copied().unwrap_or(0);
            visit(Instruction {
                count,
                faults,
                taken: instruction.taken.and_then(|_| taken.next()),
                ..instruction
            });
            index += 1;
        })
    }
}

/// Appends a piece to a record: the step from the previous piece's shape number, and its counts
/// unless they are the shape's usual ones.
pub(crate) fn put_piece(record: &mut Vec<u8>, previous_shape: u32, shape: u32, counts: Option<&[u8]>) {
    let step = varint::zigzag(u64::from(shape).wrapping_sub(previous_shape.into()));
    varint::put(record, step << 1 | u64::from(counts.is_some()));
    if let Some(counts) = counts {
        varint::put_bytes(record, counts);
    }
}

/// Visits what [`put_piece`] appended, given how many shapes the file has.
pub(crate) fn for_each_piece(
    record: &[u8],
    shapes: usize,
    mut visit: impl FnMut(u32, Option<&[u8]>) -> Result<(), Malformed>,
) -> Result<(), Malformed> {
    let mut pieces = Cursor(record);
    let mut shape = 0;
    while !pieces.is_empty() {
        let head = pieces.number()?;
        shape = u32::try_from(u64::from(shape).wrapping_add(varint::unzigzag(head >> 1)))
            .ok()
            .filter(|&shape| (shape as usize) < shapes)
            .ok_or(Malformed("a piece has no shape"))?;
        visit(shape, if head & 1 == 0 { None } else { Some(pieces.bytes()?) })?;
    }
    Ok(())
}
