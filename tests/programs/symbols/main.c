#include "include/tally.h"

volatile int total, alarms, rounds = 10, never;

#define COUNTER(name) \
    volatile int name; \
    __attribute__((noinline)) void count_##name(void) { name++; }  // absent

COUNTER(apples)                         // runs 1 // enters count_apples 1
COUNTER(pears)                          // runs 0 // enters count_pears 0

int main(void) {                        // enters main 1
    for (int i = 0; i < rounds; i++)
        weigh(i);                       // runs 10
    add(1);                             // runs 1
    add(2);                             // runs 1
    /* No statement starts here. */     // absent
    add(3);                             // runs 1
    count_apples();                     // runs 1
    if (never) {                        // runs 1
        add(4);                         // runs 0
        count_pears();                  // runs 0
    }
    return total != 64;                 // runs 1
}
