//! What a C runtime would supply. Only the freestanding program has it.

core::arch::global_asm!(
    ".globl _start, memcpy, memset, strlen",
    ".type _start, @function; _start:",
    "lea rdi, [rsp + 8]; call {start}",
    ".size _start, . - _start",
    ".type memcpy, @function; memcpy:",
    "mov rax, rdi; mov rcx, rdx; rep movsb; ret",
    ".size memcpy, . - memcpy",
    ".type memset, @function; memset:",
    "mov r8, rdi; mov eax, esi; mov rcx, rdx; rep stosb; mov rax, r8; ret",
    ".size memset, . - memset",
    ".type strlen, @function; strlen:",
    "xor eax, eax; or rcx, -1; repne scasb; not rcx; lea rax, [rcx - 1]; ret",
    ".size strlen, . - strlen",
    start = sym crate::start,
);

/// The kernel panics when process 1 exits, and the host then shows why.
#[panic_handler]
fn panic(_: &core::panic::PanicInfo) -> ! {
    crate::sys::exit(101)
}
