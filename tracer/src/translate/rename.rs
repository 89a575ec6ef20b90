//! Encoding a guest instruction with its registers where they are on the host.

use iced_x86::{Code, Instruction, OpAccess, Register};

use super::Emitter;
use super::address::gpr_number;
use super::copy::{gpr_operands, is_high_byte, operand_access};
use super::operand::{A, B, Mem, Operand, Reg, STACK};

/// No instruction that needs one of these also uses it implicitly. The first four need no REX prefix.
const BORROWABLE: [Reg; 5] = [Reg(6), Reg(7), Reg(5), Reg(3), Reg(8)];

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
    /// Emits a guest instruction with its registers where they are on the host. `memory` may use the
    /// second scratch register only if the instruction has no need of a spare.
    pub(super) fn emit_renamed(&mut self, guest: &Instruction, mut memory: Option<Mem>, may_trap: bool) {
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
