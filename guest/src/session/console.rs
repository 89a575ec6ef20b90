//! The kernel's console: a copy for the user who asks for one, and its end for when things go wrong.
//!
//! The kernel prints the same whether or not anyone listens, so `--console` changes no count.

use std::fs::File;
use std::io::{self, IsTerminal};
use std::os::fd::AsFd;
use std::path::PathBuf;

use super::ending::Going;
use super::error::SessionError;
use super::options::ConsoleTarget;
use super::startup::Startup;
use super::watchdog::Watchdog;

/// At least this much of the end is kept. A whole boot fits.
const KEPT_BYTES: usize = 1 << 20;
/// An oops and the panic that follows it fit.
const SHOWN_LINES: usize = 80;
/// What ends the kernel's report of an oops or a warning.
const END_OF_TRACE: &str = "---[ end trace ";

pub(super) struct Console {
    copy: Option<(PathBuf, File)>,
    on_screen: bool,
    kept: Vec<u8>,
    /// Whether `kept` has lost its start.
    cut: bool,
    /// Where in `kept` the command started.
    command_start: usize,
}

impl Console {
    pub(super) fn open(target: Option<&ConsoleTarget>, startup: Startup) -> Result<Self, SessionError> {
        // That of a whole system goes to standard output anyway.
        let target = target.filter(|it| matches!(it, ConsoleTarget::File(_)) || !startup.is_whole_system());
        let copy = target.map(|target| {
            let (path, file) = match target {
                ConsoleTarget::File(path) => (
                    path.clone(),
                    path.parent().map_or(Ok(()), std::fs::create_dir_all).and_then(|()| File::create(path)),
                ),
                ConsoleTarget::StandardOutput => {
                    ("-".into(), io::stdout().as_fd().try_clone_to_owned().map(File::from))
                }
            };
            match file {
                Ok(file) => Ok((path, file)),
                Err(cause) => Err(SessionError::Console { path, cause }),
            }
        });
        let copy = copy.transpose()?;
        let on_screen = copy.as_ref().is_some_and(|(_, file)| file.is_terminal());
        Ok(Self { copy, on_screen, kept: Vec::new(), cut: false, command_start: 0 })
    }

    /// One with the same text, that copies it nowhere.
    pub(super) fn silent_copy(&self) -> Self {
        Self { copy: None, on_screen: false, kept: self.kept.clone(), ..*self }
    }

    pub(super) fn since_command_start(&self) -> &[u8] {
        &self.kept[self.command_start..]
    }

    pub(super) fn is_on_screen(&self) -> bool {
        self.on_screen
    }

    pub(super) fn add(&mut self, mut bytes: Vec<u8>, watchdog: Watchdog) -> Going {
        if self.kept.len() > 2 * KEPT_BYTES {
            self.kept.drain(..KEPT_BYTES);
            self.command_start = self.command_start.saturating_sub(KEPT_BYTES);
            self.cut = true;
        }
        self.kept.extend_from_slice(&bytes);
        bytes.retain(|&byte| byte != b'\r');
        if let Some((_, file)) = &self.copy
            && let Err(cause) = watchdog.write(file.as_fd(), &bytes)?
            && let Some((path, _)) = self.copy.take()
            && cause.kind() != io::ErrorKind::BrokenPipe
        {
            return Err(SessionError::Console { path, cause }.into());
        }
        Ok(())
    }

    pub(super) fn mark_command_start(&mut self) {
        self.command_start = self.kept.len();
    }

    /// All that was printed, unless that is too much.
    pub(super) fn whole(&self) -> Option<&[u8]> {
        (!self.cut).then_some(&self.kept)
    }

    /// Whether the boot has printed `words`, or the command's time has once that has begun.
    pub(super) fn says(&self, words: &str) -> bool {
        memchr::memmem::find(self.since_command_start(), words.as_bytes()).is_some()
    }

    /// The first line of an oops has its number, and a warning has none.
    pub(super) fn has_oops(&self) -> bool {
        self.says(" [#1]")
    }

    pub(super) fn has_trace(&self) -> bool {
        self.says(END_OF_TRACE)
    }

    /// The last lines, with nothing in them that a terminal would obey.
    pub(super) fn end(&self) -> Vec<String> {
        let text = String::from_utf8_lossy(self.since_command_start()).replace('\r', "");
        let harmless = |line: &str| line.replace(|c: char| c.is_control() && c != '\t', "\u{fffd}");
        let mut lines: Vec<String> = text.lines().rev().take(SHOWN_LINES).map(harmless).collect();
        lines.reverse();
        lines
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn keeps_the_end_of_a_flood_without_its_escape_codes() {
        let no_signal = 0.into();
        let watchdog = Watchdog::new(&no_signal, None);
        let mut console = Console::open(None, Startup::Command).unwrap();
        console.add(b"booting\r\n".into(), watchdog).unwrap();
        console.mark_command_start();
        for line in 0..500_000 {
            console.add(format!("line {line}\r\n").into(), watchdog).unwrap();
        }
        console.add(b"\x1b[2Jlast\r\n".into(), watchdog).unwrap();

        assert!(console.kept.len() < 3 * KEPT_BYTES && console.whole().is_none());
        assert_eq!(console.end()[SHOWN_LINES - 2..], ["line 499999", "\u{fffd}[2Jlast"]);
    }
}
