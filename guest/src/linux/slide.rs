//! How far from its link-time addresses the kernel runs.
//!
//! A bzImage's decompressor chooses the place, and tells nobody. So it is found from outside: the kernel has been
//! entered when its first instructions run, and the pointers in its data then show the virtual distance.

use iced_x86::{Decoder, DecoderOptions};
use serde::{Deserialize, Serialize};
use tracer::{InstructionBytes, Machine, PhysicalAddress};

use super::kernel_text::KERNEL_MAP;
use crate::boot::KernelImage;

/// Linux refuses to run at any other distance than a multiple of this.
const ALIGNMENT: u64 = 2 << 20;
/// The first instructions run under a one-to-one mapping, so they hold no address that is relocated.
const ENTRY_BYTES: usize = 12;

/// What is added to link-time addresses. KASLR draws the two apart.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Slide {
    pub virtual_offset: u64,
    pub(crate) physical_offset: u64,
}

impl Slide {
    /// At the first instruction of a page: the slide, if that is the kernel's entry.
    pub(super) fn at_entry(image: &KernelImage, machine: &Machine, here: PhysicalAddress) -> Option<Self> {
        let physical_offset = here.0.wrapping_sub(image.entry().0);
        physical_offset.is_multiple_of(ALIGNMENT).then_some(())?;
        let loaded = |start: PhysicalAddress, length| {
            machine.ram().slice(PhysicalAddress(start.0.wrapping_add(physical_offset)), length).ok()
        };
        let entry = image.segments().find_map(|(start, bytes)| {
            bytes.get(usize::try_from(image.entry().0.checked_sub(start.0)?).ok()?..)?.get(..ENTRY_BYTES)
        })?;
        (loaded(image.entry(), ENTRY_BYTES)? == entry).then_some(())?;

        let own_addresses = KERNEL_MAP..KERNEL_MAP + image.end().0;
        let virtual_offset = image.segments().find_map(|(start, bytes)| {
            let pairs = words(bytes).zip(words(loaded(start, bytes.len())?));
            let pointers = pairs.filter(|(linked, _)| own_addresses.contains(linked));
            pointers.map(|(linked, now)| now.wrapping_sub(linked)).find(|&moved| moved != 0)
        });
        Some(Self { virtual_offset: virtual_offset.unwrap_or(0), physical_offset })
    }

    /// Where a link-time physical address is now.
    pub(crate) fn physical(self, linked: u64) -> u64 {
        linked.wrapping_add(self.physical_offset)
    }
}

fn words(bytes: &[u8]) -> impl Iterator<Item = u64> {
    bytes.as_chunks().0.iter().map(|&word| u64::from_le_bytes(word))
}

/// Whether an instruction differs from the file's only in the addresses that a slide has moved.
///
/// They are 32 bits, or the low half of 64. A distance from the instruction to what does not slide gets smaller.
pub(super) fn is_relocated(original: &[u8], executed: InstructionBytes, offset: u64) -> bool {
    let bytes = executed.as_slice();
    let Some(mut expected) = original.get(..bytes.len()).map(<[u8]>::to_vec) else { return false };
    let mut decoder = Decoder::new(executed.bitness().into(), bytes, DecoderOptions::NONE);
    let instruction = decoder.decode();
    let fields = decoder.get_constant_offsets(&instruction);
    let word = |bytes: &[u8]| bytes.first_chunk().map_or(0, |&word| u32::from_le_bytes(word));
    let offset = word(&offset.to_le_bytes());
    for (at, size) in [
        (fields.displacement_offset(), fields.displacement_size()),
        (fields.immediate_offset(), fields.immediate_size()),
    ] {
        let moved = word(&bytes[at..]).wrapping_sub(word(&expected[at..]));
        if size >= 4 && (moved == offset || moved.wrapping_neg() == offset) {
            expected[at..][..4].copy_from_slice(&bytes[at..][..4]);
        }
    }
    expected == bytes
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn moved_addresses_are_no_patch_and_any_other_change_is() {
        let mut random = fastrand::Rng::with_seed(1);
        let code = |bytes: &[u8]| InstructionBytes::new(bytes, 64);
        for _ in 0..10_000 {
            let offset = random.u32(1..500) << 21;
            // `movq $ADDRESS, %gs:VARIABLE(%rip)`
            let (variable, address) = (random.u32(..), 0x8100_0000 + random.u32(..0x300_0000));
            let encode = |variable: u32, address: u32| {
                [&b"\x65\x48\xc7\x05"[..], &variable.to_le_bytes(), &address.to_le_bytes()].concat()
            };
            let original = encode(variable, address);
            let mut executed = encode(variable.wrapping_sub(offset), address + offset);
            assert!(is_relocated(&original, code(&executed), offset.into()));
            assert!(!is_relocated(&original, code(&executed), 0));
            assert!(!is_relocated(&original[..11], code(&executed), offset.into()));
            executed[[0, 1, 2, 3, 4, 5, 8, 9][random.usize(..8)]] ^= random.u8(1..);
            assert!(!is_relocated(&original, code(&executed), offset.into()));
        }
    }
}
