//! The fault space: every pair of a selected execution and a bit that could flip just then.
//!
//! The pairs are numbered in the order of time, and of the bits at each moment. That number is a fault's
//! *position*, and depends on nothing but the fault-free run, the selection and the target.

mod finder;
mod footprint;
mod scope;
mod survey;
mod written;

use std::fmt;
use std::ops::Range;
use std::str::FromStr;

use coverage_db::TableKey;
use reports::SelectedCode;
use rustc_hash::FxHashMap;
use tracer::{Approached, InstructionBytes};

use self::footprint::{Footprint, Kind};
use self::scope::Scope;
use self::survey::{Slice, survey};
use self::written::written_by;
use super::stage::Stage;
use crate::cell::Cell;
use crate::target::{Bits, Target, general_registers};
use crate::{Error, Names, nearest, refuse};

const GROUPS: [(&str, Aim); 4] =
    [("registers", Aim::Registers), ("results", Aim::Results), ("memory", Aim::Memory), ("code", Aim::Code)];

/// What `--target` names.
#[derive(Debug, Clone, PartialEq)]
pub enum Aim {
    Registers,
    Results,
    Memory,
    Code,
    /// As [`Target`] reads it.
    Named(String),
}

impl FromStr for Aim {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self, Error> {
        let text = text.trim();
        if let Some((_, aim)) = GROUPS.into_iter().find(|(name, _)| text.eq_ignore_ascii_case(name)) {
            return Ok(aim);
        }
        let is_like_group =
            text.len() > 3 && text.chars().all(char::is_alphabetic) && !text.ends_with("flags");
        match text.parse::<Target>() {
            Err(_) if is_like_group => {
                refuse!("{text:?} is no target{}", nearest(text, GROUPS.map(|(name, _)| name)))
            }
            Err(error) => Err(error),
            Ok(Target::Variable { .. }) => Ok(Self::Named(format!("var{}", &text["var".len()..]))),
            Ok(_) => Ok(Self::Named(text.trim_start_matches(['%', '$']).to_ascii_lowercase())),
        }
    }
}

impl fmt::Display for Aim {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Named(name) => f.write_str(name),
            group => f.write_str(GROUPS.iter().find(|(_, aim)| aim == group).map_or("", |(name, _)| name)),
        }
    }
}

enum Targets {
    Registers,
    Results,
    Bytes(Footprint),
    Named(String, Cell, Bits),
}

/// The bits at each selected execution.
struct Columns<'a> {
    targets: &'a Targets,
    written: FxHashMap<InstructionBytes, Vec<(String, Range<u64>)>>,
}

impl<'a> Columns<'a> {
    fn new(targets: &'a Targets) -> Self {
        Self { targets, written: FxHashMap::default() }
    }

    fn written(&mut self, instruction: &Approached) -> &[(String, Range<u64>)] {
        self.written.entry(instruction.bytes).or_insert_with(|| written_by(&instruction.bytes))
    }

    fn count(&mut self, table: TableKey, instruction: &Approached) -> u64 {
        match self.targets {
            Targets::Registers => general_registers(instruction.bytes.bitness()).map(|(_, bits)| bits).sum(),
            Targets::Results => self.written(instruction).iter().map(|(_, bits)| bits.end - bits.start).sum(),
            Targets::Bytes(footprint) => 8 * footprint.bytes_in(table.space),
            Targets::Named(.., Bits::Below(count)) => *count,
            Targets::Named(.., Bits::Listed(bits)) => bits.len() as u64,
        }
    }

    /// As `--flip` takes it. `index` is below the [count](Self::count).
    fn flip(&mut self, table: TableKey, instruction: &Approached, index: u64) -> String {
        let small = |index: u64| usize::try_from(index).expect("the host has 64 bits");
        match self.targets {
            Targets::Registers => {
                let registers = general_registers(instruction.bytes.bitness());
                let mut all = registers.flat_map(|(name, bits)| (0..bits).map(move |bit| (name, bit)));
                let (name, bit) = all.nth(small(index)).expect("the index is below their number");
                format!("{name}:{bit}")
            }
            Targets::Results => {
                let written = self.written(instruction).iter();
                let mut all = written.flat_map(|(name, bits)| bits.clone().map(move |bit| (name, bit)));
                let (name, bit) = all.nth(small(index)).expect("the index is below their number");
                format!("{name}:{bit}")
            }
            Targets::Bytes(footprint) => {
                format!("mem:{:#x}:{}", footprint.address_in(table.space, index / 8), index % 8)
            }
            Targets::Named(name, _, Bits::Below(_)) => format!("{name}:{index}"),
            Targets::Named(name, _, Bits::Listed(bits)) => format!("{name}:{}", bits[small(index)]),
        }
    }
}

pub(super) struct Space {
    scope: Scope,
    targets: Targets,
    slices: Vec<Slice>,
    pub(super) size: u128,
}

impl Space {
    pub(super) fn new(
        stage: &Stage,
        names: &Names,
        code: Vec<SelectedCode>,
        aim: &Aim,
        jobs: usize,
    ) -> Result<Self, Error> {
        let scope = Scope(code);
        let targets = match aim {
            Aim::Registers => Targets::Registers,
            Aim::Results => Targets::Results,
            Aim::Memory => Targets::Bytes(Footprint::find(stage, &scope, Kind::Data, jobs)?),
            Aim::Code => Targets::Bytes(Footprint::find(stage, &scope, Kind::Code, jobs)?),
            Aim::Named(name) => {
                let cell =
                    names.cell(&name.parse()?, None).or_else(|error| refuse!("--target {name}: {error}"))?;
                let bits = Target::bits_of(&cell);
                Targets::Named(name.clone(), cell, bits)
            }
        };
        let mut columns = Columns::new(&targets);
        let (slices, size) = survey(stage, &scope, |table, instruction| columns.count(table, instruction))?;
        match scope.executions() {
            0 => refuse!("none of the selected code ran; `ringcov profile --by function` shows what does"),
            count if size == 0 => {
                refuse!("the {count} selected instructions have no bits for --target {aim}; select more")
            }
            _ => Ok(Self { scope, targets, slices, size }),
        }
    }

    pub(super) fn executions(&self) -> u64 {
        self.scope.executions()
    }

    pub(super) fn hash(&self, hasher: &mut blake3::Hasher) {
        self.scope.hash(hasher.update(&self.size.to_le_bytes()));
    }

    /// No fault lies outside these.
    pub(super) fn moments(&self) -> Range<u64> {
        self.slices[0].moments.start..self.slices[self.slices.len() - 1].moments.end
    }

    /// A moment from which to step to a position, and the first position that is not before that moment.
    fn approach_to(&self, position: u128) -> (u64, u128) {
        let Slice { moments, first, each } =
            &self.slices[self.slices.partition_point(|it| it.first <= position) - 1];
        let passed = each.map_or(0, |each| (position - first) / u128::from(each));
        let moment = moments.start + u64::try_from(passed).expect("it is within the slice");
        (moment, first + passed * u128::from(each.unwrap_or(0)))
    }
}
