//! Four-level page walks. A walk only reads; marking its entries is a second step.

use crate::address::{PAGE_SIZE, PhysicalAddress, VirtualAddress};
use crate::cpu::Ring;
use crate::cpu::system::{System, cr0, cr4, efer};
use crate::ram::{Frame, Ram, Watch, is_device_area};

pub(super) const PRESENT: u64 = 1 << 0;
const WRITABLE: u64 = 1 << 1;
const USER: u64 = 1 << 2;
const ACCESSED: u64 = 1 << 5;
const DIRTY: u64 = 1 << 6;
const LARGE: u64 = 1 << 7;
const NO_EXECUTE: u64 = 1 << 63;
pub(crate) const ADDRESS_BITS: u64 = (1 << 40) - PAGE_SIZE;
const BEYOND_ADDRESS: u64 = (1 << 52) - (1 << 40);

// Bits of a page fault's error code.
const FAULT_PRESENT: u16 = 1 << 0;
const FAULT_WRITE: u16 = 1 << 1;
const FAULT_USER: u16 = 1 << 2;
const FAULT_RESERVED: u16 = 1 << 3;
const FAULT_FETCH: u16 = 1 << 4;

pub(super) const LEVELS: usize = 4;

/// The bytes that one entry maps, as a power of two. The root is at depth 0.
pub(super) fn entry_shift(depth: usize) -> usize {
    39 - 9 * depth
}

pub(super) fn entry_index(address: VirtualAddress, depth: usize) -> usize {
    (address.0 >> entry_shift(depth)) as usize % 512
}

pub(super) fn read_entry(ram: &Ram, table: Frame, index: usize) -> u64 {
    u64::from_le_bytes(ram.frame(table).as_chunks().0[index])
}

/// The table that the walk for `address` reads at `depth`, if it gets that far.
pub(crate) fn table_at(ram: &Ram, root: Frame, address: VirtualAddress, depth: usize) -> Option<Frame> {
    (0..depth).try_fold(root, |table, above| {
        let entry = read_entry(ram, table, entry_index(address, above));
        ram.frame_at(PhysicalAddress(entry & ADDRESS_BITS)).filter(|_| entry & (PRESENT | LARGE) == PRESENT)
    })
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Intent {
    Read,
    Write,
    Fetch,
}

/// The control bits that a walk's verdict depends on.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) struct Protection {
    write_protect: bool,
    smep: bool,
    no_execute: bool,
}

impl Protection {
    /// Lets ring 0 do everything with any page that is present.
    pub(crate) const NONE: Self = Self { write_protect: false, smep: false, no_execute: true };

    pub(crate) fn of(system: &System) -> Self {
        Self {
            write_protect: system.cr0 & cr0::WRITE_PROTECT != 0,
            smep: system.cr4 & cr4::SMEP != 0,
            no_execute: system.efer & efer::NO_EXECUTE != 0,
        }
    }

    fn error_code(self, intent: Intent, ring: Ring) -> u16 {
        let kind = match intent {
            Intent::Write => FAULT_WRITE,
            Intent::Fetch if self.smep || self.no_execute => FAULT_FETCH,
            _ => 0,
        };
        kind | if ring == Ring::User { FAULT_USER } else { 0 }
    }
}

#[derive(Debug, Clone, Copy)]
pub(crate) enum WalkError {
    /// With the error code.
    Fault(u16),
    TableAmongDevices,
}

#[derive(Debug, Clone, Copy)]
pub(crate) struct Walk {
    pub(crate) physical: PhysicalAddress,
    pub(super) address: VirtualAddress,
    tables: [Frame; LEVELS],
    depth: usize,
    accessed: bool,
    dirty: bool,
    writable: bool,
}

impl Walk {
    /// The address must be canonical.
    #[inline(always)]
    pub(crate) fn new(
        ram: &Ram,
        cr3: u64,
        protection: Protection,
        address: VirtualAddress,
        intent: Intent,
        ring: Ring,
    ) -> Result<Self, WalkError> {
        let fault = |bits| Err(WalkError::Fault(bits | protection.error_code(intent, ring)));
        let reserved = BEYOND_ADDRESS | if protection.no_execute { 0 } else { NO_EXECUTE };
        let mut tables = [Frame(0); LEVELS];
        let (mut entry, mut in_all, mut in_any, mut depth) = (cr3, u64::MAX, 0, 0);
        let offset_bits = loop {
            let table = PhysicalAddress(entry & ADDRESS_BITS);
            tables[depth] = match ram.frame_at(table) {
                Some(frame) => frame,
                None if is_device_area(table) => return Err(WalkError::TableAmongDevices),
                // An entry of all ones.
                None => return fault(FAULT_PRESENT | FAULT_RESERVED),
            };
            entry = read_entry(ram, tables[depth], entry_index(address, depth));
            if entry & PRESENT == 0 {
                return fault(0);
            }
            let offset_bits = (1 << entry_shift(depth)) - 1;
            let is_leaf = depth == LEVELS - 1 || entry & LARGE != 0;
            // Bit 12 of a large page's entry selects its memory type.
            let misaligned = is_leaf && (depth == 0 || entry & offset_bits & !(2 * PAGE_SIZE - 1) != 0);
            if entry & reserved != 0 || misaligned {
                return fault(FAULT_PRESENT | FAULT_RESERVED);
            }
            (in_all, in_any) = (in_all & entry, in_any | entry);
            if is_leaf {
                break offset_bits;
            }
            depth += 1;
        };

        let (is_user, for_user) = (ring == Ring::User, in_all & USER != 0);
        let writable = in_all & WRITABLE != 0 || !(is_user || protection.write_protect);
        let allowed = match intent {
            Intent::Read => true,
            Intent::Write => writable,
            Intent::Fetch => in_any & NO_EXECUTE == 0 && !(protection.smep && for_user && !is_user),
        };
        if !allowed || (is_user && !for_user) {
            return fault(FAULT_PRESENT);
        }
        let physical = PhysicalAddress(entry & ADDRESS_BITS & !offset_bits | address.0 & offset_bits);
        let (accessed, dirty) = (in_all & ACCESSED != 0, entry & DIRTY != 0);
        Ok(Self { physical, address, tables, depth, accessed, dirty, writable })
    }

    /// From the root down.
    pub(super) fn tables(&self) -> &[Frame] {
        &self.tables[..=self.depth]
    }

    /// Whether the access would change no accessed or dirty bit.
    pub(crate) fn is_marked(&self, intent: Intent) -> bool {
        self.accessed && (self.dirty || intent != Intent::Write)
    }

    /// Whether a write would neither fault nor change an entry.
    pub(super) fn allows_silent_writes(&self) -> bool {
        self.writable && self.is_marked(Intent::Write)
    }

    /// Sets the accessed and dirty bits. No TLB entry depends on their being clear.
    #[inline]
    pub(crate) fn mark(&mut self, ram: &mut Ram, intent: Intent) {
        if self.is_marked(intent) {
            return;
        }
        self.accessed = true;
        self.dirty |= intent == Intent::Write;
        for (depth, &table) in self.tables().iter().enumerate() {
            let bits = if depth == self.depth && self.dirty { ACCESSED | DIRTY } else { ACCESSED } as u8;
            let offset = 8 * entry_index(self.address, depth);
            if ram.frame(table)[offset] & bits != bits {
                ram.note_for_trial(table, offset);
                ram.frame_unlogged(table)[offset] |= bits;
                if ram.has_watch(table, Watch::Code) {
                    ram.log_write(table, offset..offset + 1);
                }
            }
        }
    }
}
