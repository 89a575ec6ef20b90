#include "./include/../include/tally.h"

__attribute__((cold, noinline)) static void alarm(void) {  // enters alarm 3
    alarms++;                           // runs 3
}

__attribute__((noinline)) void weigh(int n) {  // enters weigh 10
    add(n);                             // runs 10
    if (n % 4 == 0) {                   // runs 10
        alarm();                        // runs 3
        add(1);                         // runs 3
    }
    add(1);                             // runs 10
}

void balance(int n) __attribute__((alias("weigh")));
