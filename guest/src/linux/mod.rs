//! Reads Linux out of guest memory, and turns the machine's counter tables into a stored run.
#![expect(unused_variables, reason = "interface only")]

use coverage_db::{RunInfo, RunNumber, RunWriter};
use tracer::{Machine, Stop, VirtualAddress};

use crate::files::FileView;
use crate::kernels::Kernel;

#[derive(Debug, thiserror::Error)]
pub enum ObserverError {
    #[error(transparent)]
    Database(#[from] coverage_db::Error),
}

pub struct Observer {
    writer: RunWriter,
}

impl Observer {
    /// Call it after the kernel is loaded and before it runs. The phase is `boot`.
    pub fn new(kernel: &Kernel, machine: &mut Machine, writer: RunWriter) -> Result<Self, ObserverError> {
        Ok(Self { writer })
    }

    /// The address of a kernel symbol. `None` after a restore.
    pub fn symbol(&self, name: &str) -> Option<VirtualAddress> {
        None
    }

    /// Where a field, such as `f_path.dentry`, lies in a kernel structure. `None` after a restore.
    pub fn field_offset(&self, structure: &str, field: &str) -> Option<u64> {
        None
    }

    /// Takes every stop, and ignores those that are not its own.
    pub fn handle(&mut self, stop: &Stop, machine: &mut Machine, files: &FileView) -> Result<(), ObserverError> {
        Ok(())
    }

    pub fn begin_phase(&mut self, name: &str, machine: &mut Machine) -> Result<(), ObserverError> {
        Ok(())
    }

    /// Stores the run, adding to `info` the gaps that were met.
    pub fn finish(self, machine: &mut Machine, info: RunInfo) -> Result<RunNumber, ObserverError> {
        Ok(self.writer.finish(&info)?)
    }
}
