//! A selection's modules, for those who look names up in them.

use coverage_db::{Counts, Module};
use symbols::{ModuleFile, SearchOptions};

use crate::analysis::ModuleFiles;
use crate::{Error, Resources, Selection};

pub struct ExecutedModule {
    pub module: Module,
    pub counts: Counts,
    pub file: ModuleFile,
    /// Finds its debug info.
    pub search: SearchOptions,
}

impl Selection {
    pub fn modules(&self) -> impl Iterator<Item = &Module> {
        self.modules.iter().map(|selected| &selected.module)
    }

    /// With the kernel's debug info only if that is at hand.
    pub fn executed_modules(&self, resources: &Resources) -> Result<Vec<ExecutedModule>, Error> {
        let files = ModuleFiles::find(self, resources, false).modules;
        let modules = self.modules().cloned().zip(self.counts()?).zip(files);
        Ok(modules
            .map(|((module, counts), (file, search))| ExecutedModule { module, counts, file, search })
            .collect())
    }
}
