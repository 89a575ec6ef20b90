//! Finding a kernel, its modules, its debug info and its sources.
#![expect(unused_variables, reason = "interface only")]

use std::ffi::OsString;
use std::path::{Path, PathBuf};

use crate::boot::KernelImage;

#[derive(Debug, thiserror::Error)]
pub enum KernelError {}

/// How far a slow step has come. A new `step` ends the one before.
#[derive(Debug, Clone, Copy)]
pub struct Progress<'a> {
    /// Such as "Downloading linux-source-6.1".
    pub step: &'a str,
    /// Bytes done and in all, for a step that can tell.
    pub bytes: Option<(u64, u64)>,
}

/// `$XDG_CACHE_HOME/ringcov`. Several processes may use it at once.
pub struct Cache {}

impl Cache {
    /// If `offline`, whatever would need a download is an error.
    pub fn open(offline: bool) -> Result<Self, KernelError> {
        unimplemented!()
    }
    pub fn directory(&self) -> &Path {
        unimplemented!()
    }
    /// The kernel that `--kernel` (a file or a package's name) and `--kernel-modules` mean.
    pub fn kernel(
        &self,
        choice: Option<&Path>,
        modules: Option<&Path>,
        progress: &mut dyn FnMut(Progress),
    ) -> Result<Kernel, KernelError> {
        unimplemented!()
    }
    /// Finds or fetches what a report needs. What cannot be had is explained in `warnings`.
    pub fn debug_info(&self, request: &DebugRequest, progress: &mut dyn FnMut(Progress)) -> DebugInfo {
        unimplemented!()
    }
}

pub struct Kernel {}

impl Kernel {
    /// The image's absolute path.
    pub fn path(&self) -> &Path {
        unimplemented!()
    }
    pub fn image(&self) -> &KernelImage {
        unimplemented!()
    }
    /// The modules for virtio-pci and virtio-fs that are not built in, in the order to load them.
    pub fn boot_modules(&self) -> Result<Vec<ModuleFile>, KernelError> {
        unimplemented!()
    }
    /// The module that the kernel calls `name`.
    pub fn module(&self, name: &str) -> Result<Option<ModuleFile>, KernelError> {
        unimplemented!()
    }
    /// The entries of the guest's `/lib/modules/RELEASE`, each with the host's file or directory
    /// that it shows. Empty for a kernel without modules.
    pub fn module_tree(&self) -> Vec<(OsString, PathBuf)> {
        unimplemented!()
    }
}

pub struct ModuleFile {
    /// As the kernel spells it, such as `virtio_pci`.
    pub name: String,
    pub path: PathBuf,
    /// The `.ko` file, decompressed.
    pub bytes: Vec<u8>,
}

/// What a run stored about its kernel, and what a report wants of it.
pub struct DebugRequest<'a> {
    /// [`Kernel::path`]. The file may be gone.
    pub path: &'a Path,
    /// [`KernelImage::banner`].
    pub banner: &'a str,
    pub build_id: &'a [u8],
    /// The names of the kernel modules in the report.
    pub modules: &'a [&'a str],
    /// Whether the report reads source files.
    pub sources: bool,
}

#[derive(Debug, Default)]
pub struct DebugInfo {
    /// ELF files with DWARF: vmlinux, the modules asked for and the vDSOs. Match them by build id.
    pub files: Vec<PathBuf>,
    /// The root of the kernel's sources.
    pub source_dir: Option<PathBuf>,
    /// Leading components of source paths in the DWARF, each with the directory that it stands for.
    pub path_maps: Vec<(PathBuf, PathBuf)>,
    pub warnings: Vec<String>,
}
