// Accesses static data in many ways, without the C library. Build with -static -nostdlib -mavx2.
#include <immintrin.h>

#ifndef ROUNDS
#define ROUNDS 2
#endif

struct record {
    int key;
    short flags;
    char name[26];
};

// Everything is in one object, so that a test knows where it lies.
struct {
    long matrix[128][128];
    struct record records[300];
    _Alignas(4096) char pages[2 * 4096];
    int indices[8], gathered[8];
    long counter, bits[4];
    long double wide;
} data;

#define TWICE(code) code code
#define EIGHT(code) TWICE(TWICE(TWICE(code)))

// More code than a small instruction cache holds.
__attribute__((noinline)) static void sprawl(void)
{
    EIGHT(EIGHT(EIGHT(TWICE(asm volatile("lea 0x12345678(%%rax), %%rax" ::: "rax");))))
}

__attribute__((noinline)) static long by_columns(void)
{
    long sum = 0;
    for (int column = 0; column < 128; column++)
        for (int row = 0; row < 128; row++)
            sum += ((volatile long *)data.matrix[row])[column];
    return sum;
}

__attribute__((noinline)) static void by_rows(long value)
{
    for (int row = 0; row < 128; row++)
        for (int column = 0; column < 128; column++)
            data.matrix[row][column] += value;
}

__attribute__((noinline)) static void scatter(unsigned seed)
{
    for (int round = 0; round < 2000; round++) {
        seed = seed * 1103515245 + 12345;
        struct record *record = &data.records[(seed >> 16) % 300];
        record->key ^= seed;
        if (seed & 1 << 20)
            record->name[seed % 26] = record->flags++;
    }
}

__attribute__((noinline)) static void unusual(void)
{
    char *to = data.pages + 4000, *from = (char *)data.records;
    long count = 200, value = 0x1122334455667788;
    asm volatile("rep movsb" : "+D"(to), "+S"(from), "+c"(count) : : "memory");
    count = 5;
    asm volatile("std; rep stosq; cld" : "+D"(to), "+c"(count) : "a"(value) : "memory");
    asm volatile("mov %0, %1; mov %1, %0" : "+r"(value), "+m"(*(long *)(data.pages + 4093)));
    asm volatile("addq $3, %0; fldt %1; fstpt %1" : "+m"(data.counter), "+m"(data.wide));
    asm volatile("pushq %0; popq %1" : "+m"(data.counter), "=m"(data.bits[1]));
    for (int lane = 0; lane < 8; lane++)
        ((volatile int *)data.indices)[lane] = lane * 8;
    __m256i indices = *(volatile __m256i *)data.indices;
    *(volatile __m256i *)data.gathered = _mm256_i32gather_epi32((int *)data.records, indices, 4);
}

__attribute__((force_align_arg_pointer)) void _start(void)
{
    for (int round = 0; round < ROUNDS; round++) {
        by_rows(by_columns() + 1);
        scatter(round);
        for (int again = 0; again < 20; again++)
            sprawl();
        unusual();
    }
    asm volatile("syscall" : : "a"(60), "D"(0));
    __builtin_unreachable();
}
