//! Reads the kernel's data structures out of guest memory.
//!
//! The guest may have corrupted them, so every read can fail, every address wraps, and every walk has
//! a bound. Reading leaves no trace in the machine.

mod files;
mod layout;
mod mappings;
mod page_cache;
mod tasks;
#[cfg(test)]
mod tests;

use tracer::{Machine, VirtualAddress};

use files::FileSystem;
pub(super) use files::Inode;
pub(super) use layout::Layout;
pub(super) use mappings::{Backing, Vdso};
pub(super) use tasks::Task;

/// Bounds what a wrong length can make us allocate.
pub(super) const MAX_FILE_SIZE: u64 = 2 << 30;

#[derive(Clone, Copy)]
pub(super) struct Reader<'a> {
    machine: &'a Machine,
    layout: &'a Layout,
    /// The kernel's own page tables. With page-table isolation, a process's lack the kernel.
    root: u64,
}

impl<'a> Reader<'a> {
    pub(super) fn new(machine: &'a Machine, layout: &'a Layout, root: u64) -> Self {
        Self { machine, layout, root }
    }

    fn array<const N: usize>(self, base: u64, offset: u64) -> Option<[u8; N]> {
        let mut bytes = [0; N];
        self.machine.read_virtual(self.root, VirtualAddress(base) + offset, &mut bytes)?;
        Some(bytes)
    }

    fn u32(self, base: u64, offset: u64) -> Option<u32> {
        self.array(base, offset).map(u32::from_le_bytes)
    }

    pub(super) fn u64(self, base: u64, offset: u64) -> Option<u64> {
        self.array(base, offset).map(u64::from_le_bytes)
    }

    pub(super) fn bytes(self, address: u64, length: u64) -> Option<Vec<u8>> {
        let mut bytes = vec![0; usize::try_from(length).ok().filter(|_| length <= MAX_FILE_SIZE)?];
        self.machine.read_virtual(self.root, VirtualAddress(address), &mut bytes)?;
        Some(bytes)
    }

    /// The string in an array of `N` characters.
    fn text<const N: usize>(self, base: u64, offset: u64) -> Option<String> {
        let bytes = self.array::<N>(base, offset)?;
        Some(String::from_utf8_lossy(bytes.split(|&byte| byte == 0).next()?).into_owned())
    }

    /// The file that a `struct load_info` holds.
    pub(super) fn module_file(self, info: u64) -> Option<Vec<u8>> {
        let fields = self.layout.module.as_ref()?;
        self.bytes(self.u64(info, fields.file)?, self.u64(info, fields.file_size)?)
    }

    pub(super) fn module_name(self, module: u64) -> Option<String> {
        self.text::<56>(module, self.layout.module.as_ref()?.name)
    }
}
