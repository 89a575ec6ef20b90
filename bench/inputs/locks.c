// locks mutex|spin|mmap ROUNDS: four threads that fight for one lock, the process's own or its memory map's.
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

enum { THREADS = 4, MAPPED = 4 * 4096 };

static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;
static pthread_spinlock_t spinlock;
static long rounds, total;

static void *with_mutex(void *unused) {
    for (long round = 0; round < rounds; round++) {
        pthread_mutex_lock(&mutex);
        total++;
        pthread_mutex_unlock(&mutex);
    }
    return unused;
}

static void *with_spinlock(void *unused) {
    for (long round = 0; round < rounds; round++) {
        pthread_spin_lock(&spinlock);
        total++;
        pthread_spin_unlock(&spinlock);
    }
    return unused;
}

static void *with_mappings(void *unused) {
    for (long round = 0; round < rounds; round++) {
        char *memory = mmap(NULL, MAPPED, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
        memset(memory, 1, MAPPED);
        munmap(memory, MAPPED);
        __atomic_add_fetch(&total, 1, __ATOMIC_RELAXED);
    }
    return unused;
}

int main(int argc, char **argv) {
    if (argc != 3) return 2;
    void *(*work)(void *) = !strcmp(argv[1], "mutex") ? with_mutex : !strcmp(argv[1], "spin") ? with_spinlock : with_mappings;
    pthread_t threads[THREADS];
    rounds = atol(argv[2]);
    pthread_spin_init(&spinlock, PTHREAD_PROCESS_PRIVATE);
    for (int i = 0; i < THREADS; i++) pthread_create(&threads[i], NULL, work, NULL);
    for (int i = 0; i < THREADS; i++) pthread_join(threads[i], NULL);
    printf("%ld\n", total);
    return total != THREADS * rounds;
}
