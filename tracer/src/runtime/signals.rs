//! Turns the host's exceptions in generated code into exits.
//!
//! Copied instructions raise their own #DE, #GP, #MF and #XM, and miss in a window. The handler resumes
//! such code at the thunk that leaves, with all guest state as it was before the instruction.

use std::cell::Cell;
use std::ffi::c_void;
use std::sync::OnceLock;
use std::{mem, ptr};

use super::EXIT_HOST_TRAP;
use crate::translate::arena::CodeOffset;

/// A non-canonical address based on rbp is SIGBUS.
const SIGNALS: [i32; 3] = [libc::SIGFPE, libc::SIGSEGV, libc::SIGBUS];
#[derive(Clone, Copy)]
pub(crate) struct HostTrap {
    pub(crate) vector: u8,
    pub(crate) instruction: CodeOffset,
    /// Of a page fault.
    pub(crate) address: u64,
}

#[derive(Clone, Copy)]
pub(super) struct GeneratedCode {
    pub(super) start: u64,
    pub(super) len: u64,
    pub(super) leave: u64,
}

thread_local! {
    static RUNNING: Cell<GeneratedCode> = const { Cell::new(GeneratedCode { start: 0, len: 0, leave: 0 }) };
    static LAST_TRAP: Cell<HostTrap> = const { Cell::new(HostTrap { vector: 0, instruction: CodeOffset(0), address: 0 }) };
}

pub(super) fn last_trap() -> HostTrap {
    LAST_TRAP.get()
}

static EARLIER_ACTIONS: OnceLock<[libc::sigaction; SIGNALS.len()]> = OnceLock::new();

/// Names the code that this thread is about to run.
pub(super) fn expect_traps_in(code: GeneratedCode) {
    RUNNING.set(code);
}

pub(super) fn install_handler() {
    EARLIER_ACTIONS.get_or_init(|| {
        // SAFETY: all zeros is a valid `sigaction`, and `handle` has the signature that SA_SIGINFO needs.
        SIGNALS.map(|signal| unsafe {
            let (mut action, mut earlier): (libc::sigaction, libc::sigaction) = mem::zeroed();
            action.sa_sigaction = handle as *const () as usize;
            action.sa_flags = libc::SA_SIGINFO | libc::SA_ONSTACK;
            libc::sigaction(signal, &action, &mut earlier);
            earlier
        })
    });
}

extern "C" fn handle(signal: i32, info: *mut libc::siginfo_t, context: *mut c_void) {
    // SAFETY: the kernel passes both structures, and nothing else uses them meanwhile.
    let (was_sent, registers) =
        unsafe { ((*info).si_code <= 0, &mut (*context.cast::<libc::ucontext_t>()).uc_mcontext.gregs) };
    let code = RUNNING.get();
    let offset = registers[libc::REG_RIP as usize].cast_unsigned().wrapping_sub(code.start);
    if !was_sent && offset < code.len {
        let (vector, address) =
            (registers[libc::REG_TRAPNO as usize] as u8, registers[libc::REG_CR2 as usize]);
        LAST_TRAP.set(HostTrap {
            vector,
            instruction: CodeOffset(offset as u32),
            address: address.cast_unsigned(),
        });
        registers[libc::REG_R10 as usize] = EXIT_HOST_TRAP.into();
        registers[libc::REG_RIP as usize] = code.leave.cast_signed();
        return;
    }
    // Not the guest's: the instruction faults again, into whatever handled it before.
    let earlier =
        EARLIER_ACTIONS.get().and_then(|actions| actions.get(SIGNALS.iter().position(|&one| one == signal)?));
    // SAFETY: both calls are safe in a signal handler, and the action is one that the kernel gave us.
    unsafe {
        match earlier {
            Some(action) if !was_sent => _ = libc::sigaction(signal, action, ptr::null_mut()),
            _ => {
                libc::signal(signal, libc::SIG_DFL);
                libc::raise(signal);
            }
        }
    }
}
