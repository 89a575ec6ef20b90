//! Init's work while the command runs: it moves bytes to and from the host, and reaps children.
//!
//! It sleeps unless there is some, so it adds nothing to a command that only computes.

use core::ops::Range;

use crate::host;
use crate::protocol::{CHUNK, Output, Route};
use crate::streams::Streams;
use crate::sys::{self, Fd, POLLIN, POLLOUT, Poll, Result, address};

const SIGCHLD: u64 = 1 << 16;
const OUTPUTS: [Output; 3] = [Output::Standard, Output::Error, Output::Terminal];

pub(crate) struct Relay {
    doorbell: Fd,
    children: Fd,
    /// In the order of `OUTPUTS`.
    outputs: [Fd; 3],
    input: Fd,
    output_buffer: &'static mut [u8],
    input_buffer: &'static mut [u8],
    /// The part of `input_buffer` that `input` has had no room for yet.
    unwritten: Range<usize>,
    /// Whether the doorbell has rung since input was last fetched.
    rung: bool,
}

impl Relay {
    pub(crate) fn new(doorbell: Fd, streams: &Streams) -> Result<Self> {
        sys::block_only(SIGCHLD)?;
        Ok(Self {
            doorbell,
            children: Fd::for_signals(SIGCHLD)?,
            outputs: [streams.pipes[1], streams.pipes[2], streams.terminal],
            input: if streams.input_route == Route::Terminal { streams.terminal } else { streams.pipes[0] },
            output_buffer: sys::allocate(CHUNK)?,
            input_buffer: sys::allocate(CHUNK)?,
            unwritten: 0..0,
            rung: false,
        })
    }

    /// Returns the process's status from `wait`, once all that it wrote is out.
    pub(crate) fn run_until_exit_of(mut self, command: u64) -> u32 {
        loop {
            let [standard, error, terminal] = self.outputs;
            let blocked_input = if self.unwritten.is_empty() { Fd::NONE } else { self.input };
            let mut entries = [standard, error, terminal, self.doorbell, self.children, blocked_input]
                .map(|fd| Poll { fd, wanted: POLLIN, found: 0 });
            entries[5].wanted = POLLOUT;
            let _ = sys::poll(&mut entries, sys::FOR_EVER);
            let [outputs @ .., doorbell, children, _] = entries.map(|entry| entry.found != 0);
            for index in (0..3).filter(|&index| outputs[index]) {
                self.pass_output(index);
            }
            if doorbell {
                self.answer_doorbell();
            }
            self.pass_input();
            if children && let Some(status) = self.reap(command) {
                self.drain();
                return status;
            }
        }
    }

    /// False if there was nothing to pass.
    fn pass_output(&mut self, index: usize) -> bool {
        let Ok(length) = self.outputs[index].read(self.output_buffer) else { return false };
        let passed = length != 0 && host::output(OUTPUTS[index], &mut self.output_buffer[..length]);
        if !passed {
            // A writer now gets SIGPIPE, as it would from the host's own pipe.
            self.close(self.outputs[index]);
        }
        passed
    }

    fn answer_doorbell(&mut self) {
        if self.doorbell.read(self.output_buffer) == Ok(0) {
            // The command has hung up the serial line, which would now poll as ready for ever.
            self.doorbell.close();
            self.doorbell = crate::setup::open_doorbell().unwrap_or(Fd::NONE);
        }
        let _ = self.outputs[Output::Terminal as usize].set(sys::TIOCSWINSZ, address(&host::window_size()));
        self.rung = true;
    }

    fn pass_input(&mut self) {
        while self.input != Fd::NONE {
            if !self.unwritten.is_empty() {
                let Ok(length) = self.input.write(&self.input_buffer[self.unwritten.clone()]) else { return };
                self.unwritten.start += length;
            } else if core::mem::take(&mut self.rung) {
                match host::input(self.input_buffer) {
                    Some(length) => self.unwritten = 0..length,
                    None => self.close(self.input),
                }
            } else {
                return;
            }
        }
    }

    /// The terminal is both an input and an output.
    fn close(&mut self, fd: Fd) {
        fd.close();
        for held in self.outputs.iter_mut().chain([&mut self.input]).filter(|held| **held == fd) {
            *held = Fd::NONE;
        }
    }

    fn reap(&mut self, command: u64) -> Option<u32> {
        const STOPPED: u32 = 0x7f;
        let _ = self.children.read(self.output_buffer);
        core::iter::from_fn(sys::reap)
            .find(|&(pid, status)| pid == command && status & 0xff != STOPPED)
            .map(|(_, status)| status)
    }

    /// Takes what is there. Background processes may go on writing, so it waits for no end of file,
    /// and stops after more than a pipe or a terminal can have held.
    fn drain(&mut self) {
        for index in 0..3 {
            for _ in 0..256 {
                if !self.pass_output(index) {
                    break;
                }
            }
        }
    }
}
