//! The fields of events, as text, CSV and JSON Lines have them.

use std::str::FromStr;

use super::event::EventKind;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Name {
    Event,
    N,
    Time,
    Pid,
    Tid,
    Command,
    Ring,
    Context,
    Ip,
    Module,
    Section,
    Address,
    Function,
    File,
    Line,
    Stack,
    Instruction,
    Bytes,
    Operands,
    Branches,
    Kind,
    Taken,
    Target,
    TargetModule,
    TargetSection,
    TargetFunction,
    TargetIp,
    Depth,
    Instructions,
    Access,
    DataAddress,
    Physical,
    Size,
    Value,
    Variable,
    Type,
    TypedValue,
    Scope,
    Title,
    Number,
    Arguments,
    Path,
    Result,
    Vector,
    ErrorCode,
    OtherPid,
    OtherTid,
    ExitStatus,
}

#[derive(Debug, Clone, Copy)]
pub struct Field {
    pub(super) name: Name,
    pub(super) text: &'static str,
    /// The events that can have it.
    kinds: &'static [EventKind],
}

const FIELDS: &[Field] = {
    use self::Name::*;
    use EventKind::{Branch, Call, Instruction as Insn, Interrupt, Memory, Process, Ptwrite, SystemCall};
    const fn field(name: self::Name, text: &'static str, kinds: &'static [EventKind]) -> Field {
        Field { name, text, kinds }
    }
    const ALL: &[EventKind] = &EventKind::ALL;
    &[
        field(Event, "event", ALL),
        field(N, "n", ALL),
        field(Time, "time", ALL),
        field(Pid, "pid", ALL),
        field(Tid, "tid", ALL),
        field(Command, "command", ALL),
        field(Ring, "ring", ALL),
        field(Context, "context", ALL),
        field(Ip, "ip", ALL),
        field(Module, "module", ALL),
        field(Section, "section", ALL),
        field(Address, "address", ALL),
        field(Function, "function", ALL),
        field(File, "file", ALL),
        field(Line, "line", ALL),
        field(Stack, "stack", ALL),
        field(Instruction, "instruction", &[Insn, Branch, Call, Memory, Ptwrite]),
        field(Bytes, "bytes", &[Insn, Branch, Call, Memory, Ptwrite]),
        field(Operands, "operands", &[Insn]),
        field(Branches, "branches", &[Insn]),
        field(Kind, "kind", &[Branch, Call, Interrupt, Process]),
        field(Taken, "taken", &[Branch]),
        field(Target, "target", &[Branch, Call]),
        field(TargetModule, "target_module", &[Branch, Call]),
        field(TargetSection, "target_section", &[Branch, Call]),
        field(TargetFunction, "target_function", &[Branch, Call]),
        field(TargetIp, "target_ip", &[Branch, Call]),
        field(Depth, "depth", &[Call]),
        field(Instructions, "instructions", &[Call]),
        field(Access, "access", &[Memory]),
        field(DataAddress, "data_address", &[Memory, Interrupt]),
        field(Physical, "physical", &[Memory]),
        field(Size, "size", &[Memory, Ptwrite]),
        field(Value, "value", &[Memory, Ptwrite]),
        field(Variable, "variable", &[Memory, Ptwrite]),
        field(Type, "type", &[Memory, Ptwrite]),
        field(TypedValue, "typed_value", &[Memory, Ptwrite]),
        field(Scope, "scope", &[Memory, Ptwrite]),
        field(Title, "name", &[SystemCall, Interrupt]),
        field(Number, "number", &[SystemCall]),
        field(Arguments, "arguments", &[SystemCall, Process]),
        field(Path, "path", &[SystemCall]),
        field(Result, "result", &[SystemCall]),
        field(Vector, "vector", &[Interrupt]),
        field(ErrorCode, "error_code", &[Interrupt]),
        field(OtherPid, "other_pid", &[Process]),
        field(OtherTid, "other_tid", &[Process]),
        field(ExitStatus, "exit_status", &[Process]),
    ]
};

impl FromStr for Field {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let all = || FIELDS.iter().map(|field| field.text).collect::<Vec<_>>().join(", ");
        FIELDS
            .iter()
            .copied()
            .find(|field| field.text == text)
            .ok_or_else(|| format!("the fields are {}", all()))
    }
}

impl Field {
    /// All that those events have, but for the two that are rarely worth their cost.
    pub(super) fn usual(events: &[EventKind], has_samples: bool) -> Vec<Self> {
        let is_usual = |field: &Self| {
            !matches!(field.name, Name::Stack | Name::Bytes) && (has_samples || field.name != Name::Branches)
        };
        FIELDS.iter().copied().filter(|field| is_usual(field) && field.is_of_any(events)).collect()
    }

    pub(super) fn basis(&self) -> Basis {
        use self::Name::*;
        match self.name {
            Pid | Tid | Command => Basis::Thread,
            Module | Section | Address | Function | File | Line | Instruction | Bytes => Basis::Site,
            _ => Basis::Event,
        }
    }

    pub(super) fn is_of_any(&self, events: &[EventKind]) -> bool {
        self.kinds.iter().any(|kind| events.contains(kind))
    }
}

/// All that a field's value depends on.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Basis {
    Thread,
    Site,
    Event,
}

#[cfg(test)]
mod tests {
    use super::FIELDS;

    #[test]
    fn the_table_is_in_the_order_of_the_names() {
        assert!(FIELDS.iter().enumerate().all(|(index, field)| field.name as usize == index));
    }

    #[test]
    fn the_manual_has_every_field() {
        let manual = include_str!("../../../docs/traces.md");
        FIELDS
            .iter()
            .for_each(|field| assert!(manual.contains(&format!("`{}`", field.text)), "{}", field.text));
    }
}
