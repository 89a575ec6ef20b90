/* Loads, runs and unloads each library. Fails unless all land at one address. */
#include <dlfcn.h>
#include <stddef.h>

int main(int argc, char **argv) {
    void (*first)(void) = NULL;
    for (int i = 1; i < argc; i++) {
        void *library = dlopen(argv[i], RTLD_NOW);
        void (*run)(void) = dlsym(library, "run");
        if (first && run != first)
            return 1;
        (first = run)();
        dlclose(library);
    }
}
