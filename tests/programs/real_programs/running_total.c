/* Something for a debugger to stop in, watch and call. */
#include <stdio.h>

int total;

int add(int amount) {
    total += amount;
    return total;
}

int main(void) {
    for (int amount = 1; amount < 4; amount++) add(amount);
    printf("%d\n", total);
    return 0;
}
