//! A machine with a kernel in it, before its first instruction.
//!
//! Nothing here depends on the command, the clock or the host's files.

use std::path::PathBuf;

use coverage_db::RunWriter;
use init::protocol::VIEW_TAG;
use serde::{Deserialize, Serialize};
use tracer::devices::VirtioConfig;
use tracer::{CpuModel, Machine, MachineConfig, PhysicalAddress};

use super::demand::{self, InputLayout};
use super::error::SessionError;
use super::initramfs;
use super::options::MachineOptions;
use crate::boot;
use crate::kernels::Kernel;
use crate::linux::Observer;

pub(super) struct Guest {
    pub(super) machine: Machine,
    pub(super) observer: Observer,
    pub(super) landmarks: Landmarks,
}

/// What a run needs to know of its kernel, where the kernel tells.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub(super) struct Landmarks {
    /// The physical address of `panic`.
    pub(super) panic: Option<u64>,
    pub(super) input: Option<InputLayout>,
}

impl Landmarks {
    pub(super) fn set_stops(&self, machine: &mut Machine) {
        if let Some(panic) = self.panic {
            machine.stop_at(PhysicalAddress(panic));
        }
    }
}

/// All that decides how a kernel boots.
pub(super) struct Recipe<'a> {
    pub(super) kernel: &'a Kernel,
    pub(super) config: MachineConfig,
    pub(super) command_line: String,
    /// The modules in the initramfs, in order.
    pub(super) module_paths: Vec<PathBuf>,
}

impl<'a> Recipe<'a> {
    pub(super) fn new(kernel: &'a Kernel, options: &MachineOptions) -> Result<Self, SessionError> {
        let mut config =
            MachineConfig::new(options.memory, options.model.unwrap_or_else(CpuModel::best_for_host));
        config.seed = options.seed;
        config.devices.virtio.push(VirtioConfig::file_system(&VIEW_TAG.to_string_lossy()));
        config.code_cache = options.engine.code_cache.unwrap_or(config.code_cache);
        config.host_mmu = options.engine.host_mmu;
        config.perf_map = options.engine.perf_map;
        config.flush_seed = options.engine.flush_seed;
        Ok(Self {
            kernel,
            config,
            command_line: format!("{} {}", boot::MACHINE_COMMAND_LINE, options.append).trim_end().to_owned(),
            module_paths: kernel.boot_module_paths()?,
        })
    }

    pub(super) fn power_on(&self, writer: RunWriter) -> Result<Guest, SessionError> {
        let mut machine = Machine::new(&self.config)?;
        let initramfs = initramfs::build(&self.kernel.boot_modules()?);
        boot::load(&mut machine, self.kernel.image(), &initramfs, &self.command_line)?;
        let observer = Observer::new(self.kernel, &mut machine, writer)?;
        let landmarks =
            Landmarks { panic: demand::locate(&observer, &["panic"]), input: InputLayout::of(&observer) };
        landmarks.set_stops(&mut machine);
        Ok(Guest { machine, observer, landmarks })
    }
}
