//! Carries requests from the virtio-fs device to the file view. Each is answered in no guest time.

use std::env;
use std::path::{Path, PathBuf};
use std::time::Duration;

use tracer::Machine;
use tracer::devices::{VirtioError, VirtioQueue};

use super::initramfs::INIT;
use super::options::Options;
use crate::files::{FileView, Graft, GraftSource, ViewError, ViewOptions};
use crate::fuse;
use crate::kernels::Kernel;

pub(super) struct FileServer {
    pub(super) view: FileView,
    /// What to add to the machine's time to get the guest's time since 1970.
    clock_offset: Duration,
    request: Vec<u8>,
    reply: Vec<u8>,
}

impl FileServer {
    pub(super) fn new(options: &Options, kernel: &Kernel) -> Result<Self, ViewError> {
        let modules = Path::new("/lib/modules").join(kernel.image().release());
        let graft = |(name, path)| Graft { guest_path: modules.join(name), source: GraftSource::Host(path) };
        let view = FileView::new(&ViewOptions {
            writable: options.writable.clone(),
            hidden: options.hidden.clone(),
            grafts: kernel.module_tree().into_iter().map(graft).chain(mark_programs(options)).collect(),
            keep_owner: options.as_user,
            ..ViewOptions::default()
        })?;
        Ok(Self { view, clock_offset: Duration::ZERO, request: Vec::new(), reply: Vec::new() })
    }

    pub(super) fn set_clock(&mut self, seconds: u64, machine: &Machine) {
        self.clock_offset = Duration::from_secs(seconds).saturating_sub(Duration::from_nanos(machine.time()));
    }

    pub(super) fn serve(&mut self, queue: VirtioQueue, machine: &mut Machine) -> Result<(), VirtioError> {
        let now = self.clock_offset + Duration::from_nanos(machine.time());
        let (devices, ram) = machine.devices();
        while let Some(request) = devices.pop_request(queue, ram)? {
            request.read(ram, &mut self.request);
            fuse::serve(&mut self.view, &self.request, now, &mut self.reply);
            devices.complete_request(request, &[&self.reply], ram);
        }
        Ok(())
    }
}

/// Makes `ringcov mark` the small program, with the caller's `PATH` and with a default one.
fn mark_programs(options: &Options) -> impl Iterator<Item = Graft> {
    let apart: Vec<_> =
        options.writable.iter().chain(&options.hidden).flat_map(|it| it.canonicalize()).collect();
    let place_in = |folder: PathBuf| {
        let real =
            folder.canonicalize().ok().filter(|real| folder.is_absolute() && real.read_dir().is_ok())?;
        (!apart.iter().any(|other| real.starts_with(other))).then(|| real.join("ringcov"))
    };
    let first = env::split_paths(&env::var_os("PATH").unwrap_or_default()).find_map(place_in);
    let usual =
        place_in("/usr/local/bin".into()).filter(|path| !path.exists() && Some(path) != first.as_ref());
    first.into_iter().chain(usual).map(|guest_path| Graft { guest_path, source: GraftSource::Program(INIT) })
}
