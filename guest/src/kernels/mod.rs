//! Finding a kernel, its modules, its debug info and its sources.
//!
//! A kernel is a file, and the rest is looked for around it. A package is first fetched and unpacked
//! into the cache, where it is such a file too. Whatever is slow to derive from those files is kept
//! in the cache as well, so a second launch only maps what the first one made.

mod apt;
mod archive;
mod debug;
mod debug_package;
mod error;
mod module_index;
mod modules;
mod needs;
mod packages;
mod source_paths;
mod store;
mod surroundings;
mod trie;
mod xz;

use std::ffi::OsString;
use std::fs;
use std::path::{Path, PathBuf};
use std::sync::{Arc, OnceLock};

pub use self::debug::{DebugInfo, DebugRequest};
use self::error::At;
pub use self::error::KernelError;
pub use self::modules::ModuleFile;
use self::modules::Modules;
pub(crate) use self::needs::FileProtocol;
pub use self::packages::KnownKernel;
use self::store::{Area, Stamp};
use crate::boot::{BootError, KernelImage};

/// How far a slow step has come. A new `step` ends the one before.
#[derive(Debug, Clone, Copy)]
pub struct Progress<'a> {
    /// Such as "Downloading linux-source-6.1".
    pub step: &'a str,
    /// Bytes done and in all, for a step that can tell.
    pub bytes: Option<(u64, u64)>,
}

type Report<'a> = &'a mut dyn FnMut(Progress);
type Result<T, E = KernelError> = std::result::Result<T, E>;

/// The number changes with the layout or meaning of anything beneath it.
const FOLDER: &str = "kernels-1";
const UNPACKED_IMAGE: &str = "vmlinux";

/// `$XDG_CACHE_HOME/ringcov`. Several processes may use it at once.
pub struct Cache {
    directory: PathBuf,
    offline: bool,
    /// Set once this process has refreshed apt's lists, to what went wrong if anything did.
    apt_update: OnceLock<Option<String>>,
}

impl Cache {
    /// If `offline`, whatever would need a download is an error.
    pub fn open(offline: bool) -> Result<Self> {
        let caches = std::env::var_os("XDG_CACHE_HOME")
            .map(PathBuf::from)
            .filter(|path| path.is_absolute())
            .or_else(|| Some(std::env::home_dir().filter(|home| home.is_absolute())?.join(".cache")))
            .ok_or(KernelError::NoCache)?;
        // Reports name source files by their real paths, and must know those that are in here.
        let named = caches.join("ringcov");
        let real = named.ancestors().find_map(|above| {
            let mut real = above.canonicalize().ok()?;
            real.extend(named.strip_prefix(above).ok()?);
            Some(real)
        });
        Ok(Self { directory: real.unwrap_or(named), offline, apt_update: OnceLock::new() })
    }

    pub fn directory(&self) -> &Path {
        &self.directory
    }

    /// The kernel that `--kernel` (a file, a folder or a package's name) and `--kernel-modules` mean.
    pub fn kernel(&self, choice: Option<&Path>, modules: Option<&Path>, progress: Report) -> Result<Kernel> {
        let path = self.locate(choice, false, progress)?;
        let (mut image, _) = self.unpacked(&path, progress)?;
        // Whoever names no file has no stake in how it starts, and wants that to be quick.
        image.use_decompressor(!self.area("packages").holds(&path));
        let place = match modules {
            Some(directory) => Some(surroundings::modules_in(directory, image.release())?),
            None => surroundings::modules_around(&path, image.release()),
        };
        let modules = place.map(|place| Modules::open(self, place, progress)).transpose()?;
        Ok(Kernel { path, image, modules, initramfs: None, recorded_protocol: None })
    }

    /// From now on, the package that `choice` names means its newest version.
    pub fn update(&self, choice: Option<&Path>, progress: Report) -> Result<()> {
        self.locate(choice, true, progress).map(drop)
    }

    fn locate(&self, choice: Option<&Path>, update: bool, progress: Report) -> Result<PathBuf> {
        let path = match choice {
            None => self.default_image(update, progress)?,
            Some(folder) if folder.is_dir() => surroundings::image_of_tree(folder)
                .or_else(|| packages::image_in(folder))
                .ok_or_else(|| KernelError::NoImageInFolder { folder: folder.to_owned() })?,
            Some(file) => match file.to_str().filter(|name| packages::is_name(name) && !file.is_file()) {
                Some(name) => self.package_image(name, update, progress)?,
                None => file.to_owned(),
            },
        };
        Ok(path.canonicalize().map_err(|source| BootError::Read { path, source })?)
    }

    /// The image, and the ELF file that it is read from.
    fn unpacked(&self, path: &Path, progress: Report) -> Result<(KernelImage, PathBuf)> {
        if !crate::boot::is_bzimage(path) {
            return Ok((KernelImage::read(path)?, path.to_owned()));
        }
        let (images, name) = (self.area("images"), Stamp::of([path]).to_string());
        let mut read = || -> Result<_> {
            let entry = images.derived(&name, progress, |folder, progress| {
                progress(Progress { step: "Unpacking the kernel", bytes: None });
                let file = folder.join(UNPACKED_IMAGE);
                fs::write(&file, KernelImage::read(path)?.elf()).in_cache(&file)
            })?;
            let file = entry.join(UNPACKED_IMAGE);
            Ok(KernelImage::read(&file).and_then(|image| Ok((image.packed_in(path)?, file))))
        };
        if let Ok(found) = read()? {
            return Ok(found);
        }
        images.discard(&name)?;
        Ok(read()??)
    }

    fn area(&self, name: &str) -> Area {
        Area::new(self.directory.join(FOLDER).join(name))
    }
}

pub struct Kernel {
    path: PathBuf,
    image: KernelImage,
    modules: Option<Modules>,
    /// That of a recording, which then boots without the modules.
    initramfs: Option<Arc<[u8]>>,
    recorded_protocol: Option<FileProtocol>,
}

impl Kernel {
    /// The image's absolute path.
    pub fn path(&self) -> &Path {
        &self.path
    }

    pub fn image(&self) -> &KernelImage {
        &self.image
    }

    pub(crate) fn with_initramfs(self, initramfs: Arc<[u8]>) -> Self {
        Self { initramfs: Some(initramfs), ..self }
    }

    /// Has it start as it did in a recording, wherever its file is now.
    pub(crate) fn starting_with(mut self, decompressor: bool, protocol: FileProtocol) -> Self {
        self.image.use_decompressor(decompressor);
        Self { recorded_protocol: Some(protocol), ..self }
    }

    pub(crate) fn initramfs(&self) -> Option<&Arc<[u8]>> {
        self.initramfs.as_ref()
    }

    /// The module that the kernel calls `name`.
    pub fn module(&self, name: &str) -> Result<Option<ModuleFile>> {
        let path = self.modules.as_ref().and_then(|modules| modules.load_order(name).pop());
        path.map(|path| ModuleFile::read(&path)).transpose()
    }

    /// The entries of the guest's `/lib/modules/RELEASE`, each with the host's file or directory
    /// that it shows. Empty for a kernel without modules.
    pub fn module_tree(&self) -> Vec<(OsString, PathBuf)> {
        self.modules.as_ref().map(Modules::tree).unwrap_or_default()
    }
}
