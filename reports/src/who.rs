//! Which runs, phases and processes executed a line or a function.
//!
//! Each row has the count that a report on just that process and phase would give. Only the debug info
//! of code that ran is read, unless the place is not in it.

use std::collections::{BTreeMap, BTreeSet};
use std::convert::Infallible;
use std::path::{Path, PathBuf};
use std::str::FromStr;

use coverage_db::{Instruction, ModuleId, PhaseId};
use rayon::prelude::*;
use rustc_hash::FxHashMap;
use symbols::{FileId, SourceLine};

use crate::analysis::{Analysed, Analysis, Depth};
use crate::coverage::{Executed, Probe};
use crate::selection::{SelectedRun, normalised};
use crate::text::printable;
use crate::{Cell, Error, Notice, Resources, Selection, Table};

#[derive(Clone, Debug)]
pub enum Place {
    Line(PathBuf, u32),
    Function(String),
}

impl FromStr for Place {
    type Err = Infallible;

    fn from_str(text: &str) -> Result<Self, Infallible> {
        let line =
            text.rsplit_once(':').and_then(|(file, line)| Some(Self::Line(file.into(), line.parse().ok()?)));
        Ok(line.unwrap_or_else(|| Self::Function(text.to_owned())))
    }
}

pub fn who(selection: &Selection, place: &Place, resources: &Resources) -> Result<Table, Error> {
    let mut analysis = Analysis::new(selection, resources, Depth::Lines, false)?;
    let mut probes = probes(&analysis, place);
    if probes.is_err() {
        let download = matches!(place, Place::Line(file, _) if !file.exists());
        analysis.modules.clear();
        analysis = Analysis::new(selection, resources, Depth::Whole, download)?;
        probes = self::probes(&analysis, place);
    }
    let is_unknown = match place {
        Place::Line(file, _) => find_file(&analysis, file).is_err(),
        Place::Function(_) => probes.is_err(),
    };
    analysis.explain(resources, |_| is_unknown);
    let probes = probes?;

    let mut table = Table::new(&["run", "phase", "pid", "command", "count"]);
    let mut is_empty = true;
    for selected in &selection.runs {
        for ((phase, pid, command), count) in count_in_run(selected, &analysis, &probes)? {
            table.push([
                Cell::Number(selected.run.number.0.into()),
                Cell::text(&selected.run.phases[&phase]),
                Cell::number(pid),
                Cell::text(command),
                Cell::Count(count),
            ]);
            is_empty = false;
        }
    }
    if is_empty {
        let advice = "Nothing selected executed it. `--run all` and `--phase all` select more.";
        (resources.notify)(Notice::Advice(advice.to_owned()));
    }
    Ok(table)
}

/// A phase, as the first that had its name, and a process's id and command.
type Runner<'a> = (PhaseId, Option<u32>, &'a str);

fn count_in_run<'a>(
    selected: &'a SelectedRun,
    analysis: &Analysis,
    probes: &[Option<Probe>],
) -> Result<BTreeMap<Runner<'a>, u64>, Error> {
    let SelectedRun { run, records, modules } = selected;
    let mut first_with_name = FxHashMap::default();
    for (&id, name) in &run.phases {
        first_with_name.entry(name).or_insert(id);
    }
    let address = |module: ModuleId, row: &Instruction| {
        let place = modules.get(&module)?;
        Some((
            place.index,
            analysis.modules[place.index].code.symbol_address(place.section(row.section), row.address),
        ))
    };
    let is_needed = |module, row: &Instruction| {
        address(module, row)
            .is_some_and(|(index, at)| probes[index].as_ref().is_some_and(|it| it.needs(at, row.length)))
    };
    let mut groups = FxHashMap::<(Runner, usize), Vec<Executed>>::default();
    let records = records.iter().filter(|record| probes[modules[&record.module].index].is_some());
    run.for_each_row(records, is_needed, |record, row| {
        if let Some((index, address)) = address(record.module, &row).filter(|_| row.count > 0) {
            let space = &run.spaces[&record.space];
            let runner = (first_with_name[&run.phases[&record.phase]], space.pid, space.command.as_str());
            let executed = Executed { address, count: row.count, length: row.length, ..Executed::default() };
            groups.entry((runner, index)).or_default().push(executed);
        }
    })?;

    let count = |((runner, index), mut executed): ((Runner<'a>, usize), Vec<Executed>)| {
        executed.sort_by_key(|row| row.address);
        Some((runner, probes[index].as_ref()?.count(&executed)?))
    };
    let mut sums = BTreeMap::new();
    for (runner, count) in groups.into_par_iter().filter_map(count).collect::<Vec<_>>() {
        *sums.entry(runner).or_default() += count;
    }
    Ok(sums)
}

/// One for each module that has the place.
fn probes(analysis: &Analysis, place: &Place) -> Result<Vec<Option<Probe>>, Error> {
    let in_each = |probe: &(dyn Fn(&Analysed) -> Option<Probe> + Sync)| {
        Some(analysis.modules.par_iter().map(probe).collect::<Vec<_>>())
            .filter(|all| all.iter().any(Option::is_some))
    };
    match place {
        Place::Function(name) => {
            let probe = |module: &Analysed| {
                let is_selected = |range: &std::ops::Range<u64>| module.selects(range.start);
                let probe = Probe::of_function(&module.symbols, name, module.within.as_deref())?;
                Some(probe).filter(|_| module.symbols.ranges_of(name).iter().any(is_selected))
            };
            in_each(&probe).ok_or_else(|| {
                let functions = analysis.modules.iter().flat_map(|module| &module.symbols.functions);
                let known = functions.map(|function| symbols::demangle(&function.name).into_owned());
                if analysis.modules.iter().any(|module| !module.symbols.ranges_of(name).is_empty()) {
                    return Error::NoMatch(format!(
                        "the selection, or that of ringcov.toml, leaves out {}",
                        printable(name)
                    ));
                }
                Error::unknown(&printable(name), name, "functions", known)
            })
        }
        Place::Line(file, line) => {
            let path = find_file(analysis, file)?;
            let probe = |module: &Analysed| {
                let at = SourceLine { file: files(module).find(|it| it.1 == path)?.0, line: *line };
                Probe::of_line(&module.symbols, at, module.within.as_deref())
            };
            in_each(&probe).ok_or_else(|| no_code(analysis, path, *line))
        }
    }
}

/// A module's selected source files.
fn files<'a>(module: &'a Analysed) -> impl Iterator<Item = (FileId, &'a Path)> {
    let all = (0..).map(FileId).zip(&module.symbols.files);
    all.filter(|&(id, _)| module.selects_file(Some(id))).map(|(id, file)| (id, file.path.as_path()))
}

/// The path starts at the working directory or the kernel's sources. If no file is there, it is the end of one.
fn find_file<'a>(analysis: &'a Analysis, given: &Path) -> Result<&'a Path, Error> {
    let known: BTreeSet<&Path> = analysis.modules.iter().flat_map(files).map(|(_, path)| path).collect();
    let roots = std::env::current_dir().into_iter().chain(analysis.kernel_sources.iter().cloned());
    let anchored: Vec<_> = roots.map(|root| normalised(&root.join(given))).collect();
    let real: Vec<_> = anchored.iter().filter_map(|path| path.canonicalize().ok()).collect();
    if let Some(found) = anchored.iter().chain(&real).find_map(|path| known.get(path.as_path())) {
        return Ok(found);
    }
    let is_meant = |path: &&Path| match real.first() {
        Some(real) => {
            path.file_name() == given.file_name() && path.canonicalize().is_ok_and(|it| it == *real)
        }
        None => path.ends_with(given),
    };
    let typed = given.to_string_lossy();
    let shown = |path: &&Path| path.display().to_string();
    match known.iter().copied().filter(is_meant).collect::<Vec<_>>()[..] {
        [only] => Ok(only),
        [] => Err(Error::unknown(&printable(&typed), &typed, "source files", known.iter().map(shown))),
        ref several => {
            let list: String =
                several.iter().map(|path| format!("\n  {}", printable(&shown(path)))).collect();
            Err(Error::NoMatch(format!(
                "{} is several files; give more of its path:{list}",
                printable(&typed)
            )))
        }
    }
}

fn no_code(analysis: &Analysis, path: &Path, line: u32) -> Error {
    let lines_in = |module: &Analysed| -> Vec<u32> {
        let Some((file, _)) = files(module).find(|it| it.1 == path) else { return Vec::new() };
        let statements = module.symbols.units.iter().flat_map(|unit| &unit.statements);
        statements
            .filter(|it| it.line.file == file && module.is_within(it.address))
            .map(|it| it.line.line)
            .collect()
    };
    let nearest =
        analysis.modules.iter().flat_map(lines_in).min_by_key(|&other| (other.abs_diff(line), other));
    let remedy = nearest.map(|nearest| format!("; the nearest that has is {nearest}")).unwrap_or_default();
    Error::NoMatch(format!("line {line} of {} has no code{remedy}", printable(&path.to_string_lossy())))
}
