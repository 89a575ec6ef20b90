//! The file's instructions, with the addresses that a kernel module gets only when it is loaded.

use std::ops::Range;

use iced_x86::{Decoder, DecoderOptions, Instruction, OpKind, Register};

use super::sums::{Sum, Unknown};
use crate::data::image::Image;

/// A displacement this large is an address, which differs where the kernel was moved.
const LARGE: u64 = 1 << 24;

/// Each field is `None` if it is the address of something in another module.
pub(crate) struct Decoded {
    pub(crate) instruction: Instruction,
    /// Relative to no instruction.
    pub(super) displacement: Option<Sum>,
    pub(super) immediate: Option<i64>,
    pub(super) branch_target: Option<u64>,
    is_relocated: bool,
}

pub(super) fn decode(image: &Image, range: &Range<u64>) -> Option<Vec<Decoded>> {
    let mut decoder = Decoder::with_ip(64, image.bytes(range)?, range.start, DecoderOptions::NONE);
    let mut all = Vec::new();
    while decoder.can_decode() {
        let instruction = decoder.decode();
        let fields = decoder.get_constant_offsets(&instruction);
        let relocated = |offset: usize| {
            let address = instruction.ip().wrapping_add(offset as u64);
            let relocation =
                (image.layout.is_relocatable && offset > 0).then(|| image.relocation(address))??;
            let rest = if relocation.is_relative { instruction.next_ip().wrapping_sub(address) } else { 0 };
            Some(relocation.target.map(|target| target.wrapping_add(rest)))
        };
        let (displacement, immediate) =
            (relocated(fields.displacement_offset()), relocated(fields.immediate_offset()));
        let is_biased = image.is_position_independent && instruction.is_ip_rel_memory_operand();
        let origin = if is_biased { Unknown::Bias.into() } else { Sum::default() };
        let own_immediate =
            (0..instruction.op_count()).find_map(|operand| instruction.try_immediate(operand).ok());
        let own_target =
            (instruction.op0_kind() == OpKind::NearBranch64).then(|| instruction.near_branch64());
        all.push(Decoded {
            instruction,
            is_relocated: displacement.is_some(),
            displacement: displacement
                .unwrap_or(Some(instruction.memory_displacement64()))
                .map(|number| origin.offset(number.cast_signed())),
            immediate: own_immediate.and_then(|own| immediate.unwrap_or(Some(own))).map(u64::cast_signed),
            branch_target: own_target.and_then(|own| immediate.unwrap_or(Some(own))),
        });
    }
    Some(all)
}

impl Decoded {
    pub(crate) fn has_memory_operand(&self) -> bool {
        self.instruction.op_kinds().any(|kind| kind == OpKind::Memory)
    }

    /// Whether `bytes` are this instruction but for addresses and a `lock` prefix, which the kernel takes
    /// off while it has one CPU.
    pub(crate) fn ran_as(&self, bytes: &[u8], image: &Image) -> bool {
        let ours = &self.instruction;
        let mut ran = Decoder::with_ip(64, bytes, ours.ip(), DecoderOptions::NONE).decode();
        if ours.has_lock_prefix() && ran.segment_prefix() == Register::DS {
            ran.set_has_lock_prefix(true);
            ran.set_segment_prefix(ours.segment_prefix());
        }
        let is_address =
            |number: u64| !image.is_position_independent && number.cast_signed().unsigned_abs() >= LARGE;
        if self.is_relocated || ours.is_ip_rel_memory_operand() || is_address(ours.memory_displacement64()) {
            ran.set_memory_displacement64(ours.memory_displacement64());
        }
        for operand in 0..ours.op_count() {
            if let Ok(immediate) = ours.try_immediate(operand)
                && (is_address(immediate) || image.layout.is_relocatable && immediate == 0)
                && ran.op_kind(operand) == ours.op_kind(operand)
            {
                let _ = ran.try_set_immediate_u64(operand, immediate);
            }
        }
        !ran.is_invalid() && ran.len() == ours.len() && ran == *ours
    }
}
