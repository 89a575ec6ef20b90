/* Runs code that has no file, or none on disk: a JIT's, the vDSO's and a socket filter's. */
#define _GNU_SOURCE
#include <linux/filter.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <time.h>
#include <unistd.h>

static int call(void *code, int times) {
    int sum = 0;
    while (times--)
        sum += ((int (*)(void))code)();
    return sum;
}

int main(void) {
    int all = PROT_READ | PROT_WRITE | PROT_EXEC;
    char *code = mmap((void *)0x70000000, 4096, all, MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED, -1, 0);
    memcpy(code, "\xb8\x01\x00\x00\x00\xc3", 6); /* mov $1, %eax; ret */
    int sum = call(code, 30);
    memcpy(code, "\x31\xc0\xc3", 3); /* xor %eax, %eax; ret */
    sum += call(code, 20);

    /* Written through one mapping, and run through another. */
    int shared = memfd_create("code", 0);
    ftruncate(shared, 4096);
    memcpy(mmap(NULL, 4096, PROT_WRITE, MAP_SHARED, shared, 0), code, 3);
    sum += call(mmap((void *)0x71000000, 4096, PROT_READ | PROT_EXEC, MAP_SHARED | MAP_FIXED, shared, 0), 7);

    struct timespec now;
    for (int i = 0; i < 123; i++)
        clock_getres(CLOCK_MONOTONIC, &now);

    int sockets[2];
    struct sock_filter drop[] = {BPF_STMT(BPF_RET | BPF_K, 0)};
    struct sock_fprog filter = {1, drop};
    socketpair(AF_UNIX, SOCK_DGRAM, 0, sockets);
    setsockopt(sockets[1], SOL_SOCKET, SO_ATTACH_FILTER, &filter, sizeof filter);
    for (int i = 0; i < 77; i++)
        write(sockets[0], "", 1);
    return sum != 30;
}
