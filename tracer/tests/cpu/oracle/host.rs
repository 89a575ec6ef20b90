//! Runs a case on the host CPU, in this process.
//!
//! `enter` loads every register and jumps into the arena. The code ends in a fault, if only the `ud2` of
//! [`END`](crate::support::END), and the signal's handler sends the thread to `leave`.

use std::arch::naked_asm;
use std::mem::{offset_of, zeroed};
use std::ptr::null_mut;
use std::sync::atomic::{AtomicI64, Ordering::SeqCst};
use std::sync::{LazyLock, Mutex, OnceLock};

use libc::{c_int, c_void, siginfo_t};

use super::*;
use crate::support::{Guest, HOST_CALL, Way};

const ARENA_BYTES: usize = 0x1_0000;
const SIGNALS: [c_int; 5] = [libc::SIGSEGV, libc::SIGBUS, libc::SIGILL, libc::SIGFPE, libc::SIGTRAP];

/// A writable view of the arena. Its lock also guards the two statics below.
static VIEW: LazyLock<Mutex<&'static mut [u8]>> = LazyLock::new(|| Mutex::new(set_up()));
// SAFETY: all its fields are integers.
static mut REGISTERS: Registers = unsafe { zeroed() };
/// The vector, error code and CR2 of the last fault.
static mut TRAP: [u64; 3] = [0; 3];
static HOST_STACK: AtomicI64 = AtomicI64::new(0);
static THREAD_IN_ARENA: AtomicI64 = AtomicI64::new(0);
static OLD_ACTIONS: OnceLock<[libc::sigaction; SIGNALS.len()]> = OnceLock::new();

pub(crate) fn run_on_host(case: &Case) -> Outcome {
    let mut view = VIEW.lock().unwrap();
    view[case.origin as usize..][..case.code.len()].copy_from_slice(&case.code);
    for part in MEMORY_PARTS {
        let from = &case.memory[memory_index(ARENAS[0] + part.start).unwrap()..];
        view[part.start as usize..part.end as usize].copy_from_slice(&from[..part.count()]);
    }
    let mut registers = case.registers.clone();
    let mut faults = Vec::new();
    loop {
        // SAFETY: the lock is held. Cases make no system calls, and aim only at the arena, at its
        // unmapped surroundings, or at random 64-bit addresses.
        let [vector, error, cr2] = unsafe {
            (&raw mut REGISTERS).write(registers);
            THREAD_IN_ARENA.store(libc::syscall(libc::SYS_gettid), SeqCst);
            if case.bits == 64 {
                enter(USER_CS, 0)
            } else {
                enter(USER_CS_32, USER_SS)
            }
            registers = (&raw const REGISTERS).read();
            TRAP
        };
        registers.flags &= !flag::RESUME;
        if case.code_index(registers.ip).is_some_and(|index| case.code[..index].ends_with(&HOST_CALL)) {
            break;
        }
        faults.push(Fault::new(vector, error, cr2, registers.ip, registers.flags, registers.gprs));
        match case.resume_point(&faults) {
            Some(next) => registers.ip = next,
            None => break,
        }
    }
    let memory = MEMORY_PARTS.map(|part| &view[part.start as usize..part.end as usize]).concat();
    Outcome { faults, registers, memory }
}

fn set_up() -> &'static mut [u8] {
    use libc::{MAP_FIXED_NOREPLACE, MAP_SHARED, PROT_EXEC, PROT_NONE, PROT_READ, PROT_WRITE};
    // The machine installs its own handlers first, and ours pass it the signals of other threads.
    drop(Guest::new(Way::Translated));
    // SAFETY: the mappings replace nothing and are never unmapped, and the handler has the right type.
    unsafe {
        let file = libc::memfd_create(c"arena".as_ptr(), 0);
        assert_eq!(libc::ftruncate(file, ARENA_BYTES as i64), 0);
        for arena in ARENAS {
            let start = arena as *mut c_void;
            assert_eq!(
                libc::mmap(start, ARENA_BYTES, PROT_NONE, MAP_SHARED | MAP_FIXED_NOREPLACE, file, 0),
                start
            );
            for (part, rights) in [(CODE, PROT_EXEC), (STACK, PROT_WRITE), (DATA, PROT_WRITE), (CONSTANTS, 0)]
            {
                assert_eq!(
                    libc::mprotect(start.add(part.start as usize), part.count(), PROT_READ | rights),
                    0
                );
            }
        }
        let mut action: libc::sigaction = zeroed();
        action.sa_sigaction = on_signal as *const () as usize;
        action.sa_flags = libc::SA_SIGINFO | libc::SA_ONSTACK;
        OLD_ACTIONS.get_or_init(|| {
            SIGNALS.map(|signal| {
                let mut old = zeroed();
                assert_eq!(libc::sigaction(signal, null_mut(), &mut old), 0);
                old
            })
        });
        for signal in SIGNALS {
            assert_eq!(libc::sigaction(signal, &action, null_mut()), 0);
        }
        let view = libc::mmap(null_mut(), ARENA_BYTES, PROT_READ | PROT_WRITE, MAP_SHARED, file, 0);
        assert_ne!(view, libc::MAP_FAILED);
        std::slice::from_raw_parts_mut(view.cast(), ARENA_BYTES)
    }
}

/// Runs on the signal stack that Rust gives each thread, and with the case's FS base: no thread-locals.
unsafe extern "C" fn on_signal(number: c_int, info: *mut siginfo_t, context: *mut c_void) {
    use libc::*;
    #[rustfmt::skip]
    const ORDER: [c_int; 16] = [
        REG_RAX, REG_RCX, REG_RDX, REG_RBX, REG_RSP, REG_RBP, REG_RSI, REG_RDI,
        REG_R8, REG_R9, REG_R10, REG_R11, REG_R12, REG_R13, REG_R14, REG_R15,
    ];
    // SAFETY: the kernel passes a valid context, and the thread in the arena holds the lock.
    unsafe {
        if THREAD_IN_ARENA.compare_exchange(syscall(SYS_gettid), 0, SeqCst, SeqCst).is_err() {
            return pass_on(number, info, context);
        }
        let saved = &mut (*context.cast::<ucontext_t>()).uc_mcontext.gregs;
        let get = |register: c_int| saved[register as usize].cast_unsigned();
        (REGISTERS.gprs, REGISTERS.flags, REGISTERS.ip) = (ORDER.map(get), get(REG_EFL), get(REG_RIP));
        TRAP = [REG_TRAPNO, REG_ERR, REG_CR2].map(get);
        saved[REG_RIP as usize] = leave as *const () as i64;
        saved[REG_RSP as usize] = HOST_STACK.load(SeqCst);
        saved[REG_EFL as usize] = 0x202;
        saved[REG_CSGSFS as usize] = saved[REG_CSGSFS as usize] & !0xffff | USER_CS as i64;
    }
}

unsafe fn pass_on(signal: c_int, info: *mut siginfo_t, context: *mut c_void) {
    type Handler = unsafe extern "C" fn(c_int, *mut siginfo_t, *mut c_void);
    let old = OLD_ACTIONS.wait()[SIGNALS.iter().position(|&known| known == signal).unwrap()];
    // SAFETY: with SA_SIGINFO the action is such a handler. Otherwise the fault repeats under the old action.
    unsafe {
        if old.sa_flags & libc::SA_SIGINFO != 0 {
            std::mem::transmute::<usize, Handler>(old.sa_sigaction)(signal, info, context);
        } else {
            libc::sigaction(signal, &old, null_mut());
        }
    }
}

#[unsafe(naked)]
unsafe extern "C" fn enter(code_selector: u64, data_selector: u64) {
    naked_asm!(
        "push rbx; push rbp; push r12; push r13; push r14; push r15",
        "rdfsbase rax; push rax; rdgsbase rax; push rax; pushfq",
        "mov [rip + {host_stack}], rsp",
        "mov ds, esi; mov es, esi; mov fs, esi; mov gs, esi",
        "lea r15, [rip + {registers}]",
        "mov eax, 7; xor edx, edx; xrstor64 [r15]",
        "mov rax, [r15 + {fs}]; wrfsbase rax; mov rax, [r15 + {gs}]; wrgsbase rax",
        "mov eax, ss; push rax; push [r15 + {gprs} + 32]; push [r15 + {flags}]",
        "push rdi; push [r15 + {ip}]",
        "add r15, {gprs}",
        "mov rax, [r15]; mov rcx, [r15 + 8]; mov rdx, [r15 + 16]; mov rbx, [r15 + 24]",
        "mov rbp, [r15 + 40]; mov rsi, [r15 + 48]; mov rdi, [r15 + 56]",
        "mov r8, [r15 + 64]; mov r9, [r15 + 72]; mov r10, [r15 + 80]; mov r11, [r15 + 88]",
        "mov r12, [r15 + 96]; mov r13, [r15 + 104]; mov r14, [r15 + 112]; mov r15, [r15 + 120]",
        "iretq",
        host_stack = sym HOST_STACK,
        registers = sym REGISTERS,
        gprs = const offset_of!(Registers, gprs),
        flags = const offset_of!(Registers, flags),
        ip = const offset_of!(Registers, ip),
        fs = const offset_of!(Registers, fs),
        gs = const offset_of!(Registers, gs),
    )
}

/// The second half of `enter`.
#[unsafe(naked)]
unsafe extern "C" fn leave() {
    naked_asm!(
        "lea r15, [rip + {registers}]",
        "mov eax, 7; xor edx, edx; xsave64 [r15]",
        "rdfsbase rax; mov [r15 + {fs}], rax; rdgsbase rax; mov [r15 + {gs}], rax",
        "fninit; push 0x1f80; ldmxcsr [rsp]; pop rax; vzeroupper",
        "xor eax, eax; mov ds, eax; mov es, eax; mov fs, eax; mov gs, eax",
        "popfq; pop rax; wrgsbase rax; pop rax; wrfsbase rax",
        "pop r15; pop r14; pop r13; pop r12; pop rbp; pop rbx",
        "ret",
        registers = sym REGISTERS,
        fs = const offset_of!(Registers, fs),
        gs = const offset_of!(Registers, gs),
    )
}
