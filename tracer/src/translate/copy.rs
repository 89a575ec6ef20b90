//! Instructions that the host runs itself, once their operands are renamed.

use iced_x86::{
    Code, EncodingKind, Instruction, InstructionInfoOptions, Mnemonic, OpAccess, OpKind, Register,
};

use super::Emitter;
use super::access::Spare;
use super::address::{Address, gpr_number, has_short_address};
use super::operand::{A, B, Mem, Operand, Reg, STACK, host_register};
use super::overflow::depends_on_overflow;
use super::share::Role;
use super::sites::Access;
use crate::cpu::allow_list::{CopyRule, ExecutionUnit};

/// No instruction that needs one of these also uses it implicitly. The first four need no REX prefix.
const BORROWABLE: [Reg; 5] = [Reg(6), Reg(7), Reg(5), Reg(3), Reg(8)];
const MAX_OPERANDS: usize = 4;

pub(super) fn memory_operand(instruction: &Instruction) -> Option<u32> {
    (0..instruction.op_count()).find(|&operand| instruction.op_kind(operand) == OpKind::Memory)
}

/// Whether it reads, and whether it may write.
pub(super) fn operand_access(access: OpAccess) -> (bool, bool) {
    match access {
        OpAccess::Write | OpAccess::CondWrite => (false, true),
        OpAccess::ReadWrite | OpAccess::ReadCondWrite => (true, true),
        _ => (true, false),
    }
}

fn gpr_operands(instruction: &Instruction) -> impl Iterator<Item = (u32, Register)> + use<> {
    let instruction = *instruction;
    let operands = 0..instruction.op_count();
    operands.map(move |operand| (operand, instruction.op_register(operand))).filter(|(_, r)| r.is_gpr())
}

fn is_high_byte(register: Register) -> bool {
    (Register::AH..=Register::BH).contains(&register)
}

/// The part of a host register that is as wide as `like`.
fn resized(Reg(number): Reg, like: Register) -> Register {
    let number = u32::from(number);
    match like.size() {
        1 if number < 4 => Register::AL + number,
        1 => Register::SPL + (number - 4),
        2 => Register::AX + number,
        4 => Register::EAX + number,
        _ => Register::RAX + number,
    }
}

fn requires_alignment(instruction: &Instruction) -> bool {
    use Mnemonic::*;
    match instruction.mnemonic() {
        Vmovaps | Vmovapd | Vmovdqa | Vmovntps | Vmovntpd | Vmovntdq | Vmovntdqa => true,
        Movups | Movupd | Movdqu | Lddqu => false,
        Pcmpestri | Pcmpestri64 | Pcmpestrm | Pcmpestrm64 | Pcmpistri | Pcmpistrm => false,
        _ => instruction.encoding() == EncodingKind::Legacy && instruction.memory_size().size() == 16,
    }
}

/// The form that takes any memory operand, for a `mov` that has only an absolute one.
fn general_form(code: Code) -> Code {
    use Code::*;
    match code {
        Mov_AL_moffs8 => Mov_r8_rm8,
        Mov_AX_moffs16 => Mov_r16_rm16,
        Mov_EAX_moffs32 => Mov_r32_rm32,
        Mov_RAX_moffs64 => Mov_r64_rm64,
        Mov_moffs8_AL => Mov_rm8_r8,
        Mov_moffs16_AX => Mov_rm16_r16,
        Mov_moffs32_EAX => Mov_rm32_r32,
        Mov_moffs64_RAX => Mov_rm64_r64,
        other => other,
    }
}

/// A guest register that is in another host register for the length of one instruction.
#[derive(Clone, Copy)]
struct StandIn {
    home: Operand,
    host: Reg,
    is_read: bool,
    is_written: bool,
}

impl Emitter<'_> {
    fn operand_accesses(&mut self, instruction: &Instruction) -> [OpAccess; MAX_OPERANDS] {
        let options = InstructionInfoOptions::NO_MEMORY_USAGE | InstructionInfoOptions::NO_REGISTER_USAGE;
        let info = self.info.info_options(instruction, options);
        let mut accesses = std::array::from_fn(|operand| info.op_access(operand as u32));
        // Writes that keep some or all of the old value.
        let keeps = matches!(instruction.mnemonic(), Mnemonic::Bsf | Mnemonic::Bsr);
        for (operand, register) in gpr_operands(instruction) {
            let access = &mut accesses[operand as usize];
            if *access == OpAccess::CondWrite
                || (*access == OpAccess::Write && (keeps || register.size() < 4))
            {
                *access = OpAccess::ReadWrite;
            }
        }
        accesses
    }

    pub(super) fn copy(&mut self, instruction: &Instruction, rule: CopyRule) {
        self.need_unit(rule.unit);
        let may_trap = rule.unit != ExecutionUnit::Integer
            || matches!(instruction.mnemonic(), Mnemonic::Div | Mnemonic::Idiv | Mnemonic::Cmpxchg16b);
        match memory_operand(instruction) {
            None => self.copy_with_registers(instruction, may_trap),
            Some(_) if instruction.mnemonic() == Mnemonic::Lea => self.copy_lea(instruction),
            Some(_) if instruction.mnemonic() == Mnemonic::Xchg => self.exchange(instruction),
            Some(operand) => self.copy_with_memory(instruction, operand, may_trap),
        }
        if rule.unit == ExecutionUnit::X87 && !rule.x87_control {
            self.note_x87_instruction(instruction);
        }
    }

    /// Most instructions need no change, and so no encoder. Redundant prefixes are left to that, since they
    /// may mean something on the host.
    fn try_verbatim(&mut self, instruction: &Instruction, may_trap: bool) -> bool {
        let bytes = self.request.path[self.index].bytes;
        let opcode = bytes.as_slice()[usize::from(bytes.as_slice()[0] & 0xf0 == 0x40)];
        let is_prefix =
            matches!(opcode, 0x26 | 0x2e | 0x36 | 0x3e | 0x40..=0x4f | 0x64..=0x67 | 0xf0 | 0xf2 | 0xf3);
        let stays = |register| host_register(gpr_number(register)) == Some(Reg(gpr_number(register) as u8));
        let is_verbatim =
            !is_prefix && !may_trap && gpr_operands(instruction).all(|(_, register)| stays(register));
        if is_verbatim {
            self.restore_overflow_for(instruction);
            self.asm.bytes(bytes.as_slice());
            self.note_flags_of(instruction);
        }
        is_verbatim
    }

    fn copy_with_registers(&mut self, instruction: &Instruction, may_trap: bool) {
        if self.try_verbatim(instruction, may_trap) {
            return;
        }
        if !matches!(instruction.code(), Code::Mov_r64_rm64 | Code::Mov_rm64_r64) {
            return self.emit_renamed(instruction, None, may_trap);
        }
        match (self.guest(instruction.op0_register()), self.guest(instruction.op1_register())) {
            (Operand::Reg(to), from) => self.asm.load(to, from),
            (to, Operand::Reg(from)) => self.asm.store(to, from),
            (to, from) => {
                self.asm.load(B, from);
                self.asm.store(to, B);
            }
        }
    }

    fn copy_lea(&mut self, instruction: &Instruction) {
        // Cutting the address is needless if the result is cut anyway.
        let address = match instruction.code() {
            Code::Lea_r64_m => self.effective_address(instruction),
            _ => self.offset_of_operand(instruction),
        };
        if let (Code::Lea_r64_m, Operand::Reg(to), None) =
            (instruction.code(), self.guest(instruction.op0_register()), address.index)
        {
            let memory = self.host_form(address, if instruction.is_ip_rel_memory_operand() { to } else { B });
            return self.asm.lea(to, memory);
        }
        let memory = if self.needs_spare(instruction) {
            self.load_address(A, address);
            Mem::at(A, 0)
        } else {
            self.host_form(address, B)
        };
        self.emit_renamed(instruction, Some(memory), false);
    }

    /// Whether a guest register may be out of its place while the instruction accesses memory.
    pub(super) fn may_borrow_register(&self, instruction: &Instruction) -> bool {
        let spilled = gpr_operands(instruction).filter(|&(_, r)| matches!(self.guest(r), Operand::Mem(_)));
        spilled.count() > 1 || gpr_operands(instruction).any(|(_, register)| is_high_byte(register))
    }

    /// Whether the second scratch register is in use before the instruction has read its operands.
    fn needs_spare(&mut self, instruction: &Instruction) -> bool {
        let mut spilled =
            gpr_operands(instruction).filter(|&(_, r)| matches!(self.guest(r), Operand::Mem(_)));
        match (spilled.next(), spilled.next()) {
            (None, _) => gpr_operands(instruction).any(|(_, register)| is_high_byte(register)),
            (Some((operand, _)), None) => {
                self.operand_accesses(instruction)[operand as usize] != OpAccess::Write
            }
            _ => true,
        }
    }

    fn copy_with_memory(&mut self, instruction: &Instruction, operand: u32, may_trap: bool) {
        let (reads, writes) = operand_access(self.operand_accesses(instruction)[operand as usize]);
        let aligned = requires_alignment(instruction);
        let address = self.linear_address(instruction);
        let access = Access { reads, writes, aligned, ..Access::to_operand(instruction) };
        let spare = Spare::needed_if(self.needs_spare(instruction) || depends_on_overflow(instruction));
        let memory = self.access(Role::Operand, address, access, spare);
        self.emit_renamed(instruction, Some(memory), may_trap);
    }

    /// The host's own `xchg` would lock the bus.
    fn exchange(&mut self, instruction: &Instruction) {
        let (store, load) = match instruction.code() {
            Code::Xchg_rm8_r8 => (Code::Mov_rm8_r8, Code::Mov_r8_rm8),
            Code::Xchg_rm16_r16 => (Code::Mov_rm16_r16, Code::Mov_r16_rm16),
            Code::Xchg_rm32_r32 => (Code::Mov_rm32_r32, Code::Mov_r32_rm32),
            _ => (Code::Mov_rm64_r64, Code::Mov_r64_rm64),
        };
        let access = Access { writes: true, ..Access::to_operand(instruction) };
        let address = self.linear_address(instruction);
        let memory = self.access(Role::Operand, address, access, Spare::Needed);
        let old = Mem::low(self.places.value());
        self.asm.load_unsigned(B, memory, access.size.into());
        self.asm.store(old, B);

        let mut part = *instruction;
        part.set_code(store);
        self.emit_renamed(&part, Some(memory), false);
        part.set_code(load);
        part.set_op0_kind(OpKind::Register);
        part.set_op0_register(instruction.op1_register());
        part.set_op1_kind(OpKind::Memory);
        part.set_op1_register(Register::None);
        self.emit_renamed(&part, Some(old), false);
    }

    /// Probes the word that has the bit, and gives the host a base from which it reaches that word.
    pub(super) fn bit_string(&mut self, instruction: &Instruction) {
        let access =
            Access { writes: instruction.mnemonic() != Mnemonic::Bt, ..Access::to_operand(instruction) };
        let (size, words) = (access.size as u8, Mem::low(self.places.value()));
        self.asm.load_signed(B, self.guest(instruction.op1_register()), size.into());
        self.asm.load_constant(A, (8 * size).ilog2().into());
        self.asm.shift_right_signed(B, B, A);
        self.asm.store(words, B);

        let start = self.offset_of_operand(instruction);
        self.load_address(A, start);
        self.asm.load(B, words);
        self.asm.lea(A, Mem::at(A, 0).indexed(B, size));
        if has_short_address(instruction) {
            self.asm.load_unsigned(A, A, 4);
        }
        let word =
            Address { segment: self.segment_base(instruction.memory_segment()), ..self.set_aside_address() };
        let memory = self.access(Role::Operand, word, access, Spare::Unneeded);
        self.asm.lea(A, memory);
        self.asm.load(B, words);
        self.asm.not(B);
        self.asm.lea(A, Mem::at(A, size.into()).indexed(B, size));
        self.emit_renamed(instruction, Some(Mem::at(A, 0)), false);
    }

    /// Emits a guest instruction with its registers where they are on the host. `memory` may use the
    /// second scratch register only if the instruction has no need of a spare.
    fn emit_renamed(&mut self, guest: &Instruction, mut memory: Option<Mem>, may_trap: bool) {
        self.restore_overflow_for(guest);
        let mut host = *guest;
        host.set_code(general_form(guest.code()));
        host.set_has_lock_prefix(false);
        host.set_segment_prefix(Register::None);

        // AH and its kin cannot be encoded beside a register that needs a REX prefix.
        let has_high_byte = gpr_operands(guest).any(|(_, register)| is_high_byte(register));
        let in_use = |emitter: &Self, candidate: Reg| {
            memory.is_some_and(|memory| memory.uses(candidate))
                || gpr_operands(guest).any(|(_, register)| emitter.guest(register) == candidate.into())
        };
        let borrowable = BORROWABLE.into_iter().find(|&candidate| !in_use(self, candidate));
        let scratch = [Some(B), Some(A).filter(|_| memory.is_none())].map(|r| r.filter(|_| !has_high_byte));
        let mut free = scratch.into_iter().chain([borrowable]).flatten();
        let mut take = || free.next().expect("no instruction has that many operands");

        let mut stand_ins = [None::<StandIn>; 3];
        let mut accesses = None;
        for (operand, register) in gpr_operands(guest).filter(|&(_, register)| !is_high_byte(register)) {
            let place =
                match self.guest(register) {
                    Operand::Reg(same) if usize::from(same.0) == gpr_number(register) => continue,
                    Operand::Reg(STACK) if !has_high_byte => STACK,
                    home => {
                        let access =
                            accesses.get_or_insert_with(|| self.operand_accesses(guest))[operand as usize];
                        let slot =
                            stand_ins.iter_mut().find(|slot| slot.is_none_or(|known| known.home == home));
                        let stand_in = slot.expect("there are at most three").get_or_insert_with(|| {
                            StandIn { home, host: take(), is_read: false, is_written: false }
                        });
                        stand_in.is_read |= !matches!(access, OpAccess::Write | OpAccess::None);
                        stand_in.is_written |= operand_access(access).1;
                        stand_in.host
                    }
                };
            host.set_op_register(operand, resized(place, register));
        }
        let address_stand_in = (has_high_byte && memory.is_some()).then(take);

        let hosts = || stand_ins.into_iter().flatten();
        let borrowed =
            hosts().map(|stand_in| stand_in.host).chain(address_stand_in).find(|&r| r != A && r != B);
        let saved = Mem::low(self.places.borrowed());
        if let Some(register) = borrowed {
            self.asm.store(saved, register);
        }
        if let (Some(register), Some(address)) = (address_stand_in, memory) {
            self.asm.lea(register, address);
            memory = Some(Mem::at(register, 0));
        }
        hosts()
            .filter(|stand_in| stand_in.is_read)
            .for_each(|stand_in| self.asm.load(stand_in.host, stand_in.home));

        if may_trap {
            self.may_trap_from_here();
        }
        self.encode(host, memory);
        self.note_flags_of(guest);

        for stand_in in hosts().filter(|stand_in| stand_in.is_written) {
            self.asm.forget(stand_in.host);
            self.asm.store(stand_in.home, stand_in.host);
        }
        if let Some(register) = borrowed {
            self.asm.load(register, saved);
        }
    }

    fn encode(&mut self, mut instruction: Instruction, memory: Option<Mem>) {
        if let Some(memory) = memory {
            let name = |register: Option<Reg>| register.map_or(Register::None, |r| resized(r, Register::RAX));
            instruction.set_memory_base(name(memory.base));
            instruction.set_memory_index(name(memory.index.map(|(index, _)| index)));
            instruction.set_memory_index_scale(memory.index.map_or(1, |(_, scale)| scale.into()));
            instruction.set_memory_displacement64(i64::from(memory.displacement).cast_unsigned());
            instruction.set_memory_displ_size(match memory {
                Mem { base: None, .. } => 8,
                Mem { displacement: 0, .. } => 0,
                _ => 1,
            });
        }
        if let Err(error) = self.encoder.encode(&instruction, 0) {
            panic!("cannot encode the host's form of {instruction:?}: {error}");
        }
        let mut bytes = self.encoder.take_buffer();
        self.asm.bytes(&bytes);
        bytes.clear();
        self.encoder.set_buffer(bytes);
    }
}
