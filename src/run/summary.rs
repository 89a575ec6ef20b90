//! What `run` says when the guest has stopped.

use std::fmt::Display;
use std::fs::File;
use std::io::{self, ErrorKind, Write};
use std::path::{Path, PathBuf};
use std::time::Duration;

use guest::session::{Ending, Limit, Outcome};
use indicatif::HumanCount;

const LISTED_PATHS: usize = 3;

fn say(line: impl Display) {
    // In one write, so that the lines of parallel runs do not mix.
    let _ = io::stderr().write_all(format!("ringcov: {line}\n").as_bytes());
}

/// What even `--quiet` does not drop.
pub(crate) fn print_trouble(outcome: &Outcome) {
    if !outcome.console_end.is_empty() {
        say(format_args!("the end of the kernel's console:\n{}", outcome.console_end.join("\n")));
    }
    for gap in &outcome.gaps {
        say(format_args!("warning: {gap}"));
    }
    if !outcome.changed_on_host.is_empty() {
        let files = list(&outcome.changed_on_host);
        say(format_args!(
            "warning: the guest got I/O errors for what changed on the host meanwhile: {files}"
        ));
    }
    match &outcome.ending {
        Ending::Exited(_) | Ending::Killed(_) | Ending::Interrupted(_) | Ending::ShutDown(_) => {}
        Ending::NotExecuted { program, cause } if cause.kind() == ErrorKind::NotFound => {
            say(format_args!("cannot run {program:?}: {}", not_found(program.as_ref())));
        }
        Ending::NotExecuted { program, cause } => {
            say(format_args!(
                "cannot run {program:?}: {cause}; check that it is an executable x86-64 program or a script"
            ));
        }
        Ending::Panic => say("the guest's kernel panicked; --console FILE keeps all that it prints"),
        Ending::TripleFault(fault) => say(fault),
        Ending::Limit(Limit::HostTime) => say("stopped by --timeout"),
        Ending::Limit(Limit::GuestTime) => say("stopped by --guest-timeout"),
        Ending::Limit(Limit::Instructions) => say("stopped by --max-instructions"),
        Ending::Failed(error) => say(error),
    }
}

fn not_found(program: &Path) -> &'static str {
    match (program.as_os_str().as_encoded_bytes().contains(&b'/'), program.is_file()) {
        (true, true) => {
            "the guest does not see it, or its interpreter is not found; check its first line, or `ldd`"
        }
        (true, false) => "not found; check the path",
        (false, true) => "command not found; put ./ before a program in the current directory",
        (false, false) => "command not found; check the name, and PATH",
    }
}

pub(super) fn print(outcome: &Outcome, elapsed: Duration) {
    if !outcome.screen.is_empty() {
        say(format_args!("the guest's screen:\n{}", outcome.screen.join("\n")));
    }
    let ending = match &outcome.ending {
        Ending::Exited(status) => format!("exited with {status}"),
        Ending::Killed(signal) => format!("was killed by {}", signal_name(*signal)),
        Ending::Interrupted(signal) => format!("was interrupted by {}", signal_name(*signal)),
        Ending::ShutDown(how) => how.to_string(),
        _ => "ended".to_owned(),
    };
    let extent = match outcome.command_instructions {
        0 => format!("{} instructions of the boot", HumanCount(outcome.instructions)),
        instructions => format!("{} instructions", HumanCount(instructions)),
    };
    say(format_args!("run {} {ending} after {extent} in {:.2} s", outcome.run, elapsed.as_secs_f64()));
    if outcome.kernel_complained && outcome.console_end.is_empty() {
        say("the guest's kernel reported an oops or a warning; --console FILE keeps it");
    }
    if !outcome.discarded_writes.is_empty() {
        say(format_args!("discarded writes to {}; --write DIR keeps them", list(&outcome.discarded_writes)));
    }
    if !outcome.unwritten_disks.is_empty() {
        say(format_args!("discarded writes to {}; --write IMAGE keeps them", list(&outcome.unwritten_disks)));
    }
}

fn signal_name(signal: u8) -> String {
    signal_hook::low_level::signal_name(signal.into())
        .map_or_else(|| format!("signal {signal}"), str::to_owned)
}

/// The guest chooses these names, so they are quoted and escaped.
fn list(paths: &[PathBuf]) -> String {
    let named: Vec<String> = paths.iter().take(LISTED_PATHS).map(|path| format!("{path:?}")).collect();
    match paths.len() - named.len() {
        0 => named.join(", "),
        more => format!("{} and {more} more", named.join(", ")),
    }
}

/// The file for `--summary`. It is emptied before the run, so that a bad path fails early and an earlier
/// run's summary cannot pass for this one's.
pub(super) struct SummaryFile<'a> {
    path: &'a Path,
    file: File,
}

impl<'a> SummaryFile<'a> {
    pub(super) fn create(path: &'a Path) -> anyhow::Result<Self> {
        Ok(Self { path, file: crate::files::create(path)? })
    }

    pub(super) fn write(mut self, outcome: &Outcome, more: serde_json::Value) -> anyhow::Result<()> {
        let mut object = serde_json::json!({
            "run": outcome.run.0,
            "exit_status": outcome.ending.exit_status(),
            "instructions": outcome.instructions,
            "command_instructions": outcome.command_instructions,
            "ended_by": outcome.ending.name(),
        });
        if let (Some(object), serde_json::Value::Object(more)) = (object.as_object_mut(), more) {
            object.extend(more);
        }
        Ok(self
            .file
            .write_all(format!("{object}\n").as_bytes())
            .map_err(reports::Error::writing(self.path))?)
    }
}
