//! Targets and their bits as they are written.

use std::str::FromStr;

use symbols::Access;
use tracer::{Gpr, PhysicalAddress, VirtualAddress};

use crate::cell::{Cell, Storage};
use crate::words::{nearest, number};
use crate::{Error, refuse};

/// The most bytes that `mem:` and `phys:` take.
const MAX_BYTES: u64 = 32;

const GENERAL: [(Gpr, &str, &str); 16] = [
    (Gpr::Rax, "rax", "eax"),
    (Gpr::Rbx, "rbx", "ebx"),
    (Gpr::Rcx, "rcx", "ecx"),
    (Gpr::Rdx, "rdx", "edx"),
    (Gpr::Rsi, "rsi", "esi"),
    (Gpr::Rdi, "rdi", "edi"),
    (Gpr::Rbp, "rbp", "ebp"),
    (Gpr::Rsp, "rsp", "esp"),
    (Gpr::R8, "r8", "r8d"),
    (Gpr::R9, "r9", "r9d"),
    (Gpr::R10, "r10", "r10d"),
    (Gpr::R11, "r11", "r11d"),
    (Gpr::R12, "r12", "r12d"),
    (Gpr::R13, "r13", "r13d"),
    (Gpr::R14, "r14", "r14d"),
    (Gpr::R15, "r15", "r15d"),
];

/// The bits of RFLAGS that can change.
const FLAGS: [(&str, u64); 17] = [
    ("cf", 0),
    ("pf", 2),
    ("af", 4),
    ("zf", 6),
    ("sf", 7),
    ("tf", 8),
    ("if", 9),
    ("df", 10),
    ("of", 11),
    ("iopl0", 12),
    ("iopl1", 13),
    ("nt", 14),
    ("rf", 16),
    ("ac", 18),
    ("vif", 19),
    ("vip", 20),
    ("id", 21),
];

#[derive(Debug, Clone, PartialEq)]
pub enum Target {
    /// One that needs no symbols.
    Known(Cell),
    /// Memory whose size was not given: a byte, or a word of eight if a bit calls for it.
    Unsized(Storage),
    Variable {
        name: String,
        path: Vec<Access>,
    },
}

pub(crate) enum Bits {
    Below(u64),
    Listed(Vec<u64>),
}

/// The general registers that code of this bitness has, with their bits, in the order in which people list them.
pub(crate) fn general_registers(bitness: u8) -> impl Iterator<Item = (&'static str, u64)> {
    let is_wide = bitness == 64;
    let own = GENERAL.into_iter().take(if is_wide { 16 } else { 8 });
    own.map(move |(_, whole, half)| if is_wide { (whole, 64) } else { (half, 32) })
}

fn registers() -> impl Iterator<Item = (String, Cell)> {
    let general = GENERAL.into_iter().flat_map(|(register, whole, half)| {
        [(whole, 64), (half, 32)]
            .map(|(name, bits)| (name.to_owned(), Cell::new(Storage::General(register), bits)))
    });
    let vectors = (0..16).flat_map(|number| {
        [("xmm", 128), ("ymm", 256)]
            .map(|(it, bits)| (format!("{it}{number}"), Cell::new(Storage::Vector(number), bits)))
    });
    let others = [("rflags", Storage::Flags), ("rip", Storage::Ip), ("cr3", Storage::Cr3)];
    let others = others.map(|(name, storage)| (name.to_owned(), Cell::new(storage, 64)));
    let halves = [("eflags", Storage::Flags), ("eip", Storage::Ip)];
    let halves = halves.map(|(name, storage)| (name.to_owned(), Cell::new(storage, 32)));
    general.chain(vectors).chain(others).chain(halves)
}

impl FromStr for Target {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self, Error> {
        let text = text.trim();
        let Some((kind, rest)) = text.split_once(':') else {
            let name = text.trim_start_matches(['%', '$']).to_ascii_lowercase();
            return match registers().find(|register| register.0 == name) {
                Some((_, cell)) => Ok(Self::Known(cell)),
                None => refuse!(
                    "{text:?} is not a register{}. Other targets are mem:ADDRESS, phys:ADDRESS and var:NAME",
                    nearest(&name, registers().map(|register| register.0))
                ),
            };
        };
        match &*kind.to_ascii_lowercase() {
            "mem" => Self::memory(rest, |address| Storage::Virtual(VirtualAddress(address))),
            "phys" => Self::memory(rest, |address| Storage::Physical(PhysicalAddress(address))),
            "var" => Self::variable(rest),
            _ => refuse!("{text:?} is not a target: give a register, mem:ADDRESS, phys:ADDRESS or var:NAME"),
        }
    }
}

impl Target {
    fn memory(text: &str, storage: fn(u64) -> Storage) -> Result<Self, Error> {
        let (address, bytes) = text.split_once('/').map_or((text, None), |(address, it)| (address, Some(it)));
        let Some(storage) = number(address).map(storage) else {
            refuse!("{address:?} is not an address: give one such as 0x7ffd1000");
        };
        match bytes.map(number) {
            None => Ok(Self::Unsized(storage)),
            Some(Some(bytes @ 1..=MAX_BYTES)) => Ok(Self::Known(Cell::new(storage, bytes * 8))),
            Some(_) => refuse!("the size after the / is a number of bytes from 1 to {MAX_BYTES}"),
        }
    }

    fn variable(text: &str) -> Result<Self, Error> {
        let is_name =
            |it: &str| !it.is_empty() && it.chars().all(|it| it.is_alphanumeric() || "_:$".contains(it));
        let mut starts =
            text.match_indices(['.', '[']).map(|(start, _)| start).chain([text.len()]).peekable();
        let name = &text[..starts.peek().copied().unwrap_or(0)];
        let mut path = Vec::new();
        while let (Some(start), Some(&end)) = (starts.next(), starts.peek()) {
            let (mark, rest) = text[start..end].split_at(1);
            path.push(match mark {
                "." => is_name(rest).then(|| Access::Member(rest.to_owned())),
                _ => rest.strip_suffix(']').and_then(number).map(Access::Element),
            });
        }
        match path.into_iter().collect() {
            Some(path) if is_name(name) => Ok(Self::Variable { name: name.to_owned(), path }),
            _ => refuse!("{text:?} is not a variable: give a global or static one, as in var:table[3].limit"),
        }
    }

    /// The bits that can be flipped, of a target with this cell.
    pub(crate) fn bits_of(cell: &Cell) -> Bits {
        match cell.storage {
            Storage::Flags => Bits::Listed(FLAGS.map(|(_, bit)| bit).into()),
            _ => Bits::Below(cell.bits),
        }
    }

    /// A bit's number, or a flag's name.
    pub(crate) fn bit(&self, text: &str) -> Result<u64, Error> {
        if !matches!(self, Self::Known(Cell { storage: Storage::Flags, .. })) {
            return number(text).map_or_else(|| refuse!("{text:?} is not the number of a bit"), Ok);
        }
        let is_meant =
            |&(name, bit): &(&str, u64)| text.trim().eq_ignore_ascii_case(name) || number(text) == Some(bit);
        match FLAGS.into_iter().find(is_meant) {
            Some((_, bit)) => Ok(bit),
            None => refuse!(
                "rflags has no bit {text:?} that can change; it has {}",
                FLAGS.map(|(name, bit)| format!("{name} ({bit})")).join(", ")
            ),
        }
    }
}
