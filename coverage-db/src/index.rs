//! The sled index: the catalogue, and roaring bitmaps of who executed which bytes.
//!
//! The bitmaps have two levels, because thousands of processes execute nearly the same bytes. Each
//! distinct shape (see [`crate::shape`]) has one bitmap of the bytes that it covers. Each address space
//! has, per module and phase, a bitmap of the shapes that it executed.
//!
//! sled serves one process at a time and may lose writes in a crash. So it is open only for the
//! length of one operation, and nothing in it is trusted to be there: what is missing is made again
//! from the run files, and an index that fails, or has lost its [seal](crate::seal), is thrown away.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::ops::Range;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use roaring::RoaringBitmap;

use crate::error::{Error, Malformed};
use crate::frames::FrameKind;
use crate::model::{ModuleId, RunInfo, RunNumber};
use crate::run::{Record, Run};
use crate::seal::Seal;
use crate::shape::{Shape, for_each_piece};

/// The name carries the version of the keys and values.
pub(crate) const FOLDER: &str = "index-1";
const CACHE_SIZE: u64 = 8 << 20;

// The first byte of a key.
const CATALOGUE: u8 = b'r';
const COMPLETE: u8 = b'c';
const EXECUTED: u8 = b'e';
const SHAPES: u8 = b's';

/// Link-time addresses of one module of a run.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct CodeRange {
    pub module: ModuleId,
    pub section: u16,
    pub addresses: Range<u64>,
}

pub(crate) struct Index {
    store: sled::Db,
    path: PathBuf,
    /// Declared last, so that it ends after sled has closed.
    turn: Turn,
}

/// The index is sealed, and then its lock released.
struct Turn {
    seal: Seal,
    _lock: File,
}

impl Drop for Turn {
    fn drop(&mut self) {
        let _ = self.seal.put();
    }
}

impl Index {
    /// Waits for its turn, and opens the index; one that does not open is started afresh.
    pub(crate) fn open(database: &Path) -> Result<Index, Error> {
        let lock_path = database.join("index.lock");
        let lock = File::create(&lock_path).map_err(Error::io("write", &lock_path))?;
        lock.lock().map_err(Error::io("lock", &lock_path))?;
        let path = database.join(FOLDER);
        let seal = Seal::of(&path);
        let is_sound = seal.holds() == Some(true);
        seal.remove();
        let store = is_sound.then(|| open_store(&path).ok()).flatten().map_or_else(
            || {
                if path.exists() {
                    fs::remove_dir_all(&path)?;
                }
                open_store(&path)
            },
            Ok,
        );
        let store = store.map_err(|cause| Error::Index { path: path.clone(), cause: cause.to_string() })?;
        Ok(Index { store, path, turn: Turn { seal, _lock: lock } })
    }

    /// Opens the index for one operation, and throws it away if it proves faulty.
    pub(crate) fn with(
        database: &Path,
        operation: impl FnOnce(&Index) -> Result<(), Error>,
    ) -> Result<(), Error> {
        let index = Index::open(database)?;
        let result = operation(&index);
        if let Err(Error::Index { .. }) = result {
            let Index { store, path, turn: _turn } = index;
            drop(store);
            fs::remove_dir_all(&path).map_err(Error::io("delete", &path))?;
        }
        result
    }

    /// What the catalogue has on the run file at `path`, if that is the file which it was told of.
    pub(crate) fn describe(&self, number: RunNumber, path: &Path) -> Option<RunInfo> {
        let entry = self.store.get(catalogue_key(number)).ok()??;
        let (known, info): ([i64; 3], RunInfo) = serde_json::from_slice(&entry).ok()?;
        (Some(known) == stamp(path)).then_some(info)
    }

    /// Adds a run to the catalogue, if it can. A run that is not there is read from its file.
    pub(crate) fn remember(&self, number: RunNumber, path: &Path, info: &RunInfo) {
        if let Ok(entry) = serde_json::to_vec(&(stamp(path), info)) {
            let _ = self.store.insert(catalogue_key(number), entry);
        }
    }

    /// Adds a run's bitmaps, unless they are there.
    pub(crate) fn add_bitmaps(&self, run: &Run) -> Result<(), Error> {
        let complete = run_key(COMPLETE, run, &[]);
        if self.store.contains_key(&complete).map_err(|cause| self.fault(cause))? {
            return Ok(());
        }
        let content = run.file.read_all(FrameKind::Shapes)?;
        let in_file = |cause: Malformed| cause.in_file(run.file.path());
        let shapes = Shape::parse_all(&content).map_err(in_file)?;

        // One entry for all shapes that start in the same 64 KiB: sled is slow with many small ones.
        let zone = |&(_, shape): &(u32, &Shape)| (shape.module, shape.section, shape.start >> 16);
        let mut numbered: Vec<_> = (0..).zip(&shapes).collect();
        numbered.sort_by_key(zone);
        for group in numbered.chunk_by(|a, b| zone(a) == zone(b)) {
            let (module, section, zone) = zone(&group[0]);
            let mut value = Vec::new();
            for (number, shape) in group {
                value.extend(number.to_be_bytes());
                put_bitmap(&mut value, covered_bytes(shape).map_err(in_file)?);
            }
            self.insert(&shapes_key(run, module, section, zone), value)?;
        }

        // A key's records can lie far apart, so its bitmap is held until the last of them.
        let mut open = BTreeMap::<_, (usize, Vec<u32>)>::new();
        for record in &run.records {
            open.entry((record.space, record.module, record.phase)).or_default().0 += 1;
        }
        let mut result = Ok(());
        run.for_each_record(&run.records, |record, pieces| {
            let (records_left, numbers) =
                open.entry((record.space, record.module, record.phase)).or_default();
            for_each_piece(pieces, shapes.len(), |number, _| {
                numbers.push(number);
                Ok(())
            })?;
            *records_left -= 1;
            if *records_left == 0 && result.is_ok() {
                let mut numbers = std::mem::take(numbers);
                numbers.sort_unstable();
                let mut value = Vec::new();
                put_bitmap(&mut value, numbers.into_iter().collect());
                result = self.insert(&executed_key(run, record), value);
            }
            Ok(())
        })?;
        result?;

        // The mark must not reach the disk before what it vouches for.
        self.store.flush().map_err(|cause| self.fault(cause))?;
        self.insert(&complete, Vec::new())
    }

    /// Drops the records whose address space, in their phase, executed no byte of `ranges`.
    pub(crate) fn narrow(
        &self,
        run: &Run,
        records: &mut Vec<Record>,
        ranges: &[CodeRange],
    ) -> Result<(), Error> {
        self.add_bitmaps(run)?;
        // A shape reaches at most 64 KiB and one instruction beyond the zone that it starts in.
        let mut wanted = BTreeMap::<_, RoaringBitmap>::new();
        for CodeRange { module, section, addresses } in ranges {
            for zone in (addresses.start >> 16).saturating_sub(2)..=addresses.end >> 16 {
                let offset =
                    |address: u64| u32::try_from(address.saturating_sub(zone << 16)).unwrap_or(u32::MAX);
                let offsets = offset(addresses.start)..offset(addresses.end).min(3 << 16);
                wanted.entry((*module, *section, zone)).or_default().insert_range(offsets);
            }
        }

        let mut touching = RoaringBitmap::new();
        for ((module, section, zone), offsets) in wanted {
            let value =
                self.store.get(shapes_key(run, module, section, zone)).map_err(|cause| self.fault(cause))?;
            let mut rest = value.as_deref().unwrap_or_default();
            while let Some((number, tail)) = rest.split_first_chunk() {
                rest = tail;
                if !self.take_bitmap(&mut rest)?.is_disjoint(&offsets) {
                    touching.insert(u32::from_be_bytes(*number));
                }
            }
        }

        let mut kept = Vec::new();
        for record in &*records {
            let value = self.store.get(executed_key(run, record)).map_err(|cause| self.fault(cause))?;
            if !self.take_bitmap(&mut value.as_deref().unwrap_or_default())?.is_disjoint(&touching) {
                kept.push(*record);
            }
        }
        *records = kept;
        Ok(())
    }

    fn insert(&self, key: &[u8], value: Vec<u8>) -> Result<(), Error> {
        self.store.insert(key, value).map(drop).map_err(|cause| self.fault(cause))
    }

    fn take_bitmap(&self, bytes: &mut &[u8]) -> Result<RoaringBitmap, Error> {
        RoaringBitmap::deserialize_from(bytes).map_err(|cause| self.fault(cause))
    }

    fn fault(&self, cause: impl ToString) -> Error {
        Error::Index { path: self.path.clone(), cause: cause.to_string() }
    }
}

fn open_store(path: &Path) -> sled::Result<sled::Db> {
    // sled's threads can hold its own lock for a moment after the previous user has dropped it.
    let deadline = Instant::now() + Duration::from_secs(10);
    loop {
        match sled::Config::new().path(path).cache_capacity(CACHE_SIZE).flush_every_ms(None).open() {
            Err(error)
                if error.to_string().contains("could not acquire lock") && Instant::now() < deadline =>
            {
                std::thread::sleep(Duration::from_millis(2));
            }
            result => return result,
        }
    }
}

/// Changes when another file takes a run's number.
fn stamp(path: &Path) -> Option<[i64; 3]> {
    fs::metadata(path).ok().map(|file| [file.size().cast_signed(), file.mtime(), file.mtime_nsec()])
}

/// The bytes that a shape's instructions cover, as offsets from the start of its 64 KiB zone.
fn covered_bytes(shape: &Shape) -> Result<RoaringBitmap, Malformed> {
    let mut ranges: Vec<Range<u32>> = Vec::new();
    shape.for_each(|instruction| {
        let start = u32::try_from(instruction.address.wrapping_sub(shape.start & !0xffff))
            .expect("a shape spans at most 64 KiB");
        let end = start + u32::from(instruction.length.max(1));
        match ranges.last_mut() {
            Some(last) if last.end == start => last.end = end,
            _ => ranges.push(start..end),
        }
    })?;
    let mut bitmap = RoaringBitmap::new();
    for range in ranges {
        bitmap.insert_range(range);
    }
    Ok(bitmap)
}

fn put_bitmap(out: &mut Vec<u8>, mut bitmap: RoaringBitmap) {
    bitmap.optimize();
    bitmap.serialize_into(out).expect("writing to memory cannot fail");
}

fn catalogue_key(number: RunNumber) -> Vec<u8> {
    [&[CATALOGUE][..], &number.0.to_be_bytes()].concat()
}

fn run_key(kind: u8, run: &Run, fields: &[&[u8]]) -> Vec<u8> {
    [&[kind][..], &run.identity.0, &fields.concat()].concat()
}

fn shapes_key(run: &Run, module: ModuleId, section: u16, zone: u64) -> Vec<u8> {
    run_key(SHAPES, run, &[&module.0.to_be_bytes(), &section.to_be_bytes(), &zone.to_be_bytes()])
}

/// Kernel threads have no CR3, so the address space's number is part of the key too.
fn executed_key(run: &Run, record: &Record) -> Vec<u8> {
    let space = &run.spaces[&record.space];
    let numbers = [space.generation, record.space.0, record.module.0, record.phase.0].map(u32::to_be_bytes);
    run_key(EXECUTED, run, &[&space.cr3.unwrap_or(0).to_be_bytes(), numbers.as_flattened()])
}
