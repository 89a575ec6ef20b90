//! Code that is written while it is translated. The next instruction always sees the write.

use tracer::Gpr::*;
use tracer::Ring::{Kernel, User};

use crate::support::layout::*;
use crate::support::{END, HOT, each_way};

const ALIAS: u64 = 0x40_0000_0000;

#[test]
fn a_store_changes_the_next_instruction() {
    each_way(|guest| {
        guest.map(ALIAS, USER_FRAMES | pte::ALL);
        for view in [USER_CODE, ALIAS] {
            guest.set(Rbx, view);
            let program = code!(
                ; xor eax, eax ; mov ecx, HOT
                ; again: ; mov [rbx + 11], ecx ; .bytes [0x05, 0, 0, 0, 0] ; dec ecx ; jnz <again
            );
            assert_eq!(program[10], 0x05);
            guest.user(&program).unwrap();
            assert_eq!(guest.get(Rax), (HOT * (HOT + 1) / 2) as u64);
        }
        guest.harvest()
    });
}

#[test]
fn every_kind_of_store_is_seen_by_hot_code() {
    // Each writes the byte 0x90 at rdi, which is 16-byte aligned, over a `cmc`.
    let stores = [
        code!(; mov [rdi], al),
        code!(; xchg [rdi], al),
        code!(; lock xor BYTE [rdi], (0x90 ^ 0xf5) as i8),
        code!(; mov [rdi - 7], rax),
        code!(; stosb),
        code!(; mov ecx, 3 ; rep stosb),
        code!(; mov ecx, 3 ; push rax ; mov rsi, rsp ; rep movsb ; pop rax),
        code!(; xchg rsp, rdi ; inc rsp ; push rax ; mov rsp, rdi),
        code!(; push rax ; pop QWORD [rdi]),
        code!(; movq xmm0, rax ; vpbroadcastq ymm0, xmm0 ; vmovdqu [rdi - 16], ymm0),
        code!(; movq xmm0, rax ; vpmaskmovq [rdi], xmm0, xmm0),
        code!(; movq xmm0, rax ; maskmovdqu xmm0, xmm0),
        code!(; push rax ; fild QWORD [rsp] ; fistp QWORD [rdi] ; pop rax),
    ];
    each_way(|guest| {
        for store in &stores {
            let program = code!(
                ; mov ebp, HOT ; xor edx, edx ; lea r8, [>target]
                ; again: ; mov rdi, rbx ; cmp ebp, 3 ; cmove rdi, r8
                ; mov rax, QWORD i64::from_le_bytes([0x90; 8])
                ; .bytes &store[..store.len() - END.len()]
                ; clc ; .bytes [0x90; 16] ; .align 16
                ; target: ; cmc ; .bytes [0x90; 15] ; adc edx, 0
                ; dec ebp ; jnz <again
            );
            guest.set(Rbx, USER_DATA + 64);
            guest.user(&program).unwrap();
            assert_eq!(guest.get(Rdx), HOT as u64 - 3, "{store:02x?}");
        }
        guest.harvest()
    });
}

#[test]
fn a_write_from_outside_is_seen_by_callers_in_other_pages() {
    each_way(|guest| {
        let caller = code!(
            ; xor eax, eax ; mov ecx, HOT
            ; again: ; call >callee ; dec ecx ; jnz <again ; .bytes END
            ; .align 4096 ; callee:
        );
        for (ring, start) in [(Kernel, KERNEL_CODE), (User, USER_CODE)] {
            guest.write(start, &caller);
            for value in 1..4 {
                let callee = code!(; add eax, value ; ret);
                let place = guest.physical(start + PAGE);
                guest.machine.devices().1.write(place, &callee).unwrap();
                guest.enter(ring, start);
                guest.run().unwrap();
                assert_eq!(guest.get(Rax), (value * HOT) as u64);
            }
        }
        guest.harvest()
    });
}

#[test]
fn a_callee_can_change_the_code_that_it_returns_to() {
    each_way(|guest| {
        let program = code!(
            ; xor eax, eax ; mov ecx, 2 * HOT
            ; again: ; call >callee ; add eax, BYTE 1 ; dec ecx ; jnz <again ; .bytes END
            ; .align 4096
            ; callee: ; cmp ecx, 10 ; jne >back ; mov rdx, [rsp] ; mov BYTE [rdx + 2], 2 ; back: ; ret
        );
        guest.user(&program).unwrap();
        assert_eq!(guest.get(Rax), 2 * HOT as u64 + 10);
        guest.harvest()
    });
}

#[test]
fn an_instruction_across_pages_sees_a_write_to_either() {
    each_way(|guest| {
        guest.write(USER_CODE + 2 * PAGE - 3, &code!(; mov eax, 0 ; ret));
        guest.set(Rbx, USER_CODE + 2 * PAGE - 3);
        let program = code!(
            ; mov ecx, HOT ; again: ; call rbx ; dec ecx ; jnz <again
            ; mov BYTE [rbx + 4], 1 ; call rbx ; mov edx, eax
            ; mov BYTE [rbx + 1], 2 ; call rbx ; mov esi, eax
            ; mov DWORD [rbx + 1], 0x0304_0506 ; call rbx
        );
        guest.user(&program).unwrap();
        assert_eq!(
            [Rdx, Rsi, Rax].map(|register| guest.get(register)),
            [0x0100_0000, 0x0100_0002, 0x0304_0506]
        );
        guest.harvest()
    });
}

#[test]
fn a_page_that_was_written_before_it_ran_is_watched() {
    each_way(|guest| {
        guest.set(Rbx, USER_DATA);
        let program = code!(
            ; xor edx, edx ; mov ecx, HOT
            ; again: ; mov BYTE [rbx], 0xb8_u8 as i8 ; mov [rbx + 1], ecx ; mov BYTE [rbx + 5], 0xc3_u8 as i8
            ; cmp ecx, 5 ; ja >next ; call rbx ; add edx, eax
            ; next: ; dec ecx ; jnz <again
        );
        guest.user(&program).unwrap();
        assert_eq!(guest.get(Rdx), 5 + 4 + 3 + 2 + 1);
        guest.harvest()
    });
}

#[test]
fn data_beside_code_and_code_that_was_invalid_behave() {
    each_way(|guest| {
        let program = code!(
            ; mov ecx, HOT ; again: ; add [>sum], ecx ; dec ecx ; jnz <again ; mov eax, [>sum]
            ; jmp >on ; sum: ; .bytes [0; 4] ; on: ; .bytes [0x06]
        );
        let exception = guest.user(&program).unwrap_err();
        assert_eq!((exception.vector, guest.get(Rax)), (vector::UD, (HOT * (HOT + 1) / 2) as u64));
        guest.write(exception.ip, &[0x90]);
        guest.run().unwrap();
        guest.harvest()
    });
}

#[test]
fn the_frame_of_an_exception_can_overwrite_code() {
    each_way(|guest| {
        let function = KERNEL_CODE + PAGE;
        guest.write(function - 10, &code!(; mov rax, QWORD 0x1111_1111_1111_1111 ; ret));
        guest.set(Rbx, function - 10);
        guest.kernel(&code!(; call rbx)).unwrap();
        // The frame's last word, SS, lands on the immediate. The opcode before it is put back.
        guest.write_word(TSS + 4, function);
        guest.user(&code!(; ud2)).unwrap_err();
        guest.write(function - 10, &[0x48, 0xb8]);
        guest.kernel(&code!(; call rbx)).unwrap();
        assert_eq!(guest.get(Rax), USER_SS);
    });
}
