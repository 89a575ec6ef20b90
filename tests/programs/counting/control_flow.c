/* The kinds of control flow that compilers make, with no call into libc. */
struct record { long fields[40]; };

static unsigned state = 12345;
static struct record records[2];
static int numbers[24];

static unsigned next(void) {
    state = state * 1103515245 + 12345;
    return state >> 16;
}

static int fibonacci(int n) { return n < 2 ? n : fibonacci(n - 1) + fibonacci(n - 2); }
static int ascending(int a, int b) { return a < b; }
static int by_parity(int a, int b) { return (a & 1) < (b & 1); }

static void sort(int (*volatile before)(int, int)) {
    for (int i = 1; i < 24; i++)
        for (int j = i; j > 0 && before(numbers[j], numbers[j - 1]); j--) {
            int moved = numbers[j];
            numbers[j] = numbers[j - 1];
            numbers[j - 1] = moved;
        }
}

__attribute__((noinline)) static int interpret(int steps) {
    int value = 1;
    while (steps--)
        switch (next() % 8) {
        case 0: value += 3; break;
        case 1: value *= 5; /* fall through */
        case 2: value ^= steps; break;
        case 3: value /= 3; continue;
        case 4: value = value * 0.75 + 2; break;
        case 5: records[steps & 1] = records[!(steps & 1)]; break;
        case 6: records[0].fields[steps % 40] = value; break;
        default: if (value > 1000000) return -1;
        }
    return value;
}

int main(void) {
    for (int i = 0; i < 24; i++)
        numbers[i] = next() % 100;
    sort(by_parity);
    sort(ascending);
    state += fibonacci(9) + interpret(100);
    return numbers[0] > numbers[23];
}

#ifdef FREESTANDING
__attribute__((force_align_arg_pointer)) void _start(void) {
#ifdef __i386__
    __asm__ volatile("int $0x80" : : "a"(252), "b"(main()));
#else
    __asm__ volatile("syscall" : : "a"(231), "D"(main()));
#endif
}
#endif
