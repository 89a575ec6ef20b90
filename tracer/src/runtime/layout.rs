//! The memory that Rust and generated code share.
//!
//! [`LowMemory`] lies below 2 GiB, so that code reaches it with a displacement and no register. The
//! host's GS base points at the last field of the selected [`TableMemory`].

use std::io;
use std::mem::offset_of;
use std::ops::Range;
use std::sync::Arc;

use crate::address::PAGE_SIZE;
use crate::cpu::Ring;
use crate::cpu::registers::Registers;
use crate::mapping::{Guard, Mapping, Region};

pub(crate) const TLB_ENTRIES: usize = 1 << 16;
pub(crate) const JUMP_ENTRIES: usize = 1 << 15;
pub(crate) const RESIDENT_TABLES: usize = 24;
pub(crate) const SLOTS: usize = 1 << 20;
pub(crate) const HOT_COUNTERS: usize = 1 << 19;
pub(crate) const COUNTERS: usize = 1 << 22;
pub(crate) const COUNTERS_PER_CHUNK: usize = 64;
pub(crate) const UNITS: usize = 1 << 20;
pub(crate) const SHARED_PROBES: usize = 64;
/// The most bytes that one probe covers.
pub(crate) const MAX_PROBE: usize = 1024;

/// Keeps entries with one index out of each other's cache set.
type Stagger = [u8; 17 * 64];

#[repr(C)]
pub(crate) struct TlbArrays {
    pub(crate) read_tags: [u64; TLB_ENTRIES],
    _first: Stagger,
    pub(crate) write_tags: [u64; TLB_ENTRIES],
    _second: Stagger,
    /// A page's host address less its guest address.
    pub(crate) addends: [u64; TLB_ENTRIES],
}

#[repr(C, align(16))]
pub(crate) struct Jump {
    /// A guest address, complemented.
    pub(crate) tag: u64,
    pub(crate) host_address: u64,
}

/// A lookup that missed jumps through the extra entry, which leaves.
pub(crate) type JumpCache = [Jump; JUMP_ENTRIES + 1];

#[repr(C)]
pub(crate) struct ViewMemory {
    tlb: TlbArrays,
    jumps: JumpCache,
}

#[repr(C)]
pub(crate) struct CounterArrays {
    /// Which chunks of cold counters are in use. Hot ones are few, and are always scanned.
    pub(crate) touched: [bool; COUNTERS / COUNTERS_PER_CHUNK],
    pub(crate) values: [u64; COUNTERS],
}

#[repr(C, align(4096))]
pub(crate) struct TableMemory {
    counters: CounterArrays,
    view: ViewMemory,
    /// What position-independent code needs to know of this address space.
    slots: [u64; SLOTS],
    region_addends: RegionAddends,
}

/// By an address's bits 32 to 47. Code does not always cut the index to size, so the 4 GiB from the
/// start of this array hold nothing else but the guard's zeros.
#[repr(C, align(4096))]
pub(crate) struct RegionAddends(pub(crate) [u64; 1 << 16]);

/// The guard has a page for each region in the lower half, but for those that the addends are in the way of.
const GUARD_PAGES: Range<usize> = size_of::<RegionAddends>() / PAGE_SIZE as usize..1 << 15;
const GS_OFFSET: usize = offset_of!(TableMemory, region_addends);
const GUARDED_TABLE: usize = GS_OFFSET + (4 << 30) + PAGE_SIZE as usize;

const fn from_gs(offset: usize) -> i32 {
    offset as i32 - GS_OFFSET as i32
}

/// Where each resident table's GS base is.
#[derive(Clone, Copy)]
pub(crate) struct TableBases {
    first: u64,
    stride: u64,
}

impl TableBases {
    pub(super) fn get(self, resident: usize) -> u64 {
        self.first + resident as u64 * self.stride
    }
}

/// For each cold unit, how often it has run and how often it has jumped, in any table. Each run adds
/// [`HEAT_OF_RUN`], so the sum overflows when the unit becomes hot.
pub(crate) type Heat = [u64; UNITS];
/// A unit is translated again, with care, after 256 runs.
pub(crate) const HEAT_OF_RUN: u64 = 1 << 56;
/// A stale carry may add to the bits below.
pub(crate) const HEAT_OF_JUMP: u64 = 1 << 16;

#[repr(C)]
pub(crate) struct Context {
    /// Instructions left in this slice, less one.
    pub(crate) budget: i64,
    /// Why generated code left, and what was in its first scratch register.
    pub(crate) exit: u32,
    pub(crate) host_overflow: bool,
    pub(crate) payload: u64,
    /// Where an indirect branch goes.
    pub(crate) target: u64,
    /// The TSC at the end of this slice.
    pub(crate) final_tsc: u64,
    /// Added to the budget by `sti`: very negative while an interrupt waits.
    pub(crate) sti_bias: i64,
    /// All ones if the client has heard of the stop that the first unit starts with.
    pub(crate) passes_stop: u64,
    /// What windowed code adds to the stack pointer.
    pub(crate) stack_addend: u64,
    /// The host address of the log's next record.
    pub(crate) log_cursor: u64,
    pub(super) entry: u64,
    pub(super) resume: u64,
    pub(super) host_stack: u64,
    pub(super) shadow_stack: u64,
    pub(super) shadow_top: u64,
    /// All ones while that state is in memory, and 0 while it is in the host's registers.
    pub(super) vectors_parked: u64,
    pub(super) x87_parked: u64,
    pub(super) wants_vectors: bool,
    pub(super) host_mxcsr: u32,
    pub(super) miss_handler: u64,
    pub(super) miss_argument: u64,
    address: u64,
    value: u64,
    borrowed: u64,
    pub(super) one: u64,
    pub(super) minus_two: i64,
    pub(super) heat_step: u64,
    shared_addends: [u64; SHARED_PROBES],
    /// By size: overflows when added to an offset at which that many bytes leave the page.
    pub(super) probe_limits: [i64; MAX_PROBE + 1],
}

#[repr(C)]
pub(crate) struct LowMemory {
    registers: Registers,
    context: Context,
    kernel: ViewMemory,
    heat: Heat,
}

/// The displacements of a view's arrays.
#[derive(Clone, Copy)]
pub(crate) struct ViewPlaces {
    pub(crate) in_table: bool,
    pub(crate) read_tags: i32,
    pub(crate) write_tags: i32,
    pub(crate) addends: i32,
    pub(crate) jump_tags: i32,
    pub(crate) jump_targets: i32,
}

/// Where generated code finds things.
#[derive(Clone, Copy)]
pub(crate) struct Places {
    low: usize,
}

impl Places {
    pub(crate) const COUNTERS: i32 = from_gs(offset_of!(TableMemory, counters.values));
    pub(crate) const TOUCHED: i32 = from_gs(offset_of!(TableMemory, counters.touched));
    pub(crate) const REGION_ADDENDS: i32 = 0;

    pub(crate) fn slot(slot: u32) -> i32 {
        from_gs(offset_of!(TableMemory, slots) + 8 * slot as usize)
    }

    /// Takes an offset in [`Registers`].
    pub(crate) fn register(self, offset: usize) -> i32 {
        (self.low + offset_of!(LowMemory, registers) + offset) as i32
    }

    pub(crate) fn gpr(self, number: usize) -> i32 {
        self.register(offset_of!(Registers, gpr) + 8 * number)
    }

    /// Takes an offset in [`Context`].
    pub(crate) fn context(self, offset: usize) -> i32 {
        (self.low + offset_of!(LowMemory, context) + offset) as i32
    }

    pub(crate) fn heat(self, unit: u32) -> i32 {
        (self.low + offset_of!(LowMemory, heat) + 8 * unit as usize) as i32
    }

    /// Holds an address that no addressing mode can express.
    pub(crate) fn address(self) -> i32 {
        self.context(offset_of!(Context, address))
    }

    /// Holds an operand while the scratch registers are busy.
    pub(crate) fn value(self) -> i32 {
        self.context(offset_of!(Context, value))
    }

    /// Holds a guest register whose host register is needed for one instruction.
    pub(crate) fn borrowed(self) -> i32 {
        self.context(offset_of!(Context, borrowed))
    }

    pub(crate) fn one(self) -> i32 {
        self.context(offset_of!(Context, one))
    }

    pub(crate) fn minus_two(self) -> i32 {
        self.context(offset_of!(Context, minus_two))
    }

    pub(crate) fn shared_addend(self, number: usize) -> i32 {
        self.context(offset_of!(Context, shared_addends) + 8 * number)
    }

    pub(crate) fn probe_limit(self, size: usize) -> i32 {
        self.context(offset_of!(Context, probe_limits) + 8 * size)
    }

    pub(crate) fn view(self, ring: Ring) -> ViewPlaces {
        let start = match ring {
            Ring::Kernel => (self.low + offset_of!(LowMemory, kernel)) as i32,
            Ring::User => from_gs(offset_of!(TableMemory, view)),
        };
        let at = |offset| start + offset as i32;
        ViewPlaces {
            in_table: ring == Ring::User,
            read_tags: at(offset_of!(ViewMemory, tlb.read_tags)),
            write_tags: at(offset_of!(ViewMemory, tlb.write_tags)),
            addends: at(offset_of!(ViewMemory, tlb.addends)),
            jump_tags: at(offset_of!(ViewMemory, jumps) + offset_of!(Jump, tag)),
            jump_targets: at(offset_of!(ViewMemory, jumps) + offset_of!(Jump, host_address)),
        }
    }
}

/// A machine's shared memory, cut up for its owners. The kernel's view comes first in each list of
/// views, followed by those of the resident tables.
pub(crate) struct SharedMemory {
    pub(crate) places: Places,
    pub(crate) registers: Region<Registers>,
    pub(crate) context: Region<Context>,
    pub(crate) heat: Region<Heat>,
    pub(crate) tlbs: Vec<Region<TlbArrays>>,
    pub(crate) jumps: Vec<Region<JumpCache>>,
    pub(crate) slots: Vec<Region<[u64; SLOTS]>>,
    pub(crate) counters: Vec<Region<CounterArrays>>,
    /// Empty if the host has too little address space for windows.
    pub(crate) window_tables: Vec<(Region<RegionAddends>, Guard)>,
    pub(crate) table_bases: TableBases,
}

impl SharedMemory {
    pub(crate) fn new() -> io::Result<Self> {
        let low = Arc::new(Mapping::low(size_of::<LowMemory>())?);
        low.prefer_huge_pages();
        let (mut tables, stride) = match Mapping::reserve(RESIDENT_TABLES * GUARDED_TABLE) {
            Ok(guarded) => (guarded, GUARDED_TABLE),
            Err(_) => {
                (Mapping::reserve(RESIDENT_TABLES * size_of::<TableMemory>())?, size_of::<TableMemory>())
            }
        };
        let in_tables = |offset| (0..RESIDENT_TABLES).map(move |n| n * stride + offset);
        in_tables(0).try_for_each(|start| tables.make_usable(start..start + size_of::<TableMemory>()))?;
        let tables = Arc::new(tables);
        let guarded = in_tables(GS_OFFSET).filter(|_| stride == GUARDED_TABLE);
        let views = || {
            let users = in_tables(offset_of!(TableMemory, view)).map(|offset| (&tables, offset));
            std::iter::once((&low, offset_of!(LowMemory, kernel))).chain(users)
        };
        // SAFETY: each region is a different field, and all are made of integers and booleans.
        unsafe {
            Ok(Self {
                places: Places { low: low.address() as usize },
                registers: Region::at(&low, offset_of!(LowMemory, registers)),
                context: Region::at(&low, offset_of!(LowMemory, context)),
                heat: Region::at(&low, offset_of!(LowMemory, heat)),
                tlbs: views()
                    .map(|(memory, at)| Region::at(memory, at + offset_of!(ViewMemory, tlb)))
                    .collect(),
                jumps: views()
                    .map(|(memory, at)| Region::at(memory, at + offset_of!(ViewMemory, jumps)))
                    .collect(),
                slots: in_tables(offset_of!(TableMemory, slots)).map(|at| Region::at(&tables, at)).collect(),
                counters: in_tables(offset_of!(TableMemory, counters))
                    .map(|at| Region::at(&tables, at))
                    .collect(),
                window_tables: guarded
                    .map(|at| (Region::at(&tables, at), Guard::at(&tables, at, GUARD_PAGES)))
                    .collect(),
                table_bases: TableBases { first: tables.address() + GS_OFFSET as u64, stride: stride as u64 },
            })
        }
    }
}
