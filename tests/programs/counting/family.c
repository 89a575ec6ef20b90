/* Starts a child in each way there is. Each calls `work` its own number of times. */
#define _GNU_SOURCE
#include <pthread.h>
#include <sched.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

void work(void) {}

static void repeat(int times) {
    while (times--)
        work();
}

static void *yielding(void *unused) {
    for (int i = 0; i < 10; i++) {
        repeat(10);
        sched_yield();
    }
    return unused;
}

static void *executing(void *unused) {
    repeat(6);
    execl("./family", "again", "7", "two words", "", NULL);
    return unused;
}

static void *outliving(void *leader) {
    pthread_join(*(pthread_t *)leader, NULL);
    repeat(9);
    exit(19);
}

static void report(const char *kind, pid_t child) {
    waitpid(child, NULL, 0);
    dprintf(1, "%s %d\n", kind, child);
}

int main(int argc, char **argv) {
    static pthread_t threads[3];
    pid_t child;
    if (argc > 1) {
        repeat(atoi(argv[1]));
        return atoi(argv[1]);
    }
    dprintf(1, "main %d\n", getpid());
    repeat(1);

    if ((child = fork()) == 0) {
        repeat(2);
        prctl(PR_SET_NAME, "renamed");
        _exit(12);
    }
    report("fork", child);

    if ((child = vfork()) == 0) {
        repeat(3);
        execl("./missing", "missing", NULL);
        execl("./family", "again", "4", NULL);
        _exit(1);
    }
    report("vfork", child);

    if ((child = fork()) == 0) {
        for (int i = 0; i < 3; i++)
            pthread_create(&threads[i], NULL, yielding, NULL);
        for (int i = 0; i < 3; i++)
            pthread_join(threads[i], NULL);
        _exit(0);
    }
    report("threads", child);

    if ((child = fork()) == 0) {
        pthread_create(&threads[0], NULL, executing, NULL);
        pause();
    }
    report("thread-exec", child);

    if ((child = fork()) == 0) {
        threads[0] = pthread_self();
        pthread_create(&threads[1], NULL, outliving, &threads[0]);
        syscall(SYS_exit, 5);
    }
    report("leader-first", child);

    /* Killed in a loop that makes no system call, so on its way back from an interrupt. */
    int ready[2];
    char byte;
    pipe(ready);
    if ((child = fork()) == 0) {
        repeat(8);
        write(ready[1], "", 1);
        for (;;) {}
    }
    read(ready[0], &byte, 1);
    usleep(3000);
    kill(child, SIGKILL);
    report("killed", child);
}
