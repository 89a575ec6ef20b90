//! Callgrind's profile format, with the one event `Ir` for each instruction, and no call graph.

use std::borrow::Cow;
use std::io::{self, Write};

use coverage_db::Instruction;
use iced_x86::{Decoder, DecoderOptions};
use rustc_hash::FxHashMap;
use symbols::FileId;

use crate::Report;
use crate::analysis::Analysed;
use crate::text::{printable, shell_line};

const UNKNOWN: &str = "???";

pub fn write(report: &Report, mut out: impl Write) -> io::Result<()> {
    let total: u64 = report.modules.iter().map(|module| module.instructions).sum();
    writeln!(out, "# callgrind format\nversion: 1\ncreator: ringcov-{}", env!("CARGO_PKG_VERSION"))?;
    if let [only] = &report.selection.runs[..] {
        writeln!(out, "cmd: {}", printable(&shell_line(&only.run.info.command)))?;
    }
    writeln!(out, "positions: instr line\nevents: Ir\nsummary: {total}")?;
    let mut writer = Writer { out, numbers: Default::default() };
    for module in &report.modules {
        writer.module(&report.analysis.modules[module.index])?;
    }
    writeln!(writer.out, "\ntotals: {total}")
}

#[derive(Clone, Copy)]
enum Kind {
    Object,
    File,
    Function,
}

struct Writer<W> {
    out: W,
    /// For each kind, the names that were written, and so go by their numbers from then on.
    numbers: [FxHashMap<String, usize>; 3],
}

impl<W: Write> Writer<W> {
    fn module(&mut self, module: &Analysed) -> io::Result<()> {
        let (code, symbols) = (&module.code, &module.symbols);
        let path = |file: Option<FileId>| {
            file.map_or(UNKNOWN.into(), |file| symbols.files[file.0 as usize].path.to_string_lossy())
        };
        writeln!(self.out)?;
        self.name("ob", Kind::Object, &code.module.name)?;
        let (mut current_function, mut own_file, mut current_file) = (None, None, None);
        for row in code.rows.iter().filter(|row| row.count > 0) {
            let address = code.symbol_address(row.section, row.address);
            let (index, place) = (symbols.function_at(address), symbols.line_at(address));
            let (file, line) = (place.map(|it| it.file), place.map_or(0, |it| it.line));
            if current_function.replace(index) != Some(index) {
                let function = index.map(|index| &symbols.functions[index]);
                own_file = function.and_then(|it| it.declared_at).map(|it| it.file).or(file);
                current_file = own_file;
                // Readers that go by file and function would add up the nameless code of all modules.
                let nameless = || Cow::from(format!("{UNKNOWN} in {}", code.module.name));
                self.name("fl", Kind::File, &path(own_file))?;
                let name = function.map_or_else(nameless, |it| symbols::demangle(&it.name));
                self.name("fn", Kind::Function, &name)?;
            }
            if std::mem::replace(&mut current_file, file) != file {
                self.name(if file == own_file { "fe" } else { "fi" }, Kind::File, &path(file))?;
            }
            writeln!(self.out, "{:#x} {line} {}", row.address, row.count)?;

            if let Some(taken) = row.taken.filter(|&taken| taken > 0)
                && let Some(target) = jump_target(module, row)
            {
                let goal = symbols.line_at(code.symbol_address(row.section, target));
                if goal.map(|it| it.file) != file {
                    self.name("jfi", Kind::File, &path(goal.map(|it| it.file)))?;
                }
                let (count, target_line) = (row.count, goal.map_or(0, |it| it.line));
                writeln!(
                    self.out,
                    "jcnd={taken}/{count} {target:#x} {target_line}\n{:#x} {line}",
                    row.address
                )?;
            }
        }
        Ok(())
    }

    fn name(&mut self, key: &str, kind: Kind, name: &str) -> io::Result<()> {
        let numbers = &mut self.numbers[kind as usize];
        if let Some(number) = numbers.get(name) {
            return writeln!(self.out, "{key}=({number})");
        }
        numbers.insert(name.to_owned(), numbers.len() + 1);
        writeln!(self.out, "{key}=({}) {}", numbers.len(), printable(name))
    }
}

fn jump_target(module: &Analysed, row: &Instruction) -> Option<u64> {
    let in_file = || module.symbols.code_at(module.code.symbol_address(row.section, row.address));
    let bytes = row.bytes.as_ref().map(|bytes| bytes.as_slice()).or_else(in_file)?;
    let target = Decoder::with_ip(module.bitness(), bytes, row.address, DecoderOptions::NONE).decode();
    Some(target.near_branch_target()).filter(|&target| target != 0)
}
