// Threads that race, so that the sum depends on every turn that the scheduler gives them.

#include <pthread.h>
#include <stdio.h>

static volatile unsigned long shared;

static void finish(long number) {
    printf("%ld saw %lu\n", number, shared);
}

static void *race(void *number) {
    for (int round = 0; round < 5000000; round++)
        shared = shared * 3 + (long)number;
    finish((long)number);
    return NULL;
}

int main(void) {
    pthread_t threads[3];
    for (long number = 0; number < 3; number++)
        pthread_create(&threads[number], NULL, race, (void *)number);
    for (int number = 0; number < 3; number++)
        pthread_join(threads[number], NULL);
}
