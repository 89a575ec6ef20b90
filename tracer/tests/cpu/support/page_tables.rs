//! Building the guest's page tables from outside.

use tracer::PhysicalAddress;

use super::Guest;
use super::layout::*;

impl Guest {
    fn new_page_table(&mut self) -> u64 {
        self.next_table += PAGE;
        assert!(self.next_table <= FRAMES);
        self.next_table - PAGE
    }

    fn physical_word(&self, address: u64) -> u64 {
        u64::from_le_bytes(self.machine.ram().slice(PhysicalAddress(address), 8).unwrap().try_into().unwrap())
    }

    fn set_physical_word(&mut self, address: u64, value: u64) {
        self.machine.ram_mut().write(PhysicalAddress(address), &value.to_le_bytes()).unwrap();
    }

    /// The kernel's address of the entry for `address`, at level 1 for 4 KiB to level 4 for 512 GiB.
    /// Missing tables above it are made, and allow everything.
    pub(crate) fn entry(&mut self, address: u64, level: u32) -> u64 {
        let slot = |table: u64, level: u32| table + (address >> (3 + 9 * level) & 511) * 8;
        let mut table = self.root;
        for above in (level + 1..=4).rev() {
            if self.physical_word(slot(table, above)) == 0 {
                let below = self.new_page_table();
                self.set_physical_word(slot(table, above), below | pte::ALL);
            }
            table = self.physical_word(slot(table, above)) & pte::FRAME;
        }
        KERNEL + slot(table, level)
    }

    pub(crate) fn map_at_level(&mut self, address: u64, level: u32, entry: u64) {
        let slot = self.entry(address, level);
        self.set_physical_word(slot - KERNEL, entry);
    }

    pub(crate) fn map(&mut self, address: u64, entry: u64) {
        self.map_at_level(address, 1, entry);
    }

    /// A root that shares the kernel and the pages at [`USER_CODE`] with the present one.
    pub(crate) fn new_root(&mut self) -> u64 {
        let root = self.new_page_table();
        for address in [KERNEL, USER_CODE] {
            let slot = self.entry(address, 4) - KERNEL;
            self.set_physical_word(root + slot % PAGE, self.physical_word(slot));
        }
        root
    }
}
