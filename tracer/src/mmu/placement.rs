//! Where an address space lies on the host, and why no access can leave it.
//!
//! Generated code looks only at the 4 GiB *region* that a pointer is in, and then adds a displacement, a
//! 32-bit index or the stack pointer's drift unchecked. So addresses are reserved far beyond each region
//! that is in use, and RAM is mapped only so far out that none of those can carry an access past them.
//!
//! There are two ways to place regions:
//!
//! - **Flat**: all at one distance from the guest's addresses, so an access waits for no lookup. Beside it,
//!   code reads a byte from a *guard*, which has a page for each region and traps for those not in use.
//!   This needs the host's addresses to be free, and has no room for a program that is linked low.
//! - **Scattered**: each in a window of its own, wherever the host puts it. Code looks the distance up in a
//!   table. A region without a window leads into the *void*, in which nothing is ever mapped.

use std::io;
use std::ops::Range;

use crate::mapping::{Guard, Mapping, Region};
use crate::runtime::layout::RegionAddends;
use crate::translate::Addressing;

const GIB: u64 = 1 << 30;
const REGION: u64 = 4 * GIB;
/// Nothing above is placed.
const LOWER_HALF: u64 = 1 << 47;
const MAX_REGIONS: usize = 16;

// How far addresses are reserved, and how far RAM may be mapped, around the start of a region.
const RESERVED_BELOW: u64 = 48 * GIB;
const RESERVED_ABOVE: u64 = 80 * GIB;
const MAPPED_BELOW: u64 = 20 * GIB;
const MAPPED_ABOVE: u64 = 40 * GIB;

/// A flat placement reserves in these units.
const SLAB: u64 = 64 * GIB;
/// Linux puts a position-independent program, its libraries and its stack above this, in the guest as on
/// the host. So the host's addresses below are mostly free.
const FLAT_START: u64 = 0x5500 << 32;
/// By how many slabs a flat placement lies below the guest's addresses. The guard lets the lowest of
/// those through, and the shift makes them negative.
const FLAT_SHIFTS: Range<u64> = (LOWER_HALF - FLAT_START) / SLAB + 2..FLAT_START / SLAB - 16;

/// Reserved host addresses that stand for the guest's from `start` on.
pub(super) struct Window {
    start: u64,
    /// The guest addresses that are looked for here first.
    home: Range<u64>,
    /// As offsets.
    mappable: Range<u64>,
    pub(super) memory: Mapping,
}

impl Window {
    fn around(region: u64) -> io::Result<Self> {
        Ok(Self {
            start: region.wrapping_sub(RESERVED_BELOW),
            home: region..region + REGION,
            mappable: RESERVED_BELOW - MAPPED_BELOW..RESERVED_BELOW + MAPPED_ABOVE,
            memory: Mapping::reserve((RESERVED_BELOW + RESERVED_ABOVE) as usize)?,
        })
    }

    fn slab(start: u64, addend: u64) -> io::Result<Self> {
        let memory = Mapping::reserve_at(start.wrapping_add(addend), SLAB as usize)?;
        Ok(Self { start, home: start..start + SLAB, mappable: 0..SLAB, memory })
    }

    fn addend(&self) -> u64 {
        self.memory.address().wrapping_sub(self.start)
    }

    /// The part of these guest addresses that can be mapped here, as offsets.
    pub(super) fn place(&self, addresses: &Range<u64>) -> Range<usize> {
        let offset = |address: u64| {
            let offset = address.wrapping_sub(self.start).cast_signed().max(0).cast_unsigned();
            offset.clamp(self.mappable.start, self.mappable.end) as usize
        };
        offset(addresses.start)..offset(addresses.end)
    }

    /// Whether an access to `address` that trapped at the host address `trapped_at` may come here.
    pub(super) fn serves(&self, address: u64, trapped_at: u64) -> bool {
        self.home.contains(&address)
            || self.mappable.contains(&trapped_at.wrapping_sub(self.memory.address()))
    }
}

enum Kind {
    Closed,
    Flat { addend: u64 },
    Scattered { _void: Window },
}

pub(super) struct Placement {
    addends: Region<RegionAddends>,
    guard: Guard,
    kind: Kind,
    /// The start of each that is in use.
    regions: Vec<u64>,
    pub(super) windows: Vec<Window>,
    /// A region did not fit, so every access to it would trap.
    pub(super) has_refused: bool,
}

impl Placement {
    pub(super) fn new((addends, guard): (Region<RegionAddends>, Guard)) -> Self {
        Self {
            addends,
            guard,
            kind: Kind::Closed,
            regions: Vec::new(),
            windows: Vec::new(),
            has_refused: false,
        }
    }

    pub(super) fn addressing(&self) -> Addressing {
        match self.kind {
            Kind::Closed => Addressing::Tlb,
            Kind::Flat { .. } => Addressing::Flat,
            Kind::Scattered { .. } => Addressing::Scattered,
        }
    }

    pub(super) fn open_flat(&mut self) {
        self.kind = Kind::Flat { addend: (fastrand::u64(FLAT_SHIFTS) * SLAB).wrapping_neg() };
    }

    pub(super) fn open_scattered(&mut self) -> io::Result<()> {
        let void = Window::around(0)?;
        // An address's top 16 bits may go unread, which leaves it no more canonical than it was.
        let regions = (0..).step_by(REGION as usize);
        self.addends
            .0
            .iter_mut()
            .zip(regions)
            .for_each(|(addend, region)| *addend = void.addend().wrapping_sub(region));
        self.kind = Kind::Scattered { _void: void };
        Ok(())
    }

    pub(super) fn close(&mut self) {
        if let Kind::Flat { .. } = self.kind {
            self.guard.close();
        }
        (self.kind, self.has_refused) = (Kind::Closed, false);
        self.regions.clear();
        self.windows.clear();
    }

    pub(super) fn is_full(&self) -> bool {
        self.regions.len() >= MAX_REGIONS
    }

    /// Puts an address's region to use if it can, and returns whether it is.
    pub(super) fn admit(&mut self, address: u64) -> bool {
        let region = address / REGION * REGION;
        let is_in_use = self.regions.contains(&region) || self.add_region(region).is_ok();
        self.has_refused |= !is_in_use;
        is_in_use
    }

    fn add_region(&mut self, region: u64) -> io::Result<()> {
        match self.kind {
            _ if region >= LOWER_HALF || self.is_full() => {
                return Err(io::ErrorKind::Unsupported.into());
            }
            Kind::Flat { addend } if region >= FLAT_START => {
                let first = (region - RESERVED_BELOW) / SLAB * SLAB;
                for start in (first..region + RESERVED_ABOVE).step_by(SLAB as usize) {
                    if self.windows.iter().all(|window| window.start != start) {
                        self.windows.push(Window::slab(start, addend)?);
                    }
                }
                self.guard.open((region / REGION) as usize)?;
            }
            Kind::Scattered { .. } => {
                let window = Window::around(region)?;
                self.addends.0[(region / REGION) as usize] = window.addend();
                self.windows.push(window);
            }
            _ => return Err(io::ErrorKind::Unsupported.into()),
        }
        self.regions.push(region);
        Ok(())
    }

    /// What generated code can safely add to addresses near this one.
    pub(super) fn addend(&mut self, address: u64) -> u64 {
        let is_in_use = self.admit(address);
        match self.kind {
            Kind::Flat { addend } if is_in_use => addend,
            Kind::Scattered { .. } => self.addends.0[usize::from((address / REGION) as u16)],
            // Far from any canonical address.
            _ => (1u64 << 63).wrapping_sub(address),
        }
    }
}
