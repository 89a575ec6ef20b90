//! Each address space has its own counts, and its own row in `ps`.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::{Value, json};

use super::{address_in, build_rounds, count_at, instructions, number};
use crate::support::Project;

fn check_family(options: &[&str]) {
    for project in Project::in_each_tier() {
        let family = project.compile("counting/family.c", &["-pthread"]);
        let work = address_in(&project.host(&["nm", &family]), "work");
        let output = project.run(options, &[&family]).success().text();
        let pids: BTreeMap<_, _> = output.lines().filter_map(|line| line.split_once(' ')).collect();
        let spaces = project.rows(&["ps"]);
        let spaces_of = |kind: &str| -> Vec<&Value> {
            spaces.iter().filter(|space| space["pid"].as_u64() == pids[kind].parse().ok()).collect()
        };

        let unchanged = |status: Value| json!(["family", ["./family"], status]);
        for (kind, calls, rows) in [
            ("main", 1, json!([["init", ["/init"], null], unchanged(json!(0))])),
            ("fork", 2, json!([["renamed", ["./family"], 12]])),
            ("vfork", 3 + 4, json!([unchanged(Value::Null), ["family", ["again", "4"], 4]])),
            ("threads", 300, json!([unchanged(json!(0))])),
            (
                "thread-exec",
                6 + 7,
                json!([unchanged(Value::Null), ["family", ["again", "7", "two words", ""], 7]]),
            ),
            ("leader-first", 9, json!([unchanged(json!(19))])),
            ("killed", 8, json!([unchanged(json!(137))])),
        ] {
            let own = instructions(&project, &["--module", &family, "--process", pids[kind]]);
            assert_eq!(count_at(&own, work), calls, "{kind}");
            let describe =
                |space: &&Value| json!([space["command"], space["arguments"], space["exit_status"]]);
            assert_eq!(spaces_of(kind).iter().map(describe).collect::<Value>(), rows, "{kind}");
            let parent = if kind == "main" { "1" } else { pids["main"] };
            assert!(
                spaces_of(kind).iter().all(|space| space["parent"].as_u64() == parent.parse().ok()),
                "{kind}"
            );
        }

        let parent_cr3 = &spaces_of("main")[1]["cr3"];
        assert_eq!(spaces_of("vfork")[0]["cr3"], *parent_cr3);
        assert_ne!(spaces_of("vfork")[1]["cr3"], *parent_cr3);
        assert_ne!(spaces_of("fork")[0]["cr3"], *parent_cr3);
    }
}

#[test]
fn forks_threads_execs_and_kills_keep_their_own_counts() {
    check_family(&[]);
}

#[test]
fn page_table_isolation_splits_no_process() {
    check_family(&["--append", "pti=on"]);
}

#[test]
fn short_processes_that_reuse_page_tables_stay_apart() {
    for project in Project::in_each_tier() {
        let spawn = project.compile("counting/spawn.c", &[]);
        let work = build_rounds(&project, "two", 2, &["-static"]);
        assert_eq!(build_rounds(&project, "five", 5, &["-static"]), work);
        project.run(&[], &[&spawn, "600", "./two", "./five"]).success();

        for (name, processes, rounds) in [("two", 400, 2), ("five", 200, 5)] {
            assert_eq!(count_at(&instructions(&project, &["--module", name]), work), processes * rounds);
            let spaces = project.rows(&["ps", "--process", name]);
            let distinct =
                |field| spaces.iter().map(|space| space[field].to_string()).collect::<BTreeSet<_>>().len();
            assert_eq!((spaces.len() as u64, distinct("pid") as u64), (processes, processes));
            assert_eq!(distinct("user_instructions"), 1);
            assert!(distinct("cr3") < spaces.len(), "no page table was used twice");
        }
    }
}

#[test]
fn processes_that_differ_in_one_count_are_not_taken_for_equal() {
    for project in Project::in_each_tier() {
        let family = project.compile("counting/family.c", &["-pthread"]);
        let work = address_in(&project.host(&["nm", &family]), "work");
        let rounds = [3, 3, 4, 3, 100_000, 100_000, 100_000, 100_001, 100_000];
        project.sh(&[], &(rounds.map(|rounds| format!("{family} {rounds}; ")).concat() + "true")).success();
        let spaces = project.rows(&["ps", "--process", "family"]);
        let calls = spaces.iter().map(|space| {
            count_at(
                &instructions(&project, &["--module", &family, "--process", &space["pid"].to_string()]),
                work,
            )
        });
        assert_eq!(calls.collect::<Vec<_>>(), rounds);
    }
}

#[test]
fn kernel_threads_and_the_idle_task_have_their_own_rows() {
    for project in Project::in_each_tier() {
        project.run(&[], &["sleep", "2"]).success();
        let spaces = project.rows(&["ps", "--phase", "all"]);
        for (command, pid) in [("swapper/0", Some(0)), ("kthreadd", Some(2)), ("ksoftirqd/0", None)] {
            let space = spaces.iter().find(|space| space["command"] == command).expect(command);
            assert!(pid.is_none_or(|pid| space["pid"] == pid), "{space}");
            assert!(space["cr3"].is_null() && number(space, "user_instructions") == 0, "{space}");
            assert!(number(space, "kernel_instructions") > 0, "{space}");
        }
    }
}
