//! Profiles that take a replay: of a window, of memory, of calls, and with a [model] of a CPU.

mod calls;
mod costs;
mod counter;
mod flamegraph;
mod heatmap;
mod model;
mod pages;
mod tables;

use reports::Table;

pub use self::calls::CallGraph;
use self::counter::Counter;
pub use self::model::{Geometry, Model};
use crate::Error;
use crate::follow::{AccessFilter, Stage};

/// A table by time has about this many rows, unless the interval is given.
const USUAL_INTERVALS: u64 = 25;
const MOST_INTERVALS: u64 = 1_000_000;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Key {
    Instruction,
    Line,
    Function,
    Module,
    Process,
    Phase,
    Ring,
    Variable,
    Page,
    Mapping,
    Time,
}

impl Key {
    /// Whether its rows add up accesses rather than instructions.
    pub(crate) fn is_of_data(self) -> bool {
        matches!(self, Self::Variable | Self::Page | Self::Mapping | Self::Time)
    }
}

pub struct Request {
    pub key: Key,
    pub model: Option<Model>,
    /// For a key of data.
    pub filter: AccessFilter,
    /// In instructions, for [`Key::Time`].
    pub interval: Option<u64>,
    /// The model's columns then have short names.
    pub is_for_people: bool,
}

pub fn table(stage: &Stage, request: &Request) -> Result<Table, Error> {
    let length = stage.window.end - stage.window.start;
    let interval = request.interval.unwrap_or_else(|| round_interval(length, USUAL_INTERVALS));
    if length / interval > MOST_INTERVALS {
        return Err(Error::Refused(format!(
            "that would be over {MOST_INTERVALS} rows: give a longer --interval, or --from and --to"
        )));
    }
    let mut counter = Counter::new(request, interval, false);
    let (code, data) = counter.count(stage)?;
    tables::table(request, &counter, &code, &data, interval)
        .ok_or_else(|| nothing(stage, request.key.is_of_data()))
}

/// A page of HTML.
pub fn heat_map(stage: &Stage, filter: &AccessFilter) -> Result<String, Error> {
    let interval = round_interval(stage.window.end - stage.window.start, heatmap::COLUMNS);
    let request =
        Request { key: Key::Page, model: None, filter: filter.clone(), interval: None, is_for_people: true };
    let mut counter = Counter::new(&request, interval, true);
    counter.count(stage)?;
    (!counter.pages.all.is_empty())
        .then(|| heatmap::page(stage, &counter.pages, interval))
        .ok_or_else(|| nothing(stage, true))
}

/// The least of 1, 2, 5, 10, 20… that makes no more than that many.
fn round_interval(length: u64, most: u64) -> u64 {
    let mut round = (0..19).flat_map(|power| [1, 2, 5].map(|digit| digit * 10u64.pow(power)));
    round.find(|&interval| length.div_ceil(interval) <= most).unwrap_or(u64::MAX)
}

fn nothing(stage: &Stage, is_of_data: bool) -> Error {
    let [from, to] = [stage.window.start, stage.window.end].map(|count| stage.moment(count));
    let what = if is_of_data { "makes no such access" } else { "runs no instruction" };
    Error::Refused(format!("the selection {what} from {from} to {to}"))
}
