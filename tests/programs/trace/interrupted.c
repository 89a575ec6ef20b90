// Makes system calls that signals cut into, and prints what each has returned.
#include <errno.h>
#include <signal.h>
#include <stdio.h>
#include <sys/syscall.h>
#include <sys/uio.h>
#include <unistd.h>

static int ends[2];

static void ignore(int number) {}
static void feed(int number) { writev(ends[1], &(struct iovec){"abc", 3}, 1); }

static void show(const char *name, long result) { printf("%s %ld\n", name, result < 0 ? -errno : result); }

static int finish(void) { return fflush(stdout); }

int main(void)
{
    int broken[2];
    pipe(broken);
    pipe(ends);
    close(broken[0]);
    signal(SIGPIPE, ignore);
    show("write", write(broken[1], "x", 1));

    // Two handlers start at once.
    sigset_t both, none;
    sigemptyset(&none);
    sigfillset(&both);
    signal(SIGUSR1, ignore);
    signal(SIGUSR2, ignore);
    sigprocmask(SIG_SETMASK, &both, NULL);
    raise(SIGUSR1);
    raise(SIGUSR2);
    show("rt_sigsuspend", sigsuspend(&none));
    sigprocmask(SIG_SETMASK, &none, NULL);

    // This one is restarted.
    char text[8];
    signal(SIGALRM, feed);
    ualarm(100000, 0);
    printf("read null\n");
    show("read", read(ends[0], text, sizeof text));

    show("getppid", syscall(1L << 32 | SYS_getppid));
    return finish();
}
