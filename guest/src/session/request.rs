//! The command and its setting, taken from this process and laid out for init.

use std::env;
use std::ffi::{OsStr, OsString};
use std::fs;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use init::protocol::Request;
use rustix::fs::Mode;
use rustix::process;
use serde::{Deserialize, Serialize};

use super::error::SessionError;
use super::options::Options;
use super::streams::Streams;

const SHELL: &str = "/bin/sh";
/// Where programs are looked for if `PATH` is not set.
const DEFAULT_PATH: &str = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin";
const DAY: u64 = 24 * 60 * 60;

/// It is stored, as part of [`Inputs`](super::Inputs).
#[derive(Debug, Clone, Serialize, Deserialize)]
pub(super) struct Setting {
    command: Vec<OsString>,
    directory: OsString,
    /// Seconds since 1970.
    pub(super) clock: u64,
    environment: Vec<OsString>,
    host_name: Vec<u8>,
    umask: u32,
    ids: Ids,
    /// Where the guest has the small program for `ringcov mark`.
    pub(super) mark_programs: Vec<OsString>,
}

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
struct Ids {
    user: u32,
    group: u32,
    groups: Vec<u32>,
}

impl Setting {
    pub(super) fn of_host(options: &Options) -> Result<Self, SessionError> {
        let umask = process::umask(Mode::RWXG | Mode::RWXO);
        process::umask(umask);
        let host_name = fs::read("/proc/sys/kernel/hostname").unwrap_or_else(|_| b"localhost".into());
        Ok(Self {
            command: options.command.clone(),
            directory: env::current_dir().map_err(SessionError::NoDirectory)?.into(),
            clock: options.clock.unwrap_or_else(next_midnight),
            environment: env::vars_os().map(|(name, value)| [name, value].join(OsStr::new("="))).collect(),
            host_name: host_name.trim_ascii_end().into(),
            umask: umask.bits(),
            ids: if options.as_user { Ids::of_caller() } else { Ids::default() },
            mark_programs: mark_programs(options),
        })
    }

    pub(super) fn directory(&self) -> &Path {
        self.directory.as_ref()
    }

    pub(super) fn program(&self) -> &OsStr {
        self.command.first().map_or(OsStr::new(""), OsString::as_os_str)
    }

    /// A [`Request`] followed by all that it points to, as it must lie at `base`.
    pub(super) fn lay_out(&self, streams: &Streams, base: u64) -> Vec<u8> {
        let mut image = Image { base, bytes: vec![0; size_of::<Request>()] };
        let path = self.environment.iter().find_map(|entry| entry.as_bytes().strip_prefix(b"PATH="));
        let path = path.map_or(OsStr::new(DEFAULT_PATH), OsStr::from_bytes);
        let words = [OsStr::new(SHELL)].into_iter().chain(self.command.iter().map(OsString::as_os_str));
        let groups: Vec<u8> = self.ids.groups.iter().flat_map(|group| group.to_le_bytes()).collect();
        let (input_path, input_position) = streams.input_file();
        let request = Request {
            clock: self.clock,
            host_name: image.put(&self.host_name),
            host_name_length: self.host_name.len() as u64,
            directory: image.put(self.directory.as_bytes()),
            candidates: image.put_list(candidates(self.program(), path)),
            shell_and_arguments: image.put_list(words),
            environment: image.put_list(&self.environment),
            umask: self.umask.into(),
            user: self.ids.user.into(),
            group: self.ids.group.into(),
            groups: image.put(&groups),
            group_count: self.ids.groups.len() as u64,
            routes: streams.routes(),
            input_path: image.put(input_path.as_os_str().as_bytes()),
            input_position,
            terminal_settings: image.put(&streams.terminal_settings()),
        };
        image.bytes[..size_of::<Request>()].copy_from_slice(request.as_bytes());
        image.bytes
    }
}

impl Ids {
    fn of_caller() -> Self {
        Self {
            user: process::geteuid().as_raw(),
            group: process::getegid().as_raw(),
            groups: process::getgroups().into_iter().flatten().map(|group| group.as_raw()).collect(),
        }
    }
}

/// Places for it that are found with the caller's `PATH`, and with a default one.
fn mark_programs(options: &Options) -> Vec<OsString> {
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
    first.into_iter().chain(usual).map(OsString::from).collect()
}

/// No host file is from its future, and runs on one day agree.
fn next_midnight() -> u64 {
    let now = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_secs();
    (now / DAY + 1) * DAY
}

/// The files that a shell would try. The guest does the trying, since its files are what counts.
fn candidates(program: &OsStr, path: &OsStr) -> Vec<PathBuf> {
    if program.is_empty() || program.as_bytes().contains(&b'/') {
        return vec![program.into()];
    }
    env::split_paths(path).map(|directory| directory.join(program)).collect()
}

struct Image {
    base: u64,
    bytes: Vec<u8>,
}

impl Image {
    /// Returns the guest address of a copy, which is aligned for a pointer and followed by a zero byte.
    fn put(&mut self, bytes: &[u8]) -> u64 {
        let start = self.bytes.len().next_multiple_of(size_of::<u64>());
        self.bytes.resize(start, 0);
        self.bytes.extend_from_slice(bytes);
        self.bytes.push(0);
        self.base.wrapping_add(start as u64)
    }

    fn put_list(&mut self, strings: impl IntoIterator<Item = impl AsRef<OsStr>>) -> u64 {
        let pointers = strings.into_iter().map(|string| self.put(string.as_ref().as_bytes()));
        let list: Vec<u8> = pointers.chain([0]).flat_map(u64::to_le_bytes).collect();
        self.put(&list)
    }
}
