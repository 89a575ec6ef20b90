//! What to read symbols for, where to look, and how much of them is wanted.

use std::path::PathBuf;

use crate::FileBytes;

/// A file of code, as a run knew it.
#[derive(Clone)]
pub struct ModuleFile {
    /// The guest path, or `[kernel]`, `[NAME.ko]`, `[vdso]`, `[anon]` and so on. Debug info that the
    /// file links to is looked for beside a path.
    pub name: String,
    pub build_id: Option<Vec<u8>>,
    /// The ELF file that ran; for the kernel, the one unpacked from the bzImage. Without it, an
    /// unstripped file with the same build id serves if one is found.
    pub image: Option<FileBytes>,
}

#[derive(Clone, Debug, Default)]
pub struct SearchOptions {
    /// Searched before `/usr/lib/debug`.
    pub debug_dirs: Vec<PathBuf>,
    /// Folders that stand for the guest's root. Each path of the guest is tried beneath them first.
    pub sysroots: Vec<PathBuf>,
    /// Files known to hold the kernel's debug info, or that of its modules. Each serves the module
    /// whose build id it has.
    pub kernel_debug_files: Vec<PathBuf>,
    /// Where the kernel's own source paths lead. Applies to the kernel, its modules and the vDSO,
    /// where none of `path_maps` does.
    pub kernel_path_maps: Vec<(PathBuf, PathBuf)>,
    /// Searched for source files that are not where the debug info says.
    pub source_dirs: Vec<PathBuf>,
    /// Leading components of source paths, each with its replacement. The longest match counts.
    pub path_maps: Vec<(PathBuf, PathBuf)>,
    /// The value of `DEBUGINFOD_URLS`.
    pub debuginfod_urls: String,
    /// Where downloads are kept. Without it, nothing is downloaded.
    pub cache_dir: Option<PathBuf>,
    /// Use earlier downloads only.
    pub offline: bool,
}

/// How much debug info to read. The symbol table is always read whole.
#[derive(Clone, Copy, Debug)]
pub enum Extent<'a> {
    /// Everything, as a report of code that never ran needs.
    Whole,
    /// Functions, lines and inlined calls of the compilation units that hold one of these addresses,
    /// which are sorted.
    LinesAround(&'a [u64]),
    /// Only the functions of those units.
    FunctionsAround(&'a [u64]),
}
