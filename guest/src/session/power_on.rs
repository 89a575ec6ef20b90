//! A machine with a kernel in it, before its first instruction.
//!
//! For a command without disks, nothing here depends on that, the clock or the host's files.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use coverage_db::{Database, RunWriter};
use serde::{Deserialize, Serialize};
use tracer::devices::PcConfig;
use tracer::{CpuModel, Machine, MachineConfig, PhysicalAddress, Ring, Stop};

use super::demand::{self, InputLayout};
use super::error::SessionError;
use super::file_server;
use super::initramfs;
use super::options::MachineOptions;
use super::snapshot::Slot;
use super::startup::Startup;
use crate::boot;
use crate::disk::Root;
use crate::kernels::{FileProtocol, Kernel};
use crate::linux::{FileContents, Observer, ObserverError};

pub(super) struct Guest {
    pub(super) machine: Machine,
    pub(super) observer: Observer,
    pub(super) landmarks: Landmarks,
}

type Started<'a> = (Guest, Option<Vec<u8>>, Option<Slot<'a>>);

impl Guest {
    /// Shows a stop to the observer.
    pub(super) fn observe(&mut self, stop: &Stop, files: &dyn FileContents) -> Result<(), ObserverError> {
        let was_unpacking = self.observer.slide().is_none();
        self.observer.handle(stop, &mut self.machine, files)?;
        if was_unpacking && self.observer.slide().is_some() {
            self.landmarks = Landmarks::of(&self.observer);
            self.landmarks.set_stops(&mut self.machine);
        }
        Ok(())
    }

    pub(super) fn page_table(&self) -> u64 {
        const PCID: u64 = 0xfff;
        self.machine.cr3() & !PCID
    }

    /// At a host call. The first one shows init's page tables, and to any other code it is the `nop` that it looks like.
    pub(super) fn is_init(&self, init_cr3: &mut Option<u64>) -> bool {
        self.machine.ring() == Ring::User && *init_cr3.get_or_insert(self.page_table()) == self.page_table()
    }

    /// Tells init that the host has news.
    pub(super) fn ring_doorbell(&mut self) {
        self.machine.devices().0.queue_console_input(b"!");
    }
}

/// What a run needs to know of its kernel, where the kernel tells.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub(super) struct Landmarks {
    /// The physical address of `panic`.
    pub(super) panic: Option<u64>,
    pub(super) input: Option<InputLayout>,
}

impl Landmarks {
    fn of(observer: &Observer) -> Self {
        Self { panic: demand::locate(observer, &["panic"]), input: InputLayout::of(observer) }
    }

    pub(super) fn set_stops(&self, machine: &mut Machine) {
        if let Some(panic) = self.panic {
            machine.stop_at(PhysicalAddress(panic));
        }
    }
}

/// All that decides how a kernel boots.
pub(super) struct Recipe<'a> {
    pub(super) kernel: &'a Kernel,
    pub(super) startup: Startup,
    pub(super) config: MachineConfig,
    pub(super) command_line: String,
    /// The modules in the initramfs, in order.
    pub(super) module_paths: Vec<PathBuf>,
    pub(super) file_protocol: FileProtocol,
    pub(super) initrd: Option<PathBuf>,
    /// The size of each disk.
    pub(super) disk_sectors: Vec<u64>,
    /// What our init hands over to.
    pub(super) root: Option<Root>,
}

impl<'a> Recipe<'a> {
    pub(super) fn new(
        kernel: &'a Kernel,
        options: &MachineOptions,
        startup: Startup,
    ) -> Result<Self, SessionError> {
        if startup.has_our_init() && options.initrd.is_some() {
            return Err(SessionError::InitrdWithCommand);
        }
        let mut config =
            MachineConfig::new(options.memory, options.model.unwrap_or_else(CpuModel::best_for_host));
        config.cpus = options.cpus;
        config.seed = options.seed;
        let mut file_protocol = FileProtocol::default();
        if startup == Startup::Command {
            file_protocol = kernel.file_protocol()?;
            config.devices.virtio.push(file_server::device(file_protocol));
        }
        config.devices.pc = (startup == Startup::Bare).then_some(PcConfig { memory: options.memory });
        // Its folder is left out, so that counts do not depend on where the kernel lies.
        let first_words = match kernel.path().file_name() {
            Some(name) if startup == Startup::Bare => name.to_string_lossy(),
            _ => boot::MACHINE_COMMAND_LINE.into(),
        };
        config.code_cache = options.engine.code_cache.unwrap_or(config.code_cache);
        config.host_mmu = options.engine.host_mmu;
        config.perf_map = options.engine.perf_map;
        config.flush_seed = options.engine.flush_seed;
        Ok(Self {
            kernel,
            startup,
            config,
            command_line: format!("{first_words} {}", options.append).trim_end().to_owned(),
            module_paths: if startup.has_our_init() { kernel.boot_module_paths()? } else { Vec::new() },
            file_protocol,
            initrd: options.initrd.clone(),
            disk_sectors: Vec::new(),
            root: None,
        })
    }

    /// Whether the boot is the same whatever the host has, so that a snapshot can stand for it.
    pub(super) fn has_plain_boot(&self) -> bool {
        self.startup.has_our_init() && self.disk_sectors.is_empty()
    }

    /// Empty for a kernel that is left to itself.
    pub(super) fn initramfs(&self) -> Result<Arc<[u8]>, SessionError> {
        Ok(match (self.kernel.initramfs(), &self.initrd) {
            (Some(recorded), _) => recorded.clone(),
            (None, Some(list)) if self.startup == Startup::Bare => {
                boot::pack_modules(list).map_err(|(path, cause)| SessionError::Initrd { path, cause })?.into()
            }
            (None, Some(path)) => symbols::read_at_most(path, 3072)
                .map_err(|cause| SessionError::Initrd { path: path.clone(), cause })?
                .into(),
            (None, None) if self.startup.hears_init(None) => {
                initramfs::build(&self.kernel.read_modules(&self.module_paths)?, self.root.as_ref()).into()
            }
            (None, None) => Arc::default(),
        })
    }

    /// A guest from a snapshot, with what its console had printed. Or else one before its first instruction, with
    /// the place for its snapshot.
    pub(super) fn start<'b>(
        &self,
        snapshots: Option<&'b Path>,
        database: &Database,
    ) -> Result<Started<'b>, SessionError> {
        let slot = snapshots.filter(|_| self.has_plain_boot()).and_then(|folder| Slot::of(self, folder));
        if let Some(slot) = &slot
            && let Some((guest, printed)) = slot.restore(self, database.begin_run()?)
        {
            return Ok((guest, Some(printed), None));
        }
        Ok((self.power_on(database.begin_run()?)?, None, slot))
    }

    fn power_on(&self, writer: RunWriter) -> Result<Guest, SessionError> {
        let mut machine = Machine::new(&self.config)?;
        let initramfs = self.initramfs()?;
        boot::load(&mut machine, self.kernel.image(), &initramfs, &self.command_line)?;
        let observer = Observer::new(self.kernel, &mut machine, writer)?;
        self.kernel.check_options(observer.symbols())?;
        let landmarks = Landmarks::of(&observer);
        landmarks.set_stops(&mut machine);
        Ok(Guest { machine, observer, landmarks })
    }
}
