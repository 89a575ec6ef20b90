// An init of the guest's own. The word after `--` on the kernel's command line says how it ends.
#include <stdio.h>
#include <string.h>
#include <sys/reboot.h>
#include <termios.h>
#include <unistd.h>

__attribute__((noinline)) int triple(int n) {
    return 3 * n;
}

int main(int argc, char **argv) {
    const char *ending = argc > 1 ? argv[argc - 1] : "";
    int sum = 0;
    for (int n = 0; n < 10; n++)
        sum += triple(n);
    printf("sum %d\n", sum);
    char line[80];
    // As `login` does, it drops whatever came before it asked.
    while (!strcmp(ending, "ask") && !tcflush(0, TCIFLUSH) && fgets(line, sizeof line, stdin) && *line != '\n')
        printf("got %s", line);
    fflush(stdout);
    tcdrain(1);
    if (!strcmp(ending, "exit"))
        return 0;
    if (!strcmp(ending, "wait"))
        pause();
    sync();
    return reboot(!strcmp(ending, "reboot") ? RB_AUTOBOOT : !strcmp(ending, "halt") ? RB_HALT_SYSTEM : RB_POWER_OFF);
}
