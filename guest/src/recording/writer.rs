//! Making a recording. A thread of its own hashes, compresses and writes, so the guest hardly waits.

use std::cell::RefCell;
use std::collections::BTreeSet;
use std::io::{self, BufWriter, Write};
use std::panic;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::mpsc::{self, Receiver, SyncSender};
use std::thread::{self, JoinHandle};

use coverage_db::{ContentHash, Database};
use rustc_hash::FxHashMap;
use symbols::FileBytes;

use super::{
    Event, Executed, Header, MAGIC, Payload, RecordingError, Trailer, VERSION, node_of_path, short_hash,
};
use super::{MOST_EVENTS, MOST_TAPE_BYTES};
use crate::files::{FileView, NodeId};
use crate::kernels::Kernel;
use crate::linux::FileContents;

/// Less than this is not worth a file of its own.
const SMALLEST_KEPT: usize = 2048;
/// Events go to the thread in batches of about this size, since waking it costs more than most of them.
const BATCH_BYTES: usize = 1 << 20;
const MOST_KEPT_BYTES: u64 = 64 << 30;
const QUEUE_LENGTH: usize = 32;

enum Message {
    Events(Vec<Event>),
    End(Trailer),
}

/// A recording that is being made.
pub(crate) struct Tape {
    queue: SyncSender<Message>,
    thread: JoinHandle<Result<Option<ContentHash>, RecordingError>>,
    batch: Vec<Event>,
    batch_bytes: usize,
    events: u64,
    /// Of the payloads on the tape, and of those in files.
    sizes: [u64; 2],
    /// By node and version.
    executed: RefCell<FxHashMap<(u64, u64), Executed>>,
    /// Until init's first call, a guest knows nothing of the host, and a snapshot can stand for it.
    has_booted: bool,
    needs_boot: bool,
}

impl Tape {
    pub(crate) fn start(
        database: &Database,
        kernel: &Kernel,
        initramfs: Arc<[u8]>,
        header: Header,
        needs_boot: bool,
    ) -> Result<Self, RecordingError> {
        let (queue, messages) = mpsc::sync_channel(QUEUE_LENGTH);
        let (own, image) = (database.clone(), kernel.path().to_owned());
        let work = move || write(&own, image, &initramfs, &header, &messages);
        let thread = thread::Builder::new().name("tape".to_owned()).spawn(work);
        let thread =
            thread.map_err(|cause| RecordingError::Keep { path: database.folder().to_owned(), cause })?;
        let (batch, executed) = Default::default();
        Ok(Self {
            queue,
            thread,
            batch,
            batch_bytes: 0,
            events: 0,
            sizes: [0; 2],
            executed,
            has_booted: needs_boot,
            needs_boot,
        })
    }

    /// Payloads are given inline. A failure to write shows in [`finish`](Self::finish).
    pub(crate) fn add(&mut self, event: Event) {
        self.has_booted |= matches!(event, Event::Answer { .. });
        match &event {
            Event::Interrupt(_) | Event::Reply { .. } if !self.has_booted => return,
            Event::Reply { body: Payload::Inline(bytes), .. }
            | Event::Answer { written: Payload::Inline(bytes), .. } => {
                self.batch_bytes += bytes.len();
                self.sizes[usize::from(bytes.len() >= SMALLEST_KEPT)] += bytes.len() as u64;
            }
            _ => {}
        }
        self.needs_boot |= !self.has_booted;
        self.events += 1;
        self.batch_bytes += size_of::<Event>();
        self.batch.push(event);
        if self.batch_bytes >= BATCH_BYTES {
            self.send_batch();
        }
    }

    /// Fails in good time before a reader would refuse the tape.
    pub(crate) fn check_size(&self) -> Result<(), RecordingError> {
        let is_full = self.events > MOST_EVENTS as u64 / 2
            || self.sizes[0] > MOST_TAPE_BYTES / 2
            || self.sizes[1] > MOST_KEPT_BYTES;
        if is_full { Err(RecordingError::Full) } else { Ok(()) }
    }

    fn send_batch(&mut self) {
        self.batch_bytes = 0;
        let _ = self.queue.send(Message::Events(std::mem::take(&mut self.batch)));
    }

    /// Returns what the run's info names the recording by.
    pub(crate) fn finish(
        mut self,
        end: u64,
        command_start: Option<u64>,
    ) -> Result<Option<ContentHash>, RecordingError> {
        self.add(Event::End { at: end });
        self.send_batch();
        let mut executed: Vec<_> = self.executed.into_inner().into_values().collect();
        executed.sort_by_key(|file| (file.node, file.version));
        let (kernel, initramfs) = Default::default();
        let _ = self.queue.send(Message::End(Trailer {
            kernel,
            initramfs,
            command_start,
            needs_boot: self.needs_boot,
            executed,
        }));
        self.thread.join().unwrap_or_else(|cause| panic::resume_unwind(cause))
    }
}

/// `None` if the tape was dropped unfinished.
fn write(
    database: &Database,
    image: PathBuf,
    initramfs: &[u8],
    header: &Header,
    messages: &Receiver<Message>,
) -> Result<Option<ContentHash>, RecordingError> {
    let (kernel, initramfs) = (database.keep_file(&image)?, database.keep(initramfs)?);
    let mut parts = BTreeSet::from([kernel, initramfs]);
    let failed = |cause| RecordingError::Keep { path: database.folder().to_owned(), cause };
    let mut draft = database.new_draft()?;
    draft.write_all(format!("{MAGIC}{VERSION}\n").as_bytes()).map_err(failed)?;
    let mut out = BufWriter::new(zstd::Encoder::new(draft.as_file(), 1).map_err(failed)?);
    put(&mut out, header).map_err(failed)?;
    let trailer = loop {
        let events = match messages.recv() {
            Ok(Message::Events(events)) => events,
            Ok(Message::End(trailer)) => {
                break Trailer { kernel: kernel.into(), initramfs: initramfs.into(), ..trailer };
            }
            Err(_) => return Ok(None),
        };
        for mut event in events {
            if let Event::Reply { body: payload, .. } | Event::Answer { written: payload, .. } = &mut event
                && let Payload::Inline(bytes) = payload
                && bytes.len() >= SMALLEST_KEPT
            {
                let hash = database.keep(bytes)?;
                parts.insert(hash);
                *payload = Payload::Kept(hash.into());
            }
            put(&mut out, &event).map_err(failed)?;
        }
    };
    put(&mut out, &trailer)
        .and_then(|()| out.into_inner().map_err(io::Error::from)?.finish())
        .map_err(failed)?;
    Ok(Some(database.keep_recording(database.keep_draft(draft)?, parts)?))
}

fn put(out: &mut impl Write, value: &impl serde::Serialize) -> io::Result<()> {
    out.write_all(&postcard::to_stdvec(value).expect("it is plain data"))
}

/// A file view and sysroots that tell a tape, if there is one, which files were executed. The run keeps their copies.
#[derive(Clone, Copy)]
pub(crate) struct Noting<'a>(pub(crate) &'a FileView, pub(crate) Option<&'a Tape>, pub(crate) &'a [PathBuf]);

impl Noting<'_> {
    fn note(self, node: NodeId, content: Option<&[u8]>) -> Option<u64> {
        let version = self.0.content_version(node)?;
        if let Some(tape) = self.1 {
            let mut executed = tape.executed.borrow_mut();
            let new = Executed { node: node.0, version, events: tape.events, content: None };
            let file = executed.entry((node.0, version)).or_insert(new);
            file.content = file.content.or_else(|| Some(ContentHash::of(content?).into()));
        }
        Some(version)
    }
}

impl FileContents for Noting<'_> {
    fn version(&self, node: NodeId) -> Option<u64> {
        self.note(node, None)
    }

    fn content(&self, node: NodeId) -> Option<Vec<u8>> {
        self.0.content(node).ok().inspect(|content| _ = self.note(node, Some(content)))
    }

    fn lookalike(&self, path: &Path, is_same: &dyn Fn(&[u8]) -> bool) -> Option<Vec<u8>> {
        let mut files = self.2.iter().filter_map(|root| FileBytes::map(&symbols::beneath(root, path)?).ok());
        let content = files.find(|file| is_same(file))?.to_vec();
        if let Some(tape) = self.1 {
            let (node, version) = (node_of_path(path), short_hash(&content));
            let file = Executed {
                node,
                version,
                events: tape.events,
                content: Some(ContentHash::of(&content).into()),
            };
            tape.executed.borrow_mut().entry((node, version)).or_insert(file);
        }
        Some(content)
    }
}
