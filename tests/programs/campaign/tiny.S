# Exits with 0 if `work` leaves 15 in `sum`. Few enough faults for all to be tried.
    .intel_syntax noprefix
    .globl _start
    .type _start, @function
_start:
    mov ebx, 3
    call work
    xor edi, edi
    cmp byte ptr [rip + sum], 15
    setne dil
    mov eax, 60
    syscall
    .size _start, . - _start

    .type work, @function
work:
    mov al, [rip + step]
    add [rip + sum], al
    dec bl
    jnz work
    ret
    .size work, . - work

    .data
step: .byte 5
    .type step, @object
    .size step, 1
unused: .byte 0
sum: .byte 0
    .size sum, 1
    .section .note.GNU-stack, "", @progbits
