//! Sorts one module's lines, functions and branches into its source files.

use std::ops::Range;

use rayon::prelude::*;
use symbols::{SourceLine, Symbols};

use super::tally::{Tally, sum_hits};
use super::{Executed, FileCoverage, FunctionCoverage, LineCoverage, ModuleCoverage, branches};

impl ModuleCoverage {
    /// `symbols` are of [`symbols::Extent::Whole`]. With `within`, which is sorted and disjoint as
    /// [`Symbols::ranges_of`] gives it, code elsewhere is left out. `executed` should still have that
    /// code: a statement may name an instruction outside its function.
    pub fn join(symbols: &Symbols, executed: &[Executed], within: Option<&[Range<u64>]>) -> Self {
        let units = symbols.units.par_iter().enumerate();
        let tallies: Vec<_> =
            units.map(|(number, unit)| Tally::new(number, unit, executed, within)).collect();
        let mut files: Vec<_> = (symbols.files.iter())
            .map(|source| FileCoverage {
                path: source.path.clone(),
                exists: source.exists,
                is_packaged: source.is_packaged,
                ..FileCoverage::default()
            })
            .collect();

        let mut lines = vec![Vec::new(); files.len()];
        let mut functions = vec![Vec::new(); files.len()];
        let (mut line_hits, mut function_hits) = (Vec::new(), Vec::new());
        for mut tally in tallies {
            tally.lines.iter().for_each(|at| lines[at.file.0 as usize].push(at.line));
            tally
                .functions
                .iter()
                .for_each(|&(at, name)| functions[at.file.0 as usize].push((at.line, name)));
            line_hits.append(&mut tally.line_hits);
            function_hits.append(&mut tally.function_hits);
        }
        files.par_iter_mut().zip(lines).zip(functions).for_each(|((file, mut lines), mut functions)| {
            lines.sort();
            lines.dedup();
            file.lines =
                lines.into_iter().map(|line| LineCoverage { line, count: 0, is_patched: false }).collect();
            functions.sort_unstable();
            functions.dedup();
            let missed = |(line, name): (u32, &str)| FunctionCoverage {
                line,
                name: name.into(),
                count: 0,
                is_hit: false,
            };
            file.functions = functions.into_iter().map(missed).collect();
        });

        for (at, sum) in sum_hits(line_hits) {
            if let Some(line) = line_mut(&mut files, at) {
                (line.count, line.is_patched) = (sum.count, sum.is_patched);
            }
        }
        for row in executed.iter().filter(|row| row.is_patched && row.count > 0) {
            if let Some(line) = symbols.line_at(row.address).and_then(|at| line_mut(&mut files, at)) {
                line.is_patched = true;
            }
        }
        for ((at, name), sum) in sum_hits(function_hits) {
            let functions = &mut files[at.file.0 as usize].functions;
            if let Ok(index) =
                functions.binary_search_by(|known| (known.line, &*known.name).cmp(&(at.line, name)))
            {
                (functions[index].count, functions[index].is_hit) = (sum.count, true);
            }
        }
        for decoded in branches::find(symbols, executed, within) {
            for (file, branch) in decoded.branches {
                if line_mut(&mut files, SourceLine { file, line: branch.line }).is_some() {
                    files[file.0 as usize].branches.push(branch);
                }
            }
            for (file, instructions) in decoded.instructions {
                files[file.0 as usize].instructions.push(instructions);
            }
        }
        files.par_iter_mut().for_each(FileCoverage::sort_machine_code);
        files.retain(|file| !file.lines.is_empty());
        Self { files }
    }
}

fn line_mut(files: &mut [FileCoverage], at: SourceLine) -> Option<&mut LineCoverage> {
    let lines = &mut files[at.file.0 as usize].lines;
    lines.binary_search_by_key(&at.line, |known| known.line).ok().map(|index| &mut lines[index])
}
