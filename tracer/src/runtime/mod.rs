//! Entering and leaving generated code.
//!
//! Guest registers live in the host registers of the same name, with these exceptions:
//!
//! | Host | Holds |
//! |---|---|
//! | r9, r10 | scratch |
//! | r11 | the guest's rsp |
//! | r15 | the budget |
//! | rsp | the shadow stack |
//!
//! The guest's r9, r10, r11 and r15 stay in memory. The shadow stack has the complemented return address
//! of each guest call and the host's own, so that the host predicts returns. Each ring has one.

#![expect(clippy::useless_conversion, reason = "dynasm converts each register that is a variable")]

pub(crate) mod layout;
mod repeat;
mod signals;
pub(crate) mod thunks;
mod vectors;

use std::arch::asm;
use std::cell::Cell;
use std::io;

use self::layout::{Context, HEAT_OF_RUN, Places, TableBases};
use self::signals::GeneratedCode;
pub(crate) use self::signals::HostTrap;
use self::thunks::Thunks;
use crate::address::PAGE_SIZE;
use crate::cpu::Ring;
use crate::mapping::{Mapping, Region};
use crate::translate::arena::{Arena, CodeOffset};

// Exits that no translation has a record of.
/// The miss handler gave up on a unit.
pub(crate) const EXIT_ABANDONED: u32 = u32::MAX;
/// The payload is the number of a unit that has become hot.
pub(crate) const EXIT_HOT: u32 = u32::MAX - 1;
/// An instruction has trapped on the host: see [`Runtime::last_trap`].
pub(crate) const EXIT_HOST_TRAP: u32 = u32::MAX - 2;
/// A return matched the bottom of the shadow stack.
pub(crate) const EXIT_RETURNED: u32 = u32::MAX - 3;

/// The most instructions to give generated code at a time. It bounds the shadow stack.
pub(crate) const MAX_SLICE: u64 = 1 << 19;

const SHADOW_ENTRY: u64 = 16;
/// A deeper shadow stack is emptied between slices.
const SHADOW_KEPT: u64 = 64 << 10;
/// The miss handler and signal handlers run on what is left.
const SHADOW_BYTES: u64 = MAX_SLICE * SHADOW_ENTRY + (2 << 20);

/// What the miss handler tells generated code.
#[repr(C)]
pub(crate) struct MissAnswer {
    pub(crate) addend: u64,
    pub(crate) verdict: Verdict,
}

#[repr(u64)]
pub(crate) enum Verdict {
    Proceed,
    /// For shared probes only: take the exit to code that probes each access.
    Decline,
    /// Leave with [`EXIT_ABANDONED`].
    Abandon,
}

pub(crate) type MissHandler<T> = unsafe extern "sysv64" fn(*mut T, u64, u32) -> MissAnswer;

thread_local! {
    static GS_BASE: Cell<u64> = const { Cell::new(0) };
}

pub(crate) struct Runtime {
    pub(crate) context: Region<Context>,
    code: GeneratedCode,
    enter: u64,
    table_bases: TableBases,
    has_wrgsbase: bool,
    shadow_stacks: Mapping,
    /// By ring.
    shadow_pointers: [u64; 2],
}

impl Runtime {
    /// Puts the thunks at the start of the arena.
    pub(crate) fn new(
        mut context: Region<Context>,
        places: Places,
        table_bases: TableBases,
        arena: &mut Arena,
    ) -> io::Result<(Self, Thunks)> {
        const HWCAP2_FSGSBASE: u64 = 1 << 1;
        signals::install_handler();
        let thunks = Thunks::generate(places, arena);
        (context.one, context.minus_two) = (1, -2);
        (context.vectors_parked, context.x87_parked) = (u64::MAX, u64::MAX);
        context.host_mxcsr = 0x1f80;
        context.heat_step = HEAT_OF_RUN;
        // The probe's first addition carries one into its second.
        context.probe_limits = std::array::from_fn(|size| size as i64 - (PAGE_SIZE as i64 + 2));

        let mut shadow_stacks = Mapping::data(2 * SHADOW_BYTES as usize)?;
        let bottom = [arena.address(thunks.bottom_return), !0].map(u64::to_le_bytes);
        for stack in shadow_stacks.bytes_mut().chunks_exact_mut(SHADOW_BYTES as usize) {
            stack[(SHADOW_BYTES - SHADOW_ENTRY) as usize..].copy_from_slice(bottom.as_flattened());
        }
        let code = GeneratedCode {
            start: arena.address(CodeOffset(0)),
            len: arena.len() as u64,
            leave: arena.address(thunks.leave),
        };
        // SAFETY: it only reads the auxiliary vector.
        let has_wrgsbase = unsafe { libc::getauxval(libc::AT_HWCAP2) } & HWCAP2_FSGSBASE != 0;
        let enter = arena.address(thunks.enter);
        let mut runtime =
            Self { context, code, enter, table_bases, has_wrgsbase, shadow_stacks, shadow_pointers: [0; 2] };
        runtime.forget_returns(Ring::Kernel);
        runtime.forget_returns(Ring::User);
        Ok((runtime, thunks))
    }

    fn shadow_top(&self, ring: Ring) -> u64 {
        self.shadow_stacks.address() + (ring as u64 + 1) * SHADOW_BYTES - SHADOW_ENTRY
    }

    /// Call when code that a return could lead to is no longer valid.
    pub(crate) fn forget_returns(&mut self, ring: Ring) {
        self.shadow_pointers[ring as usize] = self.shadow_top(ring);
    }

    /// Prepares this thread to run this machine's code, counting in a resident table.
    pub(crate) fn bind_thread(&self, resident: usize) {
        const ARCH_SET_GS: i32 = 0x1001;
        signals::expect_traps_in(self.code);
        let base = self.table_bases.get(resident);
        if GS_BASE.replace(base) != base {
            // SAFETY: neither Rust nor the C library uses GS on x86-64 Linux.
            unsafe {
                if self.has_wrgsbase {
                    asm!("wrgsbase {}", in(reg) base, options(nostack, preserves_flags));
                } else {
                    libc::syscall(libc::SYS_arch_prctl, ARCH_SET_GS, base);
                }
            }
        }
    }

    /// Readies a run of the unit at the host address `entry`.
    #[inline(always)]
    pub(crate) fn prepare<T>(&mut self, entry: u64, ring: Ring, handler: MissHandler<T>) -> Entry {
        let top = self.shadow_top(ring);
        let pointer = self.shadow_pointers[ring as usize];
        let context = &mut *self.context;
        context.entry = entry;
        context.shadow_top = top;
        context.shadow_stack = if top - pointer > SHADOW_KEPT { top } else { pointer };
        context.wants_vectors = ring == Ring::User;
        context.miss_handler = handler as *const () as u64;
        Entry { thunk: self.enter }
    }

    pub(crate) fn last_trap(&self) -> HostTrap {
        signals::last_trap()
    }

    /// Call when generated code has left.
    #[inline(always)]
    pub(crate) fn finish(&mut self, ring: Ring) {
        self.shadow_pointers[ring as usize] = self.context.shadow_stack;
    }
}

pub(crate) struct Entry {
    thunk: u64,
}

impl Entry {
    /// Runs until generated code leaves. It goes in and out by jumps, and must be inlined, so that the
    /// host's return predictor holds nothing but the guest's calls.
    ///
    /// # Safety
    ///
    /// The thread must be bound, the entry must be a unit of this machine that is valid for the ring and
    /// the selected table, and the handler must be safe to call with `argument`.
    #[inline(always)]
    pub(crate) unsafe fn run<T>(self, argument: *mut T) {
        // SAFETY: the thunks come back to the label with the stack pointer and MXCSR as they were, and
        // every other register is saved here or declared as clobbered.
        unsafe {
            asm!(
                "push rbx",
                "push rbp",
                "lea rax, [rip + 2f]",
                "jmp rcx",
                "2:",
                "pop rbp",
                "pop rbx",
                in("rcx") self.thunk,
                in("rdi") argument,
                out("r12") _, out("r13") _, out("r14") _, out("r15") _,
                clobber_abi("sysv64"),
            );
        }
    }
}
