//! Traces: the events of a recording, one after the other, in one of several formats.
//!
//! A [`producer`] makes [events](event) of the log and hands each to a format, so nothing is kept.

mod estimate;
mod event;
mod fields;
mod formats;
mod output;
mod producer;
mod values;

pub use self::estimate::Estimate;
pub use self::event::EventKind;
pub use self::fields::Field;
pub use self::formats::Format;
pub use self::output::Destination;
use self::output::Output;
use self::producer::Producer;
use crate::Error;
use crate::follow::{AccessFilter, Stage, follow};
use formats::Writer;

pub struct Request {
    pub events: Vec<EventKind>,
    /// Of `insn`, `branch` and `mem` events, only each that many.
    pub every: Option<u64>,
    pub filter: AccessFilter,
    /// `None` for the format's usual ones.
    pub fields: Option<Vec<Field>>,
    pub format: Format,
    /// Hears how large the trace will be before it is written, and may refuse it with a message.
    pub size_check: Option<Box<SizeCheck>>,
}

pub type SizeCheck = dyn Fn(&Estimate) -> Result<(), String>;

impl Request {
    fn has(&self, kind: EventKind) -> bool {
        self.events.contains(&kind)
    }

    /// Finds the options that do not go together.
    pub fn check(&self) -> Result<(), Error> {
        let refuse = |text: String| Err(Error::Refused(text));
        let has_samples = [EventKind::Instruction, EventKind::Branch, EventKind::Memory]
            .into_iter()
            .any(|kind| self.has(kind));
        if !self.filter.is_empty() && !self.has(EventKind::Memory) {
            refuse("--address and --variable choose among `mem` events: add -e mem".to_owned())
        } else if self.every.is_some() && !has_samples {
            refuse("--every thins out `insn`, `branch` and `mem` events: add one of them to -e".to_owned())
        } else {
            self.format.check(self).or_else(refuse)
        }
    }
}

/// What a trace has come to.
pub struct Written {
    pub events: u64,
    pub bytes: u64,
}

/// A trace that a signal ends early is whole as far as it goes.
pub fn write(stage: &Stage, request: &Request, destination: Destination) -> Result<Written, Error> {
    if let Some(check) = &request.size_check {
        check(&Estimate::new(stage, request)?).map_err(Error::Refused)?;
    }
    let mut out = Output::new(destination);
    let events = formats::write(stage, request, &mut out)?;
    if events == 0 {
        let kinds: Vec<_> = request.events.iter().map(|kind| kind.name()).collect();
        let [from, to] = [stage.window.start, stage.window.end].map(|count| stage.moment(count));
        let filter = if request.filter.is_empty() { "" } else { " with such an address or variable" };
        let every = request.every.map(|every| format!(", or fewer than {every}")).unwrap_or_default();
        return Err(Error::Refused(format!(
            "the selection has no {} event{filter} from {from} to {to}{every}; nothing was written",
            kinds.join(" or ")
        )));
    }
    Ok(Written { events, bytes: out.finish()? })
}

/// Returns the number of events.
fn produce<W: Writer>(stage: &Stage, request: &Request, writer: W, out: &mut Output) -> Result<u64, Error> {
    let mut producer = Producer::new(request, writer, out);
    let followed = follow(stage, &mut producer).map(drop);
    let events = producer.events;
    if events != 0 && matches!(followed, Err(Error::Interrupted(_))) {
        out.finish()?;
    }
    followed.map(|()| events)
}
