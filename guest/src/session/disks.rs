//! A run's disks: what the machine and its boot need for them, and their requests, each answered in no guest time.

use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use tracer::devices::{VirtioConfig, VirtioQueue, VirtioRequest, layout};

use super::driver::Driver;
use super::ending::Going;
use super::error::SessionError;
use super::options::Options;
use super::power_on::Recipe;
use super::startup::Startup;
use crate::disk::{Disk, DiskError, Volumes, names_root};
use crate::recording::{Check, Event, Payload};

/// A copy is a checkpoint.
#[derive(Clone)]
pub(super) struct Disks {
    all: Vec<Disk>,
    /// Of all requests and replies, in a run that is compared with others.
    traffic: Option<Box<blake3::Hasher>>,
}

impl Disks {
    /// The guest's writes are held in `scratch`.
    pub(super) fn open(options: &Options, scratch: &Path, is_compared: bool) -> Result<Self, SessionError> {
        if let Some(path) = options.writable_folders().first().filter(|_| options.command.is_empty()) {
            return Err(SessionError::NothingToWrite(path.clone()));
        }
        let open = |path: &PathBuf| {
            let is_written = options.writable.iter().any(|other| is_same_file(path, other));
            Disk::open(path, is_written, &options.machine.backing_dirs, scratch)
        };
        let all = options.machine.disks.iter().map(open).collect::<Result<_, _>>()?;
        Ok(Self { all, traffic: is_compared.then(Box::default) })
    }

    pub(super) fn traffic(&self) -> [u8; 32] {
        self.traffic.as_ref().map_or([0; 32], |traffic| traffic.finalize().into())
    }

    /// Adds what the guest has changed on them to a hash of its other writes.
    pub(super) fn digest_of_writes(&self, others: [u8; 32]) -> [u8; 32] {
        self.all.iter().fold(others, |before, disk| {
            let mut hasher = blake3::Hasher::new();
            disk.hash_changes(hasher.update(&before));
            hasher.finalize().into()
        })
    }

    /// The images whose changes are discarded.
    pub(super) fn unwritten(&self) -> Vec<PathBuf> {
        self.all.iter().filter(|disk| disk.has_discarded_writes()).map(|disk| disk.path().into()).collect()
    }

    /// Writes the images that the user has asked for, also after one has failed.
    pub(super) fn finish(&self) -> Result<(), DiskError> {
        self.all.iter().map(Disk::finish).collect::<Vec<_>>().into_iter().collect()
    }
}

impl Options {
    /// The [`writable`](Self::writable) paths that are not disk images.
    pub(super) fn writable_folders(&self) -> Vec<PathBuf> {
        let is_folder = |path: &&PathBuf| !self.machine.disks.iter().any(|disk| is_same_file(disk, path));
        self.writable.iter().filter(is_folder).cloned().collect()
    }
}

fn is_same_file(one: &Path, other: &Path) -> bool {
    let identity = |path: &Path| path.metadata().ok().map(|file| (file.dev(), file.ino()));
    one == other || identity(one).is_some_and(|found| Some(found) == identity(other))
}

impl Recipe<'_> {
    /// After all other devices, with that many sectors each.
    pub(super) fn with_disk_devices(mut self, sectors: &[u64]) -> Result<Self, DiskError> {
        let devices = &mut self.config.devices.virtio;
        let room = layout::PCI_SLOTS.len() - devices.len();
        if sectors.len() > room {
            return Err(DiskError::TooMany(room));
        }
        devices.extend(sectors.iter().copied().map(VirtioConfig::block));
        Ok(Self { disk_sectors: sectors.to_vec(), ..self })
    }

    /// With their devices, and with what leads the guest to them.
    pub(super) fn with_disks(mut self, disks: &Disks) -> Result<Self, SessionError> {
        let needed = match self.startup {
            _ if disks.all.is_empty() => return Ok(self),
            // The command has `modprobe` for file systems, and may be about a damaged one.
            Startup::Command => self.kernel.disk_module_paths(&[])?,
            Startup::Handover => {
                let volumes = Volumes::of(&disks.all)?;
                let root = volumes.root(&self.command_line)?;
                // The image seldom has this kernel's modules, and may mount its other partitions.
                let mut kinds = vec![&*root.file_system];
                volumes.file_systems().for_each(|kind| kinds.push(kind));
                let needed = self.kernel.disk_module_paths(&kinds)?;
                self.root = Some(root);
                needed
            }
            Startup::OwnInit if !names_root(&self.command_line) => {
                // The initrd may know better, or want no root.
                if let Ok(root) = Volumes::of(&disks.all).and_then(|it| it.root(&self.command_line)) {
                    self.command_line.insert_str(0, &format!("root={} rw ", root.device));
                }
                Vec::new()
            }
            _ => Vec::new(),
        };
        for path in needed {
            if !self.module_paths.contains(&path) {
                self.module_paths.push(path);
            }
        }
        Ok(self.with_disk_devices(&disks.all.iter().map(Disk::sectors).collect::<Vec<_>>())?)
    }

    /// Of the disk whose queue that is.
    pub(super) fn disk_number(&self, queue: VirtioQueue) -> Option<usize> {
        queue.device.checked_sub(self.config.devices.virtio.len() - self.disk_sectors.len())
    }
}

impl Driver<'_> {
    pub(super) fn serve_disk(&mut self, number: usize, queue: VirtioQueue) -> Going {
        let mut asked = Vec::new();
        for _ in 0..VirtioRequest::MOST_AT_ONCE {
            let is_judged = self.is_judged();
            let machine = &mut self.guest.machine;
            let (devices, ram) = machine.devices();
            let request = match devices.pop_request(queue, ram) {
                Ok(Some(request)) => request,
                Err(error) if !is_judged => return Err(error.into()),
                _ => break,
            };
            self.watchdog.check()?;
            request.read(ram, &mut asked);
            let mut reply = vec![0; request.reply_capacity()];
            self.disks.all[number].serve(number, &asked, &mut reply)?;
            if let Some(traffic) = &mut self.disks.traffic {
                let sizes = [number, asked.len(), reply.len()].map(usize::to_le_bytes);
                traffic.update(sizes.as_flattened()).update(&asked).update(&reply);
            }
            let check = self.tape.is_some().then(|| Check::of(machine, &asked));
            let (devices, ram) = machine.devices();
            devices.complete_request(request, &[&reply], ram);
            if let Some((tape, check)) = self.tape.as_mut().zip(check) {
                tape.add(Event::Reply { check, header: Vec::new(), body: Payload::Inline(reply) });
            }
        }
        Ok(())
    }
}
