//! Rows of named fields, written for people, as CSV or as JSON Lines.

use std::borrow::Cow;
use std::cmp::Reverse;
use std::io::{self, Write};
use std::sync::Arc;

use unicode_width::UnicodeWidthStr;

use crate::text::{grouped, percent, printable, shell_line, without_formula};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Format {
    Table,
    Csv,
    JsonLines,
}

#[derive(Clone, Debug)]
pub enum Cell {
    /// The field does not apply to the row: JSON leaves it out.
    Absent,
    /// The field applies, and has no value.
    Null,
    Count(u64),
    /// A number that names something, such as a pid.
    Number(i64),
    Real(f64),
    Address(u64),
    Flag(bool),
    Text(Arc<str>),
    Words(Vec<String>),
    /// A number that is already formatted.
    Figure(String),
}

impl Cell {
    pub fn text(text: impl AsRef<str>) -> Cell {
        Cell::Text(text.as_ref().into())
    }

    pub fn number(number: Option<impl Into<i64>>) -> Cell {
        number.map_or(Cell::Null, |number| Cell::Number(number.into()))
    }

    fn plain(&self) -> Cow<'_, str> {
        match self {
            Cell::Absent | Cell::Null => "".into(),
            Cell::Count(count) => count.to_string().into(),
            Cell::Number(number) => number.to_string().into(),
            Cell::Real(number) => number.to_string().into(),
            Cell::Address(address) => format!("{address:#x}").into(),
            Cell::Flag(flag) => flag.to_string().into(),
            Cell::Text(text) => printable(text),
            Cell::Words(words) => printable(&shell_line(words)).into_owned().into(),
            Cell::Figure(figure) => figure.into(),
        }
    }

    fn for_people(&self) -> String {
        match self {
            Cell::Null => "-".to_owned(),
            Cell::Count(count) => grouped(*count),
            Cell::Flag(flag) => if *flag { "yes" } else { "no" }.to_owned(),
            other => other.plain().into_owned(),
        }
    }

    fn for_csv(&self) -> Cow<'_, str> {
        if matches!(self, Cell::Text(_) | Cell::Words(_)) {
            without_formula(self.plain())
        } else {
            self.plain()
        }
    }

    fn write_json(&self, out: &mut impl Write) -> io::Result<()> {
        match self {
            Cell::Absent | Cell::Null => out.write_all(b"null"),
            Cell::Address(address) => write!(out, "\"{address:#x}\""),
            Cell::Text(text) => Ok(serde_json::to_writer(out, &**text)?),
            Cell::Words(words) => Ok(serde_json::to_writer(out, words)?),
            Cell::Figure(figure) => Ok(serde_json::to_writer(out, figure)?),
            Cell::Count(_) | Cell::Number(_) | Cell::Real(_) | Cell::Flag(_) => {
                out.write_all(self.plain().as_bytes())
            }
        }
    }
}

pub struct Table {
    columns: Vec<&'static str>,
    /// Row after row.
    cells: Vec<Cell>,
    /// Whether people see the rows by the count in their first column, each with its share of the sum.
    is_ranked: bool,
    /// How many of those rows people see.
    top: usize,
    /// What the shares are of, if the rows do not add up to it.
    whole: Option<u64>,
}

impl Table {
    pub fn new(columns: &[&'static str]) -> Table {
        Table { columns: columns.to_vec(), cells: Vec::new(), is_ranked: false, top: usize::MAX, whole: None }
    }

    pub fn ranked(columns: &[&'static str]) -> Table {
        Table { is_ranked: true, ..Table::new(columns) }
    }

    pub fn with_top(self, top: usize) -> Table {
        Table { top, ..self }
    }

    pub fn with_whole(self, whole: u64) -> Table {
        Table { whole: Some(whole), ..self }
    }

    pub fn push(&mut self, row: impl IntoIterator<Item = Cell>) {
        let before = self.cells.len();
        self.cells.extend(row);
        assert_eq!(self.cells.len() - before, self.columns.len());
    }

    pub fn write(&self, format: Format, out: impl Write) -> io::Result<()> {
        let mut out = io::BufWriter::with_capacity(64 << 10, out);
        match format {
            Format::Table => self.write_aligned(&mut out)?,
            Format::Csv => self.write_csv(&mut out).map_err(|error| match error.into_kind() {
                csv::ErrorKind::Io(error) => error,
                other => io::Error::other(format!("{other:?}")),
            })?,
            Format::JsonLines => self.write_json_lines(&mut out)?,
        }
        out.flush()
    }

    fn rows(&self) -> impl Iterator<Item = &[Cell]> {
        self.cells.chunks(self.columns.len())
    }

    fn write_csv(&self, out: &mut impl Write) -> csv::Result<()> {
        let mut writer = csv::Writer::from_writer(out);
        writer.write_record(&self.columns)?;
        for row in self.rows() {
            for cell in row {
                writer.write_field(cell.for_csv().as_bytes())?;
            }
            writer.write_record(None::<&[u8]>)?;
        }
        Ok(writer.flush()?)
    }

    fn write_json_lines(&self, out: &mut impl Write) -> io::Result<()> {
        for row in self.rows() {
            let fields = self.columns.iter().zip(row).filter(|(_, cell)| !matches!(cell, Cell::Absent));
            for (position, (name, cell)) in fields.enumerate() {
                write!(out, "{}\"{name}\":", if position == 0 { '{' } else { ',' })?;
                cell.write_json(out)?;
            }
            out.write_all(b"}\n")?;
        }
        Ok(())
    }

    fn write_aligned(&self, out: &mut impl Write) -> io::Result<()> {
        let weight = |row: &[Cell]| if let Cell::Count(count) = row[0] { count } else { 0 };
        let mut rows: Vec<_> = self.rows().collect();
        let (all_rows, total) =
            (rows.len(), self.whole.unwrap_or_else(|| rows.iter().map(|row| weight(row)).sum()));
        if self.is_ranked {
            rows.sort_by_key(|row| Reverse(weight(row)));
            rows.truncate(self.top);
        }

        let mut columns = Vec::new();
        for (index, name) in self.columns.iter().enumerate() {
            let cells = || rows.iter().map(|row| &row[index]);
            if rows.is_empty() || !cells().all(|cell| matches!(cell, Cell::Absent)) {
                let is_number =
                    |cell: &Cell| matches!(cell, Cell::Count(_) | Cell::Number(_) | Cell::Figure(_));
                columns.push(Column::new(name, cells().any(is_number), cells().map(Cell::for_people)));
            }
            if index == 0 && self.is_ranked {
                columns.push(Column::new("share", true, rows.iter().map(|row| percent(weight(row), total))));
            }
        }
        for line in 0..=rows.len() {
            let texts: Vec<_> = columns.iter().map(|column| column.padded(line)).collect();
            writeln!(out, "{}", texts.join("  ").trim_end())?;
        }
        if rows.len() < all_rows {
            let (shown, all, total) = (rows.len(), grouped(all_rows as u64), grouped(total));
            let sum = if self.whole.is_some() { "with shares of" } else { "which add up to" };
            writeln!(out, "The top {shown} of {all} rows, {sum} {total}. For more: --top N")?;
        }
        Ok(())
    }
}

struct Column {
    /// The heading first.
    texts: Vec<String>,
    width: usize,
    is_right_aligned: bool,
}

impl Column {
    /// One very long text pushes only its own row aside.
    const MAX_WIDTH: usize = 56;

    fn new(name: &str, is_right_aligned: bool, cells: impl Iterator<Item = String>) -> Column {
        let texts: Vec<_> = [name.to_uppercase().replace('_', " ")].into_iter().chain(cells).collect();
        let width = texts.iter().map(|text| text.width()).max().unwrap_or(0).min(Self::MAX_WIDTH);
        Column { texts, width, is_right_aligned }
    }

    fn padded(&self, line: usize) -> String {
        let text = &self.texts[line];
        let padding = " ".repeat(self.width.saturating_sub(text.width()));
        if self.is_right_aligned { padding + text } else { format!("{text}{padding}") }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn written(format: Format, top: usize) -> String {
        let mut table = Table::ranked(&["instructions", "address", "taken", "name"]);
        table.push([Cell::Count(1), Cell::Address(0x10), Cell::Absent, Cell::text("=1+1,\"\x1b[2J")]);
        table.push([Cell::Count(2999), Cell::Address(u64::MAX), Cell::Count(7), Cell::Null]);
        let mut out = Vec::new();
        table.with_top(top).write(format, &mut out).unwrap();
        String::from_utf8(out).unwrap()
    }

    #[test]
    fn json_lines_are_exact() {
        let expected = r#"{"instructions":1,"address":"0x10","name":"=1+1,\"\u001b[2J"}
{"instructions":2999,"address":"0xffffffffffffffff","taken":7,"name":null}
"#;
        assert_eq!(written(Format::JsonLines, 1), expected);
    }

    #[test]
    fn csv_holds_no_formula_and_no_control_character() {
        let expected = r#"instructions,address,taken,name
1,0x10,,"'=1+1,""\u{1b}[2J"
2999,0xffffffffffffffff,7,
"#;
        assert_eq!(written(Format::Csv, 1), expected);
    }

    #[test]
    fn people_see_the_top_rows() {
        let expected = "\
INSTRUCTIONS  SHARE  ADDRESS             TAKEN  NAME
       2,999  99.9%  0xffffffffffffffff      7  -
The top 1 of 2 rows, which add up to 3,000. For more: --top N
";
        assert_eq!(written(Format::Table, 1), expected);
        assert!(!written(Format::Table, 2).contains('\x1b'));
    }
}
