// Calls `work` under stacks that are hard to follow. Build with -O2 -fomit-frame-pointer.
#include <pthread.h>
#include <setjmp.h>
#include <signal.h>
#include <stdlib.h>
#include <sys/wait.h>
#include <ucontext.h>
#include <unistd.h>

#define SEPARATE __attribute__((noipa))
// Keeps the call before it from being a tail call.
#define STAY() asm volatile("")

static jmp_buf escape;
static sigjmp_buf escape_signal;
static ucontext_t outside, inside;

SEPARATE void work(void)
{
    for (int round = 0; round < 1000; round++)
        asm volatile("");
}

SEPARATE void last(void) { work(); STAY(); }
SEPARATE void middle(void) { last(); }
SEPARATE void tail_calls(void) { middle(); STAY(); }

SEPARATE void odd(int left);
SEPARATE void even(int left) { if (left) odd(left - 1); else { work(); STAY(); } }
SEPARATE void odd(int left) { even(left - 1); }

SEPARATE void deep(int left)
{
    if (!left)
        longjmp(escape, 1);
    deep(left - 1);
    STAY();
}

SEPARATE void long_jump(void)
{
    if (!setjmp(escape))
        deep(3);
    work();
    STAY();
}

SEPARATE void handler(int number)
{
    work();
    if (number == SIGUSR2)
        siglongjmp(escape_signal, 1);
}

SEPARATE void send(int number) { kill(getpid(), number); STAY(); }
SEPARATE void after_signal(void) { work(); STAY(); }

SEPARATE void signals(void)
{
    sigaltstack(&(stack_t){.ss_sp = malloc(1 << 20), .ss_size = 1 << 20}, NULL);
    sigaction(SIGUSR1, &(struct sigaction){.sa_handler = handler}, NULL);
    sigaction(SIGUSR2, &(struct sigaction){.sa_handler = handler, .sa_flags = SA_ONSTACK}, NULL);
    send(SIGUSR1);
    after_signal();
    if (!sigsetjmp(escape_signal, 1))
        send(SIGUSR2);
    after_signal();
    STAY();
}

SEPARATE void yield(void) { swapcontext(&inside, &outside); STAY(); }
SEPARATE void coroutine(void) { for (;;) { work(); yield(); } }

SEPARATE void coroutines(void)
{
    getcontext(&inside);
    inside.uc_stack = (stack_t){.ss_sp = malloc(1 << 16), .ss_size = 1 << 16};
    makecontext(&inside, coroutine, 0);
    for (int turn = 0; turn < 3; turn++) {
        swapcontext(&outside, &inside);
        work();
    }
}

SEPARATE void *in_thread(void *unused)
{
    for (int turn = 0; turn < 3; turn++) {
        work();
        sched_yield();
    }
    return unused;
}

SEPARATE void threads(void)
{
    pthread_t other;
    pthread_create(&other, NULL, in_thread, NULL);
    in_thread(NULL);
    pthread_join(other, NULL);
    STAY();
}

SEPARATE void in_child(void) { work(); _exit(3); }
SEPARATE void child(void) { if (!fork()) in_child(); wait(NULL); STAY(); }
SEPARATE void system_call(void) { getppid(); STAY(); }

int main(void)
{
    tail_calls();
    even(10000);
    long_jump();
    signals();
    coroutines();
    threads();
    child();
    system_call();
    return 0;
}
