//! A line for each event, for people.

use std::io::Write;

use coverage_db::SpaceId;
use guest::linux::ThreadId;
use guest::moments::MomentNumber;
use iced_x86::Register;
use reports::text::{printable, shell_line};
use symbols::Datum;

use super::rows::push_integer;
use super::{Needs, Writer};
use crate::follow::stacks::Stacks;
use crate::follow::{Cause, Code, SiteId};
use crate::trace::Output;
use crate::trace::event::{Event, Jump, Operand, What};
use crate::trace::values::Values;

/// Calls are indented up to this depth.
const MAX_INDENT: usize = 60;

pub(super) struct Text {
    values: Values,
    /// By site: the columns that say where it is, and its instruction.
    sites: Vec<Option<[String; 2]>>,
    /// That of the last event, with its column.
    thread: Option<((ThreadId, SpaceId), String)>,
}

impl Text {
    pub(super) fn new() -> Self {
        Self { values: Values::new(), sites: Vec::new(), thread: None }
    }
}

impl Writer for Text {
    fn needs(&self) -> Needs {
        Needs { values: true, variables: true, operands: true, branches: true, ..Needs::default() }
    }

    fn write(&mut self, code: &Code, _: Option<&mut Stacks>, event: &Event, out: &mut Output) {
        let (site, running, out) = (event.at.0, event.running, &mut out.buffer);
        self.thread.take_if(|(last, _)| *last != (running.thread, running.table.space));
        let (_, thread) = self.thread.get_or_insert_with(|| {
            let id = running.thread.tid.or(running.pid).map(|id| format!("/{id}")).unwrap_or_default();
            (
                (running.thread, running.table.space),
                format!("{:<14}", format!("{}{id}", printable(&running.command))),
            )
        });
        self.sites.resize(self.sites.len().max(site.index() + 1), None);
        let [place, instruction] = self.sites[site.index()].get_or_insert_with(|| {
            let line = code
                .line(site)
                .map(|(file, line)| format!(" {}:{line}", file.file_name().unwrap_or_default().display()));
            let source =
                format!("{}{}", code.function_name(site).as_deref().unwrap_or("-"), line.unwrap_or_default());
            let place = format!("{:<28} {source:<36}", place(code, site));
            [printable(&place).into_owned(), self.values.instruction(code, site).unwrap_or_default()]
        });
        let _ = match code.stage.moment(event.count) {
            MomentNumber::Command(count) => write!(out, "{count:>10}"),
            in_boot => write!(out, "{in_boot}"),
        };
        let _ = write!(
            out,
            " {}.{:09} {thread} {place} ",
            event.time / 1_000_000_000,
            event.time % 1_000_000_000
        );
        let _ = match event.what {
            What::Instruction { operands: [], branches: [] } => writeln!(out, "{instruction}"),
            What::Instruction { operands, branches } => {
                let notes = [operands_in_words(operands), branches_in_words(code, branches)];
                let notes: Vec<_> = notes.into_iter().filter(|note| !note.is_empty()).collect();
                writeln!(out, "{instruction:<32} ; {}", printable(&notes.join(" ; ")))
            }
            ref what => writeln!(out, "{}", printable(in_words(code, what).trim_end())),
        };
    }
}

fn place(code: &Code, site: SiteId) -> String {
    let section = code.section_of(site).unwrap_or_default();
    format!("{}{section}@{:#x}", code.module_of(site).short_name(), code[site].address)
}

/// All but an instruction.
pub(super) fn in_words(code: &Code, what: &What) -> String {
    let title = |number: u64| what.title().map_or_else(|| format!("#{number}"), str::to_owned);
    let indent = |depth: usize| " ".repeat(depth.min(MAX_INDENT));
    let id = |name: &str, id: Option<u32>| id.map(|id| format!(" {name} {id}")).unwrap_or_default();
    match *what {
        What::Instruction { .. } => what.name().to_owned(),
        What::Branch { kind, target, is_taken } => {
            let function = code.function_name(target.0).unwrap_or_default();
            format!(
                "{kind} {} {} {function}",
                if is_taken { "to" } else { "not taken to" },
                place(code, target.0)
            )
        }
        What::Call { kind: "call", callee, depth, .. } => {
            format!("{}-> {}", indent(depth), code.function(callee).title)
        }
        What::Call { kind, callee, depth, .. } => {
            format!("{}-> {} ({kind})", indent(depth), code.function(callee).title)
        }
        What::Return { callee, depth, instructions } => {
            format!("{}<- {} after {instructions}", indent(depth), code.function(callee).title)
        }
        What::Memory { access, datum } => {
            let verb = if access.is_write { "write" } else { "read " };
            format!(
                "{verb} {:>2} at {:#x} ({:#x}): {}",
                access.size,
                access.address,
                access.physical,
                content(access.value, datum)
            )
        }
        What::SystemCall { number, arguments, path, .. } => {
            let path = path.map(|path| format!(" {path:?}")).unwrap_or_default();
            format!(
                "{}({}){path}",
                title(number),
                arguments.map(|argument| format!("{argument:#x}")).join(", ")
            )
        }
        What::SystemReturn { number, result: None, .. } => format!("{} = ?", title(number)),
        What::SystemReturn { number, result: Some(result), .. } => {
            match i32::try_from(result.wrapping_neg()).ok().and_then(|it| syscalls::Errno::new(it).name()) {
                Some(error) => format!("{} = {result} {error}", title(number)),
                None if u32::try_from(result).is_ok() => format!("{} = {result}", title(number)),
                None => format!("{} = {result:#x}", title(number)),
            }
        }
        What::Interrupt { vector, cause, address } => {
            let name = what.title().map_or_else(|| format!("interrupt {vector}"), str::to_owned);
            let address = address.map(|address| format!(" at {address:#x}")).unwrap_or_default();
            if let Cause::Exception(Some(code)) = cause {
                format!("{name}{address}, error code {code:#x}")
            } else {
                name
            }
        }
        What::Process { action, other: [pid, tid], arguments, status } => {
            let status = status.map(|status| format!("with status {status}")).unwrap_or_default();
            let relation = [("switch-out", " for"), ("switch-in", " after")]
                .into_iter()
                .find(|it| it.0 == action)
                .unwrap_or_default()
                .1;
            format!(
                "{action}{relation}{}{} {}{status}",
                id("pid", pid),
                id("tid", tid),
                shell_line(arguments)
            )
        }
        What::Ptwrite { value, datum } => format!("ptwrite {}", content(value, datum)),
    }
}

fn content(value: &[u8], datum: Option<&Datum>) -> String {
    let mut digits = Vec::new();
    push_integer(&mut digits, value);
    let digits = String::from_utf8_lossy(&digits);
    datum.map_or_else(
        || digits.to_string(),
        |datum| format!("{digits}  {}", variable(datum, datum.value(value).as_deref())),
    )
}

/// As in `xy->max_y (int) = 7`.
fn variable(datum: &Datum, value: Option<&str>) -> String {
    let type_name = datum.type_name.as_ref().map(|name| format!(" ({name})")).unwrap_or_default();
    format!("{}{type_name}{}", datum.expression, value.map(|value| format!(" = {value}")).unwrap_or_default())
}

pub(super) fn register_name(register: Register) -> String {
    let name = format!("{register:?}").to_lowercase();
    // iced calls the low bytes of r8 to r15 as Intel does, and disassembles them as AMD does.
    if register.is_gpr8() && name.starts_with('r') { name.replace('l', "b") } else { name }
}

pub(super) fn operands_in_words(operands: &[Operand]) -> String {
    let describe = |operand: &Operand| {
        let place = operand.register.map_or("memory".to_owned(), register_name);
        format!(
            "{place}{} {}",
            if operand.is_write { " <-" } else { ":" },
            variable(&operand.datum, operand.value.as_deref())
        )
    };
    operands.iter().map(describe).collect::<Vec<_>>().join("; ")
}

pub(super) fn branches_in_words(code: &Code, branches: &[Jump]) -> String {
    branches
        .iter()
        .map(|jump| format!("{}>{}", place(code, jump.from.0), place(code, jump.to.0)))
        .collect::<Vec<_>>()
        .join(" ")
}
