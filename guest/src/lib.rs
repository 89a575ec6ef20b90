//! guest
pub mod boot;
pub mod kernels;
