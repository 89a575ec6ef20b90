// Sorts numbers, and prints their checksum, the variable WORD and the first line of its input.

#include <stdio.h>
#include <stdlib.h>

#ifndef COUNT
#define COUNT 6000
#endif

static unsigned numbers[COUNT];

static int compare(const void *left, const void *right) {
    unsigned a = *(const unsigned *)left, b = *(const unsigned *)right;
    return (a > b) - (a < b); // <b>bold</b>
}

int main(void) {
    unsigned state = 1, sum = 0;
    char line[32] = "";
    for (int index = 0; index < COUNT; index++)
        numbers[index] = state = state * 1103515245 + 12345;
    qsort(numbers, COUNT, sizeof *numbers, compare);
    for (int index = 0; index < COUNT; index++)
        sum = sum * 31 + numbers[index];
    printf("%u %s %s\n", sum, getenv("WORD") ?: "", fgets(line, sizeof line, stdin) ?: "");
}
