//! Perfetto's protocol buffers: a track of calls for each thread, with one of system calls under it.
//! Other events are instants.

use std::collections::hash_map::Entry;

use prost::Message;
use rustc_hash::FxHashMap;

use super::text::in_words;
use super::{Needs, Writer};
use crate::Error;
use crate::follow::stacks::Stacks;
use crate::follow::{Code, FunctionId, Running};
use crate::trace::Output;
use crate::trace::event::{Event, What};

// The parts of Perfetto's schema that are used, with its numbers.
#[derive(Message)]
struct Trace {
    #[prost(message, optional, tag = "1")]
    packet: Option<TracePacket>,
}

#[derive(Message)]
struct TracePacket {
    #[prost(uint64, optional, tag = "8")]
    timestamp: Option<u64>,
    #[prost(uint32, tag = "10")]
    trusted_packet_sequence_id: u32,
    #[prost(message, optional, tag = "11")]
    track_event: Option<TrackEvent>,
    #[prost(message, optional, tag = "12")]
    interned_data: Option<InternedData>,
    #[prost(uint32, tag = "13")]
    sequence_flags: u32,
    #[prost(message, optional, tag = "60")]
    track_descriptor: Option<TrackDescriptor>,
}

#[derive(Message)]
struct TrackEvent {
    #[prost(message, optional, tag = "4")]
    debug_annotations: Option<DebugAnnotation>,
    #[prost(uint32, tag = "9")]
    kind: u32,
    #[prost(uint64, tag = "10")]
    name_iid: u64,
    #[prost(uint64, tag = "11")]
    track_uuid: u64,
}

#[derive(Message)]
struct DebugAnnotation {
    #[prost(string, tag = "6")]
    string_value: String,
    #[prost(string, tag = "10")]
    name: String,
}

#[derive(Message)]
struct InternedData {
    #[prost(message, optional, tag = "2")]
    event_names: Option<EventName>,
}

#[derive(Message)]
struct EventName {
    #[prost(uint64, tag = "1")]
    iid: u64,
    #[prost(string, tag = "2")]
    name: String,
}

#[derive(Message)]
struct TrackDescriptor {
    #[prost(uint64, tag = "1")]
    uuid: u64,
    #[prost(string, tag = "2")]
    name: String,
    #[prost(message, optional, tag = "3")]
    process: Option<ProcessDescriptor>,
    #[prost(message, optional, tag = "4")]
    thread: Option<ThreadDescriptor>,
    #[prost(uint64, tag = "5")]
    parent_uuid: u64,
}

#[derive(Message)]
struct ProcessDescriptor {
    #[prost(uint32, required, tag = "1")]
    pid: u32,
    #[prost(string, tag = "6")]
    process_name: String,
}

#[derive(Message)]
struct ThreadDescriptor {
    #[prost(uint32, required, tag = "1")]
    pid: u32,
    #[prost(uint32, required, tag = "2")]
    tid: u32,
    #[prost(string, tag = "5")]
    thread_name: String,
}

const SLICE_BEGIN: u32 = 1;
const SLICE_END: u32 = 2;
const INSTANT: u32 = 3;
const STATE_CLEARED: u32 = 1;
const NEEDS_STATE: u32 = 2;

#[derive(Clone, Copy)]
enum Track {
    Process = 1,
    Calls,
    SystemCalls,
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Title {
    Function(FunctionId),
    Word(&'static str),
}

#[derive(Default)]
pub(super) struct Perfetto {
    titles: FxHashMap<Title, u64>,
    /// By thread: the address space that it has been described with.
    described: FxHashMap<u32, coverage_db::SpaceId>,
    /// By track: how many slices have begun and not ended.
    open: FxHashMap<u64, u64>,
    has_begun: bool,
}

/// Without a kernel that can be read, address spaces stand for processes and threads.
fn ids(running: &Running) -> [u32; 2] {
    [running.pid, running.thread.tid].map(|id| id.unwrap_or(running.table.space.0))
}

fn uuid(running: &Running, track: Track) -> u64 {
    let [pid, tid] = ids(running);
    u64::from(if matches!(track, Track::Process) { pid } else { tid }) << 2 | track as u64
}

impl Perfetto {
    fn put(&mut self, packet: TracePacket, out: &mut Output) {
        let sequence_flags =
            NEEDS_STATE | if std::mem::replace(&mut self.has_begun, true) { 0 } else { STATE_CLEARED };
        let packet = Some(TracePacket { trusted_packet_sequence_id: 1, sequence_flags, ..packet });
        Trace { packet }.encode(&mut out.buffer).expect("a vector grows");
    }

    fn describe(&mut self, running: &Running, out: &mut Output) {
        let ([pid, tid], name) = (ids(running), running.command.to_string());
        if self.described.insert(tid, running.table.space) == Some(running.table.space) {
            return;
        }
        let track = |track| TrackDescriptor { uuid: uuid(running, track), ..TrackDescriptor::default() };
        for descriptor in [
            TrackDescriptor {
                process: Some(ProcessDescriptor { pid, process_name: name.clone() }),
                ..track(Track::Process)
            },
            TrackDescriptor {
                thread: Some(ThreadDescriptor { pid, tid, thread_name: name }),
                ..track(Track::Calls)
            },
            TrackDescriptor {
                name: "system calls".to_owned(),
                parent_uuid: uuid(running, Track::Calls),
                ..track(Track::SystemCalls)
            },
        ] {
            self.put(TracePacket { track_descriptor: Some(descriptor), ..TracePacket::default() }, out);
        }
    }
}

impl Writer for Perfetto {
    fn needs(&self) -> Needs {
        Needs { values: true, variables: true, ..Needs::default() }
    }

    fn write(&mut self, code: &Code, _: Option<&mut Stacks>, event: &Event, out: &mut Output) {
        self.describe(event.running, out);
        let word = Title::Word(event.what.title().unwrap_or(event.what.name()));
        let (track, kind, title) = match event.what {
            What::Call { callee, .. } => (Track::Calls, SLICE_BEGIN, Some(Title::Function(callee))),
            What::Return { .. } => (Track::Calls, SLICE_END, None),
            What::SystemCall { .. } => (Track::SystemCalls, SLICE_BEGIN, Some(word)),
            What::SystemReturn { .. } => (Track::SystemCalls, SLICE_END, None),
            What::Instruction { .. } => {
                (Track::Calls, INSTANT, Some(Title::Function(code.source(event.at.0).function)))
            }
            What::Process { action, .. } => (Track::Calls, INSTANT, Some(Title::Word(action))),
            _ => (Track::Calls, INSTANT, Some(word)),
        };
        let track_uuid = uuid(event.running, track);
        let open = self.open.entry(track_uuid).or_default();
        match kind {
            SLICE_BEGIN => *open += 1,
            // It began before the window.
            SLICE_END if *open == 0 => return,
            SLICE_END => *open -= 1,
            _ => {}
        }

        let (next, mut interned_data) = (self.titles.len() as u64 + 1, None);
        let name_iid = title.map_or(0, |title| match self.titles.entry(title) {
            Entry::Occupied(known) => *known.get(),
            Entry::Vacant(unknown) => {
                let name = match title {
                    Title::Function(function) => code.function(function).title.to_string(),
                    Title::Word(word) => word.to_owned(),
                };
                interned_data = Some(InternedData { event_names: Some(EventName { iid: next, name }) });
                *unknown.insert(next)
            }
        });
        let has_details =
            !matches!(event.what, What::Call { .. } | What::Return { .. } | What::Instruction { .. });
        let annotate = || DebugAnnotation {
            name: event.what.name().to_owned(),
            string_value: in_words(code, &event.what),
        };
        let track_event =
            Some(TrackEvent { debug_annotations: has_details.then(annotate), kind, name_iid, track_uuid });
        self.put(
            TracePacket { timestamp: Some(event.time), track_event, interned_data, ..TracePacket::default() },
            out,
        );
    }

    fn finish(&mut self, _: &Code, _: Option<&Stacks>, time: u64, out: &mut Output) -> Result<(), Error> {
        for (track_uuid, open) in std::mem::take(&mut self.open) {
            for _ in 0..open {
                let track_event = Some(TrackEvent { kind: SLICE_END, track_uuid, ..TrackEvent::default() });
                self.put(TracePacket { timestamp: Some(time), track_event, ..TracePacket::default() }, out);
            }
        }
        Ok(())
    }
}
