//! The x86-64 Linux system calls that init makes.

use core::arch::asm;
use core::ffi::CStr;
use core::ptr::{from_mut, from_ref};

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) struct Errno(pub(crate) u64);
pub(crate) type Result<T = ()> = core::result::Result<T, Errno>;

pub(crate) const ENOENT: Errno = Errno(2);
pub(crate) const ENOEXEC: Errno = Errno(8);
pub(crate) const EACCES: Errno = Errno(13);
pub(crate) const EEXIST: Errno = Errno(17);
pub(crate) const ENODEV: Errno = Errno(19);
pub(crate) const ENOTDIR: Errno = Errno(20);
pub(crate) const EINVAL: Errno = Errno(22);
pub(crate) const EROFS: Errno = Errno(30);

pub(crate) const O_RDONLY: u64 = 0;
pub(crate) const O_RDWR: u64 = 2;
const O_NOCTTY: u64 = 0o400;
pub(crate) const O_NONBLOCK: u64 = 0o4000;
const O_CLOEXEC: u64 = 0o2000000;

pub(crate) const TCGETS: u64 = 0x5401;
pub(crate) const TCSETS: u64 = 0x5402;
pub(crate) const TIOCSCTTY: u64 = 0x540e;
pub(crate) const TIOCSWINSZ: u64 = 0x5414;
pub(crate) const SIOCSIFFLAGS: u64 = 0x8914;
pub(crate) const TIOCSPTLCK: u64 = 0x4004_5431;

pub(crate) const MS_RDONLY: u64 = 1;

pub(crate) const POLLIN: u16 = 1;
pub(crate) const POLLOUT: u16 = 4;

/// # Safety
///
/// The call must write to no memory but what its arguments lend it for that.
unsafe fn syscall<const N: usize>(number: u64, arguments: [u64; N]) -> Result<u64> {
    let argument = |index: usize| arguments.get(index).copied().unwrap_or(0);
    let result: u64;
    // SAFETY: the caller vouches for memory, and the kernel keeps all other registers.
    unsafe {
        asm!(
            "syscall", inlateout("rax") number => result,
            in("rdi") argument(0), in("rsi") argument(1), in("rdx") argument(2),
            in("r10") argument(3), in("r8") argument(4), in("r9") argument(5),
            lateout("rcx") _, lateout("r11") _, options(nostack),
        );
    }
    if result > 4096u64.wrapping_neg() { Err(Errno(result.wrapping_neg())) } else { Ok(result) }
}

/// A call that only reads this process's memory. A bad pointer is then an error, and no danger.
fn reading<const N: usize>(number: u64, arguments: [u64; N]) -> Result<u64> {
    // SAFETY: this module passes only the numbers of such calls.
    unsafe { syscall(number, arguments) }
}

pub(crate) fn address<T: ?Sized>(value: &T) -> u64 {
    from_ref(value).cast::<u8>() as u64
}

pub(crate) fn address_mut<T: ?Sized>(value: &mut T) -> u64 {
    from_mut(value).cast::<u8>() as u64
}

/// A file descriptor. Nothing closes it by itself, except `exec`.
#[derive(Clone, Copy, PartialEq, Eq)]
#[repr(transparent)]
pub(crate) struct Fd(pub(crate) u32);

impl Fd {
    /// `poll` skips it, and all else fails on it.
    pub(crate) const NONE: Self = Self(u32::MAX);

    pub(crate) fn open(path: u64, flags: u64) -> Result<Self> {
        Self::from_result(reading(2, [path, flags | O_CLOEXEC | O_NOCTTY]))
    }

    /// The ends to read from and to write to.
    pub(crate) fn pipe() -> Result<[Self; 2]> {
        let mut ends = [Self::NONE; 2];
        // SAFETY: `pipe2` writes two descriptors.
        unsafe { syscall(293, [address_mut(&mut ends), O_CLOEXEC]) }?;
        Ok(ends)
    }

    pub(crate) fn udp_socket() -> Result<Self> {
        Self::from_result(reading(41, [2, 2 | O_CLOEXEC, 0]))
    }

    pub(crate) fn for_signals(signals: u64) -> Result<Self> {
        Self::from_result(reading(289, [u64::MAX, address(&signals), 8, O_CLOEXEC | O_NONBLOCK]))
    }

    fn from_result(result: Result<u64>) -> Result<Self> {
        result.map(|number| Self(number as u32))
    }

    pub(crate) fn number(self) -> u64 {
        self.0.into()
    }

    pub(crate) fn read(self, buffer: &mut [u8]) -> Result<usize> {
        // SAFETY: `read` stays within the buffer.
        unsafe { syscall(0, [self.number(), address_mut(buffer), buffer.len() as u64]) }.map(|n| n as usize)
    }

    pub(crate) fn write(self, bytes: &[u8]) -> Result<usize> {
        reading(1, [self.number(), address(bytes), bytes.len() as u64]).map(|n| n as usize)
    }

    pub(crate) fn close(self) {
        let _ = reading(3, [self.number()]);
    }

    /// Moves by `distance`, and returns the new offset.
    pub(crate) fn advance(self, distance: u64) -> Result<u64> {
        reading(8, [self.number(), distance, 1])
    }

    /// An `ioctl` that sets something.
    pub(crate) fn set(self, request: u64, argument: u64) -> Result {
        reading(16, [self.number(), request, argument]).map(drop)
    }

    /// The kernel's `struct termios`.
    pub(crate) fn terminal_settings(self) -> Result<[u32; 9]> {
        let mut settings = [0; 9];
        // SAFETY: `TCGETS` writes 36 bytes.
        unsafe { syscall(16, [self.number(), TCGETS, address_mut(&mut settings)]) }?;
        Ok(settings)
    }

    /// Makes `target` a copy that outlives `exec`.
    pub(crate) fn copy_to(self, target: u64) -> Result {
        reading(33, [self.number(), target]).map(drop)
    }

    pub(crate) fn never_block(self) -> Result {
        reading(72, [self.number(), 4, O_NONBLOCK]).map(drop)
    }

    pub(crate) fn give_to(self, user: u64, group: u64) -> Result {
        reading(93, [self.number(), user, group]).map(drop)
    }

    pub(crate) fn load_as_module(self) -> Result {
        reading(313, [self.number(), address(c""), 0]).map(drop)
    }
}

#[repr(C)]
pub(crate) struct Poll {
    pub(crate) fd: Fd,
    pub(crate) wanted: u16,
    pub(crate) found: u16,
}

pub(crate) const AT_ONCE: u64 = 0;
pub(crate) const FOR_EVER: u64 = u64::MAX;

pub(crate) fn poll(entries: &mut [Poll], timeout: u64) -> Result {
    // SAFETY: `poll` writes only to the entries.
    unsafe { syscall(7, [address_mut(entries), entries.len() as u64, timeout]) }.map(drop)
}

/// Zeroed memory of this process's own, which is in RAM and stays there.
pub(crate) fn allocate(size: usize) -> Result<&'static mut [u8]> {
    const READ_WRITE: u64 = 3;
    const PRIVATE_ANONYMOUS_LOCKED: u64 = 0x2022;
    let start = reading(9, [0, size as u64, READ_WRITE, PRIVATE_ANONYMOUS_LOCKED, u64::MAX, 0])?;
    // SAFETY: the mapping is new, and is never removed.
    Ok(unsafe { core::slice::from_raw_parts_mut(start as *mut u8, size) })
}

/// The id and status of a child that has ended, if there is one.
pub(crate) fn reap() -> Option<(u64, u32)> {
    const WNOHANG: u64 = 1;
    let mut status = 0u32;
    // SAFETY: `wait4` writes one status.
    let pid = unsafe { syscall(61, [u64::MAX, address_mut(&mut status), WNOHANG]) }.ok()?;
    (pid != 0).then_some((pid, status))
}

pub(crate) fn block_only(signals: u64) -> Result {
    const SIG_SETMASK: u64 = 2;
    reading(14, [SIG_SETMASK, address(&signals), 0, 8]).map(drop)
}

pub(crate) fn fork() -> Result<u64> {
    reading(57, [])
}

/// Returns only if it fails.
pub(crate) fn execute(path: u64, arguments: u64, environment: u64) -> Errno {
    reading(59, [path, arguments, environment]).err().unwrap_or(ENOEXEC)
}

pub(crate) fn exists(path: u64) -> bool {
    reading(21, [path, 0]).is_ok()
}

pub(crate) fn exit(status: u64) -> ! {
    loop {
        let _ = reading(60, [status]);
    }
}

pub(crate) fn change_directory(path: u64) -> Result {
    reading(80, [path]).map(drop)
}

pub(crate) fn make_directory(path: &CStr) -> Result {
    reading(83, [address(path), 0o755]).map(drop)
}

pub(crate) fn make_link(path: &CStr, target: &CStr) -> Result {
    reading(88, [address(target), address(path)]).map(drop)
}

pub(crate) fn set_umask(mask: u64) {
    let _ = reading(95, [mask]);
}

pub(crate) fn set_ids(user: u64, group: u64, groups: u64, group_count: u64) -> Result {
    reading(116, [group_count, groups])?;
    reading(106, [group])?;
    reading(105, [user]).map(drop)
}

pub(crate) fn start_session() -> Result {
    reading(112, []).map(drop)
}

/// Runs this process, but not its children, ahead of all ordinary ones.
pub(crate) fn run_first() -> Result {
    const FIFO_RESET_ON_FORK: u64 = 0x4000_0001;
    reading(144, [0, FIFO_RESET_ON_FORK, address(&1u32)]).map(drop)
}

pub(crate) fn set_timer_slack(nanoseconds: u64) -> Result {
    const PR_SET_TIMERSLACK: u64 = 29;
    reading(157, [PR_SET_TIMERSLACK, nanoseconds]).map(drop)
}

pub(crate) fn limit_open_files(soft: u64, hard: u64) -> Result {
    const RLIMIT_NOFILE: u64 = 7;
    reading(160, [RLIMIT_NOFILE, address(&[soft, hard])]).map(drop)
}

pub(crate) fn change_root(path: &CStr) -> Result {
    reading(161, [address(path)]).map(drop)
}

pub(crate) fn sync() {
    let _ = reading(162, []);
}

pub(crate) fn mount(source: &CStr, path: &CStr, kind: &CStr, options: &CStr) -> Result {
    mount_with(0, source, path, kind, options)
}

pub(crate) fn mount_with(flags: u64, source: &CStr, path: &CStr, kind: &CStr, options: &CStr) -> Result {
    let options = if options.is_empty() { 0 } else { address(options) };
    reading(165, [address(source), address(path), address(kind), flags, options]).map(drop)
}

pub(crate) fn move_mount(from: &CStr, to: &CStr) -> Result {
    const MS_MOVE: u64 = 0x2000;
    reading(165, [address(from), address(to), 0, MS_MOVE, 0]).map(drop)
}

pub(crate) fn set_host_name(name: u64, length: u64) -> Result {
    reading(170, [name, length]).map(drop)
}

pub(crate) fn set_clock(seconds: u64) -> Result {
    const CLOCK_REALTIME: u64 = 0;
    reading(227, [CLOCK_REALTIME, address(&[seconds, 0])]).map(drop)
}
