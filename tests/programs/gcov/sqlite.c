/* Runs the SQL on standard input in an empty database, and prints the rows. */
#include <stdio.h>

#include "sqlite3.h"

static int print_row(void *unused, int count, char **values, char **names) {
    for (int i = 0; i < count; i++)
        printf("%s%c", values[i] ? values[i] : "NULL", i + 1 < count ? '|' : '\n');
    return 0;
}

int main(void) {
    static char text[1 << 16];
    sqlite3 *database;
    char *error;
    if (fread(text, 1, sizeof text - 1, stdin) == 0 || sqlite3_open(":memory:", &database))
        return 1;
    /* Some paths depend on the random numbers. */
    sqlite3_test_control(SQLITE_TESTCTRL_PRNG_SEED, 1, NULL);
    if (sqlite3_exec(database, text, print_row, NULL, &error)) {
        fprintf(stderr, "%s\n", error);
        return 1;
    }
    return sqlite3_close(database);
}
