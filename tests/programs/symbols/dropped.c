/* The linker drops this. Its line rows start at 0 and reach over all live code. */
void dropped(void) {                    // absent
    __asm__(".rept 9000\n .loc 1 3\n nop\n .endr");  // absent
}

/* It lies in the same section, so gold puts it at its offset there. */
void dropped_too(void) {                // absent
    __asm__(".skip 4096");              // absent
}
