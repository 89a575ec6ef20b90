//! A kernel's modules, and the guest's `/lib/modules/RELEASE`: their folder as it is on the host,
//! with the index files that `modprobe` needs added from the cache.

use std::ffi::OsString;
use std::fs;
use std::io;
use std::path::{Path, PathBuf};

use object::{Object, ObjectSection};

use super::error::At;
use super::store::{Stamp, list, name_of};
use super::surroundings::ModulePlace;
use super::{Cache, KernelError, Progress, Report, Result, module_index};
use crate::boot::compression;

const SIZE_LIMIT: usize = 1 << 30;
/// Where `make modules_install` would put a build tree's modules.
const BUILD_TREE_FOLDER: &str = "kernel";

pub struct ModuleFile {
    /// As the kernel spells it, such as `virtio_pci`.
    pub name: String,
    pub path: PathBuf,
    /// The `.ko` file, decompressed.
    pub bytes: Vec<u8>,
}

impl ModuleFile {
    pub(super) fn read(path: &Path) -> Result<Self> {
        let bytes = symbols::read_at_most(path, SIZE_LIMIT as u64 >> 20)
            .and_then(|file| match compression::method(&file) {
                Some(_) => compression::decompress(&file, SIZE_LIMIT),
                None => Ok(file),
            })
            .in_modules(path)?;
        Ok(Self { name: module_name(name_of(path)).unwrap_or_default(), path: path.to_owned(), bytes })
    }

    pub(super) fn built_for(self, release: &str) -> Result<Self> {
        let file = object::File::parse(&*self.bytes).map_err(io::Error::other).in_modules(&self.path)?;
        let magic = modinfo(&file, "vermagic").next();
        match magic.and_then(|magic| magic.split(' ').next()) {
            Some(found) if found != release => Err(KernelError::ForeignModule {
                found: found.escape_debug().to_string(),
                path: self.path,
                release: release.to_owned(),
            }),
            _ => Ok(self),
        }
    }
}

/// The values of one key in a module's `.modinfo`.
pub(super) fn modinfo<'a>(file: &object::File<'a>, key: &'a str) -> impl Iterator<Item = &'a str> + use<'a> {
    let section =
        file.section_by_name(".modinfo").and_then(|section| section.data().ok()).unwrap_or_default();
    section
        .split(|&byte| byte == 0)
        .filter_map(move |item| str::from_utf8(item).ok()?.strip_prefix(key)?.strip_prefix('='))
}

/// The kernel's name for the module at this path, if it is one.
pub(super) fn module_name(path: &str) -> Option<String> {
    let (stem, suffix) = path.rsplit('/').next()?.rsplit_once(".ko")?;
    ["", ".xz", ".zst", ".gz", ".debug"].contains(&suffix).then(|| stem.replace('-', "_"))
}

impl ModulePlace {
    pub(super) fn folder(&self) -> &Path {
        let (Self::BuildTree(folder) | Self::Installed(folder)) = self;
        folder
    }

    /// The modules' paths below the guest's `/lib/modules/RELEASE`.
    pub(super) fn modules(&self) -> Vec<String> {
        let mut paths = Vec::new();
        match self {
            Self::Installed(folder) => walk(folder, "", &mut paths),
            Self::BuildTree(_) => {
                // Newer kernels list the objects, and older ones the installed paths.
                for line in self.text("modules.order").lines() {
                    let stem = line.rsplit_once('.').map_or(line, |(stem, _)| stem);
                    let choices = [format!("{BUILD_TREE_FOLDER}/{stem}.ko"), format!("{stem}.ko")];
                    paths.extend(choices.into_iter().find(|path| self.host_path(path).is_file()));
                }
            }
        }
        paths.retain(|path| !path.contains(|letter: char| letter.is_whitespace() || letter == ':'));
        paths.sort();
        paths
    }

    pub(super) fn host_path(&self, module: &str) -> PathBuf {
        let path = Path::new(module);
        match self {
            Self::BuildTree(tree) => tree.join(path.strip_prefix(BUILD_TREE_FOLDER).unwrap_or(path)),
            Self::Installed(folder) => folder.join(path),
        }
    }

    /// One of the lists that the kernel's build leaves, or nothing.
    pub(super) fn text(&self, name: &str) -> String {
        String::from_utf8_lossy(&fs::read(self.folder().join(name)).unwrap_or_default()).into_owned()
    }
}

/// Links to folders are not followed: `build` and `source` lead to whole trees.
fn walk(folder: &Path, prefix: &str, paths: &mut Vec<String>) {
    for entry in fs::read_dir(folder).into_iter().flatten().flatten() {
        let Ok(name) = entry.file_name().into_string() else { continue };
        if entry.file_type().is_ok_and(|kind| kind.is_dir()) {
            walk(&entry.path(), &format!("{prefix}{name}/"), paths);
        } else if module_name(&name).is_some()
            && entry.file_type().is_ok_and(|kind| kind.is_file() || entry.path().is_file())
        {
            paths.push(format!("{prefix}{name}"));
        }
    }
}

pub(super) struct Modules {
    place: ModulePlace,
    index: PathBuf,
    /// The text of `modules.dep`.
    dependencies: String,
}

impl Modules {
    pub(super) fn open(cache: &Cache, place: ModulePlace, progress: Report) -> Result<Self> {
        let mut files = module_index::INPUTS.map(|name| place.folder().join(name)).to_vec();
        // A package in the cache never changes, so its thousands of files need no look.
        if !cache.area("packages").holds(place.folder()) {
            files.extend(place.modules().iter().map(|module| place.host_path(module)));
        }
        let index =
            cache.area("modules").derived(&Stamp::of(files).to_string(), progress, |folder, progress| {
                progress(Progress { step: "Indexing the kernel's modules", bytes: None });
                module_index::write(&place, folder).in_cache(folder)
            })?;
        let dependencies = fs::read_to_string(index.join("modules.dep")).in_cache(&index)?;
        Ok(Self { place, index, dependencies })
    }

    /// What has to be loaded for this module, ending with itself. Empty if there is no such module.
    pub(super) fn load_order(&self, name: &str) -> Vec<PathBuf> {
        let mut lines = self.dependencies.lines().filter_map(|line| line.split_once(':'));
        let line = lines.find(|(path, _)| module_name(path).is_some_and(|found| found == name));
        let paths = line.into_iter().flat_map(|(path, needs)| needs.split_whitespace().rev().chain([path]));
        paths.map(|path| self.place.host_path(path)).collect()
    }

    pub(super) fn is_built_in(&self, name: &str) -> bool {
        self.place.text("modules.builtin").lines().filter_map(module_name).any(|found| found == name)
    }

    pub(super) fn tree(&self) -> Vec<(OsString, PathBuf)> {
        let named = |path: PathBuf| Some((path.file_name()?.to_owned(), path));
        let mut tree: Vec<_> = list(&self.index).into_iter().filter_map(named).collect();
        let own: Vec<_> = match &self.place {
            ModulePlace::Installed(folder) => list(folder).into_iter().filter_map(named).collect(),
            ModulePlace::BuildTree(folder) => {
                (module_index::INPUTS.iter().filter_map(|name| named(folder.join(name))))
                    .chain([BUILD_TREE_FOLDER, "build"].map(|name| (name.into(), folder.clone())))
                    .collect()
            }
        };
        for (name, path) in own {
            if path.exists() && tree.iter().all(|(other, _)| *other != name) {
                tree.push((name, path));
            }
        }
        tree
    }
}
