//! The guest's first process: it sets the guest up, runs the command and relays its streams. Or it
//! mounts a disk, and hands over to the init there.
//!
//! Its instructions show in coverage, so it has no libc and leaves to the host whatever the host
//! can prepare. `guest/build.rs` compiles these sources into a static program. As a library they
//! give the host the [`protocol`], and cargo's lints a way in.

#![no_std]
#![expect(unexpected_cfgs, reason = "guest/build.rs sets `freestanding`")]
#![cfg_attr(freestanding, no_main)]
#![expect(unsafe_code, reason = "there is no libc to make the system calls")]
#![expect(clippy::cast_possible_truncation, reason = "system calls pass everything in 64-bit registers")]

mod command;
mod handover;
mod host;
pub mod mark;
pub mod protocol;
mod relay;
#[cfg(freestanding)]
mod runtime;
mod setup;
mod streams;
mod sys;

use core::ffi::{CStr, c_char};

use protocol::Step;
use relay::Relay;
use streams::Streams;

/// Where the kernel finds this program. Under any other name it is `ringcov mark`.
pub const PATH: &str = "/init";

/// # Safety
///
/// `arguments` must be a list of C strings that ends with a null pointer, followed by the environment's.
pub unsafe extern "C" fn start(arguments: *mut *const c_char) -> ! {
    // SAFETY: the caller vouches for the list, which is read only up to its end.
    let pointers = (0..).map(|index| unsafe { arguments.add(index).read() });
    // SAFETY: likewise for its strings.
    let mut words =
        pointers.take_while(|word| !word.is_null()).map(|word| unsafe { CStr::from_ptr(word) }).fuse();
    if !words.next().is_some_and(|name| mark::is(name, PATH.as_bytes())) {
        mark::main(words)
    }
    let Ok(plan) = sys::Fd::open(sys::address(protocol::HANDOVER_PLAN), sys::O_RDONLY) else { run() };
    // With the name, and the null pointer.
    let count = words.count() + 2;
    // SAFETY: the list is that long, and nothing else refers to it any more.
    handover::run(plan, unsafe { core::slice::from_raw_parts_mut(arguments, count) })
}

/// The whole life of process 1.
fn run() -> ! {
    let (doorbell, has_view) = setup::boot();
    // Nothing above depends on the command, the clock or the host's files.
    let request = host::request();
    if !has_view {
        setup::mount_view_by_9p();
    }
    setup::enter_host_view(request);
    let streams = host::check(Step::MakeStreams, Streams::open(request));
    let relay = host::check(Step::MakeStreams, Relay::new(doorbell, &streams));
    let command = host::check(Step::StartCommand, command::start(request, &streams));
    streams.close_command_outputs();
    let status = relay.run_until_exit_of(command.pid);
    command.report_failure();
    // Shared mappings may hold writes that the host has not seen.
    sys::sync();
    host::exit(status, streams.input_position())
}
