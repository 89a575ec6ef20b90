//! `ringcov db`, and reports of many runs.

use std::fs;

use super::{choice_runs, json_report};
use crate::support::Project;

#[test]
fn imported_shards_give_the_report_of_one_database() {
    let project = choice_runs(&["apples", "pears"]);
    // Another build, with the same lines at other addresses.
    project.host(&["gcc", "-g", "-no-pie", "-fcf-protection", "-o", "choice", "choice.c"]);
    project.run(&[], &["./choice", "apples"]).success();
    fs::remove_file(project.path("choice")).unwrap();
    for run in ["1", "2", "3"] {
        project
            .ringcov(&["db", "export", "--no-kernel", "--run", run, "-o", &format!("shards/{run}")])
            .success();
    }

    let report = |db| json_report(&project, &["--db", db, "--run", "all", "--module", "choice"]);
    let profile = |db| {
        let command = ["profile", "--by", "instruction", "--format", "csv", "--run", "all", "--db", db];
        let text = project.ringcov(&command).success().text();
        let mut rows: Vec<_> = text.lines().map(str::to_owned).collect();
        rows.sort();
        rows
    };
    let (whole, whole_profile) = (report(".ringcov"), profile(".ringcov"));
    let lines = whole["files"][0]["lines"].as_array().unwrap();
    let count = |line| lines.iter().find(|it| it["line"] == line).unwrap()["count"].as_u64().unwrap();
    assert_eq!((lines.len(), [3, 7, 11, 15].map(count)), (16, [2, 1, 0, 3]));

    for (db, order) in [("a", ["3", "1", "3", "2"]), ("b", ["2", "3", "1", "1"])] {
        let shards = order.map(|run| format!("shards/{run}"));
        let command = [&["db", "import", "--db", db], &shards.each_ref().map(String::as_str)[..]].concat();
        project.ringcov(&command).success().says("already here");
        assert_eq!(project.rows(&["runs", "--db", db]).len(), 3);
        assert_eq!(report(db), whole);
        assert!(profile(db) == whole_profile);
    }
}

#[test]
fn a_damaged_export_adds_nothing_wrong() {
    let project = choice_runs(&["apples"]);
    project.ringcov(&["db", "export", "-o", "whole"]).success();
    let whole = fs::read(project.path("whole")).unwrap();
    let mut flipped = whole.clone();
    flipped[whole.len() / 2] ^= 1;
    for bytes in [&whole[..whole.len() / 2], &whole[..whole.len() - 2000], &flipped, b"", b"words"] {
        project.write("bad", bytes);
        project.ringcov(&["db", "import", "--db", "other", "bad"]).exited(2).says("bad is no intact export");
        assert!(project.rows(&["runs", "--db", "other"]).is_empty());
    }
    project.ringcov(&["db", "import", "--db", "other", "whole"]).success().says("added as run 1");
    let kernels: Vec<_> = fs::read_dir(project.path("other/kernels")).unwrap().collect();
    let [Ok(kernel)] = &kernels[..] else { panic!("{kernels:?}") };
    assert!(fs::read(kernel.path()).unwrap() == fs::read(crate::support::default_kernel()).unwrap());
}

/// The sample is put together by tar, from the layout in the manual.
#[test]
fn version_1_is_read_and_a_later_one_refused() {
    let project = Project::new();
    let hex: String =
        include_str!("../../../coverage-db/tests/database/version-1.hex").split_whitespace().collect();
    project.write("runs/9.run", hex::decode(hex).unwrap());
    let import = |version| {
        project.write("ringcov-export", version);
        project.host(&["tar", "--zstd", "-cf", "sample", "ringcov-export", "runs/9.run"]);
        project.ringcov(&["db", "import", "sample"])
    };
    import("2\n").exited(2).says("sample has format version 2");
    import("1\n").success();
    assert_eq!(project.rows(&["runs"])[0]["name"], "sample");
}

#[test]
fn damage_is_found_and_set_aside_and_runs_are_removed() {
    let project = choice_runs(&["apples", "pears", "plums"]);
    project.ringcov(&["db", "check"]).success().says("checked 3 runs");
    let mut run = fs::read(project.path(".ringcov/runs/2.run")).unwrap();
    let middle = run.len() / 2;
    run[middle] ^= 1;
    project.write(".ringcov/runs/2.run", &run);
    project.ringcov(&["db", "check"]).exited(2).says("2.run is damaged");
    project.ringcov(&["db", "export", "-o", "all"]).exited(2).says("2.run is damaged");
    project.ringcov(&["db", "repair"]).success().says("moved run 2");
    assert!(fs::read(project.path(".ringcov/damaged/2.run.1")).unwrap() == run);

    project.ringcov(&["db", "remove", "apples", "figs"]).exited(2).says("figs matches nothing");
    project.ringcov(&["db", "remove", "apples"]).success();
    assert_eq!(project.ringcov(&["db", "check"]).success().stderr, "ringcov: checked 1 run: no damage\n");
    project.ringcov(&["db", "remove", "all"]).success();
    assert_eq!(fs::read_dir(project.path(".ringcov/files")).unwrap().count(), 0);
}
