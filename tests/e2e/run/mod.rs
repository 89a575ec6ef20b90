//! `ringcov run`.

mod bad_input;
mod determinism;
mod endings;
mod floods;
mod options;
mod snapshot;
mod streams;

use std::io::{BufRead, BufReader};
use std::process::{Child, Command, Stdio};

use serde_json::Value;

use crate::support::{Output, Project, RINGCOV, finish};

/// Runs a script on the host, where `$RUN` is `ringcov run --quiet`.
fn host_script(project: &Project, script: &str) -> Output {
    finish(project.command("bash").args(["-c", script]).env("RUN", format!("{RINGCOV} run --quiet")))
}

/// Starts a guest whose script prints `ready`, and waits for that.
fn start_and_await_ready(command: &mut Command) -> Child {
    let mut child =
        command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
    let mut line = String::new();
    BufReader::with_capacity(1, child.stdout.as_mut().unwrap()).read_line(&mut line).unwrap();
    assert_eq!(line.trim_end(), "ready");
    child
}

/// What `--summary summary.json` wrote.
fn summary(project: &Project) -> Value {
    serde_json::from_str(&project.read("summary.json")).unwrap()
}

/// The instructions that the database has for a selection of the latest run.
fn stored_instructions(project: &Project, selection: &[&str]) -> u64 {
    let rows = project.rows(&[&["profile", "--by", "ring"], selection].concat());
    rows.iter().map(|row| row["instructions"].as_u64().unwrap()).sum()
}

/// Every count of the latest run, by instruction and by process.
fn all_counts(project: &Project, phase: &str) -> String {
    let table = |words: &[&str]| {
        project.ringcov(&[words, &["--phase", phase, "--format", "csv"]].concat()).success().text()
    };
    let without_run = |row: &str| format!("{}\n", row.split_once(',').unwrap().1);
    let counts = table(&["ps"]).lines().map(without_run).collect::<String>()
        + &table(&["profile", "--by", "instruction"]);
    assert!(counts.lines().count() > 10_000, "{counts}");
    counts
}

#[track_caller]
fn assert_same_counts(expected: &str, found: &str) {
    let difference = expected.lines().zip(found.lines()).find(|(expected, found)| expected != found);
    assert_eq!(difference, None);
    assert_eq!(expected.len(), found.len());
}
