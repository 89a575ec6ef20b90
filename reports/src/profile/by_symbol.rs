//! Profiles by function and by line. Code that has neither gets one row in each module.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use rayon::prelude::*;
use rustc_hash::FxHashMap;
use symbols::{SourceLine, Symbols};

use crate::analysis::{Analysed, Analysis, Depth};
use crate::coverage::{FunctionProfile, by_function, by_line};
use crate::table::Cell;
use crate::{Error, Resources, Selection, Table};

pub(super) fn functions(selection: &Selection, resources: &Resources) -> Result<Table, Error> {
    let analysis = Analysis::new(selection, resources, Depth::Functions, false)?;
    let mut rows = Vec::new();
    for module in &analysis.modules {
        rows.extend(executed_functions(module).into_iter().map(|row| (module, row)));
    }
    let has_nameless_code = |module: &Analysed| {
        rows.iter()
            .any(|(other, row)| row.function.is_none() && std::ptr::eq(other.code.module, module.code.module))
    };
    analysis.explain(resources, has_nameless_code);

    rows.sort_by_key(|(module, row)| (Reverse(row.instructions), &module.code.module.name));
    let mut table = Table::ranked(&["instructions", "count", "function", "module"]);
    for (module, row) in rows {
        let name = row.function.map(|index| symbols::demangle(&module.symbols.functions[index].name));
        table.push([
            Cell::Count(row.instructions),
            Cell::Count(row.count),
            name.map_or(Cell::Null, Cell::text),
            Cell::text(&module.code.module.name),
        ]);
    }
    Ok(table)
}

/// The functions that hold the module's selected instructions.
pub(crate) fn executed_functions(module: &Analysed) -> Vec<FunctionProfile> {
    let all = by_function(&module.symbols, &module.executed);
    let selected = module.code.executed();
    if selected.len() == module.executed.len() {
        return all;
    }
    // A function's entry may lie outside the selection.
    let identity =
        |row: &FunctionProfile| row.function.map(|index| function_identity(&module.symbols, index));
    let counts: FxHashMap<_, _> = all.iter().map(|row| (identity(row), row.count)).collect();
    let mut rows = by_function(&module.symbols, &selected);
    rows.iter_mut().for_each(|row| row.count = counts[&identity(row)]);
    rows
}

/// Equal for the clones and parts of one function of the source, which [`by_function`] gives one row.
pub(crate) fn function_identity(symbols: &Symbols, index: usize) -> (Result<SourceLine, usize>, &str) {
    let function = &symbols.functions[index];
    (function.declared_at.ok_or(index), &function.name)
}

pub(super) fn lines(selection: &Selection, resources: &Resources) -> Result<Table, Error> {
    let analysis = Analysis::new(selection, resources, Depth::Lines, true)?;
    analysis.explain(resources, |module| !module.code.rows.is_empty());
    let profile = |module: &Analysed| {
        let executed: Vec<_> =
            module.executed.iter().filter(|row| module.is_within(row.address)).copied().collect();
        by_line(&module.symbols, &executed)
    };
    let profiles: Vec<_> = analysis.modules.par_iter().map(profile).collect();

    let mut table = Table::ranked(&["instructions", "count", "line", "file", "module"]);
    let mut files = BTreeMap::<_, BTreeMap<_, (u64, u64)>>::new();
    let mut without_line = Vec::new();
    for (module, rows) in analysis.modules.iter().zip(profiles) {
        for rows in rows.chunk_by(|a, b| a.line.map(|line| line.file) == b.line.map(|line| line.file)) {
            match rows[0].line.map(|line| line.file) {
                file if !module.selects_file(file) => {}
                None => {
                    without_line.extend(rows.iter().map(|row| (&module.code.module.name, row.instructions)))
                }
                Some(file) => {
                    let lines =
                        files.entry(module.symbols.files[file.0 as usize].path.as_os_str()).or_default();
                    for row in rows {
                        let sum = lines.entry(row.line.map(|line| line.line)).or_default();
                        *sum = (sum.0 + row.instructions, sum.1 + row.count);
                    }
                }
            }
        }
    }
    for (path, lines) in files {
        let file = Cell::text(path.to_string_lossy());
        for (line, (instructions, count)) in lines {
            table.push([
                Cell::Count(instructions),
                Cell::Count(count),
                Cell::number(line),
                file.clone(),
                Cell::Absent,
            ]);
        }
    }
    without_line.sort();
    for (module, instructions) in without_line {
        table.push([Cell::Count(instructions), Cell::Count(0), Cell::Null, Cell::Null, Cell::text(module)]);
    }
    Ok(table)
}
