//! What comes before and after the records: the attributes of the events, and their names.

use std::ops::Range;

use super::{put_record, words};
use crate::trace::event::EventKind;
use crate::trace::{Output, Request};

const MAGIC: u64 = u64::from_le_bytes(*b"PERFILE2");
const FILE_HEADER: u64 = 104;
const PIPE_HEADER: u64 = 16;
/// The size that `perf_event_attr` had in Linux 4.1, which every later perf reads.
const ATTRIBUTE: u64 = 112;
const SECTION: u64 = 16;
const RECORD_HEADER_ATTR: u32 = 64;
const RECORD_EVENT_UPDATE: u32 = 78;
const UPDATE_NAME: u64 = 2;
const FEATURE_EVENT_DESC: u32 = 12;
const FEATURE_BRANCH_STACK: u32 = 15;

// Bits of `sample_type`.
const IP_TID_TIME: u64 = 0b111;
const ADDR: u64 = 1 << 3;
const BRANCH_STACK: u64 = 1 << 11;
const DATA_SRC: u64 = 1 << 15;
const IDENTIFIER: u64 = 1 << 16;
const PHYS_ADDR: u64 = 1 << 19;

pub(super) struct Attribute {
    bytes: Vec<u8>,
    id: u64,
    name: &'static str,
    has_branches: bool,
}

impl Attribute {
    pub(super) fn new(kind: EventKind, request: &Request) -> Self {
        const MMAP_COMM_PRECISE_DATA: u64 = 1 << 8 | 1 << 9 | 3 << 15 | 1 << 17 | 1 << 23;
        const ANY_BRANCH: u64 = 0b1011;
        // The hardware events for instructions, references to the cache and branches.
        let (name, config, own) = match kind {
            EventKind::Branch => ("branches", 4, BRANCH_STACK),
            EventKind::Memory => ("mem-accesses", 2, ADDR | DATA_SRC | PHYS_ADDR),
            _ => ("instructions", 1, if request.every.is_some() { BRANCH_STACK } else { 0 }),
        };
        let (has_branches, period) = (own & BRANCH_STACK != 0, request.every.unwrap_or(1));
        let sample_type = IP_TID_TIME | own | if request.events.len() > 1 { IDENTIFIER } else { 0 };
        let branch_type = if has_branches { ANY_BRANCH } else { 0 };
        let bytes = words([
            ATTRIBUTE << 32,
            config,
            period,
            sample_type,
            0,
            MMAP_COMM_PRECISE_DATA,
            0,
            0,
            0,
            branch_type,
            0,
            0,
            0,
            0,
        ]);
        Self { bytes, id: kind as u64 + 1, name, has_branches }
    }
}

fn file_header(attributes: &[Attribute], data: Range<u64>, features: u64) -> Vec<u8> {
    let (count, each) = (attributes.len() as u64, ATTRIBUTE + SECTION);
    words([
        MAGIC,
        FILE_HEADER,
        each,
        FILE_HEADER + 8 * count,
        count * each,
        data.start,
        data.end - data.start,
        0,
        0,
        features,
        0,
        0,
        0,
    ])
}

pub(super) fn begin(attributes: &[Attribute], can_seek: bool, out: &mut Vec<u8>) {
    if !can_seek {
        out.extend(words([MAGIC, PIPE_HEADER]));
        for Attribute { bytes, id, name, .. } in attributes {
            out.extend(super::record_header(RECORD_HEADER_ATTR, 0, 16 + bytes.len()).to_le_bytes());
            out.extend(bytes.iter().copied().chain(id.to_le_bytes()));
            put_record(out, RECORD_EVENT_UPDATE, 0, &words([UPDATE_NAME, *id]), name.as_bytes());
        }
        return;
    }
    out.extend(file_header(attributes, 0..0, 0));
    out.extend(attributes.iter().flat_map(|attribute| attribute.id.to_le_bytes()));
    for (attribute, ids) in attributes.iter().zip((FILE_HEADER..).step_by(8)) {
        out.extend(attribute.bytes.iter().copied().chain(words([ids, 8])));
    }
}

pub(super) fn finish(attributes: &[Attribute], data: Range<u64>, out: &mut Output) {
    const NAME: usize = 64;
    let mut descriptions = words([attributes.len() as u64 | ATTRIBUTE << 32]);
    for Attribute { bytes, id, name, .. } in attributes {
        let name = name.bytes().chain([0; NAME]).take(NAME);
        descriptions.extend(
            bytes.iter().copied().chain(words([1 | (NAME as u64) << 32])).chain(name).chain(id.to_le_bytes()),
        );
    }
    let mut features = vec![(FEATURE_EVENT_DESC, &descriptions[..])];
    features.extend(
        attributes.iter().all(|attribute| attribute.has_branches).then_some((FEATURE_BRANCH_STACK, &[][..])),
    );

    let mut position = data.end + SECTION * features.len() as u64;
    for (_, bytes) in &features {
        out.buffer.extend(words([position, bytes.len() as u64]));
        position += bytes.len() as u64;
    }
    features.iter().for_each(|(_, bytes)| out.buffer.extend_from_slice(bytes));
    out.header = file_header(attributes, data, features.iter().map(|(bit, _)| 1 << bit).sum());
}
