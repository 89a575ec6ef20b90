//! Finds the accesses in a hot unit that one probe can serve.
//!
//! Registers are followed as an unknown root plus a constant. Accesses with the same roots lie at known
//! distances from each other, so the first of them can probe for all. The wider such a span, the
//! likelier it is to cross a page and fail, so it may only grow with the probes that it saves.

use iced_x86::{Code, Instruction, InstructionInfoFactory, Mnemonic, OpKind, Register};

use super::address::{address_size, gpr_number};
use super::class::{Class, Decoded};
use super::copy::{memory_operand, operand_access};
use super::pointers::written_registers;
use super::{Origin, Request};
use crate::address::PAGE_SIZE;
use crate::cpu::Gpr;
use crate::runtime::layout::{MAX_PROBE, SHARED_PROBES};

const SPAN_PER_ACCESS: i64 = 64;
/// A frame that crosses a page does so every time, which at least is predicted.
const STACK_SPAN_PER_ACCESS: i64 = 192;

/// Which of an instruction's accesses is meant, in the order in which they happen.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Role {
    Operand,
    Stack,
}

#[derive(Debug, Clone, Copy)]
pub(super) enum Share {
    /// Probes `size` bytes, from `offset` after its own address.
    Leader {
        number: usize,
        offset: i32,
        size: u16,
        writes: bool,
    },
    Follower {
        number: usize,
    },
}

pub(super) struct Shares {
    by_access: Vec<Option<Share>>,
    /// Whether a leader comes before that access, and one of its followers after it.
    within: Vec<bool>,
}

fn access_number(index: usize, role: Role) -> usize {
    2 * index + role as usize
}

impl Shares {
    pub(super) fn none() -> Self {
        Self { by_access: Vec::new(), within: Vec::new() }
    }

    pub(super) fn get(&self, index: usize, role: Role) -> Option<Share> {
        self.by_access.get(access_number(index, role)).copied().flatten()
    }

    pub(super) fn is_within(&self, index: usize, role: Role) -> bool {
        self.within.get(access_number(index, role)) == Some(&true)
    }

    pub(super) fn plan(request: &Request, info: &mut InstructionInfoFactory) -> Self {
        let mut planner = Planner {
            registers: std::array::from_fn(|root| Value { root, delta: 0 }),
            roots: 16,
            segment_version: 0,
            origin: request.origin,
            groups: Vec::new(),
        };
        for (index, decoded) in request.path.iter().enumerate() {
            planner.note_accesses(index, decoded, info);
            planner.follow(decoded, info);
        }

        let accesses = 2 * request.path.len();
        let mut shares = Self { by_access: vec![None; accesses], within: vec![false; accesses] };
        let groups = planner.groups.iter().filter(|group| group.accesses.len() > 1);
        for (number, group) in groups.take(SHARED_PROBES).enumerate() {
            let (first, last) = (group.accesses[0], group.accesses[group.accesses.len() - 1]);
            group
                .accesses
                .iter()
                .for_each(|&access| shares.by_access[access] = Some(Share::Follower { number }));
            let (offset, size) = match group.key {
                Key::NearCode { .. } => (0, 1),
                Key::Roots { .. } => {
                    ((group.start - group.first_offset) as i32, (group.end - group.start) as u16)
                }
            };
            shares.by_access[first] = Some(Share::Leader { number, offset, size, writes: group.writes });
            shares.within[first + 1..last].fill(true);
        }
        shares
    }
}

#[derive(Clone, Copy)]
struct Value {
    root: usize,
    delta: i64,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Key {
    /// Relative to the instruction pointer, so the very page is known.
    NearCode {
        page: i64,
    },
    Roots {
        segment: Option<(Register, usize)>,
        base: Option<usize>,
        index: Option<(usize, u32)>,
    },
}

struct Group {
    key: Key,
    first_offset: i64,
    start: i64,
    end: i64,
    writes: bool,
    accesses: Vec<usize>,
}

struct Planner {
    registers: [Value; 16],
    roots: usize,
    segment_version: usize,
    origin: Origin,
    groups: Vec<Group>,
}

impl Planner {
    fn note_accesses(&mut self, index: usize, decoded: &Decoded, info: &mut InstructionInfoFactory) {
        let instruction = &decoded.instruction;
        let has_plain_operand =
            matches!(decoded.class, Class::Copy(_) | Class::Push | Class::IndirectJump | Class::IndirectCall);
        if has_plain_operand
            && instruction.mnemonic() != Mnemonic::Lea
            && let Some(operand) = memory_operand(instruction)
            && let Some((key, offset)) = self.locate(instruction)
        {
            let (_, writes) = operand_access(info.info(instruction).op_access(operand));
            let size = instruction.memory_size().size() as i64;
            self.join(access_number(index, Role::Operand), key, offset..offset + size, writes);
        }

        let (pointer, offset, writes) = match decoded.class {
            Class::Push | Class::PushFlags | Class::Call | Class::IndirectCall => (Gpr::Rsp, -8, true),
            Class::Pop | Class::Return => (Gpr::Rsp, 0, false),
            Class::Leave => (Gpr::Rbp, 0, false),
            _ => return,
        };
        let Value { root, delta } = self.registers[pointer as usize];
        let key = Key::Roots { segment: None, base: Some(root), index: None };
        self.join(access_number(index, Role::Stack), key, delta + offset..delta + offset + 8, writes);
    }

    fn locate(&self, instruction: &Instruction) -> Option<(Key, i64)> {
        let segment = Some(instruction.memory_segment()).filter(|&s| s == Register::FS || s == Register::GS);
        let mut offset = instruction.memory_displacement64().cast_signed();
        if address_size(instruction) != 8 {
            return None;
        }
        if instruction.is_ip_rel_memory_operand() {
            let page = offset.div_euclid(PAGE_SIZE.cast_signed());
            let last = offset + instruction.memory_size().size() as i64 - 1;
            match (segment, self.origin) {
                (None, _) if last.div_euclid(PAGE_SIZE.cast_signed()) == page => {
                    return Some((Key::NearCode { page }, offset));
                }
                (Some(_), Origin::Fixed(start)) => offset = offset.wrapping_add_unsigned(start),
                _ => return None,
            }
        }
        // A leader's probe must still fit a displacement.
        if offset.unsigned_abs() >= (1 << 31) - 2 * MAX_PROBE as u64 {
            return None;
        }
        let value = |register: Register| register.is_gpr().then(|| self.registers[gpr_number(register)]);
        let (base, index) = (value(instruction.memory_base()), value(instruction.memory_index()));
        let scale = instruction.memory_index_scale();
        offset += base.map_or(0, |base| base.delta) + index.map_or(0, |index| index.delta * i64::from(scale));
        let key = Key::Roots {
            segment: segment.map(|segment| (segment, self.segment_version)),
            base: base.map(|base| base.root),
            index: index.map(|index| (index.root, scale)),
        };
        Some((key, offset))
    }

    fn join(&mut self, access: usize, key: Key, bytes: std::ops::Range<i64>, writes: bool) {
        let stack =
            Key::Roots { segment: None, base: Some(self.registers[Gpr::Rsp as usize].root), index: None };
        let per_access = if key == stack { STACK_SPAN_PER_ACCESS } else { SPAN_PER_ACCESS };
        let fits = |group: &&mut Group| {
            let span = group.end.max(bytes.end) - group.start.min(bytes.start);
            let allowed = (per_access * group.accesses.len() as i64).min(MAX_PROBE as i64);
            group.key == key && (span <= allowed || matches!(key, Key::NearCode { .. }))
        };
        match self.groups.iter_mut().rev().find(fits) {
            Some(group) => {
                (group.start, group.end) = (group.start.min(bytes.start), group.end.max(bytes.end));
                group.writes |= writes;
                group.accesses.push(access);
            }
            None => {
                let (start, end) = (bytes.start, bytes.end);
                self.groups.push(Group {
                    key,
                    first_offset: start,
                    start,
                    end,
                    writes,
                    accesses: vec![access],
                });
            }
        }
    }

    /// Applies an instruction to the registers.
    fn follow(&mut self, decoded: &Decoded, info: &mut InstructionInfoFactory) {
        use Code::*;
        let instruction = &decoded.instruction;
        let to = instruction.op0_register();
        let offset = |register, change: i64| {
            let Value { root, delta } = self.registers[gpr_number(register)];
            Value { root, delta: delta + change }
        };
        let is_register = instruction.op0_kind() == OpKind::Register;
        let known = match instruction.code() {
            _ if matches!(decoded.class, Class::Push | Class::PushFlags) => {
                Some((Register::RSP, offset(Register::RSP, -8)))
            }
            _ if decoded.class == Class::Pop && to != Register::RSP => {
                Some((Register::RSP, offset(Register::RSP, 8)))
            }
            Leaveq => Some((Register::RSP, offset(Register::RBP, 8))),
            Mov_r64_rm64 | Mov_rm64_r64 if memory_operand(instruction).is_none() => {
                Some((to, offset(instruction.op1_register(), 0)))
            }
            Add_rm64_imm8 | Add_rm64_imm32 | Add_RAX_imm32 if is_register => {
                Some((to, offset(to, instruction.immediate(1).cast_signed())))
            }
            Sub_rm64_imm8 | Sub_rm64_imm32 | Sub_RAX_imm32 if is_register => {
                Some((to, offset(to, -instruction.immediate(1).cast_signed())))
            }
            Inc_rm64 if is_register => Some((to, offset(to, 1))),
            Dec_rm64 if is_register => Some((to, offset(to, -1))),
            Lea_r64_m
                if instruction.memory_base().is_gpr64() && instruction.memory_index() == Register::None =>
            {
                Some((
                    to,
                    offset(instruction.memory_base(), instruction.memory_displacement64().cast_signed()),
                ))
            }
            _ => None,
        };
        let written = written_registers(info, instruction);
        for number in (0..16).filter(|number| written >> number & 1 != 0) {
            self.registers[number] = Value { root: self.roots, delta: 0 };
            self.roots += 1;
        }
        if let Some((register, value)) = known {
            self.registers[gpr_number(register)] = value;
        }
        self.segment_version += usize::from(matches!(decoded.class, Class::SwapGs | Class::WriteSegmentBase));
    }
}
