//! `ringcov campaign`.

mod bad_input;
mod division;
mod lists;
mod shortcuts;
mod slurm;
mod space;

use std::process::Command;

use serde_json::Value;

use crate::support::{Output, Project, RINGCOV, finish};

/// A project with `./tiny` and `./sort` in it.
fn subjects() -> Project {
    let project = Project::new();
    project.compile("campaign/tiny.S", &["-nostdlib", "-static"]);
    project.compile("campaign/sort.c", &["-O2"]);
    project
}

/// No word of `line` has a space in it. The clock is fixed, since midnight may come between two campaigns.
fn command(project: &Project, results: &str, line: &str) -> Command {
    let mut command = project.command(RINGCOV);
    command.args(["campaign", "--clock", "2040-01-01", "--results", results]).args(line.split_whitespace());
    command
}

fn attempt(project: &Project, results: &str, line: &str) -> Output {
    finish(&mut command(project, results, line))
}

#[track_caller]
fn campaign(project: &Project, results: &str, line: &str) -> Vec<Value> {
    attempt(project, results, line).success();
    rows(&project.read(results))
}

fn rows(text: &str) -> Vec<Value> {
    text.lines().map(|line| serde_json::from_str(line).unwrap()).collect()
}

fn column<'a>(rows: &'a [Value], field: &str) -> Vec<&'a str> {
    rows.iter().map(|row| row[field].as_str().unwrap()).collect()
}

#[track_caller]
fn assert_same(found: &[Value], expected: &[Value]) {
    found.iter().zip(expected).for_each(|(found, expected)| assert_eq!(found, expected));
    assert_eq!(found.len(), expected.len());
}
