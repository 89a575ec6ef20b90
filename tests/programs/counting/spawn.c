/* spawn N A B: runs A twice and then B once, over and over, N programs in all. */
#include <stdlib.h>
#include <sys/wait.h>
#include <unistd.h>

int main(int argc, char **argv) {
    for (int i = 0; argc == 4 && i < atoi(argv[1]); i++) {
        char *program = argv[i % 3 == 2 ? 3 : 2];
        if (fork() == 0)
            _exit(execl(program, program, NULL));
        wait(NULL);
    }
}
