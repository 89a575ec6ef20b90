#include <stdlib.h>
#include <unistd.h>

int main(void) {
    for (int i = 0; i < 77; i++)
        l64a(getppid());
}
