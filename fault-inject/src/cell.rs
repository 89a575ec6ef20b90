//! A run of bits in a guest's registers or memory.

use coverage_db::Module;
use guest::recording::Change;
use guest::session::Scene;
use tracer::{Gpr, PhysicalAddress, VirtualAddress};

#[derive(Debug, Clone, PartialEq)]
pub enum Storage {
    General(Gpr),
    Vector(usize),
    Flags,
    Ip,
    Cr3,
    /// Under the page tables of the moment.
    Virtual(VirtualAddress),
    /// At a link-time address of the kernel, under its own.
    Kernel(VirtualAddress),
    Physical(PhysicalAddress),
    /// At a link-time address of a program or library. It becomes [`Self::Virtual`] at its moment.
    InModule(Box<Module>, u64),
}

#[derive(Debug, Clone, PartialEq)]
pub struct Cell {
    pub(crate) storage: Storage,
    /// Not 0 only for a bit field.
    pub(crate) first_bit: u64,
    pub(crate) bits: u64,
    pub(crate) is_float: bool,
    pub(crate) is_variable: bool,
}

/// Bits are numbered within the cell.
#[derive(Debug, Clone)]
pub(crate) enum Edit {
    Flip(Vec<u64>),
    Assign(Vec<(u64, bool)>),
}

/// The bytes that hold a cell.
#[derive(PartialEq)]
pub(crate) struct Content(Vec<u8>);

impl Cell {
    pub(crate) const MAX_SHOWN_BITS: u64 = 256;

    pub(crate) fn new(storage: Storage, bits: u64) -> Self {
        Self { storage, first_bit: 0, bits, is_float: false, is_variable: false }
    }

    pub(crate) fn is_plain_memory(&self) -> bool {
        matches!(self.storage, Storage::Virtual(_) | Storage::Physical(_)) && !self.is_variable
    }

    /// Returns its content before and after. `None` if it is not mapped to RAM.
    pub(crate) fn edit(&self, edit: &Edit, scene: &mut Scene) -> Option<[Content; 2]> {
        let before = self.read(scene)?;
        let mut bytes = before.0.clone();
        match edit {
            Edit::Flip(bits) => {
                bits.iter().map(|&bit| self.position(bit)).for_each(|(index, mask)| bytes[index] ^= mask);
            }
            Edit::Assign(bits) => {
                for &(bit, value) in bits {
                    let (index, mask) = self.position(bit);
                    bytes[index] = bytes[index] & !mask | if value { mask } else { 0 };
                }
            }
        }
        if bytes != before.0 {
            self.write(&bytes, scene)?;
        }
        // Not every bit of RFLAGS keeps a value, and a write to a page table can unmap the cell.
        Some([before, self.read(scene).unwrap_or(Content(bytes))])
    }

    /// Its value in hexadecimal.
    pub(crate) fn show(&self, Content(bytes): &Content) -> String {
        let is_set = |bit| bit < self.bits && bytes[self.position(bit).0] & self.position(bit).1 != 0;
        let digit = |first: u64| (0..4).filter(|bit| is_set(first + bit)).map(|bit| 1 << bit).sum();
        let digits =
            (0..self.bits.div_ceil(4)).rev().filter_map(|index| char::from_digit(digit(index * 4), 16));
        let digits: String = digits.skip_while(|&digit| digit == '0').collect();
        format!("0x{digits:0>1}")
    }

    /// A bit's byte and mask.
    fn position(&self, bit: u64) -> (usize, u8) {
        let bit = self.first_bit + bit;
        (usize::try_from(bit / 8).expect("the host has 64 bits"), 1 << (bit % 8))
    }

    fn read(&self, scene: &mut Scene) -> Option<Content> {
        let length = self.position(self.bits - 1).0 + 1;
        let kernel_root = scene.observer.kernel_root();
        let slide = scene.observer.slide();
        let machine = &mut *scene.machine;
        let mapped = |root, address| {
            let mut bytes = vec![0; length];
            machine.read_virtual(root, address, &mut bytes).map(|()| bytes)
        };
        Some(Content(match self.storage {
            Storage::General(register) => machine.gpr(register).to_le_bytes().into(),
            Storage::Flags => machine.rflags().to_le_bytes().into(),
            Storage::Ip => machine.ip().0.to_le_bytes().into(),
            Storage::Cr3 => machine.cr3().to_le_bytes().into(),
            Storage::Virtual(address) => mapped(machine.cr3(), address)?,
            Storage::Kernel(address) => {
                mapped(kernel_root.unwrap_or(machine.cr3()), address + slide?.virtual_offset)?
            }
            Storage::Vector(number) => machine.vector_mut(number).to_vec(),
            Storage::Physical(address) => machine.ram().slice(address, length).ok()?.to_vec(),
            Storage::InModule(..) => return None,
        }))
    }

    fn write(&self, bytes: &[u8], scene: &mut Scene) -> Option<()> {
        let (own_root, word) = (scene.machine.cr3(), bytes.try_into().ok().map(u64::from_le_bytes));
        let kernel_root = scene.observer.kernel_root().unwrap_or(own_root);
        let mapped = |root, VirtualAddress(address)| Change::Virtual { root, address, bytes: bytes.to_vec() };
        scene.change(match self.storage {
            Storage::General(register) => Change::General(register, word?),
            Storage::Flags => Change::Flags(word?),
            Storage::Ip => Change::Ip(word?),
            Storage::Cr3 => Change::Cr3(word?),
            Storage::Vector(number) => Change::Vector(number.try_into().ok()?, bytes.try_into().ok()?),
            Storage::Virtual(address) => mapped(own_root, address),
            Storage::Kernel(address) => mapped(kernel_root, address + scene.observer.slide()?.virtual_offset),
            Storage::Physical(PhysicalAddress(address)) => {
                Change::Physical { address, bytes: bytes.to_vec() }
            }
            Storage::InModule(..) => return None,
        })
    }
}
