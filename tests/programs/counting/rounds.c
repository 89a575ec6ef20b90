/* Calls `work` ROUNDS times: as a library, or as a program without libc. */
__attribute__((visibility("hidden"))) void work(void) {}

void run(void) {
    for (int i = 0; i < ROUNDS; i++)
        work();
}

void _start(void) {
    run();
    __asm__ volatile("syscall" : : "a"(231), "D"(0));
}
