//! Where a trace goes. A thread does the writing, and a file is made only when there is something to put in it.

use std::fs::{self, File};
use std::io::{self, Write};
use std::os::fd::AsFd;
use std::os::unix::fs::FileExt;
use std::path::PathBuf;
use std::sync::mpsc::{Receiver, SyncSender, channel, sync_channel};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use rustix::event::{PollFd, PollFlags, Timespec, poll};

use crate::Error;

const CHUNK: usize = 256 << 10;
const CHUNKS_IN_FLIGHT: usize = 4;
/// A reader sees an event no later than this.
const LONGEST_DELAY: Duration = Duration::from_millis(100);

#[derive(Clone)]
pub enum Destination {
    StandardOutput,
    File(PathBuf),
}

impl Destination {
    /// The bytes that are free, if it is a file on a disk.
    pub fn room(&self) -> Option<u64> {
        let disk = match self {
            Self::StandardOutput => {
                let file =
                    standard_output().ok().filter(|file| file.metadata().is_ok_and(|it| it.is_file()))?;
                rustix::fs::fstatvfs(file).ok()?
            }
            Self::File(path) if path.metadata().is_ok_and(|it| !it.is_file()) => return None,
            Self::File(path) => std::path::absolute(path)
                .ok()?
                .ancestors()
                .find_map(|above| rustix::fs::statvfs(above).ok())?,
        };
        Some(disk.f_bavail.saturating_mul(disk.f_frsize))
    }

    fn open(&self) -> io::Result<File> {
        let Self::File(path) = self else { return standard_output() };
        path.parent().map_or(Ok(()), fs::create_dir_all)?;
        File::create(path)
    }

    fn failure(&self, source: io::Error) -> Error {
        match self {
            Self::StandardOutput => Error::Writing { what: "the trace".to_owned(), source },
            Self::File(path) => Error::Writing { what: path.display().to_string(), source },
        }
    }
}

fn standard_output() -> io::Result<File> {
    io::stdout().as_fd().try_clone_to_owned().map(File::from)
}

struct Writing {
    full: SyncSender<Vec<u8>>,
    empty: Receiver<Vec<u8>>,
    thread: JoinHandle<io::Result<File>>,
}

pub(super) struct Output {
    /// A format appends to it, and then calls [`Self::pass_on`].
    pub(super) buffer: Vec<u8>,
    /// What goes over the start of the file in the end.
    pub(super) header: Vec<u8>,
    destination: Destination,
    writing: Option<Writing>,
    sent: u64,
    last_sent: Instant,
}

impl Output {
    pub(super) fn new(destination: Destination) -> Self {
        Self {
            buffer: Vec::new(),
            header: Vec::new(),
            destination,
            writing: None,
            sent: 0,
            last_sent: Instant::now(),
        }
    }

    pub(super) fn can_seek(&self) -> bool {
        matches!(self.destination, Destination::File(_)) && self.destination.room().is_some()
    }

    pub(super) fn position(&self) -> u64 {
        self.sent + self.buffer.len() as u64
    }

    #[inline]
    pub(super) fn pass_on(&mut self) -> Result<(), Error> {
        if self.buffer.len() < CHUNK { Ok(()) } else { self.send() }
    }

    /// Keeps a slow trace flowing, and ends one whose reader has left.
    pub(super) fn tick(&mut self) -> Result<(), Error> {
        if self.last_sent.elapsed() < LONGEST_DELAY {
            return Ok(());
        }
        let stdout = io::stdout();
        let mut polled = [PollFd::new(&stdout, PollFlags::empty())];
        if matches!(self.destination, Destination::StandardOutput)
            && poll(&mut polled, Some(&Timespec::default())).is_ok()
            && polled[0].revents().contains(PollFlags::ERR)
        {
            return Err(self.destination.failure(io::ErrorKind::BrokenPipe.into()));
        }
        self.send()
    }

    fn send(&mut self) -> Result<(), Error> {
        self.last_sent = Instant::now();
        if self.buffer.is_empty() {
            return Ok(());
        }
        let writing = match &mut self.writing {
            Some(writing) => writing,
            none => none
                .insert(Writing::start(&self.destination).map_err(|error| self.destination.failure(error))?),
        };
        let next = writing.empty.try_recv().unwrap_or_else(|_| Vec::with_capacity(CHUNK + CHUNK / 8));
        self.sent += self.buffer.len() as u64;
        match writing.full.send(std::mem::replace(&mut self.buffer, next)) {
            Ok(()) => Ok(()),
            Err(_) => self.join().map(drop),
        }
    }

    fn join(&mut self) -> Result<Option<File>, Error> {
        let Some(Writing { full, thread, .. }) = self.writing.take() else { return Ok(None) };
        drop(full);
        thread.join().expect("it only writes").map(Some).map_err(|error| self.destination.failure(error))
    }

    /// Returns the size.
    pub(super) fn finish(&mut self) -> Result<u64, Error> {
        self.send()?;
        if let Some(file) = self.join()?.filter(|_| !self.header.is_empty()) {
            file.write_all_at(&self.header, 0).map_err(|error| self.destination.failure(error))?;
        }
        Ok(self.sent)
    }
}

impl Writing {
    fn start(destination: &Destination) -> io::Result<Self> {
        let (mut file, (full, to_write), (written, empty)) =
            (destination.open()?, sync_channel::<Vec<u8>>(CHUNKS_IN_FLIGHT), channel());
        let thread = thread::Builder::new().spawn(move || {
            for mut chunk in to_write {
                file.write_all(&chunk)?;
                chunk.clear();
                let _ = written.send(chunk);
            }
            Ok(file)
        })?;
        Ok(Self { full, empty, thread })
    }
}
