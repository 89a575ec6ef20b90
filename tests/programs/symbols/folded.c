volatile int total;

static inline __attribute__((always_inline)) void add(int n) {  // enters add 5
    total += n;                         // runs 5
}

__attribute__((noinline)) void left(int n) {  // enters left 5
    add(n);                             // runs 5
}

__attribute__((noinline)) void right(int n) {  // enters right 5
    add(n);                             // runs 5
}

int main(void) {
    left(1);
    left(1);
    right(1);
    right(1);
    right(1);
    return total - 5;
}
