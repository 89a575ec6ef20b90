//! Page walks. A walk only reads; marking its entries is a second step.

use super::format::{Format, MAX_LEVELS, PAE_ROOT_BITS};
use crate::address::{PAGE_SIZE, PhysicalAddress, VirtualAddress};
use crate::cpu::Ring;
use crate::cpu::system::{System, cr0, cr4, efer};
use crate::ram::{Frame, Ram, Watch, is_device_area};

pub(super) const PRESENT: u64 = 1 << 0;
const WRITABLE: u64 = 1 << 1;
const USER: u64 = 1 << 2;
const ACCESSED: u64 = 1 << 5;
const DIRTY: u64 = 1 << 6;
pub(super) const LARGE: u64 = 1 << 7;
const NO_EXECUTE: u64 = 1 << 63;
pub(crate) const ADDRESS_BITS: u64 = (1 << 40) - PAGE_SIZE;
const BEYOND_ADDRESS: u64 = (1 << 52) - (1 << 40);

// Bits of a page fault's error code.
const FAULT_PRESENT: u16 = 1 << 0;
const FAULT_WRITE: u16 = 1 << 1;
const FAULT_USER: u16 = 1 << 2;
const FAULT_RESERVED: u16 = 1 << 3;
const FAULT_FETCH: u16 = 1 << 4;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Intent {
    Read,
    Write,
    Fetch,
}

/// The control bits that a walk's verdict depends on.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) struct Protection {
    pub(crate) format: Format,
    write_protect: bool,
    smep: bool,
    no_execute: bool,
}

impl Protection {
    /// Lets ring 0 do everything with any page that is present.
    pub(crate) fn none(format: Format) -> Self {
        Self { format, write_protect: false, smep: false, no_execute: true }
    }

    pub(crate) fn of(system: &System) -> Self {
        Self {
            format: Format::of(system),
            write_protect: system.cr0 & cr0::WRITE_PROTECT != 0,
            smep: system.cr4 & cr4::SMEP != 0,
            no_execute: system.efer & efer::NO_EXECUTE != 0 && system.cr4 & cr4::PAE != 0,
        }
    }

    pub(super) fn differs_only_in_write_protect(self, other: Self) -> bool {
        Self { write_protect: other.write_protect, ..self } == other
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
    tables: [Frame; MAX_LEVELS],
    /// Of the entries, in their frames.
    offsets: [u16; MAX_LEVELS],
    /// How many tables there are, and how many of the first have no accessed bit.
    len: u8,
    unmarked: u8,
    accessed: bool,
    dirty: bool,
    writable: bool,
    /// Whether it is writable only while CR0.WP is clear.
    pub(super) ignores_protection: bool,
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
        match protection.format {
            // The usual walk is compiled for its format.
            Format::Long => Self::through(
                ram,
                cr3,
                Protection { format: Format::Long, ..protection },
                address,
                intent,
                ring,
            ),
            _ => Self::outside_long_mode(ram, cr3, protection, address, intent, ring),
        }
    }

    #[inline(never)]
    fn outside_long_mode(
        ram: &Ram,
        cr3: u64,
        protection: Protection,
        address: VirtualAddress,
        intent: Intent,
        ring: Ring,
    ) -> Result<Self, WalkError> {
        if protection.format != Format::Unpaged {
            return Self::through(ram, cr3, protection, address, intent, ring);
        }
        let (physical, tables, offsets) = (PhysicalAddress(address.0), [Frame(0); _], [0; _]);
        Ok(Self {
            physical,
            address,
            tables,
            offsets,
            len: 0,
            unmarked: 0,
            accessed: true,
            dirty: true,
            writable: true,
            ignores_protection: false,
        })
    }

    #[inline(always)]
    fn through(
        ram: &Ram,
        cr3: u64,
        protection: Protection,
        address: VirtualAddress,
        intent: Intent,
        ring: Ring,
    ) -> Result<Self, WalkError> {
        let fault = |bits| Err(WalkError::Fault(bits | protection.error_code(intent, ring)));
        let (format, is_pae) = (protection.format, protection.format == Format::Pae);
        let unused = if is_pae { !(ADDRESS_BITS | (PAGE_SIZE - 1) | NO_EXECUTE) } else { BEYOND_ADDRESS };
        let reserved = unused | if protection.no_execute { 0 } else { NO_EXECUTE };
        let (mut tables, mut offsets) = ([Frame(0); MAX_LEVELS], [0; MAX_LEVELS]);
        let (mut table, mut in_all, mut in_any, mut depth) = (format.root(cr3), u64::MAX, 0, 0);
        let (entry, offset_bits) = loop {
            tables[depth] = match ram.frame_at(table) {
                Some(frame) => frame,
                None if is_device_area(table) => return Err(WalkError::TableAmongDevices),
                // An entry of all ones.
                None => return fault(FAULT_PRESENT | FAULT_RESERVED),
            };
            let offset = table.page_offset() as usize + format.entry_bytes() * format.index(address, depth);
            let mut entry = format.read_entry(ram, tables[depth], offset);
            offsets[depth] = offset as u16;
            if entry & PRESENT == 0 {
                return fault(0);
            }
            if is_pae && depth == 0 {
                // Its reserved bits were checked when CR3 was loaded, and it withholds no right.
                entry = entry & PAE_ROOT_BITS | WRITABLE | USER | ACCESSED;
            }
            let (offset_bits, is_leaf) = ((1 << format.shift(depth)) - 1, format.is_leaf(entry, depth));
            // Bit 12 of a large page's entry selects its memory type.
            let misaligned =
                is_leaf && (format.shift(depth) > 30 || entry & offset_bits & !(2 * PAGE_SIZE - 1) != 0);
            if entry & reserved != 0 || misaligned {
                return fault(FAULT_PRESENT | FAULT_RESERVED);
            }
            (in_all, in_any) = (in_all & entry, in_any | entry);
            if is_leaf {
                break (entry, offset_bits);
            }
            (table, depth) = (PhysicalAddress(entry & ADDRESS_BITS), depth + 1);
        };

        let (is_user, for_user) = (ring == Ring::User, in_all & USER != 0);
        let ignores_protection = in_all & WRITABLE == 0 && !(is_user || protection.write_protect);
        let writable = in_all & WRITABLE != 0 || ignores_protection;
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
        let (len, unmarked) = (depth as u8 + 1, is_pae.into());
        Ok(Self {
            physical,
            address,
            tables,
            offsets,
            len,
            unmarked,
            accessed,
            dirty,
            writable,
            ignores_protection,
        })
    }

    /// From the root down.
    pub(super) fn tables(&self) -> &[Frame] {
        &self.tables[..self.len.into()]
    }

    pub(super) fn root_entry(&self, ram: &Ram, format: Format) -> u64 {
        format.read_entry(ram, self.tables[0], self.offsets[0].into())
    }

    /// The size of the page.
    pub(crate) fn page_size(&self, format: Format) -> u64 {
        usize::from(self.len).checked_sub(1).map_or(PAGE_SIZE, |depth| 1 << format.shift(depth))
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
        for (depth, &table) in self.tables().iter().enumerate().skip(self.unmarked.into()) {
            let is_leaf = depth + 1 == self.len.into();
            let bits = if is_leaf && self.dirty { ACCESSED | DIRTY } else { ACCESSED } as u8;
            let offset = usize::from(self.offsets[depth]);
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
