/* A program to record. Its stack has a frame that only its perf map names, between frames that only
 * its debug file names. */
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

/* push rbp; mov rbp, rsp; call *rdi; pop rbp; ret */
static const unsigned char CALLER[] = {0x55, 0x48, 0x89, 0xe5, 0xff, 0xd7, 0x5d, 0xc3};

static void compute(void) {
    for (volatile int round = 0; round < 1000000; round++) {}
}

static void doze(void) { usleep(30000); }

int main(void) {
    int access = PROT_READ | PROT_WRITE | PROT_EXEC;
    void *code = mmap(NULL, 4096, access, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    char path[32];
    snprintf(path, sizeof path, "/tmp/perf-%d.map", getpid());
    FILE *map = fopen(path, "w");
    if (code == MAP_FAILED || !map) return perror("work"), 1;
    memcpy(code, CALLER, sizeof CALLER);
    fprintf(map, "%lx %zx jitted\n", (long)code, sizeof CALLER);
    fclose(map);
    for (;; doze()) ((void (*)(void (*)(void)))code)(compute);
}
