//! Loading a kernel into a machine.
#![expect(unused_variables, reason = "interface only")]

use std::path::Path;

use tracer::Machine;

#[derive(Debug, thiserror::Error)]
pub enum BootError {}

/// A kernel as an ELF file, unpacked if it came as a bzImage.
pub struct KernelImage {}

impl KernelImage {
    pub fn read(path: &Path) -> Result<Self, BootError> {
        unimplemented!()
    }
    /// The ELF file. It is loaded unrelocated: each segment at its `p_paddr` and `p_vaddr`.
    pub fn elf(&self) -> &[u8] {
        unimplemented!()
    }
    /// What `uname -r` prints.
    pub fn release(&self) -> &str {
        unimplemented!()
    }
    /// The line in `/proc/version`.
    pub fn banner(&self) -> &str {
        unimplemented!()
    }
    /// Empty if the kernel has none.
    pub fn build_id(&self) -> &[u8] {
        unimplemented!()
    }
}

/// What this machine needs on the kernel's command line. The caller's own words follow.
pub const MACHINE_COMMAND_LINE: &str = "console=ttyS0";

/// Loads a kernel into a new machine, whose next instruction is then `startup_64`.
pub fn load(
    machine: &mut Machine,
    image: &KernelImage,
    initramfs: &[u8],
    command_line: &str,
) -> Result<(), BootError> {
    unimplemented!()
}
