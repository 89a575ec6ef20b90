//! What a record's words mean.

use std::sync::Arc;

use iced_x86::{Instruction, InstructionInfoFactory, InstructionInfoOptions, OpAccess, OpKind, Register};

use super::HEADER_WORDS;
use crate::address::PAGE_SIZE;
use crate::counts::{CodeLabel, InstructionBytes};
use crate::cpu::Ring;

/// What is logged besides the instructions and where they jump.
#[derive(Debug, Clone, Copy, Default)]
pub struct Detail {
    pub accesses: bool,
    /// The physical addresses of the accesses. Code that logs them cannot use the host's MMU.
    pub physical: bool,
    /// Those of the accesses. It takes `physical`.
    pub values: bool,
    /// Before an instruction with a memory operand: its base and segment, RSP and RBP.
    pub address_registers: bool,
    /// The general and vector registers that an instruction names, before it and if written after it.
    pub operand_registers: bool,
}

/// The instructions of a page that are to be logged, by where they start. Others may be too.
#[derive(Clone)]
pub struct Offsets(Arc<[bool; PAGE_SIZE as usize]>);

impl Offsets {
    /// `None` if there are none.
    pub fn new(has: impl FnMut(usize) -> bool) -> Option<Self> {
        Some(Self(Arc::new(std::array::from_fn(has)))).filter(|offsets| offsets.0.contains(&true))
    }

    pub(crate) fn has(&self, offset: u16) -> bool {
        self.0[usize::from(offset)]
    }
}

#[derive(Debug, Clone, Copy)]
pub struct LoggedInstruction {
    /// In its page.
    pub offset: u16,
    pub bytes: InstructionBytes,
    /// Whether the path goes on at this jump's target.
    pub taken: bool,
    /// How many words, accesses and registers there are up to and including its own.
    pub(crate) words: u16,
    pub(crate) accesses: u16,
    pub(crate) registers: u16,
}

/// An [access](super::Access) that an instruction makes whenever it completes.
#[derive(Clone, Copy)]
pub struct AccessSlot {
    pub instruction: u8,
    pub size: u8,
    pub is_write: bool,
    pub rewrites: bool,
    /// The [word](super::Ran::word) with its address.
    pub address: u16,
    pub(crate) host_address: Option<u16>,
    pub(crate) value: Option<u16>,
}

#[derive(Clone, Copy)]
pub(crate) struct RegisterSlot {
    /// A whole register. FS and GS stand for their bases.
    pub(crate) register: Register,
    pub(crate) is_after: bool,
    pub(crate) word: u16,
}

/// Instructions in one page that run one after the other, unless a jump turns off.
pub struct LoggedPath {
    pub label: CodeLabel,
    pub ring: Ring,
    pub instructions: Vec<LoggedInstruction>,
    /// In order. A record may have [others](super::Ran::other_accesses).
    pub accesses: Vec<AccessSlot>,
    pub(crate) number: u32,
    pub(crate) registers: Vec<RegisterSlot>,
    /// The stack pointer after the last instruction, and where it has gone.
    pub(crate) stack: Option<u16>,
    pub(crate) target: Option<u16>,
    pub(crate) words: u16,
}

impl LoggedPath {
    pub(crate) fn new(number: u32, label: CodeLabel, ring: Ring) -> Self {
        let (instructions, accesses, registers, stack, target) = Default::default();
        Self { label, ring, instructions, number, accesses, registers, stack, target, words: HEADER_WORDS }
    }

    /// Returns the first word.
    pub(crate) fn reserve(&mut self, bytes: usize) -> u16 {
        let first = self.words;
        self.words += bytes.div_ceil(8) as u16;
        first
    }

    pub(crate) fn add_register(&mut self, register: Register, is_after: bool) -> RegisterSlot {
        let slot = RegisterSlot { register, is_after, word: self.reserve(register_bytes(register)) };
        self.registers.push(slot);
        slot
    }

    /// All that has been reserved since the last one is this one's.
    pub(crate) fn end_instruction(&mut self, offset: u16, bytes: InstructionBytes, taken: bool) {
        let own_words = self.words - self.words_of(self.instructions.len());
        assert!(
            usize::from(own_words + HEADER_WORDS) <= super::INSTRUCTION_WORDS,
            "the log has no more room"
        );
        let (accesses, registers) = (self.accesses.len() as u16, self.registers.len() as u16);
        self.instructions.push(LoggedInstruction {
            offset,
            bytes,
            taken,
            words: self.words,
            accesses,
            registers,
        });
    }

    /// The length of a record in which that many instructions have completed.
    #[inline]
    pub(crate) fn words_of(&self, len: usize) -> u16 {
        len.checked_sub(1).map_or(HEADER_WORDS, |last| self.instructions[last].words)
    }
}

#[inline]
pub(crate) fn register_bytes(register: Register) -> usize {
    if register.is_vector_register() { 32 } else { 8 }
}

impl Detail {
    /// The whole registers to log before an instruction, and those after it.
    pub(crate) fn registers(
        self,
        instruction: &Instruction,
        info: &mut InstructionInfoFactory,
    ) -> [Vec<Register>; 2] {
        let (mut before, mut after) = (Vec::new(), Vec::new());
        let has_operand = instruction.op_kinds().any(|kind| kind == OpKind::Memory);
        if self.address_registers && (has_operand || instruction.is_string_instruction()) {
            let own = [instruction.memory_base(), instruction.segment_prefix()];
            let own = own.into_iter().filter(|&it| it.is_gpr() || matches!(it, Register::FS | Register::GS));
            before.extend(own.chain([Register::RSP, Register::RBP]).map(Register::full_register));
        }
        if self.operand_registers {
            let options = InstructionInfoOptions::NO_MEMORY_USAGE | InstructionInfoOptions::NO_REGISTER_USAGE;
            let info = info.info_options(instruction, options);
            for operand in 0..instruction.op_count() {
                let register = instruction.op_register(operand);
                if register.is_gpr() || register.is_vector_register() && register.number() < 16 {
                    let access = info.op_access(operand);
                    before.extend((access != OpAccess::Write).then_some(register.full_register()));
                    let is_written = !matches!(access, OpAccess::Read | OpAccess::CondRead | OpAccess::None);
                    after.extend(is_written.then_some(register.full_register()));
                }
            }
        }
        [before, after].map(|mut registers| {
            registers.sort_unstable();
            registers.dedup();
            registers
        })
    }
}
