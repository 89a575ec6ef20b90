//! The options of `ringcov run`.

use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::time::Duration;

use fault_inject::campaign::FaultFree;
use guest::kernels::{Cache, Kernel};
use guest::session::{self, ConsoleTarget, CpuModel};

use super::values;
use crate::options::DatabaseOptions;
use crate::progress::Progress;

const EXAMPLES: &str = "\
Examples:
  ringcov run --html coverage -- ./my-test
  ringcov run --kernel ~/linux/vmlinux --write build -- make check
  ringcov run --disk debian.qcow2 --sysroot debian-root
  ringcov run --timeout 10m --summary run.json --lcov lcov.info --ring user -- ./my-test

Exit status:
  The command's, or 128+N if signal N killed it. 123: the guest's kernel panicked. 124: a limit was
  reached. 125: ringcov failed. 126: the command cannot be executed. 127: it was not found.
  Without a command: 0 if the guest powers off, reboots or halts, and 123 also after a triple fault.
  A Multiboot kernel that writes N to QEMU's debug-exit port ends with 2N+1.";

/// The options with which a guest can do without a command.
pub(crate) const OWN_SYSTEM: [&str; 3] = ["kernel", "initrd", "disks"];

/// Run a command in a guest, and count every instruction
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub(crate) struct Args {
    /// The program and its arguments. Without them the guest runs its own init, on the serial console
    #[arg(required_unless_present_any = OWN_SYSTEM, trailing_var_arg = true)]
    pub(crate) command: Vec<OsString>,
    /// A name by which to select this run later
    #[arg(long, value_parser = values::run_name)]
    name: Option<String>,
    /// Keep all that the guest gets from outside, for `replay` and `debug`
    #[arg(long)]
    record: bool,
    /// Write the run's number, exit status, instructions and ending here, as JSON
    #[arg(long, value_name = "FILE")]
    pub(super) summary: Option<PathBuf>,
    /// Print no progress and no summary
    #[arg(long, short)]
    pub(crate) quiet: bool,
    #[command(flatten)]
    pub(crate) guest: GuestOptions,
    #[command(flatten)]
    pub(crate) database: DatabaseOptions,
    #[command(flatten)]
    pub(crate) report: crate::report::Options,
}

#[derive(clap::Args)]
pub(crate) struct GuestOptions {
    #[command(flatten)]
    machine: Machine,
    #[command(flatten)]
    limits: Limits,
}

#[derive(clap::Args)]
#[command(next_help_heading = "Machine")]
struct Machine {
    /// A bzImage, vmlinux, build tree or Multiboot kernel, or a Debian package's name [default: Debian's cloud kernel]
    #[arg(long, value_name = "FILE")]
    kernel: Option<PathBuf>,
    /// Its modules, if they are not in the build tree or package around it
    #[arg(long, value_name = "DIR")]
    kernel_modules: Option<PathBuf>,
    /// An initramfs with an init of its own, in place of a command; or a Multiboot kernel's modules
    #[arg(long, value_name = "FILE")]
    initrd: Option<PathBuf>,
    /// A raw or qcow2 image, as /dev/vda, /dev/vdb and so on. Without a command, the guest boots from the first
    #[arg(long = "disk", value_name = "FILE")]
    disks: Vec<PathBuf>,
    /// Also open the backing files of qcow2 images beneath this directory, and not only beside them
    #[arg(long = "backing-dir", value_name = "DIR")]
    backing_dirs: Vec<PathBuf>,
    /// Add to the kernel's command line
    #[arg(long, value_name = "TEXT", allow_hyphen_values = true)]
    append: Vec<String>,
    /// The guest's RAM
    #[arg(long, value_name = "SIZE", default_value = "1G", value_parser = values::size)]
    memory: u64,
    /// How many CPUs it has, up to 8. They take turns
    #[arg(long, value_name = "N", default_value = "1", value_parser = values::cpus)]
    cpus: u8,
    /// x86-64-v2 or x86-64-v3 [default: the latest that the host has]
    #[arg(long, value_name = "MODEL")]
    cpu: Option<CpuModel>,
    /// Seeds all of the guest's randomness, and the turns of its CPUs
    #[arg(long, value_name = "N", default_value = "0", value_parser = values::count)]
    seed: u64,
    /// The guest's time at the start, such as 2040-01-01 or 2040-01-01T12:00Z [default: the next UTC midnight]
    #[arg(long, value_name = "DATE", value_parser = values::clock)]
    clock: Option<u64>,
    /// Let the guest's writes beneath this directory, or to this --disk image, reach the host
    #[arg(long, value_name = "DIR|IMAGE")]
    write: Vec<PathBuf>,
    /// Copy the kernel's console to a file, or with - to standard output
    #[arg(long, value_name = "FILE")]
    console: Option<PathBuf>,
    /// Run the command with your user and group ids, rather than as the guest's root
    #[arg(long)]
    user: bool,
    #[command(flatten)]
    engine: EngineArgs,
}

// How the machine does its work, which changes no count.
#[derive(clap::Args, Default)]
pub(crate) struct EngineArgs {
    /// Boot from power-on, and neither use nor make a boot snapshot
    #[arg(long)]
    no_snapshot: bool,
    /// Flush every cache of the translator at random moments, which must change no count
    #[arg(long, value_name = "N", hide = true)]
    flush_seed: Option<u64>,
    /// The size of the cache of translated code
    #[arg(long, value_name = "SIZE", hide = true, value_parser = values::host_size)]
    code_cache: Option<usize>,
    /// When user code accesses memory through the host's MMU, which must change no count
    #[arg(long, value_name = "auto|always|never", hide = true, default_value = "auto")]
    host_mmu: session::HostMmu,
    /// Name the translated code for `perf`, in /tmp/perf-PID.map
    #[arg(long, hide = true)]
    perf_map: bool,
}

#[derive(clap::Args)]
#[command(next_help_heading = "Limits")]
struct Limits {
    /// Stop after this much of the host's time, such as 90s or 10m
    #[arg(long, value_name = "TIME", value_parser = values::duration)]
    timeout: Option<Duration>,
    /// Stop once the command has had this much of the guest's time
    #[arg(long, value_name = "TIME", value_parser = values::duration)]
    guest_timeout: Option<Duration>,
    /// Stop exactly this many instructions after the command's start, such as 5000000 or 2G
    #[arg(long, value_name = "N", value_parser = values::count)]
    max_instructions: Option<u64>,
}

impl Args {
    pub(crate) fn session_options(&self, cache: &Cache) -> session::Options {
        let own_files =
            [&*self.database.db].into_iter().chain(self.summary.as_deref()).chain(self.report.output_paths());
        session::Options {
            name: self.name.clone(),
            record: self.record,
            sysroots: self.report.symbols.sysroots.clone(),
            ..self.guest.session_options(&self.command, cache, own_files)
        }
    }
}

impl EngineArgs {
    pub(crate) fn options(&self) -> session::EngineOptions {
        let Self { code_cache, flush_seed, host_mmu, perf_map, .. } = *self;
        session::EngineOptions { code_cache, flush_seed, host_mmu, perf_map }
    }

    pub(crate) fn snapshots(&self, cache: &Cache) -> Option<PathBuf> {
        (!self.no_snapshot).then(|| cache.directory().join("snapshots"))
    }
}

impl GuestOptions {
    /// The one that they name, or else that of a saved run.
    pub(crate) fn kernel(
        &self,
        cache: &Cache,
        saved: Option<&FaultFree>,
        progress: Progress,
    ) -> anyhow::Result<Kernel> {
        let given = (self.kernel_choice(), self.kernel_modules());
        let saved = saved.map(FaultFree::kernel).filter(|(kernel, _)| given.0.is_none() && kernel.exists());
        let (kernel, modules) = saved.map_or(given, |(kernel, modules)| (Some(kernel), given.1.or(modules)));
        Ok(cache.kernel(kernel, modules, &mut progress.steps())?)
    }

    /// Whether one of [`OWN_SYSTEM`] is given.
    pub(crate) fn has_own_system(&self) -> bool {
        self.machine.kernel.is_some() || self.machine.initrd.is_some() || !self.machine.disks.is_empty()
    }

    pub(crate) fn kernel_choice(&self) -> Option<&Path> {
        self.machine.kernel.as_deref()
    }

    pub(crate) fn kernel_modules(&self) -> Option<&Path> {
        self.machine.kernel_modules.as_deref()
    }

    /// The guest sees none of `own_files`.
    pub(crate) fn session_options<'a>(
        &'a self,
        command: &[OsString],
        cache: &'a Cache,
        own_files: impl Iterator<Item = &'a Path>,
    ) -> session::Options {
        let Self { machine, limits } = self;
        let console_file = machine.console.as_deref().filter(|path| *path != Path::new("-"));
        session::Options {
            command: command.to_vec(),
            name: None,
            record: false,
            machine: session::MachineOptions {
                memory: machine.memory,
                cpus: machine.cpus,
                model: machine.cpu,
                seed: machine.seed,
                append: machine.append.join(" "),
                initrd: machine.initrd.clone(),
                disks: machine.disks.clone(),
                backing_dirs: machine.backing_dirs.clone(),
                engine: machine.engine.options(),
            },
            limits: session::Limits {
                host_time: limits.timeout,
                guest_time: limits.guest_timeout,
                instructions: limits.max_instructions,
            },
            clock: machine.clock,
            as_user: machine.user,
            writable: machine.write.clone(),
            sysroots: Vec::new(),
            hidden: own_files.chain([cache.directory()]).chain(console_file).map(Path::to_owned).collect(),
            console: machine.console.as_deref().map(ConsoleTarget::named),
            snapshots: machine.engine.snapshots(cache),
            inputs: None,
        }
    }
}
