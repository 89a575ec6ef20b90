        .text
        .globl  _start
        .type   _start, @function
_start:
        call    main                    // runs 1 // enters _start 1
#ifdef __x86_64__
        mov     %eax, %edi
        mov     $60, %eax
        syscall
#else
        mov     %eax, %ebx
        mov     $1, %eax
        int     $0x80
#endif
        hlt                             // runs 0
        .size   _start, . - _start

        .section .note.GNU-stack, "", @progbits
