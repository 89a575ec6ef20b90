// Calls through the PLT while signals come. Build with -O2 -fno-builtin -Wl,-z,now.
#include <signal.h>
#include <stdlib.h>
#include <unistd.h>

static void handler(int number) {}

__attribute__((noipa)) int by_tail_call(int number) { return abs(number); }

__attribute__((noipa)) void spin(void)
{
    for (int round = 0; round < 300000; round++) {
        volatile long kept = labs(round);
        by_tail_call(round);
    }
}

int main(void)
{
    signal(SIGALRM, handler);
    ualarm(101, 101);
    spin();
    ualarm(0, 0);
    return 0;
}
