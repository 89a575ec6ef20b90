#include "include/larger.h"

extern volatile int steps;

int other(int n) {
    return larger(n, +steps);           // runs 1
}
