//! End-to-end tests, through the binary. They share one executable, since linking is slow.

mod bare;
mod campaign;
mod counting;
mod cpus;
mod durability;
mod files;
mod guides;
mod inject;
mod kernels;
mod narrow;
mod package;
mod phases;
mod real_programs;
mod replay;
mod reports;
mod run;
mod sharing;
mod support;
mod symbols;
mod system;
mod terminal;
mod trace;
