//! End-to-end tests, through the binary. They share one executable, since linking is slow.

mod reports;
mod support;
