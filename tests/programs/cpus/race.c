// Four threads add to three counters, and it prints how many updates each has lost.
#include <pthread.h>
#include <stdio.h>

enum { THREADS = 4, ROUNDS = 200000 };

long plain, in_place, locked;

// A load, an add and a store at -O0, and one `add` to memory at -O2.
__attribute__((noinline)) void bump(void) {
    plain++;
}

static void *work(void *unused) {
    for (int round = 0; round < ROUNDS; round++) {
        bump();
        __asm__ volatile("incq %0" : "+m"(in_place));
        __atomic_add_fetch(&locked, 1, __ATOMIC_RELAXED);
    }
    return unused;
}

int main(void) {
    pthread_t threads[THREADS];
    for (int i = 0; i < THREADS; i++) pthread_create(&threads[i], NULL, work, NULL);
    for (int i = 0; i < THREADS; i++) pthread_join(threads[i], NULL);
    long all = THREADS * ROUNDS;
    printf("%ld %ld %ld\n", all - plain, all - in_place, all - locked);
}
