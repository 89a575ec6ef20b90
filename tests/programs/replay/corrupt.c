// Overruns `account.name`, by a loop or, with an argument, by reading that file. Then it crashes.

#include <fcntl.h>
#include <stdio.h>
#include <unistd.h>

struct {
    char name[8];
    long *balance;
} account;
long balance = 42;

static void fill(char *text, int length) {
    for (int index = 0; index < length; index++)
        text[index] = 'x'; // the store
}

static void load(const char *path) {
    int file = open(path, O_RDONLY);
    if (read(file, account.name, 16) < 0) // the read
        perror(path);
}

int main(int count, char **arguments) {
    account.balance = &balance;
    for (volatile int round = 0; round < 20000000; round++) {
    }
    if (count > 1)
        load(arguments[1]);
    else
        fill(account.name, 16);
    puts("loaded");
    fflush(stdout);
    return *account.balance; // the crash
}
