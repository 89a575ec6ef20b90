// One thread keeps running code that is new to the machine, while others change the mappings around and under it.
#define _GNU_SOURCE
#include <pthread.h>
#include <stdlib.h>
#include <sys/mman.h>

enum { PAGE = 4096, PAGES = 64, HELD = 40 };

// A function in each of 64 pages.
extern char ladder[];
__asm__(".text\n.balign 4096\n.type ladder, @function\nladder:\n.rept 64\nret\n.balign 4096\n.endr\n.size ladder, . - ladder");

static volatile int is_done;

static void *split(void *unused) {
    for (unsigned seed = 1; !is_done;) {
        int more = rand_r(&seed) % 2 ? PROT_WRITE : 0;
        mprotect(ladder + PAGE * (rand_r(&seed) % PAGES), PAGE, PROT_READ | PROT_EXEC | more);
    }
    return unused;
}

static void *churn(void *unused) {
    char *held[HELD] = {0};
    for (unsigned seed = 2; !is_done;) {
        char **place = &held[rand_r(&seed) % HELD];
        if (*place) munmap(*place, PAGE);
        *place = mmap(NULL, PAGE, rand_r(&seed) % 4, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    }
    return unused;
}

int main(int argc, char **argv) {
    pthread_t threads[2];
    pthread_create(&threads[0], NULL, split, NULL);
    pthread_create(&threads[1], NULL, churn, NULL);
    for (int round = atoi(argv[argc - 1]); round > 0; round--) {
        madvise(ladder, PAGE * PAGES, MADV_DONTNEED);
        for (int page = 0; page < PAGES; page++) {
            ((void (*)(void))(ladder + PAGE * page))();
            __builtin_ia32_pause();
        }
    }
    is_done = 1;
    for (int i = 0; i < 2; i++) pthread_join(threads[i], NULL);
}
