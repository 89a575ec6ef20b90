//! The user's own verdict on an experiment, from a command on the host.

use std::fs::{self, File};
use std::os::unix::process::ExitStatusExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use tempfile::TempDir;

use super::row::Row;
use crate::Error;

const LONGEST_VERDICT: usize = 200;
const NAMES: [[&str; 2]; 2] = [["STDOUT", "STDERR"], ["EXPECTED_STDOUT", "EXPECTED_STDERR"]];

/// One thread's. What the guest printed reaches the command in files, never in its words.
pub(super) struct Classifier<'a> {
    command: &'a str,
    folder: TempDir,
}

impl<'a> Classifier<'a> {
    pub(super) fn new(command: &'a str, scratch: &Path, expected: &[Vec<u8>; 2]) -> Result<Self, Error> {
        let folder = std::path::absolute(scratch)
            .and_then(TempDir::new_in)
            .map_err(Error::file("write in", scratch))?;
        let classifier = Self { command, folder };
        classifier.write(NAMES[1], expected).map(|()| classifier)
    }

    fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    fn write(&self, names: [&str; 2], output: &[Vec<u8>; 2]) -> Result<(), Error> {
        let mut files = names.into_iter().map(|name| self.path(name)).zip(output);
        files.try_for_each(|(path, bytes)| fs::write(&path, bytes).map_err(Error::file("write", &path)))
    }

    pub(super) fn verdict(&self, row: &Row, output: &[Vec<u8>; 2]) -> Result<String, Error> {
        self.write(NAMES[0], output)?;
        let input = self.path(NAMES[0][0]);
        let mut command = Command::new("sh");
        command.args(["-c", self.command]).stderr(Stdio::inherit());
        command.stdin(File::open(&input).map_err(Error::file("read", &input))?);
        command.envs(NAMES.as_flattened().iter().map(|name| (format!("RINGCOV_{name}"), self.path(name))));
        command.env("RINGCOV_OUTCOME", row.outcome.name());
        command.env("RINGCOV_ROW", serde_json::to_string(row).expect("a row is plain data"));
        let done = command.output().map_err(Error::file("run", "sh".as_ref()))?;
        let printed = String::from_utf8_lossy(&done.stdout);
        let verdict: String =
            printed.trim().lines().next().unwrap_or("").chars().take(LONGEST_VERDICT).collect();
        match (done.status.code(), done.status.signal()) {
            (_, Some(signal @ (1 | 2 | 15))) => Err(Error::Interrupted(signal.to_le_bytes()[0])),
            (Some(0 | 1), _) if !verdict.is_empty() => Ok(verdict),
            (Some(0), _) => Ok("pass".to_owned()),
            (Some(1), _) => Ok("fail".to_owned()),
            _ => Err(Error::Campaign(format!(
                "the command of --classify ended with {} for experiment {}; it must exit with 0 or 1",
                done.status, row.experiment
            ))),
        }
    }
}
