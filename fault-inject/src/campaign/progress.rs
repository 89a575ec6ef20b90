//! Which experiments have their rows, and the check that all rows are of one campaign.

use std::fmt;
use std::path::Path;
use std::str::FromStr;

use super::results::{Results, read_rows};
use super::{Campaign, Row, Tally};
use crate::words::number;
use crate::{Error, refuse};

/// Experiments are dealt to the shards in turn.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Shard {
    /// From 1.
    pub number: u64,
    pub(crate) of: u64,
}

impl Shard {
    pub const WHOLE: Self = Self { number: 1, of: 1 };

    /// The number of the shard that has an experiment.
    pub fn of_experiment(experiment: u64, shards: u64) -> u64 {
        (experiment - 1) % shards + 1
    }
}

impl FromStr for Shard {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self, Error> {
        match text.split_once('/').and_then(|(part, whole)| number(part).zip(number(whole))) {
            Some((number, of)) if (1..=of).contains(&number) && of <= super::MOST_EXPERIMENTS => {
                Ok(Self { number, of })
            }
            _ => refuse!("give I/N with I from 1 to N, such as 2/8"),
        }
    }
}

impl fmt::Display for Shard {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}/{}", self.number, self.of)
    }
}

pub struct Progress {
    results: Results,
    shard: Shard,
    /// By experiment, from 0.
    is_done: Vec<bool>,
    missing: u64,
    fault_free: String,
    plan: String,
    /// Of the shard's own rows.
    pub tally: Tally,
}

impl Progress {
    pub(super) fn new(
        campaign: &Campaign,
        results: Results,
        shard: Shard,
        tally: Tally,
    ) -> Result<Self, Error> {
        let mut progress = Self {
            results,
            shard,
            is_done: vec![false; campaign.experiments.try_into().expect("the host has 64 bits")],
            missing: (campaign.experiments + (shard.of - shard.number)) / shard.of,
            fault_free: campaign.fault_free.clone(),
            plan: campaign.plan.clone(),
            tally,
        };
        if let Some(path) = progress.results.path().map(Path::to_owned) {
            progress.pass_over(&path)?;
        }
        progress.results.prepare().map(|()| progress)
    }

    pub fn missing(&self) -> u64 {
        self.missing
    }

    /// In ascending order.
    pub fn missing_after(&self, last: u64) -> impl Iterator<Item = u64> {
        (last + 1..=self.is_done.len() as u64).filter(|&experiment| self.is_missing(experiment))
    }

    fn is_missing(&self, experiment: u64) -> bool {
        let is_done =
            usize::try_from(experiment.wrapping_sub(1)).ok().and_then(|index| self.is_done.get(index));
        is_done == Some(&false) && Shard::of_experiment(experiment, self.shard.of) == self.shard.number
    }

    fn note(&mut self, row: &Row) {
        if self.is_missing(row.experiment) {
            self.is_done[usize::try_from(row.experiment - 1).expect("it was an index above")] = true;
            self.missing -= 1;
            self.tally.add(row);
        }
    }

    pub(super) fn add(&mut self, row: &Row) -> Result<(), Error> {
        if self.is_missing(row.experiment) {
            self.results.add(row)?;
            self.note(row);
        }
        Ok(())
    }

    /// Counts the experiments of a file as done, and leaves their rows there.
    pub fn pass_over(&mut self, path: &Path) -> Result<(), Error> {
        read_rows(path, 0, |row| self.check(&row, path).map(|()| self.note(&row))).map(drop)
    }

    /// Adds the rows of another file from the byte `start` on, and returns where they end.
    pub fn merge(&mut self, path: &Path, start: u64) -> Result<u64, Error> {
        read_rows(path, start, |row| self.check(&row, path).and_then(|()| self.add(&row)))
    }

    fn check(&self, row: &Row, path: &Path) -> Result<(), Error> {
        let problem = if row.fault_free != self.fault_free {
            "has another fault-free run: its command, files, environment or clock differed. Shards that share a \
             --db get the same ones"
        } else if row.plan != self.plan {
            "is of another campaign: its selection, --target, --sample-seed, --faults or --classify differed"
        } else {
            return Ok(());
        };
        Err(Error::Campaign(format!(
            "experiment {} in {} {problem}. Give --results another file, or begin anew with --restart",
            row.experiment,
            path.display()
        )))
    }

    /// Call it once nothing is missing.
    pub fn finish(self) -> Result<Tally, Error> {
        self.results.sort().map(|()| self.tally)
    }
}
