extern volatile int total, alarms;

static inline __attribute__((always_inline)) void add(int n) {  // enters add 26
    total += n;                         // runs 26
}

void weigh(int n);
