/* Faults that a handler repairs, and a last one that nothing does. */
#include <signal.h>
#include <sys/mman.h>

static char data[4096] __attribute__((aligned(4096), used));
void store(void), far_away(void), doomed(void);

__asm__(".text\n"
        ".globl store, stores, stored, far_away, doomed, fatal, never\n"
        "store: nop\n"
        "stores: movb $1, data(%rip)\n"
        "stored: ret\n"
        "doomed: xor %eax, %eax\n"
        "fatal: mov %eax, (%rax)\n"
        "never: ret\n"
        ".balign 4096\n"
        "far_away: ret\n"
        ".balign 4096\n");

static void repair(int signal) {
    (void)signal;
    mprotect(data, 4096, PROT_READ | PROT_WRITE);
    mprotect(far_away, 4096, PROT_READ | PROT_EXEC);
}

int main(void) {
    /* So that the kernel has no fault of its own to repair later. */
    *(volatile char *)data = *(volatile char *)far_away;
    signal(SIGSEGV, repair);
    for (int i = 0; i < 5; i++) {
        mprotect(data, 4096, PROT_NONE);
        store();
    }
    for (int i = 0; i < 3; i++) {
        mprotect(far_away, 4096, PROT_READ);
        far_away();
    }
    signal(SIGSEGV, SIG_DFL);
    doomed();
}
