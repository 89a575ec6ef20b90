//! Runs as portable files: a tar archive, compressed with zstd, of run files and the copies that they need.
//!
//! No name in an archive is ever used as a path. Each member is checked before it enters the database,
//! and runs come last, so a file that is cut short adds whole runs or nothing.

use std::cell::Cell;
use std::collections::{BTreeMap, HashMap};
use std::fs::{self, File};
use std::io::{self, Read, Write};
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};

use tempfile::NamedTempFile;

use crate::database::FILES;
use crate::frames::FrameReader;
use crate::{ContentHash, Database, Error, Kernel, Run, RunNumber};

/// The first member, which holds the version in decimal.
const MARK: &str = "ringcov-export";
const VERSION: u32 = 1;
pub(crate) const KERNELS: &str = "kernels";
const LARGEST_COPY: u64 = 4 << 30;
const LARGEST_RUN: u64 = 80 << 30;
/// For headers, names and padding, which tar would read whatever their size.
const MOST_BETWEEN_MEMBERS: u64 = 1 << 20;

struct Metered<'a, R> {
    from: R,
    allowance: &'a Cell<u64>,
}

impl<R: Read> Read for Metered<'_, R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let size = self.from.read(buffer)?;
        let left = self.allowance.get().checked_sub(size as u64);
        self.allowance.set(left.ok_or_else(|| io::Error::other("it has too much between its members"))?);
        Ok(size)
    }
}

/// A run of an archive, by its number in the database.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Imported {
    pub number: RunNumber,
    /// Otherwise the database had it already.
    pub is_new: bool,
}

/// Runs that were checked, and the files that go with them.
pub struct Export {
    members: Vec<(String, PathBuf)>,
    /// The names of the modules and kernels that are missing or damaged, and so left out.
    pub missing: Vec<String>,
}

impl Database {
    pub fn export(&self, numbers: &[RunNumber], with_kernels: bool) -> Result<Export, Error> {
        let (mut copies, mut kernels) = (BTreeMap::new(), BTreeMap::new());
        for &number in numbers {
            let run = self.run(number)?;
            run.verify()?;
            copies.extend(self.copies_of(&run));
            kernels.insert(kernel_key(&run.info.kernel), self.kernel_image(&run.info.kernel));
        }
        let (mut members, mut missing) = (Vec::new(), Vec::new());
        for (hash, name) in copies {
            let path = self.kept_path(hash);
            match ContentHash::of_file(&path) {
                Ok(found) if found == hash => members.push((format!("files/{hash}"), path)),
                _ => missing.push(name),
            }
        }
        for (key, path) in kernels.into_iter().filter(|_| with_kernels) {
            match ContentHash::of_file(&path) {
                Ok(hash) => members.push((format!("{KERNELS}/{key}/{hash}"), path)),
                Err(_) => missing.push(path.display().to_string()),
            }
        }
        members.extend(numbers.iter().map(|&number| (format!("runs/{number}.run"), self.run_path(number))));
        Ok(Export { members, missing })
    }

    /// Adds the runs of an exported file that the database lacks, and restores the copies that they need.
    pub fn import(&self, path: &Path, mut imported: impl FnMut(Imported)) -> Result<(), Error> {
        let bad = |cause: &str| Error::BadExport { path: path.to_owned(), cause: cause.to_owned() };
        let broken = |cause: io::Error| bad(&cause.to_string());
        let file = File::open(path).map_err(Error::io("open", path))?;
        let allowance = Cell::new(MOST_BETWEEN_MEMBERS);
        let mut archive = tar::Archive::new(Metered {
            from: zstd::Decoder::new(file).map_err(broken)?,
            allowance: &allowance,
        });
        let mut members = archive.entries().map_err(broken)?;
        match members.next().and_then(Result::ok).and_then(version_in) {
            None => return Err(bad("it does not start as one")),
            Some(found) if found > VERSION => {
                return Err(Error::NewerFormat { path: path.to_owned(), found, supported: VERSION });
            }
            Some(_) => {}
        }

        // Two imports of one run must not both find it new.
        let _lock = self.lock("import.lock")?;
        let identity = |number| Some((FrameReader::open(&self.run_path(number)).ok()?.identity(), number));
        let mut known: HashMap<_, _> = self.run_numbers()?.into_iter().filter_map(identity).collect();
        for member in members {
            let mut member = member.map_err(broken)?;
            let name = String::from_utf8_lossy(&member.path_bytes()).into_owned();
            let most = if name.starts_with("runs/") { LARGEST_RUN } else { LARGEST_COPY };
            if member.size() > most {
                return Err(bad("a member is larger than any that ringcov writes"));
            }
            allowance.set(member.size() + MOST_BETWEEN_MEMBERS);
            let mut unpack = || self.draft_of(&mut member, broken);
            let parse =
                |hex: &str| ContentHash::try_from(hex.to_owned()).map_err(|_| bad("a name is no hash"));
            let (kernel, hash) = match name.split('/').collect::<Vec<_>>()[..] {
                [FILES, hash] => (None, parse(hash)?),
                [KERNELS, key, hash] => (Some(parse(key)?), parse(hash)?),
                ["runs", _] => {
                    let draft = unpack()?;
                    let run =
                        Run::open(draft.path(), RunNumber(0)).and_then(|run| run.verify().map(|()| run));
                    let run = run.map_err(|error| match error {
                        Error::Damaged { cause, .. } => bad(cause),
                        Error::NewerFormat { found, supported, .. } => {
                            Error::NewerFormat { path: path.to_owned(), found, supported }
                        }
                        other => other,
                    })?;
                    let is_new = !known.contains_key(&run.identity);
                    if is_new {
                        known.insert(run.identity, self.publish(draft)?);
                    }
                    imported(Imported { number: known[&run.identity], is_new });
                    continue;
                }
                _ => return Err(bad("it has a member of no known kind")),
            };
            let draft = unpack()?;
            if ContentHash::of_file(draft.path()).map_err(Error::io("read", draft.path()))? != hash {
                return Err(bad("a file does not match its hash"));
            }
            let place = self.kept_path(hash);
            if ContentHash::of_file(&place).ok() != Some(hash) {
                draft.persist(&place).map_err(|failure| Error::io("write", &place)(failure.error))?;
            }
            kernel.map_or(Ok(()), |key| self.link_kernel(key, hash))?;
        }
        // Only the end of the stream shows that no member was lost.
        io::copy(&mut archive.into_inner(), &mut io::sink()).map(drop).map_err(broken)
    }

    /// Where a run's kernel is: at its own path, or else in the copy that an import brought.
    pub fn kernel_image(&self, kernel: &Kernel) -> PathBuf {
        let copy = self.kept_kernel(kernel_key(kernel));
        if !kernel.image.exists() && copy.exists() { copy } else { kernel.image.clone() }
    }

    pub(crate) fn kept_kernel(&self, key: ContentHash) -> PathBuf {
        self.folder().join(KERNELS).join(key.to_string())
    }

    fn link_kernel(&self, key: ContentHash, hash: ContentHash) -> Result<(), Error> {
        let link = self.kept_kernel(key);
        let _ = fs::remove_file(&link);
        fs::create_dir_all(self.folder().join(KERNELS))
            .and_then(|()| symlink(format!("../{FILES}/{hash}"), &link))
            .map_err(Error::io("write", &link))
    }

    /// Tells a failure to read from a failure to write.
    fn draft_of(
        &self,
        from: &mut impl Read,
        broken: impl Fn(io::Error) -> Error,
    ) -> Result<NamedTempFile, Error> {
        let mut draft = self.new_draft()?;
        let mut buffer = vec![0; 128 << 10];
        loop {
            match from.read(&mut buffer).map_err(&broken)? {
                0 => return Ok(draft),
                size => draft.write_all(&buffer[..size]).map_err(Error::io("write in", self.folder()))?,
            }
        }
    }
}

impl Export {
    pub fn write(&self, out: impl Write) -> io::Result<()> {
        let mut encoder = zstd::Encoder::new(out, 1)?;
        encoder.include_checksum(true)?;
        let mut archive = tar::Builder::new(encoder);
        let header = |size| {
            let mut header = tar::Header::new_gnu();
            header.set_size(size);
            header.set_mode(0o644);
            header
        };
        let version = format!("{VERSION}\n");
        archive.append_data(&mut header(version.len() as u64), MARK, version.as_bytes())?;
        for (name, path) in &self.members {
            let file = File::open(path)?;
            let size = file.metadata()?.len();
            archive.append_data(&mut header(size), name, file.take(size))?;
        }
        archive.into_inner()?.finish().map(drop)
    }
}

fn version_in(member: tar::Entry<impl Read>) -> Option<u32> {
    let member = Some(member).filter(|member| *member.path_bytes() == *MARK.as_bytes())?;
    io::read_to_string(member.take(16)).ok()?.trim().parse().ok()
}

/// Reports check a kernel's build id, so a key that two builds share cannot mislead them.
pub(crate) fn kernel_key(kernel: &Kernel) -> ContentHash {
    ContentHash::of(&[kernel.banner.as_bytes(), kernel.image.as_os_str().as_encoded_bytes()].concat())
}
