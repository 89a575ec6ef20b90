//! Kernels that come as packages, and the pins that keep a name meaning the same kernel.
//!
//! `pins/NAME` names a folder in `packages/`, which holds the unpacked image and its modules.
//! `pins/default` names the package that was chosen for this host.

use std::fs;
use std::path::{Path, PathBuf};

use super::apt::{self, Apt, Package};
use super::archive::Archive;
use super::debug::DebugRequest;
use super::error::At;
use super::store::{list, name_of};
use super::{Cache, KernelError, Report, Result};

/// Debian's smallest kernel, then the generic ones of Debian and Ubuntu.
const DEFAULTS: [&str; 3] = ["linux-image-cloud-amd64", "linux-image-amd64", "linux-image-generic"];
const DEFAULT_PIN: &str = "default";
const PREFIX: &str = "linux-image-";

/// A kernel that can be booted without a download.
#[derive(Debug, Clone)]
pub struct KnownKernel {
    /// The packages' names that mean this kernel to `--kernel`.
    pub names: Vec<String>,
    pub is_default: bool,
    pub release: String,
    pub path: PathBuf,
    pub has_debug_info: bool,
    pub has_sources: bool,
}

pub(super) fn is_name(text: &str) -> bool {
    text.starts_with(PREFIX) && apt::is_word(text)
}

impl Cache {
    /// The kernels in the cache, and then the host's own.
    pub fn known_kernels(&self, progress: Report) -> Vec<KnownKernel> {
        let pins = self.area("pins").entries();
        let default = self.pin(DEFAULT_PIN);
        let fetched = self.area("packages").entries().into_iter().filter_map(|folder| image_in(&folder));
        let describe = |path: PathBuf| {
            let (image, _) = self.unpacked(&path.canonicalize().ok()?, progress).ok()?;
            let names: Vec<_> = (pins.iter().map(|pin| name_of(pin).to_owned()))
                .filter(|name| self.pinned_image(name).as_ref() == Some(&path))
                .collect();
            let found = self.debug_info(&DebugRequest::on_disk(&path, &image), &mut |_| ());
            Some(KnownKernel {
                is_default: default.as_ref().is_some_and(|default| names.contains(default)),
                names,
                release: image.release().to_owned(),
                path,
                has_debug_info: !found.files.is_empty(),
                has_sources: found.source_dir.is_some(),
            })
        };
        fetched.chain(images_in(Path::new("/"))).filter_map(describe).collect()
    }

    pub(super) fn default_image(&self, update: bool, progress: Report) -> Result<PathBuf> {
        if let Some(name) = self.pin(DEFAULT_PIN) {
            return self.package_image(&name, update, progress);
        }
        // One source that is down must not hide a kernel that another offers.
        let mut missing_list = None;
        for name in DEFAULTS {
            match self.package_image(name, update, progress) {
                Ok(image) => return self.area("pins").write(DEFAULT_PIN, name).map(|()| image),
                Err(KernelError::NoPackage { .. }) => {}
                Err(error @ KernelError::NoList { .. }) => missing_list = missing_list.or(Some(error)),
                Err(KernelError::NoApt { .. }) => break,
                Err(KernelError::Offline { .. }) if !has_apt() => break,
                Err(error) => return Err(error),
            }
        }
        if let Some(error) = missing_list {
            return Err(error);
        }
        let running = fs::read_to_string("/proc/sys/kernel/osrelease").unwrap_or_default();
        let preference = |path: &PathBuf| {
            (
                path.to_string_lossy().contains(running.trim()),
                path.metadata().and_then(|data| data.modified()).ok(),
            )
        };
        images_in(Path::new("/")).into_iter().max_by_key(preference).ok_or(KernelError::NoDefault)
    }

    pub(super) fn package_image(&self, name: &str, update: bool, progress: Report) -> Result<PathBuf> {
        let pinned = || self.pinned_image(name).filter(|_| !update);
        if let Some(image) = pinned() {
            return Ok(image);
        }
        let apt = Apt::open(self, name, progress)?;
        if let Some(image) = pinned() {
            return Ok(image);
        }
        let parts = resolve(&apt, name)?;
        let entry = format!("{}_{}", parts[0].name, parts[0].version);
        // With old lists, an unchanged version is no proof that there is no newer one.
        let is_unchanged = self.pin(name).as_ref() == Some(&entry);
        if let Some(reason) = apt.update_failure().filter(|_| update && is_unchanged) {
            return Err(KernelError::Download { package: name.to_owned(), reason: reason.to_owned() });
        }
        let no_image = || KernelError::NoImageInPackage { package: name.to_owned() };
        let folder = self.area("packages").entry(&entry, progress, |folder, progress| {
            parts.iter().try_for_each(|part| unpack(&apt, part, folder, progress))?;
            image_in(folder).map(drop).ok_or_else(no_image)
        })?;
        self.area("pins").write(name, &entry)?;
        image_in(&folder).ok_or_else(no_image)
    }

    fn pin(&self, name: &str) -> Option<String> {
        let text = fs::read_to_string(self.area("pins").path(name)).ok()?;
        text.split('_').all(apt::is_word).then_some(text)
    }

    fn pinned_image(&self, name: &str) -> Option<PathBuf> {
        image_in(&self.area("packages").path(&self.pin(name)?))
    }
}

/// The package of one release that `name` is or depends on, then those that hold the rest of it.
fn resolve(apt: &Apt, name: &str) -> Result<Vec<Package>> {
    let mut image = apt.find(name, None)?;
    if let Some(name) = image.depends.iter().find(|name| is_name(name)) {
        image = apt.find(name, None)?;
    }
    let release = image.name[PREFIX.len()..].trim_start_matches("unsigned-").trim_end_matches("-unsigned");
    let is_part =
        |name: &&String| name.starts_with("linux-") && name.ends_with(release) && apt::is_word(name);
    let rest = image.depends.iter().filter(is_part).map(|name| apt.find(name, None));
    std::iter::once(Ok(image.clone())).chain(rest).collect()
}

fn unpack(apt: &Apt, package: &Package, folder: &Path, progress: Report) -> Result<()> {
    let file = folder.join("package.deb");
    apt.download(package, &file, progress)?;
    let is_kernels =
        |path: &Path| ["boot", "lib/modules", "usr/lib/modules"].iter().any(|top| path.starts_with(top));
    Archive::in_package(&file, &package.name)
        .and_then(|archive| archive.unpack(progress, |path| is_kernels(path).then(|| folder.join(path))))
        .in_package(&package.name)?;
    fs::remove_file(&file).in_cache(&file)
}

pub(super) fn image_in(root: &Path) -> Option<PathBuf> {
    images_in(root).into_iter().next()
}

/// The readable images under the root of a system or a package.
fn images_in(root: &Path) -> Vec<PathBuf> {
    let mut images = list(&root.join("boot"));
    images.retain(|path| name_of(path).starts_with("vmlinuz-") && crate::boot::is_bzimage(path));
    if images.is_empty() {
        images.extend(list(&root.join("usr/lib/modules")).iter().map(|release| release.join("vmlinuz")));
        images.retain(|path| crate::boot::is_bzimage(path));
    }
    images
}

fn has_apt() -> bool {
    let path = std::env::var_os("PATH").unwrap_or_default();
    std::env::split_paths(&path).any(|folder| folder.join("apt-get").is_file())
}
