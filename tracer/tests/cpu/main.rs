//! The CPU, tested through the machine's public interface.
//!
//! Ring 3 instructions are compared with the host CPU (`oracle`). System behaviour is compared with
//! Intel's manual. Everything runs in each [`support::Way`], and the ways must agree to the last bit.

#![expect(unsafe_code, reason = "the host CPU runs the same code as the guest")]
#![expect(clippy::cast_possible_truncation, reason = "narrowing to an operand's width is the domain")]
#![expect(clippy::useless_conversion, reason = "dynasm converts the number of each register")]

#[macro_use]
mod support;
mod oracle;

mod churn;
mod code_writes;
mod control;
mod debug;
mod exceptions;
mod garbage;
mod instructions;
mod interrupts;
mod logging;
mod narrow_paging;
mod paging;
mod segments;
mod sequences;
mod stops;
mod windows;

/// The seeds of a random test. `SEEDS=1000..2000` searches further.
fn seeds(count: u64) -> std::ops::Range<u64> {
    let Ok(range) = std::env::var("SEEDS") else { return 0..count };
    let (first, end) = range.split_once("..").expect("SEEDS is FIRST..END");
    first.parse().unwrap()..end.parse().unwrap()
}
