//! A case of one instruction, with registers and memory set so that it mostly has something to work on.

use fastrand::Rng;
use iced_x86::{
    Code, ConstantOffsets, FlowControl, InstructionInfoFactory, Mnemonic, OpKind, Register, UsedMemory,
};

use super::values::{self, one_in, pick};
use super::*;
use crate::support::END;

const RAX: usize = 0;
const RCX: usize = 1;
const RDX: usize = 2;
const RSP: usize = 4;
const RBP: usize = 5;
const RSI: usize = 6;
const RDI: usize = 7;
/// The instruction's place in its code. There is an [`END`] after it, and one at either end.
const START: usize = 32;
const LAST_END: usize = 80;

pub(crate) fn case(rng: &mut Rng, form: Code, bits: u32) -> Case {
    std::iter::repeat_with(|| candidate(rng, form, bits)).find(stays_clear_of_this_process).unwrap()
}

/// An address that was cut to 32 bits may be anywhere there, and machines keep memory below 2 GiB.
fn stays_clear_of_this_process(case: &Case) -> bool {
    let instruction = case.instruction_at(case.registers.ip).unwrap();
    let is_safe = |address: u64| !(ARENAS[0] + 0x1000_0000..0x9000_0000).contains(&case.cut(address));
    let address =
        |used: &UsedMemory| used.virtual_address(0, |register, _, _| Some(value(&case.registers, register)));
    let in_address = [instruction.memory_base(), instruction.memory_index()].map(Register::full_register);
    InstructionInfoFactory::new().info(&instruction).used_memory().iter().filter_map(address).all(is_safe)
        && operand_address(case).is_none_or(is_safe)
        && !(has_bit_offset(&instruction) && in_address.contains(&instruction.op1_register().full_register()))
}

fn has_bit_offset(instruction: &Instruction) -> bool {
    matches!(instruction.mnemonic(), Mnemonic::Bt | Mnemonic::Bts | Mnemonic::Btr | Mnemonic::Btc)
        && instruction.op1_kind() == OpKind::Register
}

fn candidate(rng: &mut Rng, form: Code, bits: u32) -> Case {
    let bytes = forms::encode(rng, form, bits);
    let mut code = vec![0xcc; LAST_END + END.len() + 1];
    for (at, part) in [(0, &END[..]), (START, &bytes), (START + bytes.len(), &END), (LAST_END, &END)] {
        code[at..][..part.len()].copy_from_slice(part);
    }
    let start = if one_in(rng, 6) { PAGE - rng.u64(..=15) } else { rng.u64(START as u64..2 * PAGE) };
    let mut decoder = Decoder::new(bits, &bytes, 0);
    let instruction = decoder.decode();
    let offsets = decoder.get_constant_offsets(&instruction);
    let narrow = bits == 32 || bytes.iter().take(2).any(|&byte| byte == 0x67);
    let arena = if narrow { ARENAS[0] } else { pick(rng, &ARENAS) };
    let mut registers = values::registers(rng, arena + start);
    // With a wild stack pointer, no code runs in the host's MMU.
    if !one_in(rng, 16) {
        registers.gprs[RSP] = arena + rng.u64(STACK);
    }
    let case =
        Case { bits, origin: start - START as u64, code, registers, memory: values::memory(rng), skips: 0 };
    let mut builder = Builder { rng, case, instruction, offsets, arena };
    builder.aim_implicit_operands();
    builder.aim_explicit_operand();
    builder.supply_values();
    for number in 0..8 {
        builder.case.registers.gprs[number] = builder.case.cut(builder.case.registers.gprs[number]);
    }
    builder.case
}

/// The address of the instruction's explicit memory operand.
pub(crate) fn operand_address(case: &Case) -> Option<u64> {
    let instruction = case.instruction_at(case.registers.ip)?;
    let operand = instruction.op_kinds().position(|kind| kind == OpKind::Memory)?;
    let value = |register, _, _| Some(value(&case.registers, register));
    instruction.virtual_address(operand as u32, 0, value).map(|address| case.cut(address))
}

pub(crate) fn value(registers: &Registers, register: Register) -> u64 {
    match register {
        Register::FS => registers.fs,
        Register::GS => registers.gs,
        _ if register.is_gpr() => {
            registers.gprs[register.full_register().number()] & u64::MAX >> (64 - 8 * register.size())
        }
        _ => 0,
    }
}

struct Builder<'a> {
    rng: &'a mut Rng,
    case: Case,
    instruction: Instruction,
    offsets: ConstantOffsets,
    arena: u64,
}

impl Builder<'_> {
    fn address(&mut self, size: usize) -> u64 {
        values::address(self.rng, self.arena, size.max(1) as u64)
    }

    fn segment_base(&self) -> u64 {
        value(&self.case.registers, self.instruction.memory_segment())
    }

    /// Sets the low `size` bytes, and leaves the rest random.
    fn set(&mut self, number: usize, size: usize, value: u64) {
        let mask = u64::MAX >> (64 - 8 * size);
        self.case.registers.gprs[number] = self.rng.u64(..) & !mask | value & mask;
    }

    fn patch(&mut self, offset: usize, size: usize, value: u64) {
        self.case.code[START + offset..][..size].copy_from_slice(&value.to_le_bytes()[..size]);
    }

    fn aim_implicit_operands(&mut self) {
        let instruction = self.instruction;
        if instruction.is_stack_instruction() {
            self.case.registers.gprs[RSP] = self.address(8).wrapping_add(self.rng.u64(..2) * 8);
            self.case.registers.gprs[RBP] = self.address(8);
        }
        let size = instruction.memory_size().size();
        let source = self.address(size * 4);
        let nearby = source.wrapping_add_signed(self.rng.i64(-20..20));
        let destination = if one_in(self.rng, 3) { nearby } else { self.address(size * 4) };
        for kind in instruction.op_kinds() {
            let (number, width, address) = match kind {
                OpKind::MemorySegRSI => (RSI, 8, source.wrapping_sub(self.segment_base())),
                OpKind::MemorySegESI => (RSI, 4, source.wrapping_sub(self.segment_base())),
                OpKind::MemorySegRDI => (RDI, 8, destination.wrapping_sub(self.segment_base())),
                OpKind::MemorySegEDI => (RDI, 4, destination.wrapping_sub(self.segment_base())),
                OpKind::MemoryESRDI => (RDI, 8, destination),
                OpKind::MemoryESEDI => (RDI, 4, destination),
                _ => continue,
            };
            self.set(number, width, address);
            let most = pick(self.rng, &[2, 10, 70, 5000]);
            let count = self.rng.u64(..most);
            self.set(RCX, width, count);
        }
        if instruction.is_string_instruction() && self.rng.bool() {
            // Long runs of equal elements.
            self.case.memory.iter_mut().for_each(|byte| *byte = u8::from(*byte == 0x55));
            self.case.registers.gprs[RAX] = 0;
        }
        if instruction.is_loop() || instruction.is_loopcc() || instruction.is_jcx_short() {
            let (width, count) = (pick(self.rng, &[4, 8]), self.rng.u64(..3));
            self.set(RCX, width, count);
        }
    }

    fn aim_explicit_operand(&mut self) {
        let instruction = self.instruction;
        if !instruction.op_kinds().any(|kind| kind == OpKind::Memory) {
            return;
        }
        let size = if is_xsave(&instruction) { XSAVE_BYTES } else { instruction.memory_size().size() };
        let (base, index) = (instruction.memory_base(), instruction.memory_index());
        let only_displacement = base == Register::None && !index.is_gpr();
        if only_displacement && self.offsets.displacement_size() < 8 {
            self.arena = ARENAS[0];
        }
        let mut target = self.address(size).wrapping_sub(self.segment_base());
        if has_bit_offset(&instruction) {
            let (bit, register) = (self.rng.i64(-30_000..30_000), instruction.op1_register());
            self.set(register.number(), register.size(), bit.cast_unsigned());
            target = target.wrapping_add_signed(-bit.div_euclid(8 * size as i64) * size as i64);
        }
        if let Some(wide) = instruction.vsib() {
            self.choose_vector_indices(index.number(), if wide { 8 } else { 4 });
        }
        let scale = u64::from(instruction.memory_index_scale());
        let rest = target.wrapping_sub(instruction.memory_displacement64());
        if instruction.is_ip_rel_memory_operand() || only_displacement {
            let next = if only_displacement { 0 } else { self.case.registers.ip + instruction.len() as u64 };
            let (offset, size) = (self.offsets.displacement_offset(), self.offsets.displacement_size());
            self.patch(offset, size, target.wrapping_sub(next));
        } else if base == Register::None || base == index {
            let factor = scale + u64::from(base == index);
            self.set(
                index.number(),
                index.size(),
                (rest.cast_signed() / factor.cast_signed()).cast_unsigned(),
            );
        } else {
            let scaled = value(&self.case.registers, index).wrapping_mul(scale);
            self.set(base.number(), base.size(), rest.wrapping_sub(scaled));
        }
    }

    fn choose_vector_indices(&mut self, register: usize, width: usize) {
        for half in [160, 576] {
            for element in self.case.registers.xsave[half + 16 * register..][..16].chunks_mut(width) {
                element.copy_from_slice(&self.rng.i64(-30..30).to_le_bytes()[..width]);
            }
        }
    }

    fn supply_values(&mut self) {
        use Mnemonic::*;
        let instruction = self.instruction;
        let operand = operand_address(&self.case).unwrap_or(0);
        let stack = self.case.registers.gprs[RSP];
        let landing = self.case.registers.ip - START as u64 + pick(self.rng, &[0, LAST_END as u64]);
        let other_arena = if self.case.bits == 64 { landing ^ ARENAS[0] ^ ARENAS[1] } else { landing };
        let unfetchable = pick(self.rng, &[self.arena + CODE.end, self.arena + DATA.start, 1 << 62]);
        let target = pick(self.rng, &[landing, landing, other_arena, unfetchable]);
        if is_xsave(&instruction) {
            // The host has further components.
            let components = self.rng.u64(..8);
            self.set(RAX, 4, components);
            self.set(RDX, 4, 0);
        }
        let Case { registers, memory, .. } = &mut self.case;
        match (instruction.mnemonic(), instruction.flow_control()) {
            (_, FlowControl::Return) => poke(memory, stack, &target.to_le_bytes()),
            (_, FlowControl::IndirectBranch | FlowControl::IndirectCall) => match instruction.op0_kind() {
                OpKind::Register => registers.gprs[instruction.op0_register().number()] = target,
                _ => poke(memory, operand, &target.to_le_bytes()),
            },
            _ if matches!(instruction.op0_kind(), OpKind::NearBranch32 | OpKind::NearBranch64) => {
                let distance = landing.wrapping_sub(registers.ip + instruction.len() as u64);
                self.patch(self.offsets.immediate_offset(), self.offsets.immediate_size(), distance);
            }
            (Popf | Popfd | Popfq, _) => {
                let flags = self.rng.u64(..) & !(flag::TRAP | flag::ALIGNMENT_CHECK);
                poke(memory, stack, &flags.to_le_bytes());
            }
            (Ldmxcsr | Vldmxcsr, _) => {
                let reserved = u32::from(one_in(self.rng, 6)) << 20;
                poke(memory, operand, &(values::mxcsr(self.rng) | reserved).to_le_bytes());
            }
            (Fxrstor | Fxrstor64 | Xrstor | Xrstor64, _) => {
                let mut area = values::xsave_area(self.rng);
                area[512] = self.rng.u8(..8);
                if one_in(self.rng, 6) {
                    area[pick(self.rng, &[27, 518, 521, 530])] = 0x10;
                }
                poke(memory, operand, &area);
            }
            (Cmpxchg, _) if self.rng.bool() => poke(memory, operand, &registers.gprs[RAX].to_le_bytes()),
            (Cmpxchg8b | Cmpxchg16b, _) if self.rng.bool() => {
                let half = instruction.memory_size().size() / 2;
                poke(memory, operand, &registers.gprs[RAX].to_le_bytes());
                poke(memory, operand.wrapping_add(half as u64), &registers.gprs[RDX].to_le_bytes());
            }
            (Bound, _) if self.rng.bool() => {
                let index = value(registers, instruction.op0_register());
                poke(memory, operand, &index.wrapping_sub(self.rng.u64(..2)).to_le_bytes());
                poke(memory, operand + instruction.op0_register().size() as u64, &index.to_le_bytes());
            }
            (Div | Idiv, _) if self.rng.bool() => registers.gprs[RDX] = 0,
            _ => {}
        }
    }
}

fn is_xsave(instruction: &Instruction) -> bool {
    matches!(
        instruction.mnemonic(),
        Mnemonic::Xsave | Mnemonic::Xsave64 | Mnemonic::Xrstor | Mnemonic::Xrstor64
    )
}
