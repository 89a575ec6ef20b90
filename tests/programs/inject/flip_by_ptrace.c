// flip_by_ptrace PROGRAM ADDRESS < FLIPS
//
// Each line of FLIPS is STEPS REGISTER BIT, for the next execution of ADDRESS. For each, this prints to
// standard error the address of the instruction that comes after the flip.

#include <stddef.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ptrace.h>
#include <sys/user.h>
#include <sys/wait.h>
#include <unistd.h>

#define FIELD(name) {#name, offsetof(struct user_regs_struct, name)}

static const struct {
    const char *name;
    size_t offset;
} fields[] = {
    FIELD(rax), FIELD(rbx), FIELD(rcx), FIELD(rdx), FIELD(rsi), FIELD(rdi), FIELD(rbp), FIELD(r8),
    FIELD(r9),  FIELD(r10), FIELD(r11), FIELD(r12), FIELD(r13), FIELD(r14), FIELD(r15),
    {"rflags", offsetof(struct user_regs_struct, eflags)},
};

static pid_t child;
static struct user_regs_struct registers;

static void check(int holds) {
    if (!holds) {
        perror("flip_by_ptrace");
        exit(1);
    }
}

static void step(void) {
    int status;
    check(ptrace(PTRACE_SINGLESTEP, child, 0, 0) == 0 && waitpid(child, &status, 0) == child);
    check(WIFSTOPPED(status) && ptrace(PTRACE_GETREGS, child, 0, &registers) == 0);
}

static void flip(const char *name, int bit) {
    int vector;
    if (sscanf(name, "xmm%d", &vector) == 1) {
        struct user_fpregs_struct vectors;
        check(ptrace(PTRACE_GETFPREGS, child, 0, &vectors) == 0);
        vectors.xmm_space[vector * 4 + bit / 32] ^= 1u << bit % 32;
        check(ptrace(PTRACE_SETFPREGS, child, 0, &vectors) == 0);
    }
    for (size_t index = 0; index < sizeof fields / sizeof *fields; index++) {
        if (strcmp(name, fields[index].name) == 0) {
            ((unsigned char *)&registers)[fields[index].offset + bit / 8] ^= 1 << bit % 8;
            check(ptrace(PTRACE_SETREGS, child, 0, &registers) == 0);
        }
    }
}

int main(int count, char **arguments) {
    check(count == 3);
    unsigned long long address = strtoull(arguments[2], NULL, 16);
    if ((child = fork()) == 0) {
        check(ptrace(PTRACE_TRACEME, 0, 0, 0) == 0);
        check(execl(arguments[1], arguments[1], NULL) == 0);
    }
    int status, steps, bit;
    char name[8];
    check(waitpid(child, &status, 0) == child);
    while (scanf("%d %7s %d", &steps, name, &bit) == 3) {
        do {
            step();
        } while (registers.rip != address);
        while (steps-- > 0) {
            step();
        }
        flip(name, bit);
        fprintf(stderr, "%#llx\n", registers.rip);
    }
    check(ptrace(PTRACE_CONT, child, 0, 0) == 0 && waitpid(child, &status, 0) == child);
    return status != 0;
}
