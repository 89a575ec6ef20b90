//! Which faults there are, and how they are drawn and summed up.

use std::collections::BTreeSet;

use serde_json::Value;

use super::{attempt, campaign, column, subjects};
use crate::inject::address_of;

/// Three rounds of four, and the `ret`.
const WORK: usize = 13;

fn summary(project: &crate::support::Project) -> Value {
    serde_json::from_str(&project.read("summary.json")).unwrap()
}

#[test]
fn an_exhaustive_campaign_counts_the_failures_that_arithmetic_gives() {
    let project = subjects();
    let rows = campaign(
        &project,
        "all",
        "--function work --target var:step --exhaustive --summary summary.json -- ./tiny",
    );
    assert_eq!(rows.len(), WORK * 8);
    for (index, row) in rows.iter().enumerate() {
        let (instruction, bit) = (index / 8, index % 8);
        let clean_loads = instruction.div_ceil(4);
        let sum = (5 * clean_loads + (5 ^ 1 << bit) * (3 - clean_loads)) % 256;
        assert_eq!(row["flip"], format!("var:step:{bit}"));
        let is_mapped = instruction != 0 || row["outcome"] != "not-injected";
        assert!(!is_mapped || row["outcome"] == if sum == 15 { "masked" } else { "failed" }, "{row}");
        assert_eq!((&row["function"], &row["weight"]), (&"work".into(), &1.into()));
    }
    let summary = summary(&project);
    let failed = column(&rows, "outcome").into_iter().filter(|&outcome| outcome == "failed").count();
    assert_eq!(
        (&summary["fault_space"], &summary["selected_instructions"]),
        (&(WORK * 8).into(), &WORK.into())
    );
    assert_eq!(
        [&summary["failures"]["faults"], &summary["failures"]["faults_low"]],
        [failed as f64; 2].map(Value::from).each_ref()
    );
}

#[test]
fn each_target_has_the_bits_that_the_source_shows() {
    let project = subjects();
    let address = |symbol| address_of(&project, "tiny", symbol);
    let targets = |target: &str| {
        let line = format!("--function work --target {target} --count 400 --summary summary.json -- ./tiny");
        let rows = campaign(&project, target, &line);
        let names = column(&rows, "flip").into_iter().map(|flip| flip.rsplit_once(':').unwrap().0.to_owned());
        (names.collect::<BTreeSet<_>>(), summary(&project)["fault_space"].as_u64().unwrap())
    };
    let (names, size) = targets("registers");
    assert_eq!((names.len(), size), (16, WORK as u64 * 1024));
    assert_eq!(targets("results"), (["rax".into(), "rbx".into()].into(), 6 * 8));

    // Two loads of 6 bytes, two instructions of 2, and the `ret`.
    let code = (0..17).map(|offset| format!("mem:{:#x}", address("work") + offset)).collect();
    assert_eq!(targets("code"), (code, WORK as u64 * 17 * 8));

    let (names, size) = targets("memory");
    let has = |symbol| names.contains(&format!("mem:{:#x}", address(symbol)));
    assert_eq!([has("step"), has("unused"), has("sum")], [true, false, true]);
    // The return address too.
    assert_eq!((names.len(), size), (10, WORK as u64 * 10 * 8));
}

#[test]
fn a_result_is_flipped_after_its_instruction() {
    let project = subjects();
    let rows = campaign(&project, "all", "--function work --target results --exhaustive -- ./tiny");
    let before: Vec<_> = column(&rows, "old_value").into_iter().step_by(8).collect();
    assert_eq!(before, ["0x5", "0x2", "0x5", "0x1", "0x5", "0x0"]);
}

#[test]
fn draws_follow_the_profile() {
    let project = subjects();
    let rows = campaign(
        &project,
        "rows",
        "--process sort --margin 3% --html report --summary summary.json -- ./sort",
    );
    assert_eq!(rows.len(), 1068);
    project.run(&[], &["./sort"]).success();
    let modules = project.rows(&["profile", "--by", "module", "--process", "sort"]);
    let total: f64 = modules.iter().map(|row| row["instructions"].as_f64().unwrap()).sum();
    for module in &modules {
        let share = rows.iter().filter(|row| row["module"] == module["module"]).count() as f64 / 1068.0;
        assert!(
            (share - module["instructions"].as_f64().unwrap() / total).abs() < 0.07,
            "{share} for {module}"
        );
    }
    let masked = &summary(&project)["outcomes"]["masked"];
    let width = masked["high"].as_f64().unwrap() - masked["low"].as_f64().unwrap();
    assert!((0.04..0.062).contains(&width), "{masked}");

    let page = project.read("report/index.html");
    for words in ["By time", "By bit", "By register", "By function", "class=\"vulnerable\"", "&lt;b&gt;bold"]
    {
        assert!(page.contains(words), "{words}");
    }
    assert!(!page.contains("<b>"));
    let other = campaign(&project, "other", "--process sort --count 5 --sample-seed 1 -- ./sort");
    assert_ne!(column(&other, "flip"), column(&rows[..5], "flip"));
}

#[test]
fn a_classifier_reads_each_output() {
    let project = subjects();
    project.write(
        "judge",
        "cmp -s - \"$RINGCOV_EXPECTED_STDOUT\" && echo same || echo \"other $RINGCOV_OUTCOME\"",
    );
    project.host(&["chmod", "+x", "judge"]);
    let rows = campaign(&project, "rows", "--module sort --count 60 --classify ./judge -- ./sort");
    for row in &rows {
        let outcome = row["outcome"].as_str().unwrap();
        assert_eq!(
            row["verdict"],
            if outcome == "masked" { "same".to_owned() } else { format!("other {outcome}") }
        );
    }
    assert!(column(&rows, "verdict").contains(&"other wrong-output"));
    attempt(&project, "none", "--count 1 --classify ./missing -- ./tiny")
        .exited(2)
        .says("must exit with 0 or 1");
}
