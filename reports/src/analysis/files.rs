//! Finds each selected module's file, and where to look for its debug info.

use std::path::PathBuf;

use coverage_db::{ContentHash, Database, Kernel, Module, ModuleKind};
use rayon::prelude::*;
use symbols::{FileBytes, ModuleFile, SearchOptions};

use crate::selection::Selection;

/// What the command line lends to a report.
pub struct Resources<'a> {
    pub search: SearchOptions,
    /// The guest path of ringcov's own init, whose debug info no user can get.
    pub init: &'a str,
    /// Kernels are found and fetched by a crate that reports do not depend on.
    pub find_kernel: &'a (dyn Fn(&KernelRequest) -> KernelFiles + Sync),
    pub notify: &'a (dyn Fn(Notice) + Sync),
}

pub enum Notice {
    /// What is being done from now on.
    Step(&'static str),
    /// Something is missing from the result, or could not be used.
    Warning(String),
    /// How to get more detail.
    Advice(String),
}

pub struct KernelRequest<'a> {
    pub kernel: &'a Kernel,
    pub build_id: &'a [u8],
    /// As the kernel spells them.
    pub modules: &'a [&'a str],
    /// Whether to fetch debug info and sources, rather than make do with what is at hand.
    pub download: bool,
}

#[derive(Default)]
pub struct KernelFiles {
    /// The ELF file that was booted.
    pub image: Option<PathBuf>,
    pub debug_files: Vec<PathBuf>,
    pub source_dir: Option<PathBuf>,
    pub path_maps: Vec<(PathBuf, PathBuf)>,
}

/// Each module of a selection, in its order, with the options that find its debug info.
pub(crate) struct ModuleFiles {
    pub(crate) modules: Vec<(ModuleFile, SearchOptions)>,
    /// The roots of the kernels' sources.
    pub(crate) kernel_sources: Vec<PathBuf>,
}

pub(crate) fn is_from_kernel(module: &Module) -> bool {
    matches!(module.kind, ModuleKind::Kernel | ModuleKind::KernelModule | ModuleKind::Vdso)
        && !module.is_bare_kernel()
}

impl ModuleFiles {
    pub(crate) fn find(selection: &Selection, resources: &Resources, download: bool) -> ModuleFiles {
        let own_file = |module: &Module| {
            let mut file = ModuleFile {
                name: match module.paths.first().filter(|_| module.is_bare_kernel()) {
                    Some(path) => path.to_string_lossy().into_owned(),
                    None => module.name.clone(),
                },
                build_id: module.build_id.as_deref().map(from_hex),
                image: module
                    .content
                    .and_then(|hash| kept_copy(&selection.database, module, hash, resources)),
            };
            if module.kind == ModuleKind::File && module.content.is_none() {
                let (found, warnings) = symbols::find_program(&file, &resources.search);
                warnings.into_iter().map(Notice::Warning).for_each(resources.notify);
                file.image = found.and_then(|path| FileBytes::map(&path).ok());
            }
            file
        };
        let mut modules: Vec<_> =
            selection.modules.par_iter().map(|it| (own_file(&it.module), resources.search.clone())).collect();

        let mut kernel_sources = Vec::new();
        let mut left: Vec<_> =
            selection.modules.iter().zip(&mut modules).filter(|(it, _)| is_from_kernel(&it.module)).collect();
        while let Some(&(first, _)) = left.first() {
            let group: Vec<_> = left.extract_if(.., |(it, _)| it.kernel == first.kernel).collect();
            let names =
                group.iter().filter_map(|(it, _)| it.module.name.strip_prefix('[')?.strip_suffix(".ko]"));
            // Nearly every program calls the vDSO, which is not worth the kernel's download.
            let is_worth_it = selection.modules.len() == 1
                || group.iter().any(|(it, _)| it.module.kind != ModuleKind::Vdso);
            let found = (resources.find_kernel)(&KernelRequest {
                kernel: &Kernel {
                    image: selection.database.kernel_image(&first.kernel.0),
                    ..first.kernel.0.clone()
                },
                build_id: &first.kernel.1.as_deref().map(from_hex).unwrap_or_default(),
                modules: &names.collect::<Vec<_>>(),
                download: download && is_worth_it,
            });
            for (selected, (file, search)) in group {
                if selected.module.kind == ModuleKind::Kernel && file.image.is_none() {
                    file.image = found.image.as_deref().and_then(|path| FileBytes::map(path).ok());
                }
                search.kernel_debug_files.clone_from(&found.debug_files);
                search.kernel_path_maps.clone_from(&found.path_maps);
            }
            kernel_sources.extend(found.source_dir);
        }
        ModuleFiles { modules, kernel_sources }
    }
}

fn kept_copy(
    database: &Database,
    module: &Module,
    hash: ContentHash,
    resources: &Resources,
) -> Option<FileBytes> {
    let path = database.kept_path(hash);
    let cause = match FileBytes::map(&path) {
        Ok(bytes) if ContentHash::of(&bytes) == hash => return Some(bytes),
        Ok(_) => "it is damaged".to_owned(),
        Err(error) => error.to_string(),
    };
    let (name, path) = (&module.name, path.display());
    let warning =
        format!("cannot use {path}, the copy of {name} ({cause}): running the same file again restores it");
    (resources.notify)(Notice::Warning(warning));
    None
}

fn from_hex(text: &str) -> Vec<u8> {
    let byte = |pair| u8::from_str_radix(str::from_utf8(pair).ok()?, 16).ok();
    text.as_bytes().chunks(2).filter_map(byte).collect()
}
