//! Linux on the tracer's machine.
//!
//! A [`session`] is one run. It finds a kernel in [`kernels`], loads it with [`boot`], serves it the
//! host's files and any disk, and has [`linux`] tell whose code each count belongs to.

pub mod boot;
mod disk;
mod files;
mod fuse;
#[cfg(any(test, fuzzing))]
pub mod fuzzing;
pub mod kernels;
pub mod linux;
pub mod moments;
mod ninep;
pub mod recording;
pub mod session;

fn at_most(number: u64, limit: usize) -> usize {
    usize::try_from(number).map_or(limit, |number| number.min(limit))
}
