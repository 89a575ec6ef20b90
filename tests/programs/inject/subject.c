// Prints "30 3 9 5 0.5 0": its argument chooses what else it does.

#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

struct {
    char name[6];
    int limit;
    unsigned low : 3, high : 5;
    short table[2][3];
    double ratio;
} config = {"sums", 3, 1, 9, {{0, 1, 2}, {3, 4, 5}}, 0.5};
volatile int status;

int tenfold(int number) {
    static int calls;
    calls++;
    return number * 10;
}

// Adds 1, 2, 4 and 8 to its argument, in instructions of four bytes.
long add_fifteen(long number);
// The store's first attempt faults if the page is new.
void store_word(long *place, long value);
__asm__(".intel_syntax noprefix\n"
        ".p2align 4\n"
        "add_fifteen: add rdi, 1; add rdi, 2; add rdi, 4; add rdi, 8; mov rax, rdi; ret\n"
        "store_word: mov [rdi], rsi; ret\n"
        ".att_syntax");

int main(int count, char **arguments) {
    const char *extra = count > 1 ? arguments[1] : "";
    int sum = 0;
    for (int index = 0; index < config.limit; index++) {
        sum += tenfold(index); // the call
    }
    if (strcmp(extra, "add") == 0) {
        printf("%ld\n", add_fifteen(0));
    } else if (strcmp(extra, "store") == 0) {
        long *pages = mmap((void *)0x10000000, 8192, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
        store_word(pages, 1);
        store_word(pages + 512, 2);
        printf("%ld %ld\n", pages[0], pages[512]);
    } else if (strcmp(extra, "file") == 0) {
        dprintf(open("sum.txt", O_WRONLY | O_CREAT | O_APPEND, 0644), "%d", sum);
    } else if (strcmp(extra, "input") == 0) {
        printf("%d\n", sum + getchar());
    } else if (strcmp(extra, "parent") == 0) {
        printf("%ld\n", syscall(SYS_getppid));
    } else {
        printf("%d %d %d %d %g %d\n", sum, config.limit, config.high, config.table[1][2], config.ratio, status);
    }
    return status;
}
