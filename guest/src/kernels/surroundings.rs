//! Where a kernel's other files lie, seen from its image: in its build tree, or under the root of the
//! system or unpacked package that it is part of.

use std::path::{Path, PathBuf};

use super::Result;
use super::error::At;

/// A folder of modules.
#[derive(Debug, Clone, PartialEq, Eq)]
pub(super) enum ModulePlace {
    /// They lie among the object files, and `modules.order` lists them.
    BuildTree(PathBuf),
    /// Such as `/lib/modules/RELEASE`.
    Installed(PathBuf),
}

const DEBUG_ROOT: &str = "usr/lib/debug";

pub(super) fn build_tree(image: &Path) -> Option<&Path> {
    let folder = image.parent()?;
    let top = if folder.ends_with("arch/x86/boot") { folder.ancestors().nth(3)? } else { folder };
    is_build_tree(top).then_some(top)
}

/// The bzImage, unless only the vmlinux has been built since.
pub(super) fn image_of_tree(tree: &Path) -> Option<PathBuf> {
    let images = ["vmlinux", "arch/x86/boot/bzImage"].map(|name| tree.join(name));
    let built = |image: PathBuf| Some((image.metadata().ok()?.modified().ok()?, image));
    images.into_iter().filter_map(built).max_by_key(|(time, _)| *time).map(|(_, image)| image)
}

fn is_build_tree(folder: &Path) -> bool {
    folder.join("include/config").is_dir() || folder.join("arch/x86/boot").is_dir()
}

/// A build that was made with `O=` links to its sources.
pub(super) fn sources_of(build_tree: &Path) -> Option<PathBuf> {
    let candidates = [build_tree.to_owned(), build_tree.join("source")];
    candidates.iter().find(|root| root.join("init/main.c").is_file())?.canonicalize().ok()
}

pub(super) fn modules_around(image: &Path, release: &str) -> Option<ModulePlace> {
    match build_tree(image) {
        Some(tree) if tree.join("modules.order").is_file() => Some(ModulePlace::BuildTree(tree.to_owned())),
        Some(_) => None,
        None => roots(image).find_map(|root| installed_under(root, release)).map(ModulePlace::Installed),
    }
}

/// What `--kernel-modules` means: a build tree, a root, a `lib/modules`, or the modules' own folder.
pub(super) fn modules_in(directory: &Path, release: &str) -> Result<ModulePlace> {
    let directory = directory.read_dir().and_then(|_| directory.canonicalize()).in_modules(directory)?;
    if is_build_tree(&directory) && directory.join("modules.order").is_file() {
        return Ok(ModulePlace::BuildTree(directory));
    }
    let beneath = installed_under(&directory, release).or_else(|| existing_folder(&directory.join(release)));
    Ok(ModulePlace::Installed(beneath.unwrap_or(directory)))
}

/// The files that may be the image's vmlinux, the nearest first.
pub(super) fn vmlinux_candidates(image: &Path, release: &str) -> Vec<PathBuf> {
    let versioned = format!("vmlinux-{release}");
    let mut candidates =
        vec![image.to_owned(), image.with_file_name("vmlinux"), image.with_file_name(&versioned)];
    candidates.extend(build_tree(image).map(|tree| tree.join("vmlinux")));
    for root in roots(image) {
        let debug = root.join(DEBUG_ROOT);
        candidates.push(debug.join("boot").join(&versioned));
        candidates.push(debug.join("lib/modules").join(release).join("vmlinux"));
        candidates.extend(installed_under(root, release).map(|modules| modules.join("build/vmlinux")));
    }
    candidates
}

/// Where the modules with debug info lie that belong with this vmlinux.
pub(super) fn debug_modules(vmlinux: &Path, release: &str) -> Option<ModulePlace> {
    match vmlinux.ancestors().find(|folder| folder.ends_with(DEBUG_ROOT)) {
        Some(debug) => installed_under(debug, release).map(ModulePlace::Installed),
        None => modules_around(vmlinux, release),
    }
}

fn roots(image: &Path) -> impl Iterator<Item = &Path> {
    image.ancestors().skip(1).filter(|folder| !folder.ends_with(DEBUG_ROOT))
}

fn installed_under(root: &Path, release: &str) -> Option<PathBuf> {
    ["lib/modules", "usr/lib/modules"]
        .iter()
        .find_map(|modules| existing_folder(&root.join(modules).join(release)))
}

fn existing_folder(path: &Path) -> Option<PathBuf> {
    path.canonicalize().ok().filter(|path| path.is_dir())
}
