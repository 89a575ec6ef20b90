//! What names mean among the modules that the fault-free run executed.
//!
//! A name must belong to one module. The selection's modules are asked first, so that `--module` and
//! `--process` settle which. Debug info is read only as far as a question needs.

mod places;
mod variables;

use std::hash::Hash;
use std::path::PathBuf;
use std::sync::{Mutex, OnceLock};

use coverage_db::{Database, Module, ModuleKind};
use guest::linux::Location;
use guest::moments::Place;
use guest::session::is_own_init;
use rayon::prelude::*;
use reports::{Criteria, ExecutedModule, Resources, Selection};
use rustc_hash::FxHashMap;
use symbols::{Extent, Symbols, demangle};

use crate::cell::Cell;
use crate::moment::PlaceName;
use crate::{Error, refuse};

pub struct Names {
    database: Database,
    /// They select all of the run.
    whole: Criteria,
    modules: Vec<Known>,
    /// As `--process` gave them.
    processes: Vec<String>,
    places: Memo<(PlaceName, bool), Place>,
    variables: Memo<String, Cell>,
}

/// A list of faults asks for the same few names again and again.
struct Memo<Key, Value>(Mutex<FxHashMap<Key, Value>>);

impl<Key: Hash + Eq, Value: Clone> Memo<Key, Value> {
    fn new() -> Self {
        Self(Mutex::default())
    }

    fn recall(&self, key: Key, find: impl FnOnce() -> Result<Value, Error>) -> Result<Value, Error> {
        let known = || self.0.lock().expect("nothing panics while it holds the lock");
        if let Some(value) = known().get(&key) {
            return Ok(value.clone());
        }
        find().inspect(|value| drop(known().insert(key, value.clone())))
    }
}

struct Known {
    executed: ExecutedModule,
    is_selected: bool,
    /// Only what the symbol table says.
    table: OnceLock<Symbols>,
    whole: OnceLock<Symbols>,
}

/// Where in the source an instruction is, as far as that is known.
#[derive(Debug, Clone, Default)]
pub struct SourcePlace {
    pub function: Option<String>,
    pub line: Option<(PathBuf, u32)>,
}

impl Known {
    fn module(&self) -> &Module {
        &self.executed.module
    }

    fn load(&self, extent: Extent) -> Symbols {
        Symbols::load(&self.executed.file, &self.executed.search, extent)
    }

    fn table(&self) -> &Symbols {
        self.table.get_or_init(|| self.load(Extent::FunctionsAround(&[])))
    }

    fn whole(&self) -> &Symbols {
        self.whole.get_or_init(|| self.load(Extent::Whole))
    }

    fn is_kernel(&self) -> bool {
        matches!(self.module().kind, ModuleKind::Kernel | ModuleKind::KernelModule)
            && !self.module().is_bare_kernel()
    }

    /// The symbols give each section of a `.ko` addresses of its own.
    fn symbol_address(&self, section: Option<&str>, address: u64) -> Option<u64> {
        let start = section.map_or(Some(0), |name| Some(self.table().layout.section_named(name)?.address))?;
        Some(start.wrapping_add(address))
    }
}

impl Names {
    /// Of `criteria`, only the run, modules and processes count.
    pub fn new(database: Database, criteria: &Criteria, resources: &Resources) -> Result<Self, Error> {
        let (modules, processes) = (criteria.modules.clone(), criteria.processes.clone());
        let whole = Criteria { runs: criteria.runs.clone(), ..Criteria::default() };
        let chosen = Criteria { modules, processes: processes.clone(), ..whole.clone() };
        let chosen = Selection::new(database.clone(), chosen)?;
        let all = Selection::new(database.clone(), whole.clone())?.executed_modules(resources, false)?;
        let know = |executed: ExecutedModule| Known {
            is_selected: chosen.modules().any(|module| module.is_same_code(&executed.module)),
            executed,
            table: OnceLock::new(),
            whole: OnceLock::new(),
        };
        let modules = all.into_iter().filter(|executed| !is_own_init(&executed.file)).map(know).collect();
        Ok(Self { database, whole, modules, processes, places: Memo::new(), variables: Memo::new() })
    }

    /// In their order.
    pub fn source_places(&self, locations: &[&Location]) -> Vec<SourcePlace> {
        let mut places = vec![SourcePlace::default(); locations.len()];
        for known in &self.modules {
            let own =
                (0..locations.len()).filter(|&index| locations[index].module.is_same_code(known.module()));
            let address_of = |it: &Location| known.symbol_address(it.section.as_deref(), it.address);
            let mut wanted: Vec<_> =
                own.filter_map(|index| Some((address_of(locations[index])?, index))).collect();
            if wanted.is_empty() {
                continue;
            }
            wanted.sort_unstable();
            let addresses: Vec<_> = wanted.iter().map(|&(address, _)| address).collect();
            let around = OnceLock::new();
            let symbols = known
                .whole
                .get()
                .unwrap_or_else(|| around.get_or_init(|| known.load(Extent::LinesAround(&addresses))));
            for (address, index) in wanted {
                places[index] = SourcePlace {
                    function: symbols
                        .function_at(address)
                        .map(|it| demangle(&symbols.functions[it].name).into()),
                    line: symbols
                        .line_at(address)
                        .map(|it| (symbols.files[it.file.0 as usize].path.clone(), it.line)),
                };
            }
        }
        places
    }

    /// Whether the symbols say that it lies in a function, but not at its entry.
    pub(crate) fn is_past_entry(&self, location: &Location) -> bool {
        let known = self.modules.iter().find(|known| known.module().is_same_code(&location.module));
        let is_past = |known: &Known| {
            let address = known.symbol_address(location.section.as_deref(), location.address)?;
            Some(known.table().functions[known.table().function_at(address)?].entry != address)
        };
        known.and_then(is_past).unwrap_or(false)
    }

    /// The one module of which `find` has something to say, if any.
    fn only<T: Send>(
        &self,
        name: &str,
        find: impl Fn(&Known) -> Option<T> + Sync,
    ) -> Result<Option<(&Known, T)>, Error> {
        for is_selected in [true, false] {
            let asked = self.modules.par_iter().filter(|known| known.is_selected == is_selected);
            let mut found: Vec<_> = asked.filter_map(|known| Some((known, find(known)?))).collect();
            if found.len() > 1 {
                let modules: Vec<_> = found.iter().map(|(known, _)| &*known.module().name).collect();
                refuse!(
                    "several modules have {name}: {}; pick one with --module or --process",
                    modules.join(", ")
                );
            } else if !found.is_empty() {
                return Ok(found.pop());
            }
        }
        Ok(None)
    }

    /// As [`only`](Self::only), but asks the kernel last: its debug info is large, may or may not be at hand,
    /// and has every common name.
    fn only_in_debug_info<T: Send>(
        &self,
        name: &str,
        find: impl Fn(&Known) -> Option<T> + Sync,
    ) -> Result<Option<(&Known, T)>, Error> {
        let kernel_first = self.modules.iter().all(|known| known.is_kernel() || !known.is_selected);
        let among = |kernel| self.only(name, |known| (known.is_kernel() == kernel).then(|| find(known))?);
        among(kernel_first)?.map_or_else(|| among(!kernel_first), |found| Ok(Some(found)))
    }

    /// The end of a message that says a name was not found.
    fn advice(&self) -> String {
        let lacking = self.modules.iter().filter(|known| known.is_selected && known.table().advice.is_some());
        let mut names: Vec<_> =
            lacking.filter(|it| !it.is_kernel()).map(|it| &*it.module().name).take(8).collect();
        let kernel = self.modules.iter().find(|known| known.module().kind == ModuleKind::Kernel);
        if kernel.is_some_and(|kernel| kernel.table().advice.is_some()) {
            names.push("the kernel (`ringcov kernel fetch` gets it)");
        }
        if names.is_empty() {
            String::new()
        } else {
            format!(". There is no debug info for {}", names.join(", "))
        }
    }
}
