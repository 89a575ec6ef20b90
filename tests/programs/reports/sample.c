// The tests know this file by its line numbers.
// </script><img src=x onerror="document.title='markup'"> stays text.
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

static int square(int n) {
    return n * n;
}

static int never_called(int n) {
    return n - 1;
}

int main(int argc, char **argv) {
    int sum = 0;
    for (int i = 0; i < 7; i++)
        sum += square(i);
    if (argc > 9)
        sum = never_called(sum);
    if (fork() == 0) {
        prctl(PR_SET_NAME, "=<img src=x>\033c");
        for (int i = 0; i < 3; i++)
            sum += square(getppid());
        _exit(5);
    }
    wait(NULL);
    return 3;
}
