//! A kernel that has the host's files by 9p. What its file system does is tried in `files.rs`.

use crate::support::{ON_9P, Project, RINGCOV, finish};

fn count_of(project: &Project, function: &str, selection: &[&str]) -> u64 {
    let rows = project.rows(&[&["profile", "--by", "function", "--function", function], selection].concat());
    rows.iter().map(|row| row["count"].as_u64().unwrap()).sum()
}

#[test]
fn a_run_is_counted_and_replays_without_its_files_or_modules() {
    let project = Project::on_9p();
    project.compile("counting/calls.c", &[]);
    // Only a part of the copy is ever in the guest's memory, so it has to come from the view.
    let script =
        "cp calls copy; truncate -s 20M copy; ./copy 700; rm copy; cut -d' ' -f2,3 /proc/mounts | grep 9p";
    let output = project.sh(&["--record"], script).success();
    assert_eq!((&*output.text(), &*output.stderr), ("/ 9p\n", ""));
    assert_eq!(count_of(&project, "main", &["--module", "./copy"]), 1);
    assert_eq!(count_of(&project, "__do_sys_getppid", &["--process", "copy"]), 700);
    assert!(count_of(&project, "v9fs_file_open", &["--module", "9p.ko"]) > 3);

    project.sh(&["--no-snapshot"], script).success();
    project.host(&["rm", "-r", "calls", "modules"]);
    let mut replay = project.command(RINGCOV);
    replay
        .args(["replay", "--quiet", "--run", "1", "--name", "again"])
        .env("XDG_CACHE_HOME", project.path("c"));
    assert_eq!(finish(&mut replay).success().text(), "/ 9p\n");
    let runs = project.rows(&["runs"]);
    assert!(
        runs.len() == 3 && runs.iter().all(|run| run["instructions"] == runs[0]["instructions"]),
        "{runs:?}"
    );
}

/// Each experiment goes back to a checkpoint, and the server's fids with it.
#[test]
fn a_campaign_tells_faults_that_change_a_written_file_from_those_that_do_not() {
    let project = Project::on_9p();
    project.compile("inject/subject.c", &[]);
    let faults = [1, 0, 2, 0].map(|value| format!("{{\"at\": \"tenfold\", \"return\": \"{value}\"}}\n"));
    project.write("faults", faults.concat());
    let options = ["--faults", "faults", "--results", "results", "--jobs", "1", "--", "./subject", "file"];
    project.ringcov(&[&["campaign"], &ON_9P[..], &options].concat()).success();
    let mut rows: Vec<serde_json::Value> =
        project.read("results").lines().map(|line| serde_json::from_str(line).unwrap()).collect();
    rows.sort_by_key(|row| row["experiment"].as_u64());
    let outcomes: Vec<_> = rows.iter().map(|row| row["outcome"].as_str().unwrap()).collect();
    assert_eq!(outcomes, ["wrong-output", "masked", "wrong-output", "masked"]);
    assert!(!project.path("sum.txt").exists());
}
