//! Runs a case in a guest.

use tracer::{Addressing, Gpr, Ring};

use super::*;
use crate::support::{Guest, INTERRUPT_GATE, Way};

const LOAD: u64 = USER_CODE;
const SAVE: u64 = USER_CODE + 0x100;
const TOUCH: u64 = USER_CODE + 0x200;

pub(crate) struct Arena {
    pub(crate) guest: Guest,
    /// Where cases run. Ring 0 has translations of its own kind.
    pub(crate) ring: Ring,
}

impl Arena {
    pub(crate) fn new(way: Way, flush_seed: u64) -> Self {
        let mut guest = Guest::with(way, tracer::CpuModel::V3, flush_seed);
        const MOVE_BP_TO_DATA_SEGMENTS: [u8; 8] = [0x8e, 0xc5, 0x8e, 0xdd, 0x8e, 0xe5, 0x8e, 0xed];
        guest.write(
            LOAD,
            &code!(; .bytes MOVE_BP_TO_DATA_SEGMENTS ; xrstor64 [rbx] ; wrfsbase rsi ; wrgsbase rdi),
        );
        guest.write(SAVE, &code!(; xsave64 [rbx] ; rdfsbase rsi ; rdgsbase rdi));
        let [data, constants] = [DATA.start as i32, CONSTANTS.start as i32];
        guest.write(
            TOUCH,
            &code!(; inc BYTE [rsi + data] ; inc BYTE [rsi + data + PAGE as i32] ; mov al, [rsi + constants]),
        );
        (0..32).for_each(|vector| guest.set_gate(vector, INTERRUPT_GATE, 1));
        let mut arena = Self { guest, ring: Ring::User };
        arena.remap();
        arena
    }

    /// Maps the arena anew, which leaves nothing of it in a TLB.
    pub(crate) fn remap(&mut self) {
        let (read_only, data) = (pte::PRESENT | pte::USER, pte::ALL | pte::NO_EXECUTE);
        let parts =
            [(CODE, read_only), (STACK, data), (DATA, data), (CONSTANTS, read_only | pte::NO_EXECUTE)];
        for (part, rights) in parts {
            for offset in part.step_by(PAGE as usize) {
                for arena in ARENAS {
                    // Frames descend, so that an access which runs off its page gets the wrong bytes.
                    self.guest.map(arena + offset, (FRAMES + 0x1_0000 - offset) | rights);
                }
            }
        }
    }

    /// Puts the data of the case's arena in the TLB, which an instruction that Rust runs would not do.
    pub(crate) fn fill_tlb(&mut self, case: &Case) {
        self.leave_32_bits();
        self.guest.set(Gpr::Rsi, case.arena());
        self.run_stub(TOUCH);
    }

    /// Gives a windowed guest the chance to run the case with the best addressing that fits its code.
    pub(crate) fn prepare_windows(&mut self, case: &Case) {
        let best = if case.arena() == ARENAS[0] { Addressing::Scattered } else { Addressing::Flat };
        if self.guest.way == Way::Windowed && self.guest.machine.addressing() != best {
            self.guest.retry_host_mmu();
        }
    }

    pub(crate) fn load_code(&mut self, case: &Case) {
        self.guest.write(ARENAS[0] + case.origin, &case.code);
    }

    /// Runs the code that was loaded last.
    pub(crate) fn run(&mut self, case: &Case) -> Outcome {
        self.load_state(case);
        let mut faults = Vec::new();
        let mut registers = case.registers.clone();
        loop {
            let result = self.guest.run();
            registers.gprs = self.guest.gprs();
            let Err(exception) = result else {
                (registers.ip, registers.flags) = (self.guest.machine.ip().0, self.guest.machine.rflags());
                break;
            };
            registers.gprs[Gpr::Rsp as usize] = exception.sp;
            let crate::support::Exception { vector, error, cr2, ip, flags, .. } = exception;
            faults.push(Fault::new(vector, error, cr2, ip, flags, registers.gprs));
            (registers.ip, registers.flags) = (ip, flags & !flag::RESUME);
            match case.resume_point(&faults) {
                Some(next) => self.guest.return_to(next),
                None => break,
            }
        }
        self.run_stub(SAVE);
        (registers.fs, registers.gs) = (self.guest.get(Gpr::Rsi), self.guest.get(Gpr::Rdi));
        self.guest.read(USER_DATA, &mut registers.xsave);
        let mut memory = vec![0; MEMORY_BYTES];
        for part in MEMORY_PARTS {
            let start = ARENAS[0] + part.start;
            self.guest.read(start, &mut memory[memory_index(start).unwrap()..][..part.count()]);
        }
        Outcome { faults, registers, memory }
    }

    /// Runs the code over and over, with no regard for the results.
    pub(crate) fn warm_up(&mut self, case: &Case) {
        self.load_state(case);
        for _ in 0..crate::support::HOT {
            if self.guest.run().is_err() {
                self.guest.enter_as(case.bits, self.ring, case.registers.ip);
            }
            self.load_integer_registers(&case.registers);
        }
    }

    pub(crate) fn load_state(&mut self, case: &Case) {
        for part in MEMORY_PARTS {
            let start = ARENAS[0] + part.start;
            self.guest.write(start, &case.memory[memory_index(start).unwrap()..][..part.count()]);
        }
        self.guest.write(USER_DATA, &case.registers.xsave);
        self.guest.set(Gpr::Rsi, case.registers.fs);
        self.guest.set(Gpr::Rdi, case.registers.gs);
        self.guest.set(Gpr::Rbp, if case.bits == 64 { 0 } else { USER_SS });
        self.run_stub(LOAD);
        if case.bits != 64 {
            self.guest.enter_as(case.bits, self.ring, case.registers.ip);
        }
        self.load_integer_registers(&case.registers);
    }

    fn load_integer_registers(&mut self, registers: &Registers) {
        for (register, value) in GPRS.into_iter().zip(registers.gprs) {
            self.guest.set(register, value);
        }
        self.guest.machine.set_rflags(registers.flags);
        self.guest.jump(registers.ip);
    }

    fn leave_32_bits(&mut self) {
        if self.guest.machine.bitness() != 64 {
            self.guest.enter(self.ring, LOAD);
        }
    }

    fn run_stub(&mut self, stub: u64) {
        self.leave_32_bits();
        if self.guest.machine.ring() != self.ring {
            self.guest.enter(self.ring, stub);
        }
        self.guest.machine.set_rflags(2);
        self.guest.jump(stub);
        for (register, value) in [(Gpr::Rax, 7), (Gpr::Rdx, 0), (Gpr::Rbx, USER_DATA), (Gpr::Rsp, USER_STACK)]
        {
            self.guest.set(register, value);
        }
        self.guest.run().unwrap();
    }
}
