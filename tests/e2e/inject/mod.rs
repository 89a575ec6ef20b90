//! `ringcov inject`.

mod bad_input;
mod faults;
mod outcomes;
mod ptrace;

use std::process::Command;

use serde_json::Value;

use crate::support::{Output, Project, RINGCOV, finish};

/// A project with `./subject` in it.
fn subject() -> Project {
    let project = Project::new();
    project.compile("inject/subject.c", &[]);
    project
}

/// `ringcov inject` with a summary. No word of `line` has a space in it.
fn command(project: &Project, line: &str) -> Command {
    let mut command = project.command(RINGCOV);
    command.args(["inject", "--summary", "summary.json"]).args(line.split_whitespace());
    command
}

fn summary(project: &Project) -> Value {
    serde_json::from_str(&project.read("summary.json")).unwrap()
}

#[track_caller]
fn inject(project: &Project, line: &str, outcome: &str) -> (Output, Vec<Value>) {
    let output = finish(&mut command(project, line));
    assert!(!project.read("summary.json").is_empty(), "{line}\n{}", output.stderr);
    let summary = summary(project);
    assert_eq!(summary["outcome"], outcome, "{line}\n{}", output.stderr);
    (output, summary["faults"].as_array().unwrap().clone())
}

/// From `nm`.
pub(crate) fn address_of(project: &Project, program: &str, symbol: &str) -> u64 {
    let table = project.host(&["nm", program]);
    let line = table.lines().find(|line| line.ends_with(&format!(" {symbol}"))).unwrap();
    u64::from_str_radix(&line[..16], 16).unwrap()
}
