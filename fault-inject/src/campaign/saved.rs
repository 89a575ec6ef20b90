//! What a campaign keeps in the database, so that it has the same fault-free run on another day or node.

use std::ffi::OsString;
use std::fs::{self, File};
use std::io::{self, Write};
use std::os::unix::fs::{DirBuilderExt, MetadataExt};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use coverage_db::ContentHash;
use guest::session::{Inputs, Options};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::short_hash;
use crate::{Baseline, Error};

const MAGIC: &str = "ringcov campaign ";
const VERSION: u32 = 1;

/// The options that decide the fault-free run.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Request {
    command: Vec<OsString>,
    memory: u64,
    cpu: Option<String>,
    seed: u64,
    append: String,
    clock: Option<u64>,
    as_user: bool,
    guest_time: Option<Duration>,
    instructions: Option<u64>,
    cpus: u8,
    initrd: Option<Stamped>,
    disks: Vec<Stamped>,
    backing_dirs: Vec<OsString>,
}

/// A file that is too large to be copied. Once it has changed, it counts as another.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
struct Stamped {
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

/// A fault-free run, by all that went into it.
#[derive(Debug, Serialize, Deserialize)]
pub struct FaultFree {
    /// A hash of that, and of what came out.
    pub id: String,
    pub request: Request,
    kernel: OsString,
    kernel_modules: Option<OsString>,
    inputs: Arc<Inputs>,
}

impl FaultFree {
    /// What `--kernel` and `--kernel-modules` would be.
    pub fn kernel(&self) -> (&Path, Option<&Path>) {
        (self.kernel.as_ref(), self.kernel_modules.as_ref().map(Path::new))
    }

    /// Makes them those of this run.
    pub fn restore(&self, options: &mut Options) {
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
        } = self.request.clone();
        let machine = &mut options.machine;
        (machine.memory, machine.cpus, machine.seed, machine.append) = (memory, cpus, seed, append);
        machine.initrd = initrd.map(|file| file.path.into());
        machine.disks = disks.into_iter().map(|file| file.path.into()).collect();
        machine.backing_dirs = backing_dirs.into_iter().map(PathBuf::from).collect();
        machine.model = cpu.and_then(|name| name.parse().ok());
        (options.command, options.clock, options.as_user) = (command, clock, as_user);
        (options.limits.guest_time, options.limits.instructions) = (guest_time, instructions);
        options.inputs = Some(self.inputs.clone());
    }

    /// The files that it read, and that are no longer the same on the host.
    pub fn changed_files(&self) -> Vec<PathBuf> {
        self.inputs.changed_files()
    }

    /// `baseline` was run with [restored](Self::restore) options.
    pub fn check(&self, baseline: &Baseline) -> Result<(), Error> {
        if identify(&self.request, baseline) == self.id {
            return Ok(());
        }
        Err(Error::Campaign(format!(
            "the run without faults is not the one that the campaign began with ({}), so their results cannot be put \
             together; use the same kernel, disk images, version of ringcov and make of CPU, or begin anew with --restart",
            self.id
        )))
    }
}

fn identify(request: &Request, baseline: &Baseline) -> String {
    let Baseline { run, behaviour, inputs, setting, .. } = baseline;
    let image = setting.kernel.image();
    // Images count by what the guest did with them, since a copy has another path and time.
    let request = Request { initrd: None, disks: Vec::new(), backing_dirs: Vec::new(), ..request.clone() };
    let before = (request, image.banner(), image.build_id(), inputs.digest(), behaviour.disk_traffic);
    let ending = (run.instructions, run.command_instructions, run.ending.exit_status(), behaviour.guest_time);
    let all = (before, ending, behaviour.written, behaviour.transcript.output_hashes());
    short_hash(blake3::Hasher::new().update(&postcard::to_stdvec(&all).expect("it is plain data")))
}

/// The folder `campaigns` of a database.
pub struct Store {
    folder: PathBuf,
}

/// How far the shards of one command line have come.
#[derive(Serialize, Deserialize)]
pub struct Ledger {
    pub fault_free: String,
    /// As `--shard` takes them.
    pub finished: Vec<String>,
    /// The size and hash of the rows in the database, once all are there.
    rows: Option<(u64, [u8; 32])>,
}

impl Ledger {
    pub fn new(fault_free: &str) -> Self {
        Self { fault_free: fault_free.to_owned(), finished: Vec::new(), rows: None }
    }
}

impl Store {
    pub fn in_database(folder: &Path) -> Self {
        Self { folder: folder.join("campaigns") }
    }

    /// For the ledger, results or Slurm folder with that key.
    pub fn path(&self, key: &str, extension: &str) -> PathBuf {
        self.folder.join(format!("{key}.{extension}"))
    }

    fn copies(&self) -> PathBuf {
        self.folder.join("files")
    }

    /// Makes the folder, and keeps other processes from beginning a campaign until the file is dropped.
    pub fn lock(&self) -> Result<File, Error> {
        // It holds the environment, and copies of files that others may not read.
        let made = fs::DirBuilder::new().recursive(true).mode(0o700).create(self.copies());
        let file = made
            .and_then(|()| File::create(self.folder.join("lock")))
            .map_err(Error::file("write in", &self.folder))?;
        let _ = file.lock();
        Ok(file)
    }

    /// Copies the files that the run read, and has it read the copies from now on.
    pub fn save(&self, baseline: &mut Baseline, kernel_modules: Option<&Path>) -> Result<FaultFree, Error> {
        baseline.inputs.keep_files(&self.copies())?;
        let options = baseline.setting.options;
        let model = options.machine.model.unwrap_or_else(tracer::CpuModel::best_for_host);
        let request = Request { cpu: Some(model.to_string()), ..Request::of(options) };
        let mut saved = FaultFree {
            id: identify(&request, baseline),
            request,
            kernel: baseline.setting.kernel.path().into(),
            kernel_modules: kernel_modules
                .and_then(|path| std::path::absolute(path).ok())
                .map(OsString::from),
            inputs: baseline.inputs.clone().into(),
        };
        // One with the same id differs at most in the times of files. Rows of its own may exist, so its inputs stay.
        if let Ok(earlier) = self.load(&saved.id) {
            baseline.inputs = Inputs::clone(&earlier.inputs);
            saved.inputs = earlier.inputs;
            if saved.request.differences(&earlier.request).is_empty() {
                return Ok(saved);
            }
        }
        self.replace(&self.path(&saved.id, "setting"), &encode(&saved))?;
        Ok(saved)
    }

    pub fn has(&self, id: &str) -> bool {
        id.bytes().all(|byte| byte.is_ascii_hexdigit()) && self.path(id, "setting").exists()
    }

    pub fn load(&self, id: &str) -> Result<FaultFree, Error> {
        if !self.has(id) {
            return Err(Error::Campaign(format!(
                "{} does not have the fault-free run {id:?} of these results; give the --db that the campaign had",
                self.folder.display()
            )));
        }
        let path = self.path(id, "setting");
        let bytes = fs::read(&path).map_err(Error::file("read", &path))?;
        let mut saved: FaultFree =
            decode(&bytes).map_err(|problem| Error::Campaign(format!("{} {problem}", path.display())))?;
        let found = Arc::make_mut(&mut saved.inputs).find_files(&self.copies());
        found.map_err(|error| Error::Campaign(format!("{error}; begin anew with --restart")))?;
        Ok(saved)
    }

    /// A ledger only spares work, so one that cannot be read is none.
    pub fn ledger(&self, key: &str) -> Option<Ledger> {
        decode(&fs::read(self.path(key, "ledger")).ok()?).ok()
    }

    pub fn put_ledger(&self, key: &str, ledger: &Ledger) -> Result<(), Error> {
        self.replace(&self.path(key, "ledger"), &encode(ledger))
    }

    /// Lets [`damaged_files`](Self::damaged_files) vouch for the rows of that key as they are now.
    pub fn seal_rows(&self, key: &str, ledger: &mut Ledger) {
        ledger.rows = size_and_hash(&self.path(key, "jsonl"));
    }

    /// Reads every byte of the settings, ledgers, copies and finished rows.
    pub fn damaged_files(&self) -> Result<Vec<PathBuf>, Error> {
        let copies = coverage_db::damaged_copies(&self.copies())?;
        let mut damaged: Vec<_> = copies.into_iter().map(|(path, _)| path).collect();
        for path in fs::read_dir(&self.folder).into_iter().flatten().flatten().map(|entry| entry.path()) {
            let read = || fs::read(&path).map_err(Error::file("read", &path));
            let found = match path.extension().and_then(|it| it.to_str()) {
                Some("setting") => decode::<FaultFree>(&read()?).map(|_| None),
                Some("ledger") => decode::<Ledger>(&read()?).map(|ledger| ledger.rows),
                _ => continue,
            };
            let rows = path.with_extension("jsonl");
            match found {
                Err(Unreadable::Damaged) => damaged.push(path),
                Err(newer) => return Err(Error::Campaign(format!("{} {newer}", path.display()))),
                // Rows of another size are being made again.
                Ok(Some(then)) if size_and_hash(&rows).is_some_and(|now| now.0 == then.0 && now != then) => {
                    damaged.push(rows)
                }
                Ok(_) => {}
            }
        }
        Ok(damaged)
    }

    fn replace(&self, path: &Path, bytes: &[u8]) -> Result<(), Error> {
        let write = || -> io::Result<()> {
            let mut draft = tempfile::NamedTempFile::new_in(&self.folder)?;
            draft.write_all(bytes)?;
            draft.persist(path).map(drop).map_err(|failure| failure.error)
        };
        write().map_err(Error::file("write", path))
    }
}

fn size_and_hash(path: &Path) -> Option<(u64, [u8; 32])> {
    Some((path.metadata().ok()?.len(), ContentHash::of_file(path).ok()?.into()))
}

#[derive(Debug, thiserror::Error)]
enum Unreadable {
    #[error("is damaged; begin anew with --restart")]
    Damaged,
    #[error("has version {0} of its format; use a newer ringcov")]
    Newer(u32),
}

/// A line with the version, the BLAKE3 hash of the rest, and the rest in postcard's encoding.
fn encode(saved: &impl Serialize) -> Vec<u8> {
    let body = postcard::to_stdvec(saved).expect("it is plain data");
    [format!("{MAGIC}{VERSION}\n").as_bytes(), blake3::hash(&body).as_bytes(), &body].concat()
}

fn decode<T: DeserializeOwned>(bytes: &[u8]) -> Result<T, Unreadable> {
    let mut parts = bytes.strip_prefix(MAGIC.as_bytes()).unwrap_or_default().splitn(2, |&byte| byte == b'\n');
    let version = parts.next().and_then(|it| str::from_utf8(it).ok()?.parse().ok());
    match (version, parts.next().and_then(<[u8]>::split_first_chunk)) {
        (Some(version), _) if version > VERSION => Err(Unreadable::Newer(version)),
        (Some(VERSION), Some((hash, body))) if blake3::hash(body) == *hash => {
            postcard::from_bytes(body).or(Err(Unreadable::Damaged))
        }
        _ => Err(Unreadable::Damaged),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn version_1() -> Vec<u8> {
        hex::decode(include_str!("setting-1.hex").replace('\n', "")).unwrap()
    }

    #[test]
    fn version_1_opens_whole() {
        let saved: FaultFree = decode(&version_1()).unwrap();
        assert_eq!((&*saved.id, saved.kernel().0), ("0123456789abcdef", Path::new("/boot/vmlinuz")));
        assert_eq!((&*saved.request.append, saved.request.instructions), ("pti=on", Some(9000)));
        assert_eq!((saved.inputs.clock(), saved.changed_files()), (2_208_988_800, vec!["/w/sum".into()]));
        assert_eq!((saved.request.cpus, saved.request.disks.len()), (4, 1));
        assert_eq!(encode(&saved), version_1());
    }

    #[test]
    fn damage_and_later_versions_are_refused() {
        for position in 0..version_1().len() {
            let mut bytes = version_1();
            bytes[position] ^= 8;
            let expected = if position == MAGIC.len() { "has version 9" } else { "is damaged" };
            assert!(decode::<FaultFree>(&bytes).unwrap_err().to_string().contains(expected));
        }
    }
}
