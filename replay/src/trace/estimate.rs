//! How large a trace will be, from the counts in the database.

use iced_x86::{Decoder, DecoderOptions, InstructionInfoFactory, OpAccess};

use super::fields::Name;
use super::{EventKind, Request};
use crate::Error;
use crate::follow::stacks::Tree;
use crate::follow::{Flow, Stage};
use crate::profile::CallGraph;

/// With no more events than this, even the deepest stacks take only a few hundred megabytes.
const FEW_EVENTS: u64 = 10_000_000 / Tree::SHOWN_DEPTH as u64;

pub struct Estimate {
    pub events: u64,
    pub bytes: u64,
    /// Whether a filter, or where the window lies, may make it far smaller.
    pub is_upper_bound: bool,
}

impl Estimate {
    /// It leaves out the rare events, and takes a `rep` instruction for one element.
    /// Only a replay tells how long the stacks are.
    pub(super) fn new(stage: &Stage, request: &Request) -> Result<Self, Error> {
        let (mut by_kind, mut info) = ([0u64; EventKind::ALL.len()], InstructionInfoFactory::new());
        for module in &stage.modules {
            for row in &module.selected {
                let in_file = || module.layout.bytes_at(module.file.image.as_ref()?, row.address);
                let bytes =
                    row.bytes.as_ref().map(|bytes| bytes.as_slice()).or_else(in_file).unwrap_or_default();
                let instruction = Decoder::new(row.bitness.into(), bytes, DecoderOptions::NONE).decode();
                let accesses =
                    info.info(&instruction).used_memory().iter().map(|memory| match memory.access() {
                        OpAccess::None | OpAccess::NoMemAccess => 0,
                        OpAccess::ReadWrite | OpAccess::ReadCondWrite => 2,
                        _ => 1,
                    });
                let flow = Flow::of(&instruction);
                for (kind, each) in [
                    (EventKind::Instruction, 1),
                    (EventKind::Memory, accesses.sum()),
                    (EventKind::Branch, u64::from(flow != Flow::Next)),
                    (
                        EventKind::Call,
                        u64::from(matches!(flow, Flow::Call | Flow::IndirectCall | Flow::Return)),
                    ),
                    (EventKind::SystemCall, 2 * u64::from(flow == Flow::SystemCall)),
                ] {
                    by_kind[kind as usize] += each * row.count;
                }
            }
        }
        let (selected, window) =
            (by_kind[EventKind::Instruction as usize], stage.window.end - stage.window.start);
        let (mut events, mut bytes) = (0u64, 0u64);
        for &kind in &request.events {
            let in_window = u128::from(by_kind[kind as usize]) * u128::from(window.min(selected))
                / u128::from(selected.max(1));
            let every = request
                .every
                .filter(|_| !matches!(kind, EventKind::Call | EventKind::SystemCall))
                .unwrap_or(1);
            let own = u64::try_from(in_window).unwrap_or(u64::MAX) / every;
            events += own;
            bytes = bytes.saturating_add(own.saturating_mul(request.format.bytes_per_event(request, kind)));
        }
        if events > FEW_EVENTS && request.fields.iter().flatten().any(|field| field.name == Name::Stack) {
            bytes = bytes.saturating_add(events.saturating_mul(CallGraph::mean_stack_bytes(stage)?));
        }
        Ok(Self { events, bytes, is_upper_bound: !request.filter.is_empty() || stage.is_narrowed })
    }
}
