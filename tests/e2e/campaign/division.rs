//! The rows are the same however the work is divided or interrupted.

use std::fs;
use std::io::Write;
use std::process::{Command, Stdio};
use std::thread::sleep;
use std::time::Duration;

use super::{assert_same, attempt, campaign, command, rows, subjects};
use crate::support::{Output, Project, RINGCOV, finish};

const LINE: &str = "--ring user --count 150 -- ./sort";

#[test]
fn between_cores_and_shards() {
    let project = subjects();
    let expected = campaign(&project, "one", &format!("--jobs 1 {LINE}"));
    assert_same(&campaign(&project, "two", &format!("--jobs 2 {LINE}")), &expected);
    // Raising the count keeps what there is.
    assert_same(&campaign(&project, "more", &LINE.replace("150", "20")), &expected[..20]);
    assert_same(&campaign(&project, "more", LINE), &expected);

    // A scheduler gives each its own environment. The later ones take that of the first.
    let mut merged = String::new();
    for (shard, word) in [("1/3", None), ("3/3", Some("third")), ("2/3", Some("second node"))] {
        let mut command = command(&project, "part", &format!("--db shards --shard {shard} {LINE}"));
        finish(command.envs(word.map(|word| ("WORD", word)))).success();
        merged += &project.read("part");
        fs::remove_file(project.path("part")).unwrap();
    }
    project.write("merged", merged);
    attempt(&project, "merged", &format!("--db shards {LINE}"))
        .success()
        .says("150 of 150 experiments were done");
    let without_names = |mut rows: Vec<serde_json::Value>| {
        rows.iter_mut().for_each(|row| {
            row.as_object_mut().unwrap().retain(|name, _| name != "fault_free" && name != "plan")
        });
        rows
    };
    assert_same(&without_names(rows(&project.read("merged"))), &without_names(expected));
}

#[test]
fn between_shards_that_share_a_file_at_once() {
    let project = subjects();
    let start =
        |shard| command(&project, "shared", &format!("--quiet --shard {shard}/3 {LINE}")).spawn().unwrap();
    for mut shard in [1, 2, 3].map(start) {
        assert!(shard.wait().unwrap().success());
    }
    assert_same(&rows(&project.read("shared")), &campaign(&project, "whole", LINE));
}

#[test]
fn shards_of_different_runs_are_not_merged() {
    let project = subjects();
    campaign(&project, "first", &format!("--shard 1/2 {LINE}"));
    finish(command(&project, "second", &format!("--db other --shard 2/2 {LINE}")).env("WORD", "x")).success();
    let both = project.read("first") + &project.read("second");
    project.write("merged", &both);
    attempt(&project, "merged", LINE).exited(2).says("has another fault-free run");
    attempt(&project, "first", &format!("--sample-seed 5 {LINE}")).exited(2).says("is of another campaign");
    attempt(&project, "first", &format!("--seed 5 {LINE}")).exited(2).says("with another --seed");
    assert_eq!(project.read("merged"), both);
}

/// Without `timeout` around it, so that the signal reaches ringcov itself, and without `--clock`.
fn start(project: &Project, results: &str) -> std::process::Child {
    let mut command = Command::new(RINGCOV);
    command.current_dir(project.root()).args(["campaign", "--timeout", "10m", "--results", results]);
    command.args("--jobs 1 --ring user --count 600 -- ./sort".split(' '));
    let mut child =
        command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
    child.stdin.take().unwrap().write_all(b"input\n").unwrap();
    child
}

#[test]
fn after_a_kill_on_another_day_with_other_files() {
    let project = subjects();
    let mut killed = start(&project, "rows");
    while fs::read_to_string(project.path("rows")).unwrap_or_default().lines().count() < 20 {
        assert!(killed.try_wait().unwrap().is_none());
        sleep(Duration::from_millis(2));
    }
    killed.kill().and_then(|()| killed.wait()).unwrap();
    let so_far = project.read("rows");
    assert!(so_far.lines().count() < 600);
    project.write("rows", so_far + "{\"experiment\":5");
    Output::from(start(&project, "whole").wait_with_output().unwrap()).success();

    fs::remove_file(project.path("sort")).unwrap();
    let mut later = project.command("faketime");
    later
        .args(["+3 days", RINGCOV, "campaign", "--results", "rows"])
        .args("--ring user --count 600 -- ./sort".split(' '));
    finish(later.env("WORD", "changed")).success().says("sort has changed since this campaign began");
    assert_same(&rows(&project.read("rows")), &rows(&project.read("whole")));

    let masked = rows(&project.read("rows")).into_iter().find(|row| row["outcome"] == "masked").unwrap();
    let again =
        project.ringcov(&["inject", "--results", "rows", "--experiment", &masked["experiment"].to_string()]);
    assert!(again.success().says("outcome: masked").text().ends_with("  input\n\n"));
    let names = fs::read_dir(project.path(".ringcov")).unwrap().map(|entry| entry.unwrap().file_name());
    assert_eq!(names.filter(|name| name.to_string_lossy().starts_with("fault-free")).count(), 0);
}

#[test]
fn unnamed_results_are_made_anew_after_a_rebuild() {
    let project = subjects();
    let run = || project.ringcov(&["campaign", "--count", "5", "--", "./sort"]).success();
    assert!(run().text().contains("any failure"));
    run().says("were done before");
    project.compile("campaign/sort.c", &["-O1"]);
    assert!(!run().stderr.contains("were done before"));
}
