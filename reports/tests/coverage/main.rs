//! Debug info joined with counts, without a guest: the programs are built on the host, and callgrind
//! counts their instructions.

mod debuginfod;
mod finding;
mod formats;
mod lcov;
mod oracles;
mod rules;
mod sources;
mod support;
