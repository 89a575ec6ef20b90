//! What `trace`, `profile` and `report` share when they replay: the window, the filter of accesses, and the stage.

use std::ops::Range;

use ::replay::profile::CallGraph;
use ::replay::{AccessFilter, Stage, Window};
use anyhow::Context;
use fault_inject::{At, Names};
use guest::moments::MomentNumber;
use guest::session::PlayerOptions;
use reports::formats::callgrind::Call;
use reports::{Criteria, Resources, Selection};

use super::Opened;
use crate::progress::Progress;
use crate::run::{EngineArgs, Signals};

#[derive(clap::Args, Default)]
#[command(next_help_heading = "Part of a recording")]
pub(crate) struct WindowOptions {
    /// Start at this moment: N instructions, boot:N, or FUNCTION, FILE:LINE or MODULE@0xADDRESS with #K
    #[arg(long, value_name = "MOMENT")]
    from: Option<At>,
    /// End just before this moment
    #[arg(long, value_name = "MOMENT")]
    to: Option<At>,
}

impl WindowOptions {
    pub(crate) fn is_given(&self) -> bool {
        self.from.is_some() || self.to.is_some()
    }

    fn is_in_boot(&self, opened: &Opened) -> bool {
        let start = opened.recording.command_start().unwrap_or(u64::MAX);
        [&self.from, &self.to]
            .into_iter()
            .any(|at| matches!(at, Some(At::Number(MomentNumber::Boot(count))) if *count < start))
    }

    fn resolve(&self, opened: &Opened, resources: &Resources) -> anyhow::Result<Window> {
        let has_place = [&self.from, &self.to].into_iter().any(|at| matches!(at, Some(At::Place { .. })));
        let names = has_place
            .then(|| Names::new(opened.database.clone(), &opened.criteria, resources))
            .transpose()?;
        let anchor = |at: &At| match (at, &names) {
            (At::Number(number), _) => Ok(number.anchor()),
            (place, names) => names.as_ref().expect("there is a place").anchor(place, false),
        };
        Ok(Window {
            from: self.from.as_ref().map(anchor).transpose()?,
            to: self.to.as_ref().map(anchor).transpose()?,
        })
    }
}

#[derive(clap::Args)]
#[command(next_help_heading = "Accesses to memory (repeat an option to take the union)")]
pub(crate) struct AccessOptions {
    /// Only those with a byte at these virtual addresses: 0xADDRESS, 0xSTART-0xEND or 0xSTART+BYTES
    #[arg(long = "address", value_name = "RANGE", value_parser = range)]
    addresses: Vec<Range<u64>>,
    /// Only those to a variable or a part of it, such as count, 'table[].key' or 'xy->max_y'
    #[arg(long = "variable", value_name = "NAME", value_parser = clap::builder::NonEmptyStringValueParser::new())]
    variables: Vec<String>,
}

impl AccessOptions {
    pub(crate) fn filter(&self) -> AccessFilter {
        AccessFilter { addresses: self.addresses.clone(), variables: self.variables.clone() }
    }
}

fn range(text: &str) -> Result<Range<u64>, &'static str> {
    let address = |text: &str| u64::from_str_radix(text.trim().strip_prefix("0x")?, 16).ok();
    let parse = || match (text.split_once('-'), text.split_once('+')) {
        (Some((start, end)), _) => Some(address(start)?..address(end)?),
        (_, Some((start, bytes))) => {
            Some(address(start)?..address(start)?.checked_add(address(bytes).or(bytes.parse().ok())?)?)
        }
        _ => Some(address(text)?..address(text)?.checked_add(1)?),
    };
    parse()
        .filter(|range| !range.is_empty())
        .ok_or("give 0x404040, 0x404040+64 or 0x404040-0x404080, of which the end is left out")
}

impl Opened {
    /// Does `work` with a progress bar. If it `has_file_to_finish`, a signal ends only its replay.
    pub(crate) fn on_stage<T>(
        &self,
        window: &WindowOptions,
        resources: &Resources,
        (progress, has_file_to_finish): (Progress, bool),
        work: impl FnOnce(&Stage) -> anyhow::Result<T>,
    ) -> anyhow::Result<T> {
        let (mut criteria, all) = (self.criteria.clone(), vec!["all".to_owned()]);
        if criteria.phases.is_empty() && window.is_in_boot(self) {
            criteria.phases.clone_from(&all);
        }
        let has_boot = criteria.phases.iter().any(|phase| phase == "boot" || phase == "all");
        let whole = Criteria {
            runs: criteria.runs.clone(),
            phases: if has_boot { all } else { Vec::new() },
            ..Criteria::default()
        };
        let (selection, whole) =
            (Selection::new(self.database.clone(), criteria)?, Selection::new(self.database.clone(), whole)?);
        selection.gaps().into_iter().for_each(|gap| (resources.notify)(reports::Notice::Warning(gap)));

        let signals;
        let window = window.resolve(self, resources)?;
        let player = PlayerOptions {
            engine: self.engine,
            snapshots: self.snapshots.as_deref(),
            ..PlayerOptions::default()
        };
        let mut stage = Stage::new((&self.recording, &self.kernel), player, [&selection, &whole], resources)?;
        stage.narrow(window)?;
        if has_file_to_finish {
            signals = Signals::catch().context("cannot set up signal handling")?;
            stage.signal = signals.received();
        }
        let bar = std::cell::OnceCell::new();
        stage.progress =
            Box::new(move |done, all| bar.get_or_init(|| progress.pieces(all)).set_position(done));
        let result = work(&stage);
        stage.notices().into_iter().for_each(resources.notify);
        result
    }
}

/// The calls of a selection. It has none unless it is of one run that is recorded.
pub(crate) fn calls(
    selection: &Selection,
    offline: bool,
    resources: &Resources,
) -> anyhow::Result<Vec<Call>> {
    let Some(chosen) = selection.of_recording() else {
        let advice = "The callgrind file has no calls: those take a single run that was made with --record.";
        (resources.notify)(reports::Notice::Advice(advice.to_owned()));
        return Ok(Vec::new());
    };
    (resources.notify)(reports::Notice::Step("Replaying for the calls"));
    let (opened, quiet) =
        (Opened::new(chosen, &EngineArgs::default(), offline, Progress::new(true))?, Progress::new(true));
    opened.on_stage(&WindowOptions::default(), resources, (quiet, false), |stage| {
        Ok(CallGraph::new(stage)?.calls())
    })
}
