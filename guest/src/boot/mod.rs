//! Loading a kernel into a machine.
//!
//! There is no firmware and no boot loader in the guest. The host lays out memory as they would have
//! (the kernel's `Documentation/arch/x86/boot.rst`), and starts the CPU in 64-bit mode: at the entry of a
//! bzImage's decompressor, or at that of a vmlinux.

mod acpi;
mod bzimage;
pub(crate) mod compression;
mod image;
mod long_mode;
mod lzop;
mod multiboot;
mod zero_page;

use std::io;
use std::ops::Range;
use std::path::PathBuf;

use tracer::{Gpr, Machine, OutsideRam, PAGE_SIZE, PhysicalAddress, Ram};

pub use self::image::KernelImage;
pub(crate) use self::image::{is_bzimage, release_in};
pub(crate) use self::multiboot::{Piece, pack_modules};

#[derive(Debug, thiserror::Error)]
pub enum BootError {
    #[error("cannot read the kernel {}: {source}", path.display())]
    Read { path: PathBuf, source: io::Error },
    #[error(
        "{} is not an x86-64 Linux kernel: {reason}; give --kernel a bzImage (such as /boot/vmlinuz-*), a vmlinux, or a kernel with a Multiboot header",
        path.display()
    )]
    NotAKernel { path: PathBuf, reason: &'static str },
    #[error("the kernel {} is damaged: {reason}; copy or build it again", path.display())]
    Damaged { path: PathBuf, reason: String },
    #[error("{given} MiB of memory is too little for this kernel; give it at least --memory {needed}M")]
    TooLittleMemory { given: u64, needed: u64 },
    #[error("the kernel and its initramfs do not fit in the first 3 GiB of memory; use a smaller initramfs")]
    TooLarge,
    #[error(
        "the kernel's command line has {0} bytes, and Linux takes {COMMAND_LINE_LIMIT}; shorten --append"
    )]
    CommandLineTooLong(usize),
    #[error("{} cannot boot as a Multiboot kernel: {reason}", path.display())]
    Multiboot { path: PathBuf, reason: String },
    #[error(
        "the kernel asks to be loaded at {kernel:#x?}, and the firmware has {taken:#x?}; link it for 1 MiB or above"
    )]
    OverFirmware { kernel: Range<u64>, taken: Range<u64> },
    #[error(
        "the kernel and its modules reach up to {0:#x}, and RAM ends at 3 GiB; give the kernel lower physical \
         addresses with AT() in its linker script, or use smaller modules"
    )]
    BeyondLowMemory(u64),
}

impl From<OutsideRam> for BootError {
    fn from(_: OutsideRam) -> Self {
        Self::TooLarge
    }
}

/// What this machine needs on the kernel's command line. The caller's own words follow.
///
/// docs/kernels.md gives the reason for each word.
pub(crate) const MACHINE_COMMAND_LINE: &str = "console=ttyS0 reboot=acpi panic=-1 cryptomgr.notests";

const COMMAND_LINE_LIMIT: usize = 2047;
const MIB: u64 = 1 << 20;
/// What a kernel needs besides its own image to get as far as starting a program.
const WORKING_MEMORY: u64 = 48 * MIB;

/// Where things go in the first megabyte, which Linux leaves alone until it has read them.
const GDT: PhysicalAddress = PhysicalAddress(0x1000);
const ZERO_PAGE: PhysicalAddress = PhysicalAddress(0x2000);
const COMMAND_LINE: PhysicalAddress = PhysicalAddress(0x3000);
const PAGE_TABLES: PhysicalAddress = PhysicalAddress(0x4000);
const STACK_TOP: PhysicalAddress = PhysicalAddress(0x1_0000);
const ACPI_TABLES: PhysicalAddress = PhysicalAddress(0xe_0000);

/// Loads a kernel into a new machine, whose next instruction is then the kernel's or its decompressor's first.
pub(crate) fn load(
    machine: &mut Machine,
    image: &KernelImage,
    initramfs: &[u8],
    command_line: &str,
) -> Result<(), BootError> {
    if let Some(file) = image.multiboot() {
        return multiboot::load(machine, (file, image.elf()), initramfs, command_line);
    }
    if command_line.len() > COMMAND_LINE_LIMIT {
        return Err(BootError::CommandLineTooLong(command_line.len()));
    }
    let (cpus, ram) = (machine.cpus(), machine.ram_mut());
    let initramfs_start = place_initramfs(ram, image, initramfs.len() as u64)?;
    let (entry, header) = match image.bzimage() {
        Some(bzimage) => {
            ram.write(bzimage.start(), bzimage.code())?;
            (bzimage.entry(), Some(bzimage.header()))
        }
        None => {
            image.segments().try_for_each(|(address, bytes)| write_sparsely(ram, address, bytes))?;
            (image.entry(), None)
        }
    };
    ram.write(initramfs_start, initramfs)?;
    ram.write(COMMAND_LINE, command_line.as_bytes())?;
    ram.write(ACPI_TABLES, &acpi::tables(ACPI_TABLES, cpus))?;
    let parameters = zero_page::build(header, ram.ranges(), initramfs_start, initramfs.len() as u64);
    ram.write(ZERO_PAGE, &parameters)?;
    let entry = long_mode::prepare(ram, entry)?;
    machine.enter_long_mode(entry);
    machine.set_gpr(Gpr::Rsi, ZERO_PAGE.0);
    machine.set_gpr(Gpr::Rsp, STACK_TOP.0);
    Ok(())
}

/// At the top of the memory below 4 GiB, where boot loaders put it.
fn place_initramfs(ram: &Ram, image: &KernelImage, size: u64) -> Result<PhysicalAddress, BootError> {
    let given: u64 = ram.ranges().map(|range| range.end - range.start).sum();
    let end = image.bzimage().map_or(image.end(), |bzimage| bzimage.end().max(image.end()));
    // The archive and the files from it are in memory at the same time.
    let needed = (image.memory_size() + 2 * size + WORKING_MEMORY).max(end.0 + size + MIB);
    let needed = needed.next_multiple_of(16 * MIB);
    if given < needed {
        return Err(BootError::TooLittleMemory { given: given / MIB, needed: needed / MIB });
    }
    let top = ram.ranges().next().map_or(0, |range| range.end);
    let start = PhysicalAddress(top.saturating_sub(size)).page();
    if start < end { Err(BootError::TooLarge) } else { Ok(start) }
}

/// A third of a kernel's file is zeros, and RAM that is left alone costs the host nothing.
fn write_sparsely(ram: &mut Ram, address: PhysicalAddress, bytes: &[u8]) -> Result<(), OutsideRam> {
    const ZEROS: [u8; 4096] = [0; 4096];
    for (index, page) in (0..).zip(bytes.chunks(ZEROS.len())) {
        if page != &ZEROS[..page.len()] {
            ram.write(address + index * PAGE_SIZE, page)?;
        }
    }
    Ok(())
}
