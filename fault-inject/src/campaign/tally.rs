//! Sums of rows, by all that a summary or a chart tells apart. Their size does not grow with the rows.

use std::collections::BTreeMap;
use std::ops::Range;

use super::row::Row;
use super::statistics::interval;
use crate::Outcome;

pub(super) const TIME_BINS: u64 = 40;
/// The bits of anything wider start again from 0 after that many.
const WIDEST_REGISTER: u64 = 256;
/// A classifier that prints something new each time must not fill the memory.
const MOST_VERDICTS: usize = 100;

/// The weights of some experiments, by outcome.
#[derive(Debug, Clone, Copy, Default)]
pub(super) struct Weights(pub(super) [f64; Outcome::ALL.len()]);

impl Weights {
    pub(super) fn total(&self) -> f64 {
        self.0.iter().sum()
    }

    pub(super) fn failures(&self) -> f64 {
        Outcome::ALL
            .iter()
            .zip(self.0)
            .filter(|(outcome, _)| outcome.is_failure())
            .map(|(_, it)| it)
            .sum::<f64>()
            + 0.0
    }
}

/// What the rows can tell about the whole fault space.
#[derive(Debug, Clone, Copy, PartialEq)]
pub(super) enum Basis {
    /// They are a uniform sample of one of this size.
    Sample(u128),
    /// They are all of it.
    Whole,
    /// Nothing: the user chose them, or they are a part of an exhaustive campaign.
    Chosen,
}

#[derive(Debug, Clone)]
pub struct Tally {
    pub(super) basis: Basis,
    /// The moments, from the command's start, that the bins of time cover.
    pub(super) moments: Range<u64>,
    counts: [u64; Outcome::ALL.len()],
    pub(super) all: Weights,
    verdicts: BTreeMap<String, (u64, f64)>,
    /// By module and function.
    pub(super) functions: BTreeMap<(String, String), Weights>,
    pub(super) lines: BTreeMap<(String, u32), Weights>,
    pub(super) targets: BTreeMap<String, Weights>,
    pub(super) bits: BTreeMap<u64, Weights>,
    pub(super) times: BTreeMap<u64, Weights>,
}

/// One row of a summary.
#[derive(Debug, Clone)]
pub struct Share {
    pub name: String,
    pub experiments: u64,
    /// A fraction of the weight.
    pub share: f64,
    /// At 95%, if the rows tell about the whole fault space.
    pub interval: Option<[f64; 2]>,
    /// What a share of 1 stands for in that space.
    pub space: Option<f64>,
}

impl Tally {
    pub(super) fn new(basis: Basis, moments: Range<u64>) -> Self {
        let (counts, all, verdicts, functions, lines, targets, bits, times) = Default::default();
        Self { basis, moments, counts, all, verdicts, functions, lines, targets, bits, times }
    }

    pub(super) fn add(&mut self, row: &Row) {
        let weight = row.weight.as_f64().unwrap_or(1.0);
        let add = |weights: &mut Weights| weights.0[row.outcome as usize] += weight;
        self.counts[row.outcome as usize] += 1;
        add(&mut self.all);
        if let Some(verdict) = &row.verdict {
            let has_room = self.verdicts.len() < MOST_VERDICTS || self.verdicts.contains_key(verdict);
            let sums =
                self.verdicts.entry(if has_room { verdict } else { "(others)" }.to_owned()).or_default();
            *sums = (sums.0 + 1, sums.1 + weight);
        }
        if let Some(module) = &row.module {
            add(self
                .functions
                .entry((module.clone(), row.function.clone().unwrap_or_default()))
                .or_default());
        }
        if let Some(line) = row.file.clone().zip(row.line) {
            add(self.lines.entry(line).or_default());
        }
        if let Some((target, bit)) = row.fault.target() {
            add(self.targets.entry(target_group(target)).or_default());
            if let Some(bit) = bit.and_then(|bit| bit.parse::<u64>().ok()) {
                add(self.bits.entry(bit % WIDEST_REGISTER).or_default());
            }
        }
        if let Some(at) = row.fault.at.as_u64().filter(|at| self.moments.contains(at)) {
            let bin = u128::from(at - self.moments.start) * u128::from(TIME_BINS)
                / u128::from(self.moments.end - self.moments.start);
            add(self.times.entry(bin.try_into().expect("there are few bins")).or_default());
        }
    }

    pub fn experiments(&self) -> u64 {
        self.counts.iter().sum()
    }

    pub fn count(&self, outcome: Outcome) -> u64 {
        self.counts[outcome as usize]
    }

    fn share(&self, name: &str, experiments: u64, weight: f64) -> Share {
        let share = if experiments == 0 { 0.0 } else { weight / self.all.total() };
        let (interval, space) = match self.basis {
            Basis::Sample(size) if self.experiments() != 0 => {
                (Some(interval(experiments, self.experiments())), Some(size as f64))
            }
            Basis::Whole => (Some([share; 2]), Some(self.all.total())),
            Basis::Sample(_) | Basis::Chosen => (None, None),
        };
        Share { name: name.to_owned(), experiments, share, interval, space }
    }

    pub fn outcomes(&self) -> [Share; Outcome::ALL.len()] {
        Outcome::ALL
            .map(|outcome| self.share(outcome.name(), self.count(outcome), self.all.0[outcome as usize]))
    }

    /// The outcomes that are failures, together.
    pub fn failures(&self) -> Share {
        let experiments =
            Outcome::ALL.into_iter().filter(|it| it.is_failure()).map(|it| self.count(it)).sum();
        self.share("any failure", experiments, self.all.failures())
    }

    pub fn verdicts(&self) -> Vec<Share> {
        self.verdicts
            .iter()
            .map(|(name, &(experiments, weight))| self.share(name, experiments, weight))
            .collect()
    }
}

/// Memory goes by its page.
fn target_group(target: &str) -> String {
    let page = |(kind, rest): (&str, &str)| {
        let address = crate::words::number(rest.split('/').next()?).filter(|_| kind != "var")?;
        Some(format!("{kind}:{:#x}", address & !(tracer::PAGE_SIZE - 1)))
    };
    target.split_once(':').and_then(page).unwrap_or_else(|| target.to_owned())
}

impl Share {
    /// The number of such faults in the whole space, with its interval.
    pub fn absolute(&self) -> Option<[f64; 3]> {
        let ([low, high], space) = self.interval.zip(self.space)?;
        Some([self.share, low, high].map(|share| (share * space).round()))
    }

    /// For people: the share, its interval, the absolute number, and its interval.
    pub fn figures(&self) -> [String; 4] {
        let percent =
            |share: f64| format!("{:.*}%", if share > 0.0 && share < 0.001 { 4 } else { 2 }, 100.0 * share);
        let is_estimate = self.interval.is_some_and(|[low, high]| low != high);
        let number = |number: f64| {
            if is_estimate && number >= 1e5 { format!("{number:.2e}") } else { format!("{number}") }
        };
        let range = |low, high| if is_estimate { format!("{low} to {high}") } else { "exact".to_owned() };
        let figures = [
            Some(percent(self.share)),
            self.interval.map(|[low, high]| range(percent(low), percent(high))),
            self.absolute().map(|[count, ..]| number(count)),
            self.absolute().map(|[_, low, high]| range(number(low), number(high))),
        ];
        figures.map(|figure| figure.unwrap_or_else(|| "-".to_owned()))
    }
}
