/* Single-steps a program on the host from its entry point, and prints "ADDRESS COUNT TAKEN" for each
   instruction of the program's own file. TAKEN is -1 except for conditional jumps. */
#define _GNU_SOURCE
#include <elf.h>
#include <err.h>
#include <stdint.h>
#include <stdio.h>
#include <sys/ptrace.h>
#include <sys/user.h>
#include <sys/wait.h>
#include <unistd.h>

enum { SPAN = 1 << 16 };

static long counts[SPAN], taken[SPAN];
static char is_conditional[SPAN];
static pid_t child;

/* `word` is the size of the program's addresses. */
static uint64_t loaded_entry(size_t word) {
    char path[64];
    snprintf(path, sizeof path, "/proc/%d/auxv", child);
    FILE *file = fopen(path, "r");
    uint64_t type = 0, value = 0;
    while (file && fread(&type, word, 1, file) && fread(&value, word, 1, file))
        if (type == AT_ENTRY)
            return value;
    errx(1, "no entry point in %s", path);
}

/* False once the child has exited. */
static int resume(enum __ptrace_request how, struct user_regs_struct *registers) {
    int status;
    if (ptrace(how, child, 0, 0) || waitpid(child, &status, 0) != child)
        err(1, "ptrace");
    if (WIFEXITED(status))
        return 0;
    if (!WIFSTOPPED(status) || WSTOPSIG(status) != SIGTRAP)
        errx(1, "unexpected status %#x", status);
    ptrace(PTRACE_GETREGS, child, 0, registers);
    return 1;
}

/* 0 if the code starts with something else. */
static int conditional_jump_length(uint64_t code) {
    if ((code & 0xf0) == 0x70 || (code & 0xfc) == 0xe0)
        return 2;
    return (code & 0xf0ff) == 0x800f ? 6 : 0;
}

int main(int argc, char **argv) {
    Elf64_Ehdr header;
    FILE *program = argc == 2 ? fopen(argv[1], "r") : NULL;
    if (!program || !fread(&header, sizeof header, 1, program))
        errx(1, "usage: single_step PROGRAM");
    size_t word = header.e_ident[EI_CLASS] == ELFCLASS32 ? 4 : 8;
    if (word == 4)
        header.e_entry &= UINT32_MAX;
    if ((child = fork()) == 0) {
        ptrace(PTRACE_TRACEME, 0, 0, 0);
        execv(argv[1], argv + 1);
        _exit(127);
    }
    waitpid(child, NULL, 0);

    /* The dynamic loader runs at full speed. */
    struct user_regs_struct registers;
    uint64_t entry = loaded_entry(word), original = ptrace(PTRACE_PEEKTEXT, child, entry, 0);
    ptrace(PTRACE_POKETEXT, child, entry, 0xcc);
    resume(PTRACE_CONT, &registers);
    ptrace(PTRACE_POKETEXT, child, entry, original);
    registers.rip = entry;
    ptrace(PTRACE_SETREGS, child, 0, &registers);

    uint64_t first = header.e_entry & -(uint64_t)SPAN, base = entry - header.e_entry + first;
    for (int alive = 1; alive;) {
        uint64_t at = registers.rip, index = at - base;
        uint64_t code = index < SPAN ? ptrace(PTRACE_PEEKTEXT, child, at, 0) : 0;
        alive = resume(PTRACE_SINGLESTEP, &registers);
        int is_round_of_rep = alive && registers.rip == at && (code & 0xfe) == 0xf2;
        if (index >= SPAN || is_round_of_rep)
            continue;
        counts[index]++;
        int length = conditional_jump_length(code);
        is_conditional[index] = length != 0;
        taken[index] += registers.rip != at + length;
    }
    for (int i = 0; i < SPAN; i++)
        if (counts[i])
            printf("%#lx %ld %ld\n", first + i, counts[i], is_conditional[i] ? taken[i] : -1);
}
