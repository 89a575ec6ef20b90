//! The ways into Linux, and what their registers mean.

use tracer::{Gpr, Ring, VirtualAddress};

use super::{Cause, Happening, View};

const LINUX_VECTOR: u8 = 0x80;
/// The length of `syscall`, `sysenter` and `int 0x80` alike.
const GATE_BYTES: u64 = 2;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Gate {
    Syscall,
    Sysenter,
    Interrupt,
}

/// One that has just been made.
#[derive(Clone, Copy)]
pub(crate) struct SystemCall {
    pub(crate) gate: Gate,
    pub(crate) ip: u64,
    /// The caller's stack pointer.
    pub(crate) stack: u64,
    pub(crate) number: u64,
    /// `None` for a number that Linux does not have, and under any other kernel.
    pub(crate) name: Option<&'static str>,
}

impl SystemCall {
    /// Where the caller goes on. The vDSO has an `int 0x80` after its `sysenter`, only for restarts.
    pub(crate) fn resume(&self) -> u64 {
        let skipped = if self.gate == Gate::Sysenter && self.name.is_some() { GATE_BYTES } else { 0 };
        self.ip.wrapping_add(GATE_BYTES + skipped)
    }

    pub(crate) fn arguments(&self, view: &View) -> [u64; 6] {
        use Gpr::*;
        let register = |register| view.scene.machine.gpr(register);
        if self.gate == Gate::Syscall {
            return [Rdi, Rsi, Rdx, R10, R8, R9].map(register);
        }
        let mut arguments = [Rbx, Rcx, Rdx, Rsi, Rdi, Rbp].map(|it| low_half(register(it)));
        // The vDSO has pushed the last, since ebp has to carry the stack pointer.
        if self.gate == Gate::Sysenter
            && self.name.is_some()
            && let Some(pushed) = view.read_word(arguments[5], 4)
        {
            arguments[5] = pushed;
        }
        arguments
    }

    /// From the rax that it returns with.
    pub(crate) fn result(&self, rax: u64) -> i64 {
        const MOST_ERRORS: u64 = 4095;
        match low_half(rax) {
            _ if self.gate == Gate::Syscall => rax.cast_signed(),
            error if error >= (1 << 32) - MOST_ERRORS => error.cast_signed() - (1 << 32),
            value => value.cast_signed(),
        }
    }

    pub(crate) fn ends_signal(&self) -> bool {
        matches!(self.name, Some("rt_sigreturn" | "sigreturn"))
    }

    pub(super) fn may_change_mappings(&self) -> bool {
        const CALLS: [&str; 11] = [
            "mmap", "mmap2", "munmap", "mremap", "mprotect", "brk", "shmat", "shmdt", "ipc", "execve",
            "execveat",
        ];
        self.name.is_some_and(|name| CALLS.contains(&name))
    }

    /// Which argument is its path, or the first of them.
    pub(crate) fn path_argument(&self) -> Option<usize> {
        const FIRST: &str = "open creat stat stat64 lstat lstat64 access execve chdir chroot mkdir rmdir unlink rename \
            link symlink readlink chmod chown chown32 lchown lchown32 truncate truncate64 mknod statfs statfs64 \
            getxattr lgetxattr setxattr umount2";
        const SECOND: &str = "openat openat2 newfstatat fstatat64 statx faccessat faccessat2 execveat mkdirat unlinkat \
            renameat renameat2 linkat readlinkat fchmodat fchownat mknodat utimensat mount";
        [FIRST, SECOND].iter().position(|names| names.split(' ').any(|name| Some(name) == self.name))
    }
}

fn low_half(value: u64) -> u64 {
    value & u64::from(u32::MAX)
}

impl Happening {
    /// To Linux, `int 0x80` is one too.
    pub(crate) fn system_call(&self, view: &View) -> Option<SystemCall> {
        match *self {
            Self::SystemCall(call) => Some(call),
            Self::Interrupt { vector: LINUX_VECTOR, cause: Cause::Instruction(ip), interrupted, .. }
                if interrupted.ring == Ring::User && !view.scene.observer.is_bare() =>
            {
                Some(view.system_call(Gate::Interrupt, ip, interrupted.stack))
            }
            _ => None,
        }
    }
}

impl View<'_, '_, '_> {
    pub(super) fn system_call(&self, gate: Gate, ip: u64, stack: u64) -> SystemCall {
        let number = low_half(self.scene.machine.gpr(Gpr::Rax));
        let known = usize::try_from(number).ok().filter(|_| !self.scene.observer.is_bare());
        let name = known.and_then(|number| match gate {
            Gate::Syscall => syscalls::Sysno::new(number).map(|it| it.name()),
            _ => syscalls::x86::Sysno::new(number).map(|it| it.name()),
        });
        SystemCall { gate, ip, stack, number, name }
    }

    /// Of at most 8 bytes, in the running thread's memory.
    pub(crate) fn read_word(&self, address: u64, size: usize) -> Option<u64> {
        let mut bytes = [0; 8];
        self.scene.read_as(self.running.thread, VirtualAddress(address), &mut bytes[..size])?;
        Some(u64::from_le_bytes(bytes))
    }
}
