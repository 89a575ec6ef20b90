//! A line of chosen fields for each event: as JSON, as CSV, or with spaces between them.

use std::borrow::Cow;
use std::io::Write;

use coverage_db::SpaceId;
use guest::linux::ThreadId;
use reports::text::{printable, shell_line, without_formula};
use serde_json::json;

use super::text::{branches_in_words, operands_in_words, register_name};
use super::{Format, Needs, Writer};
use crate::follow::Code;
use crate::follow::stacks::{Spot, Stacks};
use crate::trace::Output;
use crate::trace::event::{Event, Jump, Operand};
use crate::trace::fields::{Basis, Field, Name};
use crate::trace::values::{Value, Values};

/// Fields in a row that have one basis.
struct Group {
    basis: Basis,
    fields: Vec<Field>,
    /// What has been written for them: by site, or for the last thread.
    written: Vec<Option<Box<[u8]>>>,
}

pub(super) struct Rows {
    format: Format,
    fields: Vec<Field>,
    groups: Vec<Group>,
    values: Values,
    /// That of the last event.
    thread: Option<(ThreadId, SpaceId)>,
}

impl Rows {
    pub(super) fn new(format: Format, fields: Vec<Field>) -> Self {
        let group = |fields: &[Field]| Group {
            basis: fields[0].basis(),
            fields: fields.to_vec(),
            written: Vec::new(),
        };
        let groups = fields.chunk_by(|a, b| a.basis() == b.basis()).map(group).collect();
        Self { format, fields, groups, values: Values::new(), thread: None }
    }
}

impl Writer for Rows {
    fn needs(&self) -> Needs {
        let has = |names: &[Name]| self.fields.iter().any(|field| names.contains(&field.name));
        Needs {
            physical: has(&[Name::Physical]),
            values: has(&[Name::Value, Name::TypedValue]),
            variables: has(&[Name::Variable, Name::Type, Name::TypedValue, Name::Scope]),
            operands: has(&[Name::Operands]),
            branches: has(&[Name::Branches]),
            stacks: has(&[Name::Stack]),
            tree: false,
        }
    }

    fn write(&mut self, code: &Code, stacks: Option<&mut Stacks>, event: &Event, out: &mut Output) {
        let (out, format) = (&mut out.buffer, self.format);
        let thread = Some((event.running.thread, event.running.table.space));
        let last_thread = std::mem::replace(&mut self.thread, thread);
        if format == Format::Csv && last_thread.is_none() {
            let _ =
                writeln!(out, "{}", self.fields.iter().map(|field| field.text).collect::<Vec<_>>().join(","));
        }
        // Each field is followed by a separator, and the last one is taken back.
        out.extend((format == Format::JsonLines).then_some(b'{'));
        let first = out.len();
        for Group { basis, fields, written } in &mut self.groups {
            let index = if *basis == Basis::Site { event.at.0.index() } else { 0 };
            if let Some(Some(bytes)) =
                written.get(index).filter(|_| *basis == Basis::Site || last_thread == thread)
            {
                out.extend_from_slice(bytes);
                continue;
            }
            let start = out.len();
            for field in fields {
                match (format, self.values.get(field.name, code, stacks.as_deref(), event)) {
                    (Format::JsonLines, Value::Absent) => continue,
                    (Format::JsonLines, value) => {
                        out.push(b'"');
                        out.extend_from_slice(field.text.as_bytes());
                        out.extend_from_slice(b"\":");
                        push_json(out, code, value);
                    }
                    (_, value) => push_plain(out, code, value, format == Format::Csv),
                }
                out.push(if format == Format::Text { b' ' } else { b',' });
            }
            if *basis != Basis::Event {
                written.resize(written.len().max(index + 1), None);
                written[index] = Some(out[start..].into());
            }
        }
        out.truncate(first.max(out.len().saturating_sub(1)));
        out.extend_from_slice(if format == Format::JsonLines { b"}\n" } else { b"\n" });
    }
}

/// An integer from its lowest byte on, in hexadecimal.
pub(super) fn push_integer(out: &mut Vec<u8>, bytes: &[u8]) {
    const DIGITS: &[u8; 16] = b"0123456789abcdef";
    let used = bytes.iter().rposition(|&byte| byte != 0).unwrap_or(0);
    let top = bytes.get(used).copied().unwrap_or(0);
    out.extend_from_slice(b"0x");
    if top >= 16 {
        out.push(DIGITS[usize::from(top >> 4)]);
    }
    out.push(DIGITS[usize::from(top & 15)]);
    for byte in bytes[..used].iter().rev() {
        out.extend_from_slice(&[DIGITS[usize::from(byte >> 4)], DIGITS[usize::from(byte & 15)]]);
    }
}

fn is_plain(text: &str) -> bool {
    text.bytes().fold(true, |all, byte| all & matches!(byte, b' '..=b'~') & (byte != b'"') & (byte != b'\\'))
}

fn push_json(out: &mut Vec<u8>, code: &Code, value: Value) {
    let quoted = |out: &mut Vec<u8>, push: &dyn Fn(&mut Vec<u8>)| {
        out.push(b'"');
        push(out);
        out.push(b'"');
    };
    let text = |out: &mut Vec<u8>, text: &str| match is_plain(text) {
        true => quoted(out, &|out| out.extend_from_slice(text.as_bytes())),
        false => drop(serde_json::to_writer(out, text)),
    };
    let operand = |operand: &Operand| {
        json!({
            "operand": operand.register.map_or("memory".to_owned(), register_name),
            "access": if operand.is_write { "write" } else { "read" },
            "variable": operand.datum.expression,
            "type": operand.datum.type_name,
            "typed_value": operand.value,
            "scope": operand.datum.function,
        })
    };
    let spot = |(site, ip): Spot| json!({"ip": format!("{ip:#x}"), "module": code.module_of(site).module.name, "address": format!("{:#x}", code[site].address)});
    let jump = |jump: &Jump| json!({"from": spot(jump.from), "to": spot(jump.to)});
    match value {
        Value::Absent | Value::Null => out.extend_from_slice(b"null"),
        Value::Address(address) => quoted(out, &|out| push_integer(out, &address.to_le_bytes())),
        Value::Integer(bytes) => quoted(out, &|out| push_integer(out, bytes)),
        Value::Word(word) => text(out, word),
        Value::Text(own) => text(out, &own),
        Value::Shared(shared) => text(out, &shared),
        Value::Texts(texts) => {
            drop(serde_json::to_writer(out, &texts.iter().map(|text| &**text).collect::<Vec<_>>()))
        }
        Value::Operands(operands) => {
            drop(serde_json::to_writer(out, &operands.iter().map(operand).collect::<Vec<_>>()))
        }
        Value::Branches(branches) => {
            drop(serde_json::to_writer(out, &branches.iter().map(jump).collect::<Vec<_>>()))
        }
        Value::Count(_) | Value::Number(_) | Value::Flag(_) => push_plain(out, code, value, false),
    }
}

fn push_plain(out: &mut Vec<u8>, code: &Code, value: Value, is_csv: bool) {
    let text: Cow<str> = match value {
        Value::Absent | Value::Null => return out.extend((!is_csv).then_some(b'-')),
        Value::Count(count) => return out.extend_from_slice(itoa::Buffer::new().format(count).as_bytes()),
        Value::Number(number) => return out.extend_from_slice(itoa::Buffer::new().format(number).as_bytes()),
        Value::Address(address) => return push_integer(out, &address.to_le_bytes()),
        Value::Integer(bytes) => return push_integer(out, bytes),
        Value::Flag(flag) => return out.extend_from_slice(if flag { b"true" } else { b"false" }),
        Value::Word(word) => return out.extend_from_slice(word.as_bytes()),
        Value::Text(text) => text,
        Value::Shared(ref shared) => Cow::Borrowed(shared),
        Value::Texts(texts) => {
            shell_line(&texts.iter().map(|text| text.to_string()).collect::<Vec<_>>()).into()
        }
        Value::Operands(operands) => operands_in_words(operands).into(),
        Value::Branches(branches) => branches_in_words(code, branches).into(),
    };
    let text = if is_plain(&text) { Cow::Borrowed(&*text) } else { printable(&text) };
    // A negative number is no formula.
    let text = if is_csv && !(text.starts_with('-') && text.parse::<f64>().is_ok()) {
        without_formula(text)
    } else {
        text
    };
    if is_csv && text.contains([',', '"']) {
        let _ = write!(out, "\"{}\"", text.replace('"', "\"\""));
    } else {
        out.extend_from_slice(text.as_bytes());
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn integers_read_as_rust_prints_them() {
        let mut random = fastrand::Rng::with_seed(1);
        for number in (0..1000).map(|_| random.u128(..) >> random.u32(..128)).chain([0, 15, 16]) {
            let mut out = Vec::new();
            super::push_integer(&mut out, &number.to_le_bytes());
            assert_eq!(String::from_utf8(out).unwrap(), format!("{number:#x}"));
        }
    }
}
