//! Why a run could not start, or could not go on.

use std::io;
use std::path::PathBuf;

use tracer::VirtualAddress;

use super::ending::Shutdown;
use super::triple_fault::TripleFault;

#[derive(Debug, thiserror::Error)]
pub enum SessionError {
    #[error(transparent)]
    Machine(#[from] tracer::SetupError),
    #[error(transparent)]
    Kernel(#[from] crate::kernels::KernelError),
    #[error(transparent)]
    Boot(#[from] crate::boot::BootError),
    #[error(transparent)]
    View(#[from] crate::files::ViewError),
    #[error(transparent)]
    Disk(#[from] crate::disk::DiskError),
    #[error(transparent)]
    Observer(#[from] crate::linux::ObserverError),
    #[error(transparent)]
    Database(#[from] coverage_db::Error),
    #[error(transparent)]
    Unsupported(#[from] tracer::Unsupported),
    #[error(transparent)]
    Virtio(#[from] tracer::devices::VirtioError),
    #[error(transparent)]
    Recording(#[from] crate::recording::RecordingError),
    #[error("cannot read a part of the recording: {0}")]
    Recorded(io::Error),
    #[error(
        "the replay left its recording after the moment {after} and by {by}, and was stopped there. It was recorded \
         with {recorded_with}, and this is {replayed_with}. CPUs differ in undefined flags and in approximations such \
         as rcpps: replay with the same, or report a bug if you did"
    )]
    Diverged { after: String, by: String, recorded_with: String, replayed_with: String },
    #[error("cannot tell the current directory: {0}; change to one that exists")]
    NoDirectory(io::Error),
    #[error("cannot read the initrd {path:?}: {cause}")]
    Initrd { path: PathBuf, cause: io::Error },
    #[error("an --initrd has its own init, which takes no command; leave out one of the two")]
    InitrdWithCommand,
    #[error(
        "--write {0:?} names no --disk, and a guest with its own init sees no other file of the host; name an image"
    )]
    NothingToWrite(PathBuf),
    #[error("the guest cannot mount {device:?} as {file_system:?}: {cause}; {remedy}")]
    Root { device: String, file_system: String, cause: io::Error, remedy: &'static str },
    #[error(
        "the guest cannot start any of {programs:?} on {device:?}: {cause}; name its init with --append init=PATH, or another \
         partition with root=, and check that the image has its interpreter"
    )]
    NoInit { programs: Vec<String>, device: String, cause: io::Error },
    #[error(
        "a Multiboot kernel runs no command; leave it out, and give the kernel its arguments with --append"
    )]
    BareWithCommand,
    #[error("cannot write the console to {path:?}: {cause}")]
    Console { path: PathBuf, cause: io::Error },
    #[error("cannot write the map for perf to {path:?}: {cause}")]
    PerfMap { path: PathBuf, cause: io::Error },
    #[error("cannot read standard input: {0}")]
    Input(io::Error),
    #[error("cannot write the command's output: {0}")]
    Output(io::Error),
    #[error("{mebibytes} MiB of memory is too little for this kernel to boot; raise --memory")]
    TooLittleMemory { mebibytes: u64 },
    #[error("the kernel had not started init after {seconds} s of its own time; check --kernel and --append")]
    BootHangs { seconds: u64 },
    #[error("{0}")]
    TripleFault(TripleFault),
    #[error("the guest's CPU is stuck: the handler of an exception faults again and again at {0}")]
    Livelock(VirtualAddress),
    #[error("the guest {0} before the command ended")]
    ShutDown(Shutdown),
    #[error("the guest's kernel refused the module {path:?}: {cause}; give --kernel-modules its own modules")]
    Module { path: PathBuf, cause: io::Error },
    #[error(
        "the guest cannot enter the current directory {path:?}: {cause}; it has its own /proc, /sys and \
         /dev, and does not see ringcov's database, cache and reports, so run from another directory"
    )]
    Directory { path: PathBuf, cause: io::Error },
    #[error("the guest's init cannot {action}: {cause}{remedy}")]
    Init { action: &'static str, cause: io::Error, remedy: &'static str },
}

impl SessionError {
    pub(super) fn is_out_of_memory(&self) -> bool {
        matches!(self, Self::Module { cause, .. } | Self::Init { cause, .. } if cause.kind() == io::ErrorKind::OutOfMemory)
    }

    /// Whether the guest's kernel may have said why.
    pub(super) fn concerns_kernel(&self) -> bool {
        matches!(
            self,
            Self::BootHangs { .. }
                | Self::TripleFault(_)
                | Self::Livelock(_)
                | Self::Module { .. }
                | Self::Root { .. }
                | Self::Init { .. }
        )
    }
}
