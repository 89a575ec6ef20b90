/* Copies a program into a memfd, and runs it from there. */
#define _GNU_SOURCE
#include <fcntl.h>
#include <sys/mman.h>
#include <sys/sendfile.h>
#include <unistd.h>

int main(int argc, char **argv) {
    int copy = memfd_create("copy", 0);
    sendfile(copy, open(argv[argc - 1], O_RDONLY), NULL, 1 << 30);
    return fexecve(copy, argv, environ);
}
