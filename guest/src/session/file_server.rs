//! Carries requests from the virtio-fs or 9p device to the file view. Each is answered in no guest time.

use std::ffi::OsString;
use std::path::Path;
use std::time::Duration;

use init::protocol::VIEW_TAG;
use tracer::Machine;
use tracer::devices::{VirtioConfig, VirtioError, VirtioQueue, VirtioRequest};

use super::initramfs::INIT;
use super::options::Options;
use super::request::Setting;
use crate::files::{FileView, Graft, GraftSource, HostLog, ViewError, ViewOptions};
use crate::kernels::{FileProtocol, Kernel};
use crate::recording::{Check, Event, Payload, Tape};
use crate::{fuse, ninep};

pub(super) fn device(protocol: FileProtocol) -> VirtioConfig {
    match protocol {
        FileProtocol::VirtioFs => VirtioConfig::file_system(&VIEW_TAG.to_string_lossy()),
        FileProtocol::NineP => VirtioConfig::ninep(&VIEW_TAG.to_string_lossy()),
    }
}

#[derive(Clone)]
pub(super) struct FileServer {
    pub(super) view: FileView,
    /// `None` for FUSE, which has no state.
    ninep: Option<ninep::Server>,
    /// Of all requests since it was set. Servers that had the same ones are in the same state.
    pub(super) history: Option<Box<blake3::Hasher>>,
    /// What to add to the machine's time to get the guest's time since 1970.
    clock_offset: Duration,
    request: Vec<u8>,
    reply: Vec<u8>,
}

impl FileServer {
    pub(super) fn new(
        options: &Options,
        kernel: &Kernel,
        setting: &Setting,
        log: HostLog,
    ) -> Result<Self, ViewError> {
        let modules = Path::new("/lib/modules").join(kernel.image().release());
        let graft = |(name, path)| Graft { guest_path: modules.join(name), source: GraftSource::Host(path) };
        let mark = |path: &OsString| Graft { guest_path: path.into(), source: GraftSource::Program(INIT) };
        let marks = setting.mark_programs.iter().map(mark);
        let view = FileView::new(&ViewOptions {
            writable: options.writable_folders(),
            hidden: options.hidden.clone(),
            grafts: kernel.module_tree().into_iter().map(graft).chain(marks).collect(),
            keep_owner: options.as_user,
            log,
            ..ViewOptions::default()
        })?;
        Ok(Self::of(view))
    }

    /// Good enough to be mounted.
    pub(super) fn for_boot() -> Result<Self, ViewError> {
        FileView::new(&ViewOptions::default()).map(Self::of)
    }

    fn of(view: FileView) -> Self {
        let (request, reply) = Default::default();
        Self { view, ninep: None, history: None, clock_offset: Duration::ZERO, request, reply }
    }

    pub(super) fn speaking(self, protocol: FileProtocol) -> Self {
        Self { ninep: (protocol == FileProtocol::NineP).then(ninep::Server::default), ..self }
    }

    pub(super) fn set_clock(&mut self, seconds: u64, machine: &Machine) {
        self.clock_offset = Duration::from_secs(seconds).saturating_sub(Duration::from_nanos(machine.time()));
    }

    pub(super) fn serve(
        &mut self,
        queue: VirtioQueue,
        machine: &mut Machine,
        mut tape: Option<&mut Tape>,
    ) -> Result<(), VirtioError> {
        let now = self.clock_offset + Duration::from_nanos(machine.time());
        for _ in 0..VirtioRequest::MOST_AT_ONCE {
            let (devices, ram) = machine.devices();
            let Some(request) = devices.pop_request(queue, ram)? else { break };
            request.read(ram, &mut self.request);
            if let Some(history) = &mut self.history {
                history.update(&now.as_nanos().to_le_bytes()).update(&self.request);
            }
            let header_bytes = if let Some(server) = &mut self.ninep {
                server.serve(&mut self.view, &self.request, now, &mut self.reply);
                ninep::REPLY_HEADER_BYTES
            } else {
                fuse::serve(&mut self.view, &self.request, now, &mut self.reply);
                fuse::REPLY_HEADER_BYTES
            };
            if let Some(tape) = &mut tape {
                let (header, body) = self.reply.split_at(self.reply.len().min(header_bytes));
                let check = Check::of(machine, &self.request);
                tape.add(Event::Reply {
                    check,
                    header: header.to_vec(),
                    body: Payload::Inline(body.to_vec()),
                });
            }
            let (devices, ram) = machine.devices();
            devices.complete_request(request, &[&self.reply], ram);
        }
        // A checkpoint need not copy them.
        self.request.clear();
        self.reply.clear();
        Ok(())
    }
}
