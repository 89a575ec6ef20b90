//! Checkpoints and early stops change no row, and `inject` gives each again.

use std::collections::BTreeSet;
use std::fs;

use serde_json::Value;

use super::{assert_same, campaign, column, subjects};
use crate::support::Project;

/// Returns the rows, which are the same either way.
fn both_ways(project: &Project, line: &str) -> Vec<Value> {
    let quick = campaign(project, "quick", &format!("--restart {line}"));
    assert_same(&quick, &campaign(project, "slow", &format!("--restart --no-shortcuts {line}")));
    quick
}

/// Repeats the first row of each outcome, and returns the outcomes.
fn repeat_with_inject<'a>(project: &Project, rows: &'a [Value]) -> BTreeSet<&'a str> {
    let mut seen = BTreeSet::new();
    for row in rows.iter().filter(|row| seen.insert(row["outcome"].as_str().unwrap())) {
        let number = row["experiment"].to_string();
        project.ringcov(&["inject", "--results", "quick", "--experiment", &number, "--summary", "one.json"]);
        let summary: Value = serde_json::from_str(&project.read("one.json")).unwrap();
        assert_eq!(summary["outcome"], row["outcome"]);
        for (own, in_row) in [("at", "at"), ("address", "address"), ("line", "line"), ("before", "old_value")]
        {
            assert_eq!(summary["faults"][0][own], row[in_row], "{row}");
        }
    }
    seen
}

#[test]
fn for_every_fault_of_an_exhaustive_campaign() {
    let project = subjects();
    let rows = both_ways(&project, "--function work --target results --exhaustive -- ./tiny");
    assert!(repeat_with_inject(&project, &rows).is_superset(&["failed"].into()));
}

#[test]
fn in_user_code_in_each_tier() {
    let project = subjects();
    let rows = both_ways(&project, "--ring user --count 60 -- ./sort");
    assert!(repeat_with_inject(&project, &rows).is_superset(&["masked", "crashed"].into()));
    for options in ["--host-mmu always", "--flush-seed 1"] {
        assert_same(
            &campaign(&project, "other", &format!("--restart {options} --ring user --count 60 -- ./sort")),
            &rows,
        );
    }
}

#[test]
fn in_the_kernel_with_no_change_to_the_host() {
    let project = subjects();
    project.write("work/keep", "kept");
    project.write("script", "cat work/keep >work/copy; rm work/keep; ./sort <work/copy");
    for target in ["registers", "code"] {
        let rows = both_ways(
            &project,
            &format!("--ring kernel --target {target} --count 50 --write work -- sh script"),
        );
        assert!(repeat_with_inject(&project, &rows).is_superset(&["masked", "kernel-oops"].into()));
        assert!(!column(&rows, "outcome").contains(&"engine-error"));
    }
    assert_eq!(
        (fs::read_dir(project.path("work")).unwrap().count(), &*project.read("work/keep")),
        (1, "kept")
    );
}
