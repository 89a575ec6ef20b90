//! One writer for each format.

mod autofdo;
mod folded;
mod perf;
mod perfetto;
mod rows;
mod text;

use std::fmt;

use super::event::{Event, EventKind};
use super::fields::Field;
use super::{Output, Request, produce};
use crate::Error;
use crate::follow::stacks::Stacks;
use crate::follow::{Code, Stage};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Format {
    Text,
    JsonLines,
    Csv,
    Perf,
    Perfetto,
    Folded,
    AutoFdo,
}

impl fmt::Display for Format {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.name())
    }
}

impl Format {
    pub const ALL: [Self; 7] =
        [Self::Text, Self::JsonLines, Self::Csv, Self::Perf, Self::Perfetto, Self::Folded, Self::AutoFdo];

    pub fn name(self) -> &'static str {
        ["text", "jsonl", "csv", "perf", "perfetto", "folded", "autofdo"][self as usize]
    }

    pub fn is_binary(self) -> bool {
        matches!(self, Self::Perf | Self::Perfetto)
    }

    pub fn usual_events(self) -> Vec<EventKind> {
        match self {
            Self::Perfetto => vec![EventKind::Call, EventKind::SystemCall, EventKind::Process],
            _ => vec![EventKind::Instruction],
        }
    }

    pub(super) fn check(self, request: &Request) -> Result<(), String> {
        use EventKind::*;
        let possible: &[EventKind] = match self {
            Self::Perf => &[Instruction, Branch, Memory],
            Self::AutoFdo => &[Instruction, Branch],
            Self::Folded => &[Instruction, Branch, Memory, SystemCall, Interrupt, Process, Ptwrite],
            _ => &EventKind::ALL,
        };
        if let Some(kind) = request.events.iter().find(|kind| !possible.contains(kind)) {
            let names: Vec<_> = possible.iter().map(|kind| kind.name()).collect();
            return Err(format!("--format {self} has no `{kind}` events; it takes {}", names.join(", ")));
        }
        match &request.fields {
            Some(_) if !matches!(self, Self::Text | Self::JsonLines | Self::Csv) => {
                Err(format!("--format {self} has its own fields: leave out -F"))
            }
            Some(fields) => match fields.iter().find(|field| !field.is_of_any(&request.events)) {
                Some(field) => Err(format!("none of the events of -e has the field `{}`", field.text)),
                None => Ok(()),
            },
            None => Ok(()),
        }
    }

    /// A typical figure, or 0 for the formats that add events up.
    pub(super) fn bytes_per_event(self, request: &Request, kind: EventKind) -> u64 {
        let fields = request.fields().iter().filter(|field| field.is_of_any(&[kind])).count() as u64;
        let has_branches = kind == EventKind::Instruction && request.every.is_some();
        let branches = |bytes: u64| if has_branches { 32 * bytes } else { 0 };
        match self {
            Self::Text if request.fields.is_none() => 150 + branches(40),
            Self::Text | Self::Csv => 9 * fields + branches(40),
            Self::JsonLines => 19 * fields + branches(160),
            Self::Perf => perf::sample_bytes(request, kind) + branches(24),
            Self::Perfetto => 24,
            Self::Folded | Self::AutoFdo => 0,
        }
    }
}

impl Request {
    fn fields(&self) -> Vec<Field> {
        self.fields.clone().unwrap_or_else(|| Field::usual(&self.events, self.every.is_some()))
    }
}

/// The parts of events that take time to find.
#[derive(Clone, Copy, Default)]
pub(super) struct Needs {
    /// Those of accesses.
    pub(super) physical: bool,
    pub(super) values: bool,
    pub(super) variables: bool,
    /// Those of instructions.
    pub(super) operands: bool,
    pub(super) branches: bool,
    pub(super) stacks: bool,
    /// It counts each event in the [tree](Stacks::tree), and need not hear of an instruction that is counted there.
    pub(super) tree: bool,
}

pub(super) trait Writer {
    fn needs(&self) -> Needs;

    fn write(&mut self, code: &Code, stacks: Option<&mut Stacks>, event: &Event, out: &mut Output);

    /// Called only if there has been an event, with the guest's time.
    fn finish(&mut self, _: &Code, _: Option<&Stacks>, _time: u64, _: &mut Output) -> Result<(), Error> {
        Ok(())
    }
}

/// Returns the number of events.
pub(super) fn write(stage: &Stage, request: &Request, out: &mut Output) -> Result<u64, Error> {
    match request.format {
        Format::Text if request.fields.is_none() => produce(stage, request, text::Text::new(), out),
        Format::Text | Format::JsonLines | Format::Csv => {
            produce(stage, request, rows::Rows::new(request.format, request.fields()), out)
        }
        Format::Perf => produce(stage, request, perf::Perf::new(request, out.can_seek()), out),
        Format::Perfetto => produce(stage, request, perfetto::Perfetto::default(), out),
        Format::Folded => produce(stage, request, folded::Folded(request), out),
        Format::AutoFdo => autofdo::write(stage, out),
    }
}
