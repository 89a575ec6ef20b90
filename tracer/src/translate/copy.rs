//! Instructions that the host runs itself, once their operands are renamed.

use iced_x86::{
    Code, EncodingKind, Instruction, InstructionInfoOptions, Mnemonic, OpAccess, OpKind, Register,
};

use super::Emitter;
use super::access::Spare;
use super::address::{address_size, gpr_number};
use super::operand::{A, B, Mem, Operand, Reg, host_register};
use super::overflow::depends_on_overflow;
use super::share::Role;
use super::sites::Access;
use crate::cpu::allow_list::{CopyRule, ExecutionUnit};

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

pub(super) fn gpr_operands(instruction: &Instruction) -> impl Iterator<Item = (u32, Register)> + use<> {
    let instruction = *instruction;
    let operands = 0..instruction.op_count();
    operands.map(move |operand| (operand, instruction.op_register(operand))).filter(|(_, r)| r.is_gpr())
}

pub(super) fn is_high_byte(register: Register) -> bool {
    (Register::AH..=Register::BH).contains(&register)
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

impl Emitter<'_> {
    pub(super) fn operand_accesses(&mut self, instruction: &Instruction) -> [OpAccess; MAX_OPERANDS] {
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
        if !self.is_64() {
            return false;
        }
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
        let address = match instruction.op0_register().size() > address_size(instruction) {
            true => self.effective_address(instruction),
            false => self.offset_of_operand(instruction),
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
        self.asm.load_unsigned(A, A, address_size(instruction));
        let offset = self.set_aside_address();
        let word = self.in_segment(instruction.memory_segment(), offset);
        let memory = self.access(Role::Operand, word, access, Spare::Unneeded);
        self.asm.lea(A, memory);
        self.asm.load(B, words);
        self.asm.not(B);
        self.asm.lea(A, Mem::at(A, size.into()).indexed(B, size));
        self.emit_renamed(instruction, Some(Mem::at(A, 0)), false);
    }
}
