//! Calls to the host.

use core::arch::asm;

use crate::protocol::{CLOSED, Call, Output, RETRY, Request, Route, Step};
use crate::sys::{self, Errno, Fd, address_mut};

fn call(call: Call, arguments: [u64; 3]) -> u64 {
    let answer;
    // SAFETY: the host writes only to a buffer that is lent to it, through `call_with`.
    unsafe {
        asm!(
            ".byte 0x0f, 0x1f, 0x84, 0x00, 0x52, 0x43, 0x4f, 0x56",
            inlateout("rax") call as u64 => answer,
            in("rdi") arguments[0], in("rsi") arguments[1], in("rdx") arguments[2],
            options(nostack),
        );
    }
    answer
}

/// The buffer must be locked in memory. Even then, a page is absent while the kernel moves it.
fn call_with(number: Call, buffer: &mut [u8], argument: u64) -> u64 {
    loop {
        let answer = call(number, [address_mut(buffer), buffer.len() as u64, argument]);
        if answer != RETRY {
            return answer;
        }
        for byte in buffer.iter_mut() {
            // SAFETY: it writes the byte's own value through a valid reference.
            unsafe { core::ptr::from_mut(byte).write_volatile(*byte) };
        }
    }
}

pub(crate) fn request() -> &'static Request {
    let size = call(Call::Request, [0; 3]) as usize;
    let buffer = check(Step::StartCommand, sys::allocate(size));
    call_with(Call::Request, buffer, 0);
    // SAFETY: the host has put a request at the start of this page, which lives for ever.
    unsafe { &*buffer.as_ptr().cast() }
}

pub(crate) fn show_input(input: Fd, route: Route) {
    call(Call::InputReady, [route as u64, 0, 0]);
    if route != Route::File {
        let _ = sys::poll(&mut [sys::Poll { fd: input, wanted: 0, found: 0 }], sys::AT_ONCE);
    }
}

pub(crate) fn start() {
    call(Call::Start, [0; 3]);
}

pub(crate) fn hand_over() {
    call(Call::HandOver, [0; 3]);
}

/// False if the host takes no more of this stream.
pub(crate) fn output(output: Output, bytes: &mut [u8]) -> bool {
    call_with(Call::Output, bytes, output as u64) != CLOSED
}

/// `None` at the end of the input.
pub(crate) fn input(buffer: &mut [u8]) -> Option<usize> {
    let answer = call_with(Call::Input, buffer, 0);
    (answer != CLOSED).then_some(answer as usize)
}

pub(crate) fn window_size() -> u64 {
    call(Call::WindowSize, [0; 3])
}

pub(crate) fn exit(status: u32, input_position: u64) -> ! {
    call(Call::Exit, [status.into(), input_position, 0]);
    sys::exit(1)
}

pub(crate) fn fail(step: Step, error: Errno, module: u64) -> ! {
    call(Call::Fail, [step as u64, error.0, module]);
    sys::exit(1)
}

pub(crate) fn check<T>(step: Step, result: sys::Result<T>) -> T {
    result.unwrap_or_else(|error| fail(step, error, 0))
}
