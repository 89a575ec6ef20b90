//! Which file system is the root, and how to mount it. The host works that out, so that init can stay small.

use std::fmt;

use super::file_systems::{self, FileSystem};
use super::partitions::{self, Partition};
use super::{Disk, DiskError, Result, SECTOR};

/// What the kernel tries without `init=`.
const USUAL_INITS: [&str; 4] = ["/sbin/init", "/etc/init", "/bin/init", "/bin/sh"];

/// What `root=` and its kin on the kernel's command line come to.
#[derive(Debug, Clone, Default)]
pub(crate) struct Root {
    pub(crate) device: String,
    pub(crate) file_system: String,
    options: String,
    is_read_only: bool,
    pub(crate) inits: Vec<String>,
}

/// Each partition of the disks, and each disk that has none.
pub(crate) struct Volumes(Vec<Volume>);

struct Volume {
    disk: usize,
    /// A whole disk has the number 0.
    partition: Partition,
    file_system: Option<FileSystem>,
}

impl Root {
    /// As init reads it: see [`init::protocol::HANDOVER_PLAN`].
    pub(crate) fn plan(&self) -> Vec<u8> {
        let mode = if self.is_read_only { "ro" } else { "rw" };
        let strings = [&*self.device, &self.file_system, &self.options, mode].into_iter();
        strings.chain(self.inits.iter().map(String::as_str)).flat_map(|it| it.bytes().chain([0])).collect()
    }
}

impl Volumes {
    pub(crate) fn of(disks: &[Disk]) -> Result<Self> {
        let mut volumes = Vec::new();
        for (number, disk) in disks.iter().enumerate() {
            let mut partitions = partitions::read(disk)?;
            if partitions.is_empty() {
                partitions.push(Partition { sectors: disk.sectors(), ..Partition::default() });
            }
            for partition in partitions {
                if partition.start.saturating_add(partition.sectors) > disk.sectors() {
                    let problem = format!("it ends before its partition {} does", partition.number);
                    return Err(DiskError::Damaged { path: disk.path().to_owned(), problem });
                }
                let file_system = file_systems::probe(disk, partition.start * SECTOR)?;
                volumes.push(Volume { disk: number, partition, file_system });
            }
        }
        Ok(Self(volumes))
    }

    pub(crate) fn file_systems(&self) -> impl Iterator<Item = &'static str> {
        self.0.iter().filter_map(|volume| Some(volume.file_system.as_ref()?.name))
    }

    /// Without `root=`: the first disk's partition that is marked as the root, or else its largest file system.
    pub(crate) fn root(&self, command_line: &str) -> Result<Root> {
        let fail = |problem| {
            let found: Vec<_> = self.0.iter().map(Volume::to_string).collect();
            DiskError::NoRoot { problem, found: found.join(", ") }
        };
        let value = |key| value_of(command_line, key);
        let volume = match value("root=") {
            Some(name) => self
                .0
                .iter()
                .find(|it| it.goes_by(&name))
                .ok_or_else(|| fail(format!("nothing is {name:?}")))?,
            None => {
                (self.0.iter().filter(|volume| volume.disk == 0).max_by_key(|volume| volume.likelihood()))
                    .ok_or_else(|| fail("there is no disk".to_owned()))?
            }
        };
        let file_system = value("rootfstype=").or(volume.file_system.as_ref().map(|it| it.name.to_owned()));
        let unknown = || fail(format!("{} is damaged, encrypted, or of an unknown kind", volume.device()));
        Ok(Root {
            device: volume.device(),
            file_system: file_system.ok_or_else(unknown)?,
            options: value("rootflags=").unwrap_or_default(),
            is_read_only: parameters(command_line).filter(|word| word == "ro" || word == "rw").last()
                == Some("ro".into()),
            inits: value("init=").map_or_else(|| USUAL_INITS.map(str::to_owned).into(), |init| vec![init]),
        })
    }
}

impl Volume {
    fn device(&self) -> String {
        let letter = ('a'..='z').nth(self.disk).unwrap_or('?');
        match self.partition.number {
            0 => format!("/dev/vd{letter}"),
            number => format!("/dev/vd{letter}{number}"),
        }
    }

    fn likelihood(&self) -> impl Ord + use<> {
        let can_be_root = self.file_system.as_ref().is_some_and(|it| it.name != "vfat");
        (
            self.partition.is_marked_as_root,
            can_be_root,
            self.partition.sectors,
            usize::MAX - self.partition.number,
        )
    }

    fn goes_by(&self, name: &str) -> bool {
        let file_system = self.file_system.as_ref();
        let link = name.strip_prefix("/dev/disk/by-").and_then(|rest| rest.split_once('/'));
        let tag = link.or(name.split_once('=')).filter(|(_, value)| !value.is_empty());
        let key = tag.map(|(key, _)| key.to_ascii_uppercase());
        match key.as_deref().zip(tag.map(|(_, value)| value)) {
            Some(("UUID", uuid)) => {
                file_system.and_then(|it| it.uuid.as_ref()).is_some_and(|it| it.eq_ignore_ascii_case(uuid))
            }
            Some(("LABEL", label)) => file_system.is_some_and(|it| it.label == label),
            Some(("PARTUUID", uuid)) => self.partition.uuid.eq_ignore_ascii_case(uuid),
            Some(("PARTLABEL", label)) => self.partition.label == label,
            _ => name == self.device(),
        }
    }
}

impl fmt::Display for Volume {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} ({})", self.device(), self.file_system.as_ref().map_or("unknown", |it| it.name))
    }
}

pub(crate) fn names_root(command_line: &str) -> bool {
    value_of(command_line, "root=").is_some()
}

/// The last one counts.
fn value_of(command_line: &str, key: &str) -> Option<String> {
    parameters(command_line).filter_map(|word| word.strip_prefix(key).map(str::to_owned)).last()
}

/// Quotes protect spaces, and what follows `--` is for init.
fn parameters(command_line: &str) -> impl Iterator<Item = String> {
    let mut is_quoted = false;
    let words = command_line.split(move |letter: char| {
        is_quoted ^= letter == '"';
        letter.is_ascii_whitespace() && !is_quoted
    });
    words.take_while(|&word| word != "--").map(|word| word.replace('"', ""))
}
