//! guest
pub mod boot;
pub mod kernels;
pub mod files;
pub mod fuse;
pub mod linux;
