//! Puts a module's symbols together from the best that can be found: debug info for the code that it
//! describes, and a symbol table for the rest.

use rayon::prelude::*;

use crate::dwarf::{self, DebugInfo};
use crate::elf_file::ElfFile;
use crate::ranges::RangeSet;
use crate::search::{self, Search, hexadecimal};
use crate::sources::Sources;
use crate::table::{SymbolTable, owners_of};
use crate::{ElfError, Extent, Function, ModuleFile, SearchOptions, Symbols, Unit};

/// The file with a module's debug info, if that is not its own.
pub fn separate_debug_file(module: &ModuleFile, options: &SearchOptions) -> Option<std::path::PathBuf> {
    let image = checked_image(module, &mut Vec::new());
    let build_id = module.build_id.as_deref().or_else(|| image.as_ref()?.layout.build_id.as_deref());
    let found = Search::new(&module.name, options).debug_file(image.as_ref(), build_id)?;
    (!image.is_some_and(|image| image.has_dwarf())).then_some(found.path)
}

impl Symbols {
    /// Finds and reads what there is: debug info, else a symbol table, else nothing.
    pub fn load(module: &ModuleFile, options: &SearchOptions, extent: Extent) -> Self {
        let mut search = Search::new(&module.name, options);
        let image = checked_image(module, &mut search.warnings);
        let build_id = module.build_id.as_deref().or_else(|| image.as_ref()?.layout.build_id.as_deref());
        let debug_file = search.debug_file(image.as_ref(), build_id);
        let supplement = debug_file.as_ref().and_then(|file| search.supplement(file));
        let mut warnings = search.warnings;

        let files: Vec<_> = [&image, &debug_file, &search.without_dwarf].into_iter().flatten().collect();
        let layout = files.first().map(|file| file.layout.clone()).unwrap_or_default();
        let code = files.first().filter(|file| file.holds_code()).map(|file| file.bytes.clone());
        let mut table = SymbolTable::read(&files, &layout);
        if let Some(image) = image.as_ref().filter(|_| module.name == "[kernel]" && table.symbols.is_empty())
        {
            table = SymbolTable::of_kernel(image);
        }

        let mut info = DebugInfo::default();
        if let Some(file) = &debug_file {
            let (module, supplement) = (&*module.name, supplement.as_ref());
            match dwarf::read(&dwarf::Request {
                module,
                file,
                supplement,
                layout: &layout,
                table: &table,
                options,
                extent,
            }) {
                Ok(read) => info = read,
                Err(error) => {
                    warnings.push(format!("the debug info in {} is not used: {error}", file.path.display()))
                }
            }
        }
        let DebugInfo { mut units, mut spans, paths, warnings: more_warnings } = info;
        warnings.extend(more_warnings);

        let is_packaged = debug_file.as_ref().is_some_and(|file| search::is_packaged(&file.path, options));
        let (sources, ids) = Sources::new(&module.name, options, is_packaged).resolve(&paths);
        units
            .par_iter_mut()
            .for_each(|unit| unit.lines_mut().for_each(|at| at.file = ids[at.file.0 as usize]));
        spans.iter_mut().for_each(|span| span.line.file = ids[span.line.file.0 as usize]);

        let SymbolTable { symbols: aliases, functions, is_whole, .. } = table;
        let functions = all_functions(&units, functions);
        let is_file = !files.is_empty() || build_id.is_some();
        Self {
            name: module.name.clone(),
            files: sources,
            owners: owners_of(&functions),
            functions,
            lists_all_functions: is_whole || !units.is_empty(),
            units,
            spans,
            aliases,
            warnings,
            advice: (is_file && debug_file.is_none())
                .then(|| advice(&module.name, build_id, image.is_some(), options)),
            layout,
            image: code,
        }
    }
}

pub(crate) fn checked_image(module: &ModuleFile, warnings: &mut Vec<String>) -> Option<ElfFile> {
    let name = &module.name;
    let image = match ElfFile::new(name.into(), module.image.clone()?) {
        Ok(image) => image,
        // Any file can be mapped and run.
        Err(ElfError::NotElf) => return None,
        Err(error) => {
            warnings.push(format!("{name} is {error}"));
            return None;
        }
    };
    if let Some(expected) = &module.build_id
        && image.layout.build_id.as_ref() != Some(expected)
    {
        let expected = hexadecimal(expected);
        warnings.push(format!(
            "the file for {name} is not used: it is not the one that ran (build id {expected})"
        ));
        return None;
    }
    if let Err(error) = image.object() {
        warnings.push(format!("{name} is {error}, so its own symbols and debug info cannot be read"));
    }
    Some(image)
}

/// The units' functions, and those of the symbol table that lie elsewhere.
fn all_functions(units: &[Unit], from_symbols: Vec<Function>) -> Vec<Function> {
    let mut functions = Vec::new();
    for unit in units {
        for copy in unit.copies.iter().filter(|copy| copy.caller.is_none()) {
            let source = &unit.functions[copy.function];
            if !source.name.is_empty() {
                functions.push(Function {
                    name: source.name.clone(),
                    declared_at: source.declared_at,
                    entry: copy.entry,
                    ranges: unit.code_of(copy).collect(),
                    is_continuation: copy.is_continuation,
                });
            }
        }
    }
    let described: RangeSet = functions.iter().flat_map(|function| function.ranges.iter().cloned()).collect();
    functions.extend(from_symbols.into_iter().filter(|function| !described.contains(function.entry)));
    functions.sort_by_key(|function| function.entry);

    // Each unit that uses an inline function or a template describes the one copy that was kept.
    let mut distinct: Vec<Function> = Vec::with_capacity(functions.len());
    for function in functions {
        let mut same_entry = distinct.iter().rev().take_while(|kept| kept.entry == function.entry);
        if !same_entry.any(|kept| kept.name == function.name) {
            distinct.push(function);
        }
    }
    distinct
}

fn advice(module: &str, build_id: Option<&[u8]>, has_file: bool, options: &SearchOptions) -> String {
    let remedy = if module.starts_with('[') {
        "install the kernel's debug package or pass --debug-dir"
    } else if !has_file {
        "its file is not at hand, so pass --sysroot or --debug-dir, or set DEBUGINFOD_URLS"
    } else if !search::is_packaged(module.as_ref(), options) {
        "build it with -g or pass --debug-dir"
    } else if options.debuginfod_urls.is_empty() {
        "install its -dbgsym or -dbg package, set DEBUGINFOD_URLS or pass --debug-dir"
    } else {
        "install its -dbgsym or -dbg package or pass --debug-dir"
    };
    let build_id = build_id.map(|id| format!(" (build id {})", hexadecimal(id))).unwrap_or_default();
    format!("No debug info for {module}{build_id}: {remedy}.")
}
