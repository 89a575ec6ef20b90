//! Lists of faults, as scripts write them and as people save them: JSON Lines, or CSV under a header.

use serde_json::{Number, Value};

use super::row::{FaultText, RESULT_FIELDS};
use crate::words::{count, number};
use crate::{Error, Names, Plan, nearest, refuse};

const FAULT_FIELDS: [&str; 9] = ["at", "after", "flip", "set", "stuck", "for", "skip", "return", "weight"];
/// For the writer's own use.
const NOTE_FIELDS: [&str; 5] = ["note", "notes", "comment", "name", "id"];
const EXAMPLE: &str = r#"give JSON Lines such as {"at": "main", "after": 7, "flip": "rax:3"}, or CSV under a header such as at,after,flip"#;

pub struct FaultList {
    /// What messages call it.
    name: String,
    entries: Vec<Entry>,
}

pub(super) struct Entry {
    line: usize,
    pub(super) text: FaultText,
    pub(super) weight: Number,
}

type Fields = Vec<(String, String)>;

impl FaultList {
    /// Checks all that can be checked without a guest.
    pub fn parse(name: &str, bytes: &[u8]) -> Result<Self, Error> {
        let mut list = Self { name: name.to_owned(), entries: Vec::new() };
        let text = decode(bytes).replace("\r\n", "\n").replace('\r', "\n");
        let is_json =
            text.trim().is_empty() || text.lines().any(|line| line.trim_start().starts_with(['{', '[']));
        if is_json { list.read_json(&text) } else { list.read_csv(&text) }?;
        if list.entries.is_empty() {
            refuse!("{name} has no faults: {EXAMPLE}");
        }
        Ok(list)
    }

    pub(super) fn len(&self) -> u64 {
        self.entries.len() as u64
    }

    pub(super) fn entry(&self, experiment: u64) -> &Entry {
        &self.entries[usize::try_from(experiment - 1).expect("the list has it")]
    }

    pub(super) fn plan(&self, experiment: u64, names: &Names) -> Result<Plan, Error> {
        let entry = self.entry(experiment);
        Plan::new(&entry.text.parse()?, names).map_err(|error| self.at_line(entry.line, error))
    }

    /// The same however the list was saved.
    pub(super) fn hash(&self, hasher: &mut blake3::Hasher) {
        for entry in &self.entries {
            super::hash_data(hasher, &(entry.text.options(), entry.weight.to_string()));
        }
    }

    fn at_line(&self, line: usize, problem: impl std::fmt::Display) -> Error {
        Error::BadFault(format!("{}, line {line}: {problem}", self.name))
    }

    fn add(&mut self, line: usize, fields: Result<Fields, Error>) -> Result<(), Error> {
        let entry =
            fields.and_then(|fields| Entry::new(line, fields)).map_err(|error| self.at_line(line, error))?;
        self.entries.push(entry);
        Ok(())
    }

    fn read_json(&mut self, text: &str) -> Result<(), Error> {
        let (mut rest, mut line) = (text, 1);
        while let Some(first) = rest.chars().next() {
            let is_title = |line: &str| {
                self.entries.is_empty() && !line.contains(['{', '}']) && !line.contains("\"at\"")
            };
            let length = if first == '{' {
                let mut values =
                    serde_json::Deserializer::from_str(rest).into_iter::<serde_json::Map<_, _>>();
                let object = values.next().transpose().or_else(|error| {
                    let cause = error.to_string();
                    refuse!(
                        "that is not JSON ({}): {EXAMPLE}",
                        cause.split(" at line").next().unwrap_or(&cause)
                    )
                });
                self.add(
                    line,
                    object.and_then(|object| object.into_iter().flatten().map(json_field).collect()),
                )?;
                values.byte_offset()
            } else if first.is_whitespace() || "[],\u{feff}".contains(first) {
                first.len_utf8()
            } else if let Some(passed) = rest.lines().next().filter(|line| first == '#' || is_title(line)) {
                passed.len()
            } else {
                return Err(self.at_line(line, format!("that is not a JSON object: {EXAMPLE}")));
            };
            line += rest[..length].matches('\n').count();
            rest = &rest[length..];
        }
        Ok(())
    }

    fn read_csv(&mut self, text: &str) -> Result<(), Error> {
        let records = |text: &str, delimiter| -> Vec<(usize, Vec<String>)> {
            let mut reader = csv::ReaderBuilder::new();
            let reader = reader.delimiter(delimiter).has_headers(false).flexible(true);
            let describe = |record: csv::StringRecord| {
                // The reader gives where it began to look for the record, which is before any blank lines.
                let start = record.position().map_or(0, |at| usize::try_from(at.byte()).unwrap_or(0));
                let blank = text.as_bytes()[start..].iter().take_while(|byte| b"\r\n".contains(byte));
                let line = record.position().map_or(1, |at| usize::try_from(at.line()).unwrap_or(1));
                let cells = record.iter().map(|cell| cell.trim().trim_matches('"').to_owned()).collect();
                (line - 1 + blank.filter(|&&byte| byte == b'\n').count(), cells)
            };
            reader.from_reader(text.as_bytes()).into_records().flatten().map(describe).collect()
        };
        let is_header =
            |cells: &[String]| cells.len() > 1 && cells.iter().any(|cell| cell.eq_ignore_ascii_case("at"));
        let start = (1..).zip(text.split_inclusive('\n')).find_map(|(number, line)| {
            let splits = |&delimiter: &u8| records(line, delimiter).iter().any(|(_, cells)| is_header(cells));
            Some((number, b",;\t|".iter().copied().find(splits)?))
        });
        let Some((first_line, delimiter)) = start else {
            return Err(self.at_line(1, format!("no header has the column `at`: {EXAMPLE}")));
        };
        let mut header = None;
        // A comment may have a quote that never ends.
        let rest = text
            .split_inclusive('\n')
            .skip(first_line - 1)
            .map(|it| if it.starts_with('#') { "\n" } else { it });
        for (further, cells) in records(&rest.collect::<String>(), delimiter) {
            let line = first_line + further;
            if is_header(&cells) {
                let mut known = cells.iter().filter(|cell| !cell.is_empty());
                known
                    .try_for_each(|cell| field_name(cell).map(drop))
                    .map_err(|error| self.at_line(line, error))?;
                header = Some(cells);
            } else if let Some(header) = &header
                && cells.iter().find(|cell| !cell.is_empty()).is_some_and(|cell| !cell.starts_with('#'))
            {
                self.add(line, csv_fields(header, cells))?;
            }
        }
        Ok(())
    }
}

/// UTF-16 by its mark, as PowerShell and Excel write it, and otherwise UTF-8.
fn decode(bytes: &[u8]) -> String {
    let wide = |rest: &[u8], unit: fn([u8; 2]) -> u16| {
        String::from_utf16_lossy(&rest.as_chunks().0.iter().copied().map(unit).collect::<Vec<_>>())
    };
    match bytes {
        [0xff, 0xfe, rest @ ..] => wide(rest, u16::from_le_bytes),
        [0xfe, 0xff, rest @ ..] => wide(rest, u16::from_be_bytes),
        [0xef, 0xbb, 0xbf, rest @ ..] | rest => String::from_utf8_lossy(rest).into_owned(),
    }
}

fn json_field((name, value): (String, Value)) -> Result<(String, String), Error> {
    let text = match value {
        Value::String(text) => text.trim().to_owned(),
        Value::Null | Value::Bool(false) => String::new(),
        Value::Bool(true) if name == "skip" => "1".to_owned(),
        Value::Number(number) => number.to_string(),
        _ if field_name(&name)?.is_none() => String::new(),
        _ => refuse!("{name} takes a string or a number"),
    };
    Ok((name, text))
}

fn csv_fields(header: &[String], cells: Vec<String>) -> Result<Fields, Error> {
    if let Some(extra) = cells.iter().skip(header.len()).find(|cell| !cell.is_empty()) {
        refuse!("{extra:?} is in no column; put a cell that has the separator in it between quotes");
    }
    // A column without a name holds the numbers of the rows, as pandas and R write them.
    let is_unnamed = |(index, (name, cell)): (usize, (&String, &String))| {
        index != 0 && name.is_empty() && !cell.is_empty()
    };
    if header.iter().zip(&cells).enumerate().any(is_unnamed) {
        refuse!("a column has no name; put a cell that has the separator in it between quotes");
    }
    Ok(header.iter().cloned().zip(cells).filter(|(name, _)| !name.is_empty()).collect())
}

/// `None` for a field that has no effect.
fn field_name(written: &str) -> Result<Option<&'static str>, Error> {
    let name = written.trim().to_lowercase();
    match FAULT_FIELDS.into_iter().find(|&known| known == name) {
        None if !RESULT_FIELDS.contains(&&*name) && !NOTE_FIELDS.contains(&&*name) => {
            refuse!("{written:?} is no field{}. Remarks go into `note`", nearest(&name, FAULT_FIELDS))
        }
        known => Ok(known),
    }
}

impl Entry {
    fn new(line: usize, fields: Fields) -> Result<Self, Error> {
        let (mut text, mut weight, mut seen) = (FaultText::default(), 1.into(), Vec::new());
        for (name, value) in fields {
            let Some(name) = field_name(&name)?.filter(|_| !value.is_empty()) else { continue };
            if seen.contains(&name) {
                refuse!("{name} is given twice");
            }
            seen.push(name);
            // A column of whole numbers that has a gap becomes one of floating-point numbers.
            let whole =
                value.strip_suffix(".0").filter(|whole| whole.parse::<i64>().is_ok()).unwrap_or(&value);
            match name {
                "at" => text.at = number(whole).map_or_else(|| value.clone().into(), Value::from),
                "after" => text.after = Some(count(whole)?).filter(|&after| after != 0),
                "flip" => text.flip = Some(plain_spelling(&value)),
                "set" => text.set = Some(plain_spelling(&value)),
                "stuck" => text.stuck = Some(plain_spelling(&value)),
                "for" => text.duration = Some(count(whole)?),
                "skip" => text.skip = Some(count(whole)?),
                "return" => text.return_value = Some(whole.to_lowercase()),
                _ => weight = parse_weight(whole)?,
            }
        }
        if text.at.is_null() {
            refuse!("it has no moment: give `at`");
        }
        text.parse().map(|_| Self { line, text, weight })
    }
}

/// Registers in lower case and bits in decimal, so that rows and charts have one name for each.
fn plain_spelling(text: &str) -> String {
    let is_variable = text.get(..4).is_some_and(|kind| kind.eq_ignore_ascii_case("var:"));
    let text = if is_variable {
        format!("var:{}", &text[4..])
    } else {
        text.trim_start_matches(['%', '$']).to_lowercase()
    };
    let text: String = text.split_whitespace().collect();
    let bit = |bit: &str| number(bit).map_or_else(|| bit.to_owned(), |bit| bit.to_string());
    match text.rsplit_once(':').filter(|_| !text.contains('=')) {
        Some((target, bits)) => {
            format!("{target}:{}", bits.split(',').map(bit).collect::<Vec<_>>().join(","))
        }
        None => text,
    }
}

fn parse_weight(text: &str) -> Result<Number, Error> {
    let fraction = || Number::from_f64(text.parse().ok().filter(|&weight: &f64| weight > 0.0)?);
    match number(text).filter(|&weight| weight != 0).map(Number::from).or_else(fraction) {
        Some(weight) => Ok(weight),
        None => refuse!("{text:?} is not a weight: give a number above 0, such as 3 or 0.5"),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn read(text: impl AsRef<[u8]>) -> Result<String, String> {
        let list = FaultList::parse("list", text.as_ref()).map_err(|error| error.to_string())?;
        Ok(list.entries.iter().map(|entry| serde_json::to_string(&entry.text).unwrap()).collect())
    }

    #[test]
    fn reads_the_same_however_it_was_saved() {
        let clean = r#"{"at":"main","after":7,"flip":"rax:3,31"}{"at":1000,"set":"var:Limit=2"}"#;
        let plain = "at,after,flip,set\nmain,7,\"rax:3,31\",\n1000,,,var:Limit=2\n";
        let wide: Vec<u8> =
            [0xfeff].into_iter().chain(plain.encode_utf16()).flat_map(u16::to_le_bytes).collect();
        assert_eq!(read(wide).unwrap(), clean);
        for text in [
            plain,
            "\u{feff}My faults, at last;;\r\n\r\nAT;After;Flip;Set\r\nmain;7.0;RAX:3,0X1F;\r\n;;;\r\n1_000;;;VAR:Limit=2",
            ",at,after,flip,set,note\n0, main ,7,\"rax:3, 31\",,x\n# off\n1,1000,0,,var:Limit=2,\n",
            "Faults\r\n{\"at\": \"main\", \"after\": \"7\", \"flip\": \"RAX:3,0X1F\"}\r\n\r\n{\"at\": \"1_000\", \"set\": \"var:Limit=2\", \"outcome\": \"hung\"}",
            "[\n {\"at\": \"main\", \"after\": 7,\n  \"flip\": \"rax:3,31\"},\n {\"at\": 1000, \"flip\": null, \"set\": \"var:Limit=2\"}\n]",
        ] {
            assert_eq!(read(text).as_deref(), Ok(clean), "{text}");
        }
    }

    #[test]
    fn names_the_line_and_the_remedy() {
        for (text, expected) in [
            ("at,flip\n\n5,rxa:1", "line 3: \"rxa\" is not a register; the nearest are rax"),
            ("at,flip\n5,rax:64", "line 2: bit 64 is out of range"),
            ("at,flip\n5,rax:1,2", "line 2: \"2\" is in no column"),
            ("\nat,filp\n5,rax:1", "line 2: \"filp\" is no field; the nearest are flip"),
            ("5,rax:1", "line 1: no header"),
            ("{\"at\": 1, \"skip\": 1}\n{\"at\": 2}", "line 2: it has no fault"),
            ("{\"at\": 1, \"skip\": 1}\n\n{\"at\": 2, \"fl", "line 3: that is not JSON"),
            ("\"at\": 1, \"skip\": 1}\n{\"at\": 1, \"skip\": 1}", "line 1: that is not a JSON object"),
            ("{\"at\": 1, \"skip\": 1, \"weight\": -1}", "is not a weight"),
            ("at,flip\n", "has no faults"),
        ] {
            let message = read(text).unwrap_err();
            assert!(message.contains(expected), "{message}");
        }
    }
}
