# Starts at physical addresses, maps the first 8 MiB there and at OFFSET for all rings, and calls main.
#ifndef FLAGS
#define FLAGS 3
#endif
#define PHYSICAL(symbol) (symbol - OFFSET)
#ifdef __x86_64__
#define PAGING_FORMAT 0x20
#else
#define PAGING_FORMAT 0x10
#endif

    .section .boot, "ax"
    .code32
header:
    .long 0x1badb002, FLAGS, -(0x1badb002 + FLAGS)
    .long header, header, data_end, bss_end, _start
    .globl _start
_start:
    mov $PHYSICAL(map_memory), %ecx
    jmp *%ecx

    .text
    .type map_memory, @function
map_memory:
    mov %eax, %edi
    mov $PHYSICAL(root), %eax
    mov %eax, %cr3
    mov $PAGING_FORMAT, %eax
    mov %eax, %cr4
#ifdef __x86_64__
    mov $0xc0000080, %ecx
    rdmsr
    or $0x100, %eax
    wrmsr
#endif
    mov %cr0, %eax
    or $1 << 31, %eax
    mov %eax, %cr0
    lgdt PHYSICAL(gdt_pointer)
    ljmp $8, $PHYSICAL(1f)
#ifdef __x86_64__
    .code64
1:  mov $stack_top, %rsp
    mov %ebx, %esi
    mov $main, %rax
    call *%rax
#else
1:  mov $stack_top, %esp
    push %ebx
    push %edi
    mov $main, %eax
    call *%eax
#endif
    .size map_memory, . - map_memory

    .data
    .globl root, gdt
    .balign 4096
#ifdef __x86_64__
root:
    .quad PHYSICAL(pointers) + 7
    .fill 510, 8, 0
    .quad PHYSICAL(pointers) + 7
pointers:
    .quad PHYSICAL(directory) + 7
    .fill 509, 8, 0
    .quad PHYSICAL(directory) + 7, 0
directory:
    .quad 0x87, 0x200087, 0x400087, 0x600087
    .fill 508, 8, 0
gdt:
    .quad 0, 0x00af9a000000ffff, 0x00cf92000000ffff, 0x00affa000000ffff, 0x00cff2000000ffff, 0, 0
#else
root:
    .long 0x87, 0x400087
    .fill 766, 4, 0
    .long 0x87, 0x400087
    .fill 254, 4, 0
gdt:
    .quad 0, 0x00cf9a000000ffff, 0x00cf92000000ffff, 0x00cffa000000ffff, 0x00cff2000000ffff, 0, 0
#endif
gdt_pointer:
    .word . - gdt - 1
    .long PHYSICAL(gdt)

    .bss
    .balign 16
    .skip 8192
stack_top:
