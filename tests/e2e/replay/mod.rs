//! `run --record`, `replay` and `debug`.

mod damage;
mod gdb;
mod same;

use crate::support::{Output, Project, RINGCOV, finish};

/// A project whose one run is the recording of `./corrupt WORDS…`.
fn crash(words: &[&str]) -> Project {
    let project = Project::new();
    let program = project.compile("replay/corrupt.c", &["-w"]);
    project.write("text", "0123456789abcdefgh");
    project.run(&["--record"], &[&[&*program], words].concat()).exited(128 + 11);
    project
}

/// Runs `ringcov debug OPTIONS…` with a gdb that reads `commands`, and returns all that it printed.
#[track_caller]
pub(crate) fn debug(project: &Project, options: &str, commands: &[&str]) -> String {
    let mut command = project.command("sh");
    command
        .args(["-c", "exec \"$@\" 2>&1", "sh", RINGCOV, "debug"])
        .args(options.split_whitespace())
        .args(["--", "-nx", "-batch"]);
    let output: Output = finish(command.args(commands.iter().flat_map(|line| ["-ex", line])));
    output.success().text()
}

/// Asserts that the text has the parts, in their order.
#[track_caller]
pub(crate) fn assert_in_order(text: &str, parts: &[&str]) {
    let mut rest = text;
    for part in parts {
        rest = rest.split_once(part).unwrap_or_else(|| panic!("{part:?} is not in its place in:\n{text}")).1;
    }
}
