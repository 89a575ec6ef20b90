/* Three tests in one process. It is C and C++. */
#include "ringcov.h"

static volatile int sum;

static inline __attribute__((always_inline)) void add(int number) {
    sum = sum + number; /* line 7 */
}

static __attribute__((noinline)) void work(int rounds) {
    for (int round = 0; round < rounds; round++) {
        add(round); /* line 12 */
        if (round == 4)
            add(100); /* line 14 */
    }
    if (rounds > 1000)
        sum = 0; /* line 17 */
}

/* The name lies across two pages that nothing else touches. */
static const struct {
    char before[(1 << 20) - 2], name[8], after[1 << 20];
} far __attribute__((aligned(4096))) = {{1}, "three", {1}};

int main(int count, char **words) {
    if (count > 1) {
        RINGCOV_MARK(words[1]);
        return 0;
    }
    RINGCOV_MARK(far.name);
    work(count + 2);
    RINGCOV_MARK("seven");
    work(count + 6);
    RINGCOV_MARK("three");
    work(count + 2);
    RINGCOV_MARK("none");
    return sum != 127;
}
