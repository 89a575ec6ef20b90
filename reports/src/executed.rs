//! A selection's modules, for those who look names up in them.

use std::collections::BTreeSet;

use coverage_db::{Counts, Instruction, Module, Ring, TableKey};
use symbols::{ElfLayout, ModuleFile, SearchOptions};

use crate::analysis::{Analysis, Code, Depth, ModuleFiles};
use crate::{Error, Resources, Selection};

pub struct ExecutedModule {
    pub module: Module,
    pub counts: Counts,
    pub file: ModuleFile,
    /// Finds its debug info.
    pub search: SearchOptions,
}

/// An execution is selected if it is of one of the rows, and counts in one of the tables.
pub struct SelectedCode {
    pub module: Module,
    pub tables: BTreeSet<TableKey>,
    /// Only a bare kernel's code can have run in both.
    pub rings: BTreeSet<Ring>,
    /// By section and address.
    pub rows: Vec<Instruction>,
}

impl Selection {
    /// For a selection of one run.
    pub fn code(&self, resources: &Resources) -> Result<Vec<SelectedCode>, Error> {
        let records_of = |index| {
            self.runs.iter().flat_map(move |run| {
                run.records.iter().filter(move |record| run.modules[&record.module].index == index)
            })
        };
        let describe = |(index, code): (usize, Code)| SelectedCode {
            module: code.module.clone(),
            tables: records_of(index)
                .map(|it| TableKey { space: it.space, phase: it.phase, context: it.context })
                .collect(),
            rings: records_of(index).map(|it| it.ring).collect(),
            rows: code.rows,
        };
        Ok(selected_code(self, resources)?.into_iter().map(describe).collect())
    }

    pub fn modules(&self) -> impl Iterator<Item = &Module> {
        self.modules.iter().map(|selected| &selected.module)
    }

    /// Without `download`, the kernel has its debug info only if that is at hand.
    pub fn executed_modules(
        &self,
        resources: &Resources,
        download: bool,
    ) -> Result<Vec<ExecutedModule>, Error> {
        let files = ModuleFiles::find(self, resources, download).modules;
        let modules = self.modules().cloned().zip(self.counts()?).zip(files);
        Ok(modules
            .map(|((module, counts), (file, search))| ExecutedModule { module, counts, file, search })
            .collect())
    }
}

/// Each module with its index in the selection, by name.
pub(crate) fn selected_code<'a>(
    selection: &'a Selection,
    resources: &Resources,
) -> Result<Vec<(usize, Code<'a>)>, Error> {
    let mut modules: Vec<_> = if selection.picks_code() {
        let analysis = Analysis::new(selection, resources, Depth::Lines, false)?;
        analysis.explain(resources, |module| module.is_selected());
        analysis.modules.into_iter().map(|module| module.code).enumerate().collect()
    } else {
        let modules = selection.modules.iter().zip(selection.counts()?);
        let no_layout = ElfLayout::default();
        modules
            .map(|(it, counts)| Code::new(&it.module, counts.into_rows(), &no_layout))
            .enumerate()
            .collect()
    };
    modules.sort_by_key(|(_, code)| &code.module.name);
    Ok(modules)
}
