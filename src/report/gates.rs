//! The `--fail-under-*` options.

use std::fmt;

use anyhow::bail;
use reports::text::grouped;
use reports::{Tally, Totals};

#[derive(clap::Args)]
#[command(next_help_heading = "Thresholds (exit with 1 if one is not met)")]
pub(super) struct Gates {
    /// The least share of lines that must have run, in percent
    #[arg(long, value_name = "P", value_parser = percentage)]
    fail_under_lines: Option<f64>,
    /// The same for functions
    #[arg(long, value_name = "P", value_parser = percentage)]
    fail_under_functions: Option<f64>,
    /// The same for branches
    #[arg(long, value_name = "P", value_parser = percentage)]
    fail_under_branches: Option<f64>,
    /// The same for machine instructions
    #[arg(long, value_name = "P", value_parser = percentage)]
    fail_under_instructions: Option<f64>,
}

/// The error that makes the exit status 1.
#[derive(Debug)]
pub(crate) struct ThresholdNotMet(Vec<String>);

impl fmt::Display for ThresholdNotMet {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "coverage is too low: {}", self.0.join("; "))
    }
}

impl std::error::Error for ThresholdNotMet {}

impl Gates {
    pub(super) fn any(&self) -> bool {
        self.thresholds().iter().any(|(_, threshold)| threshold.is_some())
    }

    /// A patch may well change no code. A whole selection without lines cannot be judged.
    pub(super) fn judge(&self, totals: Totals, instructions: Tally, is_patch: bool) -> anyhow::Result<()> {
        if self.any() && totals.lines.all == 0 && !is_patch {
            bail!(
                "a threshold needs source lines, and the selection has none: build with -g, or pass --debug-dir"
            );
        }
        let tallies = [totals.lines, totals.functions, totals.branches, instructions];
        let mut failures = Vec::new();
        for ((kind, threshold), tally) in self.thresholds().into_iter().zip(tallies) {
            if let Some(threshold) = threshold.filter(|&threshold| is_under(tally, threshold)) {
                // Rounded down, so that it never reads as the threshold itself.
                let share = (tally.hit * 10_000 / tally.all) as f64 / 100.0;
                let (hit, all) = (grouped(tally.hit), grouped(tally.all));
                failures.push(format!("{hit} of {all} {kind} ran ({share}%), which is under {threshold}%"));
            }
        }
        if failures.is_empty() { Ok(()) } else { Err(ThresholdNotMet(failures).into()) }
    }

    fn thresholds(&self) -> [(&'static str, Option<f64>); 4] {
        [
            ("lines", self.fail_under_lines),
            ("functions", self.fail_under_functions),
            ("branches", self.fail_under_branches),
            ("instructions", self.fail_under_instructions),
        ]
    }
}

/// One division rounds as parsing does, so 29 of 100 meets 29%.
fn is_under(tally: Tally, threshold: f64) -> bool {
    tally.all > 0 && ((tally.hit * 100) as f64 / tally.all as f64) < threshold
}

fn percentage(text: &str) -> Result<f64, &'static str> {
    let number = text.strip_suffix('%').unwrap_or(text).trim().parse().ok();
    number.filter(|it| (0.0..=100.0).contains(it)).ok_or("expected a percentage from 0 to 100, such as 82.5")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_threshold_is_met_exactly_and_never_by_rounding() {
        for hit in 1..=1000 {
            let threshold = percentage(&format!("{}.{}%", hit / 10, hit % 10)).unwrap();
            assert!(!is_under(Tally { hit, all: 1000 }, threshold), "{threshold}");
            assert!(is_under(Tally { hit: hit * 1000 - 1, all: 1_000_000 }, threshold), "{threshold}");
        }
        assert!(["101", "-1", "NaN", "80,5", ""].iter().all(|text| percentage(text).is_err()));
    }
}
