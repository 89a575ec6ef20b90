//! The events of system calls and their returns.

use syscalls::Sysno;
use tracer::{Gpr, PAGE_SIZE, Ring, VirtualAddress};

use super::Producer;
use crate::Error;
use crate::follow::stacks::Spot;
use crate::follow::{Running, View};
use crate::trace::event::What;
use crate::trace::formats::Writer;

const ARGUMENTS: [Gpr; 6] = [Gpr::Rdi, Gpr::Rsi, Gpr::Rdx, Gpr::R10, Gpr::R8, Gpr::R9];
/// Where a signal's frame has the rax, rsp and rip that it has interrupted, from its handler's first rsp on.
const SAVED_REGISTERS: [u64; 3] = [152, 168, 176];
/// One frame for each signal.
const MAX_SIGNAL_FRAMES: usize = 64;

/// A system call that has been shown, and has yet to return.
pub(super) struct OpenCall {
    number: u64,
    at: Spot,
    /// The rsp and rip that it returns with, unless it has started another program.
    resume: Option<[u64; 2]>,
}

impl OpenCall {
    /// `None` for a call that is to be restarted, or that goes on elsewhere.
    fn result(&self, view: &View) -> Option<i64> {
        let machine = &view.scene.machine;
        let now = [machine.gpr(Gpr::Rax), machine.gpr(Gpr::Rsp), machine.ip().0];
        let Some([stack, ip]) = self.resume else { return Some(now[0].cast_signed()) };
        // A handler starts with 0 in rax, and the result waits in its frame.
        let interrupted = |&[_, frame, _]: &[u64; 3]| {
            let [rax, rsp, rip] = SAVED_REGISTERS.map(|offset| {
                let (address, mut bytes) = (VirtualAddress(frame.wrapping_add(offset)), [0; 8]);
                view.scene
                    .read_as(view.running.thread, address, &mut bytes)
                    .map(|()| u64::from_le_bytes(bytes))
            });
            Some([rax?, rsp?, rip?])
        };
        let mut states = std::iter::successors(Some(now), interrupted).take(1 + MAX_SIGNAL_FRAMES);
        states
            .find(|state| state[1] == stack)
            .filter(|state| state[2] == ip)
            .map(|state| state[0].cast_signed())
    }
}

/// Which argument is its path, or the first of them.
fn path_argument(call: Sysno) -> Option<usize> {
    use Sysno::*;
    match call {
        open | creat | stat | lstat | access | execve | chdir | chroot | mkdir | rmdir | unlink | rename
        | link | symlink | readlink | chmod | chown | lchown | truncate | mknod | statfs | getxattr
        | lgetxattr | setxattr | umount2 => Some(0),
        openat | openat2 | newfstatat | statx | faccessat | faccessat2 | execveat | mkdirat | unlinkat
        | renameat | renameat2 | linkat | readlinkat | fchmodat | fchownat | mknodat | utimensat | mount => {
            Some(1)
        }
        _ => None,
    }
}

/// `None` if it cannot be read whole.
fn read_string(view: &View, start: u64) -> Option<String> {
    let mut text = Vec::new();
    while text.len() as u64 <= PAGE_SIZE {
        let address = VirtualAddress(start) + text.len() as u64;
        let mut part = vec![0; usize::try_from(PAGE_SIZE - address.page_offset()).ok()?];
        view.scene.read_as(view.running.thread, address, &mut part)?;
        let end = part.iter().position(|&byte| byte == 0);
        text.extend(&part[..end.unwrap_or(part.len())]);
        if end.is_some() {
            return Some(String::from_utf8_lossy(&text).into_owned());
        }
    }
    None
}

impl<W: Writer> Producer<'_, W> {
    pub(super) fn system_call(&mut self, view: &mut View, ip: u64) -> Result<(), Error> {
        let (at, (handler, _)) = ((view.site_at(Ring::User, ip)?, ip), view.next_site()?);
        if !view.code[at.0].is_selected && !view.code[handler].is_selected {
            return Ok(());
        }
        let register = |register| view.scene.machine.gpr(register);
        let (number, arguments) = (view.system_call_number(), ARGUMENTS.map(register));
        let path = number.try_into().ok().and_then(Sysno::new).and_then(path_argument);
        let path = path.and_then(|index| read_string(view, arguments[index]));
        let resume = Some([Gpr::Rsp, Gpr::Rcx].map(register));
        self.open_calls.insert(view.running.thread, OpenCall { number, at, resume });
        self.emit_now(view, 1, at, What::SystemCall { number, arguments, path: path.as_deref() })
    }

    /// Call when the thread goes back to ring 3.
    pub(super) fn system_return(&mut self, view: &View) -> Result<(), Error> {
        let Some(call) = self.open_calls.remove(&view.running.thread) else { return Ok(()) };
        self.emit_now(view, 0, call.at, What::SystemReturn { number: call.number, result: call.result(view) })
    }

    /// An exec gives a thread another address space, and the id of its process.
    pub(super) fn carry_open_call(&mut self, previous: &Running, running: &Running) {
        if let Some(mut call) = self.open_calls.remove(&previous.thread) {
            call.resume.take_if(|_| previous.table.space != running.table.space);
            self.open_calls.insert(running.thread, call);
        }
    }
}
