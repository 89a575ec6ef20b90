//! `report`, `profile`, `ps` and `runs`.

mod files;
mod selection;
mod tables;

use serde_json::Value;

use crate::support::Project;

/// What the sample's child calls itself.
const CHILD: &str = "=<img src=x>\x1bc";

/// A project with one run of the sample, whose parent calls `square` 7 times and whose child 3 times.
fn sample_run() -> Project {
    let project = Project::new();
    let program = project.compile("reports/sample.c", &["-O0"]);
    project.run(&["--name", "first"], &[&program, "it's", "<i>"]).exited(3);
    project
}

fn sum(rows: &[Value], field: &str) -> u64 {
    rows.iter().map(|row| row[field].as_u64().unwrap()).sum()
}

/// How often the selection entered `square`.
fn calls_of_square(project: &Project, selection: &[&str]) -> u64 {
    let rows =
        project.rows(&[&["profile", "--module", "./sample", "--function", "square"], selection].concat());
    assert!(rows.iter().all(|row| row["function"] == "square"), "{rows:?}");
    sum(&rows, "count")
}
