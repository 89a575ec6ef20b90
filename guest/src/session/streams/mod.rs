//! The host's side of the command's standard streams.
//!
//! The command gets the same kind of thing that ringcov was given: a terminal for a terminal, the file
//! itself for input from a file, and otherwise a pipe, which init relays.

mod input;
mod output;
mod terminal;
mod transcript;

use std::fs;
use std::io::{self, Stderr, Stdin, Stdout};
use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::fs::{FileTypeExt, MetadataExt};
use std::path::{Path, PathBuf};
use std::sync::{Arc, LazyLock};
use std::time::{Duration, Instant};

use init::protocol::{Output, Route};
use rustix::fs::SeekFrom;

use self::input::Input;
use self::terminal::Terminal;
pub use self::transcript::Transcript;
use super::ending::Going;
use super::watchdog::Watchdog;

/// How long a run that is to be compared waits for input to its console, before it takes that to have ended.
const CONSOLE_PATIENCE: Duration = Duration::from_secs(1);
/// Devices that are the same in the guest's own `/dev`.
const COMMON_DEVICES: [&str; 5] = ["/dev/null", "/dev/zero", "/dev/full", "/dev/random", "/dev/urandom"];

pub(super) struct Streams {
    routes: [Route; 3],
    /// If the input's route is a file: its path, and where the caller is in it.
    input_file: (PathBuf, u64),
    input: Input,
    terminal: Option<Terminal>,
    /// The terminal's size as the guest knows it.
    terminal_size: u64,
    /// Whether the last output left the cursor within a line.
    within_line: bool,
    pub(super) transcript: Option<Transcript>,
}

impl Streams {
    pub(super) fn of_host() -> Self {
        let fds = standard_fds();
        // Output first, since a terminal that is the input may be open only for reading.
        let terminal = [fds[1], fds[2], fds[0]].into_iter().find_map(Terminal::at);
        let mut routes = fds.map(|fd| match &terminal {
            Some(terminal) if is_same_file(fd, terminal.fd) => Route::Terminal,
            _ => Route::Pipe,
        });
        if routes[2] == Route::Pipe && is_same_file(fds[1], fds[2]) {
            routes[2] = Route::SameAsOutput;
        }
        Self { terminal, ..Self::new(routes, input_file(fds[0])) }
    }

    /// They are the same whether the caller has a terminal, pipes or `/dev/null`, and so are the moments.
    pub(super) fn transcribed(mut transcript: Transcript) -> Self {
        let input_file = match &transcript.input_file {
            Some((path, position)) => Some((path.into(), *position)),
            None if transcript.is_closed => None,
            None => input_file(standard_fds()[0]).filter(|(path, _)| path != Path::new("/dev/null")),
        };
        transcript.input_file =
            input_file.clone().map(|(path, position): (PathBuf, _)| (path.into(), position));
        Self { transcript: Some(transcript), ..Self::new([Route::Pipe; 3], input_file) }
    }

    fn new(mut routes: [Route; 3], input_file: Option<(PathBuf, u64)>) -> Self {
        let input_file = input_file.inspect(|_| routes[0] = Route::File).unwrap_or_default();
        let input = Input::new(standard_fds()[0]);
        Self {
            routes,
            input_file,
            input,
            terminal: None,
            terminal_size: 0,
            within_line: false,
            transcript: None,
        }
    }

    /// For a guest whose serial console they are. It has no way to open a file of the host's.
    pub(super) fn for_console(mut self) -> Self {
        if self.routes[0] == Route::File {
            self.routes[0] = Route::Pipe;
        }
        self
    }

    /// Whether the user sees standard output as it comes.
    pub(super) fn is_on_screen(&self) -> bool {
        self.routes[1] == Route::Terminal
    }

    /// Like [`fetch_input`](Self::fetch_input). A login prompt asks for input that nobody may mean to give.
    pub(super) fn fetch_for_console(
        &mut self,
        takes_keys: bool,
        patience: Duration,
        watchdog: Watchdog,
    ) -> Going {
        match &mut self.transcript {
            Some(transcript) if transcript.taken == transcript.input.len() && !transcript.is_closed => {
                let start = Instant::now();
                while !self.input.fetch(CONSOLE_PATIENCE, watchdog)? && start.elapsed() < CONSOLE_PATIENCE {}
                let piece = self.input.fetched().unwrap_or_default().to_vec();
                if piece.is_empty() {
                    self.input.supply(&[]);
                }
                Arc::make_mut(&mut transcript.input).push(piece);
                transcript.taken += 1;
                Ok(())
            }
            None if !takes_keys => self.input.fetch(patience, watchdog).map(drop),
            _ => self.fetch_input(patience, watchdog).map(drop),
        }
    }

    /// Like [`write`](Self::write), for what the serial console has printed.
    pub(super) fn write_console(&mut self, bytes: &[u8], watchdog: Watchdog) -> Going<bool> {
        let Some(transcript) = &mut self.transcript else {
            return self.write(
                if self.is_on_screen() { Output::Terminal } else { Output::Standard },
                bytes,
                watchdog,
            );
        };
        transcript.add_console(bytes);
        if transcript.is_shown {
            write_standard(false, bytes, watchdog)?;
        }
        Ok(true)
    }

    /// Of [transcribed](Self::transcribed) streams, which have no terminal.
    pub(super) fn copy(&self) -> Self {
        let (input_file, input, transcript) =
            (self.input_file.clone(), self.input.clone(), self.transcript.clone());
        Self { input_file, input, transcript, terminal: None, ..*self }
    }

    /// Adds how far [transcribed](Self::transcribed) streams have come.
    pub(super) fn hash_progress(&self, hasher: &mut blake3::Hasher) {
        if let Some(transcript) = &self.transcript {
            let waiting = self.input.fetched().map_or(usize::MAX, <[u8]>::len);
            hasher.update(&transcript.taken.to_le_bytes()).update(&waiting.to_le_bytes());
            hasher.update(transcript.output_hashes().as_flattened());
        }
    }

    pub(super) fn routes(&self) -> [Route; 3] {
        self.routes
    }

    pub(super) fn input_file(&self) -> (&Path, u64) {
        (&self.input_file.0, self.input_file.1)
    }

    pub(super) fn terminal_settings(&self) -> Vec<u8> {
        self.terminal.as_ref().map(Terminal::settings).unwrap_or_default()
    }

    /// The terminal's size, which the guest knows from now on.
    pub(super) fn take_terminal_size(&mut self) -> u64 {
        self.terminal_size = self.terminal.as_ref().map_or(0, Terminal::size);
        self.terminal_size
    }

    /// Whether the terminal has been resized since this was last asked.
    pub(super) fn was_resized(&mut self) -> bool {
        self.terminal_size != self.take_terminal_size()
    }

    /// Whether the guest has the keyboard, so that every key goes to it at once.
    pub(super) fn has_keyboard(&self) -> bool {
        self.terminal.as_ref().is_some_and(Terminal::is_raw)
    }

    /// Whether a line of progress could be drawn and erased without harm.
    pub(super) fn screen_is_free(&self) -> bool {
        !self.within_line
            && !self
                .terminal
                .as_ref()
                .is_some_and(|terminal| terminal.is_raw() || terminal.is_in_background())
    }

    /// Init may have had to make a pipe for a file that the guest does not see.
    pub(super) fn set_input_route(&mut self, route: Route) {
        self.routes[0] = route;
    }

    /// Whether the host has more to give, and init has taken all that was fetched.
    pub(super) fn can_fetch_input(&self) -> bool {
        self.routes[0] != Route::File && self.input.is_awaited()
    }

    /// Reads what the host has within `patience`. True if there is news for init.
    pub(super) fn fetch_input(&mut self, patience: Duration, watchdog: Watchdog) -> Going<bool> {
        if let Some(transcript) = &mut self.transcript {
            match transcript.input.get(transcript.taken) {
                Some(piece) => self.input.supply(piece),
                None if transcript.is_closed => self.input.supply(&[]),
                None => Arc::make_mut(&mut transcript.input).push(self.input.wait(watchdog)?.to_vec()),
            }
            transcript.taken += 1;
            return Ok(true);
        }
        match &mut self.terminal {
            Some(terminal) if self.routes[0] == Route::Terminal => {
                self.input.fetch_keys(terminal, patience, watchdog)
            }
            _ => self.input.fetch(patience, watchdog),
        }
    }

    /// What has been fetched, or `None` at the end of the input.
    pub(super) fn fetched_input(&self) -> Option<&[u8]> {
        self.input.fetched()
    }

    pub(super) fn consume_input(&mut self, length: usize) {
        self.input.consume(length);
    }

    /// Whoever reads the input file next goes on where the command stopped, as on the host.
    pub(super) fn leave_input_at(&self, position: u64) {
        if self.routes[0] == Route::File
            && self.transcript.as_ref().is_none_or(|it| it.is_shown && !it.is_closed)
        {
            let _ = rustix::fs::seek(standard_fds()[0], SeekFrom::Start(position));
        }
    }

    /// Waits until the host has taken all of `bytes`. False if the reader has gone.
    pub(super) fn write(&mut self, output: Output, bytes: &[u8], watchdog: Watchdog) -> Going<bool> {
        if let Some(transcript) = &mut self.transcript {
            transcript.add_output(output, bytes);
            if transcript.is_shown {
                // A reader that leaves must not pass for an effect on the guest.
                write_standard(output == Output::Error, bytes, watchdog)?;
            }
            return Ok(true);
        }
        match (output, &self.terminal) {
            (Output::Standard, _) => output::write(standard_fds()[1], bytes, watchdog),
            (Output::Error, _) => output::write(standard_fds()[2], bytes, watchdog),
            (Output::Terminal, None) => Ok(false),
            (Output::Terminal, Some(terminal)) => {
                self.within_line = !bytes.ends_with(b"\n");
                output::write_to_terminal(terminal, bytes, watchdog)
            }
        }
    }
}

/// To this process's standard output or error. False if the reader has gone.
pub(super) fn write_standard(is_error: bool, bytes: &[u8], watchdog: Watchdog) -> Going<bool> {
    output::write(standard_fds()[1 + usize::from(is_error)], bytes, watchdog)
}

fn standard_fds() -> [BorrowedFd<'static>; 3] {
    static HANDLES: LazyLock<(Stdin, Stdout, Stderr)> =
        LazyLock::new(|| (io::stdin(), io::stdout(), io::stderr()));
    [HANDLES.0.as_fd(), HANDLES.1.as_fd(), HANDLES.2.as_fd()]
}

fn identity(fd: BorrowedFd) -> Option<(u64, u64)> {
    rustix::fs::fstat(fd).ok().map(|status| (status.st_dev, status.st_ino))
}

fn is_same_file(one: BorrowedFd, other: BorrowedFd) -> bool {
    identity(one).is_some_and(|one| Some(one) == identity(other))
}

/// The path and position of standard input, if the guest gets the same bytes by opening that path.
fn input_file(fd: BorrowedFd) -> Option<(PathBuf, u64)> {
    let path = fs::read_link("/proc/self/fd/0").ok()?;
    let found = fs::metadata(&path).ok().filter(|found| Some((found.dev(), found.ino())) == identity(fd))?;
    let is_shared = if found.file_type().is_char_device() {
        COMMON_DEVICES.iter().any(|device| path == Path::new(device))
    } else {
        (found.is_file() || found.is_dir())
            && !["/proc", "/sys", "/dev"].iter().any(|own| path.starts_with(own))
    };
    is_shared.then_some((path, rustix::fs::tell(fd).ok()?))
}
