//! Where in time the selected instructions lie, from the machine's own counters and at its full speed.
//!
//! The run is cut into slices. Where the cuts fall depends on caches, and changes only how far one has to
//! step from a slice's start to a given execution.

use std::ops::Range;

use coverage_db::TableKey;
use guest::session::NoProbe;
use tracer::{Approached, Budget};

use super::scope::{Filter, Scope};
use crate::Error;
use crate::campaign::stage::{Stage, diverged};

const SLICES: u64 = 8192;
/// Stopping at an exact count steps through about as many instructions anyway.
const SHORTEST_SLICE: u64 = 4096;

pub(super) struct Slice {
    pub(super) moments: Range<u64>,
    /// The sum of all weights before it.
    pub(super) first: u128,
    /// Set if every instruction in it has this weight.
    pub(super) each: Option<u64>,
}

/// The slices that have any weight, and the sum. `weigh` gives that of one selected execution.
pub(super) fn survey(
    stage: &Stage,
    scope: &Scope,
    mut weigh: impl FnMut(TableKey, &Approached) -> u64,
) -> Result<(Vec<Slice>, u128), Error> {
    let mut rehearsal = stage.rehearsal(stage.command_start())?;
    let ending = rehearsal.run(&mut NoProbe, Budget::exactly_to(stage.command_start()));
    stage.goes_on(&rehearsal, ending)?;
    rehearsal.with_scene(|scene| scene.observer.take_counts(scene.machine));

    let length = ((stage.end() - stage.command_start()) / SLICES).max(SHORTEST_SLICE);
    let (mut filter, mut slices, mut sum, mut executions) = (Filter::new(scope), Vec::new(), 0, 0);
    let mut has_ended = false;
    while !has_ended {
        let start = rehearsal.instructions();
        let ending = rehearsal.run(&mut NoProbe, Budget::at_least_to(start + length));
        has_ended = stage.has_ended(&rehearsal, ending)?;
        let (moments, first) = (start..rehearsal.instructions(), sum);
        let (mut selected, mut lightest, mut heaviest, mut failure) = (0, u64::MAX, 0, None);
        rehearsal.with_scene(|scene| {
            for (table, counts) in scene.observer.take_counts(scene.machine) {
                counts.for_each_page(|page| {
                    let label = page.label();
                    let found = filter.page(table, label, scene.observer);
                    let Ok(Some(selects)) = found.map_err(|error| failure = Some(error)) else { return };
                    for row in page.rows().iter().filter(|row| row.count != 0 && selects(row.offset)) {
                        let weight =
                            weigh(table, &Approached { label, offset: row.offset, bytes: row.bytes });
                        sum += u128::from(weight) * u128::from(row.count);
                        selected += row.count;
                        (lightest, heaviest) = (lightest.min(weight), heaviest.max(weight));
                    }
                });
            }
        });
        failure.map_or(Ok(()), Err)?;
        executions += selected;
        if sum != first {
            let is_even = selected == moments.end - moments.start && lightest == heaviest;
            slices.push(Slice { moments, first, each: is_even.then_some(lightest) });
        }
    }
    if executions == scope.executions() { Ok((slices, sum)) } else { Err(diverged()) }
}
