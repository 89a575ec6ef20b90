//! Getting a kernel and booting it. Files and packages are tried with stand-ins that are built here,
//! and the machine with Debian's own kernels.

mod files;
mod kaslr;
mod machine;
mod modprobe;
mod ninep;
mod packages;
mod stand_in;
