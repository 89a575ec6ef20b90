/* Copies one chunk of its input to its output, waiting for it in the way that its argument names. */
#define _GNU_SOURCE
#include <fcntl.h>
#include <poll.h>
#include <string.h>
#include <sys/epoll.h>
#include <unistd.h>

int main(int argc, char **argv) {
    const char *way = argv[argc - 1];
    struct pollfd input = {.fd = 0, .events = POLLIN};
    struct epoll_event event = {.events = EPOLLIN};
    char bytes[100];
    ssize_t length;

    if (!strcmp(way, "never")) {
        /* Language runtimes do this to see whether the descriptor is open. */
        input.events = 0;
        return poll(&input, 1, 0) < 0;
    } else if (!strcmp(way, "nonblocking")) {
        fcntl(0, F_SETFL, O_NONBLOCK);
    } else if (!strcmp(way, "spinning-poll")) {
        while (poll(&input, 1, 0) != 1) {}
    } else if (!strcmp(way, "epoll")) {
        int set = epoll_create1(0);
        epoll_ctl(set, EPOLL_CTL_ADD, 0, &event);
        epoll_wait(set, &event, 1, -1);
    } else if (!strcmp(way, "splice")) {
        return splice(0, NULL, 1, NULL, sizeof bytes, 0) <= 0;
    } else if (!strcmp(way, "beside-a-busy-process") && fork() == 0) {
        for (;;) {}
    }
    while ((length = read(0, bytes, sizeof bytes)) < 0) {}
    return write(1, bytes, length) != length;
}
