/* Control flow that no compiler makes. */
    .intel_syntax noprefix
    .globl _start
_start:
    mov r12d, 25
round:
    /* Repeats of many, one and no rounds, into pages that are not there yet. */
    lea rdi, [rip + buffer + 4090]
    mov ecx, r12d
    rep stosb
    rep stosb
    lea rsi, [rip + buffer]
    mov ecx, 9
    repe cmpsb

    mov ecx, 3
1:  loop 1b
    jrcxz 2f
    ud2

    /* Every other round enters this `mov` at its operand, which is two other instructions. */
2:  test r12b, 1
    jnz 3f + 1
3:  mov eax, 0xc0ffc031

    /* A return that no call matches, and a call that never returns. */
    lea rax, [rip + 4f]
    push rax
    ret
4:  call 5f
5:  pop rax

    /* A jump into the middle of code that has run as one block. */
    mov edx, 2
    inc eax
6:  inc eax
    dec edx
    jnz 6b

    mov eax, 39
    syscall
    call across_pages
    dec r12d
    jnz round
    mov eax, 231
    xor edi, edi
    syscall

    .balign 4096
    .skip 4091, 0xcc
across_pages:
    nop
    movabs rax, 0x1122334455667788
    ret

    .bss
buffer:
    .skip 8192
    .section .note.GNU-stack, "", @progbits
