//! Why a disk cannot be used.

use std::io;
use std::path::PathBuf;

#[derive(Debug, thiserror::Error)]
pub enum DiskError {
    #[error("cannot {action} the disk image {path:?}: {cause}")]
    Io { action: &'static str, path: PathBuf, cause: io::Error },
    #[error(
        "cannot hold the guest's disk writes in {folder:?}: {cause}; make room there, or give another --db"
    )]
    Layer { folder: PathBuf, cause: io::Error },
    #[error("the disk image {path:?} is damaged: {problem}; copy or make it again")]
    Damaged { path: PathBuf, problem: String },
    #[error("{path:?} is {what}, and no raw or qcow2 disk image; {remedy}")]
    NotAnImage { path: PathBuf, what: &'static str, remedy: &'static str },
    #[error(
        "the qcow2 image {path:?} has {feature}, which is not supported; make a plain copy with `qemu-img convert -O qcow2`"
    )]
    Unsupported { path: PathBuf, feature: String },
    #[error(
        "writing the qcow2 image {path:?} is not supported, since it has {feature}; leave out its --write, or make a plain copy \
         with `qemu-img convert -O qcow2`"
    )]
    Unwritable { path: PathBuf, feature: &'static str },
    #[error(
        "the disk image {0:?} is in use, and one of its users writes it; wait for the other run, or name it once"
    )]
    InUse(PathBuf),
    #[error(
        "the disk image {0:?} changed on the host during the run; leave it alone meanwhile, or use a copy"
    )]
    Changed(PathBuf),
    #[error(
        "the raw image {0:?} was not written, since the guest's writes would make it pass for a qcow2 image"
    )]
    Disguised(PathBuf),
    #[error(
        "the backing file {name:?} of {path:?} is not a file beside that image, so it is not opened; move it there, or \
         name its folder with --backing-dir"
    )]
    Backing { path: PathBuf, name: PathBuf },
    #[error(
        "the guest has changed over {0} GiB of one disk, which is the most that a run holds; split the work"
    )]
    TooMuchWritten(u64),
    #[error("the machine has room for {0} disks; give fewer")]
    TooMany(usize),
    #[error(
        "no root file system: {problem}; the disks hold {found}. Choose with --append root=/dev/vdaN (and rootfstype=), \
         or boot with the image's own --initrd"
    )]
    NoRoot { problem: String, found: String },
}
