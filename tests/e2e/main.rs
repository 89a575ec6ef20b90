//! End-to-end tests, through the binary. They share one executable, since linking is slow.

mod kernels;
mod reports;
mod support;
mod symbols;
