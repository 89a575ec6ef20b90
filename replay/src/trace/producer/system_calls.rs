//! The events of system calls and their returns.

use tracer::{Gpr, PAGE_SIZE, Ring, VirtualAddress};

use super::Producer;
use crate::Error;
use crate::follow::stacks::Spot;
use crate::follow::{Running, SystemCall, View};
use crate::trace::event::What;
use crate::trace::formats::Writer;

/// One frame for each signal.
const MAX_SIGNAL_FRAMES: usize = 64;

/// A system call that has been shown, and has yet to return.
pub(super) struct OpenCall {
    call: SystemCall,
    at: Spot,
    /// Then it returns with another stack, to another place.
    has_started_program: bool,
}

impl OpenCall {
    /// `None` for a call that is to be restarted, or that goes on elsewhere.
    fn result(&self, view: &View) -> Option<i64> {
        let machine = &view.scene.machine;
        let now = [machine.gpr(Gpr::Rax), machine.gpr(Gpr::Rsp), machine.ip().0];
        if self.has_started_program {
            return Some(self.call.result(now[0]));
        }
        // A handler starts with another rax, and the result waits in its frame.
        let frames = if view.scene.observer.is_bare() { 0 } else { MAX_SIGNAL_FRAMES };
        let states = std::iter::successors(Some(now), |&[_, frame, _]| interrupted_by_signal(view, frame));
        let [rax, _, ip] = states.take(1 + frames).find(|state| state[1] == self.call.stack)?;
        (ip == self.call.resume()).then(|| self.call.result(rax))
    }
}

/// The rax, rsp and rip in Linux's signal frame at a handler's first rsp.
fn interrupted_by_signal(view: &View, frame: u64) -> Option<[u64; 3]> {
    let word = |offset, size| view.read_word(frame.wrapping_add(offset), size);
    let (offsets, size) = match view.scene.machine.bitness() {
        64 => ([152, 168, 176], 8),
        // `rt_sigframe_ia32` has a pointer to its own `siginfo` where `sigframe_ia32` has a selector.
        _ if word(8, 4)? == frame.wrapping_add(16) => ([208, 192, 220], 4),
        _ => ([52, 36, 64], 4),
    };
    let [rax, rsp, rip] = offsets.map(|offset| word(offset, size));
    Some([rax?, rsp?, rip?])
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
    pub(super) fn system_call(&mut self, view: &mut View, call: SystemCall) -> Result<(), Error> {
        let (at, (handler, _)) = ((view.site_at(Ring::User, call.ip)?, call.ip), view.next_site()?);
        if !view.code[at.0].is_selected && !view.code[handler].is_selected {
            return Ok(());
        }
        let (SystemCall { number, name, .. }, arguments) = (call, call.arguments(view));
        let path = call.path_argument().and_then(|index| read_string(view, arguments[index]));
        self.open_calls.insert(view.running.thread, OpenCall { call, at, has_started_program: false });
        self.emit_now(view, 1, at, What::SystemCall { number, name, arguments, path: path.as_deref() })
    }

    /// Call when the thread goes back to ring 3.
    pub(super) fn system_return(&mut self, view: &View) -> Result<(), Error> {
        let Some(open) = self.open_calls.remove(&view.running.thread) else { return Ok(()) };
        let SystemCall { number, name, .. } = open.call;
        self.emit_now(view, 0, open.at, What::SystemReturn { number, name, result: open.result(view) })
    }

    /// An exec gives a thread another address space, and the id of its process.
    pub(super) fn carry_open_call(&mut self, previous: &Running, running: &Running) {
        if let Some(mut call) = self.open_calls.remove(&previous.thread) {
            call.has_started_program |= previous.table.space != running.table.space;
            self.open_calls.insert(running.thread, call);
        }
    }
}
