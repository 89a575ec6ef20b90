// Finds the bounds of some points, through globals, pointers, arrays and vector registers.
#include <cpuid.h>

struct point {
    int x, y;
    double weight;
};

struct bounds {
    int max_x, max_y;
    double weight;
};

struct point points[40];
static long visits;

static inline void widen(struct bounds *xy, const struct point *point)
{
    if (point->x > xy->max_x)
        xy->max_x = point->x;
    if (point->y > xy->max_y)
        xy->max_y = point->y;
}

__attribute__((noipa)) void visit(struct bounds *xy, const struct point *point, double scale)
{
    widen(xy, point);
    xy->weight += point->weight * scale;
    visits++;
}

__attribute__((noipa)) void announce(const struct bounds *xy, long total)
{
    asm volatile("ptwritel %0" : : "m"(xy->max_y));
    asm volatile("ptwriteq %0" : : "r"(total));
}

int main(void)
{
    struct bounds all = {0};
    for (int index = 0; index < 40; index++)
        points[index] = (struct point){index * 5 % 11, index % 8, index / 4.0};
    for (int index = 0; index < 40; index++)
        visit(&all, &points[index], 0.5);
    unsigned eax, ebx, ecx, edx;
    if (__get_cpuid_count(0x14, 0, &eax, &ebx, &ecx, &edx) && ebx & bit_PTWRITE)
        announce(&all, visits);
    return all.max_y != 7;
}
