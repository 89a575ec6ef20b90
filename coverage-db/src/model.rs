//! What describes a run besides its counts. These types are stored as JSON, so the names of their
//! fields are part of the file format.

use std::fmt;
use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

/// A run's number in its database: 1, 2, 3…
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct RunNumber(pub u32);

impl fmt::Display for RunNumber {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

/// Tells a run from every other, in whichever database its file is.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct RunIdentity(pub(crate) [u8; 16]);

/// An address space of one run. Whoever writes the run chooses the numbers, in order of creation.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct SpaceId(pub u32);

/// A phase of one run. Whoever writes the run chooses the numbers, in order of time.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct PhaseId(pub u32);

/// A module of one run. Whoever writes the run chooses the numbers.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct ModuleId(pub u32);

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Context {
    Task,
    /// Hardware interrupts and all softirqs.
    Interrupt,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Ring {
    User,
    Kernel,
}

/// Whose counts a harvested table holds.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct TableKey {
    pub space: SpaceId,
    pub phase: PhaseId,
    pub context: Context,
}

/// What the catalogue says of a run.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct RunInfo {
    pub name: Option<String>,
    /// The command and its arguments.
    pub command: Vec<String>,
    pub kernel: Kernel,
    /// What KASLR added to the kernel's link-time addresses.
    #[serde(default, skip_serializing_if = "is_zero")]
    pub kernel_slide: u64,
    /// The status that `ringcov run` exits with.
    pub exit_status: i32,
    /// How the run ended, as `ended_by` in `--summary` gives it.
    pub ended_by: String,
    /// The machine's instruction counter at the end.
    pub instructions: u64,
    /// If its inputs were kept, so that it can be replayed: the copy that lists the parts of that recording.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub recording: Option<ContentHash>,
    /// What could not be measured exactly, a sentence each. Reports repeat them.
    pub gaps: Vec<String>,
}

fn is_zero(number: &u64) -> bool {
    *number == 0
}

/// The kernel of a run: enough to find its debug info and sources later.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Kernel {
    /// As `uname -r` gives it.
    pub release: String,
    /// The absolute host path of the bzImage or vmlinux.
    #[serde(with = "any_path")]
    pub image: PathBuf,
    /// The "Linux version …" line, which names the package that it came from.
    pub banner: String,
}

/// One process with its threads, from a fork or exec to its next exec or exit.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct AddressSpace {
    pub kind: SpaceKind,
    pub pid: Option<u32>,
    pub parent: Option<u32>,
    /// The short name that `ps` shows.
    pub command: String,
    /// The whole argument vector, from `argv[0]`.
    pub arguments: Vec<String>,
    /// The root of its page tables. Kernel threads have none of their own.
    pub cr3: Option<u64>,
    /// How many earlier address spaces of the run had the same CR3.
    pub generation: u32,
    /// As a shell gives it (128+N for signal N); `None` if it called exec or outlived the run.
    pub exit_status: Option<i32>,
}

impl AddressSpace {
    /// Whether `word` is its pid or its name.
    ///
    /// The kernel cuts a command's name to 15 bytes, so the program's whole name and its path count too.
    pub fn goes_by(&self, word: &str) -> bool {
        let is_program = |program: &String| {
            program == word || Path::new(program).file_name().is_some_and(|name| name == word)
        };
        match word.parse() {
            Ok(pid) => self.pid == Some(pid),
            Err(_) => self.command == word || self.arguments.first().is_some_and(is_program),
        }
    }
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum SpaceKind {
    #[default]
    Process,
    KernelThread,
    /// The idle task, which is also what runs the start of the boot.
    Idle,
    /// Known only by its CR3, because the kernel's structures could not be read.
    Raw,
}

/// A file of code, or one of the kinds of code that have no file.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Module {
    pub kind: ModuleKind,
    /// What it is shown as: its first guest path, `[kernel]`, `[NAME.ko]`, `[vdso]`, `[anon]` or
    /// `[kernel-anon]`.
    pub name: String,
    /// Every guest path that it was executed under.
    #[serde(with = "any_paths")]
    pub paths: Vec<PathBuf>,
    /// The GNU build id in lower-case hexadecimal.
    pub build_id: Option<String>,
    /// Names the copy that [`RunWriter::keep`](crate::RunWriter::keep) made.
    pub content: Option<ContentHash>,
    /// For a `.ko`, the names of the sections that [`Instruction::section`](crate::Instruction) indexes.
    pub sections: Vec<String>,
}

impl Module {
    /// Whether it is a kernel other than Linux. Only those are kept as copies.
    pub fn is_bare_kernel(&self) -> bool {
        self.kind == ModuleKind::Kernel && self.content.is_some()
    }

    /// Whether both are the same code, so that their counts can be added address by address.
    pub fn is_same_code(&self, other: &Module) -> bool {
        self.kind == other.kind
            && match (&self.build_id, &other.build_id) {
                (Some(ours), Some(theirs)) => ours == theirs,
                (None, None) if self.content.is_some() => self.content == other.content,
                (None, None) => other.content.is_none() && self.name == other.name,
                _ => false,
            }
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum ModuleKind {
    /// A program or shared library.
    File,
    Vdso,
    /// User code with no file.
    Anon,
    Kernel,
    KernelModule,
    /// Kernel code with no file: BPF, trampolines.
    KernelAnon,
}

/// The BLAKE3 hash of a file.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(into = "String", try_from = "String")]
pub struct ContentHash(pub(crate) [u8; 32]);

impl ContentHash {
    pub fn of(content: &[u8]) -> ContentHash {
        ContentHash(blake3::hash(content).into())
    }

    /// Anything but a regular file is an error, since it might never end.
    pub fn of_file(path: &Path) -> io::Result<ContentHash> {
        if !fs::metadata(path)?.is_file() {
            return Err(io::ErrorKind::InvalidInput.into());
        }
        Ok(ContentHash(blake3::Hasher::new().update_reader(File::open(path)?)?.finalize().into()))
    }
}

impl fmt::Display for ContentHash {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        blake3::Hash::from(self.0).fmt(f)
    }
}

impl From<[u8; 32]> for ContentHash {
    fn from(bytes: [u8; 32]) -> ContentHash {
        ContentHash(bytes)
    }
}

impl From<ContentHash> for [u8; 32] {
    fn from(hash: ContentHash) -> [u8; 32] {
        hash.0
    }
}

impl From<ContentHash> for String {
    fn from(hash: ContentHash) -> String {
        hash.to_string()
    }
}

impl TryFrom<String> for ContentHash {
    type Error = String;

    fn try_from(hex: String) -> Result<ContentHash, String> {
        blake3::Hash::from_hex(hex).map(|hash| ContentHash(hash.into())).map_err(|error| error.to_string())
    }
}

/// Stores a path as a string, or as a list of bytes if it is not UTF-8.
mod any_path {
    use std::ffi::OsString;
    use std::os::unix::ffi::{OsStrExt, OsStringExt};
    use std::path::{Path, PathBuf};

    use serde::{Deserialize, Deserializer, Serialize, Serializer};

    #[derive(Serialize, Deserialize)]
    #[serde(untagged)]
    pub(super) enum Stored {
        Text(String),
        Bytes(Vec<u8>),
    }

    impl Stored {
        pub(super) fn new(path: &Path) -> Stored {
            match path.to_str() {
                Some(text) => Stored::Text(text.to_owned()),
                None => Stored::Bytes(path.as_os_str().as_bytes().to_vec()),
            }
        }

        pub(super) fn into_path(self) -> PathBuf {
            match self {
                Stored::Text(text) => text.into(),
                Stored::Bytes(bytes) => OsString::from_vec(bytes).into(),
            }
        }
    }

    pub(super) fn serialize<S: Serializer>(path: &Path, serializer: S) -> Result<S::Ok, S::Error> {
        Stored::new(path).serialize(serializer)
    }

    pub(super) fn deserialize<'de, D: Deserializer<'de>>(deserializer: D) -> Result<PathBuf, D::Error> {
        Stored::deserialize(deserializer).map(Stored::into_path)
    }
}

mod any_paths {
    use std::path::PathBuf;

    use serde::{Deserialize, Deserializer, Serializer};

    use super::any_path::Stored;

    pub(super) fn serialize<S: Serializer>(paths: &[PathBuf], serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_seq(paths.iter().map(|path| Stored::new(path)))
    }

    pub(super) fn deserialize<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Vec<PathBuf>, D::Error> {
        Ok(Vec::<Stored>::deserialize(deserializer)?.into_iter().map(Stored::into_path).collect())
    }
}
