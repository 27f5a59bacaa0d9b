/* Loads many libraries, which are 0.so, 1.so and so on, and only then uses the vDSO and each of them. */
#include "common.h"
#include <dlfcn.h>

OWN_FRAME void ask_time(long ms) {
    FOR_CPU_MS(ms) for (int round = 0; round < 10000; round++) elapsed();
}

OWN_FRAME void load(long count) {
    void (*plugins[count])(long);
    for (long number = 0; number < count; number++) {
        char path[32];
        snprintf(path, sizeof path, "./%ld.so", number);
        void *library = dlopen(path, RTLD_NOW);
        MUST(library);
        plugins[number] = dlsym(library, "first_plugin");
    }
    ask_time(300);
    for (long number = 0; number < count; number++) plugins[number](2);
}

MAIN(SCENARIO(load))
