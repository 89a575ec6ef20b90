//! The options of a campaign that go into its fault-free run.

use std::ffi::OsString;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use guest::session::Options;
use serde::{Deserialize, Serialize};

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Request {
    command: Vec<OsString>,
    memory: u64,
    pub(super) cpu: Option<String>,
    seed: u64,
    pub(super) append: String,
    clock: Option<u64>,
    as_user: bool,
    guest_time: Option<Duration>,
    pub(super) instructions: Option<u64>,
    pub(super) cpus: u8,
    initrd: Option<Stamped>,
    pub(super) disks: Vec<Stamped>,
    backing_dirs: Vec<OsString>,
}

/// A file that is too large to be copied. Once it has changed, it counts as another.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub(super) struct Stamped {
    path: OsString,
    size_and_time: Option<(u64, i64, i64)>,
}

impl Stamped {
    fn of(path: impl AsRef<Path>) -> Self {
        let path = path.as_ref();
        let size_and_time = path.metadata().ok().map(|file| (file.len(), file.mtime(), file.mtime_nsec()));
        Self { path: absolute(path), size_and_time }
    }
}

fn absolute(path: &Path) -> OsString {
    std::path::absolute(path).unwrap_or_else(|_| path.to_owned()).into()
}

impl Request {
    pub fn of(options: &Options) -> Self {
        Self {
            command: options.command.clone(),
            memory: options.machine.memory,
            cpu: options.machine.model.map(|model| model.to_string()),
            seed: options.machine.seed,
            append: options.machine.append.clone(),
            clock: options.clock,
            as_user: options.as_user,
            guest_time: options.limits.guest_time,
            instructions: options.limits.instructions,
            cpus: options.machine.cpus,
            initrd: options.machine.initrd.as_ref().map(Stamped::of),
            disks: options.machine.disks.iter().map(Stamped::of).collect(),
            backing_dirs: options.machine.backing_dirs.iter().map(|path| absolute(path)).collect(),
        }
    }

    pub(super) fn restore(&self, options: &mut Options) {
        let Request {
            command,
            memory,
            cpu,
            seed,
            append,
            clock,
            as_user,
            guest_time,
            instructions,
            cpus,
            initrd,
            disks,
            backing_dirs,
        } = self.clone();
        let machine = &mut options.machine;
        (machine.memory, machine.cpus, machine.seed, machine.append) = (memory, cpus, seed, append);
        machine.initrd = initrd.map(|file| file.path.into());
        machine.disks = disks.into_iter().map(|file| file.path.into()).collect();
        machine.backing_dirs = backing_dirs.into_iter().map(PathBuf::from).collect();
        machine.model = cpu.and_then(|name| name.parse().ok());
        (options.command, options.clock, options.as_user) = (command, clock, as_user);
        (options.limits.guest_time, options.limits.instructions) = (guest_time, instructions);
    }

    /// Images count by what the guest did with them, since a copy has another path and time.
    pub(super) fn without_images(&self) -> Self {
        Self { initrd: None, disks: Vec::new(), backing_dirs: Vec::new(), ..self.clone() }
    }

    /// The options in which it differs from `other`. Any CPU will do for a request that names none.
    pub fn differences(&self, other: &Self) -> Vec<&'static str> {
        let all = [
            ("command", self.command != other.command),
            ("--memory", self.memory != other.memory),
            ("--cpus", self.cpus != other.cpus),
            ("--cpu", self.cpu.is_some() && self.cpu != other.cpu),
            ("--seed", self.seed != other.seed),
            ("--append", self.append != other.append),
            ("--initrd", self.initrd != other.initrd),
            ("--disk", self.disks != other.disks),
            ("--backing-dir", self.backing_dirs != other.backing_dirs),
            ("--clock", self.clock != other.clock),
            ("--user", self.as_user != other.as_user),
            ("--guest-timeout", self.guest_time != other.guest_time),
            ("--max-instructions", self.instructions != other.instructions),
        ];
        all.into_iter().filter_map(|(name, differs)| differs.then_some(name)).collect()
    }
}
