//! Marks, with which any code in the guest starts a phase. `include/ringcov.h` makes the same call.
//!
//! A suite may mark each of its tests, so in the guest `ringcov` is this small program under another name.

use core::arch::asm;
use core::ffi::CStr;

use crate::sys::{self, Fd};

/// In `rax` at the host-call `nop`, with a C string in `rsi`. Its low byte is 0, for the scan of that string.
pub const CALL: u64 = u64::from_le_bytes(*b"\0MARK\0\0\0");
/// The answer if no phase was started. Otherwise `rax` stays as it is, as it does outside ringcov.
pub const REFUSED: u64 = 0;
/// In bytes.
pub const LONGEST_NAME: usize = 1024;
pub const NAME_RULE: &str = "a phase's name has 1 to 1,024 bytes, and is neither `all` nor `boot`";

/// `--phase` has its own meaning for the two words.
pub fn is_name(name: &[u8]) -> bool {
    name.len() <= LONGEST_NAME && !matches!(name, b"" | b"all" | b"boot")
}

/// False if ringcov refused. Outside ringcov it does nothing.
pub fn mark(name: &CStr) -> bool {
    let answer: u64;
    // SAFETY: the scan, which brings the name into memory, stops at its zero byte. Nothing is written.
    unsafe {
        asm!(
            "repne scasb",
            ".byte 0x0f, 0x1f, 0x84, 0x00, 0x52, 0x43, 0x4f, 0x56",
            inout("rax") CALL => answer,
            in("rsi") name.as_ptr(), inout("rdi") name.as_ptr() => _, inout("rcx") LONGEST_NAME + 1 => _,
            options(nostack, readonly),
        );
    }
    answer != REFUSED
}

/// `ringcov WORDS…` in the guest.
pub(crate) fn main<'a>(mut words: impl Iterator<Item = &'a CStr>) -> ! {
    let name = match [words.next(), words.next(), words.next(), words.next()] {
        [Some(command), Some(name), None, _] if is(command, b"mark") && !is_option(name) => name,
        [Some(command), Some(dashes), Some(name), None] if is(command, b"mark") && is(dashes, b"--") => name,
        _ => fail("in a guest, the only command is `ringcov mark [--] NAME`"),
    };
    if !is_name(name.to_bytes()) {
        fail(NAME_RULE);
    }
    if !mark(name) {
        fail("the run has too many phases");
    }
    sys::exit(0)
}

/// Byte by byte, since there is no `memcmp`.
pub(crate) fn is(word: &CStr, text: &[u8]) -> bool {
    word.to_bytes().iter().eq(text)
}

fn is_option(word: &CStr) -> bool {
    matches!(word.to_bytes(), [b'-', _, ..])
}

fn fail(message: &str) -> ! {
    for part in ["ringcov: ", message, "\n"] {
        let _ = Fd(2).write(part.as_bytes());
    }
    sys::exit(2)
}
