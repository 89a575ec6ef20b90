/* Enters the kernel in both ways that 32-bit code has, and gets signals on its way back. */
#include <fcntl.h>
#include <signal.h>
#include <stdio.h>
#include <sys/syscall.h>
#include <unistd.h>

struct { char flag; long long sum; int *where; int table[4]; } state;

__attribute__((noipa)) long long add(int a, int b) { return (long long)a + b; }
__attribute__((noipa)) static void on_signal(int number) { state.table[2] = number; }
__attribute__((noipa)) static void on_signal_with_info(int number, siginfo_t *info, void *context) { state.flag = 1; }

__attribute__((noipa)) static int by_interrupt(int number, int argument) {
    __asm__ volatile("int $0x80" : "+a"(number) : "b"(argument) : "memory");
    return number;
}

int main(void) {
    int ends[2];
    pipe(ends);
    close(ends[0]);
    signal(SIGPIPE, on_signal);
    write(ends[1], "x", 1);
    sigaction(SIGPIPE, &(struct sigaction){.sa_sigaction = on_signal_with_info, .sa_flags = SA_SIGINFO}, NULL);
    write(ends[1], "yz", 2);
    syscall(SYS_pwrite64, 77, 0, 3, 4, 5, 6);
    open("/nowhere", O_RDONLY);
    by_interrupt(SYS_close, 99);
    state.where = &state.table[1];
    for (int i = 1; i <= 3; i++)
        state.sum += add(i, 10);
    printf("%lld\n", state.sum); // the sum
}
