//! A selection's counts beside their symbols, cut to the selected functions and source files.
//!
//! Debug info is costly to fetch and to read, so each command says how much of it it needs.

mod changed;
mod code;
mod files;
mod totals;

use std::ops::Range;
use std::path::PathBuf;

use coverage_db::{Counts, ModuleKind};
use rayon::prelude::*;
use symbols::{Extent, ModuleFile, SearchOptions, Symbols};

pub(crate) use self::changed::flag_changed_sources;
pub(crate) use self::code::Code;
pub use self::files::{KernelFiles, KernelRequest, Notice, Resources};
pub(crate) use self::files::{ModuleFiles, is_from_kernel};
pub(crate) use self::totals::record_totals;
use crate::Error;
use crate::coverage::Executed;
use crate::selection::{Selection, SourceFilter};

/// One line for the kernel, its modules and its vDSO.
const KERNEL_ADVICE: &str = "No debug info for the kernel is at hand: `ringcov kernel fetch` gets that of a \
                             packaged kernel, and --debug-dir finds your own.";

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Depth {
    /// The functions that ran.
    Functions,
    /// Also their lines and inlined calls.
    Lines,
    /// Also all code that never ran.
    Whole,
}

pub(crate) struct Analysis<'a> {
    /// In the selection's order.
    pub(crate) modules: Vec<Analysed<'a>>,
    pub(crate) kernel_sources: Vec<PathBuf>,
}

pub(crate) struct Analysed<'a> {
    /// Only what is selected.
    pub(crate) code: Code<'a>,
    pub(crate) symbols: Symbols,
    /// All that the selected records executed: a line or function can count an instruction outside it.
    pub(crate) executed: Vec<Executed>,
    /// The code of the selected functions, if any are named; sorted and disjoint.
    pub(crate) within: Option<Vec<Range<u64>>>,
    /// Which of the symbols' files are selected, and whether code without one is; `None` if all are.
    sources: Option<(Vec<bool>, bool)>,
}

impl<'a> Analysis<'a> {
    pub(crate) fn new(
        selection: &'a Selection,
        resources: &Resources,
        depth: Depth,
        download: bool,
    ) -> Result<Analysis<'a>, Error> {
        let depth = if selection.picks_code() { depth.max(Depth::Lines) } else { depth };
        let download = download || !selection.criteria.sources.is_empty();
        let mut analysis = Self::load(selection, resources, depth, download)?;
        let names = &selection.criteria.functions;
        // It may be an inlined function in a unit that never ran.
        if analysis.pick_functions(names).is_err() {
            if depth != Depth::Whole {
                analysis.modules.clear();
                analysis = Self::load(selection, resources, Depth::Whole, download)?;
            }
            analysis.pick_functions(names).inspect_err(|_| analysis.explain(resources, |_| true))?;
        }
        analysis.pick_sources(selection).inspect_err(|_| analysis.explain(resources, |_| true))?;
        if selection.picks_code() {
            analysis.modules.par_iter_mut().for_each(Analysed::drop_unselected);
        }
        Ok(analysis)
    }

    /// Passes on the warnings of all modules, and the advice of those that `lacks_detail` accepts.
    pub(crate) fn explain(&self, resources: &Resources, lacks_detail: impl Fn(&Analysed) -> bool) {
        for module in &self.modules {
            module.symbols.warnings.iter().cloned().map(Notice::Warning).for_each(resources.notify);
            module
                .symbols
                .advice
                .clone()
                .filter(|_| lacks_detail(module))
                .into_iter()
                .map(Notice::Advice)
                .for_each(resources.notify);
        }
    }

    /// What names of sources are relative to: the top of the repository around the working directory,
    /// or else that directory, and the kernels' sources.
    pub(crate) fn source_roots(&self) -> Vec<PathBuf> {
        let repository = std::env::current_dir().map(|here| {
            here.ancestors().find(|folder| folder.join(".git").exists()).unwrap_or(&here).to_owned()
        });
        let kernels = self.kernel_sources.iter().filter_map(|root| root.canonicalize().ok());
        repository.into_iter().chain(kernels).collect()
    }

    fn load(
        selection: &'a Selection,
        resources: &Resources,
        depth: Depth,
        download: bool,
    ) -> Result<Self, Error> {
        (resources.notify)(Notice::Step("Reading counts"));
        let counts = selection.counts()?;
        let ModuleFiles { modules, kernel_sources } = ModuleFiles::find(selection, resources, download);
        (resources.notify)(Notice::Step("Reading debug info"));
        let load = |(index, (counts, (file, search))): (usize, (Counts, (ModuleFile, SearchOptions)))| {
            let module = &selection.modules[index].module;
            let addresses: Vec<_> = counts.rows().iter().map(|row| row.address).collect();
            let extent = match depth {
                // Its addresses depend on its layout, which is not known yet. It is small.
                _ if module.kind == ModuleKind::KernelModule => Extent::Whole,
                Depth::Functions => Extent::FunctionsAround(&addresses),
                Depth::Lines => Extent::LinesAround(&addresses),
                Depth::Whole => Extent::Whole,
            };
            let mut symbols = Symbols::load(&file, &search, extent);
            symbols.advice.take_if(|_| module.name == resources.init);
            if symbols.advice.is_some() && is_from_kernel(module) && search.kernel_debug_files.is_empty() {
                symbols.advice = Some(KERNEL_ADVICE.to_owned());
            }
            let code =
                Code::new(module, counts.into_rows(), &symbols.layout).compared_with(file.image.as_deref());
            Analysed { executed: code.executed(), code, symbols, within: None, sources: None }
        };
        let modules = counts.into_par_iter().zip(modules).enumerate().with_max_len(1).map(load).collect();
        Ok(Analysis { modules, kernel_sources })
    }

    fn pick_functions(&mut self, names: &[String]) -> Result<(), Error> {
        self.modules.iter_mut().for_each(|module| module.within = (!names.is_empty()).then(Vec::new));
        for name in names {
            let add = |module: &mut Analysed| {
                let ranges = module.symbols.ranges_of(name);
                let found = ranges.len();
                module.within = Some(united([module.within.take().unwrap_or_default(), ranges].concat()));
                found
            };
            if self.modules.par_iter_mut().map(add).sum::<usize>() == 0 {
                let functions = self.modules.iter().flat_map(|module| &module.symbols.functions);
                let known = functions.map(|function| symbols::demangle(&function.name).into_owned());
                return Err(Error::no_match("function", name, "functions", known));
            }
        }
        Ok(())
    }

    fn pick_sources(&mut self, selection: &Selection) -> Result<(), Error> {
        if selection.criteria.sources.is_empty() {
            return Ok(());
        }
        let files = self.modules.iter().flat_map(|module| &module.symbols.files);
        let files: Vec<_> = files.map(|file| file.path.as_path()).collect();
        let roots: Vec<_> = std::env::current_dir().into_iter().chain(self.kernel_sources.clone()).collect();
        let filter: SourceFilter = selection.criteria.sources.resolve(&files, &roots)?;
        for module in &mut self.modules {
            let accepted = module.symbols.files.iter().map(|file| filter.accepts(Some(&file.path))).collect();
            module.sources = Some((accepted, filter.accepts(None)));
        }
        Ok(())
    }
}

impl Analysed<'_> {
    /// Whether the instruction at an address of the symbols is selected.
    pub(crate) fn selects(&self, address: u64) -> bool {
        self.is_within(address)
            && (self.sources.is_none()
                || self.selects_file(self.symbols.line_at(address).map(|line| line.file)))
    }

    pub(crate) fn is_within(&self, address: u64) -> bool {
        self.within.as_ref().is_none_or(|ranges| {
            ranges
                .get(ranges.partition_point(|range| range.end <= address))
                .is_some_and(|it| it.start <= address)
        })
    }

    pub(crate) fn selects_file(&self, file: Option<symbols::FileId>) -> bool {
        self.sources
            .as_ref()
            .is_none_or(|(files, without)| file.map_or(*without, |file| files[file.0 as usize]))
    }

    /// Whether any of the module is selected, executed or not.
    pub(crate) fn is_selected(&self) -> bool {
        self.within.as_ref().is_none_or(|ranges| !ranges.is_empty())
            && self.sources.as_ref().is_none_or(|(files, without)| *without || files.contains(&true))
    }

    fn drop_unselected(&mut self) {
        let mut rows = std::mem::take(&mut self.code.rows);
        rows.retain(|row| self.selects(self.code.symbol_address(row.section, row.address)));
        self.code.rows = rows;
    }
}

/// Sorted and disjoint.
pub(crate) fn united(mut ranges: Vec<Range<u64>>) -> Vec<Range<u64>> {
    ranges.sort_by_key(|range| range.start);
    ranges.dedup_by(|next, kept| {
        let overlaps = next.start <= kept.end;
        if overlaps {
            kept.end = kept.end.max(next.end);
        }
        overlaps
    });
    ranges
}
