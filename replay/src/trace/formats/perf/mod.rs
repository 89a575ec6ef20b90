//! perf.data, as Linux's `tools/perf/Documentation/perf.data-file-format.txt` and `perf_event.h` lay it out.
//!
//! Each event is a sample. A pipe gets the form that needs no seeking.

mod header;
mod maps;

use coverage_db::SpaceId;
use tracer::Ring;

use self::header::Attribute;
use self::maps::Maps;
use super::{Needs, Writer};
use crate::Error;
use crate::follow::stacks::Stacks;
use crate::follow::{Code, Running};
use crate::trace::event::{Event, EventKind, What};
use crate::trace::{Output, Request};

const RECORD_COMM: u32 = 3;
const RECORD_SAMPLE: u32 = 9;
const MISC_KERNEL: u16 = 1;
const MISC_USER: u16 = 2;
const MISC_COMM_EXEC: u16 = 1 << 13;
const MISC_EXACT_IP: u16 = 1 << 14;

/// A load or a store, of which nothing else is known: the level, snoop, lock and TLB each say so.
fn data_source(is_write: bool) -> u64 {
    (if is_write { 4 } else { 2 }) | 1 << 5 | 1 << 19 | 1 << 24 | 1 << 26 | 0xf << 33
}

/// Without the last branches of an instruction.
pub(super) fn sample_bytes(request: &Request, kind: EventKind) -> u64 {
    let own = match kind {
        EventKind::Branch => 3,
        EventKind::Memory => 3,
        _ => 0,
    };
    8 * (4 + u64::from(request.events.len() > 1) + own)
}

fn record_header(kind: u32, misc: u16, bytes: usize) -> u64 {
    u64::from(kind) | u64::from(misc) << 32 | (bytes as u64) << 48
}

/// It is padded with zeros, of which there is at least one.
fn put_record(out: &mut Vec<u8>, kind: u32, misc: u16, fields: &[u8], name: &[u8]) {
    let name = &name[..name.len().min(4095)];
    let (start, bytes) = (out.len(), (8 + fields.len() + name.len() + 1).next_multiple_of(8));
    out.extend(record_header(kind, misc, bytes).to_le_bytes().iter().chain(fields).chain(name));
    out.resize(start + bytes, 0);
}

fn words<const N: usize>(words: [u64; N]) -> Vec<u8> {
    words.into_iter().flat_map(u64::to_le_bytes).collect()
}

/// The process's and the thread's, as records have them.
fn ids(running: &Running) -> u64 {
    let [pid, tid] =
        [running.pid, running.thread.tid].map(|id| u64::from(id.unwrap_or(running.table.space.0)));
    pid | tid << 32
}

struct Sample {
    misc: u16,
    id: Option<u64>,
    common: [u64; 3],
}

impl Sample {
    /// That many words more are to follow its own.
    #[inline(always)]
    fn put<const N: usize>(&self, out: &mut Vec<u8>, own: [u64; N], more: usize) {
        let bytes = 8 * (1 + usize::from(self.id.is_some()) + self.common.len() + N + more);
        let (header, [ip, ids, time]) = (record_header(RECORD_SAMPLE, self.misc, bytes), self.common);
        match self.id {
            Some(id) => {
                out.extend_from_slice([header, id, ip, ids, time].map(u64::to_le_bytes).as_flattened())
            }
            None => out.extend_from_slice([header, ip, ids, time].map(u64::to_le_bytes).as_flattened()),
        }
        out.extend_from_slice(own.map(u64::to_le_bytes).as_flattened());
    }
}

pub(super) struct Perf {
    attributes: Vec<Attribute>,
    can_seek: bool,
    has_branches: bool,
    /// Where the records start, once they have.
    data_start: Option<u64>,
    /// The thread of the last sample.
    last: Option<(u64, SpaceId)>,
    named: rustc_hash::FxHashMap<u64, SpaceId>,
    maps: Maps,
}

impl Perf {
    pub(super) fn new(request: &Request, can_seek: bool) -> Self {
        let attributes = request.events.iter().map(|&kind| Attribute::new(kind, request)).collect();
        let (data_start, last, named) = Default::default();
        let maps = Maps::new(request.events.contains(&EventKind::Memory));
        Self { attributes, can_seek, has_branches: request.every.is_some(), data_start, last, named, maps }
    }

    #[cold]
    fn switch_to(&mut self, code: &Code, running: &Running, out: &mut Output) {
        if self.data_start.is_none() {
            header::begin(&self.attributes, self.can_seek, &mut out.buffer);
            self.data_start = Some(out.position());
            maps::put_kernel(code, &mut out.buffer);
        }
        let (ids, space) = (ids(running), running.table.space);
        self.last = Some((ids, space));
        self.maps.forget_process();
        if self.named.insert(ids, space) != Some(space) {
            put_record(
                &mut out.buffer,
                RECORD_COMM,
                MISC_COMM_EXEC,
                &ids.to_le_bytes(),
                running.command.as_bytes(),
            );
        }
    }
}

impl Writer for Perf {
    fn needs(&self) -> Needs {
        Needs { physical: true, branches: true, ..Needs::default() }
    }

    #[inline(always)]
    fn write(&mut self, code: &Code, _: Option<&mut Stacks>, event: &Event, out: &mut Output) {
        let ids = ids(event.running);
        if self.last != Some((ids, event.running.table.space)) {
            self.switch_to(code, event.running, out);
        }
        let out = &mut out.buffer;
        let ring = self.maps.ensure(code, event.running, event.at, out);
        let misc = MISC_EXACT_IP | if ring == Ring::User { MISC_USER } else { MISC_KERNEL };
        // Samples say which attribute is theirs only if there are several.
        let sample = Sample {
            misc,
            id: (self.attributes.len() > 1).then_some(event.what.kind() as u64 + 1),
            common: [event.at.1, ids, event.time],
        };
        match event.what {
            What::Branch { target, is_taken: true, .. } => {
                self.maps.ensure(code, event.running, target, out);
                sample.put(out, [1, event.at.1, target.1, 0], 0);
            }
            What::Branch { .. } => sample.put(out, [0], 0),
            What::Memory { access, .. } => {
                sample.put(out, [access.address, data_source(access.is_write), access.physical], 0)
            }
            What::Instruction { branches, .. } if self.has_branches => {
                for spot in branches.iter().flat_map(|jump| [jump.from, jump.to]) {
                    self.maps.ensure(code, event.running, spot, out);
                }
                sample.put(out, [branches.len() as u64], 3 * branches.len());
                out.extend(
                    branches.iter().flat_map(|jump| [jump.from.1, jump.to.1, 0]).flat_map(u64::to_le_bytes),
                );
            }
            _ => sample.put(out, [], 0),
        }
    }

    fn finish(&mut self, _: &Code, _: Option<&Stacks>, _: u64, out: &mut Output) -> Result<(), Error> {
        if let Some(start) = self.data_start.filter(|_| self.can_seek) {
            header::finish(&self.attributes, start..out.position(), out);
        }
        Ok(())
    }
}
