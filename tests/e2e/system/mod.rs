//! Guests with an init of their own: from an initrd, or from a disk.

mod disks;
mod initrd;

use serde_json::Value;

use crate::support::{Output, Project};

/// A project with `tests/programs/system/init.c` built as `./init`.
fn with_init() -> Project {
    let project = Project::new();
    project.compile("system/init.c", &["-static"]);
    project
}

/// `ringcov WORDS… --summary summary.json`, where the words are split at spaces and `+` is a space in a word.
fn boot(project: &Project, words: &str) -> Output {
    let words: Vec<_> = words.split(' ').map(|word| word.replace('+', " ")).collect();
    let words: Vec<_> = words.iter().map(String::as_str).collect();
    project.ringcov(&[&words[..1], &["--summary", "summary.json"], &words[1..]].concat())
}

fn summary(project: &Project) -> Value {
    serde_json::from_str(&project.read("summary.json")).unwrap()
}

fn calls_of(project: &Project, function: &str, options: &[&str]) -> Value {
    let rows = project.rows(&[&["profile", "--by", "function", "--ring", "user"], options].concat());
    rows.iter().find(|row| row["function"] == function).map_or(Value::Null, |row| row["count"].clone())
}
