//! Which part of a database a command reads.
//!
//! Runs, phases, rings, contexts, processes and modules pick whole records, and need no symbols.
//! Functions and source paths pick code within modules, which [`crate::analysis`] does later. Values of
//! one option are united, and options are intersected.

mod modules;
mod records;
mod runs;
mod sources;

use std::collections::BTreeMap;
use std::path::PathBuf;

use coverage_db::{Context, Counts, Database, Instruction, Kernel, Module, ModuleId, Record, Ring, Run};
use rayon::prelude::*;

pub(crate) use self::modules::normalised;
pub use self::runs::choose as choose_runs;
pub(crate) use self::sources::SourceFilter;
pub use self::sources::SourcePatterns;
use crate::Error;

/// The selection options as the user gave them.
#[derive(Clone, Debug, Default)]
pub struct Criteria {
    /// Numbers, names or `all`. None means the latest.
    pub runs: Vec<String>,
    /// Names or `all`. None means all but `boot`.
    pub phases: Vec<String>,
    pub rings: Vec<Ring>,
    pub contexts: Vec<Context>,
    /// Names or pids.
    pub processes: Vec<String>,
    pub cr3s: Vec<u64>,
    /// Paths or names.
    pub modules: Vec<PathBuf>,
    pub functions: Vec<String>,
    pub sources: SourcePatterns,
}

impl Criteria {
    /// As a command line would give them, but for the runs.
    pub(crate) fn options(&self) -> Vec<String> {
        let lists: [(_, Vec<String>); 9] = [
            ("phase", self.phases.clone()),
            ("ring", self.rings.iter().map(|&ring| ring_name(ring).to_owned()).collect()),
            ("context", self.contexts.iter().map(|&context| context_name(context).to_owned()).collect()),
            ("process", self.processes.clone()),
            ("cr3", self.cr3s.iter().map(|cr3| format!("{cr3:#x}")).collect()),
            ("module", self.modules.iter().map(|path| path.display().to_string()).collect()),
            ("function", self.functions.clone()),
            ("include", self.sources.includes.clone()),
            ("exclude", self.sources.excludes.clone()),
        ];
        let words =
            |(option, values): (_, Vec<_>)| values.into_iter().map(move |it| format!("--{option} {it}"));
        lists.into_iter().flat_map(words).collect()
    }
}

pub struct Selection {
    pub(crate) database: Database,
    pub(crate) criteria: Criteria,
    /// Each has only its selected records, and at least one.
    pub(crate) runs: Vec<SelectedRun>,
    /// Those of the selected records. The same code in several runs is one module.
    pub(crate) modules: Vec<SelectedModule>,
}

pub(crate) struct SelectedRun {
    pub(crate) run: Run,
    pub(crate) records: Vec<Record>,
    pub(crate) modules: BTreeMap<ModuleId, ModulePlace>,
}

/// Where a run's module is in the selection.
pub(crate) struct ModulePlace {
    pub(crate) index: usize,
    /// For each of its sections, the number that the selection's module has for it.
    sections: Vec<u16>,
}

impl ModulePlace {
    pub(crate) fn section(&self, in_run: u16) -> u16 {
        self.sections.get(usize::from(in_run)).copied().unwrap_or(0)
    }
}

pub(crate) struct SelectedModule {
    pub(crate) module: Module,
    /// That of the first run which has the module, and its build id.
    pub(crate) kernel: (Kernel, Option<String>),
}

impl Selection {
    pub fn new(database: Database, criteria: Criteria) -> Result<Selection, Error> {
        let numbers = runs::choose(&database, &criteria.runs)?;
        let runs: Vec<Run> =
            numbers.into_par_iter().map(|number| database.run(number)).collect::<Result<_, _>>()?;
        let chosen = records::choose(&runs, &criteria)?;
        let mut selection = Selection { database, criteria, runs: Vec::new(), modules: Vec::new() };
        for (run, records) in runs.into_iter().zip(chosen).filter(|(_, records)| !records.is_empty()) {
            let mut modules = BTreeMap::new();
            for record in &records {
                modules.entry(record.module).or_insert_with(|| selection.place(&run, record.module));
            }
            selection.runs.push(SelectedRun { run, records, modules });
        }
        Ok(selection)
    }

    /// What the selected runs could not measure exactly.
    pub fn gaps(&self) -> Vec<String> {
        let of_run =
            |run: &Run| run.info.gaps.iter().map(|gap| format!("run {}: {gap}", run.number)).collect();
        self.runs.iter().flat_map(|selected| -> Vec<_> { of_run(&selected.run) }).collect()
    }

    /// The database and the criteria, if they name one run and that is recorded.
    pub fn of_recording(&self) -> Option<(Database, Criteria)> {
        let [SelectedRun { run, .. }] = &self.runs[..] else { return None };
        let criteria = Criteria { runs: vec![run.number.to_string()], ..self.criteria.clone() };
        run.info.recording.map(|_| (self.database.clone(), criteria))
    }

    /// The name of the selected runs, if they have one in common.
    pub fn name(&self) -> Option<&str> {
        let name = self.runs.first()?.run.info.name.as_deref();
        name.filter(|_| self.runs.iter().all(|selected| selected.run.info.name.as_deref() == name))
    }

    /// Whether only part of a module may be selected.
    pub fn picks_code(&self) -> bool {
        !self.criteria.functions.is_empty() || !self.criteria.sources.is_empty()
    }

    /// For each module, the sum of its selected records.
    pub(crate) fn counts(&self) -> Result<Vec<Counts>, Error> {
        self.counts_where(|_, _| true)
    }

    /// The same, of the records that `wanted` accepts.
    pub(crate) fn counts_where(
        &self,
        wanted: impl Fn(&Run, &Record) -> bool + Sync,
    ) -> Result<Vec<Counts>, Error> {
        let none = || vec![Counts::default(); self.modules.len()];
        let add = |sum: &mut Counts, mut rows: Vec<Instruction>| {
            rows.append(&mut std::mem::take(sum).into_rows());
            *sum = Counts::new(rows);
        };
        let of_run = |mut sums: Vec<Counts>, selected: &SelectedRun| {
            let mut records =
                selected.records.iter().filter(|record| wanted(&selected.run, record)).peekable();
            if records.peek().is_none() {
                return Ok(sums);
            }
            for (id, counts) in selected.run.counts(records)? {
                let place = &selected.modules[&id];
                let mut rows = counts.into_rows();
                rows.iter_mut().for_each(|row| row.section = place.section(row.section));
                add(&mut sums[place.index], rows);
            }
            Ok(sums)
        };
        self.runs.par_iter().try_fold(none, of_run).try_reduce(none, |mut sums, others| {
            sums.iter_mut().zip(others).for_each(|(sum, other)| add(sum, other.into_rows()));
            Ok(sums)
        })
    }

    fn place(&mut self, run: &Run, id: ModuleId) -> ModulePlace {
        let module = &run.modules[&id];
        let known = self.modules.iter().position(|known| known.module.is_same_code(module));
        let index = known.unwrap_or_else(|| {
            let kernel = run.modules.values().find(|module| module.kind == coverage_db::ModuleKind::Kernel);
            let kernel = (run.info.kernel.clone(), kernel.and_then(|kernel| kernel.build_id.clone()));
            self.modules.push(SelectedModule { module: module.clone(), kernel });
            self.modules.len() - 1
        });
        // A run of a disk may have had no copy.
        let content = &mut self.modules[index].module.content;
        *content = content.or(module.content);
        let names = &mut self.modules[index].module.sections;
        let number = |(own, name): (usize, &String)| {
            let found =
                if names.get(own) == Some(name) { Some(own) } else { names.iter().position(|n| n == name) };
            let position = found.unwrap_or_else(|| {
                names.push(name.clone());
                names.len() - 1
            });
            u16::try_from(position).unwrap_or(u16::MAX)
        };
        ModulePlace { index, sections: module.sections.iter().enumerate().map(number).collect() }
    }
}

pub(crate) fn ring_name(ring: Ring) -> &'static str {
    match ring {
        Ring::User => "user",
        Ring::Kernel => "kernel",
    }
}

pub(crate) fn context_name(context: Context) -> &'static str {
    match context {
        Context::Task => "task",
        Context::Interrupt => "interrupt",
    }
}
