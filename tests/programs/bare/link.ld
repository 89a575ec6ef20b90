/* .boot is linked where it is loaded, and the rest OFFSET higher. They share a page. */
ENTRY(_start)
PHDRS { boot PT_LOAD; rest PT_LOAD; }
SECTIONS {
    . = 1M;
    .boot : { *(.boot) . = ALIGN(64); } :boot
    . += OFFSET;
    .text : AT(ADDR(.text) - OFFSET) { *(.text*) } :rest
    .rodata : { *(.rodata*) }
    .data : { *(.data*) }
    data_end = . - OFFSET;
    .bss : { *(.bss*) *(COMMON) }
    bss_end = . - OFFSET;
    /DISCARD/ : { *(.eh_frame) *(.note*) }
}
