//! What the caller decides about a run.

use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use tracer::CpuModel;

use super::Inputs;

#[derive(Debug, Clone)]
pub struct Options {
    /// The program and its arguments. Without any, the guest runs an init of its own.
    pub command: Vec<OsString>,
    /// The run's name in the database.
    pub name: Option<String>,
    /// Whether the run gets a [recording](crate::recording).
    pub record: bool,
    pub machine: MachineOptions,
    pub limits: Limits,
    /// The guest's time when the command starts, in seconds since 1970. By default, the host's next
    /// UTC midnight.
    pub clock: Option<u64>,
    /// Whether the command has the caller's ids, rather than root's.
    pub as_user: bool,
    /// Host directories beneath which the guest's changes reach the host, and disk images that get them.
    pub writable: Vec<PathBuf>,
    /// Folders with the files of the guest's disks, from which programs that ran are copied.
    pub sysroots: Vec<PathBuf>,
    /// ringcov's own files, which the guest does not see.
    pub hidden: Vec<PathBuf>,
    pub console: Option<ConsoleTarget>,
    /// The folder of boot snapshots. Without one, the guest boots from power-on.
    pub snapshots: Option<PathBuf>,
    /// What an earlier run took from the host, to be used in place of what the host has now.
    pub inputs: Option<Arc<Inputs>>,
}

#[derive(Debug, Clone)]
pub struct MachineOptions {
    /// Bytes of RAM.
    pub memory: u64,
    /// From 1 to [`tracer::MAX_CPUS`].
    pub cpus: u8,
    /// By default, the latest that the host can run.
    pub model: Option<CpuModel>,
    pub seed: u64,
    /// Added to the kernel's command line.
    pub append: String,
    /// An initramfs in place of ours.
    pub initrd: Option<PathBuf>,
    /// Raw or qcow2 images.
    pub disks: Vec<PathBuf>,
    /// Where their backing files may be, other than beside them.
    pub backing_dirs: Vec<PathBuf>,
    pub engine: EngineOptions,
}

/// How the machine does its work. None of it can change a count.
#[derive(Debug, Clone, Copy, Default)]
pub struct EngineOptions {
    /// See [`tracer::MachineConfig::code_cache`].
    pub code_cache: Option<usize>,
    /// See [`tracer::MachineConfig::flush_seed`].
    pub flush_seed: Option<u64>,
    /// Whether to name the translated code for `perf`, in `/tmp/perf-PID.map`.
    pub perf_map: bool,
    pub host_mmu: tracer::HostMmu,
}

#[derive(Debug, Clone, Copy, Default)]
pub struct Limits {
    /// The host's time for the boot and the command together.
    pub host_time: Option<Duration>,
    /// The guest's time, from the start of the command.
    pub guest_time: Option<Duration>,
    /// Instructions, from the start of the command.
    pub instructions: Option<u64>,
}

/// Where the kernel's console is copied to.
#[derive(Debug, Clone)]
pub enum ConsoleTarget {
    StandardOutput,
    File(PathBuf),
}

impl ConsoleTarget {
    /// `-` is standard output.
    pub fn named(path: &Path) -> Self {
        if path == Path::new("-") { Self::StandardOutput } else { Self::File(path.into()) }
    }
}
