// Writes several members with one instruction, and parts of them. Prints where some parts lie, each with the only
// function that knows its name, if it is not static. Build with -O2 -mstringop-strategy=rep_8byte.
#include <emmintrin.h>
#include <stdio.h>
#include <string.h>

#define SEPARATE __attribute__((noipa))
#define SHOW(scope, part) show(scope, #part, &part, sizeof part)
#define KEEP(pointer) asm volatile("" : : "r"(pointer) : "memory")

struct config {
    int first, second, third, fourth;
} config;
struct mixed {
    char small;
    int after_padding;
    unsigned low : 8, high : 16;
    union {
        char narrow;
        int wide[2];
    };
} mixed[2];
int table[16];
long big[200];
__thread struct config own;

SEPARATE void show(const char *scope, const char *name, void *address, size_t size)
{
    printf("%s %s %p %zu\n", name, scope, address, size);
}

SEPARATE void from_the_start(long both) { memcpy(&config, &both, sizeof both); }
SEPARATE void in_the_middle(long both) { memcpy((char *)&config + 4, &both, sizeof both); }
SEPARATE void by_vector(int at) { _mm_storeu_si128((__m128i *)&table[at], _mm_set1_epi32(7)); }
SEPARATE void by_byte(void *object, int at) { ((char *)object)[at] = 1; }
SEPARATE void by_string(void) { memset(big, 0, sizeof big); }
SEPARATE void by_segment(long both) { memcpy(&own.second, &both, sizeof both); own.fourth = 1; }

SEPARATE void by_pointer(struct config *p, int *row, long both)
{
    *p = (struct config){0};
    KEEP(p);
    memcpy(p, &both, sizeof both);
    KEEP(p);
    memcpy(&p->second, &both, sizeof both);
    KEEP(p);
    _mm_storeu_si128((__m128i *)&row[2], _mm_set1_epi32(7));
    row[8] = 1;
}

SEPARATE void in_frame(long both)
{
    // Page faults cut into this.
    int fresh[50000] = {0};
    KEEP(fresh);
    memcpy((char *)fresh + 402, &both, sizeof both);
    SHOW("in_frame", fresh[101]);
}

int main(void)
{
    from_the_start(1);
    in_the_middle(2);
    by_vector(2);
    by_vector(8);
    by_byte(table, 41);
    by_string();
    by_segment(3);
    for (int at = 0; at < sizeof mixed; at++)
        by_byte(mixed, at);
    SHOW("-", config.first);
    SHOW("-", config.third);
    SHOW("-", table[4]);
    SHOW("-", table[10]);
    show("-", "table[]", table, sizeof table);
    SHOW("-", big[100]);
    SHOW("-", own.third);
    SHOW("-", mixed[1].small);
    SHOW("-", mixed[1].narrow);
    show("-", "mixed[0].high", (char *)mixed + 9, 2);

    struct config local, *p = &local;
    int numbers[9], *row = numbers;
    by_pointer(p, row, 4);
    SHOW("by_pointer", p->third);
    SHOW("by_pointer", p->fourth);
    SHOW("by_pointer", row[4]);
    in_frame(5);
    return 0;
}
