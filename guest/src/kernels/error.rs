//! What can go wrong on the way to a kernel, each with its remedy.

use std::io;
use std::path::{Path, PathBuf};

use crate::boot::BootError;

#[derive(Debug, thiserror::Error)]
pub enum KernelError {
    #[error(transparent)]
    Image(#[from] BootError),
    #[error("there is no folder for the cache; set HOME or XDG_CACHE_HOME to an absolute path")]
    NoCache,
    #[error(
        "cannot use {} in the cache: {source}; make room there, or set XDG_CACHE_HOME to a folder that you can write to",
        path.display()
    )]
    Cache { path: PathBuf, source: io::Error },
    #[error(
        "{what} is not in the cache, and --offline forbids a download; run `ringcov kernel fetch` while online, or give --kernel a file"
    )]
    Offline { what: String },
    #[error("cannot fetch {package}: this host has no apt; give --kernel a bzImage or a vmlinux")]
    NoApt { package: String },
    #[error(
        "cannot download {package}: {reason}; check the network and apt's sources and proxy, or give --kernel a file"
    )]
    Download { package: String, reason: String },
    #[error(
        "cannot look for {package}: {reason}; check the network and apt's sources and proxy, or give --kernel a file"
    )]
    NoList { package: String, reason: String },
    #[error(
        "apt's sources have no package {package}; `apt-cache search --names-only linux-image` lists the kernels, and --kernel also takes a file"
    )]
    NoPackage { package: String },
    #[error(
        "apt's sources do not have {package} {version}, which may have been superseded; run `ringcov kernel fetch --update` and the command again, or give --debug-dir and --source-dir"
    )]
    NoVersion { package: String, version: String },
    #[error("the package {package} holds no kernel image; name one such as linux-image-cloud-amd64")]
    NoImageInPackage { package: String },
    #[error("cannot unpack {package}: {source}; check that the cache's disk has room, and try again")]
    Unpack { package: String, source: io::Error },
    #[error(
        "found no kernel: apt offers none and this host has none that you can read in /boot; give --kernel a bzImage or a vmlinux"
    )]
    NoDefault,
    #[error(
        "cannot read modules from {}: {source}; give --kernel-modules the kernel's build tree or its lib/modules/RELEASE",
        path.display()
    )]
    Modules { path: PathBuf, source: io::Error },
    #[error(
        "the module {} was built for {found}, and the kernel is {release}; give --kernel-modules this kernel's own modules",
        path.display()
    )]
    ForeignModule { path: PathBuf, found: String, release: String },
    #[error(
        "found no kernel in {}: it has no vmlinux, arch/x86/boot/bzImage or boot/vmlinuz-*; run make there, or give --kernel the folder that `make O=` built in",
        folder.display()
    )]
    NoImageInFolder { folder: PathBuf },
    #[error(
        "the kernel {} needs virtio-fs or 9p to see this host's files, and has neither built in or among the modules found; give --kernel-modules DIR, or build it with {virtio_fs}, or with {ninep}{others}",
        kernel.display()
    )]
    NoDriver { kernel: PathBuf, virtio_fs: String, ninep: String, others: String },
    #[error("the kernel {} lacks what ringcov needs to run a command; build it with {options}", kernel.display())]
    NoOptions { kernel: PathBuf, options: String },
    #[error(
        "the kernel {} needs the {module} driver for a --disk, and has it neither built in nor among the modules found; give --kernel-modules DIR or an --initrd that has it, or build it with {option}=y",
        kernel.display()
    )]
    NoDiskDriver { kernel: PathBuf, module: &'static str, option: &'static str },
}

/// Says where an I/O error happened.
pub(super) trait At<T> {
    fn in_cache(self, path: &Path) -> Result<T, KernelError>;
    fn in_modules(self, path: &Path) -> Result<T, KernelError>;
    fn in_package(self, package: &str) -> Result<T, KernelError>;
}

impl<T> At<T> for io::Result<T> {
    fn in_cache(self, path: &Path) -> Result<T, KernelError> {
        self.map_err(|source| KernelError::Cache { path: path.to_owned(), source })
    }

    fn in_modules(self, path: &Path) -> Result<T, KernelError> {
        self.map_err(|source| KernelError::Modules { path: path.to_owned(), source })
    }

    fn in_package(self, package: &str) -> Result<T, KernelError> {
        self.map_err(|source| KernelError::Unpack { package: package.to_owned(), source })
    }
}
