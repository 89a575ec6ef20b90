//! `trace`, and what `profile` and `report` take from a recording.

mod exports;
mod flow;
mod limits;
mod memory;
mod stacks;
mod system;
mod variables;

use serde_json::Value;

use crate::support::{Project, RINGCOV};

/// A project whose one run is the recording of `tests/programs/trace/NAME.c`.
fn recorded(name: &str, flags: &[&str]) -> Project {
    let project = Project::new();
    let program = project.compile(&format!("trace/{name}.c"), flags);
    project.run(&["--record"], &[&program]).success();
    project
}

fn statics() -> Project {
    recorded("statics", &["-O1", "-static", "-nostdlib", "-mavx2"])
}

fn stacks() -> Project {
    recorded("stacks", &["-O2", "-fomit-frame-pointer"])
}

impl Project {
    /// The rows of `ringcov LINE`, whose words have no spaces.
    #[track_caller]
    pub(crate) fn query(&self, line: &str) -> Vec<Value> {
        self.rows(&line.split_whitespace().collect::<Vec<_>>())
    }

    /// What a script prints, in which `ringcov` is the one under test.
    #[track_caller]
    fn script(&self, script: &str) -> String {
        self.host(&[
            "bash",
            "-e",
            "-o",
            "pipefail",
            "-c",
            &format!("ringcov() {{ \"$0\" \"$@\"; }}; {script}"),
            RINGCOV,
        ])
    }
}

#[track_caller]
fn hexadecimal(text: &str) -> u64 {
    u64::from_str_radix(text.trim_start_matches("0x"), 16).unwrap_or_else(|_| panic!("{text:?}"))
}

#[track_caller]
fn address(value: &Value) -> u64 {
    hexadecimal(value.as_str().unwrap())
}

#[track_caller]
fn sum(rows: &[Value], field: &str) -> u64 {
    rows.iter().map(|row| row[field].as_u64().unwrap()).sum()
}
