/* Uses files in the working directory in every way, and prints what came of it, for comparing with the host. */
#define _GNU_SOURCE
#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <string.h>
#include <sys/file.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/un.h>
#include <sys/wait.h>
#include <unistd.h>

#define SHOW(call) show(#call, (call))
/* Linux's 9p has no fallocate, O_TMPFILE or flags for renaming, and makes a flock into a lock on the whole range. */
#ifdef ONLY_9P
#define BEYOND_9P(call)
#else
#define BEYOND_9P(call) call
#endif

static void show(const char *call, long result) {
    if (result < 0) printf("%s: %s\n", call, strerror(errno));
    else printf("%s = %ld\n", call, result);
}

static void show_file(int file) {
    struct stat status;
    unsigned char bytes[5000];
    unsigned long sum = 0;
    ssize_t length;

    fstat(file, &status);
    for (off_t at = 0; (length = pread(file, bytes, sizeof bytes, at)) > 0; at += length)
        for (ssize_t i = 0; i < length; i++) sum = sum * 31 + bytes[i];
    printf("mode %o, %lu links, %ld bytes, sum %lx\n", status.st_mode, status.st_nlink, status.st_size, sum);
}

/* Past the guest's cache, to what the server has. */
static void show_stored(int file) {
    SHOW(fsync(file));
    SHOW(posix_fadvise(file, 0, 0, POSIX_FADV_DONTNEED));
    show_file(file);
}

static int create(const char *name, const char *text, mode_t mode) {
    int file = open(name, O_RDWR | O_CREAT | O_EXCL, mode);
    SHOW(write(file, text, strlen(text)));
    return file;
}

static void content(void) {
    static char large[3 << 20];
    int file = open("given", O_RDWR), copy = create("copy", "", 0444);

    for (size_t i = 0; i < sizeof large; i++) large[i] = i % 251;
    SHOW(pwrite(file, large, sizeof large, 4001));
    BEYOND_9P(SHOW(fallocate(file, FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE, 3, 9000)));
    SHOW(ftruncate(file, 2500000));
    BEYOND_9P(SHOW(fallocate(file, 0, 2600000, 10)));
    SHOW(write(open("given", O_WRONLY | O_APPEND), "end", 3));
    show_stored(file);
    while (copy_file_range(file, NULL, copy, NULL, 1 << 30, 0) > 0) {}
    show_stored(copy);
    show_stored(open("given", O_RDWR | O_TRUNC));
}

static void shared_mapping(void) {
    int file = create("mapped", "", 0644);
    SHOW(ftruncate(file, 10000));
    char *bytes = mmap(NULL, 10000, PROT_READ | PROT_WRITE, MAP_SHARED, file, 0);
    if (fork() == 0) {
        strcpy(bytes + 4090, "across two pages");
        _exit(0);
    }
    wait(NULL);
    puts(bytes + 4090);
    SHOW(munmap(bytes, 10000));
    show_stored(file);
}

static void unlinked_files(void) {
    char path[40];
    int file = create("unlinked", "before", 0600), unnamed = open(".", O_TMPFILE | O_RDWR, 0640);

    SHOW(unlink("unlinked"));
    SHOW(write(file, " and after", 10));
    show_stored(file);
    BEYOND_9P(SHOW(write(unnamed, "named later", 11)));
    sprintf(path, "/proc/self/fd/%d", unnamed);
    BEYOND_9P(SHOW(linkat(AT_FDCWD, path, AT_FDCWD, "named", AT_SYMLINK_FOLLOW)));
    BEYOND_9P(show_stored(unnamed));
}

static void names(void) {
    char target[20];
    struct stat status;
    int first = create("first", "1", 0644), second = create("second", "22", 0755);

    SHOW(link("first", "again"));
    BEYOND_9P(SHOW(renameat2(AT_FDCWD, "first", AT_FDCWD, "second", RENAME_NOREPLACE)));
    BEYOND_9P(SHOW(renameat2(AT_FDCWD, "first", AT_FDCWD, "second", RENAME_EXCHANGE)));
    show_stored(open("first", O_RDONLY));
    SHOW(rename("again", "first"));
    show_stored(first);
    show_stored(second);
    SHOW(symlink("first", "link"));
    SHOW(readlink("link", target, sizeof target));
    SHOW(utimensat(AT_FDCWD, "link", (struct timespec[]){{1, 0}, {1000000000, 0}}, 0));
    SHOW(stat("link", &status) + status.st_mtime);
}

static void removal_while_listing(void) {
    char name[200];
    int removed = 0;

    SHOW(mkdir("many", 0755));
    for (int i = 0; i < 400; i++) {
        sprintf(name, "many/%0150d", i);
        close(creat(name, 0644));
    }
    SHOW(rmdir("many"));
    DIR *directory = opendir("many");
    for (struct dirent *entry; (entry = readdir(directory));)
        removed += entry->d_type == DT_REG && unlinkat(dirfd(directory), entry->d_name, 0) == 0;
    SHOW(removed);
    SHOW(rmdir("many"));
    SHOW(openat(dirfd(directory), "late", O_CREAT | O_WRONLY, 0644));
}

static void socket_and_fifo(void) {
    struct sockaddr_un address = {AF_UNIX, "socket"};
    int server = socket(AF_UNIX, SOCK_DGRAM, 0);
    char bytes[10];

    SHOW(bind(server, (struct sockaddr *)&address, sizeof address));
    SHOW(sendto(server, "hello", 5, 0, (struct sockaddr *)&address, sizeof address));
    SHOW(read(server, bytes, sizeof bytes));
    SHOW(mkfifo("fifo", 0600));
    int reader = open("fifo", O_RDONLY | O_NONBLOCK);
    SHOW(write(open("fifo", O_WRONLY), "piped!", 6));
    SHOW(read(reader, bytes, sizeof bytes));
    SHOW(unlink("socket") + unlink("fifo"));
}

static void locks(void) {
    struct flock range = {.l_type = F_WRLCK, .l_len = 10};
    int holder = create("locked", "", 0644), rival = open("locked", O_RDWR);

    SHOW(flock(holder, LOCK_EX) + fcntl(holder, F_OFD_SETLK, &range));
    SHOW(flock(rival, LOCK_SH | LOCK_NB));
    SHOW(fcntl(rival, F_OFD_SETLK, &range));
    close(holder);
    SHOW(flock(rival, LOCK_SH | LOCK_NB) + fcntl(rival, F_OFD_SETLK, &range));
}

int main(void) {
    umask(022);
    content();
    shared_mapping();
    unlinked_files();
    names();
    removal_while_listing();
    socket_and_fifo();
    locks();
    return 0;
}
