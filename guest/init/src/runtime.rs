//! What a C runtime would supply. Only the freestanding program has it.

core::arch::global_asm!(
    ".globl _start, memcpy, memset",
    ".type _start, @function; _start:",
    "call {run}",
    ".size _start, . - _start",
    ".type memcpy, @function; memcpy:",
    "mov rax, rdi; mov rcx, rdx; rep movsb; ret",
    ".size memcpy, . - memcpy",
    ".type memset, @function; memset:",
    "mov r8, rdi; mov eax, esi; mov rcx, rdx; rep stosb; mov rax, r8; ret",
    ".size memset, . - memset",
    run = sym crate::run,
);

/// The kernel panics when process 1 exits, and the host then shows why.
#[panic_handler]
fn panic(_: &core::panic::PanicInfo) -> ! {
    crate::sys::exit(101)
}
