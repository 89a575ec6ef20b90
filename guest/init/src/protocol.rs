//! What init and the host say to each other.
//!
//! Init makes a call by running the machine's host-call `nop`, with a [`Call`] in `rax` and its
//! arguments in `rdi`, `rsi` and `rdx`. The answer comes back in `rax`, and takes no guest time.
//! The host gets init's attention with the doorbell, a byte on the serial line.

use core::ffi::CStr;

/// The name under which the machine offers the host's files.
pub const VIEW_TAG: &CStr = c"host";

/// The initramfs has the modules to load as `/modules/00`, `/modules/01` and so on.
pub const MODULE_FOLDER: &str = "modules";

/// If the initramfs has this file, init hands over to a disk's own. It holds these strings, each with a zero byte after it:
/// the device, its type of file system, the options to mount it with, `ro` or `rw`, and the programs to try.
pub const HANDOVER_PLAN: &CStr = c"/handover";
/// Its strings come from the kernel's command line, which is shorter.
pub(crate) const LONGEST_PLAN: usize = 4096;

/// The most bytes that one call moves, which is what a pipe holds.
pub const CHUNK: usize = 1 << 16;

/// An answer: a buffer was not in memory, and nothing was done.
pub const RETRY: u64 = u64::MAX;
/// An answer: the host's stream has ended.
pub const CLOSED: u64 = u64::MAX - 1;

/// Defines an enum that crosses in a register, and the way back from a number.
macro_rules! numbered {
    ($(#[$doc:meta])* $name:ident { $($(#[$variant_doc:meta])* $variant:ident,)* }) => {
        $(#[$doc])*
        #[derive(Debug, Clone, Copy, PartialEq, Eq)]
        #[repr(u64)]
        pub enum $name { $($(#[$variant_doc])* $variant,)* }

        impl $name {
            pub fn from_number(number: u64) -> Option<Self> {
                [$(Self::$variant),*].get(number as usize).copied()
            }
        }
    };
}

numbered! {
    Call {
        /// `(buffer, capacity)`: the size of the [`Request`] with all that it points to. It is
        /// written if it fits.
        Request,
        /// `(route)`: how the command's standard input was set up in the end. Unless it is a file,
        /// init polls it next, which shows the host where the kernel keeps it.
        InputReady,
        /// The command is about to be forked.
        Start,
        /// `(buffer, length, output)`: [`CLOSED`] if the host's stream takes no more.
        Output,
        /// `(buffer, capacity)`: how many bytes of input were written, or [`CLOSED`].
        Input,
        /// The terminal's `struct winsize`.
        WindowSize,
        /// `(status, position)`: the command's status from `wait`, and its offset in its input
        /// file. There is no answer.
        Exit,
        /// `(step, errno, module)`. There is no answer.
        Fail,
        /// The next program in this process is a disk's init, and no call is ours from then on.
        HandOver,
    }
}

numbered! {
    /// What init was doing when it failed.
    Step {
        MountKernelFileSystems,
        LoadModule,
        MountView,
        OpenDoorbell,
        EnterView,
        SetClockAndName,
        MakeStreams,
        StartCommand,
        SetIds,
        EnterDirectory,
        Execute,
        MountRoot,
        StartInit,
    }
}

numbered! {
    /// Where the host writes what init relays.
    Output {
        Standard,
        Error,
        Terminal,
    }
}

numbered! {
    /// What one of the command's standard streams is connected to.
    Route {
        Pipe,
        Terminal,
        /// For input only: [`Request::input_path`], or a pipe if that cannot be opened.
        File,
        /// For standard error only, which keeps the order of the two.
        SameAsOutput,
    }
}

/// The command and its setting. Strings end with a zero byte, and lists with a null pointer.
#[repr(C)]
pub struct Request {
    /// Seconds since 1970.
    pub clock: u64,
    pub host_name: u64,
    pub host_name_length: u64,
    pub directory: u64,
    /// The files to try to execute, in order.
    pub candidates: u64,
    /// The command's words, after a first one that is the shell for scripts without `#!`.
    pub shell_and_arguments: u64,
    pub environment: u64,
    pub umask: u64,
    pub user: u64,
    pub group: u64,
    /// An array of 32-bit ids.
    pub groups: u64,
    pub group_count: u64,
    pub routes: [Route; 3],
    pub input_path: u64,
    pub input_position: u64,
    /// The kernel's `struct termios`, if a route leads to the terminal.
    pub terminal_settings: u64,
}

impl Request {
    pub fn as_bytes(&self) -> &[u8] {
        // SAFETY: every field is made of 64-bit words, so there is no padding.
        unsafe { core::slice::from_raw_parts(core::ptr::from_ref(self).cast(), size_of::<Self>()) }
    }
}
