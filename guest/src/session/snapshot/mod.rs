//! The boot snapshot: a guest as it is at init's first call, before it knows anything of the command.
//!
//! It holds the machine, the observer with the boot's counts, and the console. It holds no translation and
//! no counter, since a machine with empty caches runs just the same. A snapshot is only ever a shortcut: if
//! anything about it is amiss, the guest boots from power-on and a new one is made.

mod file;
mod folder;

use std::arch::x86_64::__cpuid;
use std::ops::Range;
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::{fs, io};

use coverage_db::RunWriter;
use init::protocol::Call;
use serde::{Deserialize, Serialize};
use symbols::{ElfLayout, FileBytes};
use tracer::{Gpr, Machine, MachineState, PAGE_SIZE, PhysicalAddress, Ram};

use self::file::Key;
use super::console::Console;
use super::error::SessionError;
use super::power_on::{Guest, Landmarks, Recipe};
use crate::linux::Observer;

/// Fewer zero bytes than this between two extents are cheaper to store than another mapping is to make.
const SMALLEST_GAP: u64 = 64 << 10;

#[derive(Serialize, Deserialize)]
struct State {
    machine: MachineState,
    /// The physical ranges that the file has, in its order.
    extents: Vec<Range<u64>>,
    landmarks: Landmarks,
    /// Whether the kernel's DWARF, should it turn up, might close a gap in what the observer knows.
    wants_vmlinux: bool,
}

/// Where the snapshot for one recipe is, or will be.
pub(super) struct Slot<'a> {
    folder: &'a Path,
    key: Key,
}

impl<'a> Slot<'a> {
    /// `None` if it cannot be told whether a snapshot would be stale.
    pub(super) fn of(recipe: &Recipe, folder: &'a Path) -> Option<Self> {
        let Recipe { kernel, config, command_line, module_paths, file_protocol, .. } = recipe;
        // What the manuals leave undefined is passed through from the host's CPU, and differs by model.
        let (vendor, model) = (__cpuid(0), __cpuid(1).eax);
        let host = (own_identity()?, vendor.ebx, vendor.ecx, vendor.edx, model);
        let start = (kernel.image().bzimage().is_some(), command_line, file_protocol);
        let kernel = (file_identity(kernel.path())?, kernel.image().build_id(), start);
        let machine = (config.memory, config.model, config.seed, config.cpus);
        let modules: Option<Vec<_>> = module_paths.iter().map(|path| file_identity(path)).collect();
        let initramfs = recipe.kernel.initramfs().map(|bytes| blake3::hash(bytes));
        let description = format!("{:?}", (host, kernel, modules?, initramfs, machine));
        Some(Self { folder, key: blake3::hash(description.as_bytes()).into() })
    }

    /// The guest, and what its console has printed.
    pub(super) fn restore(&self, recipe: &Recipe, writer: RunWriter) -> Option<(Guest, Vec<u8>)> {
        let file = folder::open(self.folder, self.key)?;
        let [state, observer, console] = file::read(&file, self.key)?;
        let State { machine: state, extents, landmarks, wants_vmlinux } =
            postcard::from_bytes(&state).ok()?;
        if wants_vmlinux && recipe.kernel.vmlinux().is_some() {
            return None;
        }
        let machine = Machine::new(&recipe.config).ok()?;
        let mut machine = machine.restore(state, &file, file::RAM_OFFSET, &extents).ok()?;
        let observer = Observer::restore(&observer, recipe.kernel, &mut machine, writer).ok()?;
        landmarks.set_stops(&mut machine);
        Some((Guest { machine, observer, landmarks }, console))
    }

    /// Call it at init's first call, with the console drained.
    pub(super) fn save_if_booted(
        &self,
        recipe: &Recipe,
        guest: &mut Guest,
        console: &Console,
    ) -> Result<(), SessionError> {
        let has_booted = Call::from_number(guest.machine.gpr(Gpr::Rax)) == Some(Call::Request);
        let Some((machine, console)) = guest.machine.save().zip(console.whole()).filter(|_| has_booted)
        else {
            return Ok(());
        };
        let observer = guest.observer.save(&mut guest.machine)?;
        let extents = used_extents(guest.machine.ram());
        let ram: Vec<&[u8]> = extents.iter().map(|extent| bytes_of(guest.machine.ram(), extent)).collect();
        let wants_vmlinux = !guest.observer.gaps().is_empty() && recipe.kernel.vmlinux().is_none();
        let state = State { machine, extents, landmarks: guest.landmarks, wants_vmlinux };
        // With a cache that is full or not ours, every run boots.
        let _ = folder::add(self.folder, self.key, |file| {
            file::write(
                file,
                self.key,
                &ram,
                [&postcard::to_stdvec(&state).map_err(io::Error::other)?, &observer, console],
            )
        });
        Ok(())
    }
}

/// The same for every copy of this build, so that a cache that travels with the program stays good.
fn own_identity() -> Option<String> {
    let path = Path::new("/proc/self/exe");
    let build_id = FileBytes::map(path).ok().and_then(|bytes| ElfLayout::parse(&bytes).ok()?.build_id);
    build_id.map(|id| format!("{id:?}")).or_else(|| Some(format!("{:?}", file_identity(path)?)))
}

/// Changes whenever the file is written to or replaced.
fn file_identity(path: &Path) -> Option<impl std::fmt::Debug + use<>> {
    let file = fs::metadata(path).ok()?;
    Some((file.ino(), file.len(), file.mtime(), file.mtime_nsec(), file.ctime(), file.ctime_nsec()))
}

fn bytes_of<'a>(ram: &'a Ram, range: &Range<u64>) -> &'a [u8] {
    let length = usize::try_from(range.end - range.start).expect("the host has 64-bit addresses");
    ram.slice(PhysicalAddress(range.start), length).expect("the range is within one of the RAM's own")
}

/// Ranges that together hold every byte that is not zero.
fn used_extents(ram: &Ram) -> Vec<Range<u64>> {
    const ZEROS: &[u8] = &[0; 4096];
    let pages = ram.ranges().flat_map(|range| range.step_by(ZEROS.len())).map(|page| page..page + PAGE_SIZE);
    let mut extents: Vec<Range<u64>> = Vec::new();
    for page in pages.filter(|page| bytes_of(ram, page) != ZEROS) {
        match extents.last_mut() {
            Some(last) if page.start - last.end < SMALLEST_GAP => last.end = page.end,
            _ => extents.push(page),
        }
    }
    extents
}
