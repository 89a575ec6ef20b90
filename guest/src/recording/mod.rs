//! Recordings: all that came into a machine from outside, with the points at which it did.
//!
//! They are made at the machine's edge, so a replay needs no file view, terminal or fault injector. Its
//! [`Event`]s are in their order, and most carry a hash of the machine's state, by which a replay checks
//! itself. Whatever is large is kept by its content in the database. `docs/database.md` has the format.

mod event;
#[cfg(any(test, fuzzing))]
pub mod fuzzing;
mod writer;

use std::fs;
use std::io::{self, Read};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use coverage_db::{ContentHash, Database, Run, RunNumber};
use rayon::prelude::*;
use rustc_hash::FxHashMap;
use serde::{Deserialize, Serialize};
use tracer::CpuModel;

pub use self::event::Change;
pub(crate) use self::event::{Check, Event, Payload};
pub(crate) use self::writer::{Noting, Tape};
use crate::files::NodeId;
use crate::kernels::{Cache, FileProtocol, Kernel, KernelError, Progress};
use crate::linux::FileContents;
use crate::session::Startup;

const MAGIC: &str = "ringcov recording ";
const VERSION: &str = "1";
/// Days of a guest's time. A damaged or hostile tape cannot take more memory than this.
const MOST_TAPE_BYTES: u64 = 2 << 30;
const MOST_EVENTS: usize = 1 << 25;

#[derive(Debug, thiserror::Error)]
pub enum RecordingError {
    #[error(
        "run {0} was not recorded; make a run with `ringcov run --record -- COMMAND`, or name one that `ringcov runs` shows as recorded with --run"
    )]
    NotRecorded(RunNumber),
    #[error(
        "the recording of run {run} is damaged: {} {problem}. Its coverage is still there; import the run again, \
         or record another",
        path.display()
    )]
    Damaged { run: RunNumber, path: PathBuf, problem: String },
    #[error("the recording of run {0} has version {1:?} of its format; use a newer ringcov")]
    Newer(RunNumber, String),
    #[error(
        "the recording has reached its limit of 16 million events, 1 GiB of small reads or 64 GiB of large ones; record less"
    )]
    Full,
    #[error("cannot keep {} for the recording: {cause}", path.display())]
    Keep { path: PathBuf, cause: io::Error },
    #[error(transparent)]
    Database(#[from] coverage_db::Error),
    #[error(transparent)]
    Kernel(#[from] KernelError),
}

/// The machine that a recording is of.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub(crate) struct Header {
    pub(crate) memory: u64,
    pub(crate) cpu: String,
    pub(crate) seed: u64,
    pub(crate) command_line: String,
    /// The maker and model of the host's CPU, and the version of ringcov.
    pub(crate) host: String,
    /// Whether the guest's terminal was standard output, rather than error.
    pub(crate) terminal_is_output: bool,
    /// Whether the kernel unpacked itself.
    pub(crate) uses_decompressor: bool,
    pub(crate) file_protocol: FileProtocol,
    pub(crate) cpus: u8,
    pub(crate) startup: Startup,
    /// The size of each disk.
    pub(crate) disk_sectors: Vec<u64>,
    /// Of the CMOS clock.
    pub(crate) date: Option<u64>,
}

/// What is known only at the end.
#[derive(Debug, Clone, Serialize, Deserialize)]
struct Trailer {
    kernel: [u8; 32],
    initramfs: [u8; 32],
    /// Like all counts here, from power-on.
    command_start: Option<u64>,
    /// Whether anything was done to the guest before it had booted.
    needs_boot: bool,
    executed: Vec<Executed>,
}

/// A version of a file whose code ran.
#[derive(Debug, Clone, Serialize, Deserialize)]
struct Executed {
    node: u64,
    version: u64,
    /// How many events came before it first did.
    events: u64,
    content: Option<[u8; 32]>,
}

pub struct Recording {
    pub run: Run,
    pub database: Database,
    pub(crate) header: Header,
    pub(crate) events: Vec<Event>,
    trailer: Trailer,
    executed: FxHashMap<u64, Vec<Executed>>,
    pub(crate) initramfs: Arc<[u8]>,
}

impl Recording {
    /// Checks every byte that a replay needs.
    pub fn open(database: &Database, number: RunNumber) -> Result<Self, RecordingError> {
        let run = database.run(number)?;
        let damaged = |hash, problem: &str| RecordingError::Damaged {
            run: number,
            path: database.kept_path(hash),
            problem: problem.to_owned(),
        };
        let list = run.info.recording.ok_or(RecordingError::NotRecorded(number))?;
        let verify = |hash| database.verify_kept(hash).map_err(|problem| damaged(hash, &problem));
        verify(list)?;
        let parts = database.recording_parts(&run.info);
        parts.par_iter().try_for_each(|&hash| verify(hash))?;
        let read = |hash| {
            fs::read(database.kept_path(hash))
                .map_err(|cause| damaged(hash, &format!("cannot be read ({cause})")))
        };

        let &tape = parts.first().ok_or_else(|| damaged(list, "is empty"))?;
        let (header, events, trailer) = decode(&read(tape)?).map_err(|version| match version {
            Some(version) => RecordingError::Newer(number, version),
            None => damaged(tape, "cannot be understood"),
        })?;
        if header.cpu.parse::<CpuModel>().is_err() || !matches!(events.last(), Some(Event::End { .. })) {
            return Err(damaged(tape, "cannot be understood"));
        }
        let mut executed = FxHashMap::<_, Vec<_>>::default();
        trailer.executed.iter().for_each(|file| executed.entry(file.node).or_default().push(file.clone()));
        let initramfs = read(trailer.initramfs.into())?.into();
        Ok(Self { run, database: database.clone(), header, events, trailer, executed, initramfs })
    }

    /// The kernel at its own path if that is still the same, since its snapshot is then at hand. Else the copy.
    pub fn kernel(
        &self,
        cache: &Cache,
        progress: &mut dyn FnMut(Progress),
    ) -> Result<Kernel, RecordingError> {
        let Header { uses_decompressor, file_protocol, .. } = self.header;
        Ok(self.find_kernel(cache, progress)?.starting_with(uses_decompressor, file_protocol))
    }

    fn find_kernel(
        &self,
        cache: &Cache,
        progress: &mut dyn FnMut(Progress),
    ) -> Result<Kernel, RecordingError> {
        let (own, hash) = (&self.run.info.kernel.image, self.trailer.kernel.into());
        let is_same = |kernel: &Kernel| {
            self.header.startup == Startup::Command
                && kernel
                    .boot_modules()
                    .is_ok_and(|it| crate::session::build_initramfs(&it, None) == *self.initramfs)
        };
        let found = (self.database.has_kept(own, hash)).then(|| cache.kernel(Some(own), None, progress).ok());
        match found.flatten() {
            Some(kernel) if is_same(&kernel) => Ok(kernel),
            Some(kernel) => Ok(kernel.with_initramfs(self.initramfs.clone())),
            None => Ok(cache
                .kernel(Some(&self.database.kept_path(hash)), None, progress)?
                .with_initramfs(self.initramfs.clone())),
        }
    }

    pub fn command_start(&self) -> Option<u64> {
        self.trailer.command_start
    }

    pub(crate) fn needs_boot(&self) -> bool {
        self.trailer.needs_boot
    }

    pub fn end(&self) -> u64 {
        self.events.last().and_then(Event::instructions).unwrap_or(0)
    }

    /// The faults that were injected, each with its count of instructions.
    pub fn changes(&self) -> impl Iterator<Item = (u64, &Change)> {
        self.events.iter().filter_map(|event| {
            if let Event::Change { at, change, .. } = event { Some((*at, change)) } else { None }
        })
    }

    pub(crate) fn bytes_of(&self, payload: &Payload) -> io::Result<Vec<u8>> {
        match payload {
            Payload::Inline(bytes) => Ok(bytes.clone()),
            &Payload::Kept(hash) => fs::read(self.database.kept_path(hash.into())),
        }
    }

    /// The files whose code ran, as they were after that many events.
    pub(crate) fn files_at(&self, events: usize) -> RecordedFiles<'_> {
        RecordedFiles { recording: self, events: events as u64 }
    }
}

pub(crate) struct RecordedFiles<'a> {
    recording: &'a Recording,
    events: u64,
}

impl RecordedFiles<'_> {
    /// A debugger asks for a file before its code has run.
    fn find(&self, node: NodeId) -> Option<&Executed> {
        let versions = self.recording.executed.get(&node.0)?;
        versions.iter().rfind(|file| file.events <= self.events).or(versions.first())
    }
}

impl FileContents for RecordedFiles<'_> {
    fn version(&self, node: NodeId) -> Option<u64> {
        self.find(node).map(|file| file.version)
    }

    fn content(&self, node: NodeId) -> Option<Vec<u8>> {
        fs::read(self.recording.database.kept_path(ContentHash::from(self.find(node)?.content?))).ok()
    }

    fn lookalike(&self, path: &Path, is_same: &dyn Fn(&[u8]) -> bool) -> Option<Vec<u8>> {
        let versions = self.recording.executed.get(&node_of_path(path))?;
        let read = |file: &Executed| fs::read(self.recording.database.kept_path(file.content?.into())).ok();
        versions.iter().filter_map(read).find(|content| is_same(content))
    }
}

/// For a file that is not the view's. No node of that gets so high a number.
fn node_of_path(path: &Path) -> u64 {
    short_hash(path.as_os_str().as_bytes()) | 1 << 63
}

fn short_hash(bytes: &[u8]) -> u64 {
    let hash = blake3::hash(bytes);
    u64::from_le_bytes(std::array::from_fn(|index| hash.as_bytes()[index]))
}

/// The error is the version, if that is another.
fn decode(tape: &[u8]) -> Result<(Header, Vec<Event>, Trailer), Option<String>> {
    let mut parts = tape.strip_prefix(MAGIC.as_bytes()).ok_or(None)?.splitn(2, |&byte| byte == b'\n');
    let (version, packed) = parts.next().zip(parts.next()).ok_or(None)?;
    if version != VERSION.as_bytes() {
        return Err(Some(String::from_utf8_lossy(version).chars().take(20).collect()));
    }
    let mut bytes = Vec::new();
    zstd::Decoder::new(packed)
        .and_then(|it| it.take(MOST_TAPE_BYTES).read_to_end(&mut bytes))
        .map_err(|_| None)?;
    let (header, mut rest) = postcard::take_from_bytes(&bytes).map_err(|_| None)?;
    let mut events = Vec::new();
    while !matches!(events.last(), Some(Event::End { .. })) {
        let (event, after) = postcard::take_from_bytes(rest).map_err(|_| None)?;
        (events.len() < MOST_EVENTS).then(|| events.push(event)).ok_or(None)?;
        rest = after;
    }
    Ok((header, events, postcard::from_bytes(rest).map_err(|_| None)?))
}

/// What the results that the manuals leave open depend on.
pub(crate) fn this_host() -> String {
    use std::arch::x86_64::__cpuid;
    let vendor = __cpuid(0);
    let vendor = [vendor.ebx, vendor.edx, vendor.ecx].map(u32::to_le_bytes);
    format!(
        "ringcov {} on {} {:#x}",
        env!("CARGO_PKG_VERSION"),
        String::from_utf8_lossy(vendor.as_flattened()),
        __cpuid(1).eax
    )
}

#[cfg(test)]
mod tests {
    use super::*;

    fn version_1() -> Vec<u8> {
        hex::decode(include_str!("tape-1.hex").replace('\n', "")).unwrap()
    }

    #[test]
    fn version_1_opens_whole() {
        let (header, events, trailer) = decode(&version_1()).unwrap();
        assert_eq!(
            (header.memory, &*header.cpu, header.seed, &*header.command_line),
            (1 << 30, "x86-64-v3", 7, "console=ttyS0")
        );
        assert_eq!((header.uses_decompressor, header.file_protocol), (true, FileProtocol::NineP));
        assert_eq!(
            (header.cpus, header.startup, &header.disk_sectors[..], header.date),
            (4, Startup::Handover, &[100][..], Some(99))
        );
        assert!(
            matches!(&events[0], Event::Answer { value: 300, written: Payload::Inline(bytes), .. } if bytes == b"hi")
        );
        assert!(matches!(
            &events[1..3],
            [Event::Interrupt(_), Event::Reply { body: Payload::Kept([9, ..]), .. }]
        ));
        assert_eq!(
            events[3..5],
            [Event::Doorbell { at: 1000 }, Event::Wake { at: 2000, from: 2500, until: 9000 }]
        );
        let change = |event: &Event| {
            if let Event::Change { at: 3000, change, .. } = event {
                change.to_string()
            } else {
                String::new()
            }
        };
        let starts = [
            "rsp became 0x8",
            "rip became 0x10",
            "rflags became 0x2",
            "cr3 became 0x1000",
            "ymm3 ",
            "mem:0xff ",
            "phys:0x100 ",
        ];
        assert!(
            events[5..12].iter().map(change).zip(starts).all(|(text, start)| text.starts_with(start)),
            "{events:?}"
        );
        assert_eq!(events[12..], [Event::End { at: 4000 }]);
        let Trailer {
            kernel: [1, ..],
            initramfs: [2, ..],
            command_start: Some(500),
            needs_boot: false,
            executed,
        } = trailer
        else {
            panic!("{trailer:?}")
        };
        assert!(matches!(
            executed[..],
            [Executed { node: 12, version: 3, events: 2, content: Some([4, ..]) }]
        ));
    }

    #[test]
    fn a_later_version_is_named_and_no_part_of_a_tape_opens() {
        let mut tape = version_1();
        assert!((0..tape.len()).all(|length| decode(&tape[..length]).is_err()));
        tape[MAGIC.len()] = b'9';
        assert_eq!(decode(&tape).unwrap_err().as_deref(), Some("9"));
    }
}
