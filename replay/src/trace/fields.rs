//! The fields of events, as text, CSV and JSON Lines have them.

use std::borrow::Cow;
use std::fmt::Write;
use std::rc::Rc;
use std::str::FromStr;

use coverage_db::Context;
use guest::moments::MomentNumber;
use iced_x86::{Formatter, IntelFormatter};
use symbols::Datum;

use super::event::{Event, EventKind, Jump, Operand, What};
use crate::follow::stacks::Stacks;
use crate::follow::{Cause, Code, SiteId};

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
    Name,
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
        field(Name, "name", &[SystemCall, Interrupt]),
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

pub(super) enum Value<'v> {
    /// The event has no such field.
    Absent,
    /// It has, and nothing is known.
    Null,
    Count(u64),
    Number(i64),
    Address(u64),
    /// An integer of any size, from its lowest byte on.
    Integer(&'v [u8]),
    Flag(bool),
    /// One of ours, which needs no escapes.
    Word(&'static str),
    Text(Cow<'v, str>),
    Shared(Rc<str>),
    Texts(Vec<Rc<str>>),
    Operands(&'v [Operand]),
    Branches(&'v [Jump]),
}

impl<'v> Value<'v> {
    fn text(text: Option<&'v str>) -> Self {
        text.map_or(Self::Null, |text| Self::Text(text.into()))
    }

    fn number(number: Option<impl Into<i64>>) -> Self {
        number.map_or(Self::Null, |number| Self::Number(number.into()))
    }

    fn or_absent(self) -> Self {
        if matches!(self, Self::Null) { Self::Absent } else { self }
    }
}

pub(super) struct Values {
    formatter: IntelFormatter,
}

impl Values {
    pub(super) fn new() -> Self {
        Self { formatter: reports::text::disassembler() }
    }

    pub(super) fn instruction(&mut self, code: &Code, site: SiteId) -> Option<String> {
        let mut text = String::new();
        code[site].bytes.map(|_| self.formatter.format(&code[site].instruction, &mut text)).map(|()| text)
    }

    #[inline]
    pub(super) fn get<'v>(
        &mut self,
        name: Name,
        code: &'v Code,
        stacks: Option<&Stacks>,
        event: &'v Event,
    ) -> Value<'v> {
        let ((site, ip), running) = (event.at, event.running);
        match name {
            Name::Event => Value::Word(event.what.name()),
            Name::N => match code.stage.moment(event.count) {
                MomentNumber::Command(count) => Value::Count(count),
                in_boot => Value::Text(in_boot.to_string().into()),
            },
            Name::Time => Value::Count(event.time),
            Name::Pid => Value::number(running.pid),
            Name::Tid => Value::number(running.thread.tid),
            Name::Command => Value::text(Some(&running.command)),
            Name::Ring => {
                Value::Word(if code.module_of(site).ring() == tracer::Ring::User { "user" } else { "kernel" })
            }
            Name::Context => {
                Value::Word(if running.table.context == Context::Task { "task" } else { "interrupt" })
            }
            Name::Ip => Value::Address(ip),
            Name::Module | Name::Section | Name::Address | Name::Function => of_site(name, code, site),
            Name::File => {
                code.line(site).map_or(Value::Null, |(file, _)| Value::Text(file.to_string_lossy()))
            }
            Name::Line => Value::number(code.line(site).map(|(_, line)| line)),
            Name::Stack => Value::Texts(
                stacks.into_iter().flat_map(Stacks::functions).map(|it| code.function(it).title).collect(),
            ),
            Name::Instruction => {
                self.instruction(code, site).map_or(Value::Absent, |text| Value::Text(text.into()))
            }
            Name::Bytes => code[site].bytes.map_or(Value::Absent, |bytes| {
                let digits = bytes.as_slice().iter().fold(String::new(), |mut text, byte| {
                    let _ = write!(text, "{byte:02x}");
                    text
                });
                Value::Text(digits.into())
            }),
            _ => of_kind(name, code, &event.what),
        }
    }
}

fn of_site<'v>(name: Name, code: &'v Code, site: SiteId) -> Value<'v> {
    match name {
        Name::Module | Name::TargetModule => Value::text(Some(&code.module_of(site).module.name)),
        Name::Section | Name::TargetSection => Value::text(code.section_of(site)).or_absent(),
        Name::Address | Name::Target => Value::Address(code[site].address),
        Name::Function | Name::TargetFunction => code.function_name(site).map_or(Value::Null, Value::Shared),
        _ => Value::Absent,
    }
}

fn of_datum<'v>(name: Name, datum: Option<&'v Datum>, value: &'v [u8]) -> Value<'v> {
    match name {
        Name::Value => Value::Integer(value),
        Name::Variable => Value::text(datum.map(|datum| &*datum.expression)),
        Name::Type => Value::text(datum.and_then(|datum| datum.type_name.as_deref())),
        Name::Scope => Value::text(datum.and_then(|datum| datum.function.as_deref())),
        Name::TypedValue => {
            datum.and_then(|datum| datum.value(value)).map_or(Value::Null, |text| Value::Text(text.into()))
        }
        _ => Value::Absent,
    }
}

#[inline]
fn of_kind<'v>(name: Name, code: &'v Code, what: &'v What) -> Value<'v> {
    use What::*;
    match (name, what) {
        (Name::Operands, Instruction { operands, .. }) => Value::Operands(operands),
        (Name::Branches, Instruction { branches, .. }) => Value::Branches(branches),
        (Name::Kind, Branch { kind, .. } | Call { kind, .. } | Process { action: kind, .. }) => {
            Value::Word(kind)
        }
        (Name::Taken, Branch { is_taken, .. }) => Value::Flag(*is_taken),
        (Name::TargetIp, Branch { target, .. } | Call { target, .. }) => Value::Address(target.1),
        (Name::TargetFunction, Call { callee, .. } | Return { callee, .. }) => {
            Value::Shared(code.function(*callee).title)
        }
        (Name::Depth, Call { depth, .. } | Return { depth, .. }) => Value::Count(*depth as u64),
        (Name::Instructions, Return { instructions, .. }) => Value::Count(*instructions),
        (_, Branch { target, .. } | Call { target, .. }) => of_site(name, code, target.0),

        (Name::Access, Memory { access, .. }) => Value::Word(if access.is_write { "write" } else { "read" }),
        (Name::DataAddress, Memory { access, .. }) => Value::Address(access.address),
        (Name::Physical, Memory { access, .. }) => Value::Address(access.physical),
        (Name::Size, Memory { access, .. }) => Value::Count(access.size.into()),
        (_, Memory { access, datum }) => of_datum(name, *datum, access.value),
        (Name::Size, Ptwrite { value, .. }) => Value::Count(value.len() as u64),
        (_, Ptwrite { value, datum }) => of_datum(name, *datum, value),

        (Name::Name, SystemCall { .. } | SystemReturn { .. } | Interrupt { .. }) => {
            what.title().map_or(Value::Null, Value::Word)
        }
        (Name::Number, SystemCall { number, .. } | SystemReturn { number, .. }) => {
            Value::Number(number.cast_signed())
        }
        (Name::Arguments, SystemCall { arguments, .. }) => {
            Value::Texts(arguments.map(|it| format!("{it:#x}").into()).into())
        }
        (Name::Path, SystemCall { path, .. }) => Value::text(*path).or_absent(),
        (Name::Result, SystemReturn { result, .. }) => Value::Number(*result),

        (Name::Kind, Interrupt { cause: Cause::Device, .. }) => Value::Word("device"),
        (Name::Kind, Interrupt { cause: Cause::Exception(_), .. }) => Value::Word("exception"),
        (Name::Kind, Interrupt { .. }) => Value::Word("int"),
        (Name::Vector, Interrupt { vector, .. }) => Value::Count((*vector).into()),
        (Name::ErrorCode, Interrupt { cause: Cause::Exception(code), .. }) => {
            Value::number(*code).or_absent()
        }
        (Name::DataAddress, Interrupt { address: Some(address), .. }) => Value::Address(*address),

        (Name::Arguments, Process { arguments: words @ [_, ..], .. }) => {
            Value::Texts(words.iter().map(|word| word.as_str().into()).collect())
        }
        (Name::OtherPid, Process { other: [pid, _], .. }) => Value::number(*pid).or_absent(),
        (Name::OtherTid, Process { other: [_, tid], .. }) => Value::number(*tid).or_absent(),
        (Name::ExitStatus, Process { status, .. }) => Value::number(*status).or_absent(),
        _ => Value::Absent,
    }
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
