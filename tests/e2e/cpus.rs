//! Several CPUs.

use serde_json::Value;

use crate::replay::{assert_in_order, debug};
use crate::support::Project;

const FOUR: [&str; 2] = ["--cpus", "4"];

fn count_of(project: &Project, function: &str) -> Value {
    let rows = project.query("profile --by function --ring user");
    rows.iter().find(|row| row["function"] == function).unwrap()["count"].clone()
}

#[test]
fn stressors_verify_and_counts_repeat() {
    let project = Project::new();
    let script = "nproc && stress-ng -q --verify --futex 2 --futex-ops 2000 --fork 2 --fork-ops 100 \
        --mmap 2 --mmap-ops 4 --mmap-bytes 1M";
    let counts = |run| {
        let options = [&FOUR[..], &["--clock", "2040-01-01"]].concat();
        assert_eq!(project.sh(&options, script).success().text(), "4\n");
        project.query(&format!("profile --by module --run {run}"))
    };
    assert_eq!(counts(1), counts(2));
    project.run(&["--cpus", "9"], &["true"]).exited(125).says("from 1 to 8");
}

#[test]
fn a_race_shows_again_under_its_seed_and_in_its_replay() {
    let project = Project::new();
    let program = project.compile("cpus/race.c", &["-O0", "-pthread"]);
    let lost = |seed: &str| -> Vec<u64> {
        let text =
            project.run(&[&FOUR[..], &["--record", "--seed", seed]].concat(), &[&program]).success().text();
        text.split_whitespace().map(|number| number.parse().unwrap()).collect()
    };
    let (other, first) = (lost("2"), lost("1"));
    assert!(first[0] > 0 && first[1] > 0 && first[2] == 0 && first != other, "{first:?} {other:?}");
    assert_eq!(lost("1"), first);
    assert_eq!(project.ringcov(&["replay"]).success().text(), format!("{} {} 0\n", first[0], first[1]));

    let calls = project.query("trace -e insn --function bump --every 100000 -F tid");
    let threads: std::collections::BTreeSet<_> = calls.iter().map(|row| row["tid"].as_u64()).collect();
    assert_eq!(threads.len(), 4);
    let commands = ["break bump", "continue", "delete", "backtrace", "finish", "reverse-step"];
    assert_in_order(&debug(&project, "", &commands), &["bump ()", "in work", "bump ()"]);
}

#[test]
fn code_keeps_its_name_while_other_cpus_change_its_mappings() {
    for project in Project::in_each_tier() {
        let program = project.compile("cpus/remap.c", &["-O1", "-pthread"]);
        project.run(&FOUR, &[&program, "50"]).success();
        let functions = project.query("profile --by function --ring user");
        let ladder = functions.iter().find(|row| row["function"] == "ladder").unwrap();
        assert_eq!(ladder["instructions"], 50 * 64);
    }
}

#[test]
fn faults_hit_the_cpu_that_reaches_their_moment() {
    let project = Project::new();
    let program = project.compile("cpus/race.c", &["-O0", "-pthread"]);
    let fault = ["inject", "--cpus", "4", "--at", "bump#500", "--set", "var:locked=-1000000", "--", &program];
    let text = project.ringcov(&fault).text();
    let lost: u64 = text.split_whitespace().last().unwrap().parse().unwrap();
    // Of the 499 earlier rounds, up to three are still under way on other CPUs.
    assert!((1_000_496..=1_000_499).contains(&lost), "{text}");
    assert_eq!(count_of(&project, "bump"), 800_000);
}
