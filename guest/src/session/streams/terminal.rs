//! The caller's terminal, for which the command gets a terminal in the guest.
//!
//! Its settings are left alone until the guest first wants input from it, so a command that only prints
//! can run in the background or before a pager. From then on it is raw, and the guest's terminal does
//! the echoing, the line editing and the signals.

use std::os::fd::BorrowedFd;

use rustix::termios::{self, LocalModes, OptionalActions, OutputModes, SpecialCodeIndex as Code, Termios};

/// The kernel's `c_cc`, in order.
const SPECIAL_CODES: [Code; 17] = [
    Code::VINTR,
    Code::VQUIT,
    Code::VERASE,
    Code::VKILL,
    Code::VEOF,
    Code::VTIME,
    Code::VMIN,
    Code::VSWTC,
    Code::VSTART,
    Code::VSTOP,
    Code::VSUSP,
    Code::VEOL,
    Code::VREPRINT,
    Code::VDISCARD,
    Code::VWERASE,
    Code::VLNEXT,
    Code::VEOL2,
];
/// The size of the kernel's `struct termios`.
const SETTINGS_BYTES: usize = 36;

pub(super) struct Terminal {
    pub(super) fd: BorrowedFd<'static>,
    original: Termios,
    raw: bool,
}

impl Terminal {
    pub(super) fn at(fd: BorrowedFd<'static>) -> Option<Self> {
        Some(Self { fd, original: termios::tcgetattr(fd).ok()?, raw: false })
    }

    /// The settings that the caller had, as the kernel's `struct termios`.
    pub(super) fn settings(&self) -> Vec<u8> {
        let Termios { input_modes, output_modes, control_modes, local_modes, .. } = self.original;
        let modes = [input_modes.bits(), output_modes.bits(), control_modes.bits(), local_modes.bits()];
        let mut bytes: Vec<u8> = modes.into_iter().flat_map(u32::to_le_bytes).collect();
        let line_discipline = 0;
        bytes.push(line_discipline);
        bytes.extend(SPECIAL_CODES.map(|code| self.original.special_codes[code]));
        bytes.resize(SETTINGS_BYTES, 0);
        bytes
    }

    /// The kernel's `struct winsize`.
    pub(super) fn size(&self) -> u64 {
        let Ok(size) = termios::tcgetwinsize(self.fd) else { return 0 };
        [size.ws_ypixel, size.ws_xpixel, size.ws_col, size.ws_row]
            .into_iter()
            .fold(0, |packed, field| packed << 16 | u64::from(field))
    }

    /// A job in the background would be stopped for reading or for changing the settings.
    pub(super) fn is_in_background(&self) -> bool {
        termios::tcgetpgrp(self.fd).is_ok_and(|group| group != rustix::process::getpgrp())
    }

    pub(super) fn is_raw(&self) -> bool {
        self.raw
    }

    pub(super) fn make_raw(&mut self) {
        let mut settings = self.original.clone();
        settings.make_raw();
        // If this fails the terminal is gone, which reading will tell.
        let _ = termios::tcsetattr(self.fd, OptionalActions::Now, &settings);
        self.raw = true;
    }

    /// The key for the end of the input, while the host's kernel turns that into a short read.
    pub(super) fn swallowed_end_key(&self) -> Option<u8> {
        (!self.raw && self.original.local_modes.contains(LocalModes::ICANON))
            .then(|| self.original.special_codes[Code::VEOF])
    }

    /// Whether the host puts a carriage return before each newline, as the guest has done already.
    pub(super) fn adds_returns(&self) -> bool {
        !self.raw && self.original.output_modes.contains(OutputModes::OPOST | OutputModes::ONLCR)
    }
}

impl Drop for Terminal {
    fn drop(&mut self) {
        if self.raw {
            let _ = termios::tcsetattr(self.fd, OptionalActions::Now, &self.original);
        }
    }
}
