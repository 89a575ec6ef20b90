//! The file of rows. It only grows by whole lines, so a campaign that is killed loses nothing, and any
//! number of shards can share it.

use std::fs::{self, File};
use std::io::{self, BufRead, BufReader, BufWriter, Read, Seek, SeekFrom, Write};
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::{Path, PathBuf};

use super::row::Row;
use crate::Error;

const LONGEST_ROW: u64 = 16 << 20;

pub enum Results {
    File(PathBuf),
    /// Rows that go there cannot be read again.
    Stream(Box<dyn Write + Send>),
}

/// A row with the bytes that it takes.
struct Line {
    start: u64,
    length: usize,
    row: Row,
}

impl Results {
    /// `-` is standard output.
    pub fn at(path: &Path) -> Result<Self, Error> {
        if path == Path::new("-") {
            Ok(Self::Stream(Box::new(io::stdout())))
        } else if path.starts_with("/dev") && !path.starts_with("/dev/shm")
            || path.metadata().is_ok_and(|it| !it.is_file())
        {
            Ok(Self::Stream(Box::new(
                File::options().append(true).open(path).map_err(Error::file("write", path))?,
            )))
        } else {
            Ok(Self::File(path.to_owned()))
        }
    }

    pub fn path(&self) -> Option<&Path> {
        if let Self::File(path) = self { Some(path) } else { None }
    }

    /// Makes the file if there is none, and drops a last line that was cut short.
    pub(super) fn prepare(&self) -> Result<(), Error> {
        let Some(path) = self.path() else { return Ok(()) };
        let file = path.parent().map_or(Ok(()), fs::create_dir_all).and_then(|()| locked(path));
        let file = file.map_err(Error::file("write", path))?;
        let end = for_each_line(path, 0, |_| Ok(()))?;
        let repair = || {
            let mut last = *b"\n";
            file.set_len(end)?;
            end.checked_sub(1).map_or(Ok(()), |offset| file.read_exact_at(&mut last, offset))?;
            if last == *b"\n" { Ok(()) } else { (&file).write_all(b"\n") }
        };
        repair().map_err(Error::file("write", path))
    }

    /// Empties a file that holds nothing but rows.
    pub fn clear(&self) -> Result<(), Error> {
        let Some(path) = self.path().filter(|path| path.exists()) else { return Ok(()) };
        for_each_line(path, 0, |_| Ok(()))?;
        locked(path).and_then(|file| file.set_len(0)).map_err(Error::file("write", path))
    }

    pub(super) fn add(&mut self, row: &Row) -> Result<(), Error> {
        let mut line = serde_json::to_vec(row).expect("a row is plain data");
        line.push(b'\n');
        match self {
            Self::File(path) => {
                locked(path).and_then(|mut file| file.write_all(&line)).map_err(Error::file("write", path))
            }
            Self::Stream(stream) => stream
                .write_all(&line)
                .and_then(|()| stream.flush())
                .map_err(Error::file("write", "the results".as_ref())),
        }
    }

    /// Puts the rows in the order of their experiments, each once.
    pub(super) fn sort(&self) -> Result<(), Error> {
        let Some(path) = self.path() else { return Ok(()) };
        let file = locked(path).map_err(Error::file("write", path))?;
        let mut lines = Vec::new();
        for_each_line(path, 0, |line| {
            lines.push((line.row.experiment, line.start, line.length));
            Ok(())
        })?;
        if lines.is_sorted_by(|one, next| one.0 < next.0) {
            return Ok(());
        }
        lines.sort_unstable();
        lines.dedup_by_key(|&mut (experiment, ..)| experiment);
        let rewrite = || -> io::Result<()> {
            let real = path.canonicalize()?;
            let draft = tempfile::NamedTempFile::new_in(real.parent().unwrap_or(&real))?;
            let (mut out, mut bytes) = (BufWriter::new(draft.as_file()), Vec::new());
            for (_, start, length) in lines {
                bytes.resize(length, 0);
                file.read_exact_at(&mut bytes, start)?;
                out.write_all(bytes.trim_ascii_end()).and_then(|()| out.write_all(b"\n"))?;
            }
            out.into_inner()?.sync_all()?;
            draft.as_file().set_permissions(file.metadata()?.permissions())?;
            draft.persist(real).map(drop).map_err(|failure| failure.error)
        };
        rewrite().map_err(Error::file("sort", path))
    }
}

/// Opens the file that has the name once its lock is ours, since sorting replaces it.
fn locked(path: &Path) -> io::Result<File> {
    loop {
        let file = File::options().read(true).append(true).create(true).open(path)?;
        // Without locks, appending a whole line at a time is the best that can be done.
        let _ = file.lock();
        if file.metadata()?.ino() == fs::metadata(path)?.ino() {
            return Ok(file);
        }
    }
}

/// Visits the rows from the byte `start` on, and returns where they end. A missing file has none.
pub fn read_rows(
    path: &Path,
    start: u64,
    mut visit: impl FnMut(Row) -> Result<(), Error>,
) -> Result<u64, Error> {
    for_each_line(path, start, |line| visit(line.row))
}

fn for_each_line(
    path: &Path,
    mut start: u64,
    mut visit: impl FnMut(Line) -> Result<(), Error>,
) -> Result<u64, Error> {
    let mut reader = match File::open(path) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(start),
        file => BufReader::new(file.map_err(Error::file("read", path))?),
    };
    reader.seek(SeekFrom::Start(start)).map_err(Error::file("read", path))?;
    let mut bytes = Vec::new();
    for number in 1.. {
        bytes.clear();
        let length = (&mut reader)
            .take(LONGEST_ROW)
            .read_until(b'\n', &mut bytes)
            .map_err(Error::file("read", path))?;
        const ROW_START: &[u8] = b"{\"experiment\":";
        let is_cut_short = !bytes.ends_with(b"\n")
            && (length as u64) < LONGEST_ROW
            && (bytes.starts_with(ROW_START) || ROW_START.starts_with(&bytes));
        match serde_json::from_slice(&bytes) {
            Ok(row) => visit(Line { start, length, row })?,
            Err(_) if is_cut_short => break,
            Err(_) if bytes.trim_ascii().is_empty() => {}
            Err(_) => {
                return Err(Error::Campaign(format!(
                    "{}, line {number}: that is not a row of a campaign's results; remove the line, or give --results another file",
                    path.display()
                )));
            }
        }
        start += length as u64;
    }
    Ok(start)
}
