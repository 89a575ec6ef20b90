//! Coverage in a team: files for other tools, thresholds, filters, shards and comparisons.

mod config;
mod filters;
mod formats;
mod shards;

use serde_json::Value;

use crate::support::Project;

/// A project with a run of `./choice` for each of `fruits`, named after it.
fn choice_runs(fruits: &[&str]) -> Project {
    let project = Project::new();
    let program = project.compile("sharing/choice.c", &["-O0"]);
    for fruit in fruits {
        project.run(&["--name", fruit], &[&program, fruit]).success();
    }
    project
}

/// The result of `ringcov report --json report.json OPTIONS…`.
fn json_report(project: &Project, options: &[&str]) -> Value {
    project.ringcov(&[&["report", "--json", "report.json"], options].concat()).success();
    serde_json::from_str(&project.read("report.json")).unwrap()
}

/// The `line` of each item.
fn lines_in(items: &Value) -> Vec<u64> {
    items.as_array().unwrap().iter().map(|item| item["line"].as_u64().unwrap()).collect()
}
