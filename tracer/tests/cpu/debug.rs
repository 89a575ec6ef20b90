//! The trap flag and the debug registers, as in chapter 18 of volume 3 of Intel's manual.

use tracer::Gpr::*;
use tracer::Ring::{Kernel, User};

use crate::support::layout::flag::{RESUME, TRAP};
use crate::support::layout::vector::*;
use crate::support::layout::*;
use crate::support::{Guest, HOT, cause, each_way};

const DR6_CLEAR: u64 = 0xffff_0ff0;
const SINGLE_STEP: u64 = 1 << 14;
const MOV_SS_DX: [u8; 2] = [0x8e, 0xd2];

/// The offsets in [`USER_CODE`] at which #DB is raised before the code ends.
fn traps(guest: &mut Guest) -> Vec<u64> {
    let mut offsets = Vec::new();
    while let Err(exception) = guest.run() {
        assert_eq!(exception.vector, DB);
        offsets.push(exception.ip - USER_CODE);
    }
    offsets
}

fn take_status(guest: &mut Guest) -> u64 {
    guest.kernel(&code!(; mov rdx, dr6 ; xor eax, eax ; mov dr6, rax)).unwrap();
    guest.get(Rdx)
}

/// `kind` is 0 for execution, 1 for writes and 3 for any access. `length` is 0, 1, 3 or 2 for 1 to 8 bytes.
fn set_breakpoint(guest: &mut Guest, address: u64, kind: i32, length: i32) {
    guest.set(Rax, address);
    guest.kernel(&code!(; mov dr1, rax ; mov eax, 4 | kind << 20 | length << 22 ; mov dr7, rax)).unwrap();
}

#[test]
fn the_trap_flag_traps_after_each_instruction() {
    each_way(|guest| {
        let program = code!(
            ; push TRAP as i32 ; popfq      // 0, 5: no trap after the instruction that sets it
            ; mov cl, 2                     // 6
            ; rep stosb                     // 8: one for each element
            ; jmp BYTE >on ; int3 ; on:     // 10
            ; .bytes MOV_SS_DX ; nop              // 13, 15: none after a load of SS
            ; push BYTE 0 ; popfq           // 16, 18: one after the instruction that clears it
            ; nop
        );
        for (register, value) in [(Rcx, 0), (Rdx, USER_SS), (Rdi, USER_DATA)] {
            guest.set(register, value);
        }
        guest.load(User, &program);
        assert_eq!(traps(guest), [8, 8, 10, 13, 16, 18, 19]);
        assert_eq!(take_status(guest), DR6_CLEAR | SINGLE_STEP);
        guest.harvest()
    });
}

#[test]
fn hot_code_can_be_stepped_by_the_guest() {
    each_way(|guest| {
        let program = code!(; push rbx ; popfq ; again: ; dec ecx ; jnz BYTE <again ; push BYTE 0 ; popfq);
        for (flags, expected) in [(0, 0), (TRAP, 2 * HOT as usize + 2), (0, 0)] {
            guest.set(Rbx, flags);
            guest.set(Rcx, HOT as u64);
            guest.load(User, &program);
            assert_eq!(traps(guest).len(), expected);
        }
        guest.harvest()
    });
}

#[test]
fn a_fault_comes_before_the_trap() {
    each_way(|guest| {
        guest.load(User, &code!(; mov eax, [0]));
        guest.machine.set_rflags(2 | TRAP);
        let exception = guest.run().unwrap_err();
        assert_eq!((exception.vector, exception.flags, guest.machine.rflags()), (PF, 2 | TRAP | RESUME, 2));
        assert_eq!(take_status(guest), DR6_CLEAR);
    });
}

#[test]
fn a_breakpoint_on_code_faults_until_the_resume_flag_is_set() {
    each_way(|guest| {
        guest.write(USER_CODE, &code!(; mov ecx, HOT ; again: ; nop ; dec ecx ; jnz <again));
        guest.enter(User, USER_CODE);
        guest.run().unwrap();
        set_breakpoint(guest, USER_CODE + 6, 0, 0);
        guest.enter(User, USER_CODE);
        for left in [HOT, HOT - 1] {
            for _ in 0..2 {
                let exception = guest.run().unwrap_err();
                assert_eq!(
                    (exception.vector, exception.ip, guest.get(Rcx)),
                    (DB, USER_CODE + 6, left as u64)
                );
                assert_eq!(exception.flags & RESUME, 0);
            }
            guest.write_word(guest.get(Rsp) + 40, 2 | RESUME);
        }
        assert_eq!(take_status(guest), DR6_CLEAR | 2);
        guest.harvest()
    });
}

#[test]
fn a_breakpoint_on_data_traps_after_the_access() {
    each_way(|guest| {
        let program = code!(
            ; mov eax, [rbx]            // 0
            ; mov [rbx + 4], eax        // 2: beside it
            ; mov [rbx - 3], eax        // 5: overlaps by a byte
            ; lea rsp, [rbx + 8]        // 8
            ; push rax                  // 12
            ; mov [rbx - 4], eax        // 13
        );
        guest.set(Rbx, USER_DATA + 64);
        guest.write(USER_CODE, &program);
        for _ in 0..HOT {
            guest.enter(User, USER_CODE);
            guest.run().unwrap();
        }
        for (kind, expected) in [(1, &[8, 13][..]), (3, &[2, 8, 13])] {
            set_breakpoint(guest, USER_DATA + 64, kind, 3);
            guest.enter(User, USER_CODE);
            assert_eq!(traps(guest), expected);
            assert_eq!(take_status(guest), DR6_CLEAR | 2);
        }
        guest.harvest()
    });
}

#[test]
fn debug_registers_keep_their_fixed_bits() {
    each_way(|guest| {
        guest
            .kernel(&code!(; mov rbx, dr6 ; mov rcx, dr7 ; mov rax, -1 ; mov dr3, rax ; mov rdx, dr3))
            .unwrap();
        assert_eq!([Rbx, Rcx, Rdx].map(|register| guest.get(register)), [DR6_CLEAR, 0x400, !0]);
        assert_eq!(cause(guest.run_in(Kernel, &code!(; mov dr7, rax))), Some((GP, 0)));
    });
}
