//! The selection options.

use std::fs;

use super::{CHILD, calls_of_square, sample_run, sum};
use crate::support::Project;

#[test]
fn processes_and_runs_are_selected_and_united() {
    let project = sample_run();
    let spaces = project.rows(&["ps", "--module", "sample"]);
    let (parent_pid, child_cr3) = (spaces[0]["pid"].to_string(), spaces[1]["cr3"].as_str().unwrap());
    assert_eq!(calls_of_square(&project, &["--process", &parent_pid]), 7);
    assert_eq!(calls_of_square(&project, &["--process", CHILD]), 3);
    assert_eq!(calls_of_square(&project, &["--cr3", child_cr3]), 3);
    assert_eq!(calls_of_square(&project, &["--process", &parent_pid, "--process", CHILD]), 10);
    assert_eq!(project.rows(&["ps", "--function", "__x64_sys_getppid"])[0]["command"], CHILD);

    let total = |selection: &[&str]| {
        sum(&project.rows(&[&["profile", "--by", "ring"], selection].concat()), "instructions")
    };
    let [task, interrupt] =
        ["task", "interrupt"].map(|context| total(&["--phase", "all", "--context", context]));
    assert_eq!(task + interrupt, total(&["--phase", "boot"]) + total(&[]));

    project.sh(&[], "./sample; ./sample").exited(3);
    assert_eq!(calls_of_square(&project, &[]), 20);
    assert_eq!(calls_of_square(&project, &["--run", "first"]), 10);
    assert_eq!(calls_of_square(&project, &["--run", "1", "--run", "2", "--run", "first"]), 30);
    assert_eq!(calls_of_square(&project, &["--run", "all"]), 30);

    // Other code at the same path stays apart.
    project.compile("reports/sample.c", &["-O0", "-fno-pie", "-no-pie"]);
    project.run(&[], &["./sample"]).exited(3);
    fs::remove_file(project.path("sample")).unwrap();
    assert_eq!(project.rows(&["report", "--run", "all", "--module", "./sample"]).len(), 2);
    let lines = &project.lcov(&["--run", "all", "--module", "./sample"])[&project.path("sample.c")].lines;
    assert_eq!((lines[&8], lines[&12]), (40, 0));
}

#[test]
fn a_value_that_matches_nothing_is_an_error_that_lists_what_there_is() {
    let project = sample_run();
    for (option, value, listed) in [
        ("--run", "2", "1 (first)"),
        ("--phase", "setup", "command"),
        ("--process", "simple", "sample (pid"),
        ("--cr3", "0x1", ": sample"),
        ("--module", "./other", "libc.so.6"),
        ("--function", "sqare", "square"),
        ("--include", "*.rs", "sample.c"),
        ("--exclude", "lib/", "sample.c"),
    ] {
        let output = project.ringcov(&["profile", "--module", "./sample", option, value]).exited(2);
        // `diff` and `db remove` take runs without the option.
        let subject = option.replace("--run", "run");
        assert!(output.says(&format!("{subject} {value} matches nothing")).says(listed).stdout.is_empty());
    }
    project
        .ringcov(&["ps", "--module", "./sample", "--ring", "kernel"])
        .exited(2)
        .says("nothing matches them all");

    // A function that never ran is there.
    let files = project.lcov(&["--module", "./sample", "--function", "never_called"]);
    assert_eq!(files[&project.path("sample.c")].lines, [(11, 0), (12, 0), (13, 0)].into());
}

#[test]
fn a_missing_database_is_an_error_with_its_remedy() {
    let project = Project::new();
    for command in ["report", "profile", "ps", "runs"] {
        project.ringcov(&[command]).exited(2).says("ringcov run");
    }
    assert!(!project.path(".ringcov").exists());
}
