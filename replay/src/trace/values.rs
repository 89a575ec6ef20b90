//! What an event has for each field.

use std::borrow::Cow;
use std::fmt::Write;
use std::rc::Rc;

use coverage_db::Context;
use guest::moments::MomentNumber;
use iced_x86::{Formatter, IntelFormatter};
use symbols::Datum;

use super::event::{Event, Jump, Operand, What};
use super::fields::Name;
use crate::follow::stacks::{Stacks, Tree};
use crate::follow::{Cause, Code, SiteId};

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
            Name::Ring => Value::Word(if code[site].ring == tracer::Ring::User { "user" } else { "kernel" }),
            Name::Context => {
                Value::Word(if running.table.context == Context::Task { "task" } else { "interrupt" })
            }
            Name::Ip => Value::Address(ip),
            Name::Module | Name::Section | Name::Address | Name::Function => of_site(name, code, site),
            Name::File => {
                code.line(site).map_or(Value::Null, |(file, _)| Value::Text(file.to_string_lossy()))
            }
            Name::Line => Value::number(code.line(site).map(|(_, line)| line)),
            Name::Stack => {
                let mut functions = stacks.into_iter().flat_map(Stacks::functions);
                let mut names: Vec<_> =
                    functions.by_ref().take(Tree::SHOWN_DEPTH).map(|it| code.function(it).title).collect();
                names.extend(functions.next().map(|_| Tree::DEEPER.into()));
                Value::Texts(names)
            }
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

        (Name::Title, SystemCall { .. } | SystemReturn { .. } | Interrupt { .. }) => {
            what.title().map_or(Value::Null, Value::Word)
        }
        (Name::Number, SystemCall { number, .. } | SystemReturn { number, .. }) => {
            Value::Number(number.cast_signed())
        }
        (Name::Arguments, SystemCall { arguments, .. }) => {
            Value::Texts(arguments.map(|it| format!("{it:#x}").into()).into())
        }
        (Name::Path, SystemCall { path, .. }) => Value::text(*path).or_absent(),
        (Name::Result, SystemReturn { result, .. }) => result.map_or(Value::Null, Value::Number),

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
