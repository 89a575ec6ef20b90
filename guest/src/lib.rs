//! Linux on the tracer's machine.
//!
//! A [`session`] is one run. It finds a kernel in [`kernels`], loads it with [`boot`], serves it the
//! host's [`files`] over [`fuse`] and any [`disk`], and has [`linux`] tell whose code each count belongs to.

pub mod boot;
pub mod disk;
pub mod files;
pub mod fuse;
pub mod kernels;
pub mod linux;
pub mod moments;
mod ninep;
pub mod recording;
pub mod session;
