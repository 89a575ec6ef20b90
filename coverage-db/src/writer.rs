//! Streams a run to disk as its tables are harvested.
//!
//! Memory is bounded: the writer holds one open frame of each kind, and forgets shapes that it has not
//! seen for a while (one that comes back is then written again). The file gets its name, and so
//! becomes visible, only when it is complete.

use std::collections::BTreeMap;
use std::hash::{BuildHasher, RandomState};
use std::time::SystemTime;
use std::{fs, io, mem};

use rustc_hash::FxHashMap;
use serde::Serialize;
use tempfile::NamedTempFile;

use crate::database::Database;
use crate::error::Error;
use crate::frames::{FrameKind, FrameWriter};
use crate::instruction::Instruction;
use crate::model::{
    AddressSpace, ContentHash, Module, ModuleId, PhaseId, Ring, RunIdentity, RunInfo, RunNumber, SpaceId,
    TableKey,
};
use crate::run::{Names, Record};
use crate::saved::Saved;
use crate::shape::{PieceEncoder, put_piece};
use crate::varint;

/// A frame is written once it has this much.
const FRAME_SIZE: usize = 512 << 10;
/// What each of the two generations of remembered shapes may take.
const GENERATION_SIZE: usize = 12 << 20;

/// A run that is being written. Dropping it without [`finish`](Self::finish) leaves nothing behind.
///
/// The caller numbers address spaces, phases and modules, and describes each one that a table uses at
/// any time before `finish`. A later description replaces an earlier one.
pub struct RunWriter {
    database: Database,
    draft: NamedTempFile,
    frames: FrameWriter,
    /// The first failure to write. The file is useless from then on.
    failure: Option<io::ErrorKind>,
    encoder: PieceEncoder,
    known: KnownShapes,
    shapes: Vec<u8>,
    counts: Vec<u8>,
    counts_frames_written: u32,
    records: Vec<u8>,
    spaces: Vec<u8>,
    names: Names,
}

impl RunWriter {
    pub(crate) fn new(database: Database, draft: NamedTempFile) -> Result<RunWriter, Error> {
        let frames = draft.as_file().try_clone().and_then(|file| FrameWriter::new(file, new_identity()));
        Ok(RunWriter {
            frames: frames.map_err(Error::io("write", draft.path()))?,
            database,
            draft,
            failure: None,
            encoder: PieceEncoder::default(),
            known: KnownShapes::default(),
            shapes: Vec::new(),
            counts: Vec::new(),
            counts_frames_written: 0,
            records: Vec::new(),
            spaces: Vec::new(),
            names: Names::default(),
        })
    }

    /// If the run must end now to stay readable: how large it is.
    pub fn limit_reached(&self) -> Option<&'static str> {
        self.frames.limit_reached()
    }

    pub fn put_phase(&mut self, id: PhaseId, name: &str) {
        self.names.phases.insert(id, name.to_owned());
    }

    pub fn put_module(&mut self, id: ModuleId, module: Module) {
        self.names.modules.insert(id, module);
    }

    pub fn put_space(&mut self, id: SpaceId, space: &AddressSpace) -> Result<(), Error> {
        self.spaces.append(&mut json_line(&(id, space)));
        self.write_frames(FRAME_SIZE)
    }

    /// Keeps a copy of an executed file; the same as [`Database::keep`].
    pub fn keep(&self, content: &[u8]) -> Result<ContentHash, Error> {
        self.database.keep(content)
    }

    /// Where a copy is; the same as [`Database::kept_path`].
    pub fn kept_path(&self, hash: ContentHash) -> std::path::PathBuf {
        self.database.kept_path(hash)
    }

    /// Writes a harvested table, which `fill` hands over. Several tables with one key add up.
    pub fn write_table(&mut self, key: TableKey, fill: impl FnOnce(&mut TableWriter)) -> Result<(), Error> {
        let mut table = TableWriter { run: self, records: BTreeMap::new() };
        fill(&mut table);
        for ((module, ring), open) in table.records {
            let TableKey { space, phase, context } = key;
            let (frame, offset) = (self.counts_frames_written, self.counts.len());
            let instructions = open.instructions;
            Record { space, phase, context, ring, module, instructions, frame, offset }
                .put(&mut self.records);
            varint::put_bytes(&mut self.counts, &open.pieces);
        }
        self.write_frames(FRAME_SIZE)
    }

    /// Everything written so far, with the copies of its modules, for [`restore`](Self::restore). A boot
    /// snapshot holds this, so that no later run encodes the boot's counts again.
    pub fn save(&mut self) -> Result<Vec<u8>, Error> {
        self.write_frames(1)?;
        let read = |hash| {
            let path = self.database.kept_path(hash);
            fs::read(&path).map_err(Error::io("read", &path))
        };
        let hashes = self.names.modules.values().filter_map(|module| module.content);
        let copies = hashes.map(read).collect::<Result<Vec<_>, _>>()?;
        let saved = Saved {
            shapes: self.known.defined,
            counts_frames: self.counts_frames_written,
            names: &json_line(&self.names),
            frames: &self.frames.written().map_err(Error::io("read", self.draft.path()))?,
            copies: copies.iter().map(Vec::as_slice).collect(),
        };
        Ok(saved.encode())
    }

    /// Goes on from where a writer of any database was [saved](Self::save). After
    /// [`Error::UnusableSave`] this writer is unchanged.
    ///
    /// # Panics
    /// If a table has been written already.
    pub fn restore(&mut self, saved: &[u8]) -> Result<(), Error> {
        assert!(self.frames.is_empty() && self.known.defined == 0, "only a fresh run can be restored");
        let saved = Saved::decode(saved).map_err(|cause| Error::UnusableSave(cause.0))?;
        let mut names: Names =
            serde_json::from_slice(saved.names).map_err(|_| Error::UnusableSave("they have no names"))?;
        for copy in saved.copies {
            self.database.keep(copy)?;
        }
        let copied = self.frames.copy(saved.frames).inspect_err(|error| self.failure = Some(error.kind()));
        copied.map_err(Error::io("write", self.draft.path()))?;
        names.phases.append(&mut self.names.phases);
        names.modules.append(&mut self.names.modules);
        (self.names, self.known.defined, self.counts_frames_written) =
            (names, saved.shapes, saved.counts_frames);
        Ok(())
    }

    /// Completes the run and gives it the next free number.
    pub fn finish(mut self, info: &RunInfo) -> Result<RunNumber, Error> {
        self.write_frames(1)?;
        (self.frames.write(FrameKind::Names, &json_line(&self.names)))
            .and_then(|()| self.frames.write(FrameKind::Info, &json_line(info)))
            .map_err(Error::io("write", self.draft.path()))?;
        drop(self.known);
        self.database.publish(self.draft)
    }

    /// Writes out each open frame that has at least `threshold` bytes.
    fn write_frames(&mut self, threshold: usize) -> Result<(), Error> {
        let mut write = || {
            if let Some(failure) = self.failure {
                return Err(io::Error::from(failure));
            }
            for (kind, content) in [
                (FrameKind::Shapes, &mut self.shapes),
                (FrameKind::Counts, &mut self.counts),
                (FrameKind::Records, &mut self.records),
                (FrameKind::Spaces, &mut self.spaces),
            ] {
                if content.len() >= threshold {
                    self.frames
                        .write(kind, content)
                        .inspect_err(|error| self.failure = Some(error.kind()))?;
                    content.clear();
                    self.counts_frames_written += u32::from(kind == FrameKind::Counts);
                }
            }
            Ok(())
        };
        write().map_err(Error::io("write", self.draft.path()))
    }
}

/// Takes the instructions of one harvested table.
pub struct TableWriter<'a> {
    run: &'a mut RunWriter,
    records: BTreeMap<(ModuleId, Ring), OpenRecord>,
}

#[derive(Default)]
struct OpenRecord {
    instructions: u64,
    last_shape: u32,
    pieces: Vec<u8>,
}

impl OpenRecord {
    fn put(&mut self, shape: u32, counts: Option<&[u8]>, total: u64) {
        put_piece(&mut self.pieces, self.last_shape, shape, counts);
        self.last_shape = shape;
        self.instructions += total;
    }
}

/// Encoded instructions, which any table of the same run can [`repeat`](TableWriter::repeat).
#[derive(Default)]
pub struct Encoded(Vec<EncodedPiece>);

struct EncodedPiece {
    record: (ModuleId, Ring),
    shape: u32,
    /// `None` if they are the shape's usual ones.
    counts: Option<Box<[u8]>>,
    total: u64,
}

impl Encoded {
    /// About how much memory it takes.
    pub fn size(&self) -> usize {
        let counts = self.0.iter().filter_map(|piece| piece.counts.as_ref());
        self.0.capacity() * size_of::<EncodedPiece>() + counts.map(|counts| counts.len()).sum::<usize>()
    }
}

impl TableWriter<'_> {
    /// Adds instructions of one module. Any order is right, and an instruction that is added twice adds
    /// up. It is fastest and smallest with one call a page, sorted by address, from an iterator that
    /// makes each row as it goes.
    pub fn add(&mut self, module: ModuleId, ring: Ring, instructions: impl IntoIterator<Item = Instruction>) {
        self.add_and_note(module, ring, instructions, &mut Encoded::default());
    }

    /// Like [`add`](Self::add), and appends what it encoded to `encoded`.
    pub fn add_and_note(
        &mut self,
        module: ModuleId,
        ring: Ring,
        instructions: impl IntoIterator<Item = Instruction>,
        encoded: &mut Encoded,
    ) {
        let RunWriter { encoder, known, shapes, .. } = &mut *self.run;
        let mut rest = instructions.into_iter();
        let mut next = rest.next();
        while let Some(first) = next {
            let total;
            (total, next) = encoder.encode(module, first, &mut rest);
            let (shape, has_usual_counts) = known.find_or_define(encoder, shapes);
            let counts = (!has_usual_counts).then_some(&encoder.counts[..]);
            self.records.entry((module, ring)).or_default().put(shape, counts, total);
            encoded.0.push(EncodedPiece {
                record: (module, ring),
                shape,
                counts: counts.map(Box::from),
                total,
            });
        }
    }

    /// Adds the same instructions and counts again, at next to no cost.
    pub fn repeat(&mut self, encoded: &Encoded) {
        for piece in &encoded.0 {
            self.records.entry(piece.record).or_default().put(
                piece.shape,
                piece.counts.as_deref(),
                piece.total,
            );
        }
    }
}

/// Shapes, each with its number and usual counts.
type Generation = FxHashMap<Box<[u8]>, (u32, Box<[u8]>)>;

/// The shapes that were used lately.
#[derive(Default)]
struct KnownShapes {
    young: Generation,
    old: Generation,
    young_size: usize,
    defined: u32,
}

impl KnownShapes {
    /// Returns the number of the piece's shape, and whether the piece has that shape's usual counts.
    fn find_or_define(&mut self, piece: &PieceEncoder, definitions: &mut Vec<u8>) -> (u32, bool) {
        const ENTRY_OVERHEAD: usize = 96;
        if let Some((number, usual)) = self.young.get(&piece.shape[..]) {
            return (*number, **usual == piece.counts);
        }
        let (shape, (number, usual)) = self.old.remove_entry(&piece.shape[..]).unwrap_or_else(|| {
            varint::put_bytes(definitions, &piece.shape);
            varint::put_bytes(definitions, &piece.counts);
            self.defined += 1;
            (piece.shape[..].into(), (self.defined - 1, piece.counts[..].into()))
        });
        let found = (number, *usual == piece.counts);
        if self.young_size > GENERATION_SIZE {
            self.old = mem::take(&mut self.young);
            self.young_size = 0;
        }
        self.young_size += shape.len() + usual.len() + ENTRY_OVERHEAD;
        self.young.insert(shape, (number, usual));
        found
    }
}

fn json_line(value: &impl Serialize) -> Vec<u8> {
    let mut line = serde_json::to_vec(value).expect("the model has only what JSON can hold");
    line.push(b'\n');
    line
}

fn new_identity() -> RunIdentity {
    // Each `RandomState` has keys that stem from the operating system's random numbers.
    let random = || u128::from(RandomState::new().hash_one((SystemTime::now(), std::process::id())));
    RunIdentity((random() << 64 | random()).to_le_bytes())
}
