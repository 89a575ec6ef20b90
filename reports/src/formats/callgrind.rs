//! Callgrind's profile format, with the one event `Ir` for each instruction, and the calls if they are known.

use std::borrow::Cow;
use std::io::{self, Write};

use coverage_db::{Instruction, Module};
use iced_x86::{Decoder, DecoderOptions};
use rustc_hash::FxHashMap;
use symbols::{FileId, SourceLine};

use crate::Report;
use crate::analysis::Analysed;
use crate::text::{printable, shell_line};

const UNKNOWN: &str = "???";

pub struct Place {
    pub module: Module,
    /// For a `.ko`.
    pub section: Option<String>,
    pub address: u64,
}

pub struct Call {
    pub from: Place,
    pub to: Place,
    pub count: u64,
    /// Those of the callee and of all that it called.
    pub instructions: u64,
}

/// An instruction of the report, by its module and the address that its symbols use.
type Found<'a> = (&'a Analysed<'a>, u64);

fn find(report: &Report, place: &Place) -> Option<(usize, u64)> {
    let modules = &report.analysis.modules;
    let index = modules.iter().position(|it| it.code.module.is_same_code(&place.module))?;
    let section =
        modules[index].code.module.sections.iter().position(|name| Some(name) == place.section.as_ref());
    Some((index, modules[index].code.symbol_address(section.unwrap_or(0).try_into().ok()?, place.address)))
}

pub fn write(report: &Report, calls: &[Call], mut out: impl Write) -> io::Result<()> {
    let total: u64 = report.modules.iter().map(|module| module.instructions).sum();
    writeln!(out, "# callgrind format\nversion: 1\ncreator: ringcov-{}", env!("CARGO_PKG_VERSION"))?;
    if let [only] = &report.selection.runs[..] {
        writeln!(out, "cmd: {}", printable(&shell_line(&only.run.info.command)))?;
    }
    writeln!(out, "positions: instr line\nevents: Ir\nsummary: {total}")?;
    let mut writer = Writer { out, numbers: Default::default() };
    let mut by_caller = FxHashMap::<_, Vec<_>>::default();
    for call in calls {
        if let (Some(from), Some((module, address))) = (find(report, &call.from), find(report, &call.to)) {
            by_caller.entry(from).or_default().push((call, (&report.analysis.modules[module], address)));
        }
    }
    by_caller
        .values_mut()
        .for_each(|calls| calls.sort_by_key(|(call, (_, address))| (&call.to.module.name, *address)));
    for module in &report.modules {
        let calls_from = |address| by_caller.remove(&(module.index, address)).unwrap_or_default();
        writer.module(&report.analysis.modules[module.index], calls_from)?;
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
    fn module<'a>(
        &mut self,
        module: &Analysed,
        mut calls_from: impl FnMut(u64) -> Vec<(&'a Call, Found<'a>)>,
    ) -> io::Result<()> {
        let (code, symbols) = (&module.code, &module.symbols);
        let path = |file| path_of(module, file);
        writeln!(self.out)?;
        self.name("ob", Kind::Object, &code.module.name)?;
        let (mut current_function, mut own_file, mut current_file) = (None, None, None);
        for row in code.rows.iter().filter(|row| row.count > 0) {
            let address = code.symbol_address(row.section, row.address);
            let (index, place) = (symbols.function_at(address), symbols.line_at(address));
            let (file, line) = (place.map(|it| it.file), place.map_or(0, |it| it.line));
            if current_function.replace(index) != Some(index) {
                let name;
                (name, own_file) = function_of((module, address));
                current_file = own_file;
                self.name("fl", Kind::File, &path(own_file))?;
                self.name("fn", Kind::Function, &name)?;
            }
            if std::mem::replace(&mut current_file, file) != file {
                self.name(if file == own_file { "fe" } else { "fi" }, Kind::File, &path(file))?;
            }
            writeln!(self.out, "{:#x} {line} {}", row.address, row.count)?;
            for (call, callee) in calls_from(address) {
                self.callee(call, callee)?;
                writeln!(self.out, "{:#x} {line} {}", row.address, call.instructions)?;
            }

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

    fn callee(&mut self, call: &Call, (module, address): Found) -> io::Result<()> {
        let (name, file) = function_of((module, address));
        self.name("cob", Kind::Object, &module.code.module.name)?;
        self.name("cfi", Kind::File, &path_of(module, file))?;
        self.name("cfn", Kind::Function, &name)?;
        let line = module.symbols.line_at(address).map_or(0, |it| it.line);
        // Readers take no calls for none at all, but one may have begun before the selection.
        writeln!(self.out, "calls={} {:#x} {line}", call.count.max(1), call.to.address)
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

fn path_of<'a>(module: &'a Analysed, file: Option<FileId>) -> Cow<'a, str> {
    file.map_or(UNKNOWN.into(), |file| module.symbols.files[file.0 as usize].path.to_string_lossy())
}

/// Its name and its file, which readers tell functions apart by.
fn function_of<'a>((module, address): Found<'a>) -> (Cow<'a, str>, Option<FileId>) {
    let symbols = &module.symbols;
    let Some(function) = symbols.function_at(address).map(|index| &symbols.functions[index]) else {
        // The nameless code of all modules would be added up.
        return (format!("{UNKNOWN} in {}", module.code.module.name).into(), None);
    };
    let place = function.declared_at.or_else(|| symbols.line_at(function.entry));
    (symbols::demangle(&function.name), place.map(|SourceLine { file, .. }| file))
}

fn jump_target(module: &Analysed, row: &Instruction) -> Option<u64> {
    let in_file = || module.symbols.code_at(module.code.symbol_address(row.section, row.address));
    let bytes = row.bytes.as_ref().map(|bytes| bytes.as_slice()).or_else(in_file)?;
    let target = Decoder::with_ip(row.bitness.into(), bytes, row.address, DecoderOptions::NONE).decode();
    Some(target.near_branch_target()).filter(|&target| target != 0)
}
